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
from abdomenct.project.project import Case


def project_patients(cases: list[Case], progress: Progress = NO_LISTENER, salt: str | None = None) -> Patients:
    """Give all of a project's cases: any of them may join two others, or show an ID to be a constant.

    The salt is the project's random identifier, unless the hashes are to be compared with another project's.
    """
    columns: dict[str, dict[str, str]] = {case.name: {} for case in cases}
    files, by_name = {}, {case.name: case for case in cases}
    for case in cases:
        with suppress(AbdomenCTError, OSError):  # Whoever needs a damaged case or a lost scan reports it.
            columns[case.name] = case.columns
            files[case.name] = [case.scan_path]
    if salt is None and cases:
        found = find_patients(
            columns, files, cases[0].project.identifier, lambda name, keys: _remembered(by_name[name], keys)
        )
    else:
        found = find_patients(columns, files, salt or "")
    return Patients(found.keys, identical_scans(cases, progress), found.refused_ids)


def cases_with_scans(cases: list[Case], fingerprints: Collection[str]) -> set[str]:
    """The names of those that have one of these scans, such as the ones that trained a model."""
    names = set()
    for case in cases if fingerprints else ():
        with suppress(AbdomenCTError, OSError):  # Whoever needs an unreadable scan reports it.
            names |= {case.name} if case.scan_fingerprint() in fingerprints else set()
    return names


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
