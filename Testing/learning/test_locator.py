"""A locator's mistake costs no organ. The networks here read labels off the intensities, so the truth is exact."""

import numpy as np
import pytest

from abdomenct import Volume, load_scheme
from abdomenct.core.models.record import ModelRecord
from abdomenct.learning.inference import predictor
from abdomenct.learning.inference.tiling import tiles_over
from abdomenct.learning.model import Model
from abdomenct.learning.nnunet.plans import Plans
from support.nnunet_models import tiny_plans
from support.noise import grid

LIVER = np.s_[20:60, 8:20, 6:20]
RIGHT_KIDNEY, LEFT_KIDNEY = np.s_[12:18, 22:28, 8:14], np.s_[90:96, 22:28, 46:52]
SPLEEN, PANCREAS = np.s_[24:32, 22:28, 22:28], np.s_[24:28, 12:16, 22:28]


def abdomen(ectopic_kidney):
    labels = np.zeros((120, 36, 60), np.uint8)
    left_kidney = LEFT_KIDNEY if ectopic_kidney else np.s_[12:18, 22:28, 24:30]
    for place, value in ((LIVER, 1), (RIGHT_KIDNEY, 2), (left_kidney, 2), (SPLEEN, 3), (PANCREAS, 4)):
        labels[place] = value
    return labels


def segment(monkeypatch, truth, located):
    """The labels, and the number of tiles that the network ran on."""
    scheme, tiles = load_scheme(), []
    plans = Plans.parse(
        tiny_plans(spacing=[5.0] * 3, patch_size=[16] * 3, normalization_schemes=["NoNormalization"]), "3d_fullres"
    )
    model = Model("exact", None, ModelRecord("3d_fullres", "LPS", scheme, {}), plans, list(scheme.organs), [])

    def network(tile):
        tiles.append(tile)
        return -np.abs(tile - np.arange(1, 6).reshape(-1, 1, 1, 1))

    monkeypatch.setattr(predictor, "_open_network", lambda *_: network)
    scan = Volume(truth + 1, grid("LPS", (5, 5, 5)))
    tested = predictor.Predictor(model, "cpu", None if located is None else model)
    if located is not None:
        monkeypatch.setattr(tested._locator, "predict", lambda *_: scan.with_voxels(located))
    return tested.predict(scan).voxels_kji, len(tiles)


def test_a_good_locator_saves_most_tiles(monkeypatch):
    truth = abdomen(ectopic_kidney=False)
    (whole, all_tiles), (located, few_tiles) = (segment(monkeypatch, truth, it) for it in (None, truth))
    assert np.array_equal(whole, truth)
    assert np.array_equal(located, truth)
    assert few_tiles < all_tiles / 5


def test_the_region_widens_along_an_organ_that_the_locator_cut_short(monkeypatch):
    truth = abdomen(ectopic_kidney=False)
    located = truth.copy()
    located[30:] = 0
    labels, tiles = segment(monkeypatch, truth, located)
    assert np.array_equal(labels, truth)
    assert tiles < segment(monkeypatch, truth, None)[1] / 3


@pytest.mark.parametrize("mistake", ["nothing", "one kidney missed", "a stray for a kidney", "an empty corner"])
def test_organs_outside_the_located_region_are_found(monkeypatch, mistake):
    truth = abdomen(ectopic_kidney=True)
    located = np.zeros_like(truth)
    if mistake == "a stray for a kidney":
        truth[12:16, 22:25, 16:20] = 2
    if "kidney" in mistake:
        located[:70] = truth[:70]
    elif mistake == "an empty corner":
        located[110:, :8, :8] = 1
    assert np.array_equal(segment(monkeypatch, truth, located)[0], truth)


@pytest.mark.parametrize("seed", range(30))
def test_tiles_cover_any_box_and_stay_inside_the_grid(seed):
    random = np.random.default_rng(seed)
    shape, tile = tuple(random.integers(1, 50, 3)), tuple(random.integers(1, 24, 3))
    box = tuple(slice(*np.sort(random.choice(size + 1, 2, replace=False))) for size in shape)
    covered = np.zeros(shape, bool)
    for place in tiles_over(box, tile, shape, random.uniform(0.5, 1)):
        assert covered[place].shape == tuple(np.minimum(tile, shape))
        covered[place] = True
    assert covered[box].all()
