import numpy as np
import pytest
from scipy import ndimage

from abdomenct.core.patches import patch_of, patch_of_value
from abdomenct.core.resampling import axis_weights, bounding_box, resample, source_box


@pytest.mark.parametrize("seed", range(24))
def test_the_bounding_box_is_scipys(seed):
    random = np.random.default_rng(seed)
    mask = random.random(random.integers(1, 12, 1 + seed % 3)) < 0.05
    [expected] = ndimage.find_objects(mask.astype(int), max_label=1)
    assert bounding_box(mask) == bounding_box(mask * -0.5) == bounding_box(mask * np.uint8(2)) == expected


@pytest.mark.parametrize("value", [1, 2, 3])
def test_a_values_patch_is_that_of_its_mask(value):
    labels = np.zeros((9, 6, 7), np.uint8)
    labels[2, 1:3, 2], labels[6, 4, 3:5], labels[8, 0, 0] = 1, 1, 2
    found, expected = patch_of_value(labels, value), patch_of(labels == value)
    assert (found and found.digest()) == (expected and expected.digest())


@pytest.mark.parametrize("order", [0, 1, 3])
@pytest.mark.parametrize("slices", [25, 100, 170], ids=["thin slices", "the same", "thick slices"])
def test_a_box_is_resampled_as_scipy_does_the_whole(order, slices):
    source = np.random.default_rng(0).integers(-1000, 1000, (100, 11, 9), np.int16)[::-1]
    shape, box = (slices, 7, 14), (slice(2, 23), slice(1, 7), slice(0, 9))
    weights = [axis_weights(*sizes, order) for sizes in zip(source.shape, shape, strict=True)]
    found = resample(source[source_box(weights, box)], weights, box, limits=(-500, 700))
    zoom = np.divide(shape, source.shape)
    expected = ndimage.zoom(source.clip(-500, 700).astype(float), zoom, order=order, mode="nearest", grid_mode=True)
    assert np.allclose(found, expected[box], atol=0.02)


@pytest.mark.parametrize("order", [0, 1, 3])
@pytest.mark.parametrize("sizes", [(200, 31), (130, 170), (1, 3)])
def test_an_axis_has_exactly_the_weights_of_each_impulse_by_itself(order, sizes):
    places = (np.arange(sizes[1]) + 0.5) * (sizes[0] / sizes[1]) - 0.5
    impulses = np.eye(sizes[0], dtype=np.float32)
    expected = np.stack([ndimage.map_coordinates(row, [places], order=order, mode="nearest") for row in impulses], 1)
    assert np.array_equal(axis_weights(*sizes, order), expected * (np.abs(expected) >= 1e-6))
