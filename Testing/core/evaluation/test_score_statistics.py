import math
import statistics

import numpy as np
import pytest
from scipy import stats

import abdomenct
from abdomenct.core.evaluation.statistics import holm_adjusted, signed_rank_p, statistics_of
from support.evaluation_cohort import boxes, read_rows, write_cases


def test_a_summary_agrees_with_the_standard_library_and_scipy():
    values = np.random.default_rng(1).beta(8, 1, 60)
    found = statistics_of([*values, math.nan])
    assert (found.n, found.undefined) == (60, 1)
    expected = [function(values.tolist()) for function in (statistics.mean, statistics.stdev, statistics.median)]
    assert [found.mean, found.sd, found.median] == pytest.approx(expected)
    interval = stats.bootstrap([values], np.mean, method="percentile", random_state=2).confidence_interval
    assert (found.ci95_low, found.ci95_high) == pytest.approx(interval, abs=0.04 * (interval.high - interval.low))
    assert statistics_of([math.nan, *values[::-1]]) == found


def test_too_few_values_give_no_spread():
    assert statistics_of([0.5]).mean == 0.5 and math.isnan(statistics_of([0.5]).ci95_low)
    assert statistics_of([math.nan]).n == 0 and math.isnan(statistics_of([math.nan]).mean)


def test_signed_rank_test():
    # Of the 64 ways to sign six differences, two are as one-sided as this.
    assert signed_rank_p(np.array([1, 2, 3, 4, 5, 6, 0, math.nan])) == pytest.approx(2 / 64)
    assert signed_rank_p(np.zeros(5)) == 1
    assert math.isnan(signed_rank_p(np.array([1, math.nan])))


def test_holms_correction():
    adjusted = holm_adjusted([0.04, 0.01, math.nan, 0.03, 0.9])
    assert adjusted == pytest.approx([0.09, 0.04, math.nan, 0.09, 0.9], nan_ok=True)


def test_methods_are_compared_case_by_case_and_a_missing_one_counts(tmp_path):
    shifts = dict(zip("abcdef", (1, 2, 3, 4, 5, 6), strict=True))
    reference = write_cases(tmp_path / "ref", **dict.fromkeys(shifts, boxes()))
    old = write_cases(tmp_path / "old" / "labels", **{case: boxes(shifts[case] + 1) for case in "abcde"})
    new = write_cases(tmp_path / "new" / "labels", **{case: boxes(shift) for case, shift in shifts.items()})
    abdomenct.evaluate(reference, [abdomenct.Method(old), abdomenct.Method(new)], tmp_path / "out", report=False)
    liver = {row["metric"]: row for row in read_rows(tmp_path / "out" / "comparison.csv") if row["organ"] == "liver"}
    assert (liver["dsc"]["method"], liver["dsc"]["baseline"]) == (str(new), str(old))
    found = [float(liver["dsc"][heading]) for heading in ("n", "mean", "median", "p", "p_holm")]
    assert found == pytest.approx([6, (5 * 0.1 + 0.4) / 6, 0.1, 2 / 64, 4 * 2 / 64])
    assert [float(liver["hd95_mm"][heading]) for heading in ("n", "undefined", "mean")] == [5, 1, -1]


def test_the_interval_resamples_patients_as_scipy_does():
    random = np.random.default_rng(3)
    scans = [random.normal(random.normal(0.8, 0.1), 0.01, random.integers(1, 7)) for _ in range(25)]
    values, patients = np.concatenate(scans), [str(index) for index, own in enumerate(scans) for _ in own]
    found = statistics_of([*values, math.nan], [*patients, "no value"])

    def pooled_mean(drawn):
        return np.concatenate([scans[index] for index in drawn]).mean()

    low, high = stats.bootstrap([range(25)], pooled_mean, method="percentile", random_state=2).confidence_interval
    assert (found.n, found.mean) == (len(values), pytest.approx(values.mean()))
    assert (found.ci95_low, found.ci95_high) == pytest.approx((low, high), abs=0.04 * (high - low))
    by_scan = statistics_of(values)
    assert by_scan.ci95_high - by_scan.ci95_low < 0.6 * (high - low)
    assert math.isnan(statistics_of([0.5, 0.7], ["a", "a"]).ci95_low)


def test_more_scans_of_the_same_patients_give_no_more_certainty(tmp_path):
    cases = {f"{patient}{scan}": shift for shift, patient in enumerate("abcd", 1) for scan in range(3)}
    reference = write_cases(tmp_path / "ref", **dict.fromkeys(cases, boxes()))
    other = write_cases(tmp_path / "other", **{case: boxes(shift) for case, shift in cases.items()})
    methods, table = [abdomenct.Method(reference), abdomenct.Method(other)], {case: {"mrn": case[0]} for case in cases}
    evaluation = abdomenct.evaluate(reference, methods, tmp_path / "out", cases=table, organs=["liver"], report=False)
    found, once = evaluation.statistics("liver", "dsc", "other"), statistics_of([0.9, 0.8, 0.7, 0.6])
    assert (found.n, found.ci95_low, found.ci95_high) == pytest.approx((12, once.ci95_low, once.ci95_high))
    assert evaluation.comparisons[0].p == pytest.approx(2 / 16)  # Of the ways to sign four differences.
    assert evaluation.comparisons[0].difference.ci95_low == pytest.approx(once.ci95_low - 1)
