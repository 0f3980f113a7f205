"""Which model an improvement starts from, which cases it learns, and which patients validate it."""

import hashlib
from collections import Counter
from dataclasses import dataclass

from abdomenct.core.errors import AbdomenCTError, UsageError
from abdomenct.core.files.names import some_of
from abdomenct.core.progress import Progress
from abdomenct.core.wording import counted
from abdomenct.improving.attempts import Attempt, attempt_that_made, latest_attempt
from abdomenct.improving.kept_models import keep_model
from abdomenct.improving.status import Stage, read_status
from abdomenct.models.catalogue import CATALOGUE, DEFAULT_MODEL, STARTER
from abdomenct.models.in_project import is_drafted_by, model_in_project
from abdomenct.models.loading import load_model
from abdomenct.models.model import Model
from abdomenct.models.store import is_installed
from abdomenct.project.current_model import current_model, current_model_source, kept_model_names
from abdomenct.project.pinned import PinnedCase, pin
from abdomenct.project.project import Project
from abdomenct.project.revisions import lineage
from abdomenct.project.training_cases import LabelledCase, split_of, training_cases
from abdomenct.training.validation_patients import HeldOut, Wishes, choose_held_out, pin_or_report

_EARLIER_PER_NEW, _FEWEST_EARLIER = 2, 10  # More would leave the new cases too small a share of the batches.
_ONE_HELD_OUT_IN, _MOST_HELD_OUT = 8, 20
_FINISH_MORE = "correct and submit more cases first"


@dataclass(frozen=True)
class ImprovementPlan:
    attempt: Attempt
    start: Model
    trained: list[LabelledCase]
    held_out: HeldOut
    is_resumed: bool = False


def plan_improvement(
    project: Project, epochs: int | None, device: str, person: str, progress: Progress
) -> ImprovementPlan:
    """A stopped improvement keeps its cases, however many have been finished since."""
    candidates, digests = _readable(training_cases(project, progress), progress)
    last = latest_attempt(project)
    if last and not last.result:
        if resumed := _resumed(project, last, candidates, epochs, progress):
            return resumed
        progress.warn("The stopped improvement starts over, since its model, its cases or its length have changed.")
    start = load_model(_start_of(project, device), progress)
    cases, seen_scans = [labelled.case for labelled in candidates], start.record.training_scans
    at_least = min(max(1, len(cases) // _ONE_HELD_OUT_IN), _MOST_HELD_OUT)
    held_out = choose_held_out(project, cases, seen_scans, Wishes(at_least=at_least), progress)
    usable = [labelled for labelled in candidates if labelled.case.name not in held_out.names]
    finished = digests | {
        labelled.case.name: _digest(labelled, pin(labelled.case, labelled.revision.number))
        for labelled in held_out.scored
    }

    in_scheme = start.in_scheme(project.scheme)
    fingerprint, segmented = in_scheme.fingerprint, {organ.name for organ in in_scheme.scheme.organs}
    maker = attempt_that_made(project, fingerprint, start.folder.path)
    learnt, seen = maker.learnt if maker else {}, set(seen_scans)

    def is_new(labelled: LabelledCase) -> bool:
        if (name := labelled.case.name) in learnt:
            return learnt[name] != finished[name]
        if not segmented.issuperset(labelled.revision.annotated_organs):  # As after the scheme has grown.
            return True
        # A model cannot have learnt a correction of its own draft, even if it knows the scan.
        is_corrected = is_drafted_by(labelled.revision, start.name, fingerprint, project)
        return labelled.case.scan_fingerprint() not in seen or is_corrected

    if not (new := list(filter(is_new, usable))):
        which = "whose split is 'train'" if split_of(cases[0]) else "that is not held out"
        raise UsageError(f"{start.name} has learnt every finished case {which}; {_FINISH_MORE}.")
    if not held_out.scored:
        raise UsageError(
            f"Too few patients are finished: one must train the model, and another that {start.name} has never "
            f"seen must check it; {_FINISH_MORE}."
        )
    kept, number = keep_model(project, start), 1 if last is None else last.number + bool(last.result)
    if last and (last.start, last.finished) == (kept, finished) and epochs in (None, last.epochs):
        _refuse_repeating(project)
    trained = new + _mixed_in([labelled for labelled in usable if not is_new(labelled)], len(new), number)
    revisions = {labelled.case.name: labelled.revision.number for labelled in trained}
    learnt = learnt | {name: finished[name] for name in revisions}
    new_names = [labelled.case.name for labelled in new]
    attempt = Attempt(number, kept, epochs, revisions, new_names, learnt, finished, author=person)
    return ImprovementPlan(attempt, load_model(kept.name_or_folder(project), progress), trained, held_out)


def describe_plan(plan: ImprovementPlan) -> str:
    attempt, held_out = plan.attempt, [labelled.case.name for labelled in plan.held_out.scored]
    earlier = len(attempt.trained) - len(attempt.new_cases)
    mixed_in = f", with {counted(earlier, 'earlier case')} mixed in" if earlier else ""
    verb = "Resuming the fine-tuning of" if plan.is_resumed else "Fine-tuning"
    return f"{verb} {attempt.start.name} on {some_of(attempt.new_cases)}{mixed_in}. Held out: {some_of(held_out)}."


def _resumed(
    project: Project, attempt: Attempt, candidates: list[LabelledCase], epochs: int | None, progress: Progress
) -> ImprovementPlan | None:
    """None if, say, one of its cases has since been excluded, sent back or moved to a held-out split."""
    by_name = {labelled.case.name: labelled.case for labelled in candidates}
    is_same = current_model(project) in (None, attempt.start) and epochs in (None, attempt.epochs)
    if not (is_same and attempt.trained.keys() <= by_name.keys()):
        return None
    trained = [LabelledCase(by_name[name], by_name[name].history.revision(n)) for name, n in attempt.trained.items()]
    start = load_model(attempt.start.name_or_folder(project), progress)
    wishes = Wishes(at_least=1, begun_with=[labelled.case.scan_fingerprint() for labelled in trained])
    held_out = choose_held_out(project, list(by_name.values()), start.record.training_scans, wishes, progress)
    is_sound = held_out.scored and held_out.names.isdisjoint(attempt.trained)
    return ImprovementPlan(attempt, start, trained, held_out, is_resumed=True) if is_sound else None


def _refuse_repeating(project: Project) -> None:
    status = read_status(project, holds_run=True)
    if status.stage == Stage.PROPOSED:
        remedy = f"accept its model with 'abdomenct project accept-model', or {_FINISH_MORE}"
        raise UsageError(f"No case has been finished since the last improvement; {remedy}.")
    if status.stage == Stage.REJECTED:
        raise UsageError(f"No case has been finished since the last improvement. {status.summary}")


def _start_of(project: Project, device: str) -> str:
    if current := current_model_source(project):
        return current
    histories = (lineage(case.history.all()) for case in project.cases() if not case.damage())
    drafted_here = (
        made for made in histories if any(each.added_organs for each in made) or (made and not made[-1].from_file)
    )
    drafters = Counter(made[0].model for made in drafted_here if made[0].model)
    if not drafters:  # A large network takes hours on a CPU.
        return DEFAULT_MODEL if device == "cuda" and is_installed(DEFAULT_MODEL) else STARTER
    [(name, _)] = drafters.most_common(1)
    if is_installed(name) or name in CATALOGUE or name in kept_model_names(project):
        return model_in_project(project, name)
    raise UsageError(
        f"The cases were drafted by {name}, which is not installed here; set the project's current model first."
    )


def _readable(cases: list[LabelledCase], progress: Progress) -> tuple[list[LabelledCase], dict[str, str]]:
    """With the digest of each, by its name."""
    readable, digests = [], {}
    for labelled in cases:
        progress.update(f"Checking {labelled.case.name}")
        if pinned := pin_or_report(labelled.case, labelled.revision.number, progress):
            digests[labelled.case.name] = _digest(labelled, pinned)
            readable.append(labelled)
    if not readable:
        raise AbdomenCTError("No training case can be read; fix the errors above.")
    return readable, digests


def _digest(labelled: LabelledCase, pinned: PinnedCase) -> str:
    """Of all that a network would see. An approval changes none of it."""
    identity = [*pinned.identity, *labelled.revision.annotated_organs]
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:16]


def _mixed_in(earlier: list[LabelledCase], new_count: int, attempt_number: int) -> list[LabelledCase]:
    """A random sample, and another in each improvement."""

    def lot(labelled: LabelledCase) -> bytes:
        return hashlib.sha256(f"{attempt_number} {labelled.case.scan_fingerprint()}".encode()).digest()

    return sorted(earlier, key=lot)[: max(_FEWEST_EARLIER, _EARLIER_PER_NEW * new_count)]
