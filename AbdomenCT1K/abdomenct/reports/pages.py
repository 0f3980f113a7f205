"""The report of an evaluation."""

import itertools
from dataclasses import dataclass

from abdomenct.core.evaluation import formatting, lesion_tables
from abdomenct.core.evaluation.metrics import METRICS
from abdomenct.core.evaluation.overview import MEAN
from abdomenct.core.evaluation.plan import Plan
from abdomenct.core.evaluation.run import PDF_FILE, REPORT_FILE, Evaluation
from abdomenct.core.evaluation.scoring import Score
from abdomenct.core.progress import NO_LISTENER, Progress
from abdomenct.reports import figures, slice_pictures
from abdomenct.reports.journal import JournalFigure
from abdomenct.reports.rendering import render
from abdomenct.reports.worst_cases import Key, worst_scores, worst_slices


@dataclass(frozen=True)
class WorstCases:
    scores: dict[tuple[str, str], list[Score]]  # By method and organ.
    pictures: dict[Key, tuple[int, str]]  # Each slice's index and data URI.
    legend: dict[str, str]
    has_scans: bool

    @classmethod
    def drawn(
        cls, plan: Plan, scores: dict[tuple[str, str], list[Score]], workers: int | None, progress: Progress
    ) -> "WorstCases":
        drawn = [score for own in scores.values() for score in own] if plan.scans else []
        # A benchmark keeps the scores of predictions that their owner may have removed since.
        drawn = [score for score in drawn if plan.methods[score.method].paths[score.case].exists()]
        slices = worst_slices(plan, drawn, workers, progress)
        legend = {"reference": slice_pictures.REFERENCE_COLOUR, "prediction": slice_pictures.PREDICTED_COLOUR}
        if any(axial.not_annotated.any() for axial in slices.values()):
            legend["not annotated"] = slice_pictures.NOT_ANNOTATED_COLOUR
        pictures = {key: (axial.index, slice_pictures.slice_picture(axial)) for key, axial in slices.items()}
        return cls(scores, pictures, legend, bool(plan.scans))


def report_files(
    evaluation: Evaluation, progress: Progress = NO_LISTENER, workers: int | None = None, as_section: bool = False
) -> dict[str, str | bytes]:
    """The page, and its figure for a manuscript."""
    progress.update("Writing the report")
    plan, overview = evaluation.plan, evaluation.overview
    summaries = {(row.by, row.group, row.organ, row.method, row.metric): row.statistics for row in evaluation.summaries}
    for method, metric in itertools.product(plan.methods, METRICS):
        summaries["", "", MEAN, method, metric] = overview.statistics(method, MEAN, metric)
    figure = JournalFigure.of(lambda: figures.violins(evaluation), *([] if as_section else [PDF_FILE]))
    page = render(
        "report.html",
        layout="section.html" if as_section else "page.html",
        evaluation=evaluation,
        plan=plan,
        overview=overview,
        organs=evaluation.organs,
        summaries=summaries,
        worst=WorstCases.drawn(plan, worst_scores(evaluation), workers, progress.part(0, 0.7)),
        violins=figure.data_uri,
        colours=figures.method_colours(evaluation),
        text=formatting,
        lesion_text=lesion_tables,
    )
    return {REPORT_FILE: page, **figure.files}
