"""Finding, adding and downloading models."""

import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from abdomenct.core.download import DownloadError, download
from abdomenct.core.errors import AbdomenCTError, UsageError
from abdomenct.core.files.atomic import atomic_folder
from abdomenct.core.home import home_folder
from abdomenct.core.models.archive import unpack_model
from abdomenct.core.models.catalogue import CATALOGUE, STARTER
from abdomenct.core.models.store import is_installed, model_folder
from abdomenct.core.progress import SILENT, Progress
from abdomenct.core.scheme import load_scheme
from abdomenct.learning.model import Model, open_model
from abdomenct.learning.nnunet.folder import NnUNetFolder


def load_model(name_or_folder: str | Path, progress: Progress = SILENT) -> Model:
    """A model by name, downloaded if need be, or from a folder."""
    name = str(name_or_folder)
    if name in CATALOGUE:
        return download_model(name, progress)
    if is_installed(name):
        return open_model(name, model_folder(name))
    if Path(name).is_dir():
        return open_model(Path(name).resolve().name, Path(name))
    remedy = "add it first with 'abdomenct models add'" if Path(name).is_file() else "see 'abdomenct models list'"
    raise UsageError(f"'{name}' is neither a model's name nor a folder; {remedy}.")


def download_model(name: str, progress: Progress = SILENT) -> Model:
    """Does nothing for a model that is installed."""
    if is_installed(name):
        return open_model(name, model_folder(name))
    if name not in CATALOGUE:
        raise UsageError(f"No model named '{name}' can be downloaded; choose from {', '.join(CATALOGUE)}.")
    published = CATALOGUE[name]
    with _scratch_folder() as scratch:
        archive = Path(scratch, f"{published.dataset}.zip")
        try:
            download(published.url, archive, published.sha256, progress.part(0, 0.9))
            return add_model(archive, name, published.orientation, progress=progress.part(0.9, 1))
        except AbdomenCTError as error:
            if is_installed(name):  # Another process was quicker.
                return open_model(name, model_folder(name))
            cause = error if isinstance(error, DownloadError) else "what arrived is not a usable model"
            role = "locator" if any(other.locator == name for other in CATALOGUE.values()) else "model"
            raise AbdomenCTError(
                f"The {role} {name} could not be downloaded ({cause}); try again, or fetch {published.url} elsewhere "
                f"and give the zip to 'abdomenct models add', or choose the offline demonstration {role} with "
                f"'--{role} {STARTER}'."
            ) from error


def add_model(
    path: Path | str,
    name: str | None = None,
    orientation: str | None = None,
    scheme: Path | str | None = None,
    class_organs: Mapping[str, str] | None = None,
    progress: Progress = SILENT,
) -> Model:
    """Checks an nnU-Net folder or zip, and installs a copy. A published model is recognised and takes its own name."""
    from abdomenct.learning.nnunet.network import load_network  # Imports torch.

    path = Path(path).resolve()
    if not path.exists():
        raise UsageError(f"{path} does not exist; check the path.")
    with _scratch_folder() as scratch:
        if path.is_file():
            progress.update(f"Unpacking {path.name}")
            unpack_model(path, Path(scratch))
        with _naming(scratch, path):
            folder = NnUNetFolder.find(Path(scratch) if path.is_file() else path)
            published = next((it for it in CATALOGUE.values() if it.dataset == folder.path.parent.name), None)
            name = name or (
                published.name if published else re.sub(r"\W+", "-", path.name.removesuffix(".zip")).strip("-")
            )
            if name == STARTER or model_folder(name).exists():
                raise UsageError(f"A model named '{name}' is installed already; remove it or give another --name.")
            if name in CATALOGUE and CATALOGUE[name] != published:
                raise UsageError(f"{path} is not the published model '{name}'; give it another --name.")
            orientation = orientation or (published.orientation if published else None)
            model = open_model(name, folder.path, orientation, load_scheme(scheme) if scheme else None, class_organs)
            for index, checkpoint in enumerate(folder.checkpoints):
                progress.update("Checking the weights", 0.3 + 0.6 * index / len(folder.checkpoints))
                load_network(folder, model.record.configuration, checkpoint)
        with atomic_folder(model_folder(name)) as partial:
            folder.copy_to(partial)
            model.record.write(partial)
    return open_model(name, model_folder(name))


def _scratch_folder() -> "tempfile.TemporaryDirectory[str]":
    # Beside the models, since a cluster node's /tmp is often too small for them.
    home_folder().mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryDirectory(prefix=".partial-", dir=home_folder())


@contextmanager
def _naming(scratch: str, archive: Path) -> Iterator[None]:
    """Makes errors name the user's zip, not the folder that it was unpacked in."""
    try:
        yield
    except AbdomenCTError as error:
        raise type(error)(str(error).replace(scratch, str(archive))) from error
