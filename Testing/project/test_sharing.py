"""Several people, and crashes, on one project."""

import multiprocessing
import os
import random
import shutil
import sys
import time
from contextlib import suppress

import numpy as np
import pytest

from abdomenct import Progress, Source, add_cases, open_project, project_status
from abdomenct.project import claims
from abdomenct.project.claims import ClaimedError
from abdomenct.project.history import OvertakenError
from abdomenct.project.pinned import pin
from abdomenct.project.revisions import Origin, Revision, State
from support.noise import noise_labels, noise_scan
from support.projects import ORGANS, edit, small_project

SCAN = noise_scan()
needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="starts its many processes by forking")


@pytest.fixture
def project(tmp_path):
    return small_project(tmp_path)


def in_a_process(function, *arguments):
    process = multiprocessing.get_context("fork").Process(target=function, args=arguments)
    process.start()
    return process


def save_and_acknowledge(folder, person, first_seed, count, receipts):
    history = open_project(folder).case("c").history
    for seed in range(first_seed, first_seed + count):
        parent = max(history.numbers(), default=0)
        stored = history.save(edit(person, parent, comment=str(seed)), noise_labels(SCAN, seed))
        with receipts.open("a") as file:
            file.write(f"{stored.number} {seed}\n")


def assert_all_whole(history, receipts):
    """Returns how many saves were acknowledged."""
    seed_of = {revision.number: int(revision.comment) for revision in history.all()}
    acknowledged = [tuple(map(int, line.split())) for line in receipts.read_text().splitlines()]
    assert list(seed_of) == list(range(1, len(seed_of) + 1))
    assert set(acknowledged) <= seed_of.items()
    for number, seed in seed_of.items():
        assert np.array_equal(history.labels(number).voxels_kji, noise_labels(SCAN, seed).voxels_kji)
    return len(acknowledged)


@needs_fork
def test_a_hundred_kills_during_saves_lose_no_acknowledged_revision(project, tmp_path):
    receipts, moments = tmp_path / "receipts", random.Random(0)
    receipts.touch()
    for kill in range(100):
        size = receipts.stat().st_size
        process = in_a_process(save_and_acknowledge, project.folder, "ann", kill * 1000, 1000, receipts)
        while receipts.stat().st_size == size and process.is_alive():
            time.sleep(0.001)
        time.sleep(moments.uniform(0, 0.02))
        process.kill()
        process.join()
    history = project.case("c").history
    assert assert_all_whole(history, receipts) >= 100
    assert len(list(history.folder.glob(".partial-*"))) > 20  # So the kills did fall inside saves.


@needs_fork
def test_eight_processes_on_one_case_lose_nothing(project, tmp_path):
    receipts = tmp_path / "receipts"
    for process in [
        in_a_process(save_and_acknowledge, project.folder, f"p{n}", n * 100, 20, receipts) for n in range(8)
    ]:
        process.join()
    history = project.case("c").history
    assert assert_all_whole(history, receipts) == 160
    assert all(
        saved.collided_with == (saved.number - 1 if saved.parent < saved.number - 1 else 0) for saved in history.all()
    )


@needs_fork
def test_of_eight_processes_only_one_takes_over_a_dead_claim(project, tmp_path):
    os.utime(project.case("a").claim("gone").path, (0, 0))
    barrier = multiprocessing.get_context("fork").Barrier(8)

    def claim(person):
        barrier.wait()
        with suppress(ClaimedError):
            project.case("a").claim(person)
            (tmp_path / f"won {person}").touch()

    for process in [in_a_process(claim, f"p{number}") for number in range(8)]:
        process.join()
    assert [path.name for path in tmp_path.glob("won *")] == [f"won {project.case('a').claimed_by}"]


def test_a_claim_holds_until_it_is_released_or_expires(project):
    case = project.case("a")
    first = case.claim("ann")
    with pytest.raises(ClaimedError, match="ann has a open"):
        case.claim("bob")
    first.release()
    second = case.claim("bob")
    os.utime(second.path, (0, time.time() - claims.EXPIRY_S + 30))
    assert (second.renew(), case.claimed_by) == (True, "bob")
    os.utime(second.path, (0, time.time() - claims.EXPIRY_S - 1))
    case.claim("ann")
    second.release()
    assert (second.renew(), case.claimed_by) == (False, "ann")


def test_a_wrong_clock_takes_no_live_claim(project, monkeypatch):
    project.case("a").claim("ann")
    monkeypatch.setattr(claims.time, "time", lambda: 4e9)
    with pytest.raises(ClaimedError):
        project.case("a").claim("bob")


def test_colliding_saves_are_both_kept_and_the_second_is_marked(project):
    history = project.case("a").history
    first = history.save(edit("ann", 1, State.SUBMITTED), noise_labels(SCAN, 1))
    second = history.save(edit("bob", 1, State.APPROVED), noise_labels(SCAN, 2))
    assert (first.collided_with, second.collided_with, second.state) == (0, 2, State.IN_PROGRESS)
    assert np.array_equal(history.labels(2).voxels_kji, noise_labels(SCAN, 1).voxels_kji)
    assert project_status(project.folder).collisions == ["a"]


def test_no_verdict_or_draft_lands_on_unseen_work(project):
    history = project.case("a").history
    history.save(edit("ann", 1), noise_labels(SCAN))
    with pytest.raises(OvertakenError, match="ann"):
        history.save_if_current(edit("bob", 1, State.APPROVED), noise_labels(SCAN))
    with pytest.raises(OvertakenError):
        history.save_if_current(Revision("bob", State.DRAFTED, Origin.MODEL, ORGANS), noise_labels(SCAN))
    assert history.numbers() == [1, 2]


def test_a_models_draft_stays_a_models_when_restored(run, project):
    history = project.case("c").history
    history.save_if_current(Revision("ann", State.DRAFTED, Origin.MODEL, ORGANS, model="starter"), noise_labels(SCAN))
    history.save(edit("ann", 1, seconds_spent=1800), noise_labels(SCAN, 5))
    restored = history.restore(1, 2, "bob")
    assert (restored.state, restored.origin, restored.model) == (State.DRAFTED, Origin.MODEL, "starter")
    assert np.array_equal(history.labels(3).voxels_kji, noise_labels(SCAN).voxels_kji)
    out = run("project", "status", project.folder)[1]
    assert "ann: 1 drafted; 0.5 h" in out
    assert "submitted        2" in out


def test_a_vanished_share_fails_the_save_and_is_not_rebuilt(project):
    history = project.case("a").history
    shutil.rmtree(project.folder)
    with pytest.raises(FileNotFoundError):
        history.save(edit("ann", 1), noise_labels(SCAN))
    assert not project.folder.exists()


def test_a_share_that_vanishes_while_scans_are_read_or_added_is_not_rebuilt(project, tmp_path):
    case = project.case("a")
    assert case.scan_path.is_file()

    def vanish(event):
        if event.message == "Adding b":
            shutil.rmtree(project.folder)

    with pytest.raises(FileNotFoundError):
        add_cases(project.folder, Source(tmp_path / "images"), Progress(vanish))
    pin(case)  # It caches the scan's checksums if it can.
    assert not project.folder.exists()
