"""Files are read and written while the network runs."""

import threading
from functools import partial

import pytest

from abdomenct import Progress
from abdomenct.core.devices import thread_limit
from abdomenct.inference.prefetch import run_overlapped


@pytest.fixture(autouse=True)
def without_a_thread_limit(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)


def test_the_last_case_is_written_and_the_next_read_while_the_network_runs():
    read, written = ([threading.Event() for _ in range(3)] for _ in range(2))
    heard = []

    def case(index, progress):
        read[index].set()
        yield 1
        if index == 1:
            assert written[0].wait(60)
            assert read[2].wait(60)
        yield 0
        progress.warn(f"warning {index}")
        written[index].set()
        return index

    def hear(what):
        assert threading.current_thread() is threading.main_thread()
        heard.append(getattr(what, "message", what))

    assert run_overlapped([partial(case, index) for index in range(3)], hear, Progress(hear)) == [0, 1, 2]
    assert heard == ["warning 0", 0, "warning 1", 1, "warning 2", 2]


@pytest.mark.parametrize(("threads", "scan_bytes"), [("1", 1), ("8", 512 * 512 * 1500 * 2)])
def test_one_thread_or_a_large_scan_is_one_case_at_a_time(monkeypatch, threads, scan_bytes):
    monkeypatch.setenv("OMP_NUM_THREADS", threads)
    steps = []

    def case(name, _progress):
        for _ in range(3):
            steps.append((name, threading.current_thread()))
            yield scan_bytes

    run_overlapped([partial(case, name) for name in "ab"], lambda _: None, Progress())
    assert steps == [(name, threading.main_thread()) for name in "aaabbb"]


def test_stopping_lets_the_file_in_hand_be_written_and_starts_no_other():
    writing, written = threading.Event(), []

    def case(index, _progress):
        yield 1
        if index == 1:
            assert writing.wait(60)
            raise KeyboardInterrupt
        yield 0
        writing.set()
        written.append(index)

    with pytest.raises(KeyboardInterrupt):
        run_overlapped([partial(case, index) for index in range(4)], lambda _: None, Progress())
    assert written == [0]


@pytest.mark.parametrize(("setting", "limit"), [("1", 1), (" 4,2", 4), ("", None), ("0", None), ("all", None)])
def test_the_thread_limit_is_openmps(monkeypatch, setting, limit):
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    assert thread_limit() == limit


def test_a_large_scan_waits_for_the_case_before_it_to_be_reported():
    steps = []

    def case(name, scan_bytes, _progress):
        yield scan_bytes
        steps.append(f"network {name}")
        yield 0
        return name

    run_overlapped([partial(case, "a", 1), partial(case, "b", 10**9), partial(case, "c", 1)], steps.append, Progress())
    assert steps == ["network a", "a", "network b", "b", "network c", "c"]


def test_a_report_that_fails_is_not_blamed_on_the_running_case():
    read, blamed = threading.Event(), []

    def case(index, progress):
        try:
            if index == 2:
                read.set()  # The same thread has written case 0 by now.
            yield 1
            if index == 1:
                assert read.wait(60)
                progress.update("Segmenting")
            yield 0
        except OSError:
            blamed.append(index)
        return index

    def report(index):
        if index == 0:
            raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        run_overlapped([partial(case, index) for index in range(3)], report, Progress())
    assert not blamed


def test_a_warning_waits_for_the_result_of_the_case_before():
    warned, heard = threading.Event(), []

    def case(index, progress):
        yield 1
        if index == 1:
            progress.warn("of 1")
            warned.set()
        yield 0
        assert warned.wait(60)
        return index

    run_overlapped([partial(case, 0), partial(case, 1)], heard.append, Progress(lambda it: heard.append(it.message)))
    assert heard == [0, "of 1", 1]
