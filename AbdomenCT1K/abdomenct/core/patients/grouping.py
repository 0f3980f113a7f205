"""Which cases are one patient's, so that they stay on one side of a split and count once in an interval."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import TypeVar

from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.files.cases import name_without_ending
from abdomenct.core.files.cases_table import read_cases_table
from abdomenct.core.files.dicom.identity import read_identity
from abdomenct.core.files.names import composed, some_of
from abdomenct.core.patients.columns import EXPORTED_COLUMN, column_keys, hashed, patient_cells
from abdomenct.core.patients.dicom import BY_ID, BY_STUDY, DicomPatients
from abdomenct.core.progress import Progress
from abdomenct.core.wording import counted

Keys = dict[str, str]  # Salted hashes, each with what it rests on. Cases that share one are one patient's.

_Item = TypeVar("_Item")
_BY_EXPORT, _BY_VOXELS = f"an export's column '{EXPORTED_COLUMN}'", "identical voxels"


@dataclass(frozen=True)
class Patients:
    keys: dict[str, Keys] = field(default_factory=dict)  # By case.
    copies: list[list[str]] = field(default_factory=list)  # The cases with identical voxels.
    refused_ids: dict[str, list[str]] = field(default_factory=dict)  # The cases whose DICOM ID is not used, by reason.

    @cached_property
    def groups(self) -> list[list[str]]:
        """Each patient's cases. scipy's DisjointSet would take longer to import than a small evaluation to run."""
        sharing, groups = defaultdict(list), {case: {case} for case in self.keys}
        for case, keys in self.keys.items():
            for key in keys:
                sharing[key].append(case)
        for cases in (*sharing.values(), *self.copies):
            if not groups[cases[0]].issuperset(cases):
                merged = set[str]().union(*(groups[case] for case in cases))
                groups |= dict.fromkeys(merged, merged)
        return sorted(sorted(cases) for cases in {id(cases): cases for cases in groups.values()}.values())

    @cached_property
    def group_of(self) -> dict[str, list[str]]:
        return {case: group for group in self.groups for case in group}

    def among(self, cases: Collection[str]) -> "Patients":
        """Only these cases, still joined as the others joined them."""
        keys = {
            case: {key: by for other in self.group_of[case] for key, by in self.keys[other].items()} for case in cases
        }
        copied = {case for copies in self.copies for case in copies}
        joined = ([case for case in group if case in cases] for group in self.groups if copied.intersection(group))
        refused = {
            reason: own for reason, names in self.refused_ids.items() if (own := [n for n in names if n in cases])
        }
        return Patients(keys, [group for group in joined if len(group) > 1], refused)

    def stored(self, case: str) -> str:
        """All the hashes of the case's patient, for a run to keep. ``stored_keys`` reads them."""
        return " ".join(sorted({key for other in self.group_of[case] for key in self.keys[other]}))

    def links(self, case: str) -> str:
        """What joins the cases of this case's patient."""
        group = self.group_of[case]
        counts = Counter(key for other in group for key in self.keys[other])
        shared = {source for other in group for key, source in self.keys[other].items() if counts[key] > 1}
        return " and ".join(sorted(shared) + [_BY_VOXELS] * any(copies[0] in group for copies in self.copies))

    @property
    def basis(self) -> str:
        """On what the grouping rests."""
        counts = Counter(source for keys in self.keys.values() for source in sorted(set(keys.values())))
        counts.update(_BY_VOXELS for copies in self.copies for _ in copies)
        sources = ", ".join(f"{source} ({counted(count, 'case')})" for source, count in counts.most_common())
        text = f"Patients: {len(self.groups)} in {counted(len(self.keys), 'case')}"
        text += f", grouped by {sources}." if sources else "."
        for reason, cases in self.refused_ids.items():
            text += f" The DICOM PatientID of {some_of(sorted(cases))} is not taken to be one patient's: {reason}."
        if unknown := sum(set(keys.values()) <= {BY_STUDY} for keys in self.keys.values()):
            text += (
                f" Nothing names the patient of {counted(unknown, 'case')}; if a patient has several scans, say so in "
                "a 'patient' column of the cases table."
            )
        return text

    def show(self, progress: Progress) -> None:
        progress.result(self.basis, patients=len(self.groups))


def deal_to_folds(groups: Iterable[list[_Item]], count: int) -> list[list[_Item]]:
    """Each patient goes to the emptiest fold, those with the most scans first."""
    folds: list[list[_Item]] = [[] for _ in range(count)]
    for group in sorted(groups, key=len, reverse=True):
        min(folds, key=len).extend(group)
    return folds


def nnunet_splits(patients: Patients, names: Collection[str]) -> list[dict[str, list[str]]]:
    """For ``splits_final.json``, since nnU-Net's own folds part a patient's scans. Empty if nobody has several."""
    groups = [own for group in patients.groups if (own := [name for name in group if name in names])]
    folds = filter(None, deal_to_folds(groups, 5)) if 1 < len(groups) < len(names) else ()
    return [{"train": sorted(set(names) - set(fold)), "val": sorted(fold)} for fold in folds]


def find_patients(
    columns: Mapping[str, Mapping[str, str]],
    files: Mapping[str, Collection[Path]],
    salt: str,
    remembered: Callable[[str, Keys | None], Keys] = lambda _case, found: found or {},
) -> Patients:
    """From each case's row of the cases table, and from those of its ``files`` that are DICOM or lie in an export."""
    identities = {
        case: identity
        for case, paths in files.items()
        if (identity := next(filter(None, map(read_identity, paths)), None))
    }
    listed = {case: next(iter(patient_cells(row).values()), "") for case, row in columns.items()}
    dicom_keys, refused_ids = DicomPatients(identities, listed).keys(salt)
    table_in, keys = cache(_exported_table), {}
    for case, row in columns.items():
        # An export's table is read unasked, since the scans that it wrote have no header left to go by.
        rows = [
            table_in(folder).get(composed(name_without_ending(path.name).removesuffix(".dcm")), {})
            for path in files.get(case, ())
            for folder in path.absolute().parents[:2]
        ]
        groups = {cell for columns in (row, *rows) if (cell := columns.get(EXPORTED_COLUMN))}
        found = dicom_keys.get(case, {}) | {hashed(salt, EXPORTED_COLUMN, group): _BY_EXPORT for group in groups}
        found = remembered(case, found if found or case in identities else None)
        keys[case] = column_keys(row, salt, has_dicom_id=BY_ID in found.values()) | found
    return Patients(keys, [], dict(refused_ids))


def _exported_table(folder: Path) -> dict[str, dict[str, str]]:
    with suppress(AbdomenCTError, OSError):
        return read_cases_table(folder / "cases.csv")
    return {}
