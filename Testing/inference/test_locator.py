"""A locator's mistake costs no organ. The networks here read labels off the intensities, so the truth is exact."""

import numpy as np
import pytest

from abdomenct import Volume, load_scheme
from abdomenct.inference import predictor
from abdomenct.inference.network_grid import NetworkGrid
from abdomenct.inference.tiling import rim_of, tiles_covering, tiles_over
from abdomenct.models.model import Model
from abdomenct.models.nnunet.plans import Plans
from abdomenct.models.record import ModelRecord
from support.nnunet_models import tiny_plans
from support.noise import grid

# Voxels are 5 mm, and k runs towards the head.
LIVER, RIGHT_KIDNEY = np.s_[70:110, 8:20, 6:20], np.s_[62:68, 22:28, 8:14]
SPLEEN, PANCREAS = np.s_[74:82, 22:28, 22:28], np.s_[74:78, 12:16, 22:28]
LEFT_KIDNEY = {
    "usual": np.s_[62:68, 22:28, 24:30],
    "pelvic": np.s_[14:20, 22:28, 46:52],
    "thoracic": np.s_[126:132, 22:28, 46:52],
}


def abdomen(left_kidney="usual"):
    labels = np.zeros((160, 36, 60), np.uint8)
    for place, value in ((LIVER, 1), (RIGHT_KIDNEY, 2), (LEFT_KIDNEY[left_kidney], 2), (SPLEEN, 3), (PANCREAS, 4)):
        labels[place] = value
    return labels


def exact_model(name, orientation="LPS", transpose=(0, 1, 2), spacing_mm=5.0):
    plans = tiny_plans(
        transpose=transpose, spacing=[spacing_mm] * 3, patch_size=[16] * 3, normalization_schemes=["NoNormalization"]
    )
    record = ModelRecord("3d_fullres", orientation, load_scheme(), {})
    model = Model(name, None, record, Plans.parse(plans, "3d_fullres"), list(record.scheme.organs), [])
    vars(model)["fingerprint"] = name  # It has no files.
    return model


def segment(monkeypatch, truth, located, blind_rim=0, **axes):
    """The labels, and the number of tiles that the model ran on. A voxel's digits are the two networks' answers.

    The model misses the pancreas within ``blind_rim`` voxels of a tile's edge.
    """
    tiles, is_rim = [], np.pad(np.zeros([16 - 2 * blind_rim] * 3, bool), blind_rim, constant_values=True)

    def network(digit):
        return -np.abs(digit - np.arange(5).reshape(-1, 1, 1, 1))

    networks = {
        "model": lambda tile: tiles.append(tile) or network(np.where(is_rim & (tile % 10 == 4), 0, tile % 10)),
        "locator": lambda tile: network(tile // 10 - 1),
    }
    monkeypatch.setattr(predictor, "_open_network", lambda model, *_: networks[model.name])
    scan = Volume(truth + 10 + (0 if located is None else 10 * located), grid("LPS", (5, 5, 5)))
    coarse = None if located is None else exact_model("locator")
    return predictor.Predictor(exact_model("model", **axes), "cpu", coarse).predict(scan).voxels_kji, len(tiles)


def test_a_good_locator_saves_most_tiles(monkeypatch):
    truth = abdomen()
    (whole, all_tiles), (located, few_tiles) = (segment(monkeypatch, truth, it) for it in (None, truth))
    assert np.array_equal(whole, truth)
    assert np.array_equal(located, truth)
    assert few_tiles < all_tiles / 20


@pytest.mark.parametrize(
    ("pancreas", "is_located"), [(np.s_[70:73, 17:20, 20:26], True), (np.s_[74:77, 12:15, 21:27], False)]
)
def test_a_thin_organ_where_tiles_meet_gets_a_tile_of_its_own(monkeypatch, pancreas, is_located):
    truth = abdomen()
    truth[72:82, 21:31, 22:32] = 3
    truth[60:68, 22:30, 8:16] = truth[60:68, 22:30, 24:32] = 2
    truth[PANCREAS], truth[pancreas] = 0, 4
    located = truth * (is_located | (truth != 4))
    labels, tiles = segment(monkeypatch, truth, located, blind_rim=3)
    assert np.array_equal(labels, truth)
    assert tiles < 25

    monkeypatch.setattr("abdomenct.core.thickness.THIN_MM", 0)
    assert not np.array_equal(segment(monkeypatch, truth, located, blind_rim=3)[0], truth)


def test_the_region_widens_along_an_organ_that_the_locator_cut_short(monkeypatch):
    truth = abdomen()
    located = truth.copy()
    located[80:] = 0
    labels, tiles = segment(monkeypatch, truth, located)
    assert np.array_equal(labels, truth)
    assert tiles < 25


@pytest.mark.parametrize(
    ("mistake", "place", "axes"),
    [
        ("nothing", "pelvic", {}),
        ("an empty corner", "pelvic", {}),
        ("a stray for a kidney", "pelvic", {}),
        ("one kidney missed", "thoracic", {}),
        ("one kidney missed", "pelvic", {"orientation": "IRA", "transpose": (1, 2, 0)}),
    ],
)
def test_organs_outside_the_located_region_are_found(monkeypatch, mistake, place, axes):
    truth = abdomen(place)
    located = np.zeros_like(truth)
    if mistake == "a stray for a kidney":
        truth[62:66, 22:25, 16:20] = 2
    if "kidney" in mistake:
        located[50:115] = truth[50:115]
    elif mistake == "an empty corner":
        located[150:, :8, :8] = 1
    assert np.array_equal(segment(monkeypatch, truth, located, **axes)[0], truth)


def test_one_organ_alone_does_not_say_where_the_abdomen_is(monkeypatch):
    truth = np.pad(abdomen(), ((0, 60), (0, 0), (0, 0)))
    truth[205:213, 8:16, 8:16] = 3  # Both networks take something in the head for a spleen.
    located = truth.copy()
    located[:200] = 0
    assert np.array_equal(segment(monkeypatch, truth, located)[0], truth)


@pytest.mark.parametrize("has_spleen", [True, False])
def test_a_longer_scan_takes_no_more_tiles(monkeypatch, has_spleen):
    truth = abdomen()
    truth[SPLEEN] *= has_spleen
    longer = np.pad(truth, ((80, 20), (0, 0), (0, 0)))
    labels, tiles = segment(monkeypatch, longer, longer)
    assert np.array_equal(labels, longer)
    assert tiles == segment(monkeypatch, truth, truth)[1]


@pytest.mark.parametrize("seed", range(8))
def test_a_locators_labels_keep_their_place_on_any_other_grid(seed):
    random = np.random.default_rng(seed)
    blocks = random.integers(1, 100, (3, 4, 5)).astype(np.int16)
    scan = Volume(
        np.pad(np.kron(blocks, np.ones((2, 2, 2), np.int16)), ((2, 0), (0, 1), (0, 0))), grid("LPS", (5, 5, 5))
    )
    source, target = (
        NetworkGrid(scan, orientation, exact_model("", orientation, random.permutation(3).tolist(), spacing_mm).plans)
        for orientation, spacing_mm in zip(random.permutation(["RAS", "IPL", "ASL"]), (10.0, 2.5), strict=False)
    )
    coarse, fine = ([np.arange(size) for size in it.shape] for it in (source, target))
    assert np.array_equal(target.carried_over(source.scan_at(coarse), source, fine), target.scan_at(fine))


@pytest.mark.parametrize("seed", range(30))
def test_tiles_hold_any_points_clear_of_their_rims_and_are_no_more_than_their_box_needs(seed):
    random = np.random.default_rng(seed)
    shape, tile = random.integers(1, 70, 3), random.integers(1 if seed % 3 else 10, 32, 3)
    points = random.integers(0, shape, (random.integers(1, 60), 3))
    rim = rim_of(tuple(np.minimum(tile, shape)))
    clear = np.zeros(shape, bool)

    tiles = tiles_covering(points, tuple(tile), tuple(shape))

    for place in tiles:
        assert clear[place].shape == tuple(np.minimum(tile, shape))
        ends = zip(place, rim, shape, strict=True)
        clear[*(slice(it.start and it.start + by, it.stop - by * (it.stop < size)) for it, by, size in ends)] = True
    assert clear[*points.T].all()
    assert len(tiles) <= np.ceil((np.ptp(points, axis=0) + 1) / (np.minimum(tile, shape) - 2 * rim)).prod()


def test_tiles_leave_out_the_empty_corners_of_the_organs_box():
    organs = np.zeros((60, 60, 60), bool)
    organs[10:42, 10:26, 10:26] = organs[10:26, 10:42, 10:26] = organs[10:26, 10:26, 10:42] = True
    assert len(tiles_covering(np.argwhere(organs), (20, 20, 20), organs.shape)) == 4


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
