"""NRRD and MetaImage through SimpleITK."""

from __future__ import annotations

import math
import os
import re
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from abdomenct.core.deferred import sitk
from abdomenct.core.errors import is_out_of_memory, legible
from abdomenct.core.files.atomic import library_writing
from abdomenct.core.files.limits import CUT_SHORT, NO_ORIENTATION, UnreadableError, check_file_holds, check_voxel_count
from abdomenct.core.volume import MILLIMETRES, RAS_TO_LPS, Volume

_PATIENT_SPACES = ("left-posterior-superior", "right-anterior-superior", "left-anterior-superior")
_DIRECTION_FIELDS = {"spacedirections", "transformmatrix", "orientation", "rotation"}
_SKIP_FIELDS = ("lineskip", "headersize")
_LONGEST_LINE_BYTES = 1 << 20
_CHUNK_BYTES = 1 << 14  # It can unpack to a thousand times this.
_MM_PER_SPELLING = {
    r"mm|millimet(er|re)s?": 1.0,
    r"|\?+|unknown|none": 1.0,  # No unit is stated.
    r"cm|centimet(er|re)s?": 10.0,
    r"dm|decimet(er|re)s?": 100.0,
    r"m|met(er|re)s?": 1000.0,
    r"in|inch(es)?": 25.4,
    r"um|microns?|micromet(er|re)s?|(\xe2?\xb5|\xee\xbc)m": 0.001,  # A micro sign, or UTF-8's for it or for mu.
}


def read_layers(path: Path) -> tuple[list[Volume], dict[str, str]]:
    """One volume for each component of a voxel, and the header's fields."""
    try:
        with opened(path) as reader:
            check_size(reader.GetSize())
            _check_voxels(path, reader)
            image = reader.Execute()
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise
        raise UnreadableError("it is cut short, damaged or of another format", "copy or export it again") from error
    fields = {key: image.GetMetaData(key) for key in image.GetMetaDataKeys()}
    if _is_nrrd(path) and fields.get("NRRD_space") not in _PATIENT_SPACES:
        raise UnreadableError(*NO_ORIENTATION)
    return layers_of(image, _mm_per_unit(read_header(path)[0])), fields


def check_size(size: tuple[int, ...]) -> None:
    if len(size) < 3 or math.prod(size[3:]) > 1:
        raise UnreadableError(f"it is not one 3D volume (its size is {size})", "export a single phase")


def layers_of(image: sitk.Image, mm_per_unit: tuple[float, ...] = MILLIMETRES) -> list[Volume]:
    axes = np.reshape(image.GetDirection(), (image.GetDimension(), -1)) * image.GetSpacing()
    ijk_to_lps = np.eye(4)
    ijk_to_lps[:3] = np.column_stack([axes[:3, :3], image.GetOrigin()[:3]])
    voxels_kjic = sitk.GetArrayFromImage(image).reshape(*image.GetSize()[2::-1], -1)
    ijk_to_ras = RAS_TO_LPS @ ijk_to_lps
    return [Volume.from_file_units(layer, ijk_to_ras, mm_per_unit) for layer in np.moveaxis(voxels_kjic, -1, 0)]


@contextmanager
def opened(path: Path) -> Iterator[sitk.ImageFileReader]:
    """A reader that has read the header."""
    reader = sitk.ImageFileReader()
    reader.SetImageIO("NrrdImageIO" if _is_nrrd(path) else "MetaImageIO")  # ITK itself knows no upper-case ending.
    with library_path(path) as name:
        reader.SetFileName(name)
        reader.ReadImageInformation()
        yield reader


def is_detached_header(path: Path) -> bool:
    return path.suffix.lower() in (".nhdr", ".mhd")


def header_and_data(path: Path) -> list[Path]:
    """The file, and after it the one in which a detached header keeps its voxels."""
    if not is_detached_header(path):
        return [path]
    with path.open(encoding="utf-8", errors="replace") as file:
        named = re.findall(r"^(?:ElementDataFile\s*=|data ?file:)\s*(.*\S)", file.read(_LONGEST_LINE_BYTES), re.M)
    return [path, *(data for name in named if (data := path.parent / name).is_file())]


def is_packed(fields: dict[str, str]) -> bool:
    return fields.get("encoding") in ("gz", "gzip") or fields.get("compresseddata") in ("true", "t", "1")


def check_directions(path: Path) -> None:
    """ITK assumes them where a header has none."""
    if _DIRECTION_FIELDS.isdisjoint(read_header(path)[0]):
        raise UnreadableError(*NO_ORIENTATION)


def write_image(path: Path, volume: Volume, fields: dict[str, str]) -> None:
    image = sitk.GetImageFromArray(np.ascontiguousarray(volume.voxels_kji))
    image.SetSpacing(volume.spacing_ijk_mm.tolist())
    image.SetDirection((RAS_TO_LPS[:3, :3] @ volume.directions_ras).ravel().tolist())
    image.SetOrigin((RAS_TO_LPS @ volume.ijk_to_ras)[:3, 3].tolist())
    for key, value in fields.items():
        image.SetMetaData(key, value)
    with library_writing(path), library_path(path) as name:
        sitk.WriteImage(image, name, useCompression=True)
        # ITK does not report a write that fails as the file is closed, as on a full disk.
        sitk.ReadImage(name)


def _is_nrrd(path: Path) -> bool:
    return path.suffix.lower() in (".nrrd", ".nhdr")


def read_header(path: Path) -> tuple[dict[str, str], int]:
    """The fields that ITK keeps to itself, in lower case and without spaces; and the header's length in bytes."""
    fields: dict[str, str] = {}
    with path.open("rb") as file:
        while "elementdatafile" not in fields and (line := file.readline(_LONGEST_LINE_BYTES)):
            if _is_nrrd(path) and not line.strip():
                break
            if field := re.fullmatch(r"(\w+)[:=](.*)", "".join(line.decode("latin-1").lower().split())):
                fields[field[1]] = field[2]
        return fields, file.tell()


def _mm_per_unit(fields: dict[str, str]) -> tuple[float, ...]:
    """ITK ignores the unit. NRRD states one for each axis of the patient, and MetaImage one for all."""
    units = re.findall(r'"([^"]*)"', fields.get("spaceunits", ""))
    return tuple(map(_mm_per, units if len(units) == 3 else [fields.get("distanceunits", "")] * 3))


def _check_voxels(path: Path, reader: sitk.ImageFileReader) -> None:
    value_count = math.prod(reader.GetSize()) * reader.GetNumberOfComponents()
    check_voxel_count(value_count)
    claimed_bytes = value_count * sitk.Image([1, 1, 1], reader.GetPixelID()).GetSizeOfPixelComponent()
    (fields, header_bytes), holder = read_header(path), header_and_data(path)[-1]
    if holder == path and ("datafile" in fields or fields.get("elementdatafile", "local") != "local"):
        return  # The voxels are in a list of files, or in one that ITK will not find.
    is_raw = not is_packed(fields) and fields.get("encoding", "raw") == "raw" and fields.get("binarydata") != "false"
    check_file_holds(claimed_bytes, holder.stat().st_size, compressed=not is_raw)
    if is_packed(fields) and all(fields.get(name, "0") == "0" for name in _SKIP_FIELDS):
        _check_packing(holder, header_bytes if holder == path else 0, claimed_bytes, may_go_on=_is_nrrd(path))


def _check_packing(path: Path, start: int, claimed_bytes: int, may_go_on: bool) -> None:
    """ITK compares no checksum, and returns whatever a damaged stream unpacks to. In an NRRD, it reads on
    into the next stream, of which a parallel gzip writes many."""
    inflater, size = zlib.decompressobj(32 + zlib.MAX_WBITS), 0  # zlib's header or gzip's.
    with path.open("rb") as file:
        file.seek(start)
        try:
            while not inflater.eof and size <= 2 * claimed_bytes and (chunk := file.read(_CHUNK_BYTES)):
                size += len(inflater.decompress(chunk))
                if inflater.eof and size < claimed_bytes and may_go_on:
                    file.seek(-len(inflater.unused_data), os.SEEK_CUR)
                    inflater = zlib.decompressobj(32 + zlib.MAX_WBITS)
        except zlib.error as error:
            raise UnreadableError(*CUT_SHORT) from error
    if not inflater.eof or size < claimed_bytes:
        raise UnreadableError(*CUT_SHORT)


def _mm_per(unit: str) -> float:
    """``unit`` is a header's bytes read as Latin-1, in lower case."""
    for spelling, mm in _MM_PER_SPELLING.items():
        if re.fullmatch(spelling, unit):
            return mm
    raise UnreadableError(f"its voxel size is in {unit[:20]!a}, which is no known length unit", "state it in mm")


@contextmanager
def library_path(path: Path) -> Iterator[str]:
    """SimpleITK ends the whole process on a path that is not UTF-8. Such a one gets a link, for the block."""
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
