"""What is to be scored against what. Every mistake in a request shows here, before any work starts."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from abdomenct.core.annotated import is_annotated_column, listed_organs, stated_organs
from abdomenct.core.errors import UsageError
from abdomenct.core.evaluation.lesions import LESION_IOU
from abdomenct.core.evaluation.metrics import PAPER_TOLERANCE_MM
from abdomenct.core.evaluation.pairing import Cases, case_files, describe_cases, paired_files
from abdomenct.core.files.cases_table import read_cases_table
from abdomenct.core.files.label_values import LabelValues, label_values
from abdomenct.core.files.names import cell_key, rows_by_case, some_of
from abdomenct.core.files.nnunet_dataset import dataset_file, dataset_values
from abdomenct.core.patients.columns import is_patient_column
from abdomenct.core.patients.grouping import Patients, find_patients
from abdomenct.core.progress import MUTED, NO_LISTENER, Progress
from abdomenct.core.scheme import DEFAULT_SCHEME, LabelScheme, Organ, load_scheme

Table = Mapping[str, Mapping[str, str]]  # Each case's columns, by lower-case heading.

SCHEME_TOLERANCE = "scheme"
_MOST_GROUPS_UNASKED = 10


@dataclass(frozen=True)
class Method:
    """A model's or a rater's segmentations. ``labels`` says what their values mean, if not the scheme's organs."""

    predictions: Cases
    name: str = ""
    labels: str | None = None


Predictions = Cases | Sequence[Method | Path | str]


@dataclass(frozen=True)
class LabelFiles:
    source: str
    paths: dict[str, Path]
    values: LabelValues


@dataclass(frozen=True)
class Plan:
    scheme: LabelScheme
    tolerances_mm: dict[Organ, float]  # Of the organs to score.
    reference: LabelFiles
    methods: dict[str, LabelFiles]
    stated_organs: dict[str, set[Organ]]  # Of the cases whose annotated organs the table lists.
    groups: dict[str, dict[str, str]]  # For each column to break the scores down by, each case's cell.
    scans: dict[str, Path]
    patients: Patients = field(default_factory=Patients)
    caveats: list[str] = field(default_factory=list)  # What only a project knows, such as who trained a model.
    provenance: dict[str, Any] = field(default_factory=dict)  # Likewise, for evaluation.json.
    lesion_iou: float = LESION_IOU  # The least overlap at which a lesion is detected.
    doubts: dict[str, str] = field(default_factory=dict)  # Of the references that are checked already: "" if plausible.

    @property
    def scores_lesions(self) -> bool:
        return any(organ.lesion_of for organ in self.tolerances_mm)


def plan_evaluation(
    reference: Cases,
    prediction: Predictions,
    tolerance: float | str = PAPER_TOLERANCE_MM,
    *,
    scheme: LabelScheme | Path | str | None = None,
    organs: Sequence[str] | None = None,
    cases: Table | Path | str | None = None,
    by: Sequence[str] = (),
    scans: Cases | None = None,
    reference_labels: str | None = None,
    progress: Progress = NO_LISTENER,
) -> Plan:
    """``tolerance`` is in millimetres, or ``"scheme"`` for each organ's own. No voxel is read yet."""
    scheme = scheme if isinstance(scheme, LabelScheme) else load_scheme(scheme or DEFAULT_SCHEME)
    paths = case_files(reference, progress=progress, scheme=scheme)
    references = LabelFiles(describe_cases(reference), paths, label_values(reference_labels, scheme))
    if reference_labels is None:
        references = as_described(references, "--reference-labels", progress)
    chosen = references.values.organs
    if organs is not None:
        chosen = listed_organs(organs if isinstance(organs, str) else ",".join(organs), scheme, "--organs")
    if not chosen:
        raise UsageError(f"No organ of the scheme {scheme.name} is left to score; check --organs and the labels.")
    tolerances_mm = {organ: tolerance_mm_of(tolerance, organ) for organ in scheme.classes if organ in chosen}

    methods = {}
    for name, method in _named_methods(prediction).items():
        paths = paired_files(reference, references.paths, method.predictions, progress, scheme=scheme)
        methods[name] = LabelFiles(describe_cases(method.predictions), paths, label_values(method.labels, scheme))
        if method.labels is None:
            methods[name] = as_described(methods[name], "--prediction-labels", progress)
        if reference_labels is None and methods[name].values.names is None and _is_renumbered(references.values):
            progress.warn(
                f"{name} is read in the values of the scheme {scheme.name}, and its reference in those of "
                f"{references.values.name}; if it has those too, say so with --prediction-labels."
            )
    for files in (references, *methods.values()):
        if lacking := ", ".join(organ.name for organ in tolerances_mm if organ not in files.values.organs):
            raise UsageError(
                f"The labels '{files.values.name}' of {files.source} have no value for {lacking}; "
                "name the organs to score with --organs."
            )

    table = _table(cases, references.paths, progress)
    source = "the cases table" if isinstance(cases, Mapping) else cases
    stated = {case: stated_organs(columns, scheme, f"case {case} of {source}") for case, columns in table.items()}
    scan_paths = {} if scans is None else paired_files(reference, references.paths, scans, MUTED, labels=False)
    sources = {case: [*filter(None, [scan_paths.get(case)]), path] for case, path in references.paths.items()}
    patients = find_patients({case: table.get(case, {}) for case in sources}, sources, salt="")  # No hash is stored.
    return Plan(
        scheme,
        tolerances_mm,
        references,
        methods,
        {case: listed for case, listed in stated.items() if listed is not None},
        _groups(table, by),
        scan_paths,
        patients,
    )


def as_described(files: LabelFiles, option: str, progress: Progress) -> LabelFiles:
    """In the values of a ``dataset.json``, which nnU-Net keeps beside its labels and among its predictions."""
    among = (path.with_name("dataset.json") for path in files.paths.values())
    described = dataset_file(files.paths.values(), files.source) or next(filter(Path.is_file, among), None)
    return (
        replace(files, values=dataset_values(described, files.values.scheme, progress, option)) if described else files
    )


def _is_renumbered(values: LabelValues) -> bool:
    organs = {value: values.scheme.organs_of(name) for value, name in (values.names or {}).items()}
    return any(organ.value != value for value, named in organs.items() for organ in named)


def tolerance_mm_of(tolerance: float | str, organ: Organ) -> float:
    if tolerance == SCHEME_TOLERANCE:
        return float(organ.nsd_tolerance_mm)
    try:
        if 0 < float(tolerance) < math.inf:
            return float(tolerance)
    except ValueError:
        pass
    raise UsageError(f"'{tolerance}' is not a tolerance; give millimetres above 0, such as 1.5, or 'scheme'.")


def as_methods(prediction: Predictions) -> list[Method]:
    listed = [prediction] if isinstance(prediction, Path | str | Mapping) else prediction
    return [method if isinstance(method, Method) else Method(method) for method in listed]


def _named_methods(prediction: Predictions) -> dict[str, Method]:
    methods = as_methods(prediction)
    for naming in (lambda cases: describe_cases(cases, short=True), describe_cases):
        named = {method.name or naming(method.predictions): method for method in methods}
        if named and len(named) == len(methods):
            return named
    raise UsageError("The methods cannot be told apart; give each a --name of its own.")


def _table(cases: Table | Path | str | None, names: Collection[str], progress: Progress) -> Table:
    """The row of every reference case."""
    if cases is None:
        return {}
    table = cases if isinstance(cases, Mapping) else read_cases_table(Path(cases))
    source = "The cases table" if isinstance(cases, Mapping) else cases
    table = rows_by_case(table, names, source)
    unlisted = [name for name in names if name not in table]
    if len(unlisted) == len(names):
        raise UsageError(f"{source} names no case of the reference; put the label files' names in its 'case' column.")
    if unlisted:
        progress.warn(f"{source} has no row for {some_of(unlisted)}.")
    return {name: table.get(name, {}) for name in names}


def _groups(table: Table, by: Sequence[str]) -> dict[str, dict[str, str]]:
    headings = dict.fromkeys(heading for columns in table.values() for heading in columns)
    cells = {heading: _column(table, heading) for heading in headings}
    if unknown := [heading for heading in by if heading.lower() not in cells]:
        remedy = f"choose from {', '.join(cells)}" if cells else "give a table that has it with --cases"
        raise UsageError(f"There is no column '{unknown[0]}' to break the scores down by; {remedy}.")
    if by:
        return {heading.lower(): cells[heading.lower()] for heading in by}
    return {
        heading: column
        for heading, column in cells.items()
        if 1 < len(set(column.values())) <= _MOST_GROUPS_UNASKED
        and not (is_annotated_column(heading) or is_patient_column(heading))  # A report names no patient unasked.
    }


def _column(table: Table, heading: str) -> dict[str, str]:
    """Each case's cell. ``Portal`` and ``portal`` are one group, in the spelling that comes first."""
    spellings: dict[str, str] = {}
    cells = {case: columns.get(heading, "") for case, columns in table.items()}
    return {case: spellings.setdefault(cell_key(cell), cell) for case, cell in cells.items()}
