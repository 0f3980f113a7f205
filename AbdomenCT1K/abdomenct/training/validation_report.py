"""What a validation found, as a model's folder keeps it. It names no case. Slicer's process may import this.

``read_validation(model_folder).worse_organs`` says whether the model may replace the old one.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from enum import StrEnum
from pathlib import Path

from abdomenct.core.evaluation.formatting import UNDEFINED, aligned, number
from abdomenct.core.files.records import parse_record, read_record, write_record
from abdomenct.core.wording import counted

RECORD_FILE, PAGE_FILE = "validation.json", "validation.html"
_FORMAT_VERSION = 1


class Verdict(StrEnum):
    """From bad to good. The overall verdict is the worst organ's, or ``BETTER`` if some are and the rest no worse."""

    WORSE = "worse"
    CANNOT_TELL = "cannot tell"
    NO_WORSE = "no worse"
    BETTER = "better"


@dataclass(frozen=True)
class Estimate:
    """The mean over the cases, and with enough patients its 95% interval."""

    mean: float | None = None
    ci95_low: float | None = None
    ci95_high: float | None = None

    def text(self, sign: str = "") -> str:
        if self.ci95_low is None or self.ci95_high is None:
            return percent(self.mean, sign)
        return f"{percent(self.mean, sign)} ({percent(self.ci95_low, sign)} to {percent(self.ci95_high, sign)})"


@dataclass(frozen=True)
class Paired:
    new: Estimate
    old: Estimate
    difference: Estimate


@dataclass(frozen=True)
class CaseScores:
    scan: str  # Its fingerprint, since a name can identify a patient.
    dsc: float
    nsd: float | None
    old_dsc: float | None
    old_nsd: float | None

    def text(self, names: Mapping[str, str]) -> str:
        """``names`` has the cases' names by fingerprint, where they may be shown."""
        old = "" if self.old_dsc is None else f" (old model: {percent(self.old_dsc)} and {percent(self.old_nsd)})"
        name = f"{names[self.scan]}, " if self.scan in names else ""
        return f"{name}DSC {percent(self.dsc)} and NSD {percent(self.nsd)}{old}"


@dataclass(frozen=True)
class OrganReport:
    verdict: Verdict
    reason: str
    patients: int = 0
    cases: int = 0
    drafted_cases: int = 0  # Whose labels began as a model's draft, and so are judged by the tolerant DSC.
    dsc: Paired | None = None  # None where no case has the organ annotated.
    nsd: Paired | None = None
    judged_difference: Estimate | None = None  # What the verdict rests on.
    worst_case: CaseScores | None = None  # By the new model's DSC.
    largest_loss: CaseScores | None = None  # By the tolerant DSC, if that loss makes the organ worse.


@dataclass(frozen=True)
class ValidationReport:
    verdict: Verdict
    old_model: str  # Empty if there was none to compare with.
    old_fingerprint: str
    patients: int
    cases: int
    split: str  # Empty if the patients were spared from the training cases.
    nsd_tolerance_mm: float
    organs: dict[str, OrganReport]
    caveats: list[str]

    @property
    def worse_organs(self) -> list[str]:
        return self._organs_with(Verdict.WORSE)

    @property
    def conclusion(self) -> str:
        if not self.old_model:
            return "There was no earlier model to compare with."
        organs, old = ", ".join(self._organs_with(self.verdict)), self.old_model
        return {
            Verdict.WORSE: f"The new model is worse than {old} on: {organs}.",
            Verdict.CANNOT_TELL: f"No organ is seen to be worse than with {old}; the cases cannot tell for: {organs}.",
            Verdict.NO_WORSE: f"The new model is no worse than {old} on any organ.",
            Verdict.BETTER: f"The new model is no worse than {old} on any organ, and better on: {organs}.",
        }[self.verdict]

    @property
    def heading(self) -> str:
        patients = counted(self.patients, "held-out patient")
        source = f" of the {self.split} split" if self.split else ""
        beside = f", beside {self.old_model}" if self.old_model else ""
        return f"Validated on {patients}{source} ({counted(self.cases, 'scan')}){beside}."

    def table(self) -> list[list[str]]:
        """With its headings first."""
        rows = [["Organ", "Patients", "Score (%)", "New model", "Old model", "Difference"]]
        for name, organ in self.organs.items():
            for lead, pair in (([name, str(organ.patients), "DSC"], organ.dsc), (["", "", "NSD"], organ.nsd)):
                if pair:
                    rows.append([*lead, pair.new.text(), pair.old.text(), pair.difference.text("+")])
        return rows if self.old_model else [row[:-2] for row in rows]

    def findings(self, organ_name: str, names: Mapping[str, str]) -> str:
        organ = self.organs[organ_name]
        cases = {"Largest loss": organ.largest_loss, "Worst case": organ.worst_case}
        shown = [f"{title}: {case.text(names)}." for title, case in cases.items() if case]
        return " ".join(filter(None, [organ.reason, *shown]))

    def text(self, names: Mapping[str, str]) -> str:
        lines = [
            f"{name}: {f'{organ.verdict}. ' if self.old_model else ''}{self.findings(name, names)}"
            for name, organ in self.organs.items()
        ]
        return "\n".join([self.heading, aligned(self.table()), *lines, *self.caveats, self.conclusion])

    def write(self, model_folder: Path) -> None:
        write_record(model_folder / RECORD_FILE, _FORMAT_VERSION, asdict(self))

    def _organs_with(self, verdict: Verdict) -> list[str]:
        return [name for name, organ in self.organs.items() if organ.verdict == verdict]


def read_validation(model_folder: Path | str) -> ValidationReport | None:
    """None for a model that was not validated."""
    path = Path(model_folder, RECORD_FILE)
    return parse_record(ValidationReport, read_record(path, _FORMAT_VERSION), path) if path.exists() else None


def percent(score: float | None, sign: str = "") -> str:
    return UNDEFINED if score is None else number(round(score, 3) + 0.0, "dsc", sign)  # Adding 0 turns -0.0 into 0.0.
