import gzip
import logging
import re
import traceback
import warnings

import numpy as np
import pydicom
import pytest

import abdomenct
from abdomenct.cli.main import main
from support import dicom
from support.nnunet_models import tiny_plans, write_model

# Some are too long or of the wrong form, which is when libraries quote them.
PLANTED = {
    "PatientName": "Planted" * 12,
    "PatientID": "Planted-id",
    "PatientBirthDate": "Planted",
    "PatientSex": "Planted",
    "PatientAddress": "Planted Street",
    "AccessionNumber": "Planted" * 3,
    "InstitutionName": "Planted Hospital",
    "ReferringPhysicianName": "Planted",
    "StudyDescription": "Planted",
    "SeriesDescription": "Planted",
    "StudyInstanceUID": "1.2.Planted",
    "SeriesInstanceUID": "1.3.Planted",
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = write_model(tmp_path_factory.mktemp("models") / "tiny", tiny_plans())
    abdomenct.add_model(folder, "tiny")
    yield ("--model", "tiny", "--locator", "none")
    abdomenct.remove_model("tiny")


@pytest.fixture(scope="module")
def images(data):
    """Shrunk to the tiny model's size."""
    return dicom.changed(dicom.small_series(data, 6), PixelSpacing=[1, 1])


def test_segment_lists_several_series_and_takes_one_or_all(run, tmp_path, images, model):
    dicom.save(tmp_path / "p", images)
    dicom.save(tmp_path / "p", dicom.another_series(images[:4], 7), "B")

    status, _, err = run("segment", tmp_path / "p", "-o", tmp_path / "one.nii.gz", *model)
    assert status == 1
    named = re.search(r"series 7 with 4 slices, such as (\w+)", err)[1]
    assert run("segment", tmp_path / "p" / named, "-o", tmp_path / "one.nii.gz", *model)[0] == 0
    assert run("segment", tmp_path / "p", "-o", tmp_path / "all", *model)[0] == 0

    assert sorted(path.name for path in (tmp_path / "all").iterdir()) == ["p_series2.nii.gz", "p_series7.nii.gz"]
    one, each = (
        abdomenct.read_labels(tmp_path / it, abdomenct.load_scheme()) for it in ("one.nii.gz", "all/p_series7.nii.gz")
    )
    assert dicom.same(one, each) and len(one.voxels_kji) == 4
    dicom.save(tmp_path / "p", dicom.changed(images, 5))
    assert "1 segmented, 1 skipped" in run("segment", tmp_path / "p", "-o", tmp_path / "all", *model)[1]


def test_no_patient_field_reaches_a_message_a_log_or_a_file(tmp_path, images, model, capfd, caplog):
    scans, out, mask = tmp_path / "scans", tmp_path / "out", np.zeros((6, 43, 37), bool)
    mask[1:4, 10:20, 5:14] = True
    with warnings.catch_warnings(action="ignore"):
        images = dicom.changed(images, **PLANTED)
        dicom.save(scans / "good", images)
        seg = pydicom.dcmread(
            dicom.save_seg(
                tmp_path / "seg",
                dicom.changed(images, PatientBirthDate="", PatientSex=""),
                [(dicom.segment("Liver", dicom.LIVER), mask)],
            )
        )
        seg.ReferencedSeriesSequence[0].ReferencedInstanceSequence[0].ReferencedSOPInstanceUID = images[
            0
        ].SOPInstanceUID
        seg.update(PLANTED)
        (tmp_path / "labels").mkdir()
        seg.save_as(tmp_path / "labels/good.dcm")
        faulty = {
            "gap": images[:2] + images[3:],
            "doubled": images + dicom.changed(images[:1], 9),
            "other": dicom.changed(images, Modality="Planted"),
            "odd": dicom.changed(images, PixelSpacing=[123.456, 1]),
            "cut": images,
        }
        for name, slices in faulty.items():
            dicom.save(scans / name, slices)
    for name, spoil in (("odd", lambda it: it.replace(b"123.456", b"Planted")), ("cut", lambda it: it[:900])):
        (scans / name / "IM0").write_bytes(spoil((scans / name / "IM0").read_bytes()))
    caplog.clear()
    caplog.set_level(logging.DEBUG, "pydicom")
    caplog.set_level(logging.INFO)

    commands = [
        (1, "segment", scans, "-o", out / "labels", *model, "--progress", "json"),
        (0, "segment", scans / "good", "-o", out / "good.seg.nrrd", *model),
        (0, "project", "init", out / "project", "--images", scans, "--labels", tmp_path / "labels"),
        (1, "project", "check", out / "project"),
        (0, "project", "status", out / "project"),
        (0, "project", "export", out / "project", "-o", out / "export"),
        (0, "evaluate", tmp_path / "labels", out / "labels", "--scans", scans, "-o", out / "scores"),
    ]
    with warnings.catch_warnings(record=True, action="always") as warned:
        for status, *command in commands:
            assert main(list(map(str, command))) == status, command
        main(["project", "export", str(out / "project"), "-o", str(tmp_path / "dicom"), "--format", "dicom-seg"])
        said = []
        for name in faulty:
            with pytest.raises(abdomenct.AbdomenCTError) as raised:
                abdomenct.read_scan(scans / name)
            said += traceback.format_exception(raised.value)

    said += [*capfd.readouterr(), caplog.text, *(str(it.message) for it in warned)]
    assert "slices are missing" in "".join(said) and (out / "scores/report.html").exists()
    assert [line for line in "\n".join(said).splitlines() if "planted" in line.lower()] == []
    for path in filter(lambda it: it.is_file(), out.rglob("*")):
        assert b"Planted" not in (gzip.decompress if path.suffix == ".gz" else bytes)(path.read_bytes()), path
