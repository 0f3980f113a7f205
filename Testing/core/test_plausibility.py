"""The plausibility check, on real cases that are sound, merely poor, or wrong in one simple way."""

import numpy as np
import pytest

from abdomenct import AbdomenCTError, Volume, load_scheme, read_labels, read_scan
from abdomenct.core.files.label_values import label_values
from abdomenct.core.plausibility.labels import check_labels
from abdomenct.core.plausibility.sampling import sampled
from abdomenct.core.plausibility.turns import FLIPS, TURNS, turned
from abdomenct.core.plausibility.voxel_size import check_length_unit
from support.phantom import whole_phantom

SCHEME, FLARE = load_scheme(), load_scheme("flare22")


@pytest.fixture(scope="module")
def cases(data):
    found = {}
    for path in sorted(data.glob("*/labels/*.nii.gz")):
        scan = read_scan(path.parents[1] / "images" / path.name.replace(".nii", "_0000.nii"))
        found[path.name.removesuffix(".nii.gz")] = sampled(scan), sampled(read_labels(path, SCHEME).aligned_to(scan))
    return found


def only(labels, values):
    return labels.with_voxels(labels.voxels_kji * np.isin(labels.voxels_kji, values))


def test_no_sound_case_raises_an_alarm(cases):
    for name, (scan, labels) in cases.items():
        for values in ((1, 2, 3, 4), (1,), (2,), (3,), (4,)):
            assert check_labels(only(labels, values), SCHEME, scan) is None, (name, values)
            assert check_labels(only(labels, values), SCHEME) is None, (name, values)


def test_poor_labels_short_scans_and_children_pass(cases):
    random = np.random.default_rng(0)
    for name, (scan, labels) in list(cases.items())[::2]:
        places = np.argwhere(labels.voxels_kji == random.integers(1, 5))
        along = places @ random.normal(size=3)
        halved_kji = labels.voxels_kji.copy()
        halved_kji[*places[along > np.median(along)].T] = 0
        assert check_labels(labels.with_voxels(halved_kji), SCHEME, scan) is None, name
        slab = slice(first := random.choice(places[:, 0]), first + random.integers(4, 20))
        short_scan, short_labels = (Volume(volume.voxels_kji[slab], scan.ijk_to_ras) for volume in (scan, labels))
        assert check_labels(short_labels, SCHEME, short_scan) is None, name
        assert check_labels(Volume(labels.voxels_kji, labels.ijk_to_ras * (0.5, 0.5, 0.5, 1)), SCHEME) is None, name


def test_labels_that_are_flipped_against_their_scan_are_found(cases):
    for index, (name, (scan, labels)) in enumerate(cases.items()):
        flipped = labels.with_voxels(np.flip(labels.voxels_kji, 2 - index % 3))
        doubt = check_labels(only(flipped, (1, 2, 3, 4) if index % 2 else (1,)), SCHEME, scan)
        assert doubt.kind == "labels off their scan", name
        assert ("left and right", "front and back", "head and feet")[index % 3] in doubt.message


def test_a_wrong_header_is_found_with_the_true_orientation(cases):
    random = np.random.default_rng(0)
    for index, (name, (scan, labels)) in enumerate(cases.items()):
        turn = FLIPS[1 + index % 7] if index % 3 else TURNS[random.integers(8, 48)]
        doubt = check_labels(turned(labels, turn), SCHEME, turned(scan, turn))
        assert (doubt.kind, doubt.message[-4:]) == ("wrong orientation", "RAS."), name
        assert ("situs inversus" in doubt.message) == (turn is FLIPS[1])
        assert check_labels(turned(labels, turn), SCHEME, trust_header=True) is None


@pytest.mark.parametrize("turn", FLIPS[1:4])
def test_the_scan_shows_a_wrong_header_where_only_the_liver_is_labelled(cases, turn):
    scan, labels = cases["crlm_1006"]
    assert check_labels(turned(only(labels, (1,)), turn), SCHEME, turned(scan, turn)).kind == "wrong orientation"


@pytest.mark.parametrize(
    ("values", "likeness"),
    [
        ((1, 2, 4, 0, 3), "spleen's label is like the left kidney"),
        ((3, 2, 1, 4, 2), "liver's label is like the spleen"),
        ((0, 1, 0, 0, 1), "liver's label is like the kidney"),
        ((0, 0, 1, 0, 0), "liver's label is like the spleen"),
        ((0, 0, 0, 1, 0), "liver's label is like the pancreas"),
    ],
)
def test_another_convention_is_found(cases, values, likeness):
    scan, labels = cases["crlm_1006"]
    parts_kji, middle = labels.voxels_kji.copy(), labels.voxels_kji.shape[2] // 2
    parts_kji[..., :middle][parts_kji[..., :middle] == 2] = 5  # The left kidney.
    doubt = check_labels(labels.with_voxels(np.array((0, *values), np.uint8)[parts_kji]), SCHEME, scan)
    assert doubt.kind == "other label values"
    assert likeness in doubt.message


def test_btcvs_own_values_do_not_pass_for_flare22s(data):
    for path in data.glob("people/all_organs/*"):
        assert check_labels(read_labels(path, FLARE), FLARE).kind == "other label values", path


def test_an_aorta_under_the_value_of_the_pancreas_and_swapped_kidneys_are_found(data):
    path = data / "people/all_organs/btcv_0027.nii.gz"

    def doubt(changes):
        names = dict.fromkeys(range(1, 14), "background") | {1: "spleen", 6: "liver"} | changes
        labels = label_values(",".join(f"{value}={name}" for value, name in names.items()), FLARE).read(path)[0]
        return check_labels(labels, FLARE)

    assert doubt({2: "right kidney", 3: "left kidney", 11: "pancreas"}) is None
    assert "like the aorta" in doubt({2: "right kidney", 3: "left kidney", 8: "pancreas"}).message
    assert "right kidney's label is like the left" in doubt({3: "right kidney", 2: "left kidney"}).message


@pytest.mark.parametrize("mm_per_unit", [10, 25.4, 1000])
def test_another_unit_of_length_is_refused(mm_per_unit):
    scan = whole_phantom()[0]
    check_length_unit(scan, "scan")
    with pytest.raises(AbdomenCTError, match="which no body is"):
        check_length_unit(Volume(scan.voxels_kji, np.diag([*[1 / mm_per_unit] * 3, 1]) @ scan.ijk_to_ras), "scan")
