"""Paths for SimpleITK, which ends the whole process when it is given one that is not valid UTF-8."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from abdomenct.core.errors import legible


@contextmanager
def library_path(path: Path) -> Iterator[str]:
    """The path itself, or else a link to it that lasts as long as the block."""
    if legible(str(path)) == str(path):
        yield str(path)
        return
    with tempfile.TemporaryDirectory() as links:
        if legible(path.name) == path.name:
            Path(links, "folder").symlink_to(path.absolute().parent)
            yield str(Path(links, "folder", path.name))
            return
        for beside in path.absolute().parent.iterdir() if path.suffix.lower() in (".mhd", ".nhdr") else ():
            Path(links, beside.name).symlink_to(beside)  # One of them holds the voxels.
        (link := Path(links, f".link{legible(path.suffix)}")).symlink_to(path.absolute())
        yield str(link)
