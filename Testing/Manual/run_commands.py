"""Runs the commands of the README and the docs as they are written, and prints what became of each (Linux).

    make lint && xvfb-run -a .venv/bin/python Testing/Manual/run_commands.py [PAGE ...]

It needs the tests' packages, which `make lint` installs.

Each page starts in an empty folder, where made-up files are laid out under the names that it uses. A local mirror gives
the starter's weights for the published models, and Slurm is a private one of one node. Slicer is $SLICER or the one on
the path, and $SLICER_BUILD is its build. A long command is stopped as by Ctrl-C and counts as "started"; a later one
gets a made-up result of it.
"""

import argparse
import os
import pty
import re
import select
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, chdir, closing, suppress
from functools import partial
from itertools import pairwise
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from abdomenct.cli.main import build_parser
from abdomenct.jobs.run_folder import RunFolder
from support import manual_inputs, slurm
from support.manual import ROOT, commands_of, is_only_a_name, pages

RAN, STARTED, FAILED, NOT_RUN = "ran", "started", "FAILED", "not run"
LONGEST_S, STOPPING_S = 3600, 60
MEASUREMENT = re.compile(r"Testing/Speed/|^make speed")
TRAINING, QUEUED = r"Epoch \d+ of|Step \d+, loss", "Waiting for a step to start"
IN_THE_CLONE = ("make", "cmake", "ctest", "pytest", "xvfb-run", ".")


def hindrance(command, options):
    """Why it is not run; None if it is."""
    text, program = command.text, command.words[0]
    if options.skip and re.search(options.skip, text):
        return "--skip matches it"
    if "cuda" in text and not shutil.which("nvidia-smi"):
        return "it needs a GPU"
    if program in ("cmake", "ctest") and not os.environ.get("SLICER_BUILD"):
        return "it needs a build of Slicer, as $SLICER_BUILD"
    if (program == "Slicer" or "-slicer" in text) and not shutil.which("Slicer"):
        return "it needs Slicer, as $SLICER or on the path"
    needs_data = MEASUREMENT.search(text) or any(it in text for it in manual_inputs.NEED_DATA)
    if needs_data and not manual_inputs.DATA.exists():
        return "it needs the test data"
    return slurm.hindrance() if "--slurm" in command.words else None


def outputs_of(command):
    places = {"-o": "{}", "init": "{}", "improve": "{}/improving"}
    return [places[before].format(word) for before, word in pairwise(command.words) if before in places]


class Terminal:
    """A command in a terminal of its own, where progress is shown at once."""

    def __init__(self, command):
        self._master, slave = pty.openpty()
        self.shown = ""
        self.process = subprocess.Popen(
            [sys.executable, "-c", command.text] if command.is_python else ["bash", "-c", command.text],
            cwd=ROOT if command.words[0] in IN_THE_CLONE else None,
            stdin=subprocess.DEVNULL,
            stdout=slave,
            stderr=slave,
            start_new_session=True,
        )
        os.close(slave)

    def watch(self, seconds, until=lambda _latest: False):
        """Until it ends, has had its time, or ``until`` holds for its latest output. True in that last case."""
        deadline_s = time.monotonic() + seconds
        while time.monotonic() < deadline_s:
            has_ended, new = self.has_ended, b""
            with suppress(OSError):  # Its terminal closes as it ends.
                new = os.read(self._master, 1 << 16) if select.select([self._master], [], [], 0.1)[0] else b""
            self.shown += new.decode(errors="replace")
            if until(self.shown[-len(new) - 200 :]):
                return True
            if not new and has_ended:
                break
            time.sleep(0 if new else 0.05)
        return False

    @property
    def has_ended(self):
        return self.process.poll() is not None

    def send(self, signal_number):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal_number)

    def close(self):
        self.send(signal.SIGKILL)
        self.process.wait()
        os.close(self._master)

    @property
    def lines(self):
        """As they stay on the screen, without the progress that was written over."""
        lines = (line.rstrip("\r").rpartition("\r")[2].rstrip() for line in self.shown.split("\n"))
        return [line for line in lines if line]


def is_under_way(command, latest):
    """Whether it has got to the part that takes hours."""
    if command.words[0] == "Slicer":  # Batch mode prints no progress, but the run's folder has it.
        runs = [RunFolder(Path(output)) for output in outputs_of(command)]
        latest = " ".join(status.message for run in runs for _, status in run.statuses())
    is_suite = command.words[0] in IN_THE_CLONE  # Its tests may train too.
    return not is_suite and re.search(QUEUED if "--slurm" in command.words else TRAINING, latest)


def follow(command, terminal, options):
    """What became of it, and a remark."""
    is_measurement = MEASUREMENT.search(command.text)
    is_reached = terminal.watch(options.measure * 60 if is_measurement else LONGEST_S, partial(is_under_way, command))
    if is_reached and "--slurm" in command.words:
        remark = "stopped once Slurm had queued its jobs, which ask for a GPU"
    elif is_reached:
        terminal.watch(options.train * 60)
        remark = f"stopped after {options.train:g} minutes of training" if options.train else "stopped once it trained"
    elif is_measurement:
        remark = f"a measurement, stopped after {options.measure:g} minutes"
    elif not terminal.has_ended:
        return FAILED, f"still at work after {LONGEST_S} s"
    if terminal.has_ended:
        return (FAILED, f"exit status {terminal.process.returncode}") if terminal.process.returncode else (RAN, "")
    if command.words[0] == "Slicer":  # Its runs outlive it.
        RunFolder(Path(outputs_of(command)[0])).cancel()
    else:
        terminal.send(signal.SIGINT)
    terminal.watch(STOPPING_S)
    return (STARTED, remark) if terminal.has_ended else (FAILED, "it did not stop when asked")


def run(command, options):
    outputs = outputs_of(command)
    for word in (word for word in command.words if word not in outputs):
        manual_inputs.lay_out(word)
    with closing(Terminal(command)) as terminal:
        outcome, remark = follow(command, terminal, options)
    with Path("transcript.txt").open("a", encoding="utf-8") as transcript:
        print(f"$ {command.text}", *terminal.lines, "", sep="\n", file=transcript)
    for output in outputs if outcome == STARTED else ():
        shutil.rmtree(output, ignore_errors=True)
    return outcome, "\n".join([remark, *terminal.lines[-8:]]) if outcome == FAILED else remark


def run_page(page, options, stack, done):
    """Yields each command with what became of it. One that a sentence repeats is not run again."""
    for module in ROOT.glob("AbdomenCT1K*/"):
        Path(module.name).symlink_to(module)
        Path(f"{module.name}Lib").symlink_to(module / f"{module.name}Lib")
    Path("Testing").symlink_to(ROOT / "Testing")
    parser = build_parser()
    for command in commands_of(page):
        if is_only_a_name(command, parser) or (command.is_in_a_sentence and tuple(command.words) in done):
            continue
        done.add(tuple(command.words))
        if why := hindrance(command, options):
            yield command, NOT_RUN, why
            continue
        if "--slurm" in command.words and "SLURM_CONF" not in os.environ:
            cluster = stack.enter_context(slurm.private_slurm())
            cluster.ask("scontrol", "create", "PartitionName=gpu", "Nodes=node")
            os.environ.update(cluster.environment)
        try:
            yield command, *run(command, options)
        except ModuleNotFoundError as error:
            yield command, NOT_RUN, f"making its input needs {error.name}, which 'make test' installs"


def set_up(scratch):
    """Returns the folder of the models that every page starts with."""
    for name in ("bin", "mirror"):
        (scratch / name).mkdir()
    if slicer := shutil.which(os.environ.get("SLICER", "Slicer")):
        (scratch / "bin/Slicer").write_text(f'#!/bin/sh\nexec {shlex.quote(str(Path(slicer).absolute()))} "$@"\n')
        (scratch / "bin/Slicer").chmod(0o755)
    os.environ.pop("SLURM_CONF", None)
    os.environ.update(
        PATH=os.pathsep.join([str(scratch / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]]),
        ABDOMENCT_HOME=str(scratch / "home"),
        ABDOMENCT_MIRROR=(scratch / "mirror").as_uri(),
        ABDOMENCT_PYTHON=sys.executable,
        ABDOMENCT_TEST_DATA=str(manual_inputs.DATA),
        COLUMNS="400",  # A line of progress is cut to the terminal's width.
    )
    manual_inputs.stand_in_for_downloads(scratch / "mirror")
    return shutil.copytree(scratch / "home/models", scratch / "first-models")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("pages", metavar="PAGE", nargs="*", type=Path, default=pages(), help="default: all")
    add("--train", metavar="MINUTES", type=float, default=0, help="from a command's first epoch; default: 0, or inf")
    add("--measure", metavar="MINUTES", type=float, default=5, help="for each measurement; default: 5, or inf")
    add("--skip", metavar="REGEX", help="leave out the commands that match")
    add("--keep", metavar="DIR", type=Path, help="work in this new folder, and keep it with each page's transcript")
    arguments, counts, done, began_s = parser.parse_args(), Counter(), set(), time.monotonic()
    chosen = [page.resolve() for page in arguments.pages]
    signal.signal(signal.SIGINT, signal.default_int_handler)  # As a background job, it would pass on ignoring it.
    with ExitStack() as stack:
        scratch = Path(arguments.keep or stack.enter_context(tempfile.TemporaryDirectory())).resolve()
        scratch.mkdir(exist_ok=not arguments.keep)
        first_models = set_up(scratch)
        for index, page in enumerate(chosen):
            shutil.rmtree(scratch / "home/models")
            shutil.copytree(first_models, scratch / "home/models")
            (folder := scratch / f"{index}-{page.stem}").mkdir()
            with chdir(folder):
                spent_s = time.monotonic()
                for command, outcome, remark in run_page(page, arguments, stack, done):
                    counts[outcome] += 1
                    text = "(the Python example)" if command.is_python else command.text.partition("  #")[0].strip()
                    before_s, spent_s = spent_s, time.monotonic()
                    lines = [f"{outcome:8}{spent_s - before_s:4.0f} s  {command}  {text}", *remark.splitlines()]
                    print(f"\n{'':16}".join(lines), flush=True)
    summary = ", ".join(f"{counts[it]} {it.lower()}" for it in (RAN, STARTED, FAILED, NOT_RUN))
    print(
        f"{summary}; {(time.monotonic() - began_s) / 60:.1f} minutes, and {sum(os.times()[:4]) / 60:.1f} of one core."
    )
    return 1 if counts[FAILED] else 0


if __name__ == "__main__":
    sys.exit(main())
