"""What a click promises must hold whatever the network answers, so these networks answer badly on purpose."""

import tracemalloc

import numpy as np
import pytest
from scipy import ndimage

from abdomenct import AbdomenCTError, Corrector, UsageError, Volume

ORGANS = {"liver": 1, "kidney": 2, "spleen": 3}
SHAPE = (14, 30, 26)


def everything(patch):
    return np.full(patch.hu.shape, 9 if patch.inside else -9, np.float32)


def the_opposite(patch):
    return -everything(patch)


def blotches(patch):
    coarse = np.random.default_rng(np.count_nonzero(patch.marks)).normal(0, 5, np.array(patch.hu.shape) // 4)
    return np.kron(coarse, np.ones((4, 4, 4))).astype(np.float32)


def bright(patch):
    return (patch.hu - 100) / 10


def scan_and_draft(rng, spacing_ijk_mm=(2, 2, 3), orientation="RAS"):
    scan = Volume(rng.integers(-200, 300, SHAPE, np.int16), np.diag([*spacing_ijk_mm, 1]))
    draft = np.kron(rng.choice([0, 0, 1, 2, 3, 255], (2, 3, 2)), np.ones((7, 10, 13))).astype(np.uint8)
    return scan.reoriented(orientation), scan.with_voxels(draft).reoriented(orientation)


@pytest.mark.parametrize("network", [everything, the_opposite, blotches])
@pytest.mark.parametrize(
    ("seed", "spacing_ijk_mm", "orientation"),
    [(0, (2, 2, 3), "RAS"), (1, (0.7, 0.7, 5), "LPI"), (2, (5, 1.1, 0.9), "SLA")],
)
def test_every_promise_holds_through_a_random_session(network, seed, spacing_ijk_mm, orientation):
    rng = np.random.default_rng(seed)
    scan, draft = scan_and_draft(rng, spacing_ijk_mm, orientation)
    shape = scan.voxels_kji.shape
    painted = rng.random(shape) < 0.1
    corrector = Corrector(scan, draft, painted_kji=painted, network=network)
    states, said = [draft.voxels_kji.copy()], []
    for voxel in map(tuple, rng.choice(np.argwhere(~painted), 10, replace=False)):
        name, before = str(rng.choice(list(ORGANS))), states[-1]
        value = ORGANS[name]
        inside = (before[voxel] == value) == (rng.random() < 0.15)
        change = corrector.click(name, voxel, inside)
        after = corrector.labels.voxels_kji
        changed = before != after
        said.append((voxel, value, inside))
        assert all((after[voxel] == value) == inside for voxel, value, inside in said)
        assert ((after if inside else before)[changed] == value).all()
        components, count = ndimage.label(changed)
        assert count == 0 or (count == 1 and components[voxel])
        assert not changed[painted].any()
        assert np.array_equal(change.before_kji, before[change.box_kji])
        assert np.array_equal(change.after_kji, after[change.box_kji])
        assert change.volume_ml == pytest.approx(changed.sum() * np.prod(spacing_ijk_mm) / 1000)
        states.append(after)
    assert np.array_equal(draft.voxels_kji, states[0])
    shown = states.pop()
    for state in reversed(states):
        change = corrector.undo()
        shown[change.box_kji] = change.after_kji
        assert np.array_equal(corrector.labels.voxels_kji, state) and np.array_equal(shown, state)
    assert corrector.undo() is None


@pytest.fixture
def two_organs():
    scan, _ = scan_and_draft(np.random.default_rng(0))
    draft = np.zeros(SHAPE, np.uint8)
    draft[:, :10], draft[:, 10:20] = 1, 3
    return scan, scan.with_voxels(draft)


def test_a_click_takes_from_another_draft_and_removing_gives_it_back(two_organs):
    corrector = Corrector(*two_organs, network=everything)
    corrector.click("liver", (5, 15, 5))
    assert (corrector.labels.voxels_kji == 1).all()
    corrector.click("spleen", (6, 16, 6), inside=False)
    corrector.click("liver", (5, 25, 5), inside=False)
    expected = np.where(two_organs[1].voxels_kji == 3, 3, 0)
    expected[5, 15, 5], expected[6, 16, 6] = 1, 0
    assert np.array_equal(corrector.labels.voxels_kji, expected)


def test_a_painted_wall_stops_a_click_and_a_click_on_it_is_refused(two_organs):
    painted = np.zeros(SHAPE, bool)
    corrector = Corrector(*two_organs, painted_kji=painted, network=everything)
    painted[:, 17] = True
    with pytest.raises(UsageError, match="painted by hand"):
        corrector.click("liver", (5, 17, 5))
    assert corrector.undo() is None
    corrector.click("liver", (5, 12, 5))
    assert corrector.labels.voxels_kji[3, :, 3].tolist() == [1] * 17 + [3] * 3 + [0] * 10


def test_a_stroke_is_one_step_that_fills_its_line_but_not_what_was_painted(two_organs):
    painted = np.zeros(SHAPE, bool)
    painted[:, 17] = True
    corrector = Corrector(*two_organs, painted_kji=painted, network=the_opposite)
    corrector.stroke("liver", [(4, 5, 2), (4, 22, 2), (4, 27, 7)])
    changed = np.argwhere(corrector.labels.voxels_kji != two_organs[1].voxels_kji).tolist()
    assert changed == [[4, j, max(2, j - 20)] for j in range(10, 28) if j != 17]
    corrector.undo()
    assert np.array_equal(corrector.labels.voxels_kji, two_organs[1].voxels_kji)


def test_the_newer_of_two_clicks_on_a_voxel_wins_until_it_is_undone(two_organs):
    corrector, voxel = Corrector(*two_organs, network=everything), (5, 25, 5)
    corrector.click("liver", voxel)
    corrector.click("kidney", voxel)
    corrector.click("liver", (1, 1, 1))
    assert corrector.labels.voxels_kji[voxel] == 2
    corrector.undo(), corrector.undo()
    corrector.click("kidney", (1, 1, 1))
    assert np.argwhere(corrector.labels.voxels_kji == 1).tolist() == [list(voxel)]


def ball_scan(radius_mm, spacing_mm, shape):
    k, j, i = (axis - size // 2 for axis, size in zip(np.ogrid[tuple(map(slice, shape))], shape, strict=True))
    ball = (k**2 + j**2 + i**2) * spacing_mm**2 < radius_mm**2
    return Volume(np.where(ball, np.int16(200), np.int16(0)), np.diag([spacing_mm] * 3 + [1])), ball


@pytest.mark.parametrize(("radius_mm", "spacing_mm"), [(8, 0.5), (30, 0.8), (90, 2.0)])
def test_the_zoom_fits_the_object_and_the_border_is_on_the_scans_grid(radius_mm, spacing_mm):
    scan, ball = ball_scan(radius_mm, spacing_mm, (100,) * 3)
    corrector = Corrector(scan, network=bright)
    corrector.click("liver", (52, 47, 55))
    wrong = (corrector.labels.voxels_kji == 1) != ball
    assert wrong.sum() < 0.25 * (ball & ~ndimage.binary_erosion(ball)).sum()


@pytest.mark.parametrize(("radius_mm", "owner", "expected"), [(6, 0, 1), (6, 2, 2), (12, 0, 0)])
def test_a_small_hole_is_filled_unless_it_is_another_structure(radius_mm, owner, expected):
    (scan, _), (_, hole) = (ball_scan(radius, 2.0, (40,) * 3) for radius in (30, radius_mm))
    scan.voxels_kji[hole] = 0
    corrector = Corrector(scan, scan.with_voxels(hole * np.uint8(owner)), network=bright)
    corrector.click("liver", (20, 20, 30))
    assert (corrector.labels.voxels_kji[hole] == expected).all()


@pytest.mark.parametrize("orientation", ["RAS", "LPI", "SLA"])
def test_the_network_is_shown_which_part_of_the_mask_clicks_added(orientation):
    shown = []

    def noting(patch):
        shown.append(patch)
        return bright(patch)

    scan, ball = ball_scan(30, 2.0, (40, 44, 48))
    draft = np.zeros(ball.shape, np.uint8)
    draft[:14, :20] = ball[:14, :20]
    scan, draft = scan.reoriented(orientation), scan.with_voxels(draft).reoriented(orientation)
    corrector = Corrector(scan, draft, network=noting)
    middle = np.array(scan.voxels_kji.shape) // 2
    corrector.click("liver", middle)
    corrector.click("liver", middle + 3, inside=False)
    first, second = shown
    assert not first.clicked.any() and (second.clicked <= second.mask).all()
    drafted = [np.argwhere(mask > 0.5) for mask in (first.mask, second.mask - second.clicked)]
    assert np.array_equal(*(voxels - voxels[0] for voxels in drafted))


def test_a_coarse_window_does_not_overrule_a_border_that_the_finer_one_saw():
    def blind_when_coarse(patch):
        return np.maximum(bright(patch), 1) if patch.newest.any() and patch.spacing_mm.min() > 2.5 else trusting(patch)

    def trusting(patch):
        return bright(patch) if patch.newest.any() else 8 * patch.mask - 4

    hu = np.zeros((40, 40, 70), np.int16)
    hu[15:25, 15:25] = 200  # A rod that leaves the first window.
    corrector = Corrector(Volume(hu, np.diag([2, 2, 2, 1])), network=blind_when_coarse)
    corrector.click("liver", (20, 20, 35))
    across = corrector.labels.voxels_kji[8:32, 8:32, 35]
    assert np.count_nonzero(across != (hu[8:32, 8:32, 35] > 0)) < 40


def test_a_click_on_a_huge_scan_touches_only_its_surroundings():
    block, _ = ball_scan(12, 1.0, (1, 512, 512))
    scan = Volume(np.broadcast_to(block.voxels_kji, (2000, 512, 512)), block.ijk_to_ras)
    corrector = Corrector(scan, network=the_opposite)
    tracemalloc.start()
    try:
        corrector.click("liver", (1000, 256, 256))
        corrector.undo()
        assert tracemalloc.get_traced_memory()[1] < scan.voxels_kji.size / 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("organ", "point", "message"),
    [
        ("lung", (1, 1, 1), "no organ of the scheme"),
        ("liver", (-1, 1, 1), "outside the scan"),
        ("liver", (14, 1, 1), "outside the scan"),
        ("liver", (np.nan, 1, 1), "outside the scan"),
        ("liver", (1, 1), "three indices"),
        ("liver", "middle", "three indices"),
    ],
)
def test_a_wrong_click_is_refused_and_is_no_step(two_organs, organ, point, message):
    corrector = Corrector(*two_organs, network=everything)
    with pytest.raises(UsageError, match=message):
        corrector.click(organ, point)
    assert corrector.undo() is None


def test_labels_of_another_scan_or_scheme_are_refused(two_organs):
    scan, draft = two_organs
    with pytest.raises(UsageError, match="does not fit the scan"):
        Corrector(scan, Volume(draft.voxels_kji[1:], draft.ijk_to_ras), network=everything)
    with pytest.raises(AbdomenCTError, match=r"values \(.*9.*\) that are no organs"):
        Corrector(scan, draft.with_voxels(draft.voxels_kji * 3), network=everything)
    with pytest.raises(UsageError, match="painted mask"):
        Corrector(scan, draft, painted_kji=np.zeros((2, 2, 2), bool), network=everything)
