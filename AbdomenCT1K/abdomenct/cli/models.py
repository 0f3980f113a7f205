"""``abdomenct models``."""

from dataclasses import asdict

import abdomenct
from abdomenct.core.progress import Progress
from abdomenct.models.requests import AddModelRequest, DownloadModelRequest, ListModelsRequest, RemoveModelRequest


def list_models(_request: ListModelsRequest, progress: Progress) -> bool:
    models = abdomenct.list_models()
    width = max(len(model.name) for model in models)
    for model in models:
        state = "installed" if model.installed else f"{model.download_mb} MB download"
        progress.result(f"{model.name:{width}}  {state:15}  {model.description}", **asdict(model))
    return True


def download(request: DownloadModelRequest, progress: Progress) -> bool:
    abdomenct.download_model(request.name, progress)
    progress.result(f"{request.name} is installed.", name=request.name)
    return True


def add(request: AddModelRequest, progress: Progress) -> bool:
    model = abdomenct.add_model(**request.keywords, progress=progress)
    lines = [f"Added {model.name}, trained in {model.record.orientation}."]
    for organ in model.organs:
        classes = [name for name, target in model.record.class_organs.items() if target == organ.name]
        lines.append(f"  {organ.name}: {', '.join(classes)}")
    if model.unused_classes:
        lines.append(f"  background: {', '.join(model.unused_classes)}")
    progress.result("\n".join(lines), name=model.name)
    return True


def remove(request: RemoveModelRequest, progress: Progress) -> bool:
    abdomenct.remove_model(request.name)
    progress.result(f"Removed {request.name}.", name=request.name)
    return True
