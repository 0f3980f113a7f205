"""The commands that have no actions under them, apart from ``evaluate``."""

import abdomenct
from abdomenct.cli.printers import summarise_cases
from abdomenct.core.progress import Progress
from abdomenct.correction.requests import RefineRequest
from abdomenct.inference.requests import DemoRequest, DoctorRequest, SegmentRequest
from abdomenct.screening.requests import ScreenRequest
from abdomenct.training.requests import TrainRequest

_SHOWN_FINDINGS = 10


def demo(request: DemoRequest, progress: Progress) -> bool:
    abdomenct.demo(**request.keywords, progress=progress)
    return True


def doctor(_request: DoctorRequest, progress: Progress) -> bool:
    return all(check.passed for check in abdomenct.doctor(progress))


def segment(request: SegmentRequest, progress: Progress) -> bool:
    results = abdomenct.segment(**request.keywords, progress=progress)
    return results[0].status != "failed" if len(results) == 1 else summarise_cases(results, progress)


def refine(request: RefineRequest, progress: Progress) -> bool:
    abdomenct.refine(**request.keywords, progress=progress)
    return True


def train(request: TrainRequest, progress: Progress) -> bool:
    folder = abdomenct.train(**request.keywords, progress=progress)
    progress.result(f"The model is in {folder}, with its loss curve in loss.png.", model=str(folder))
    return True


def screen(request: ScreenRequest, progress: Progress) -> bool:
    result = abdomenct.screen(**request.keywords, progress=progress)
    if not request.dry_run:
        suspect = [finding for finding in result.findings if finding.is_suspect]
        for finding in suspect[:_SHOWN_FINDINGS]:
            place = f"{finding.case}, {finding.organ.name}, slice {finding.slice}"
            progress.result(f"{finding.score:.2f} {place}: {finding.reason}")
        where = f"See findings.csv and report.html in {request.output}."
        progress.result(f"Suspect labels: {len(suspect)} of {len(result.findings)}. {where}", suspect=len(suspect))
    return not result.problems
