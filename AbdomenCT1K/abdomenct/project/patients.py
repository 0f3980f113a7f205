"""The patients of a project's cases."""

from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress

from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.files.records import read_cache
from abdomenct.core.patients.columns import hashed
from abdomenct.core.patients.dicom import BY_ID
from abdomenct.core.patients.grouping import Keys, Patients, find_patients
from abdomenct.core.progress import NO_LISTENER, Progress
from abdomenct.project.damage import PATIENT_FILE
from abdomenct.project.project import Case, Project


def project_patients(cases: list[Case], progress: Progress = NO_LISTENER, salt: str | None = None) -> Patients:
    """Give all of a project's cases: any of them may join two others, or show an ID to be a constant.

    The salt is the project's random identifier, unless the hashes are to be compared with another project's.
    """
    found = _by_records(cases, salt)
    return Patients(found.keys, identical_scans(cases, progress), found.refused_ids)


def patients_of(project: Project, names: Collection[str], progress: Progress = NO_LISTENER) -> Patients:
    """Only the patients of these cases, and of scans that were read before. Reading all others could take hours."""
    cases = project.cases()
    found = _by_records(cases, None)
    wanted = (case.name for case in cases if case.name in names or case.last_fingerprint)
    kept = {other for name in wanted for other in found.group_of[name]}
    copies = identical_scans([case for case in cases if case.name in kept], progress)
    return Patients({name: keys for name, keys in found.keys.items() if name in kept}, copies, found.refused_ids)


def _by_records(cases: list[Case], salt: str | None) -> Patients:
    """By the table and the headers, without reading a voxel."""
    columns: dict[str, dict[str, str]] = {case.name: {} for case in cases}
    files, by_name = {}, {case.name: case for case in cases}
    for case in cases:
        with suppress(AbdomenCTError, OSError):  # Whoever needs a damaged case or a lost scan reports it.
            columns[case.name] = case.columns
            files[case.name] = [case.scan_path]
    if salt is None and cases:
        return find_patients(
            columns, files, cases[0].project.identifier, lambda name, keys: _remembered(by_name[name], keys)
        )
    return find_patients(columns, files, salt or "")


def cases_with_scans(cases: list[Case], fingerprints: Collection[str]) -> set[str]:
    """The names of those that have one of these scans, such as the ones that trained a model."""
    return {case.name for case in cases if fingerprints and _fingerprint(case) in fingerprints}


def _fingerprint(case: Case) -> str:
    try:
        return case.scan_fingerprint()
    except (AbdomenCTError, OSError):  # Whoever needs the scan reports it. A model that it trained knows it still.
        return case.last_fingerprint


def identical_scans(cases: list[Case], progress: Progress = NO_LISTENER) -> list[list[str]]:
    """The names of cases with the same voxels, in groups."""
    by_fingerprint = defaultdict(list)
    for index, case in enumerate(cases):
        progress.update(f"Comparing {case.name} with the other scans", index / len(cases))
        with suppress(AbdomenCTError, OSError):  # Whoever needs an unreadable scan reports it.
            by_fingerprint[case.scan_fingerprint()].append(case.name)
    return [names for names in by_fingerprint.values() if len(names) > 1]


def copies_among(cases: list[Case], patients: Patients) -> list[list[str]]:
    """The groups of identical scans, with only these cases in them."""
    names = {case.name for case in cases}
    return [kept for copies in patients.copies if len(kept := [name for name in copies if name in names]) > 1]


def exported_group(patients: Patients, case: Case) -> str:
    """The case's cell in an export's table. It names nobody, and later exports of the project give the same."""
    keys = {key: source for name in patients.group_of[case.name] for key, source in patients.keys[name].items()}
    surest = min(keys, key=lambda key: (keys[key] != BY_ID, keys[key], key), default=patients.group_of[case.name][0])
    return "p" + hashed(case.project.identifier, "export", surest)[1:13]


def _remembered(case: Case, found: Keys | None) -> Keys:
    """A scan that is away, or was converted since, still belongs to its patient."""
    known = read_cache(case.folder / PATIENT_FILE, dict[str, str]) or {}
    if found is not None and found != known:
        case.project.write_cache(case.folder / PATIENT_FILE, found)
    return known if found is None else found
