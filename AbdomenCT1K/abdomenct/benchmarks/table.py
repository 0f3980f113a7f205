"""The paper's table: for each result and organ, the mean and SD of DSC and NSD."""

import itertools
from dataclasses import astuple, dataclass, fields

from abdomenct.benchmarks.record import BenchmarkRun, Result
from abdomenct.core.evaluation.formatting import HEADINGS, aligned, mean_and_sd
from abdomenct.core.evaluation.metrics import METRICS
from abdomenct.core.evaluation.statistics import Statistics, statistics_of
from abdomenct.core.files.spreadsheet import csv_text

SHOWN_METRICS = ("dsc", "nsd")


@dataclass(frozen=True)
class ResultsTable:
    results: list[Result]  # Those that have scores.
    organs: list[str]
    statistics: dict[tuple[str, str, str], Statistics]  # By the result's name, the organ and the metric.

    @classmethod
    def of(cls, run: BenchmarkRun) -> "ResultsTable":
        results, statistics = [result for result in run.results if result.revisions], {}
        for result in results:
            scores, patients = run.scores(result), run.patients
            for organ, metric in itertools.product(result.organs, METRICS):
                if own := [score for score in scores if score.organ == organ]:
                    statistics[result.name, organ, metric] = statistics_of(
                        [getattr(score.metrics, metric) for score in own],
                        [patients.get(score.case, score.case) for score in own],
                    )
        return cls(results, list(dict.fromkeys(organ for _, organ, _ in statistics)), statistics)

    def cell(self, result: Result, organ: str, metric: str) -> str:
        found = self.statistics.get((result.name, organ, metric))
        return mean_and_sd(found, metric) if found else ""

    def csv(self) -> str:
        methods = {result.name: result.method for result in self.results}
        rows = ([name, methods[name], *key, *astuple(found)] for (name, *key), found in self.statistics.items())
        return csv_text(["result", "method", "organ", "metric", *(field.name for field in fields(Statistics))], rows)

    def text(self, metric: str) -> str:
        rows = [[HEADINGS[metric], "cases", *self.organs]]
        for result in self.results:
            cells = (self.cell(result, organ, metric) for organ in self.organs)
            rows.append([result.name, str(len(result.revisions)), *cells])
        return aligned(rows)
