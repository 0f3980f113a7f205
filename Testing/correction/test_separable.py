import numpy as np
import pytest

from abdomenct.correction.clicks.separable import interpolation, transform


@pytest.mark.parametrize("step", [1, 1.5, 2, 8.3])
@pytest.mark.parametrize("number_type", [bool, np.int16, np.float32])
def test_thin_and_thick_slices_are_resampled_as_the_matrices_say(step, number_type):
    voxels = np.random.default_rng(0).integers(-2, 3, (round(6 * step), 9, 11)).astype(number_type)[:, ::-1, ::-1]
    steps = zip(voxels.shape, (step, 1.5, 2), strict=True)
    matrices = [interpolation(np.arange(-1, 5) * width, size, width) for size, width in steps]
    expected = np.einsum("ak,bj,ci,kji->abc", *matrices, voxels.astype(float))
    resampled = transform(voxels, matrices)
    assert resampled.dtype == np.float32 and np.allclose(resampled, expected, atol=1e-5)
