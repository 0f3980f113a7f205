"""Assigning a project's cases to a benchmark's splits, and checking the splits before anything is trained."""

from dataclasses import replace

from abdomenct.benchmarks.cases import BenchmarkCase, Cases, Split, matches, shuffled
from abdomenct.benchmarks.catalogue import Benchmark
from abdomenct.benchmarks.default_splits import DefaultSplits
from abdomenct.benchmarks.settings import Selection, Settings
from abdomenct.core.errors import AbdomenCTError, UsageError
from abdomenct.core.files.names import some_of
from abdomenct.core.progress import Progress
from abdomenct.core.scheme import LabelScheme, Organ, name_key
from abdomenct.core.wording import counted
from abdomenct.project.project import Project, included_cases


def choose_splits(
    benchmark: Benchmark, project: Project, cases: Cases, settings: Settings, progress: Progress, seed: int = 0
) -> list[Split]:
    """Those that the settings select, and the default ones for the rest. Each has usable cases, and is shown."""
    all_cases, cases = cases, tuple(included_cases(cases, progress))
    splits = [
        _selected(kind, name, selections, all_cases, cases, project.scheme, seed)
        for kind, named in settings.splits.items()
        for name, selections in named.items()
    ]
    defaulted = [kind for kind in benchmark.splits if kind not in settings.splits]
    for kind in defaulted:
        splits += getattr(DefaultSplits(benchmark.name, cases, project.scheme, seed, splits), kind)()
    splits.sort(key=lambda split: split.kind == "test")
    splits = [_without_ineligible(split, project, progress) for split in splits]
    _check_structure(benchmark, splits, project)
    if defaulted:
        _warn_of_unused(cases, splits, progress)
    splits = _without_unreadable(splits, progress)
    for split in splits:
        _check_sparseness(split, takes_sparse=(benchmark.name, split.kind) == ("weak", "train"))
    cases[0].patients.show(progress)
    for split in splits:
        names = [case.name for case in split.cases]
        data = {"kind": split.kind, "name": split.name, "chosen_by": split.chosen_by, "cases": names}
        count = counted(len(names), "case")
        progress.result(f"Split {split.title}: {count} ({split.chosen_by}): {some_of(names)}", role=data)
    return splits


def organ_named(name: str, scheme: LabelScheme, place: str) -> Organ:
    for organ in scheme.organs:
        if name_key(organ.name) == name_key(name):
            return organ
    choices = ", ".join(organ.name for organ in scheme.organs)
    raise UsageError(f"'{name}' in {place} is no organ of the scheme {scheme.name}; choose from {choices}.")


def _selected(
    kind: str, name: str, selections: list[Selection], all_cases: Cases, cases: Cases, scheme: LabelScheme, seed: int
) -> Split:
    place = selections[0].place
    if not name and kind in ("stage", "source"):
        example = scheme.organs[0].name if kind == "stage" else "hospital-a"
        raise UsageError(f"{place} has no name; write it like [{kind}.{example}].")
    if kind == "stage":
        name = organ_named(name, scheme, place).name
    chosen, included = set[str](), set(cases)
    for selection in selections:
        found = included.intersection(_matching(selection, all_cases))  # A settings file may name an excluded case.
        drawable = (case.name for case in found if not selection.at_most or _is_eligible(case, kind, name))
        chosen.update(shuffled(drawable, seed)[: selection.at_most])
    return Split(kind, name, tuple(case for case in cases if case.name in chosen), place)


def _matching(selection: Selection, cases: Cases) -> Cases:
    found, headings = cases, sorted({"case", *(heading for case in cases for heading in case.columns)})
    for column, patterns in selection.columns.items():
        if column not in headings:
            raise UsageError(
                f"{selection.place} selects by '{column}', and the project has only the columns {', '.join(headings)}; "
                "correct it, or add that column with 'abdomenct project add --cases'."
            )
        cells, wanted = sorted({case.cell(column) for case in cases}), set[str]()
        for pattern in patterns:
            # A misspelt value beside a right one would silently give another subtask.
            if not (matching := [cell for cell in cells if matches(cell, pattern)]):
                raise UsageError(
                    f"{selection.place} selects the {column} '{pattern}', which no case has; choose from "
                    f"{some_of([cell for cell in cells if cell])}."
                )
            wanted.update(matching)
        found = tuple(case for case in found if case.cell(column) in wanted)
    if not found:
        raise UsageError(f"No case has all the values of {selection.place}; correct them.")
    return found


def _is_eligible(case: BenchmarkCase, kind: str, name: str) -> bool:
    """A training case needs every organ that is to be learnt, or it would teach that one is background."""
    if kind in ("test", "unlabelled"):
        return True
    organs = case.project.scheme.organs if kind != "source" else ()
    return case.annotates(organ for organ in organs if kind != "stage" or organ.name == name)


def _without_ineligible(split: Split, project: Project, progress: Progress) -> Split:
    organs = {"stage": f" of the {split.name}", "source": ""}.get(split.kind, " of every organ")
    need = f"submitted or approved labels{organs}"
    eligible = tuple(case for case in split.cases if _is_eligible(case, split.kind, split.name))
    if not eligible:
        having = "" if split.kind in ("test", "unlabelled") else f" with {need}"
        raise UsageError(
            f"{project.folder} has no case{having} for the split {split.title}, which takes: {split.chosen_by}; add "
            "some, or select others with --settings."
        )
    if others := [case.name for case in split.cases if not _is_eligible(case, split.kind, split.name)]:
        progress.warn(f"The split {split.title} leaves out the cases without {need}: {some_of(others)}.")
    return replace(split, cases=eligible)


def _without_unreadable(splits: list[Split], progress: Progress) -> list[Split]:
    """Only after the cases are assigned, so that repairing a scan moves no other case to another split."""
    for case in dict.fromkeys(case for split in splits for case in split.cases):
        progress.update(f"Checking {case.name}")
        if case.read_error:
            progress.warn(f"{case.name} is left out. {case.read_error}")
    kept = []
    for split in splits:
        if not (readable := tuple(case for case in split.cases if not case.read_error)):
            raise AbdomenCTError(f"No case of the split {split.title} can be read. {split.cases[0].read_error}")
        unreadable = tuple(case.name for case in split.cases if case.read_error)
        kept.append(replace(split, cases=readable, unreadable=unreadable))
    return kept


def _warn_of_unused(cases: Cases, splits: list[Split], progress: Progress) -> None:
    """A mistyped cell would take its case out of a test set unnoticed."""
    used = {case for split in splits for case in split.cases}
    if splits[0].kind == "source":
        why, odd = "no source, or are alone in theirs", [case for case in cases if case.is_labelled]
    else:
        why, has_split = "a split that is none of train, test and unlabelled", any(case.listed_split for case in cases)
        odd = [case for case in cases if has_split and case.listed_split not in ("train", "test", "unlabelled")]
    if names := [case.name for case in odd if case not in used]:
        progress.warn(f"These cases are not used, since they have {why}: {some_of(names)}.")


def _check_sparseness(split: Split, takes_sparse: bool) -> None:
    first = {case.sparseness: case.name for case in reversed(split.cases)}
    if takes_sparse and "whole" in first and (sparse := first.get("marked") or first.get("unmarked")):
        raise UsageError(
            f"In the split {split.title}, {sparse} is annotated on some slices only and {first['whole']} is not; "
            "select one kind with --settings."
        )
    if "unmarked" in first and not takes_sparse:
        raise UsageError(
            f"{first['unmarked']} in the split {split.title} is drawn on separate slices, and the others would pass "
            "for background; complete it, or mark them with 255."
        )


def _check_structure(benchmark: Benchmark, splits: list[Split], project: Project) -> None:
    if "source" in benchmark.splits and len(splits) < 2:
        raise UsageError(
            f"{project.folder} has fewer than two sources with several labelled scans; fill in the source column, or "
            "select the sources with --settings."
        )
    if sum(split.kind == "labelled" for split in splits) > 1:
        raise UsageError("The subtasks of semi share their labelled cases; write [labelled] without a name.")
    # A scan in two of these splits would give a network labels that it is meant not to have.
    first_seen: dict[str, tuple[Split, BenchmarkCase]] = {}
    for split in splits:
        for case in split.cases if split.kind in ("stage", "labelled", "unlabelled") else ():
            other, twin = first_seen.setdefault(case.scan_key, (split, case))
            if other is not split and not other.kind == split.kind == "unlabelled":
                raise UsageError(
                    f"{twin.name} in the split {other.title} and {case.name} in the split {split.title} are the same "
                    "scan; keep it in one split with --settings."
                )
