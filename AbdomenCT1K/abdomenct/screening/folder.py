"""A screening's folder, and its findings as the project stands now. Nothing here writes a label."""

import functools
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from abdomenct.core.errors import AbdomenCTError, UsageError, describe
from abdomenct.core.evaluation.scoring import in_threads
from abdomenct.core.files import read_labels
from abdomenct.core.files.log_odds import read_log_odds
from abdomenct.core.files.names import cell_key, some_of
from abdomenct.core.files.records import PROJECT_FILE, parse_record, read_cache, read_record, write_record
from abdomenct.core.files.results_folder import ResultsFolder
from abdomenct.core.progress import NO_LISTENER, Progress
from abdomenct.core.scheme import NOT_ANNOTATED, is_sparse
from abdomenct.core.volume import Volume
from abdomenct.correction.completion.probabilities import Probabilities
from abdomenct.correction.completion.sparse import plane_axis
from abdomenct.project.origins import OrganOrigin
from abdomenct.project.pinned import PinnedCase, pin
from abdomenct.project.project import Case, Project
from abdomenct.project.readings import awaited_raters
from abdomenct.project.revisions import Origin, Revision, State
from abdomenct.project.schemes import FIRST
from abdomenct.project.team_records import Exclusion
from abdomenct.screening.features import voxel_at
from abdomenct.screening.findings import OWN_DRAFT, Finding, findings_csv
from abdomenct.screening.measurements import MeasuredCase, OrganMeasurements, measure_case
from abdomenct.screening.ranking import RankedLabel, rank
from abdomenct.screening.verdicts import is_marked_right

FORMAT_VERSION = 1
RECORD_FILE, FINDINGS_FILE, REPORT_FILE = "screening.json", "findings.csv", "report.html"
CHECKS_ONLY, ONE_MODEL, FIVE_FOLD = "checks only", "one model", "five-fold"
_CACHE_VERSION = 3  # Raise it when a check changes, and every case is measured again.
_NEARLY_ALL = 0.75

RenderReport = Callable[[list[Finding], Progress], str]


@dataclass(frozen=True)
class StoredPrediction:
    labels: str  # Paths under the screening's folder.
    log_odds: str
    scan_digest: str
    seen: str = ""  # Why the model's agreement proves nothing here.


@dataclass(frozen=True)
class ScreeningRecord:
    project_id: str
    depth: str = CHECKS_ONLY
    model: str = ""
    fingerprints: list[str] = field(default_factory=list)  # Of the model, then of its locator.
    predicted_organs: list[str] = field(default_factory=list)
    predictions: dict[str, StoredPrediction] = field(default_factory=dict)
    folds: dict[str, Any] | None = None  # Kept through runs at other depths, since they cost five trainings.
    scheme: str = FIRST  # The identifier of the label scheme that its predictions and folds are in.


@dataclass(frozen=True)
class CaseVolumes:
    """All on one grid."""

    scan: Volume
    labels: Volume
    predicted: Volume | None


@dataclass(frozen=True)
class _ScreenedCase:
    case: Case
    pinned: PinnedCase
    measured: MeasuredCase
    seen: str
    ijk_to_ras: list[list[float]]
    shape_kji: list[int]
    axial_axis: int


class Screening:
    """``findings`` is quick once ``update`` has measured the cases, which it does only for those that changed."""

    def __init__(self, folder: Path | str, project: Project) -> None:
        self.folder, self.project = Path(folder), project
        self.problems: dict[str, str] = {}  # Why a case could not be screened.
        self.excluded: dict[str, str] = {}  # Who excluded a case and why, as a sentence.
        # Is called in a worker's thread with each newly measured case, and its findings as if it were the only one.
        self.on_measured: Callable[[list[Finding], CaseVolumes], None] | None = None
        self._screened: dict[str, _ScreenedCase] = {}
        if self.folder.is_file():
            raise UsageError(f"{folder} is a file, but a folder is needed there; name a folder.")
        self.record = self._read_record()

    @property
    def has_begun(self) -> bool:
        return (self.folder / RECORD_FILE).exists()

    @property
    def case_names(self) -> list[str]:
        return sorted(self._screened)

    @property
    def pinned_cases(self) -> list[PinnedCase]:
        """As they were screened."""
        return [self._screened[name].pinned for name in self.case_names]

    @property
    def unpredicted_count(self) -> int:
        return 0 if self.record.depth == CHECKS_ONLY else len(self._screened.keys() - self.record.predictions.keys())

    def require_project(self) -> None:
        """Before a write. The folder often lies in the project, and would rebuild a share that has vanished."""
        (self.project.folder / PROJECT_FILE).stat()

    def save(self, record: ScreeningRecord) -> None:
        self.require_project()
        record = replace(record, scheme=self.project.schemes.identifier)
        content = {name: value for name, value in asdict(record).items() if (name, value) != ("scheme", FIRST)}
        write_record(self.folder / RECORD_FILE, FORMAT_VERSION, content)
        self.record = record

    def run_checks(
        self, progress: Progress = NO_LISTENER, overwrite: bool = False, report: RenderReport | None = None
    ) -> None:
        """A whole screening with no model."""
        record = ScreeningRecord(self.project.identifier, folds=self._read_record().folds)
        if not self.has_begun:
            self.save(record)
        self.update(progress=progress.part(0, 0.8), record=record)
        self.require_cases()
        self.write(overwrite, report, progress.part(0.8, 1))

    def require_cases(self) -> None:
        if not (self._screened or self.problems):
            but = f" but the excluded {some_of(list(self.excluded))}" if self.excluded else ""
            raise UsageError(
                f"{self.project.folder} has no finished labels or drafts to screen{but}; add or label some."
            )

    def write(self, overwrite: bool, report: RenderReport | None, progress: Progress = NO_LISTENER) -> None:
        """The list and the report replace the earlier ones together, and the record follows."""
        findings = self.open_findings()
        files = {FINDINGS_FILE: findings_csv(findings)} | ({REPORT_FILE: report(findings, progress)} if report else {})
        self.require_project()
        ResultsFolder(self.folder / "findings.json", [FINDINGS_FILE, REPORT_FILE], overwrite).write(files, {})
        self.save(self.record)

    def update(
        self, names: list[str] | None = None, progress: Progress = NO_LISTENER, record: ScreeningRecord | None = None
    ) -> None:
        """Screens the named cases, or all, with the predictions of ``record`` or else the stored ones."""
        self.record = record or self._read_record()
        cases = self.project.cases() if names is None else [self.project.case(name) for name in names]
        screened, problems = dict(self._screened), dict(self.problems)  # A panel may be reading the old ones.
        excluded = dict(self.excluded)
        for index, (case, outcome) in enumerate(zip(cases, in_threads(self._screen, cases, None), strict=True)):
            progress.update(f"Checking {case.name}", index / len(cases))
            screened.pop(case.name, None)
            problems.pop(case.name, None)
            excluded.pop(case.name, None)
            if isinstance(outcome, Exclusion):
                excluded[case.name] = outcome.describe(case.name)
            elif isinstance(outcome, str):
                problems[case.name] = outcome
            elif outcome:
                screened[case.name] = outcome
        self._screened, self.problems, self.excluded = screened, problems, excluded

    def findings(self) -> list[Finding]:
        """One for each screened case and organ, the most suspect first."""
        screened, hidden = self._screened, set(self.being_read())
        ranked = rank([case.measured for case in screened.values()], self.project.scheme)
        return [self._finding(label, screened[label.case]) for label in ranked if label.case not in hidden]

    def being_read(self) -> list[str]:
        """These have no findings for now, since those would show one rater's labels to the others."""
        return [name for name in self._screened if awaited_raters(Case(self.project, name))]

    def open_findings(self) -> list[Finding]:
        return [finding for finding in self.findings() if not finding.is_marked_right]

    def predicted_labels(self, case: Case, scan: Volume) -> Volume | None:
        if case.name in self.record.predictions and (prediction := self.prediction_of(pin(case))):
            return read_labels(self.folder / prediction.labels, self.project.scheme).aligned_to(scan)
        return None

    def read_volumes(self, finding: Finding) -> CaseVolumes:
        case = self.project.case(finding.case)
        scan = case.read_scan_to_show()
        return CaseVolumes(scan, case.labels_on(scan, finding.revision), self.predicted_labels(case, scan))

    def probabilities(self, prediction: StoredPrediction) -> Probabilities:
        labels = read_labels(self.folder / prediction.labels, self.project.scheme)
        return Probabilities(labels, read_log_odds(self.folder / prediction.log_odds))

    def _read_record(self) -> ScreeningRecord:
        path = self.folder / RECORD_FILE
        if not path.exists():
            return ScreeningRecord(self.project.identifier)
        record = parse_record(ScreeningRecord, read_record(path, FORMAT_VERSION), path)
        if record.project_id != self.project.identifier:
            raise UsageError(f"{self.folder} holds the screening of another project; choose another folder.")
        # Predictions in other values would seem to dispute every label.
        return record if self.project.schemes.keeps_labels_of(record.scheme) else ScreeningRecord(record.project_id)

    def prediction_of(self, case: PinnedCase) -> StoredPrediction | None:
        """None if its files are gone or the case's scan has changed."""
        prediction = self.record.predictions.get(case.name)
        if prediction is None or prediction.scan_digest != case.scan_digest:
            return None
        is_there = all((self.folder / path).exists() for path in (prediction.labels, prediction.log_odds))
        return prediction if is_there else None

    def _screen(self, case: Case) -> _ScreenedCase | Exclusion | str | None:
        try:
            if exclusion := case.exclusion:
                return exclusion
            revision = revision_to_screen(case)
            return self._screen_revision(case, revision) if revision else None
        except Exception as error:
            return describe(error)

    def _screen_revision(self, case: Case, revision: Revision) -> _ScreenedCase:
        read_scan = functools.cache(case.read_scan)
        pinned, cache = pin(case, revision.number, read_scan), self.folder / "steps" / "measures" / f"{case.name}.json"
        prediction = self.prediction_of(pinned)
        conversion = case.history.conversion(revision.number)  # An organ that was added since cannot be forgotten.
        names = conversion.annotated([organ.name for organ in conversion.old.without_lesions().organs])
        if len({*names} & {*revision.annotated_organs}) >= _NEARLY_ALL * len(names):  # Then the rest may be forgotten.
            revision = replace(revision, annotated_organs=list(dict.fromkeys([*names, *revision.annotated_organs])))
        key = [_CACHE_VERSION, *pinned.identity, revision.annotated_organs, prediction.labels if prediction else ""]
        key += filter(None, [self.project.schemes.identifier, *(lesion.name for lesion in self.project.scheme.lesions)])
        stored, volumes = read_cache(cache, dict[str, Any]) or {}, None
        if stored.get("key") != key:
            stored, volumes = self._measure(case, read_scan(), revision, prediction)
            stored["key"] = key
            with suppress(PermissionError):  # A reviewer may only be able to read the folder.
                self.project.write(cache, stored)
        organs = {name: OrganMeasurements.from_json(own) for name, own in stored["organs"].items()}
        seen = prediction.seen if prediction else ""
        drafted = {name for name in organs if prediction and self._is_own_draft(revision.origin_of(name))}
        seen = OWN_DRAFT if drafted and revision.origin == Origin.MODEL else seen
        seen_organs = frozenset(name for name in organs if seen or name in drafted or _is_the_prediction(organs[name]))
        measured = MeasuredCase(case.name, cell_key(case.columns.get("phase", "")), organs, seen_organs)
        screened = _ScreenedCase(case, pinned, measured, seen, **stored["grid"])
        if volumes and self.on_measured:
            with suppress(Exception):  # It only works ahead. What fails here fails again in its turn, and is told then.
                alone = rank([measured], self.project.scheme)
                self.on_measured([self._finding(label, screened) for label in alone], volumes)
        return screened

    def _is_own_draft(self, own: OrganOrigin) -> bool:
        if self.record.depth != ONE_MODEL or own.origin != Origin.MODEL:
            return False
        return own.model_fingerprint == self.record.fingerprints[0] or own.model == self.record.model

    def _measure(
        self, case: Case, scan: Volume, revision: Revision, prediction: StoredPrediction | None
    ) -> tuple[dict[str, Any], CaseVolumes]:
        scheme = self.project.scheme
        labels = case.labels_on(scan, revision.number)
        if is_sparse(labels.voxels_kji):
            raise AbdomenCTError(f"Its labels have voxels marked as not annotated ({NOT_ANNOTATED}); complete them.")
        organs, predicted_organs = (
            [organ for organ in scheme.organs if organ.name in names]
            for names in (revision.annotated_organs, self.record.predicted_organs)
        )
        probabilities = self.probabilities(prediction) if prediction else None
        measured = measure_case(scan, labels, scheme, organs, probabilities, predicted_organs)
        grid = {"ijk_to_ras": scan.ijk_to_ras.tolist(), "shape_kji": list(scan.voxels_kji.shape)}
        stored = {
            "organs": {name: own.to_json() for name, own in measured.items()},
            "grid": grid | {"axial_axis": plane_axis(scan, "axial")},
        }
        return stored, CaseVolumes(scan, labels, probabilities.labels if probabilities else None)

    def _finding(self, ranked: RankedLabel, screened: _ScreenedCase) -> Finding:
        measurements = screened.measured.organs[ranked.organ]
        (organ,) = (organ for organ in self.project.scheme.organs if organ.name == ranked.organ)
        voxel_kji = np.rint(voxel_at(screened.ijk_to_ras, ranked.place_ras))
        k, j, i = voxel_kji.clip(0, np.subtract(screened.shape_kji, 1)).astype(int).tolist()
        right, anterior, superior = (np.array(screened.ijk_to_ras) @ [i, j, k, 1])[:3].tolist()
        return Finding(
            ranked.case,
            organ,
            ranked.score,
            ranked.kind,
            ranked.reason,
            (k, j, i)[screened.axial_axis],
            (i, j, k),
            (right, anterior, superior),
            measurements.dsc,
            measurements.nsd,
            screened.seen or (OWN_DRAFT if ranked.organ in screened.measured.seen_organs else ""),
            screened.pinned.revision,
            measurements.digest,
            is_marked_right(screened.case, organ, measurements.digest),
        )


def revision_to_screen(case: Case) -> Revision | None:
    """Drafts and finished labels, also while they are being corrected. Not what is half drawn or was sent back."""
    latest = case.history.latest()
    if latest is None or latest.state != State.IN_PROGRESS:
        return latest if latest and latest.state != State.SENT_BACK else None
    settled = [saved.state for saved in case.history.all() if saved.state != State.IN_PROGRESS]
    was_held_back = latest.from_file and latest.comment  # By the plausibility check.
    return latest if was_held_back or (settled and settled[-1] != State.SENT_BACK) else None


def _is_the_prediction(measurements: OrganMeasurements) -> bool:
    """No person's contour comes this close, so the organ was drafted by this model, whatever its revision says."""
    return measurements.is_labelled and (measurements.dsc or 0) > 0.998
