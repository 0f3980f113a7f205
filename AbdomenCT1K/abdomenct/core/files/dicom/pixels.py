"""Decoding slices and frames. SimpleITK carries the JPEG codecs that pydicom would need plug-ins for."""

from __future__ import annotations

import io
import math
import tempfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from copy import copy
from pathlib import Path

import numpy as np

from abdomenct.core.deferred import pydicom, sitk
from abdomenct.core.errors import is_out_of_memory
from abdomenct.core.files.dicom.headers import Slice
from abdomenct.core.files.dicom.parsing import damaged, frame_fields, parsing, read_dataset
from abdomenct.core.files.itk import library_path
from abdomenct.core.files.limits import UnreadableError
from abdomenct.core.files.zips import is_in_zip
from abdomenct.core.volume import Array

_PIXEL_FIELDS = (
    "SamplesPerPixel", "NumberOfFrames", "Rows", "Columns", "BitsAllocated", "BitsStored", "HighBit",
    "PixelRepresentation",
)  # fmt: skip
_DEFLATED_FRAMES = "1.2.840.10008.1.2.8.1"
_JPEG_XL = ("1.2.840.10008.1.2.4.110", "1.2.840.10008.1.2.4.111", "1.2.840.10008.1.2.4.112")


def read_hounsfield(slices: Sequence[Slice]) -> list[Array]:
    if cut := next((found for found in slices if found.is_cut_short), None):
        raise damaged(cut.path)
    pixels: dict[Slice, Array] = {}
    by_frame: dict[Path, dict[int, Slice]] = defaultdict(dict)
    for found in slices:
        # ITK rescales a classic slice, but would also invert the values of one that is only shown inverted.
        # It also needs a file on a disk.
        if found.frame is None and not found.is_shown_inverted and not is_in_zip(found.path):
            pixels[found] = decode_with_itk(found.path, found.size_ji)
        else:
            by_frame[found.path][found.frame or 0] = found
    for path, wanted in by_frame.items():
        with parsing(path):
            dataset = read_dataset(path)
            dataset.NumberOfFrames = dataset.get("NumberOfFrames") or 1
            if not dataset.file_meta.get("TransferSyntaxUID"):
                dataset.file_meta.TransferSyntaxUID = _syntax_of_encoding(dataset)
            for frame, stored_ji in enumerate(stored_frames(dataset, path)):
                if frame in wanted:
                    pixels[wanted.pop(frame)] = _rescaled(stored_ji, dataset, frame)
        if wanted:
            raise damaged(path)
    return [pixels[found] for found in slices]


def stored_frames(dataset: pydicom.Dataset, path: Path) -> Iterator[Array]:
    """The values of each frame, not rescaled."""
    syntax, size_ji = dataset.file_meta.TransferSyntaxUID, (int(dataset.Rows), int(dataset.Columns))
    count, is_binary = int(dataset.NumberOfFrames), dataset.BitsAllocated == 1
    if syntax == _DEFLATED_FRAMES or (syntax == pydicom.uid.RLELossless and is_binary):  # pydicom 3.0 decodes neither.
        size_bytes = math.ceil(math.prod(size_ji) * dataset.BitsAllocated / 8)
        for encoded in pydicom.encaps.generate_frames(dataset.PixelData, number_of_frames=count):
            frame = _inflated(encoded, size_bytes) if syntax == _DEFLATED_FRAMES else _run_length_decoded(encoded)
            if len(frame) - size_bytes not in (0, 1):
                raise damaged(path)
            native = _bare(dataset, pydicom.uid.ExplicitVRLittleEndian)
            native.PixelData, native.NumberOfFrames = frame, 1
            yield from stored_frames(native, path)
    elif syntax not in (*_supported_syntaxes(), *pydicom.uid.JPEG2000TransferSyntaxes):
        raise _undecodable(path)
    elif is_binary and not syntax.is_compressed:
        # Such frames can start in the middle of a byte, which pydicom 3.0 overlooks.
        packed, pixel_count = np.frombuffer(dataset.PixelData, np.uint8), math.prod(size_ji)
        for index in range(count):
            byte, bit = divmod(index * pixel_count, 8)
            bits = np.unpackbits(packed[byte : byte + pixel_count // 8 + 2], bitorder="little")
            yield bits[bit : bit + pixel_count].reshape(size_ji)
    elif not syntax.is_compressed or syntax == pydicom.uid.RLELossless or is_binary:
        yield from pydicom.pixels.utils.iter_pixels(dataset)
    else:
        # GDCM would rescale every frame like the first, so it gets the pixels with no other field.
        bare = _bare(dataset, syntax)
        bare["PixelData"] = dataset["PixelData"]
        with tempfile.TemporaryDirectory() as folder:
            bare.save_as(Path(folder, "frames.dcm"), enforce_file_format=True)
            frames_kji = decode_with_itk(Path(folder, "frames.dcm"), (count, *size_ji), path)
        yield from frames_kji


def decode_with_itk(file: Path, shape: tuple[int, ...] | None = None, original: Path | None = None) -> Array:
    """A file's pixels as Slicer's readers give them. An error names ``original``, if the file is a copy of it."""
    try:
        with library_path(file) as name:
            pixels_kji = np.asarray(sitk.GetArrayFromImage(sitk.ReadImage(name, imageIO="GDCMImageIO")))
        return pixels_kji.reshape(shape or pixels_kji.shape)
    except (RuntimeError, ValueError) as error:
        if is_out_of_memory(error):
            raise
        raise _undecodable(original or file) from None


def _syntax_of_encoding(dataset: pydicom.Dataset) -> pydicom.uid.UID:
    """For a file without its meta group, by whether it is implicit and little-endian."""
    syntaxes: dict[tuple[bool | None, bool | None], pydicom.uid.UID] = {
        (True, True): pydicom.uid.ImplicitVRLittleEndian,
        (False, True): pydicom.uid.ExplicitVRLittleEndian,
        (False, False): pydicom.uid.ExplicitVRBigEndian,
    }
    return syntaxes[dataset.original_encoding]


def _supported_syntaxes() -> tuple[pydicom.uid.UID, ...]:
    """A file in one of these that cannot be decoded is damaged. Of JPEG 2000's other kinds, GDCM decodes only some."""
    uid = pydicom.uid
    return (
        *uid.UncompressedTransferSyntaxes, *uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes, uid.JPEG2000Lossless,
        uid.JPEG2000, uid.RLELossless,
    )  # fmt: skip


def _undecodable(path: Path) -> UnreadableError:
    with parsing(path):
        syntax = read_dataset(path).file_meta.TransferSyntaxUID
        if syntax in _supported_syntaxes() or not syntax.is_valid:
            return damaged(path)
    name = "JPEG XL" if syntax in _JPEG_XL else f"the transfer syntax {syntax.name}"
    cause = f"{path.name} is compressed with {name}, which cannot be decoded"
    return UnreadableError(cause, "export it without compression")


def _bare(dataset: pydicom.Dataset, syntax: pydicom.uid.UID) -> pydicom.Dataset:
    """Only the fields that describe the pixels."""
    bare = pydicom.Dataset({dataset[keyword].tag: copy(dataset[keyword]) for keyword in _PIXEL_FIELDS})
    bare.file_meta = pydicom.dataset.FileMetaDataset()
    bare.file_meta.TransferSyntaxUID, bare.PhotometricInterpretation = syntax, "MONOCHROME2"
    bare.SOPClassUID, bare.SOPInstanceUID = pydicom.uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage, "2.25.1"
    return bare


def _inflated(encoded: bytes, size_bytes: int) -> bytes:
    """Stops just past the expected size, however much the stream would unpack to."""
    return zlib.decompressobj(-zlib.MAX_WBITS).decompress(encoded, size_bytes + 2)


def _run_length_decoded(encoded: bytes) -> bytes:
    """The single segment that a one-bit frame has, after the 64 bytes of its header."""
    runs, stream = [], io.BytesIO(encoded[64:])
    while header := stream.read(1):
        if header[0] != 128:
            runs.append(stream.read(header[0] + 1) if header[0] < 128 else stream.read(1) * (257 - header[0]))
    return b"".join(runs)


def _rescaled(stored_ji: Array, dataset: pydicom.Dataset, frame: int) -> Array:
    fields = frame_fields(dataset, frame, "PixelValueTransformationSequence")
    values_ji = stored_ji * np.float32(fields.get("RescaleSlope") or 1) + np.float32(
        fields.get("RescaleIntercept") or 0
    )
    whole_ji = values_ji.astype(np.int16)
    return whole_ji if np.array_equal(whole_ji, values_ji) else values_ji
