"""The folders that nnU-Net finds through its environment variables."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path

from abdomenct.core.errors import vanished

DATASET = "Dataset001_Abdomen"


@dataclass(frozen=True)
class Workspace:
    folder: Path

    @property
    def raw(self) -> Path:
        return self.folder / "raw" / DATASET

    @property
    def preprocessed(self) -> Path:
        return self.folder / "preprocessed" / DATASET

    @property
    def checkpoint(self) -> Path:
        return self.folder / "checkpoint_latest.pth"

    @contextmanager
    def active(self) -> Iterator[None]:
        """Points nnU-Net at this workspace, and sends what it prints to a log."""
        self.folder.mkdir(parents=True, exist_ok=True)
        paths = {f"nnUNet_{name}": str(self.folder.resolve() / name) for name in ("raw", "preprocessed", "results")}
        with (
            environment(**paths, nnUNet_wandb_enabled="0"),  # Nothing about a training leaves the machine.
            (self.folder / "nnunet.log").open("a", encoding="utf-8") as log,
            redirect_stdout(log),
        ):
            try:
                yield
            except Exception as error:  # nnU-Net would blame a missing case, or a dead worker.
                if Path(log.name).exists():
                    raise
                raise vanished(self.folder) from error
            finally:
                with suppress(OSError):  # It would hide which file met a full disk.
                    log.close()


@contextmanager
def environment(**settings: str) -> Iterator[None]:
    before = {name: os.environ[name] for name in settings if name in os.environ}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in settings:
            del os.environ[name]
        os.environ.update(before)
