"""NIfTI through gzip and numpy.

SimpleITK fills a truncated file with zeros, turns NaN into water and refuses slightly sheared headers.
"""

import gzip
import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from io import BufferedIOBase
from pathlib import Path
from typing import Any

import numpy as np

from abdomenct.core.deferred import spatial
from abdomenct.core.files.limits import CUT_SHORT, NO_ORIENTATION, UnreadableError, check_file_holds, check_voxel_count
from abdomenct.core.volume import Array, Volume

try:  # It unpacks a CT twice as fast, and labels ten times.
    from zlib_ng import gzip_ng, zlib_ng

    _FAST: tuple[Any, Any] = gzip_ng.GzipFile, zlib_ng.error
except ImportError:  # In Slicer's own process.
    _FAST = gzip.GzipFile, zlib.error
FastGzipFile, FastZlibError = _FAST


def _layout(size: int, /, **fields: tuple[int, str]) -> np.dtype[np.void]:
    offsets, formats = zip(*fields.values(), strict=True)
    return np.dtype({"names": list(fields), "offsets": list(offsets), "formats": list(formats), "itemsize": size})


_NIFTI_1 = _layout(
    348, size=(0, "i4"), dim=(40, "8i2"), datatype=(70, "i2"), bitpix=(72, "i2"), pixdim=(76, "8f4"),
    offset=(108, "f4"), slope=(112, "f4"), intercept=(116, "f4"), units=(123, "u1"), description=(148, "S80"),
    qform_code=(252, "i2"), sform_code=(254, "i2"), quaternion=(256, "3f4"), origin=(268, "3f4"),
    sform=(280, "(3,4)f4"), magic=(344, "S4"),
)  # fmt: skip
_NIFTI_2 = _layout(
    540, size=(0, "i4"), magic=(4, "S4"), datatype=(12, "i2"), dim=(16, "8i8"), pixdim=(104, "8f8"),
    offset=(168, "i8"), slope=(176, "f8"), intercept=(184, "f8"), description=(240, "S80"),
    qform_code=(344, "i4"), sform_code=(348, "i4"), quaternion=(352, "3f8"), origin=(376, "3f8"),
    sform=(400, "(3,4)f8"), units=(500, "i4"),
)  # fmt: skip
DATATYPES = {2: "u1", 4: "i2", 8: "i4", 16: "f4", 64: "f8", 256: "i1", 512: "u2", 768: "u4", 1024: "i8", 1280: "u8"}
_MM_PER_UNIT = {1: 1000.0, 3: 0.001}
_UNIT_MM = 2
_GZIP_MAGIC = b"\x1f\x8b"
_CHUNK_BYTES = 1 << 20  # It stays in the processor's cache.
_TRAILING_BYTES = 1 << 22
_SAME_SIZE_SHARE = 0.05


def read_nifti(path: Path) -> tuple[Volume, str]:
    """The volume, and the text of the header's description field."""
    with opened(path, FastGzipFile) as stream:
        header = read_header(stream)
        voxels_kji = _read_voxels(stream, header, path.stat().st_size)
    return volume_of(voxels_kji, header), header["description"].decode("ascii", "replace")


def volume_of(voxels_kji: Array, header: Any) -> Volume:
    return Volume.from_file_units(voxels_kji, _ijk_to_ras(header), (_MM_PER_UNIT.get(header["units"] & 7, 1.0),) * 3)


def check_voxel_size(path: Path) -> None:
    with opened(path) as stream:
        check_header_voxel_size(read_header(stream))


def check_header_voxel_size(header: Any) -> None:
    """nibabel takes it from the sform and ITK from pixdim, so where the two differ, either may be the stale one."""
    sizes = np.linalg.norm(header["sform"][:, :3], axis=0), np.abs(header["pixdim"][1:4])
    is_stated = header["sform_code"] > 0 and sizes[0].any() and not np.isin(sizes[1], (0, 1)).all()
    if is_stated and not np.allclose(*sizes, rtol=_SAME_SIZE_SHARE):
        sform, pixdim = (" x ".join(f"{mm:.3g}" for mm in size) for size in sizes)
        raise UnreadableError(f"its sform has voxels of {sform} and its pixdim of {pixdim}", "correct the header")


def write_nifti(path: Path, volume: Volume, description: str = "") -> None:
    voxels_kji = np.ascontiguousarray(volume.voxels_kji)
    header = np.zeros((), _NIFTI_1)
    header["size"], header["offset"], header["magic"] = 348, 352, b"n+1"
    header["dim"] = (3, *voxels_kji.shape[::-1], 1, 1, 1, 1)
    header["datatype"] = next(code for code, name in DATATYPES.items() if voxels_kji.dtype == name)
    header["bitpix"], header["slope"], header["units"] = 8 * voxels_kji.itemsize, 1, _UNIT_MM
    header["description"] = description.encode("ascii")
    # With both forms, ITK can fall back on the rigid one when the other is slightly sheared.
    header["qform_code"] = header["sform_code"] = 1
    header["sform"], header["origin"] = volume.ijk_to_ras[:3], volume.ijk_to_ras[:3, 3]
    handedness = np.sign(np.linalg.det(volume.directions_ras))
    header["pixdim"] = (handedness, *volume.spacing_ijk_mm, 0, 0, 0, 0)
    rotation = spatial.transform.Rotation.from_matrix(volume.directions_ras * (1, 1, handedness))
    header["quaternion"] = rotation.as_quat(canonical=True)[:3]
    with (
        path.open("wb") as file,
        FastGzipFile("", "wb", 3, file, mtime=0) if path.suffix.lower() == ".gz" else nullcontext(file) as stream,
    ):
        stream.write(header.tobytes() + bytes(4))
        stream.write(voxels_kji.data)


@contextmanager
def opened(path: Path, unpacker: type[gzip.GzipFile] = gzip.GzipFile) -> Iterator[BufferedIOBase]:
    """The fast unpacker reads far ahead, which is wasted on a header."""
    try:
        # By content: a browser may unpack a download and leave its name.
        with path.open("rb") as file, unpacker(fileobj=file) if file.peek(2)[:2] == _GZIP_MAGIC else file as stream:
            yield stream
    except (EOFError, zlib.error, FastZlibError, gzip.BadGzipFile) as error:
        raise UnreadableError(*CUT_SHORT) from error


def read_header(stream: BufferedIOBase) -> Any:
    start = stream.read(540).ljust(540, b"\0")
    for layout, magic in ((_NIFTI_1, b"n+1"), (_NIFTI_2, b"n+2")):
        for byte_order in ("<", ">"):
            header = np.frombuffer(start, layout.newbyteorder(byte_order), count=1)[0]
            if header["size"] == layout.itemsize and header["magic"] == magic:
                return header
    raise UnreadableError("it is not a NIfTI file", "export the scan again")


def _read_voxels(stream: BufferedIOBase, header: Any, file_bytes: int) -> Array:
    size_ijk = [int(size) for size in header["dim"][1 : header["dim"][0] + 1]]
    if len(size_ijk) < 3 or min(size_ijk) < 1 or math.prod(size_ijk[3:]) > 1:
        raise UnreadableError(f"it is not one 3D volume (its size is {size_ijk})", "export a single phase")
    if header["datatype"] not in DATATYPES:
        raise UnreadableError("its voxels are colours or complex numbers", "export the scan in Hounsfield units")
    if not header["size"] <= header["offset"] < 2**31:
        raise UnreadableError("its header is damaged", "export the scan again")
    check_voxel_count(math.prod(size_ijk))
    voxel_type = np.dtype(DATATYPES[header["datatype"]])
    check_file_holds(math.prod(size_ijk) * voxel_type.itemsize, file_bytes, isinstance(stream, gzip.GzipFile))
    voxels_kji = np.zeros(size_ijk[2::-1], voxel_type)  # Allocated where written, and labels are mostly zeros.
    stream.seek(int(header["offset"]))
    raw, buffer = voxels_kji.reshape(-1).view(np.uint8), np.empty(_CHUNK_BYTES, np.uint8)
    for start in range(0, raw.size, _CHUNK_BYTES):
        chunk = buffer[: raw.size - start]
        if stream.readinto(chunk.data) != chunk.size:
            raise EOFError
        if chunk.max():
            raw[start : start + chunk.size] = chunk
    stream.read(_TRAILING_BYTES)  # gzip compares its checksum only on reaching the end.
    if not header.dtype["size"].isnative:
        voxels_kji.byteswap(inplace=True)
    slope, intercept = float(header["slope"]), float(np.nan_to_num(header["intercept"]))
    if math.isfinite(slope) and slope != 0 and (slope, intercept) != (1, 0):
        voxels_kji = voxels_kji.astype(np.float32)
        voxels_kji *= slope
        voxels_kji += intercept
    return voxels_kji


def _ijk_to_ras(header: Any) -> Array:
    """In the file's length unit."""
    forms = []
    if header["sform_code"] > 0 and header["sform"].any():
        forms.append(header["sform"].astype(np.float64))
    if header["qform_code"] > 0:
        handedness = -1 if header["pixdim"][0] < 0 else 1
        axes = _rotation_of(header["quaternion"]) * np.abs(header["pixdim"][1:4]) * (1, 1, handedness)
        forms.append(np.column_stack([axes, header["origin"]]))
    if not forms:
        raise UnreadableError(*NO_ORIENTATION)
    # Programs differ in which form they trust, so a flip between the two has no right reading.
    first, last = forms[0][:, :3], forms[-1][:, :3]
    if ((first * last).sum(axis=0) < 0.7 * np.linalg.norm(first, axis=0) * np.linalg.norm(last, axis=0)).any():
        raise UnreadableError("its sform and qform disagree on which way the patient lies", "correct the header")
    return np.vstack([forms[0], (0, 0, 0, 1)])


def _rotation_of(quaternion_bcd: Array) -> Array:
    """By the NIfTI standard's formula, since importing scipy's takes as long as reading thirty label files."""
    bcd = np.nan_to_num(quaternion_bcd.astype(np.float64))
    rest = 1 - bcd @ bcd
    b, c, d, a = *bcd, math.sqrt(rest) if rest > 1e-7 else 0
    b, c, d, a = np.array([b, c, d, a]) / math.sqrt(b * b + c * c + d * d + a * a)
    return np.array(
        [
            [b * b - c * c - d * d + a * a, 2 * (b * c - d * a), 2 * (b * d + c * a)],
            [2 * (b * c + d * a), -b * b + c * c - d * d + a * a, 2 * (c * d - b * a)],
            [2 * (b * d - c * a), 2 * (c * d + b * a), -b * b - c * c + d * d + a * a],
        ]
    )
