"""Giving a project's cases their roles in a benchmark."""

from collections.abc import Callable
from dataclasses import replace

from abdomenct.benchmarks.cases import BenchmarkCase, Role, matches, shuffled
from abdomenct.benchmarks.catalogue import Benchmark
from abdomenct.benchmarks.default_splits import Deriving
from abdomenct.benchmarks.settings import Selection, Settings
from abdomenct.core.errors import AbdomenCTError, UsageError
from abdomenct.core.files.names import some_of
from abdomenct.core.progress import NO_LISTENER, Progress
from abdomenct.core.scheme import LabelScheme, Organ, name_key
from abdomenct.project.project import Project


def choose_roles(
    benchmark: Benchmark,
    project: Project,
    members: list[BenchmarkCase],
    settings: Settings,
    seed: int = 0,
    progress: Progress = NO_LISTENER,
) -> list[Role]:
    """Those that the settings select, and the others derived. Every role has cases that can play it."""
    roles = [
        _selected_role(kind, name, selections, members, project.scheme, seed)
        for kind, named in settings.roles.items()
        for name, selections in named.items()
    ]
    for kind in benchmark.roles:
        if kind not in settings.roles:
            roles += Deriving(benchmark.name, members, project.scheme, seed, list(roles)).roles(kind)
    roles = sorted(roles, key=lambda role: role.kind == "test")
    roles = [_without_unfit(role, project, progress) for role in roles]
    _check_shape(benchmark, roles, project)
    _warn_of_passed_over(benchmark, settings, members, roles, progress)
    roles = _without_unreadable(roles, progress)
    for role in roles:
        _check_sparseness(role, takes_sparse=(benchmark.name, role.kind) == ("weak", "train"))
    return roles


def organ_named(name: str, scheme: LabelScheme, place: str) -> Organ:
    for organ in scheme.organs:
        if name_key(organ.name) == name_key(name):
            return organ
    choices = ", ".join(organ.name for organ in scheme.organs)
    raise UsageError(f"'{name}' in {place} is no organ of the scheme {scheme.name}; choose from {choices}.")


def _selected_role(
    kind: str, name: str, selections: list[Selection], members: list[BenchmarkCase], scheme: LabelScheme, seed: int
) -> Role:
    if not name and kind in ("stage", "source"):
        example = scheme.organs[0].name if kind == "stage" else "hospital-a"
        raise UsageError(f"{selections[0].place} has no name; write it like [{kind}.{example}].")
    if kind == "stage":
        name = organ_named(name, scheme, selections[0].place).name
    chosen: set[str] = set()
    for selection in selections:
        found = _matching(selection, members)
        if selection.at_most:
            fit = filter(_fitness(kind, name, scheme)[0], found)
            chosen.update(shuffled((member.name for member in fit), seed)[: selection.at_most])
        else:
            chosen.update(member.name for member in found)
    return Role(kind, name, tuple(member for member in members if member.name in chosen), selections[0].place)


def _matching(selection: Selection, members: list[BenchmarkCase]) -> list[BenchmarkCase]:
    found = members
    for column, patterns in selection.columns.items():
        headings = sorted({"case", *(heading for member in members for heading in member.case.columns)})
        if column not in headings:
            raise UsageError(
                f"{selection.place} selects by '{column}', and the project has only the columns {', '.join(headings)}; "
                "correct it, or add that column with 'abdomenct project add --cases'."
            )
        cells = sorted({member.cell(column) for member in members})
        # A misspelt value beside a right one would silently give another subtask.
        for pattern in patterns:
            if not any(matches(cell, pattern) for cell in cells):
                raise UsageError(
                    f"{selection.place} selects the {column} '{pattern}', which no case has; choose from "
                    f"{some_of([cell for cell in cells if cell])}."
                )
        wanted = {cell for cell in cells if any(matches(cell, pattern) for pattern in patterns)}
        found = [member for member in found if member.cell(column) in wanted]
    if not found:
        raise UsageError(f"No case has all the values of {selection.place}; correct them.")
    return found


def _fitness(kind: str, name: str, scheme: LabelScheme) -> tuple[Callable[[BenchmarkCase], bool], str]:
    """Whether a case can play a role, and in words what it needs for that."""
    if kind in ("train", "labelled"):  # Any other would teach that an organ is background.
        return lambda member: member.annotates(scheme.organs), "submitted or approved labels of every organ"
    if kind == "stage":
        organ = organ_named(name, scheme, kind)
        return lambda member: member.annotates([organ]), f"submitted or approved labels of the {name}"
    return lambda member: kind != "source" or member.revision is not None, "submitted or approved labels"


def _without_unfit(role: Role, project: Project, progress: Progress) -> Role:
    is_fit, need = _fitness(role.kind, role.name, project.scheme)
    fit = tuple(filter(is_fit, role.members))
    if not fit:
        having = "" if role.kind in ("test", "unlabelled") else f" with {need}"
        raise UsageError(
            f"{project.folder} has no case{having} for the role {role.title}, which takes: {role.chosen_by}; add "
            "some, or select others with --settings."
        )
    if unfit := [member.name for member in role.members if not is_fit(member)]:
        progress.warn(f"The role {role.title} leaves out the cases without {need}: {some_of(unfit)}.")
    return replace(role, members=fit)


def _without_unreadable(roles: list[Role], progress: Progress) -> list[Role]:
    """Only once the roles are dealt, so that mending a scan moves no other case."""
    for member in dict.fromkeys(member for role in roles for member in role.members):
        progress.update(f"Checking {member.name}")
        if member.problem:
            progress.warn(f"{member.name} is left out. {member.problem}")
    kept = []
    for role in roles:
        readable = tuple(member for member in role.members if not member.problem)
        if not readable:
            raise AbdomenCTError(f"No case of the role {role.title} can be read. {role.members[0].problem}")
        kept.append(replace(role, members=readable, unreadable=tuple(it.name for it in role.members if it.problem)))
    return kept


def _warn_of_passed_over(
    benchmark: Benchmark, settings: Settings, members: list[BenchmarkCase], roles: list[Role], progress: Progress
) -> None:
    """A mistyped cell would take its case out of a test set unnoticed."""
    if set(benchmark.roles) <= settings.roles.keys():
        return
    taken = {member for role in roles for member in role.members}
    others = [member for member in members if member not in taken]
    if "source" in benchmark.roles:
        why, names = (
            "no source, or are alone in theirs",
            [it.name for it in others if it.revision and it.split != "unlabelled"],
        )
    elif any(member.split for member in members):
        why = "a split that is none of train, test and unlabelled"
        names = [it.name for it in others if it.split not in ("train", "test", "unlabelled")]
    else:
        return
    if names:
        progress.warn(f"These cases play no role, since they have {why}: {some_of(names)}.")


def _check_sparseness(role: Role, takes_sparse: bool) -> None:
    names = {
        kind: [it.name for it in role.members if it.sparseness == kind] for kind in ("whole", "marked", "unmarked")
    }
    if takes_sparse and names["whole"] and (sparse := names["marked"] + names["unmarked"]):
        raise UsageError(
            f"In the role {role.title}, {sparse[0]} is annotated on some slices only and {names['whole'][0]} is not; "
            "select one kind with --settings."
        )
    if names["unmarked"] and not takes_sparse:
        raise UsageError(
            f"{names['unmarked'][0]} in the role {role.title} is drawn on separate slices, and the others would pass "
            "for background; complete it, or mark them with 255."
        )


def _check_shape(benchmark: Benchmark, roles: list[Role], project: Project) -> None:
    kinds = [role.kind for role in roles]
    if "source" in benchmark.roles and len(roles) < 2:
        raise UsageError(
            f"{project.folder} has fewer than two sources with several labelled scans; fill in the source column, or "
            "select the sources with --settings."
        )
    if kinds.count("labelled") > 1:
        raise UsageError("The subtasks of semi share their labelled cases; write [labelled] without a name.")
    # A scan in two of these would give a network labels that it is meant not to have.
    apart = [role for role in roles if role.kind in ("stage", "labelled", "unlabelled")]
    first_seen: dict[str, tuple[Role, BenchmarkCase]] = {}
    for role in apart:
        for member in role.members:
            other, twin = first_seen.setdefault(member.scan_fingerprint, (role, member))
            if other is not role and not other.kind == role.kind == "unlabelled":
                raise UsageError(
                    f"{twin.name} in the role {other.title} and {member.name} in the role {role.title} are the same "
                    "scan; give it one role with --settings."
                )
