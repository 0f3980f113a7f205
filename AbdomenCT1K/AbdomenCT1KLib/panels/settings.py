"""What Slicer remembers between sessions."""

import os

import qt
import slicer

from AbdomenCT1KLib.logic.engine import DraftSettings, Engine

ENGINE_PYTHON, MODEL, LOCATOR, DEVICE = "EnginePython", "Model", "Locator", "Device"
PROJECT, PERSON, DRAFT_AHEAD = "Project", "Person", "DraftAhead"


def get_setting(key: str, default: str = "") -> str:
    return str(qt.QSettings().value(f"AbdomenCT1K/{key}", default))


def set_setting(key: str, value: str) -> None:
    qt.QSettings().setValue(f"AbdomenCT1K/{key}", value)


def draft_settings() -> DraftSettings:
    default = DraftSettings()
    return DraftSettings(get_setting(MODEL, default.model), get_setting(LOCATOR), get_setting(DEVICE, default.device))


def current_engine() -> Engine:
    return Engine(os.environ.get("ABDOMENCT_PYTHON") or get_setting(ENGINE_PYTHON), slicer.util.startupEnvironment())
