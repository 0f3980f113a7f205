"""Drafting the organs of a loaded volume."""

from collections.abc import Callable
from pathlib import Path

from abdomenct.core.drawing import Drawing
from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.files import read_labels, write_volume
from abdomenct.core.files.records import write_json
from abdomenct.core.hounsfield import checked_ct
from abdomenct.core.models.catalogue import CATALOGUE, NO_LOCATOR
from abdomenct.core.models.store import ListedModel, list_models
from abdomenct.core.scheme import LabelScheme
from abdomenct.core.terminology import segment_styles
from abdomenct.core.volume import Array
from AbdomenCT1KLib.logic.engine import DraftSettings, Engine, shell_line
from AbdomenCT1KLib.logic.job import Job
from AbdomenCT1KLib.logic.scene import Node, Scene, ijk_to_local, show_surfaces, volume_from_node
from AbdomenCT1KLib.logic.segments import add_segmentation, write_drawing
from AbdomenCT1KLib.logic.session import Session

_SCAN_FILE, _LABELS_FILE, _SCHEME_FILE = "scan.nii", "labels.nii", "scheme.json"


class Drafting:
    """Each job's value is the segmentation node that holds the draft::

    segmentation_node = Drafting(scene).start(volume_node, DraftSettings("starter"), engine).result()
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
    def shell_command(volume_node: Node, settings: DraftSettings, session: Session | None = None) -> str:
        """The same draft from a shell, for the file that the volume came from."""
        storage = volume_node.GetStorageNode() if volume_node else None
        scan = storage.GetFileName() if storage else None
        if scan and storage and storage.GetNumberOfFileNames() > 1:  # A DICOM series.
            scan = str(Path(scan).parent)
        scan = str(session.scan_path) if session else scan or "scan.nii.gz"
        return shell_line(["segment", scan, "-o", "labels.seg.nrrd", *settings.arguments])

    def start(self, volume_node: Node, settings: DraftSettings, engine: Engine) -> Job:
        """Into a new segmentation node, so that it cannot replace a drawing."""

        def take(labels_kji: Array, scheme: LabelScheme) -> Node:
            node = add_segmentation(volume_node, f"{volume_node.GetName()} ({Path(settings.model).name} draft)")
            write_drawing(
                node, Drawing.of_labels(labels_kji, segment_styles(scheme, labels_kji), {}), ijk_to_local(volume_node)
            )
            show_surfaces(node)
            return node

        return self._start(volume_node, settings, engine, None, take)

    def start_on_case(self, session: Session, settings: DraftSettings, engine: Engine) -> Job:
        """Into the open case, in place of the organs that the model segments."""

        def take(labels_kji: Array, scheme: LabelScheme) -> Node:
            session.take_draft(labels_kji, scheme.organs, Path(settings.model).name)
            return session.nodes.segmentation_node

        return self._start(session.nodes.volume_node, settings, engine, session.scheme, take)

    def _start(
        self,
        volume_node: Node,
        settings: DraftSettings,
        engine: Engine,
        scheme: LabelScheme | None,
        take: Callable[[Array, LabelScheme], Node],
    ) -> Job:
        scan = checked_ct(volume_from_node(volume_node), volume_node.GetName())
        in_scheme = ["--scheme", _SCHEME_FILE] if scheme else []
        command = engine.command("segment", _SCAN_FILE, "-o", _LABELS_FILE, *settings.arguments, *in_scheme)
        state = _state_of(volume_node)
        job = Job()

        def finish() -> Node:
            if not self._scene.IsNodePresent(volume_node) or _state_of(volume_node) != state:
                raise AbdomenCTError(f"{volume_node.GetName()} was removed or changed meanwhile; segment it again.")
            drafted = LabelScheme.from_json(job.results[-1]["scheme"])
            return take(read_labels(job.folder / _LABELS_FILE, drafted).aligned_to(scan).voxels_kji, drafted)

        try:
            write_volume(job.folder / _SCAN_FILE, scan)
            if scheme:
                write_json(job.folder / _SCHEME_FILE, scheme.to_json())
        except Exception:
            job.cancel()
            raise
        return job.start([command], finish)


def _state_of(volume_node: Node) -> tuple[object, ...]:
    """Differs once the voxels or their grid have changed."""
    image = volume_node.GetImageData()
    return image and image.GetMTime(), ijk_to_local(volume_node).tolist()
