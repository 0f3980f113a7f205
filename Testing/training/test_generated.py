"""Generated disease, on the phantom: each kind must change the scan and the labels as a radiologist would expect."""

import numpy as np
import pytest
import torch
from scipy import ndimage

from abdomenct.inference.phantom import make_phantom
from abdomenct.training.nnunet.generated import GeneratedPatch

ORGANS = {"liver": 1, "kidney": 2, "spleen": 3, "pancreas": 4}
UNKNOWN = 5
SEEDS = range(3)


@pytest.fixture(scope="module")
def original():
    return tuple(volume.voxels_kji[28:68, 24:88, 36:108] for volume in make_phantom())


def changed(original, seed, method, *arguments, organs=ORGANS):
    scan_hu, classes = (torch.tensor(voxels)[None, None] for voxels in original)
    patch = GeneratedPatch(scan_hu.float(), classes.long(), organs, np.random.default_rng(seed))
    getattr(patch, method)(*arguments)
    return patch.scan_hu[0, 0].numpy(), patch.classes[0, 0].numpy()


@pytest.mark.parametrize("seed", SEEDS)
def test_without_contrast_the_organs_are_near_muscle_and_fat_and_bone_stay(original, seed):
    scan_hu, classes = changed(original, seed, "remove_contrast")
    assert np.array_equal(classes, original[1])
    assert all(15 < np.median(scan_hu[classes == value]) < 70 for value in ORGANS.values())
    assert np.median(scan_hu[abs(original[0] + 100) < 10]) == pytest.approx(-100, abs=5)
    assert np.median(scan_hu[original[0] > 350]) > 350


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("organ", ["liver", "pancreas"])
def test_fat_darkens_its_organ_and_no_other(original, seed, organ):
    scan_hu, classes = changed(original, seed, f"make_{organ}_fatty")
    darker_hu = {name: np.median((original[0] - scan_hu)[classes == value]) for name, value in ORGANS.items()}
    assert darker_hu.pop(organ) > 15
    assert max(darker_hu.values()) < 1


@pytest.mark.parametrize("seed", SEEDS)
def test_an_atrophic_pancreas_keeps_its_length_and_what_it_loses_is_fat(original, seed):
    scan_hu, classes = changed(original, seed, "shrink_pancreas")
    before, after = original[1] == 4, classes == 4
    assert 0.1 < after.sum() / before.sum() < 0.97 and not (after & ~before).any()
    assert np.ptp(np.nonzero(after)[2]) > 0.8 * np.ptp(np.nonzero(before)[2])
    assert np.median(scan_hu[before & ~after]) < -30 < 40 < np.median(scan_hu[after])
    assert np.array_equal(classes[~before], original[1][~before])


@pytest.mark.parametrize("host", ["liver", "kidney"])
def test_a_lesion_is_part_of_its_organ_also_where_it_bulges(original, host):
    bulges = 0
    for seed in range(16):
        scan_hu, classes = changed(original, seed, "add_lesion", host)
        added = classes != original[1]
        assert not original[1][added].any() and (classes[added] == ORGANS[host]).all()
        painted = scan_hu != original[0]
        assert painted.any() and not (painted & ~ndimage.binary_dilation(classes == ORGANS[host], iterations=4)).any()
        bulges += added.sum() > 10
    assert bulges


@pytest.mark.parametrize("seed", SEEDS)
def test_thick_slices_keep_the_anatomy_in_place_and_outline_the_pancreas_that_they_graze(original, seed):
    scan_hu, classes = changed(original, seed, "thicken_slices")
    before, after = original[1] == 4, classes == 4
    assert np.abs(np.diff(scan_hu, axis=0)).mean() < 0.8 * np.abs(np.diff(original[0], axis=0)).mean()
    assert np.argmin([np.abs(np.roll(scan_hu, by, 0) - original[0])[2:-2].mean() for by in (-1, 0, 1)]) == 1
    assert before.sum() < after.sum() < 1.3 * before.sum()
    assert np.array_equal(classes[original[1] > 0], original[1][original[1] > 0])


def test_a_flipped_patch_holds_no_organ_and_one_of_a_single_organ_is_never_flipped(original):
    scan_hu, classes = changed(original, 0, "flip")
    assert not classes.any() and any(np.array_equal(np.flip(scan_hu, axis), original[0]) for axis in range(3))
    liver = original[0][:8, :8, :8], np.ones((8, 8, 8), int)
    liver[1][:, :2], liver[1][:, -2:] = 0, UNKNOWN
    classes = {"background": 0, **ORGANS, "ignore": UNKNOWN}  # As a data set lists them.
    assert all(changed(liver, seed, "vary", organs=classes)[1].any() for seed in range(60))


def test_any_mix_is_repeatable_and_leaves_unknown_voxels_unknown(original):
    scan_hu, classes = original[0], original[1].copy()
    classes[..., :20] = UNKNOWN
    for seed in range(12):
        varied = changed((scan_hu, classes), seed, "vary")
        assert np.isfinite(varied[0]).all() and (varied[1][..., :20] == UNKNOWN).all()
    assert all(map(np.array_equal, varied, changed((scan_hu, classes), seed, "vary")))


@pytest.mark.parametrize("organs", [{}, {"aorta": 1}, ORGANS])
def test_a_patch_of_air_or_of_other_organs_is_no_trouble(original, organs):
    air = np.full((8, 16, 16), -1000), np.zeros((8, 16, 16), int)
    assert not any(changed(air, seed, "vary", organs=organs)[1].any() for seed in range(40))
