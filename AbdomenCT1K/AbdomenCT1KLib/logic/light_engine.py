"""The light engine: Slicer's own Python in a child process, with a folder of the packages that Slicer lacks."""

import hashlib
import os
import sys
from collections.abc import Mapping
from pathlib import Path

from abdomenct import LIGHT_ENGINE_VARIABLE
from abdomenct.core.home import home_folder
from abdomenct.inference.requests import DraftSettings
from abdomenct.models.catalogue import DEFAULT_MODEL, STARTER
from AbdomenCT1KLib.logic.engine import Engine

_PYTHON_FILE = "python.txt"  # Written last, so it also shows that the set-up finished.


def light_folder() -> Path:
    """Each installation of Slicer has its own, since they bundle different packages."""
    slicer_key = hashlib.sha256(os.fsencode(sys.executable) + sys.version.encode()).hexdigest()[:8]
    return home_folder().absolute() / f"light-engine-{slicer_key}"


def mark_finished(python: str) -> None:
    (light_folder() / _PYTHON_FILE).write_bytes(os.fsencode(python))


def choose_engine(python: str, environment: Mapping[str, str]) -> Engine:
    """The Python that was chosen, or else the light engine if it is set up."""
    if python or not (light_folder() / _PYTHON_FILE).is_file():
        return Engine(python, environment)
    python = os.fsdecode((light_folder() / _PYTHON_FILE).read_bytes())
    return Engine(python, {**environment, LIGHT_ENGINE_VARIABLE: str(light_folder())})


def is_light(engine: Engine) -> bool:
    return LIGHT_ENGINE_VARIABLE in engine.environment


def default_model(engine: Engine) -> str:
    """Until the user chooses one. The light engine's first draft needs no further download."""
    is_full = engine.is_set_up and not is_light(engine)
    return DEFAULT_MODEL if is_full or DraftSettings().is_installed else STARTER
