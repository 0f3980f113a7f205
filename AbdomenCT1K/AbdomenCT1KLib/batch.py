"""Drafts a project from Slicer's batch mode, through the same logic as the panels.

Slicer --no-splash --no-main-window --python-script batch.py PROJECT [--model NAME] [--locator NAME] [--device DEVICE]
"""

import argparse
import sys
import time
from pathlib import Path

import slicer

_POLL_S = 0.2


def draft(argv: list[str]) -> int:
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    from AbdomenCT1KLib.logic.engine import DraftSettings
    from AbdomenCT1KLib.logic.project_jobs import start_drafting
    from AbdomenCT1KLib.panels.settings import current_engine

    parser = argparse.ArgumentParser(prog="batch.py")
    parser.add_argument("project", type=Path)
    for name, default in vars(DraftSettings()).items():
        parser.add_argument(f"--{name}", default=default)
    arguments = vars(parser.parse_args(argv))
    job = start_drafting(arguments.pop("project"), DraftSettings(**arguments), current_engine())
    try:
        while True:
            ended = job.poll() != "running"
            while job.results:
                sys.stdout.write(job.results.pop(0)["message"] + "\n")
            if ended:
                break
            time.sleep(_POLL_S)
    finally:
        job.cancel()
    sys.stderr.writelines(f"{message}\n" for message in (*job.warnings, *job.errors))
    return 0 if job.state == "done" else 2 if job.exit_code == 2 else 1


def main() -> None:
    status = 1
    try:
        status = draft(sys.argv[1:])
    except SystemExit:  # argparse has said what is wrong.
        status = 2
    except Exception as error:
        sys.stderr.write(f"Error: {error}\n")
    finally:
        slicer.util.exit(status)  # Slicer never ends by itself, not even after an error.


if __name__ == "__main__":
    main()
