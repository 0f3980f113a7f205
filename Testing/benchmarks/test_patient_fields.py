"""From DICOM through training, screening and benchmarks. test_dicom_commands.py covers segmenting and faulty series."""

import gzip
import io
import logging
import warnings
import zipfile
from pathlib import Path

import pydicom

from abdomenct.cli.main import main
from abdomenct.core.files import write_volume
from support.benchmarks import tiny_case
from support.generated_dicom import save_series

FIELDS = {
    "PatientName": "Plantedfamily^Plantedgiven",
    "PatientID": "Planted-id",
    "PatientBirthDate": "19470311",
    "PatientAddress": "1 Planted Street",
    "PatientTelephoneNumbers": "Planted-0123",
    "OtherPatientNames": "Plantedmaiden",
    "PatientComments": "Planted comment",
    "StudyDate": "19990427",
    "AccessionNumber": "Planted-7",
    "InstitutionName": "Planted Hospital",
    "ReferringPhysicianName": "Planteddoctor",
    "StudyDescription": "Planted study",
    "SeriesDescription": "Planted series",
    "StudyInstanceUID": "1.2.3.8642097531",
}
TRACES = (b"planted", b"19470311", b"1947-03-11", b"19990427", b"1999-04-27", b"8642097531")
COMMANDS = """
project init out/study --images scans --labels labels
train out/study -o out/model --preset cpu --epochs 1 --device cpu
models add out/model --name from-dicom
project draft out/study --model from-dicom --device cpu
screen out/study -o out/screening --model from-dicom --device cpu --jobs 1
benchmark run full out/study -o out/run --preset cpu --epochs 1 --device cpu --jobs 1 --progress json
project export out/study -o out/export --format nnunet
"""


def traces_in(content):
    """Checkpoints, submissions and NumPy's archives are zips."""
    if content.startswith(b"\x1f\x8b"):
        return traces_in(gzip.decompress(content))
    if content.startswith(b"PK\3\4"):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return [trace for name in archive.namelist() for trace in traces_in(archive.read(name))]
    lower = content.lower()
    return [trace for trace in TRACES if trace in lower]


def test_no_patient_field_reaches_a_log_a_report_or_a_model(tmp_path, monkeypatch, witness, capfd, caplog):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ABDOMENCT_HOME", str(tmp_path / "out/home"))
    for name in "abu":
        scan, labels = tiny_case(name, (1, 2, 3, 4))
        save_series(Path("scans", name), scan, **FIELDS)
        if name != "u":
            write_volume(Path(f"labels/{name}.nii.gz"), labels)
    assert pydicom.dcmread("scans/a/IM0").PatientID == "Planted-id"
    assert traces_in(gzip.compress(Path("scans/a/IM0").read_bytes()))
    caplog.clear()
    caplog.set_level(logging.INFO)

    with warnings.catch_warnings(record=True, action="always") as warned:
        for command in COMMANDS.strip().splitlines():
            assert main(command.split()) == 0, (command, capfd.readouterr().err)

    said = "\n".join([*capfd.readouterr(), caplog.text, *(str(it.message) for it in warned)])
    assert "Split train" in said
    assert traces_in(said.encode()) == []
    files = [path for path in Path("out").rglob("*") if path.is_file()]
    assert {"checkpoint_final.pth", "log.txt", "report.html", "findings.csv"} <= {path.name for path in files}
    assert [path for path in files if traces_in(bytes(path)) + traces_in(path.read_bytes())] == []
