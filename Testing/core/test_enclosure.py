import numpy as np

from abdomenct import Volume, load_scheme
from abdomenct.core.enclosure import enclosing_organ, free_standing_values

SCHEME = load_scheme()


def test_no_organ_that_passes_as_free_standing_is_enclosed():
    """Boxes are the shape for which the bound is tightest. Many reach the scan's edges."""
    random, outcomes = np.random.default_rng(0), set()
    for _ in range(150):
        labels_kji = np.zeros(random.integers(2, 20, 3), np.uint8)
        for value in random.integers(1, 5, 5):
            ends = np.sort(random.integers(-4, np.add(labels_kji.shape, 4), (2, 3)).clip(0), axis=0)
            labels_kji[tuple(map(slice, *ends))] = value
        labels = Volume(labels_kji, np.diag([*random.uniform(1, 5, 3), 1]))
        free = free_standing_values(labels, SCHEME)
        for organ in SCHEME.organs:
            mask = organ.mask_in(labels_kji)
            host = enclosing_organ(organ.name, mask, labels.with_voxels(labels_kji * ~mask), SCHEME)
            outcomes.add((organ.value in free, bool(host)))
    assert outcomes == {(True, False), (False, False), (False, True)}
