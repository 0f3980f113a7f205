"""Stopping a run whose scores would come from patients that its networks have seen."""

from collections.abc import Iterable

from abdomenct.benchmarks.cases import BenchmarkCase
from abdomenct.core.errors import UsageError


def refuse_leak(seen: Iterable[BenchmarkCase], tested: Iterable[BenchmarkCase], model: str) -> None:
    """``seen`` holds every scan behind the model: unlabelled ones and those of its teachers too."""
    seen_of_patient = {member.patient: member for member in seen}
    leaks = [(seen_of_patient[it.patient], it) for it in tested if it.patient in seen_of_patient]
    if not leaks:
        return
    trained, test = leaks[0]
    is_copy = trained.scan_fingerprint == test.scan_fingerprint
    same = "scan" if is_copy else f"patient by {test.patients.links(test.name)}"
    other = "it" if trained is test else f"{trained.name}, which is the same {same}"
    more = f" ({len(leaks)} test cases leak)" if len(leaks) > 1 else ""
    raise UsageError(
        f"{test.name} would test '{model}', which learns from {other}{more}; keep each patient on one side of the "
        "split, in the cases table or the settings."
    )
