"""A finished improvement with made-up scores, for what only shows one. It needs only what Slicer bundles."""

from abdomenct.improving.attempts import Attempt
from abdomenct.improving.kept_models import keep_model
from abdomenct.models.loading import load_model
from abdomenct.project.current_model import Choice, add_choice, models_folder
from abdomenct.training.validation_report import Estimate, OrganReport, Paired, ValidationReport, Verdict


def propose_model(project, model="starter"):
    """It is the second improvement, so that there is a model to go back to as well."""
    original, start, result = (
        keep_model(project, load_model(model), name) for name in ("starter", "improved-1", "improved-2")
    )
    first = add_choice(project, Choice(original, author="ann"), None)
    add_choice(project, Choice(start, first.number, author="ann"), first)
    scores = Paired(Estimate(0.934), Estimate(0.912), Estimate(0.022))
    organs = {it.name: OrganReport(Verdict.CANNOT_TELL, "", 1, 1, 1, scores, scores) for it in project.scheme.organs}
    report = ValidationReport(Verdict.CANNOT_TELL, start.name, start.fingerprint, 1, 1, "", 1.0, organs, [])
    report.write(models_folder(project) / result.name)
    Attempt(2, start, None, {}, [], {}, {}, result, author="ann").write(project)
