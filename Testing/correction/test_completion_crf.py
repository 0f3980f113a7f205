import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.distance import cdist
from scipy.special import softmax

from abdomenct.core.patches import Patch
from abdomenct.core.resampling import whole_box
from abdomenct.core.volume import Volume
from abdomenct.correction.completion.crf import CrfSettings, mean_field, paper_settings, whole_scan_crf
from abdomenct.correction.completion.gaussian import blurred
from abdomenct.correction.completion.probabilities import Probabilities
from abdomenct.correction.paper_crf import paper_crf
from support.completion import read_case
from support.noise import grid
from support.volumes import dsc, organ_dscs


@pytest.mark.parametrize("seed", range(8))
def test_the_blur_is_scipys_gaussian_filter(seed):
    random = np.random.default_rng(seed)
    values, widths = random.random(random.integers(1, 80, 3), np.float32), random.uniform(0.1, 4, 3)
    expected = values
    for axis, width in enumerate(widths):
        offsets = np.arange(-int(3.5 * width), int(3.5 * width) + 1)
        expected = ndimage.correlate1d(expected, np.exp(-0.5 * (offsets / width) ** 2), axis, mode="constant")
    np.testing.assert_allclose(blurred(values, widths), expected, rtol=1e-4)


def mean_field_over_all_pairs(log_odds, scan_hu, spacing_mm, settings):
    places_mm = np.indices(scan_hu.shape).reshape(3, -1).T * spacing_mm
    bilateral = np.column_stack([places_mm / settings.bilateral_mm, scan_hu.ravel() / settings.bilateral_hu])
    coupling = 0
    for weight, features in (
        (settings.smoothness_weight, places_mm / settings.smoothness_mm),
        (settings.bilateral_weight, bilateral),
    ):
        kernel = np.exp(-0.5 * cdist(features, features, "sqeuclidean"))
        coupling = coupling + weight * kernel / np.sqrt(np.outer(kernel.sum(0), kernel.sum(0)))
    current = unary = np.vstack([np.zeros(scan_hu.size), log_odds.reshape(len(log_odds), -1)])
    for _ in range(settings.iterations):
        current = unary + softmax(current, axis=0) @ coupling
    return (current[1:] - current[0]).reshape(log_odds.shape)


@pytest.mark.parametrize("organ_count", [1, 2])
def test_mean_field_matches_the_sum_over_all_pairs_of_voxels(organ_count):
    random, spacing_mm = np.random.default_rng(organ_count), np.array([3.0, 1.0, 1.5])
    truth = np.zeros((6, 20, 14), int)
    truth[:4, 8:], truth[2:, :6, 5:] = 1, organ_count
    scan_hu = truth * 70 + random.normal(0, 12, truth.shape)
    unary = np.stack([(truth == 1 + it) * 2 - 1 + random.normal(0, 1, truth.shape) for it in range(organ_count)])
    settings = CrfSettings(2.0, 2.0, 3.0, 4.0, 20.0, (-160, 300), 5)
    expected = mean_field_over_all_pairs(unary, scan_hu, spacing_mm, settings)
    ours = unary.astype(np.float32)
    mean_field(ours, scan_hu, spacing_mm, settings)
    assert np.mean((ours > 0) == (expected > 0)) > 0.99 > 0.9 > np.mean((unary > 0) == (expected > 0))
    assert np.abs(ours - expected).mean() < 0.1 * np.abs(unary - expected).mean()


def test_voxels_that_are_certain_or_without_sway_keep_their_odds():
    unary = np.random.default_rng(0).normal(0, 4, (1, 8, 20, 20)).astype(np.float32)
    sway = np.ones((8, 20, 20), np.float32)
    sway[:3] = 0
    ours = unary.copy()
    mean_field(ours, np.zeros(sway.shape), np.ones(3), paper_settings(np.ones(3)), sway=sway)
    np.testing.assert_array_equal(ours != unary, (np.abs(unary) < 5) & (sway > 0))


def noisy_probabilities(labels, strength, seed=0):
    random, shape = np.random.default_rng(seed), labels.voxels_kji.shape
    log_odds = {}
    for value in np.unique(labels.voxels_kji)[1:]:
        soft = ndimage.gaussian_filter((labels.voxels_kji == value).astype(np.float32), (1, 3, 3))
        log_odds[value] = Patch(whole_box(shape), np.float32(strength * (soft - 0.5) + random.normal(0, 1.5, shape)))
    likeliest = np.argmax([np.zeros(shape), *(patch.values for patch in log_odds.values())], axis=0)
    return Probabilities(labels.with_voxels(np.uint8([0, *log_odds])[likeliest]), log_odds)


def test_the_papers_crf_has_its_axes_right_where_the_sizes_differ():
    pytest.importorskip("pydensecrf")
    k, j, i = np.indices((22, 48, 64))
    ball = ((k - 11) / 8) ** 2 + ((j - 20) / 14) ** 2 + ((i - 40) / 18) ** 2 < 1
    scan = Volume(np.int16(ball * 40 + np.random.default_rng(0).normal(40, 15, ball.shape)), grid())
    probabilities = noisy_probabilities(scan.with_voxels(np.uint8(ball)), 3)
    cleaned = paper_crf(scan, probabilities).voxels_kji == 1
    assert dsc(cleaned, ball) > dsc(probabilities.labels.voxels_kji == 1, ball) + 0.1
    # With positions scrambled, the result would depend on the order of the axes.
    turned = Volume(scan.voxels_kji.T, grid())
    log_odds = {1: Patch(whole_box(ball.T.shape), probabilities.log_odds[1].values.T)}
    assert dsc(paper_crf(turned, Probabilities(turned, log_odds)).voxels_kji.T == 1, cleaned) > 0.97


def test_with_the_papers_settings_the_crf_agrees_with_pydensecrf(data):
    pytest.importorskip("pydensecrf")
    scan, labels = (
        Volume(volume.voxels_kji[25:55, 220:380, 230:400].copy(), volume.ijk_to_ras)
        for volume in read_case(data, "hcc_011", "model")
    )
    probabilities = noisy_probabilities(labels, 12)
    theirs = paper_crf(scan, probabilities).voxels_kji
    ours = whole_scan_crf(scan, probabilities, paper_settings(scan.spacing_kji_mm)).voxels_kji
    assert min(organ_dscs(ours, theirs)) >= 0.99
    assert np.count_nonzero(ours != theirs) < 0.1 * np.count_nonzero(probabilities.labels.voxels_kji != theirs)
