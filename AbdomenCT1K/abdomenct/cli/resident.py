"""The resident engine: one process that serves Slicer's requests in turn, and keeps scans and models between them.

Requests come on standard input and answers go to standard output. It ends when its input does.
"""

import contextlib
import os
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from queue import SimpleQueue

from abdomenct.cli.main import main
from abdomenct.core.errors import describe
from abdomenct.jobs import parent_watchdog
from abdomenct.jobs.messages import Message, read_message, write_message


def serve() -> int:
    requests: SimpleQueue[Message | None] = SimpleQueue()

    def read_requests(descriptor: int) -> None:
        try:
            with contextlib.suppress(EOFError), os.fdopen(descriptor, "rb") as pipe:
                while True:
                    requests.put(read_message(pipe))
        finally:
            requests.put(None)

    os.environ.pop(parent_watchdog.VARIABLE, None)
    with os.fdopen(os.dup(1), "wb") as answers, parent_watchdog.ending_with_parent(read_requests):
        os.dup2(2, 1)  # What a library prints must not get among the answers.
        for answer in map(_answer, iter(requests.get, None)):
            write_message(answers, answer)
    return 0


def _answer(request: Message) -> Message:
    if "command" in request:
        return {"exit_code": _run_command(**request["command"])}
    try:
        return _click_server()(request)
    except Exception as error:
        return {"error": describe(error)}


def _run_command(arguments: list[str], folder: str, events: str) -> int:
    """As a new process would run it in the folder, with its output going to the file ``events``."""
    with contextlib.chdir(folder), Path(events).open("a", encoding="utf-8") as output:
        with contextlib.redirect_stdout(output):
            exit_code = main(arguments)
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            torch.cuda.empty_cache()  # A training may want the GPU next.
    return exit_code


@cache
def _click_server() -> Callable[[Message], Message]:
    from abdomenct.correction.clicks.server import ClickServer

    return ClickServer().answer
