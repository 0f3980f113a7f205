"""Which patients validate a training, and so must not take part in it. Slicer's process may import this."""

from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from abdomenct.core.errors import AbdomenCTError, UsageError, describe
from abdomenct.core.files.names import some_of
from abdomenct.core.files.records import parse_record, read_record
from abdomenct.core.patients.grouping import Patients
from abdomenct.core.progress import MUTED, NO_LISTENER, Progress
from abdomenct.core.splits import split_name
from abdomenct.project.patients import cases_with_scans, patients_of
from abdomenct.project.pinned import PinnedCase, pin
from abdomenct.project.project import Case, Project, included_cases, whole_cases
from abdomenct.project.training_cases import LabelledCase, is_held_out, labelled_cases, split_of

HELD_OUT_FILE = "held-out.json"
ALL_CASES = "all"  # In place of a split's name.
_FORMAT_VERSION = 1
_VALIDATION_SPLITS = ("validation", "tuning", "dev")
_FEWEST_TO_SPARE, _ONE_IN, _MOST_SPARED = 8, 4, 20
_TOO_FEW_TO_KEEP = 3  # With no more patients than this, one that was held out before trains all the same.


@dataclass(frozen=True)
class Wishes:
    split: str | None = None  # To validate on, in place of the validation split.
    count: int | None = None  # Of the patients to spare from training, in place of the usual number.
    at_least: int = 0  # Spared even from a small project or a training split, while as many new patients remain.
    begun_with: Collection[str] | None = None  # The fingerprints of a stopped training's scans.

    def __post_init__(self) -> None:
        if self.count is not None and self.count < 0:
            raise UsageError(f"{self.count} is not a number of patients to hold out; give 0 or more.")
        if self.split and self.count:
            raise UsageError("A training is validated on a split or on patients held out of it; give only one option.")


_USUAL = Wishes()


@dataclass(frozen=True)
class HeldOut:
    project: Project
    patients: Patients
    wishes: Wishes
    cases: tuple[Case, ...] = ()  # Every case of the held-out patients. None may train.
    scored: tuple[LabelledCase, ...] = ()  # Those with finished labels, of patients who are new to the old model.
    split: str = ""  # Empty if they are spared from the cases that could train.
    why_none: str = ""  # Why none is scored, and the remedy.

    @cached_property
    def names(self) -> set[str]:
        return {case.name for case in self.cases}

    def training_cases(self, candidates: Sequence[Case]) -> list[Case]:
        """A stopped training keeps the cases that it began with."""
        if begun := cases_with_scans(list(candidates), self.wishes.begun_with or ()):
            return [case for case in candidates if case.name in begun]
        return [case for case in candidates if case.name not in self.names]

    def patient_of(self, case_name: str) -> str:
        return self.patients.group_of[case_name][0]

    def remember(self) -> None:
        """Later trainings then hold the same patients out."""
        earlier = held_out_before(self.project)
        if not self.split and self.wishes.begun_with is None and (new := sorted(self.names - set(earlier))):
            content = {"format_version": _FORMAT_VERSION, "cases": earlier + new}
            self.project.write_cache(self.project.folder / HELD_OUT_FILE, content)

    def show(self, progress: Progress) -> None:
        if self.cases and not self.split:
            remedy = "--hold-out 0 trains on all" if self.wishes.begun_with is None else "it began without them"
            progress.warn(f"The patients of {some_of(sorted(self.names))} are held out of the training; {remedy}.")
        if not self.scored:
            progress.result(f"The model is not validated: {self.why_none}.", validated=False)


def cases_of_training_patients(project: Project, training_scans: Collection[str], patients: Patients) -> set[str]:
    """The names of every case of those ``patients`` who trained a model, given its ``record.training_scans``."""
    trained = cases_with_scans([case for case in project.cases() if case.name in patients.keys], training_scans)
    return {name for case in trained for name in patients.group_of[case]}


def choose_held_out(
    project: Project,
    candidates: Sequence[Case],
    seen_scans: Collection[str] = (),
    wishes: Wishes = _USUAL,
    progress: Progress = NO_LISTENER,
) -> HeldOut:
    """``candidates`` are the cases that could train, and ``seen_scans`` trained the old model. Nothing is written."""
    split, count, at_least, begun_with = wishes.split, wishes.count, wishes.at_least, wishes.begun_with
    cases = project.cases()
    wanted = [split_name(split)] if split else () if count else _VALIDATION_SPLITS
    in_split = [case for case in cases if split_of(case) in wanted]
    if split and not (in_split and is_held_out(in_split[0])):
        known = ", ".join(sorted({split_of(case) for case in cases if is_held_out(case)}))
        remedy = f"choose from {known}" if known else "give --hold-out N in its place"
        raise UsageError(f"{project.folder} has no held-out split '{split}' to validate on; {remedy}.")
    patients = patients_of(project, {case.name for case in (*candidates, *in_split)}, progress)
    seen = cases_of_training_patients(project, seen_scans, patients)
    if in_split:
        held_out = _of_split(HeldOut(project, patients, wishes), in_split, seen, progress)
        if held_out.scored or split or not at_least:
            return held_out

    remembered = held_out_before(project)
    groups = _groups(candidates, patients, remembered)
    fresh = [group for group in groups if group[0].name not in seen]
    if begun_with is not None:
        trained = cases_of_training_patients(project, begun_with, patients)
        chosen = _spare([group for group in fresh if group[0].name not in trained], groups, count or _MOST_SPARED)
        why_none = "the training began with no patient held out; score the model with 'abdomenct evaluate'"
    elif count is not None:
        chosen, why_none = _spare(fresh, groups, count), "--hold-out 0 trains on every patient"
        if len(chosen) < count:
            raise UsageError(
                f"{project.folder} can hold out only {len(chosen)} of its {len(groups)} patients, since the others "
                "trained the old model or are needed for training; give a smaller --hold-out."
            )
    else:
        earlier = sum(not set(patients.group_of[group[0].name]).isdisjoint(remembered) for group in fresh)
        usual = _usual_count(len(groups), earlier, len(fresh) - earlier, at_least, any(map(split_of, cases)))
        chosen = _spare(fresh, groups, usual)
        why_none = _why_none_is_spared(cases, len(groups), len(fresh))
    names = {name for group in chosen for name in patients.group_of[group[0].name]}
    scored = scorable_cases([case for group in chosen for case in group], progress)
    why_none = "no held-out case has finished labels; submit some" if chosen else why_none
    return HeldOut(project, patients, wishes, tuple(case for case in cases if case.name in names), scored, "", why_none)


def _of_split(empty: HeldOut, cases: list[Case], seen: set[str], progress: Progress) -> HeldOut:
    names = {name for case in cases for name in empty.patients.group_of[case.name]}
    usable = whole_cases(included_cases(cases, MUTED), MUTED)  # Choosing the training cases names the others.
    if known := [labelled.case.name for labelled in labelled_cases(usable) if labelled.case.name in seen]:
        progress.warn(f"The patients of {some_of(known)} trained an earlier model, so they do not validate this one.")
    scored, split = scorable_cases([case for case in usable if case.name not in seen], progress), split_of(cases[0])
    why_none = f"the {split} split has no finished case{' of a new patient' if known else ''}; submit or add some"
    kept_out = tuple(case for case in empty.project.cases() if case.name in names)
    return replace(empty, cases=kept_out, scored=scored, split=split, why_none=why_none)


def _groups(candidates: Sequence[Case], patients: Patients, remembered: list[str]) -> list[list[Case]]:
    """Each patient's candidates: first those held out before, then the labelled, in an order that no name decides."""
    by_name, scans, place = {}, {}, {name: index for index, name in enumerate(remembered)}
    for case in candidates:
        with suppress(AbdomenCTError, OSError):  # The training reports an unreadable scan, and leaves it out.
            scans[case.name], by_name[case.name] = case.scan_fingerprint(), case

    def rank(group: list[Case]) -> tuple[int, bool, str]:
        earliest = min(place.get(name, len(remembered)) for name in patients.group_of[group[0].name])
        return earliest, not labelled_cases(group), min(scans[case.name] for case in group)

    groups = ([by_name[name] for name in names if name in by_name] for names in patients.groups)
    return sorted(filter(None, groups), key=rank)


def _usual_count(total: int, earlier: int, newcomers: int, at_least: int, has_split: bool) -> int:
    """At most half of the newcomers are added to those held out before: the training is there to learn from them."""
    kept = min(earlier, total // 2 if total > _TOO_FEW_TO_KEEP else at_least)
    share = min(total // _ONE_IN, _MOST_SPARED) if total >= _FEWEST_TO_SPARE and not has_split else 0
    return max(kept, min(max(share, at_least), kept + newcomers // 2))


def _spare(fresh: list[list[Case]], groups: list[list[Case]], count: int) -> list[list[Case]]:
    """The first ``count``, but never the last patient who could teach an organ."""

    def organs(group: list[Case]) -> set[str]:
        return {name for labelled in labelled_cases(group) for name in labelled.revision.annotated_organs}

    teachers, chosen = Counter(name for group in groups for name in organs(group)), list[list[Case]]()
    for group in fresh:
        if len(chosen) < min(count, len(groups) - 1) and all(teachers[name] > 1 for name in organs(group)):
            teachers.subtract(organs(group))
            chosen.append(group)
    return chosen


def _why_none_is_spared(cases: list[Case], total: int, fresh: int) -> str:
    if other := min((split_of(case) for case in cases if is_held_out(case)), default=""):
        return (
            f"the project has no validation split, and its {other} split is not used unasked; add one, or give "
            f"--hold-out N or --validation-split {other}"
        )
    if any(map(split_of, cases)):
        return "the project has no validation split; add one, or give --hold-out N"
    if total < _FEWEST_TO_SPARE:
        return (
            f"a project with fewer than {_FEWEST_TO_SPARE} labelled patients trains on all of them, and this one has "
            f"{total}; label more, or give --hold-out N"
        )
    return f"{total - fresh} of the {total} patients trained the old model, and none can be spared; label new ones"


def scorable_cases(cases: list[Case], progress: Progress) -> tuple[LabelledCase, ...]:
    """Those with finished labels. A fault shows now, and not once a network has run."""
    return tuple(
        labelled
        for labelled in labelled_cases(cases)
        if pin_or_report(labelled.case, labelled.revision.number, progress) and labelled.revision.annotated_organs
    )


def pin_or_report(case: Case, revision: int, progress: Progress) -> PinnedCase | None:
    """None for a case that cannot be read, which is reported as left out."""
    try:
        return pin(case, revision)
    except (AbdomenCTError, OSError) as error:
        progress.error(f"{case.name} is left out. {describe(error)}", case=case.name)
        return None


def split_choices(project: Project) -> list[str]:
    """The splits that models can be scored on, the likeliest first."""
    splits = {split_of(case) for case in project.cases()} - {"", "unlabelled"}
    ordered = sorted(splits, key=lambda split: (split not in _VALIDATION_SPLITS, split == "train", split))
    return [*["held-out"] * bool(held_out_before(project)), *ordered, ALL_CASES]


def held_out_before(project: Project) -> list[str]:
    """The cases that trainings have spared for validation."""
    if not (path := project.folder / HELD_OUT_FILE).exists():
        return []
    return parse_record(list[str], read_record(path, _FORMAT_VERSION).get("cases"), path)
