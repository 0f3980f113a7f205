"""The engine has two sizes. The full one adds torch and nnU-Net to the light one."""

import importlib.util
import os

from abdomenct import LIGHT_ENGINE_VARIABLE
from abdomenct.core.errors import FullEngineError


def has_full_engine() -> bool:
    """It imports nothing, since torch takes seconds. A torch that another extension put into Slicer is not used."""
    return not os.environ.get(LIGHT_ENGINE_VARIABLE) and all(map(importlib.util.find_spec, ("torch", "nnunetv2")))


def require_full_engine(subject: str) -> None:
    """Call it before any work is done. ``subject`` begins the sentence, as "Training" does."""
    if not has_full_engine():
        raise FullEngineError.of(subject)
