"""Drafts or screens a project from Slicer's batch mode, through the same logic as the panels.

Slicer --no-splash --no-main-window --python-script batch.py PROJECT [--model NAME] [--locator NAME] [--device DEVICE]
    [--orientation CODE|auto|header] [--no-postprocessing]
Slicer --no-splash --no-main-window --python-script batch.py PROJECT --screen DIR [--checks-only | --model NAME]
"""

import argparse
import sys
from pathlib import Path
from typing import Any


def start(argv: list[str]) -> Any:
    from AbdomenCT1KLib.logic.engine import DraftSettings
    from AbdomenCT1KLib.logic.project_jobs import start_drafting
    from AbdomenCT1KLib.logic.screening import DEPTHS, ScreeningRequest
    from AbdomenCT1KLib.panels.settings import current_engine

    parser = argparse.ArgumentParser(prog="batch.py")
    parser.add_argument("project", type=Path)
    parser.add_argument("--screen", type=Path, metavar="DIR")
    depth = parser.add_mutually_exclusive_group()
    depth.add_argument("--checks-only", action="store_true")
    depth.add_argument("--model")
    for name in ("--locator", "--device", "--orientation", "--preset"):
        parser.add_argument(name, default="")
    parser.add_argument("--epochs", type=int, default=0)
    parser.add_argument("--retrain", action="store_true")
    parser.add_argument("--no-postprocessing", dest="postprocessing", action="store_false")
    chosen = parser.parse_args(argv)
    given = {name: getattr(chosen, name) for name in vars(DraftSettings())}
    settings = DraftSettings(**{name: value for name, value in given.items() if value not in (None, "")})
    if chosen.screen and (chosen.orientation or not chosen.postprocessing):
        parser.error("only drafting takes --orientation and --no-postprocessing")
    training = chosen.preset, chosen.epochs, chosen.retrain
    if any(training) and (chosen.checks_only or chosen.model or not chosen.screen):
        parser.error("only five-fold screening takes --preset, --epochs and --retrain")
    if chosen.screen:
        how_deep = DEPTHS[0 if chosen.checks_only else 1 if chosen.model else 2]
        return ScreeningRequest(chosen.project, chosen.screen, how_deep, settings, *training).start(current_engine())
    if chosen.checks_only:
        parser.error("--checks-only needs --screen DIR")
    return start_drafting(chosen.project, settings, current_engine())


if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    from AbdomenCT1KLib.panels.batch_mode import run_and_exit

    run_and_exit(lambda: start(sys.argv[1:]))
