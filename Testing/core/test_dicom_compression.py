import itertools
import struct
import zlib

import numpy as np
import pydicom
import pytest
from pydicom.encaps import encapsulate

from abdomenct import AbdomenCTError, load_scheme, read_labels, read_scan
from support import dicom

RLE, DEFLATED_FRAMES, JPEG_XL = "1.2.840.10008.1.2.5", "1.2.840.10008.1.2.8.1", "1.2.840.10008.1.2.4.110"
MASK = np.zeros((12, 43, 37), bool)  # A frame ends in the middle of a byte.
MASK[2:5, 10:, 5:] = MASK[5, 3, 4] = True


def run_length_encoded(frame):
    runs = [bytes(run) for start in range(0, len(frame), 128) for _, run in itertools.groupby(frame[start:][:128])]
    return struct.pack("<16I", 1, 64, *[0] * 14) + b"".join(bytes([(257 - len(run)) % 256, run[0]]) for run in runs)


def deflated(frame):
    return zlib.compress(frame, wbits=-15)


def recompress(path, syntax, encode):
    dataset = pydicom.dcmread(path)
    frames = dataset.pixel_array.reshape(-1, dataset.Rows * dataset.Columns)
    packed = np.packbits(frames, axis=1, bitorder="little") if dataset.BitsAllocated == 1 else frames
    dataset.PixelData = encapsulate([encode(frame.tobytes()) for frame in packed])
    dataset["PixelData"].VR, dataset["PixelData"].is_undefined_length = "OB", True
    dataset.file_meta.TransferSyntaxUID = syntax
    pydicom.dcmwrite(path, dataset, implicit_vr=False, little_endian=True, force_encoding=True)


def liver_seg(path, data, kind="BINARY"):
    return dicom.save_seg(path, dicom.small_series(data), [(dicom.segment("Liver", dicom.LIVER), MASK)], kind)


@pytest.mark.parametrize(
    ("kind", "syntax", "encode"),
    [
        ("BINARY", RLE, run_length_encoded),
        ("BINARY", DEFLATED_FRAMES, deflated),
        ("FRACTIONAL", DEFLATED_FRAMES, deflated),
    ],
)
def test_a_compressed_seg_gives_the_plain_ones_labels(data, tmp_path, kind, syntax, encode):
    path = liver_seg(tmp_path / "seg.dcm", data, kind)
    plain = read_labels(path, load_scheme())
    recompress(path, syntax, encode)
    assert dicom.same(read_labels(path, load_scheme()), plain)
    assert plain.voxels_kji.sum() == MASK.sum()


@pytest.mark.parametrize(("syntax", "encode"), [(RLE, run_length_encoded), (DEFLATED_FRAMES, deflated)])
@pytest.mark.parametrize("damage", [lambda frame: frame[:-9], lambda frame: frame * 8], ids=["short", "long"])
def test_a_frame_of_the_wrong_size_is_damaged(data, tmp_path, syntax, encode, damage):
    recompress(path := liver_seg(tmp_path / "seg.dcm", data), syntax, lambda frame: encode(damage(frame)))
    with pytest.raises(AbdomenCTError, match="damaged"):
        read_labels(path, load_scheme())


@pytest.mark.parametrize(("syntax", "name"), [(JPEG_XL, "JPEG XL"), ("1.2.840.10008.1.2.4.107", "HEVC")])
def test_a_compression_that_cannot_be_decoded_is_named(data, tmp_path, syntax, name):
    images, seg = dicom.small_series(data)[:3], liver_seg(tmp_path / "seg.dcm", data)
    for path in (
        seg,
        *dicom.save(tmp_path / "slices", images),
        *dicom.save(tmp_path / "one", [dicom.enhanced(images)]),
    ):
        recompress(path, syntax, deflated)
    with pytest.raises(AbdomenCTError, match=f"seg.dcm is compressed with .*{name}.*without compression"):
        read_labels(seg, load_scheme())
    for folder in ("slices", "one"):
        with pytest.raises(AbdomenCTError, match=f"is compressed with .*{name}"):
            read_scan(tmp_path / folder)
