"""Finding, adding and downloading models."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from abdomenct.core.errors import AbdomenCTError, FullEngineError, UsageError
from abdomenct.core.files.records import NewerFormatError
from abdomenct.core.full_engine import require_full_engine
from abdomenct.core.progress import NO_LISTENER, Progress
from abdomenct.core.scheme import load_scheme
from abdomenct.models.archive import unpack_model
from abdomenct.models.catalogue import CATALOGUE, STARTER
from abdomenct.models.download import DownloadError, download
from abdomenct.models.model import Model, open_model
from abdomenct.models.nnunet.folder import NnUNetFolder, v1_folders, v2_folders
from abdomenct.models.nnunet.unet import read_unet
from abdomenct.models.nnunet.v1_folder import V1Folder
from abdomenct.models.store import copy_model, is_installed, model_folder, remove_model, scratch_folder


def load_model(name_or_folder: str | Path, progress: Progress = NO_LISTENER) -> Model:
    """A model by name, downloaded if need be, or from a folder."""
    name = str(name_or_folder)
    if is_installed(name):
        return open_model(name, model_folder(name))
    if name in CATALOGUE:
        return download_model(name, progress)
    if Path(name).is_dir():
        return open_model(Path(name).resolve().name, Path(name))
    remedy = "add it first with 'abdomenct models add'" if Path(name).is_file() else "see 'abdomenct models list'"
    raise UsageError(f"'{name}' is neither a model's name nor a folder; {remedy}.")


def download_model(name: str, progress: Progress = NO_LISTENER) -> Model:
    """A published model that is installed is checked, and downloaded again only if it is damaged."""
    if name in CATALOGUE and model_folder(name).exists() and _is_damaged(name, progress.part(0, 0)):
        progress.warn(f"The installed copy of {name} is damaged, so it is downloaded again.")
        remove_model(name)
    if is_installed(name):
        return open_model(name, model_folder(name))
    if name not in CATALOGUE:
        raise UsageError(f"No model named '{name}' can be downloaded; choose from {', '.join(CATALOGUE)}.")
    published = CATALOGUE[name]
    with scratch_folder() as scratch:
        archive = scratch / f"{published.dataset}.zip"
        try:
            download(published.url, archive, published.sha256, progress.part(0, 0.9), parts_folder=scratch.parent)
            return add_model(archive, name, published.orientation, progress=progress.part(0.9, 1))
        except (AbdomenCTError, OSError) as error:
            if is_installed(name):  # Another process was quicker.
                return open_model(name, model_folder(name))
            if isinstance(error, OSError | FullEngineError):
                raise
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
    progress: Progress = NO_LISTENER,
    task: str | None = None,
) -> Model:
    """Checks an nnU-Net folder or zip, and installs a copy. A published model is recognised and takes its own name.

    A v1 model is converted. Where ``path`` holds several models, ``task`` is a part of the path of one.
    """
    path = Path(path).resolve()
    if not path.exists():
        raise UsageError(f"{path} does not exist; check the path.")
    with scratch_folder() as scratch:
        unpacked, converted = scratch / "unpacked", scratch / "converted"
        if path.is_file():
            progress.update(f"Unpacking {path.name}")
            unpack_model(path, unpacked)
        with _naming(path, unpacked, converted):
            source = _choose(unpacked if path.is_file() else path, task)
            published = next((model for model in CATALOGUE.values() if model.dataset == source.path.parent.name), None)
            name = name or (published.name if published else _default_name(path, source))
            if name == STARTER or model_folder(name).exists():
                raise UsageError(f"A model named '{name}' is installed already; remove it or give another --name.")
            # On Windows and macOS, a folder named TotalSegmentator would be run as the default model.
            if name.casefold() in CATALOGUE and CATALOGUE[name.casefold()] != published:
                raise UsageError(f"{path} is not the published model '{name}'; give it another --name.")
            orientation = orientation or (published.orientation if published else None)
            if isinstance(source, V1Folder):
                require_full_engine(f"Converting {path} from nnU-Net v1")
                source.check_classes(class_organs or {})
                orientation = orientation or source.orientation
                source = source.convert(converted, progress.part(0.1, 0.4))
            model = open_model(name, source.path, orientation, load_scheme(scheme) if scheme else None, class_organs)
            _check_weights(model, progress.part(0.4, 0.9))
        copy_model(source, model.record, model_folder(name))
    return open_model(name, model_folder(name))


def _choose(start: Path, task: str | None) -> NnUNetFolder | V1Folder:
    v2 = v2_folders(start)
    paths = v2 if v2 and task is None else v2 + v1_folders(start)
    if not paths:
        raise UsageError(
            f"{start} holds no finished nnU-Net model; name the folder with plans.json or plans.pkl in it, "
            "and let its training finish."
        )
    names = {path: path.relative_to(start).as_posix() for path in paths}
    words = (task or "").replace("\\", "/").casefold()
    exact = [path for path in paths if names[path].casefold() == words]  # One path may be a part of another.
    chosen = exact or [path for path in paths if words in names[path].casefold()]
    if len(chosen) != 1:
        problem = "several models" if chosen else f"no model with '{task}' in its path"
        listed = ", ".join(names[path] for path in chosen or paths)
        raise UsageError(f"{start} holds {problem}; give --task a part of one of these paths: {listed}.")
    return NnUNetFolder(chosen[0]) if chosen[0] in v2 else V1Folder.read(chosen[0])


def _default_name(path: Path, source: NnUNetFolder | V1Folder) -> str:
    task = source.task if isinstance(source, V1Folder) else ""
    return re.sub(r"\W+", "-", task or path.name.removesuffix(".zip")).strip("-")


def _check_weights(model: Model, progress: Progress) -> None:
    for index, checkpoint in enumerate(model.folder.checkpoints):
        progress.update("Checking the weights", index / len(model.folder.checkpoints))
        if unet := read_unet(model.folder, model.record.configuration, checkpoint):
            is_finite = unet.is_finite
        else:
            from abdomenct.models.nnunet.network import load_network  # Imports torch.

            network = load_network(model.folder, model.record.configuration, checkpoint)
            is_finite = all(weights.isfinite().all() for weights in network.parameters())
        if not is_finite:
            raise AbdomenCTError(f"{model.folder.path} has weights that are not numbers; copy or train it again.")


def _is_damaged(name: str, progress: Progress) -> bool:
    try:
        _check_weights(open_model(name, model_folder(name)), progress)
    except (NewerFormatError, FullEngineError):
        raise
    except (AbdomenCTError, FileNotFoundError):
        return True
    return not is_installed(name)


@contextmanager
def _naming(given: Path, *scratch_folders: Path) -> Iterator[None]:
    """Makes errors name what the user gave, not the folders that it was unpacked and converted in."""
    try:
        yield
    except AbdomenCTError as error:
        message = str(error)
        for folder in scratch_folders:
            message = message.replace(str(folder), str(given))
        raise type(error)(message) from error
