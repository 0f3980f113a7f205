"""Making damaged cases whole again, from what is left of them. Nothing is deleted."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from abdomenct.core.errors import AbdomenCTError, describe
from abdomenct.core.files import read_labels
from abdomenct.core.files.cases import volume_ending
from abdomenct.core.progress import NO_LISTENER, Progress, keeps_warnings
from abdomenct.core.renaming import rename
from abdomenct.core.volume import GeometryError, Volume
from abdomenct.project.damage import CASE_FILE, READING_FILE, READINGS, SET_ASIDE, reading_keys, stray_readings
from abdomenct.project.history import scheme_of_revision
from abdomenct.project.project import Case, Outcome, current_person, open_project
from abdomenct.project.readings import Readings, ReadingState
from abdomenct.project.revisions import Origin, Revision, State
from abdomenct.project.team_records import Exclusion, kind_of_file, write_team_record


@keeps_warnings
def repair_project(
    folder: Path | str, cases: Sequence[str] | None = None, progress: Progress = NO_LISTENER, person: str = ""
) -> Outcome:
    """Repairs every damaged case, or those among ``cases``. One whose labels are in doubt is left in progress."""
    project, repaired = open_project(folder), Outcome()
    chosen = project.named_cases(cases)
    for index, case in enumerate(chosen):
        progress.update(f"Checking {case.name}", index / len(chosen))
        try:
            if done := _repair_with_readings(case, person or current_person()):
                progress.result(f"{case.name}: {' '.join(done)}", case=case.name)
                repaired.cases.append(case.name)
        except (AbdomenCTError, OSError) as error:
            progress.error(f"{case.name}: {describe(error)}", case=case.name)
            repaired.failed.append(case.name)
    return repaired


def _repair_with_readings(case: Case, person: str) -> list[str]:
    for name in stray_readings(case.folder):  # What is recovered from the copy of a reading is that rater's.
        if key := next((key for key in reading_keys(case.folder) if key in name), ""):
            rename(case.folder / READINGS / name, case.folder / READINGS / key / name)
    done = _repair(case, person)
    for state in Readings.of(case, "voxels").all:
        if state.damage:
            done += [f"In the reading of {state.name}:", *_repair_reading(state, person)]
    return done


def _repair_reading(state: ReadingState, person: str) -> list[str]:
    reading, done = state.reading, []
    if not reading.exists:
        reading.folder.parent.mkdir(exist_ok=True)
        reading.folder.mkdir()
        done.append("It was lost, and starts again from nothing.")
    if any(fault.path == reading.folder / READING_FILE for fault in reading.history.inspect("newest")[1]):
        write_team_record(reading.folder / READING_FILE, state.rater)
        done.append(f"{READING_FILE} is written anew.")
    return done + _repair(reading, person)


def _repair(case: Case, person: str) -> list[str]:
    """Returns what was done. New revisions come first, so that a repair that is stopped hides nothing."""
    history, done = case.history, []
    intact, faults = history.inspect("voxels")
    if not faults:
        return []
    record = case.record  # It raises if nothing says which scan the labels belong to.
    last, newest_number = history.last_number(), intact[-1].number if intact else 0
    places = {history.folder_of(fault.revision) if fault.revision else fault.path: fault.revision for fault in faults}
    # A damaged revision that a whole one follows casts no doubt on the newest labels.
    suspects = [place for place, number in places.items() if not number or number > newest_number]
    suspects = [place for place in suspects if not place.is_relative_to(case.folder / READINGS)]  # They are a rater's.

    for path, labels in _other_labels(case, suspects, intact):
        organs = [name for name, volume_ml in history.scheme.volumes_ml(labels).items() if volume_ml]
        comment = f"Recovered from {path.relative_to(case.folder).as_posix()}"
        revision = Revision(
            person, State.IN_PROGRESS, Origin.IMPORTED, organs, last, comment=comment, collided_with=newest_number
        )
        last = history.save(revision, labels).number
        done.append(f"{comment}: revision {last}, in progress.")
    if intact and not done and any(place.is_relative_to(history.folder) for place in suspects):
        comment = f"Repaired with revision {newest_number}; later work may be lost"
        revision = replace(intact[-1].again(person, last, comment), state=State.IN_PROGRESS)
        last = history.save(revision, history.labels(newest_number)).number
        done.append(f"The labels of revision {newest_number} are now revision {last}, in progress.")
    if any(kind_of_file(place.name) is Exclusion for place in places):  # It must not slip back into training.
        case.records.add(Exclusion("The record of its exclusion was damaged.", author=person))
        done.append("It is excluded, since a record of that was damaged; 'abdomenct project include' takes it back.")

    aside = case.folder / SET_ASIDE / datetime.now(UTC).strftime("%Y%m%d-%H%M%S-%f")
    for place in filter(os.path.lexists, sorted(places)):
        target = aside / place.relative_to(case.folder)
        target.parent.mkdir(parents=True, exist_ok=True)
        rename(place, target)
    if case.folder / CASE_FILE in places:
        case.project.write(case.folder / CASE_FILE, record)
        done.append(f"{CASE_FILE} is restored from its backup.")
    for number in sorted(filter(None, places.values())):
        history.note_lost(number)
        done.append(f"Revision {number} is recorded as lost.")
    return done + ([f"What was damaged or unexpected is now in {aside}."] if aside.exists() else [])


def _other_labels(case: Case, places: list[Path], intact: list[Revision]) -> list[tuple[Path, Volume]]:
    """Whatever in these places reads as labels of the case's scan, and is no revision's."""
    readable = {}
    for file in (file for place in places for file in (place, *sorted(place.rglob("*"))) if file.is_file()):
        # A sync client may have put its remark anywhere in the name, and the reader goes by the ending.
        with tempfile.TemporaryDirectory() as scratch, suppress(AbdomenCTError):
            copy = shutil.copyfile(file, Path(scratch, f"labels{volume_ending(file) or '.nii.gz'}"))
            readable[file] = _labels_in(copy, file.parent, case)
    if not readable:
        return []
    scan, found = case.read_scan_to_show(), []
    known = {case.history.labels(revision.number).fingerprint() for revision in intact}
    for file, labels in readable.items():
        with suppress(GeometryError):
            if (fingerprint := labels.fingerprint()) not in known:
                found.append((file, labels.aligned_to(scan)))
                known.add(fingerprint)
    return found


def _labels_in(path: Path, found_in: Path, case: Case) -> Volume:
    """Without a record beside them that names their scheme, each scheme that has their values must read them alike."""
    schemes, readings = case.project.schemes, {}
    try:
        identifiers = [scheme_of_revision(found_in)]
    except (AbdomenCTError, OSError):
        identifiers = schemes.identifiers
    for conversion in map(schemes.conversion_from, identifiers):
        with suppress(AbdomenCTError, GeometryError):
            labels = case.history.converted(read_labels(path, conversion.old), conversion)
            readings[labels.fingerprint()] = labels
    if len(readings) != 1:
        raise AbdomenCTError(f"Nothing says what the values of {path} mean.")
    return next(iter(readings.values()))
