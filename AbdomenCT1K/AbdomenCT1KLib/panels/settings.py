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
    usual = DraftSettings()
    return DraftSettings(get_setting(MODEL, usual.model), get_setting(LOCATOR), get_setting(DEVICE, usual.device))


def current_engine() -> Engine:
    return Engine(os.environ.get("ABDOMENCT_PYTHON") or get_setting(ENGINE_PYTHON), slicer.util.startupEnvironment())
