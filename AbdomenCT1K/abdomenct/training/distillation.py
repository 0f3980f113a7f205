"""A teacher's labels for a small model to learn from, and what the small one gains and loses."""

import statistics
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from abdomenct.core.errors import AbdomenCTError, UsageError
from abdomenct.core.evaluation.metrics import PAPER_TOLERANCE_MM, compare_labels
from abdomenct.core.files import read_labels
from abdomenct.core.files.records import read_json, write_json
from abdomenct.core.progress import Progress
from abdomenct.core.scheme import LabelScheme
from abdomenct.core.volume import Volume
from abdomenct.inference.loading import open_predictor
from abdomenct.jobs.run_folder import RunFolder
from abdomenct.jobs.step import Context, Cost, Step
from abdomenct.models.model import Model
from abdomenct.project.patients import project_patients
from abdomenct.project.pinned import PinnedCase, pin
from abdomenct.project.project import Project, included_cases, whole_cases
from abdomenct.project.training_cases import is_held_out, labelled_cases, warn_of_odd_splits
from abdomenct.training.predict_step import ExistingModel, Predict
from abdomenct.training.steps import Example, Train
from abdomenct.training.validation import OldModel, Validate, held_out_predictions
from abdomenct.training.validation_patients import (
    HeldOut,
    Wishes,
    cases_of_training_patients,
    choose_held_out,
    pin_or_report,
)

REPORT_FILE = "distillation.json"
_MOST_COMPARED = 10  # Each costs one more run of the slow model.


@dataclass(frozen=True)
class Distillation:
    teacher: Model
    rival: OldModel  # The teacher, to predict with.
    labelling: Predict  # Of the training scans, by the teacher.
    held_out: HeldOut
    compared: tuple[PinnedCase, ...]  # The student never sees these patients.
    known_to_teacher: int  # How many of those scans are of a patient that trained the teacher.

    @classmethod
    def plan(
        cls, project: Project, teacher: Path | str, seen_scans: Collection[str], wishes: Wishes, progress: Progress
    ) -> "Distillation":
        """``seen_scans`` trained the model that the student starts from."""
        warn_of_odd_splits(project.cases(), progress)
        grouping = project_patients(project.cases(), progress)
        grouping.show(progress)
        included = included_cases(project.cases(), progress)
        tested = {name for case in included if is_held_out(case) for name in grouping.group_of[case.name]}
        predictor = open_predictor(teacher, None, "cpu", project.scheme, progress, for_drafts=False)
        usable = [case for case in whole_cases(included, progress) if pin_or_report(case, 0, progress)]
        usable.sort(key=lambda case: grouping.group_of[case.name])
        candidates = [case for case in usable if case.name not in tested]
        teacher_scans = predictor.model.record.training_scans
        wishes = replace(wishes, at_least=0 if tested else 1)
        held_out = choose_held_out(project, candidates, [*seen_scans, *teacher_scans], wishes, progress)
        taught = held_out.training_cases(candidates)
        # On patients that it was trained on, the teacher would look better than it is.
        seen = cases_of_training_patients(project, teacher_scans, grouping)
        if taught and len(taught) == len(usable) and not tested and wishes.count != 0 and wishes.begun_with is None:
            spared = grouping.group_of[min(taught, key=lambda case: case.name in seen).name]
            why_none = "the project has too few patients who are new to the teacher; add some"
            held_out = replace(held_out, cases=tuple(map(project.case, spared)), why_none=why_none)
            taught = held_out.training_cases(candidates)
        if not taught:
            raise UsageError(f"{project.folder} has no patient to train on beside those held out; add more scans.")
        trained = {name for case in taught for name in grouping.group_of[case.name]}
        others = [case for case in usable if case.name not in trained]
        compared = ([case for case in others if case.name in held_out.names] or others)[:_MOST_COMPARED]
        if tested and not compared:
            raise AbdomenCTError(f"No held-out case of {project.folder} can be read; fix the errors above.")
        model = ExistingModel.of(predictor.model, str(teacher), None, predictor.fingerprints)
        labelling = Predict("Label with the teacher", predictor.model.scheme, model, tuple(map(pin, taught)))
        known, rival = sum(case.name in seen for case in compared), OldModel.of(predictor.model, model)
        return cls(predictor.model, rival, labelling, held_out, tuple(map(pin, compared)), known)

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

    def comparison(self, student: Train, validation: Validate | None) -> "Compare":
        """It shares the validation's predictions, so that no model runs twice on a scan."""
        scheme, cases = self.held_out.project.scheme, validation.new.cases if validation else self.compared
        models: dict[str, Train | OldModel] = {"teacher": self.rival, "student": student}
        predictions = {role: held_out_predictions(model, scheme, cases) for role, model in models.items()}
        return Compare(
            "Compare with the teacher", student, predictions, self.teacher.scheme, self.compared, self.known_to_teacher
        )


@dataclass(frozen=True, eq=False)
class Compare(Step):
    """How fast the student is beside its teacher, and how well the two agree, which needs no labels."""

    kind = "compare"
    student: Train
    predictions: dict[str, Predict]  # By role.
    scheme: LabelScheme
    cases: tuple[PinnedCase, ...]
    known_to_teacher: int

    @property
    def inputs(self) -> dict[str, Any]:
        return {"cases": [case.identity for case in self.cases]}

    @property
    def needs(self) -> list[Step]:
        return list(self.predictions.values())

    def cost(self, _device: str) -> Cost:
        return Cost(3.0 * len(self.cases))

    def run(self, context: Context) -> list[Path]:
        run, organs = context.run, self.scheme.classes
        dscs: dict[str, dict[str, list[float]]] = {organ.name: {} for organ in organs}

        def score(title: str, reference: Volume, labels: Volume, names: list[str]) -> None:
            tolerances_mm = {organ: PAPER_TOLERANCE_MM for organ in organs if organ.name in names}
            for name, metrics in compare_labels(reference, labels, tolerances_mm, distances=False).items():
                dscs[name].setdefault(title, []).append(metrics.dsc)

        for index, case in enumerate(pinned.case for pinned in self.cases):
            context.progress.update(f"Comparing student and teacher on {case.name}", index / len(self.cases))
            drafts = {
                role: read_labels(step.labels_path(run, case.name), step.scheme)
                for role, step in self.predictions.items()
            }
            score("student against teacher", drafts["teacher"], drafts["student"], list(dscs))
            for labelled in labelled_cases([case]):
                labels = case.history.labels(labelled.revision.number)
                for role, draft in drafts.items():
                    score(f"{role} against labels", labels, draft, labelled.revision.annotated_organs)
        mean_s = {
            role: statistics.fmean(step.seconds(run, case.name) for case in self.cases)
            for role, step in self.predictions.items()
        }
        mean_dsc = {
            name: {title: statistics.fmean(values) for title, values in lists.items()} for name, lists in dscs.items()
        }
        folder, device = self.student.model_folder(run), self.predictions["student"].folder_in(run).record["device"]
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
