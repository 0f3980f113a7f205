"""A folder holds one run's results, whatever befalls the next run."""

import itertools
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from abdomenct.core.files import swapping
from abdomenct.core.files.results_folder import ResultsFolder


def results(folder):
    return ResultsFolder(folder / "record.json", "abcd", overwrite=False)


def write(folder, names, text):
    results(folder).check(names)
    results(folder).write(dict.fromkeys(names, text), {})


def held(folder):
    return {path.name: path.read_text() for path in folder.iterdir() if path.name in "abcd"}


def before_each_move(patch, act):
    for method in ("rename", "replace"):
        patch.setattr(Path, method, lambda path, target: act() or os.replace(path, target) or Path(target))  # noqa: PTH105


OLD, NEW = dict.fromkeys("abc", "old"), dict.fromkeys("abd", "new")


def test_a_failure_at_any_move_leaves_one_runs_files_whole(tmp_path, monkeypatch):
    outcomes = []
    for failing in range(16):
        write(folder := tmp_path / str(failing), OLD, "old")
        moves = itertools.count()

        def fail(moves=moves, failing=failing):
            if next(moves) == failing:
                raise KeyboardInterrupt

        with monkeypatch.context() as patch:
            before_each_move(patch, fail)
            try:
                results(folder).write(NEW, {})
            except KeyboardInterrupt:
                outcomes.append(held(folder))
    assert outcomes == [OLD] * 13 + [NEW]  # The last move only clears up.


def test_a_kill_at_any_move_mixes_nothing_and_the_next_run_restores_the_rest(tmp_path, monkeypatch):
    monkeypatch.setattr(swapping, "_DEAD_AFTER_S", 0.01)
    write(folder := tmp_path / "out", OLD, "old")
    killed = []
    with monkeypatch.context() as patch:
        before_each_move(patch, lambda: killed.append(shutil.copytree(folder, tmp_path / str(len(killed)))))
        results(folder).write(NEW, {})
    for copy in killed:
        assert len(set(held(copy).values())) <= 1
        results(copy).check(NEW)
    assert [held(copy) for copy in killed] == [OLD] * 13 + [NEW]


def test_runs_at_the_same_time_leave_the_files_of_one(tmp_path):
    runs = {"1": "abc", "2": "abd", "3": "a", "4": "bcd"}
    for _ in range(5):
        with ThreadPoolExecutor(len(runs)) as pool:
            list(pool.map(lambda text: write(tmp_path, runs[text], text), runs))
        assert held(tmp_path) in [dict.fromkeys(names, text) for text, names in runs.items()]
        assert {path.name for path in tmp_path.iterdir()} == {*held(tmp_path), "record.json"}


def test_a_file_that_was_edited_during_the_run_is_kept(tmp_path):
    write(tmp_path, OLD, "old")
    results(tmp_path).check(NEW)
    (tmp_path / "c").write_text("mine")
    with pytest.raises(Exception, match="was edited"):
        results(tmp_path).write(NEW, {})
    assert held(tmp_path) == OLD | {"c": "mine"}
