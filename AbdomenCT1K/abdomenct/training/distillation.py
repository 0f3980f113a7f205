"""A teacher's labels for a small model to learn from, and what the small one gains and loses."""

import math
import statistics
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from abdomenct.core.errors import AbdomenCTError, UsageError, describe
from abdomenct.core.evaluation.metrics import PAPER_TOLERANCE_MM, compare_labels
from abdomenct.core.files.records import read_json, write_json
from abdomenct.core.progress import Progress
from abdomenct.core.volume import Volume
from abdomenct.inference.loading import open_predictor
from abdomenct.jobs.run_folder import RunFolder
from abdomenct.jobs.step import Context, Cost, Step
from abdomenct.models.catalogue import NO_LOCATOR
from abdomenct.models.model import Model
from abdomenct.project.patients import cases_with_scans, project_patients
from abdomenct.project.pinned import PinnedCase, pin
from abdomenct.project.project import Case, Project, included_cases, whole_cases
from abdomenct.project.training_cases import is_held_out, labelled_cases, warn_of_odd_splits
from abdomenct.training.predict_step import ExistingModel, Predict
from abdomenct.training.steps import Example, Train

REPORT_FILE = "distillation.json"
_MOST_COMPARED = 10  # Each costs one more run of the slow model.


@dataclass(frozen=True)
class Distillation:
    teacher: Model
    labelling: Predict  # Of the training scans, by the teacher.
    compared: tuple[PinnedCase, ...]  # The student never sees these patients.
    known_to_teacher: int  # How many of those scans are of a patient that trained the teacher.

    @classmethod
    def plan(cls, project: Project, teacher: Path | str, progress: Progress) -> "Distillation":
        warn_of_odd_splits(project.cases(), progress)
        grouping = project_patients(project.cases(), progress)
        grouping.show(progress)
        patients = [[project.case(name) for name in names] for names in grouping.groups]
        included = included_cases(project.cases(), progress)
        tested = set(filter(is_held_out, included))
        held_out = [scans for scans in patients if tested.intersection(scans)]
        predictor = open_predictor(teacher, None, "cpu", project.scheme, progress, for_drafts=False)
        # On patients that it was trained on, the teacher would look better than it is.
        usable = {case.name for case in whole_cases(included, progress) if _is_readable(case, progress)}
        trained = cases_with_scans([project.case(name) for name in usable], predictor.model.record.training_scans)
        seen = {name for names in grouping.groups if trained.intersection(names) for name in names}
        patients = [scans for scans in patients if any(case.name in usable for case in scans)]
        new_first = sorted(patients, key=lambda scans: scans[0].name in seen)
        held_out = held_out or new_first[: min(_MOST_COMPARED, math.ceil(len(patients) / 5))]
        taught = [case for scans in patients if scans not in held_out for case in scans if case.name in usable]
        if not taught:
            raise UsageError(f"{project.folder} has no patient to train on beside those held out; add more scans.")
        compared = [case for scans in held_out for case in scans if case.name in usable][:_MOST_COMPARED]
        if not compared:
            raise AbdomenCTError(f"No held-out case of {project.folder} can be read; fix the errors above.")
        model = ExistingModel.of(predictor.model, str(teacher), None, predictor.fingerprints)
        labelling = Predict("Label with the teacher", predictor.model.scheme, model, tuple(map(pin, taught)))
        return cls(predictor.model, labelling, tuple(map(pin, compared)), sum(case.name in seen for case in compared))

    def examples(self) -> tuple[tuple[Example, ...], dict[str, list[str]]]:
        """With the fingerprints of their scans, and of the teacher that labels them.

        A case's own labels are not used: mixed with the teacher's, two ways of outlining would pull apart.
        """
        cases = self.labelling.cases
        fingerprints = {"scans": [case.case.scan_fingerprint() for case in cases], "labels": [self.teacher.fingerprint]}
        return tuple(Example(case, self.labelling) for case in cases), fingerprints

    def old_label_files(self, run: RunFolder) -> dict[Path, Path]:
        """The teacher's labels that a run of 0.2.0 or 0.3.0 has made, each with the path that its step expects."""
        prefix, cases = run.path / "teacher" / self.teacher.fingerprint[:16], self.labelling.cases
        paths = {Path(f"{prefix}-{case.scan_digest}.nii.gz"): case.name for case in cases}
        return {path: self.labelling.labels_path(run, name) for path, name in paths.items() if path.exists()}

    def comparison(self, student: Train) -> "Compare":
        return Compare("Compare with the teacher", student, self.labelling, self.compared, self.known_to_teacher)


@dataclass(frozen=True, eq=False)
class Compare(Step):
    """Times the student and the teacher on held-out cases, and scores them there."""

    kind = "compare"
    uses_gpu = True
    student: Train
    teacher: Predict
    cases: tuple[PinnedCase, ...]
    known_to_teacher: int

    @property
    def inputs(self) -> dict[str, Any]:
        return {"cases": [case.identity for case in self.cases]}

    @property
    def needs(self) -> list[Step]:
        return [self.student]

    def cost(self, device: str) -> Cost:
        return Cost(replace(self.teacher, cases=self.cases).cost(device).seconds)

    def run(self, context: Context) -> list[Path]:
        folder, device, progress = self.student.model_folder(context.run), context.device, context.progress
        models = {
            "teacher": self.teacher.open_predictor(context),
            "student": open_predictor(folder, NO_LOCATOR, device, None, progress.part(0, 0), for_drafts=False),
        }
        organs = self.teacher.scheme.organs
        seconds: dict[str, list[float]] = {role: [] for role in models}
        dscs: dict[str, dict[str, list[float]]] = {organ.name: {} for organ in organs}

        def score(title: str, reference: Volume, labels: Volume, names: list[str]) -> None:
            tolerances_mm = {organ: PAPER_TOLERANCE_MM for organ in organs if organ.name in names}
            for name, metrics in compare_labels(reference, labels, tolerances_mm, distances=False).items():
                dscs[name].setdefault(title, []).append(metrics.dsc)

        for index, case in enumerate(pinned.case for pinned in self.cases):
            progress.update(f"Comparing student and teacher on {case.name}", index / len(self.cases))
            scan, drafts = case.read_scan(), {}
            for role, predictor in models.items():
                predictor.load()
                started_s = time.perf_counter()
                drafts[role] = predictor.predict(scan)
                seconds[role].append(time.perf_counter() - started_s)
            score("student against teacher", drafts["teacher"], drafts["student"], list(dscs))
            for labelled in labelled_cases([case]):
                labels = case.labels_on(scan, labelled.revision.number)
                for role, draft in drafts.items():
                    score(f"{role} against labels", labels, draft, labelled.revision.annotated_organs)
        mean_s = {role: statistics.fmean(times_s) for role, times_s in seconds.items()}
        mean_dsc = {
            name: {title: statistics.fmean(values) for title, values in lists.items()} for name, lists in dscs.items()
        }
        report = {"device": device, "scans": len(self.cases), "seconds_per_scan": mean_s, "dsc": mean_dsc}
        write_json(folder / REPORT_FILE, report | {"scans_that_trained_the_teacher": self.known_to_teacher})
        return [folder / REPORT_FILE]

    def show(self, run: RunFolder, progress: Progress) -> None:
        report = read_json(self.student.model_folder(run) / REPORT_FILE)
        if seen := self.known_to_teacher:
            progress.warn(
                f"The teacher was trained on {seen} of the compared scans or their patients; its scores are too high."
            )
        lines = [
            f"{name}: DSC " + ", ".join(f"{dsc:.3f} {title}" for title, dsc in scores.items())
            for name, scores in report["dsc"].items()
        ]
        times = "the student takes {student:.1f} s a scan, and the teacher {teacher:.1f} s"
        heading = f"On held-out scans ({len(self.cases)}), {times.format(**report['seconds_per_scan'])}."
        progress.result("\n".join([heading, *lines]), **report)


def _is_readable(case: Case, progress: Progress) -> bool:
    try:
        pin(case)  # It is remembered, and labelling needs it anyway.
    except (AbdomenCTError, OSError) as error:
        progress.error(f"{case.name} is left out. {describe(error)}", case=case.name)
        return False
    return True
