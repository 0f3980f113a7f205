"""A project for the modules' self-tests, which need no data, engine or network."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from abdomenct.core.files import write_volume
from abdomenct.inference.phantom import make_phantom
from abdomenct.project.adding import Source, init_project
from abdomenct.project.revisions import State
from AbdomenCT1KLib.logic.scene import Scene
from AbdomenCT1KLib.logic.workspace import Workspace


@contextmanager
def phantom_workspace(scene: Scene) -> Iterator[Workspace]:
    """A workspace of its own, with a project of one labelled phantom open."""
    with tempfile.TemporaryDirectory() as scratch:
        for folder, volume in zip(("images", "labels"), make_phantom(), strict=True):
            write_volume(Path(scratch, "data", folder, "phantom.nii"), volume)
        init_project(Path(scratch, "project"), Source(Path(scratch, "data"), state=State.IN_PROGRESS))
        workspace = Workspace(scene)
        workspace.open_project(Path(scratch, "project"))
        try:
            yield workspace
        finally:
            workspace.close()
