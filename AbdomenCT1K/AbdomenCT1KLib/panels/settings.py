"""What Slicer remembers between sessions."""

import os

import qt
import slicer

from abdomenct.inference.requests import DraftSettings
from AbdomenCT1KLib.logic.engine import Engine
from AbdomenCT1KLib.logic.light_engine import choose_engine, default_model

ENGINE_PYTHON, MODEL, LOCATOR, DEVICE = "EnginePython", "Model", "Locator", "Device"
PROJECT, PERSON, DRAFT_AHEAD = "Project", "Person", "DraftAhead"

# Each key is read once. Another Slicer writes the same file, and must not change the name or model that a panel shows.
_values: dict[str, str] = {}


def get_setting(key: str, default: str = "") -> str:
    if key not in _values:
        _values[key] = str(qt.QSettings().value(f"AbdomenCT1K/{key}", ""))
    return _values[key] or default


def set_setting(key: str, value: str) -> None:
    _values[key] = value
    qt.QSettings().setValue(f"AbdomenCT1K/{key}", value)


def draft_settings() -> DraftSettings:
    model, device = get_setting(MODEL, default_model(current_engine())), get_setting(DEVICE, DraftSettings.device)
    return DraftSettings(model=model, locator=get_setting(LOCATOR) or None, device=device)


def chosen_python() -> str:
    """Empty for the light engine."""
    return os.environ.get("ABDOMENCT_PYTHON") or get_setting(ENGINE_PYTHON)


def current_engine() -> Engine:
    return choose_engine(chosen_python(), slicer.util.startupEnvironment())
