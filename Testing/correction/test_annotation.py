import numpy as np
import pytest

from abdomenct.core.scheme import NOT_ANNOTATED
from abdomenct.core.volume import Volume
from abdomenct.correction.completion.annotation import interpret
from support.completion import SCHEME

ORGANS = SCHEME.organs[:1]


def volume(value=0):
    return Volume(np.full((60, 50, 40), value, np.uint8), np.diag([2.0, 2, 2, 1]))


@pytest.fixture
def draft():
    draft = volume()
    draft.voxels_kji[20:40, 10:40, 5:35] = 1
    return draft


def test_what_is_found_around_the_organs_keeps_its_place_in_the_scan(draft):
    labels = volume()
    labels.voxels_kji[22, 8:40, 5:35] = labels.voxels_kji[26, 36:46, 5:15] = labels.voxels_kji[30, 20:23, 9:30] = 1
    found = interpret(labels, ORGANS, draft)
    assert (found.drawn, found.stroked) == ({"liver": {"k": [22]}}, {"liver": {"k": [26]}})
    assert np.array_equal(
        np.argwhere(found.scribbles_kji), np.argwhere(labels.voxels_kji[30:31]) + np.array([30, 0, 0])
    )
    assert np.array_equal(found.labels.voxels_kji[26], labels.voxels_kji[26] | draft.voxels_kji[26])


@pytest.mark.parametrize("axis", range(3))
def test_only_a_slice_that_is_annotated_from_edge_to_edge_is_whole(draft, axis):
    labels = volume(NOT_ANNOTATED)
    slices = np.moveaxis(labels.voxels_kji, axis, 0)
    slices[25, 1:] = 0
    assert interpret(labels, ORGANS, draft).drawn == {"liver": {}}
    slices[28] = 0
    found = interpret(labels, ORGANS, draft)
    assert found.drawn == {"liver": {"kji"[axis]: [28]}}
    assert np.count_nonzero(found.scribbles_kji) == slices[25, 1:].size
