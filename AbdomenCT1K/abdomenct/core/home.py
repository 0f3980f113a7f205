"""Where a user's models, caches and engine environment are kept."""

import os
from pathlib import Path


def home_folder() -> Path:
    return Path(os.environ.get("ABDOMENCT_HOME") or Path.home() / ".abdomenct")
