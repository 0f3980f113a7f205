"""Each finished case's correction time, and the DSC of the draft that the person started from."""

import csv
from dataclasses import replace

import numpy as np
import pytest

import abdomenct
from abdomenct.core.progress import NO_LISTENER
from abdomenct.improving.effort import case_efforts, model_changes
from abdomenct.project.revisions import Origin, Revision, State
from abdomenct.project.untouched import replace_draft
from support.noise import noise_scan
from support.projects import edit, small_project


def liver(slices):
    labels_kji = np.zeros(noise_scan().voxels_kji.shape, np.uint8)
    labels_kji[:slices] = 1
    return noise_scan().with_voxels(labels_kji)


def draft(model):
    return Revision("ann", State.DRAFTED, Origin.MODEL, ["liver"], model=model, model_fingerprint=model)


def work(author, parent, state, seconds, hour, model=""):
    fields = {"model": model, "model_fingerprint": model, "time": f"2027-01-01T{hour:02d}:00:00+00:00"}
    return edit(author, parent, state, seconds_spent=seconds, **fields)


@pytest.fixture
def project(tmp_path):
    project = small_project(tmp_path, "i", "abcde")
    a, b, c, d, e, imported = (case.history for case in project.cases())
    for history in (a, b, c, e):
        history.save(draft("old"), liver(2))
    for name in "ab":
        replace_draft(project.case(name), draft("new"), liver(3), 1)
    a.save(work("ann", 2, State.SUBMITTED, 30, 12, "new"), liver(4))
    b.save(work("ann", 1, State.SUBMITTED, 90, 10, "old"), liver(4))  # She had the old draft on her screen.
    c.save(work("ann", 1, State.SUBMITTED, 100, 9, "old"), liver(3))
    c.save(work("bob", 2, State.SENT_BACK, 500, 13, "old"), liver(3))
    c.save(work("ann", 3, State.SUBMITTED, 20, 14, "old"), liver(6))
    d.save(work("ann", 0, State.SUBMITTED, 600, 11), liver(4))
    e.save(work("ann", 1, State.IN_PROGRESS, 10, 8, "old"), liver(4))
    imported.save(replace(work("bob", 1, State.APPROVED, 5, 7), origin=Origin.IMPORTED), liver(4))
    return project


def test_the_cases_come_in_the_order_of_finishing_each_with_the_draft_that_it_began_as(project):
    for _ in ("read", "remembered"):
        efforts = case_efforts(project, NO_LISTENER)
        assert [(it.case, it.seconds, it.model, it.dsc) for it in efforts] == [
            ("c", 120, "old", pytest.approx(2 * 2 / 8)),
            ("b", 90, "old", pytest.approx(2 * 2 / 6)),
            ("d", 600, "", None),
            ("a", 30, "new", pytest.approx(2 * 3 / 7)),
        ]
    assert model_changes(efforts) == [0, 3]


def test_a_draft_that_was_made_in_the_open_case_and_lost_is_not_taken_for_the_stored_one(project):
    project.case("e").history.save(edit("ann", 2, State.SUBMITTED, model="other"), liver(5))
    last = case_efforts(project, NO_LISTENER)[-1]
    assert (last.case, last.model, last.dsc) == ("e", "other", None)


def test_the_shell_writes_a_picture_or_a_table(run, project, tmp_path):
    assert run("project", "chart", project.folder, "-o", tmp_path / "chart.svg")[0] == 0
    assert all(f"<!--  {model}  -->" in (tmp_path / "chart.svg").read_text() for model in ("old", "new"))
    abdomenct.chart_project(project.folder, tmp_path / "chart.csv")
    rows = list(csv.DictReader((tmp_path / "chart.csv").read_text().splitlines()))
    assert [(row["case"], row["dsc liver"]) for row in rows] == [
        ("c", "0.5"),
        ("b", "0.6667"),
        ("d", ""),
        ("a", "0.8571"),
    ]
    assert run("project", "chart", project.folder, "-o", project.folder / "project.json")[0] == 2
    assert run("project", "chart", small_project(tmp_path / "new").folder, "-o", tmp_path / "none.png")[0] == 2
