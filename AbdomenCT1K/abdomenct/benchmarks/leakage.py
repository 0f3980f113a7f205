"""Data leakage: stopping a run whose scores would come from patients that its networks were trained on."""

from collections.abc import Iterable
from contextlib import suppress

from abdomenct.benchmarks.cases import BenchmarkCase, Cases
from abdomenct.benchmarks.record import BenchmarkRun
from abdomenct.core.errors import AbdomenCTError, UsageError
from abdomenct.core.patients.columns import stored_keys
from abdomenct.project.patients import project_patients
from abdomenct.project.project import open_project


def refuse_leakage(trained_on: Iterable[BenchmarkCase], tested_on: Iterable[BenchmarkCase], model: str) -> None:
    """``trained_on`` holds every scan behind the model: unlabelled ones and those of its teachers too."""
    by_patient = {case.patient: case for case in trained_on}
    if not (leaks := [case for case in tested_on if case.patient in by_patient]):
        return
    test, trained = leaks[0], by_patient[leaks[0].patient]
    same = "scan" if trained.scan_key == test.scan_key else f"patient by {test.patients.links(test.name)}"
    other = "it" if trained is test else f"{trained.name}, which is the same {same}"
    more = f" ({len(leaks)} test cases leak)" if len(leaks) > 1 else ""
    raise UsageError(
        f"Data leakage: {test.name} would test '{model}', which learns from {other}{more}; keep each patient in one "
        "split, in the cases table or the settings."
    )


def matching_cases(run: BenchmarkRun, cases: Cases) -> dict[str, list[BenchmarkCase]]:
    """For each of a run's cases, those of ``cases`` with its scan or its patient, whichever project the run was on."""
    salt = run.project_identifier
    keys = {name: {case.scan_fingerprint, *stored_keys(case.patient, salt)} for name, case in run.cases.items()}
    with suppress(AbdomenCTError, OSError):  # Its project may know more of the patients by now than the run recorded.
        if (project := open_project(run.project)).identifier == salt:
            patients = project_patients(project.cases())
            for name in keys.keys() & patients.keys.keys():
                keys[name].update(patients.stored(name).split())
    here = project_patients(list(cases), salt=salt)
    own = [(case, {case.scan_key, *here.keys[case.name]}) for case in cases]
    return {name: [case for case, own_keys in own if own_keys & keys[name]] for name in keys}
