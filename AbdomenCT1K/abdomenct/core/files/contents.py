"""Whether a file holds a CT or labels, from as few of its voxels as will tell."""

import functools
import gzip
import io
import math
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from abdomenct.core.deferred import sitk
from abdomenct.core.errors import is_out_of_memory
from abdomenct.core.files import dicom, itk, nifti
from abdomenct.core.files.dicom.headers import read_header
from abdomenct.core.files.dicom.pixels import read_hounsfield
from abdomenct.core.files.names import volume_ending
from abdomenct.core.hounsfield import Content, content_of_voxels
from abdomenct.core.volume import Array

_BLOCK_VOXELS = 2**15
_SAMPLED_BLOCKS = 32
_LABEL_COMPRESSION = 30  # A CT's noise packs to a half or a fifth, and labels to about a hundredth.


def content_of(path: Path) -> Content:
    """None for any other image, such as an MR, and for what cannot be read."""
    try:
        if volume_ending(path) == ".seg.nrrd" or dicom.is_segmentation(path):
            return "labels"
        if not volume_ending(path):
            return content_of_series(dicom.files_of_scan(path))
        status = path.stat()
        return _content_of_file(path, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    except OSError:
        return None


def content_of_series(files: list[Path]) -> Content:
    """Some data sets store their masks as CT series."""
    sample = (found for file in files[:: len(files) // 4 + 1] for found in read_header(file).slices[:1])
    return _judge(read_hounsfield([found])[0].ravel() for found in sample if found.frame is None)


@functools.lru_cache(maxsize=2**14)
def _content_of_file(path: Path, _version: tuple[int, ...]) -> Content:
    if not path.is_file():
        return None
    return _judge(_nifti_blocks(path) if volume_ending(path).startswith(".nii") else _itk_blocks(path))


def _judge(blocks: Iterable[Array]) -> Content:
    try:
        return content_of_voxels(blocks)
    except Exception as error:  # Reading the case says what is wrong with it.
        if is_out_of_memory(error):
            raise
        return None


def _nifti_blocks(path: Path) -> Iterator[Array]:
    with nifti.opened(path) as stream:
        header = nifti.read_header(stream)
        byte_order = header.dtype["size"].byteorder
        voxel_type = np.dtype(nifti.DATATYPES[header["datatype"]]).newbyteorder(byte_order)
        slope, intercept = np.nan_to_num([header["slope"], header["intercept"]]).tolist()
        count = math.prod(header["dim"][1:4].tolist())
        stream.seek(int(header["offset"]))
        for block in _blocks(stream, voxel_type, count, path, isinstance(stream, gzip.GzipFile)):
            yield block * slope + intercept if slope and (slope, intercept) != (1, 0) else block


def _itk_blocks(path: Path) -> Iterator[Array]:
    """ITK itself would unpack the whole volume."""
    fields, header_bytes = itk.read_header(path)
    with itk.opened(path) as reader:
        count = math.prod(reader.GetSize())
        voxel_type = sitk.GetArrayFromImage(sitk.Image([1, 1, 1], reader.GetPixelID())).dtype
    if fields.get("endian") == "big" or any(key.endswith("msb") and text == "true" for key, text in fields.items()):
        voxel_type = voxel_type.newbyteorder(">")
    holder, is_packed = itk.header_and_data(path)[-1], itk.is_packed(fields)
    if not is_packed and fields.get("encoding", "raw") != "raw":
        return
    with holder.open("rb") as file:
        if is_packed:
            file.seek(header_bytes if holder == path else 0)
        else:
            file.seek(-count * voxel_type.itemsize, io.SEEK_END)
        yield from _blocks(_Unpacking(file) if is_packed else file, voxel_type, count, holder, is_packed)


def _blocks(stream: Any, voxel_type: np.dtype[Any], count: int, file: Path, is_packed: bool) -> Iterator[Array]:
    """A packed file cannot be sampled, but how well it packs says whether its rest is like its start."""
    total = math.ceil(count / _BLOCK_VOXELS)
    step = 1 if is_packed else math.ceil(total / _SAMPLED_BLOCKS)
    is_flat = is_packed and count * voxel_type.itemsize > _LABEL_COMPRESSION * file.stat().st_size
    for index in range(0, 1 if is_flat else total, step):
        size = min(_BLOCK_VOXELS, count - index * _BLOCK_VOXELS)
        yield np.frombuffer(stream.read(size * voxel_type.itemsize), voxel_type, size)
        if step > 1:
            stream.seek((step - 1) * _BLOCK_VOXELS * voxel_type.itemsize, io.SEEK_CUR)


class _Unpacking:
    """Reads a stream with zlib's header or gzip's."""

    def __init__(self, file: io.BufferedReader) -> None:
        self._file, self._inflater = file, zlib.decompressobj(32 + zlib.MAX_WBITS)

    def read(self, size: int) -> bytes:
        packed = self._inflater.unconsumed_tail
        return self._inflater.decompress(packed + self._file.read(max(0, 2 * size + 1024 - len(packed))), size)
