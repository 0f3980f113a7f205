import itertools

import nibabel
import numpy as np
import pytest

from abdomenct.core.volume import GeometryError, Volume
from support.noise import grid, noise_scan

ALL_ORIENTATIONS = [
    "".join(letters) for axes in itertools.permutations(["RL", "AP", "SI"]) for letters in itertools.product(*axes)
]


@pytest.mark.parametrize("seed", range(48))
def test_reorienting_agrees_with_nibabel_and_comes_back(seed):
    random = np.random.default_rng(seed)
    start, target = ALL_ORIENTATIONS[seed], str(random.choice(ALL_ORIENTATIONS))
    scan = noise_scan((3, 4, 5), grid(start, random.uniform(0.5, 5, 3), random.uniform(-15, 15, 3)))
    codes = nibabel.orientations.axcodes2ornt
    expected = nibabel.Nifti1Image(scan.voxels_kji.T, scan.ijk_to_ras).as_reoriented(
        nibabel.orientations.ornt_transform(codes(start), codes(target))
    )

    turned = scan.reoriented(target)

    assert (scan.orientation, turned.orientation) == (start, target)
    assert np.array_equal(turned.voxels_kji.T, expected.dataobj)
    assert np.allclose(turned.ijk_to_ras, expected.affine)
    assert np.array_equal(turned.aligned_to(scan).voxels_kji, scan.voxels_kji)
    assert turned.fingerprint() == scan.fingerprint()


def test_another_grid_is_not_aligned():
    scan = noise_scan()
    shifted = scan.ijk_to_ras.copy()
    shifted[2, 3] += 2.5
    with pytest.raises(GeometryError, match=r"1\.0 voxels"):
        Volume(scan.voxels_kji, shifted).aligned_to(scan)
    with pytest.raises(GeometryError, match="sizes differ"):
        noise_scan((6, 10, 11)).aligned_to(scan)


@pytest.mark.parametrize("code", ["", "RA", "RLS", "RAX", "RASS"])
def test_an_impossible_orientation_is_refused(code):
    with pytest.raises(GeometryError):
        noise_scan().reoriented(code)
