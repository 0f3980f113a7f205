"""A teacher's labels for a small model to learn from, and what the small one gains and loses."""

import math
import statistics
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from abdomenct.core.errors import AbdomenCTError, UsageError, describe
from abdomenct.core.evaluation.metrics import PAPER_TOLERANCE_MM, compare_labels
from abdomenct.core.files import read_labels, write_labels
from abdomenct.core.files.records import write_json
from abdomenct.core.progress import Progress
from abdomenct.core.volume import Volume
from abdomenct.inference.predictor import Predictor
from abdomenct.inference.segment import open_predictor
from abdomenct.models.catalogue import NO_LOCATOR
from abdomenct.project.patients import project_patients
from abdomenct.project.pinned import pin
from abdomenct.project.project import Case, Project, whole_cases
from abdomenct.project.training_cases import is_held_out, labelled_cases, warn_of_odd_splits
from abdomenct.training.nnunet.preparing import Reader

REPORT_FILE = "distillation.json"
_MOST_COMPARED = 10  # Each costs one more run of the slow model.


@dataclass(frozen=True)
class Distillation:
    teacher: Predictor
    taught: list[Case]
    compared: list[Case]  # The student never sees these patients.
    known_to_teacher: int  # How many of those scans are of a patient that trained the teacher.

    @classmethod
    def plan(cls, project: Project, teacher: Path | str, device: str, progress: Progress) -> "Distillation":
        warn_of_odd_splits(project.cases(), progress)
        grouping = project_patients(project.cases(), progress)
        grouping.show(progress)
        patients = [[project.case(name) for name in names] for names in grouping.groups]
        held_out = [scans for scans in patients if any(map(is_held_out, scans))]
        predictor = open_predictor(teacher, None, device, project.scheme, progress, for_drafts=False)
        # On patients that it was trained on, the teacher would look better than it is.
        usable = {case.name for case in whole_cases(project.cases(), progress) if _is_readable(case, progress)}
        trained = {
            name for name in usable if project.case(name).scan_fingerprint() in predictor.model.record.training_scans
        }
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
        return cls(predictor, taught, compared, sum(case.name in seen for case in compared))

    def label(self, folder: Path, progress: Progress) -> list[Reader]:
        """A case's own labels are not used: mixed with the teacher's, two ways of outlining would pull apart."""
        scheme, readers = self.teacher.model.scheme, []

        def read(case: Case, path: Path) -> tuple[Volume, Volume]:
            scan = case.read_scan()
            return scan, read_labels(path, scheme).aligned_to(scan)

        for index, case in enumerate(self.taught):
            path = folder / f"{self.teacher.model.fingerprint[:16]}-{pin(case).scan_digest}.nii.gz"
            if not path.exists():
                part = progress.part(
                    index / len(self.taught), (index + 1) / len(self.taught), f"Teacher, {case.name}: "
                )
                write_labels(path, self.teacher.predict(case.read_scan(), part), scheme)
            readers.append(partial(read, case, path))
        return list(readers)

    def report(self, student_folder: Path, device: str, progress: Progress) -> None:
        models = {
            "teacher": self.teacher,
            "student": open_predictor(student_folder, NO_LOCATOR, device, None, progress, for_drafts=False),
        }
        organs = self.teacher.model.scheme.organs
        seconds: dict[str, list[float]] = {role: [] for role in models}
        dscs: dict[str, dict[str, list[float]]] = {organ.name: {} for organ in organs}

        def score(title: str, reference: Volume, labels: Volume, names: list[str]) -> None:
            tolerances_mm = {organ: PAPER_TOLERANCE_MM for organ in organs if organ.name in names}
            for name, metrics in compare_labels(reference, labels, tolerances_mm, distances=False).items():
                dscs[name].setdefault(title, []).append(metrics.dsc)

        for index, case in enumerate(self.compared):
            progress.update(f"Comparing student and teacher on {case.name}", index / len(self.compared))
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
        mean_dsc = {name: {title: statistics.fmean(it) for title, it in lists.items()} for name, lists in dscs.items()}
        report = {"device": device, "scans": len(self.compared), "seconds_per_scan": mean_s, "dsc": mean_dsc}
        report["scans_that_trained_the_teacher"] = seen = self.known_to_teacher
        if seen:
            progress.warn(
                f"The teacher was trained on {seen} of the compared scans or their patients; its scores are too high."
            )
        write_json(student_folder / REPORT_FILE, report)
        lines = [
            f"{name}: DSC " + ", ".join(f"{dsc:.3f} {title}" for title, dsc in it.items())
            for name, it in mean_dsc.items()
        ]
        times = f"the student takes {mean_s['student']:.1f} s a scan, and the teacher {mean_s['teacher']:.1f} s"
        progress.result("\n".join([f"On held-out scans ({len(self.compared)}), {times}.", *lines]), **report)


def _is_readable(case: Case, progress: Progress) -> bool:
    try:
        pin(case)  # It is remembered, and labelling needs it anyway.
    except (AbdomenCTError, OSError) as error:
        progress.error(f"{case.name} is left out. {describe(error)}", case=case.name)
        return False
    return True
