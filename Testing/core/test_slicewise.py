import numpy as np
import pytest

from abdomenct.core.slicewise import by_slice, copy_of_labels, looked_up


@pytest.mark.parametrize("turn", [np.asarray, np.transpose, np.flip])
def test_each_gives_what_numpy_gives_of_the_whole(turn):
    labels = np.zeros((5, 6, 7), np.int16)
    labels[1, 2:4], labels[3] = 2, 255
    labels, table = turn(labels), np.arange(256, dtype=np.uint8)[::-1]
    for found, expected in (
        (by_slice(np.greater, labels, labels[::-1]), labels > labels[::-1]),
        (copy_of_labels(labels), labels.astype(np.uint8)),
        (looked_up(table, labels), table[labels]),
    ):
        np.testing.assert_array_equal(found, expected, strict=True)
        assert found.flags.c_contiguous
