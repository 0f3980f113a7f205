import numpy as np
import pytest

from abdomenct.core.body_sides import UnknownSideError, split_by_side
from abdomenct.core.files import read_label_map, read_scan
from abdomenct.core.scheme import load_scheme
from abdomenct.core.volume import Volume

SCHEME = load_scheme()


def off_centre(volume, filler):
    """The patient at one edge of a grid that is twice as wide."""
    turned = volume.reoriented("RAS")
    padding = ((0, 0), (0, 0), (0, turned.voxels_kji.shape[2]))
    return Volume(np.pad(turned.voxels_kji, padding, constant_values=filler), turned.ijk_to_ras)


@pytest.fixture(scope="module")
def patient(data):
    scan = off_centre(read_scan(data / "people/images/btcv_0022_0000.nii.gz"), -1000)
    return scan, off_centre(read_label_map(data / "people/all_organs/btcv_0022.nii.gz"), 0)


@pytest.mark.parametrize("orientation", ["LPS", "SRA"])
@pytest.mark.parametrize("kidneys", [(2, 3), (2,), (3,)])
@pytest.mark.parametrize("landmarks", ["scan", {6: 1}, {1: 3}, {6: 1, 1: 3, 11: 4}])
def test_each_kidney_gets_the_side_that_people_gave_it(patient, orientation, kidneys, landmarks):
    scan, btcv = (volume.reoriented(orientation) for volume in patient)
    values = np.array([0 if landmarks == "scan" else landmarks.get(value, 0) for value in range(14)], np.uint8)
    mask = (btcv.voxels_kji == kidneys[0]) | (btcv.voxels_kji == kidneys[-1])
    others = btcv.with_voxels(values[btcv.voxels_kji])
    left, right = split_by_side(mask, others, SCHEME, scan if landmarks == "scan" else None)
    assert np.array_equal(left, mask & (btcv.voxels_kji == 3))
    assert np.array_equal(right, mask & (btcv.voxels_kji == 2))


def test_a_horseshoe_kidney_is_cut_at_its_isthmus_and_a_lone_kidney_is_not_guessed():
    empty = Volume(np.zeros((20, 20, 100), np.uint8), np.diag([-3.0, 3, 3, 1]))
    mask = np.zeros((20, 20, 100), bool)
    mask[2:18, 5:15, 5:25] = True
    with pytest.raises(UnknownSideError):
        split_by_side(mask, empty, SCHEME)
    mask[2:18, 5:15, 40:55] = mask[2:4, 5:8, 25:40] = True
    left, right = split_by_side(mask, empty, SCHEME)
    assert right[2:18, 5:15, 5:25].all()
    assert left[2:18, 5:15, 40:55].all()
    assert np.array_equal(left ^ right, mask)


def test_a_name_without_a_side_stands_for_both_organs_of_a_scheme_with_sides():
    flare = load_scheme("flare22")
    for name in ("kidney", "Kidneys", "renal cyst"):
        assert [organ.name for organ in flare.pair_of(name)] == ["left kidney", "right kidney"]
    assert not any(
        [flare.pair_of("liver"), flare.pair_of("left kidney"), flare.pair_of("rib"), SCHEME.pair_of("kidney")]
    )
