import math
import statistics

import numpy as np
import pytest
from scipy import stats

import abdomenct
from abdomenct.core.evaluation.statistics import holm_adjusted, signed_rank_p, statistics_of
from evaluation.cohort import boxes, read_rows, write_cases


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
