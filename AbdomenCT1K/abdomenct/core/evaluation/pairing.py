"""Finding the file that belongs to each reference case."""

from collections.abc import Mapping
from pathlib import Path

from abdomenct.core.errors import UsageError
from abdomenct.core.files.cases import case_name, find_cases
from abdomenct.core.files.discovery.words import paired_by_number, paired_by_words
from abdomenct.core.files.names import folded, some_of, spellings_of
from abdomenct.core.files.records import is_project
from abdomenct.core.progress import NO_LISTENER, Progress
from abdomenct.core.scheme import LabelScheme

Cases = Path | str | Mapping[str, Path]  # One file, a folder of them, or files by case name.


def case_files(
    cases: Cases, labels: bool = True, progress: Progress = NO_LISTENER, scheme: LabelScheme | None = None
) -> dict[str, Path]:
    if isinstance(cases, Mapping):
        return {name: Path(path) for name, path in cases.items()}
    if labels and is_project(cases):
        raise UsageError(
            f"{cases} is a project, which holds every revision of its labels; give a folder that 'abdomenct project "
            "export --format seg-nrrd' writes."
        )
    return find_cases(Path(cases), labels=labels, progress=progress, scheme=scheme)


def paired_files(
    reference: Cases,
    reference_files: Mapping[str, Path],
    others: Cases,
    progress: Progress = NO_LISTENER,
    labels: bool = True,
    scheme: LabelScheme | None = None,
) -> dict[str, Path]:
    """The files of ``others`` under the names of their reference cases. Two single cases pair whatever their names."""
    files = case_files(others, labels, progress, scheme)
    spellings = spellings_of(files)
    respelt = {spellings.get(folded(name)): name for name in reference_files}
    # The prediction of a project's case_0000 has lost that ending, as a channel number.
    cases = spellings_of(reference_files)
    respelt = {name: cases.get(folded(name), name) for name in files} | respelt
    files = {name if name in reference_files else respelt[name]: path for name, path in files.items()}
    if (
        len(files) == len(reference_files) == 1
        and _is_one_case(reference, reference_files)
        and _is_one_case(others, files)
    ):
        return dict(zip(reference_files, files.values(), strict=True))
    pairs = paired_by_words(files, reference_files)
    if not pairs and files.keys().isdisjoint(reference_files):
        pairs = paired_by_number(files, reference_files, progress)
    files = {name if pairs.get(name, name) in files else pairs[name]: path for name, path in files.items()}
    if files.keys().isdisjoint(reference_files):
        raise UsageError(
            f"No case in {describe_cases(others)} is named like one in {describe_cases(reference)}; "
            "give the files of a case one name."
        )
    if strays := [name for name in files if name not in reference_files]:
        progress.warn(f"{describe_cases(others)} has cases with no reference, which are not scored: {some_of(strays)}.")
    return {name: files[name] for name in reference_files if name in files}


def describe_cases(cases: Cases, short: bool = False) -> str:
    if isinstance(cases, Mapping):
        return "the file list"
    return case_name(Path(cases)) if short else str(cases)


def _is_one_case(cases: Cases, files: Mapping[str, Path]) -> bool:
    """A file, one DICOM series, or one case's masks."""
    return not isinstance(cases, Mapping) and Path(cases) in files.values()
