"""Ending a process when its parent ends, however that happens. The parent holds the other end of standard input."""

import _thread
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

VARIABLE = "ABDOMENCT_LIFELINE"  # Tells the command to watch its standard input.
GRACE_S = 1.5  # To clear away partial files.
NO_WINDOW: int = getattr(subprocess, "CREATE_NO_WINDOW", 0)


@contextmanager
def ending_with_parent(read_input: Callable[[int], object] = lambda pipe: os.read(pipe, 1)) -> Iterator[None]:
    """Interrupts the work as Ctrl-C would, and then kills what is left. The process must lead its own group.

    ``read_input`` gets the pipe's descriptor, on a thread. It must return when the parent closes the pipe, or dies.
    """
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell starts a background command with it ignored.
    # On Windows, loading SciPy or starting Python hangs while a thread reads standard input (CPython issue 78961).
    pipe, unwound = os.dup(0), threading.Event()
    redirect(0, os.devnull, os.O_RDONLY)
    watcher = threading.Thread(target=_watch, args=(partial(read_input, pipe), unwound), daemon=True)
    try:
        watcher.start()
        yield
    except KeyboardInterrupt:
        unwound.set()
        watcher.join(GRACE_S)
        raise


def kill_tree(process_id: int) -> None:
    """Ends a process and what it started, such as nnU-Net's augmentation workers."""
    if sys.platform == "win32":
        command = ["taskkill", "/F", "/T", "/PID", str(process_id)]
        subprocess.run(command, capture_output=True, creationflags=NO_WINDOW, check=False)
    else:
        with suppress(ProcessLookupError, PermissionError):  # macOS gives the latter for a group of zombies.
            os.killpg(process_id, signal.SIGKILL)


def redirect(descriptor: int, path: Path | str, flags: int) -> None:
    opened = os.open(path, flags)
    os.dup2(opened, descriptor)
    os.close(opened)


def _watch(read_input: Callable[[], object], unwound: threading.Event) -> None:
    read_input()
    if sys.platform == "win32":
        _thread.interrupt_main()
    else:
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)  # A real signal also ends a wait.
    unwound.wait(GRACE_S)
    kill_tree(os.getpid())
    os._exit(1)  # Under a launcher, such as Slicer's for its Python, it leads no group.
