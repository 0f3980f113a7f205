"""Building a test set as the paper does: the cases that a baseline finds hardest, and a random draw of the others."""

import json
import math
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from abdomenct.benchmarks.cases import shuffled
from abdomenct.benchmarks.requests import BuildTestSetRequest
from abdomenct.core.errors import AbdomenCTError, UsageError
from abdomenct.core.evaluation.run import SCORES_FILE
from abdomenct.core.evaluation.scoring import Score
from abdomenct.core.evaluation.tables import read_scores
from abdomenct.core.files.atomic import write_whole
from abdomenct.core.request import called_with


@dataclass(frozen=True)
class DrawnTestSet:
    hardest: list[str]  # The worst first.
    random: list[str]


@called_with(BuildTestSetRequest)
def build_test_set(request: BuildTestSetRequest) -> DrawnTestSet:
    """Ranks the cases of a scores.csv by their mean of DSC and NSD, and writes a settings file with the test split."""
    hardest, random, seed, output = request.hardest, request.random, request.seed, Path(request.output)
    path = Path(request.scores, SCORES_FILE) if Path(request.scores).is_dir() else Path(request.scores)
    if min(hardest, random) < 0 or not hardest + random:
        raise UsageError("A test set needs cases; give --hardest and --random of 0 or more, and not both 0.")
    if not path.is_file():
        raise UsageError(f"{path} does not exist; name the scores.csv of a result or of 'abdomenct evaluate'.")
    rows, values = _checked_scores(path), defaultdict(list)
    if len({row.method for row in rows}) > 1:
        raise UsageError(f"{path} scores several methods; evaluate the baseline alone.")
    for row in rows:
        if not math.isnan(value := (row.metrics.dsc + row.metrics.nsd) / 2):
            values[row.case].append(value)
    ranked = sorted(values, key=lambda case: (fmean(values[case]), case))
    if len(ranked) < hardest + random:
        raise UsageError(
            f"{path} scores {len(ranked)} cases, fewer than {hardest} + {random}; score more, or lower --hardest and "
            "--random."
        )
    drawn = DrawnTestSet(ranked[:hardest], sorted(shuffled(ranked[hardest:], seed)[:random]))
    lines = ["[test]", "case = ["]
    for comment, names in (("The hardest, worst first", drawn.hardest), (f"At random, seed {seed}", drawn.random)):
        lines += [f"  # {comment}", *(f"  {json.dumps(name, ensure_ascii=False)}," for name in names)]
    content = "\n".join([*lines, "]\n"]).encode()
    if output.exists() and not (output.is_file() and output.read_bytes() == content):
        raise UsageError(f"{output} exists, and runs may depend on it; name a new file.")
    write_whole(output, content)
    return drawn


def _checked_scores(path: Path) -> list[Score]:
    """People trim this table in a spreadsheet, which may save it in another form."""
    try:
        rows = read_scores(path)
    except AbdomenCTError as error:
        raise AbdomenCTError(
            f"{path} is not as 'abdomenct evaluate' writes it, with all its headings in the first row, commas between "
            "the cells and plain numbers with decimal points; save it so, or evaluate again."
        ) from error
    for row in rows:
        for value in (row.metrics.dsc, row.metrics.nsd):
            if value < 0 or value > 1:
                raise AbdomenCTError(
                    f"{path} gives the {row.organ} of {row.case} a score of {value:g}; give DSC and NSD from 0 to 1."
                )
    return rows
