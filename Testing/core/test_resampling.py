import numpy as np
import pytest
from scipy import ndimage

from abdomenct.core.resampling import bounding_box


@pytest.mark.parametrize("seed", range(24))
def test_the_bounding_box_is_scipys(seed):
    random = np.random.default_rng(seed)
    mask = random.random(random.integers(1, 12, 1 + seed % 3)) < 0.05
    [expected] = ndimage.find_objects(mask.astype(int), max_label=1)
    assert bounding_box(mask) == bounding_box(mask * -0.5) == expected
