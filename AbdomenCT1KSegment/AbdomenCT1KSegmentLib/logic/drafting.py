"""Drafting the organs of a loaded volume."""

from dataclasses import dataclass
from pathlib import Path

import vtk

from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.files import write_volume
from abdomenct.core.hounsfield import checked_ct
from abdomenct.core.models.catalogue import CATALOGUE, DEFAULT_MODEL, NO_LOCATOR
from abdomenct.core.models.store import ListedModel, list_models
from AbdomenCT1KLib.logic.engine import Engine, shell_line
from AbdomenCT1KLib.logic.job import Job
from AbdomenCT1KLib.logic.scene import Node, Scene, load_segmentation, node_to_world, show_surfaces, volume_from_node

_SCAN_FILE, _LABELS_FILE = "scan.nii", "labels.seg.nrrd"


@dataclass(frozen=True)
class DraftSettings:
    model: str = DEFAULT_MODEL  # A name, or the absolute path of a folder.
    locator: str = ""  # Empty for the one that suits the model.
    device: str = "auto"

    def arguments(self, scan: str, labels: str) -> list[str]:
        locator = ["--locator", self.locator] if self.locator else []
        return ["segment", scan, "-o", labels, "--model", self.model, *locator, "--device", self.device]


class Drafting:
    """Each draft becomes a new segmentation node, so none can replace a drawing::

    job = Drafting(scene).start(volume_node, DraftSettings("starter"), engine)
    if job.wait() == "done":
        segmentation_node = job.value
    """

    def __init__(self, scene: Scene) -> None:
        self._scene = scene

    @staticmethod
    def models() -> list[ListedModel]:
        """Those that are good enough to draft with."""
        locators = {model.locator for model in CATALOGUE.values()} & CATALOGUE.keys()
        return [model for model in list_models() if model.name not in locators]

    @staticmethod
    def locators() -> list[str]:
        return [*(model.name for model in list_models()), NO_LOCATOR]

    @staticmethod
    def shell_command(volume_node: Node, settings: DraftSettings) -> str:
        """The same draft from a shell, for the file that the volume came from."""
        storage = volume_node.GetStorageNode() if volume_node else None
        scan = storage.GetFileName() if storage else None
        if scan and storage and storage.GetNumberOfFileNames() > 1:  # A DICOM series.
            scan = str(Path(scan).parent)
        return shell_line(settings.arguments(scan or "scan.nii.gz", _LABELS_FILE))

    def start(self, volume_node: Node, settings: DraftSettings, engine: Engine) -> Job:
        scan = checked_ct(volume_from_node(volume_node), volume_node.GetName())
        command = engine.command(*settings.arguments(_SCAN_FILE, _LABELS_FILE))
        volume_to_world = node_to_world(volume_node)
        state = _state_of(volume_node)
        job = Job()

        def finish() -> Node:
            if not self._scene.IsNodePresent(volume_node) or _state_of(volume_node) != state:
                raise AbdomenCTError(f"{volume_node.GetName()} was removed or changed meanwhile; segment it again.")
            name = f"{volume_node.GetName()} ({Path(settings.model).name} draft)"
            node = load_segmentation(self._scene, job.folder / _LABELS_FILE, name, volume_node, volume_to_world)
            node.SetAttribute("AbdomenCT1K.Model", settings.model)
            show_surfaces(node)
            return node

        try:
            write_volume(job.folder / _SCAN_FILE, scan)
        except Exception:
            job.cancel()
            raise
        return job.start([command], finish)


def _state_of(volume_node: Node) -> tuple[object, ...]:
    """Differs once the voxels or their grid have changed."""
    ijk_to_ras = vtk.vtkMatrix4x4()
    volume_node.GetIJKToRASMatrix(ijk_to_ras)
    image = volume_node.GetImageData()
    return image and image.GetMTime(), ijk_to_ras.GetData()
