"""What Slicer remembers between sessions."""

import os

import qt
import slicer

from abdomenct.inference.requests import DraftSettings
from AbdomenCT1KLib.logic.engine import Engine

ENGINE_PYTHON, MODEL, LOCATOR, DEVICE = "EnginePython", "Model", "Locator", "Device"
PROJECT, PERSON, DRAFT_AHEAD = "Project", "Person", "DraftAhead"


def get_setting(key: str, default: str = "") -> str:
    return str(qt.QSettings().value(f"AbdomenCT1K/{key}", default))


def set_setting(key: str, value: str) -> None:
    qt.QSettings().setValue(f"AbdomenCT1K/{key}", value)


def draft_settings() -> DraftSettings:
    model, device = get_setting(MODEL, str(DraftSettings.model)), get_setting(DEVICE, DraftSettings.device)
    return DraftSettings(model=model, locator=get_setting(LOCATOR) or None, device=device)


def current_engine() -> Engine:
    return Engine(os.environ.get("ABDOMENCT_PYTHON") or get_setting(ENGINE_PYTHON), slicer.util.startupEnvironment())
