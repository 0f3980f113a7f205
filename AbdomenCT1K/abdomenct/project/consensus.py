"""Fusing a case's readings into a draft for a senior reader."""

from dataclasses import dataclass, field, replace

from abdomenct.core.errors import AbdomenCTError, UsageError, describe
from abdomenct.core.files.atomic import check_still_there
from abdomenct.core.files.names import some_of
from abdomenct.core.label_fusion import FEWEST_FOR_STAPLE, RatersLabels, fuse_labels
from abdomenct.core.progress import keeps_warnings
from abdomenct.core.request import called_with
from abdomenct.core.scheme import LabelScheme, is_sparse
from abdomenct.core.volume import Volume
from abdomenct.project.history import OvertakenError
from abdomenct.project.origins import OrganOrigin, Origin, labelled_organs, share_of_model
from abdomenct.project.project import Case, Outcome, current_person, included_cases, open_project
from abdomenct.project.rater_requests import CONSENSUS_METHODS, ConsensusRequest
from abdomenct.project.readings import Reading, Readings, consensus_in
from abdomenct.project.revisions import Revision, State
from abdomenct.project.untouched import add_to_labels, why_busy

TIE_RULE = (
    "Where the votes tie, as they do wherever two raters differ, a voxel takes the label whose undisputed part is "
    "nearest. So the outline runs midway between the raters', and what only one of two drew apart from the rest is "
    "left out."
)


@dataclass(frozen=True)
class Consensus(Outcome):
    waiting: list[str] = field(default_factory=list)  # They have fewer than two readings, or an unfinished one.
    kept: list[str] = field(default_factory=list)  # A new consensus would cover someone's work.


@keeps_warnings
@called_with(ConsensusRequest)
def make_consensus(request: ConsensusRequest) -> Consensus:
    """For each case whose raters have all finished, unless it has a consensus of these very readings."""
    if request.method not in CONSENSUS_METHODS:
        raise UsageError(f"'{request.method}' is no way to make a consensus; choose {' or '.join(CONSENSUS_METHODS)}.")
    progress, done = request.progress, Consensus()
    named = open_project(request.folder).named_cases(request.cases)
    cases = included_cases([case for case in named if case.has_readings], progress)
    if not cases:
        which = "None of these cases has" if request.cases else f"{request.folder} has no case with"
        raise UsageError(f"{which} several raters; see 'abdomenct project assign --blind' and 'add --rater'.")
    awaited, too_few = list[str](), list[str]()
    for index, case in enumerate(cases):
        progress.update(f"Making the consensus of {case.name}", index / len(cases))
        check_still_there(case.folder)
        try:
            revisions, readings = case.history.all(), Readings.of(case)
            if damaged := next((state.damage for state in readings.active if state.damage), ""):
                raise AbdomenCTError(damaged)
            if not readings.are_complete:
                done.waiting.append(case.name)
                awaited.append(f"{case.name} ({', '.join(readings.awaited) or 'a second rater'})")
            elif _store_consensus(case, revisions, readings, request):
                done.cases.append(case.name)
                too_few += [case.name] * (request.method == "staple" and len(readings.active) < FEWEST_FOR_STAPLE)
        except OvertakenError as error:
            progress.warn(str(error))
            done.kept.append(case.name)
        except AbdomenCTError as error:
            progress.error(f"{case.name}: {describe(error)}", case=case.name)
            done.failed.append(case.name)
    if awaited:
        progress.warn(f"These cases get no consensus yet, since they await a reading: {some_of(awaited)}.")
    if too_few:
        progress.warn(f"STAPLE cannot tell which of two raters is better, so these got a vote: {some_of(too_few)}.")
    return done


def read_raters_labels(reading: Reading, number: int, scan: Volume) -> RatersLabels:
    labels = reading.labels_on(scan, number)
    if is_sparse(labels.voxels_kji):
        raise AbdomenCTError(
            f"{reading.history.folder_of(number)} has voxels that are not annotated; have its rater complete it."
        )
    return RatersLabels(labels.voxels_kji, reading.history.revision(number).annotated_organs)


def _store_consensus(case: Case, revisions: list[Revision], readings: Readings, request: ConsensusRequest) -> bool:
    """Whether there was a new one to make."""
    staple = request.method == "staple" and len(readings.active) >= FEWEST_FOR_STAPLE
    comment = f"{'STAPLE' if staple else 'Majority vote'} of {', '.join(readings.names)}."
    earlier, work = consensus_in(revisions), _work_at_stake(revisions, readings)
    is_current = earlier and not readings.is_stale(earlier)
    if earlier and is_current and (not request.replace if work else earlier.comment == comment):
        return False
    if work and not request.replace:
        whose = "imported labels" if work.from_file else f"labels by {work.author}"
        stale = ", though a reading has changed since their consensus" if earlier else ""
        raise OvertakenError(
            f"{case.name} keeps its {work.state} {whose}{stale}; give --replace to put a new consensus after them."
        )
    if not request.replace and (reason := why_busy(case)):
        raise OvertakenError(f"{case.name} keeps its labels, since {reason}; try again later, or give --replace.")
    scan = case.read_scan_to_show()
    upright = scan.reoriented("RAS")  # So that the file's voxel order decides no tie.
    read = {state.reading: state.latest for state in readings.active if state.latest}
    raters = [read_raters_labels(reading, latest.number, upright) for reading, latest in read.items()]
    labels = fuse_labels(upright, raters, case.project.scheme, staple).aligned_to(scan)
    annotated = _settled_organs(labels, raters, case.project.scheme)
    origins = {
        name: _origin([latest.origin_of(name) for latest in read.values() if name in latest.annotated_organs])
        for name in labelled_organs(annotated, labels, case.project.scheme)
    }
    author, parent = request.person or current_person(), revisions[-1].number if revisions else 0
    draft = Revision(author, State.DRAFTED, Origin.CONSENSUS, annotated, parent, comment=comment)
    draft = replace(draft.with_origins(origins) if origins else draft, consensus_of=readings.numbers)
    case.history.save_if_current(draft, labels) if request.replace else add_to_labels(case, draft, labels)
    return True


def _work_at_stake(revisions: list[Revision], readings: Readings) -> Revision | None:
    """The newest labels that are no draft, unless they are a reading too and not approved."""
    fused = max((revision.number for revision in revisions if revision.consensus_of), default=0)
    work = [revision for revision in revisions if revision.number > fused and revision.state != State.DRAFTED]
    is_a_reading = work and any(state.rater.adopted == work[-1].number for state in readings.all)
    return work[-1] if work and (work[-1].state == State.APPROVED or not is_a_reading) else None


def _settled_organs(labels: Volume, raters: list[RatersLabels], scheme: LabelScheme) -> list[str]:
    """An organ that the vote left empty is absent only if nobody drew any of it. Otherwise the senior is asked."""
    return [
        organ.name
        for organ in scheme.classes
        if any(organ.name in rater.annotated for rater in raters)
        and (
            scheme.mask_of(organ, labels.voxels_kji).any()
            or not any(scheme.mask_of(organ, rater.labels_kji).any() for rater in raters)
        )
    ]


def _origin(origins: list[OrganOrigin]) -> OrganOrigin:
    """A draft that every rater left untouched is still the model's."""
    most = max(origins, key=share_of_model, default=OrganOrigin(Origin.CONSENSUS))
    is_models = all(own.origin == Origin.MODEL for own in (most, *origins))
    return OrganOrigin(Origin.MODEL if is_models else Origin.CONSENSUS, most.model, most.model_fingerprint)
