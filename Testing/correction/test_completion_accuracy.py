"""The promises of docs/completing.md, on the scans that people labelled."""

import numpy as np
import pytest

from abdomenct.core.files import read_labels
from abdomenct.correction.completion.completer import Completer
from support.completion import SCHEME, completed, fill_between_slices, only, organs_in, read_case, scores, thinned

RATES = (0.05, 0.15, 0.30)
# The tables of docs/completing.md, for each rate: DSC and NSD without a draft and with a good one, and the shortfall.
WITHOUT_A_DRAFT = {
    "ircad_17": [(0.970, 0.749), (0.984, 0.884), (0.991, 0.943)],
    "kits_00000": [(0.945, 0.834), (0.985, 0.969), (0.992, 0.988)],
}
WITH_A_GOOD_DRAFT = {
    "ircad_17": [(0.976, 0.800), (0.985, 0.895), (0.991, 0.945)],
    "kits_00000": [(0.978, 0.961), (0.985, 0.978), (0.989, 0.987)],
}
SHORTFALL = {"ircad_17": [0.41, 0.39, 0.40], "kits_00000": [0.24, 0.18, 0.15]}
MARGIN = (0.002, 0.005)  # For the tables' rounding, and another processor's.


@pytest.fixture(scope="module", params=["ircad_17", "kits_00000"])
def name(request):
    return request.param


@pytest.fixture(scope="module")
def case(name, data):
    scan, reference = read_case(data, name, "people")
    good = only(read_labels(data / f"full/{name}_model.nii.gz", SCHEME), organs_in(reference))
    return scan, reference, good, {rate: scores(reference, completed(scan, reference, rate)) for rate in RATES}


def reaches(measured, table, name, rate):
    return (measured.ravel() >= np.subtract(table[name][RATES.index(rate)], MARGIN)).all()


@pytest.mark.parametrize("rate", RATES)
def test_completion_reaches_its_documented_scores(case, name, rate):
    *_, ours = case
    assert reaches(ours[rate], WITHOUT_A_DRAFT, name, rate)


@pytest.mark.parametrize("rate", RATES)
def test_the_nsd_shortfall_is_well_below_that_of_fill_between_slices(case, name, rate):
    pytest.importorskip("slicer")
    _, reference, _, ours = case
    theirs = scores(reference, fill_between_slices(thinned(reference, rate)[0]))
    assert 1 - ours[rate][1] <= (SHORTFALL[name][RATES.index(rate)] + 0.02) * (1 - theirs[1])


@pytest.mark.parametrize("rate", RATES)
def test_the_crf_helps_where_slices_are_few_and_does_no_harm_elsewhere(case, rate):
    scan, reference, _, ours = case
    dsc_gain, nsd_gain = (ours[rate] - scores(reference, completed(scan, reference, rate, crf=False))).ravel()
    assert dsc_gain > -0.0005 and nsd_gain > (0.04 if rate == 0.05 else -0.0005)


@pytest.mark.parametrize("rate", RATES)
@pytest.mark.parametrize("shift_kji", [(0, 0, 0), (2, 5, -4)], ids=["good", "displaced"])
def test_a_draft_with_slices_is_no_worse_than_either_alone(case, name, rate, shift_kji):
    scan, reference, good, without = case
    draft = good.with_voxels(np.roll(good.voxels_kji, shift_kji, (0, 1, 2)))
    better_dsc = max(without[rate][0], scores(reference, draft)[0])
    together = scores(reference, completed(scan, reference, rate, draft))
    assert together[0] >= better_dsc - 0.003
    assert any(shift_kji) or reaches(together, WITH_A_GOOD_DRAFT, name, rate)


@pytest.mark.parametrize("offsets", [[], [0], [0, 1, 3]])
def test_a_good_draft_is_not_spoilt_by_correcting_few_slices_or_none(case, offsets):
    scan, reference, good, _ = case
    drawn = {organ.name: {"k": [50 + offset for offset in offsets]} for organ in organs_in(reference)}
    whole = Completer(scan, SCHEME).complete(reference, drawn, good)
    assert scores(reference, whole)[0] >= scores(reference, good)[0]
