import json

import numpy as np
import pytest
from scipy import ndimage

from abdomenct.core.errors import UsageError
from abdomenct.core.progress import Progress
from abdomenct.core.volume import Volume
from abdomenct.correction.completion import organ_solver
from abdomenct.correction.completion.completer import Completer
from abdomenct.correction.completion.drawn import AXES, annotated_slices, painted_slices
from abdomenct.correction.completion.outlines import plane_depth_mm
from abdomenct.correction.completion.sparse import make_sparse
from support.completion import SCHEME, completed, thinned
from support.noise import ORIENTATIONS, grid, noise_labels, noise_scan
from support.phantom import whole_phantom
from support.volumes import dsc, organ_dscs

NAMES = [organ.name for organ in SCHEME.organs]


@pytest.fixture(scope="module")
def phantom():
    return whole_phantom()


def random_slices(random, shape, most=4):
    return {
        name: {
            axis: random.choice(size, min(size, random.integers(most + 1)), False).tolist()
            for axis, size in zip(AXES, shape, strict=True)
        }
        for name in NAMES
    }


def on_slices(by_axis, shape):
    mask = np.zeros(shape, bool)
    for axis, indices in by_axis.items():
        np.moveaxis(mask, AXES.index(axis), 0)[indices] = True
    return mask


def shifted(labels, voxels_kji):
    return labels.with_voxels(np.roll(labels.voxels_kji, voxels_kji, (0, 1, 2)))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(40))
def test_drawn_voxels_never_change_and_no_other_is_read(seed):
    random = np.random.default_rng(seed)
    shape = tuple(random.integers(2, 24, 3))
    scan = noise_scan(shape, grid(ORIENTATIONS[seed % 4], random.uniform(0.5, 6, 3)), seed)
    blobs = ndimage.gaussian_filter(random.random((5, *shape)), (0, 2, 2, 2))
    labels = scan.with_voxels(np.uint8(blobs.argmax(axis=0)))
    drawn, draft = random_slices(random, shape, seed % 5), shifted(labels, (1, 2, 3)) if seed % 2 else None
    scribbles_kji = random.random(shape) < 0.01 * (seed % 3)
    options = {"scribbles_kji": scribbles_kji, "empty_means_absent": seed % 7 > 1}
    whole = Completer(scan, SCHEME).complete(labels, drawn, draft, **options).voxels_kji
    trusted = scribbles_kji.copy()
    for organ in SCHEME.organs:
        held, mask = on_slices(drawn[organ.name], shape), labels.voxels_kji == organ.value
        trusted |= held
        held = held if options["empty_means_absent"] else held & mask
        np.testing.assert_array_equal(whole[held] == organ.value, mask[held])
    np.testing.assert_array_equal(whole[scribbles_kji], labels.voxels_kji[scribbles_kji])
    garbled = labels.with_voxels(np.where(trusted, labels.voxels_kji, noise_labels(scan).voxels_kji))
    probabilities = Completer(scan, SCHEME).probabilities(garbled, drawn, draft, **options)
    np.testing.assert_array_equal(probabilities.labels.voxels_kji, whole)


@pytest.mark.parametrize("seed", range(6))
def test_a_used_completer_gives_what_a_new_one_does(phantom, seed):
    (scan, labels), random = phantom, np.random.default_rng(seed)
    drawn, draft = {name: {"k": list(range(5, 108, 9))} for name in NAMES}, shifted(labels, (0, 1, 1))
    used = Completer(scan, SCHEME)
    used.complete(labels, drawn, draft if seed % 2 else None)
    for name in NAMES:
        drawn[name].setdefault(AXES[random.integers(3) if seed > 3 else 0], []).append(int(random.integers(40, 70)))
    edited = labels.voxels_kji.copy()
    edited[50] = np.roll(edited[50], 2, 0)
    request = (labels.with_voxels(edited), drawn, (None, draft, draft, shifted(labels, (1, 0, 0)))[seed % 4])
    np.testing.assert_array_equal(
        used.complete(*request).voxels_kji, Completer(scan, SCHEME).complete(*request).voxels_kji
    )


def test_one_more_slice_recomputes_only_the_slabs_near_it(phantom, monkeypatch):
    (scan, labels), boxes, original = phantom, [], organ_solver.OrganSolver.log_odds
    monkeypatch.setattr(
        organ_solver.OrganSolver, "log_odds", lambda *call: boxes.append(call[1].box) or original(*call)
    )
    completer, drawn = Completer(scan, SCHEME), {name: {"k": list(range(2, 108, 4))} for name in NAMES}
    completer.complete(labels, drawn)
    assert len(boxes) > 30
    boxes.clear()
    drawn["liver"]["k"].append(72)
    completer.complete(labels, drawn)
    assert [(box[0].start, box[0].stop - 1) for box in boxes] == [(66, 70), (70, 72), (72, 74), (74, 78)]


def test_a_listener_that_raises_stops_the_work_and_spoils_nothing(phantom):
    scan, labels = phantom
    completer, request, fractions = Completer(scan, SCHEME), thinned(labels, 0.1), []

    def listener(event):
        fractions.append(event.fraction)
        if len(fractions) == 12:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        completer.complete(*request, progress=Progress(listener))
    assert fractions == sorted(fractions) and fractions[-1] < 0.5
    np.testing.assert_array_equal(completer.complete(*request).voxels_kji, completed(scan, labels, 0.1).voxels_kji)


@pytest.mark.parametrize("plane", ["axial", "coronal", "sagittal"])
@pytest.mark.parametrize("orientation", ["LPS", "IPL"])
def test_slices_of_any_plane_and_voxel_order_give_the_organs(phantom, plane, orientation):
    scan, labels = (volume.reoriented(orientation) for volume in phantom)
    whole = completed(scan, labels, 0.25, plane=plane)
    np.testing.assert_array_equal(whole.ijk_to_ras, scan.ijk_to_ras)
    assert np.all(np.greater(organ_dscs(whole.voxels_kji, labels.voxels_kji), [0.97, 0.93, 0.95, 0.85]))


def test_slices_of_a_second_plane_help(phantom):
    scan, labels = phantom
    axial, coronal = {"k": [50, 70, 90]}, {"j": [45, 65]}
    results = [Completer(scan, SCHEME).complete(labels, {"liver": it}) for it in (axial, coronal, axial | coronal)]
    *alone, together = (dsc(result.voxels_kji == 1, labels.voxels_kji == 1) for result in results)
    assert together > max(alone)


@pytest.mark.parametrize("orientation", ORIENTATIONS)
@pytest.mark.parametrize("how", ["sagittal", "in turn"])
def test_the_kidneys_are_never_bridged_even_where_the_scan_shows_no_edge(phantom, orientation, how):
    labels = phantom[1].reoriented("LPS")
    kidneys = labels.voxels_kji == 2
    across = np.flatnonzero(kidneys.any(axis=(0, 1)))
    painted = np.zeros(kidneys.shape, np.uint8)
    if how == "sagittal":
        painted[..., across[2::5]] = 2 * kidneys[..., across[2::5]]
    else:
        painted[::6, :, :72], painted[3::6, :, 72:] = 2 * kidneys[::6, :, :72], 2 * kidneys[3::6, :, 72:]
    sparse = labels.with_voxels(painted).reoriented(orientation)
    scan = sparse.with_voxels(np.zeros(sparse.voxels_kji.shape, np.int16))
    whole = Completer(scan, SCHEME).complete(sparse, painted_slices(sparse, SCHEME.organs), empty_means_absent=False)
    assert ndimage.label(whole.voxels_kji, np.ones((3, 3, 3)))[1] == 2
    assert dsc(whole.aligned_to(labels).voxels_kji == 2, kidneys) > 0.85


def test_an_empty_slice_ends_an_organ_only_if_it_means_absent(phantom):
    scan, labels = phantom
    cut = labels.with_voxels(labels.voxels_kji * (np.arange(108) != 70)[:, None, None].astype(np.uint8))
    drawn = {"liver": {"k": [66, 70, 74]}}
    assert not Completer(scan, SCHEME).complete(cut, drawn).voxels_kji[70].any()
    bridged = Completer(scan, SCHEME).complete(cut, drawn, empty_means_absent=False)
    assert dsc(bridged.voxels_kji[70] == 1, labels.voxels_kji[70] == 1) > 0.95


@pytest.mark.parametrize("indices", [[70], [69, 70, 71], list(range(3, 108, 7))])
def test_a_draft_whose_slices_are_marked_as_right_stays(phantom, indices):
    scan, labels = phantom
    whole = Completer(scan, SCHEME).complete(labels, {name: {"k": indices} for name in NAMES}, labels)
    assert min(organ_dscs(whole.voxels_kji, labels.voxels_kji)) > 0.998


def test_a_correction_spreads_to_near_slices_and_leaves_the_rest_alone(phantom):
    scan, labels = phantom
    liver, draft_kji = labels.voxels_kji == 1, labels.voxels_kji.copy()
    draft_kji[ndimage.binary_dilation(liver, np.ones((1, 5, 5))) & (draft_kji == 0)] = 1
    whole = Completer(scan, SCHEME).complete(labels, {"liver": {"k": [70]}}, labels.with_voxels(draft_kji)).voxels_kji
    near, far = [68, 69, 71, 72], np.abs(np.arange(108) - 70) > 20
    assert np.sum((whole == 1)[near] != liver[near]) < 0.4 * np.sum((draft_kji == 1)[near] != liver[near])
    np.testing.assert_array_equal(whole[far], draft_kji[far])
    assert min(organ_dscs(whole, draft_kji)[1:]) > 0.999


@pytest.mark.parametrize("wrong_value", [0, 1], ids=["a hole", "a leak"])
def test_a_scribble_mends_the_draft_around_it(wrong_value):
    k, j, i = np.indices((40, 60, 100))
    liver, centre_i = i < 50, 38 if wrong_value == 0 else 57
    fault = ((k - 20) ** 2 + (j - 30) ** 2 + (i - centre_i) ** 2 < 64) & (liver != wrong_value)
    scan = Volume(np.int16(liver * 80 + np.random.default_rng(0).normal(30, 12, liver.shape)), grid("LPS", (1, 1, 1)))
    draft = scan.with_voxels(np.uint8(np.where(fault, wrong_value, liver)))
    stroke = (k == 20) & (i == centre_i) & (np.abs(j - 30) < 5)
    whole = Completer(scan, SCHEME).complete(scan.with_voxels(np.uint8(liver)), {}, draft, scribbles_kji=stroke)
    assert np.count_nonzero(whole.voxels_kji != liver) < 0.1 * np.count_nonzero(fault)


def test_the_suggested_slice_lies_in_the_widest_gap_of_the_plane_drawn_in(phantom):
    scan, labels = phantom
    held = np.flatnonzero((labels.voxels_kji == 1).any(axis=(0, 2)))
    indices = [index for index in range(0, 112, 2) if not held[12] < index < held[32]]
    axis, index = Completer(scan, SCHEME).suggest_slice("liver", labels, {"liver": {"j": indices, "k": [70]}})
    assert axis == "j" and held[16] < index < held[28] and type(index) is int


def test_nothing_is_suggested_without_a_clue_or_without_doubt(phantom):
    scan, labels = phantom
    completer = Completer(scan, SCHEME)
    assert completer.suggest_slice("spleen", labels, {}) is None
    assert completer.suggest_slice("spleen", labels, {"spleen": {"k": range(108)}}) is None
    axis, index = completer.suggest_slice("spleen", labels, {}, labels)
    assert axis == "k" and (labels.voxels_kji[index] == 3).any()


@pytest.mark.parametrize(
    "drawn", [{"lung": {"k": [1]}}, {"liver": {"z": [1]}}, {"liver": {"k": [-1]}}, {"liver": {"k": [6]}}]
)
def test_slices_that_do_not_exist_are_refused(drawn):
    with pytest.raises(ValueError, match=r"lung|liver"):
        Completer(noise_scan(), SCHEME).complete(noise_labels(noise_scan()), drawn)


@pytest.mark.parametrize("seed", range(5))
def test_depth_is_within_a_pixel_of_scipys_signed_distance(seed):
    mask = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(50, 60)), 4) > 0
    spacing_mm = np.array([0.7, 0.9])
    expected_mm = ndimage.distance_transform_edt(mask, spacing_mm) - ndimage.distance_transform_edt(~mask, spacing_mm)
    depth_mm = plane_depth_mm(mask, spacing_mm)
    np.testing.assert_array_equal(depth_mm > 0, mask)
    assert np.abs(depth_mm - expected_mm).max() < 0.9


@pytest.mark.parametrize(("plane", "axis"), [("axial", "i"), ("coronal", "j"), ("sagittal", "k")])
def test_sparse_labels_keep_the_share_of_slices_evenly_spaced(plane, axis):
    labels = noise_labels(noise_scan((100, 100, 100), grid("IPL")))
    sparse = make_sparse(labels, 0.15, plane)
    drawn, scribbles_kji = annotated_slices(sparse, SCHEME.organs)
    assert scribbles_kji is None and list(json.loads(json.dumps(drawn))["liver"]) == [axis]
    assert len(drawn["liver"][axis]) == 15 and set(np.diff(drawn["liver"][axis])) == {6, 7}
    kept = on_slices(drawn["liver"], (100, 100, 100))
    np.testing.assert_array_equal(sparse.voxels_kji, np.where(kept, labels.voxels_kji, 255))


@pytest.mark.parametrize("arguments", [(0,), (15,), (float("nan"),), (0.1, "oblique"), (0.1, "axial", 1)])
def test_a_wrong_rate_or_plane_is_refused(arguments):
    with pytest.raises(UsageError):
        make_sparse(noise_labels(noise_scan()), *arguments)


@pytest.mark.parametrize(
    "by_axis",
    [{"k": [70]}, {"k": [60, 61, 62, 63, 80]}, {"j": [40, 55], "i": [100]}, {"k": [60, 75], "j": [50], "i": [95, 110]}],
)
def test_painted_slices_are_found_without_255(phantom, by_axis):
    labels = phantom[1]
    painted = labels.with_voxels(np.uint8((labels.voxels_kji == 1) & on_slices(by_axis, labels.voxels_kji.shape)))
    assert painted_slices(painted, SCHEME.organs) == {"liver": by_axis}
