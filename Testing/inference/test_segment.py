import json
import subprocess
import sys

import nibabel
import numpy as np
import pytest

import abdomenct
from abdomenct.models.store import converted_folder
from support.nnunet_models import tiny_plans, unusual_plans, write_model
from support.noise import noise_scan
from support.volumes import save_as_dicom, save_with_nibabel


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name, bias in (("first", 0), ("second", -1)):
        abdomenct.add_model(write_model(folder / name, tiny_plans(), background_bias=bias), name)
    yield
    for name in ("first", "second"):
        abdomenct.remove_model(name)


@pytest.fixture
def scans(tmp_path, models):
    for seed, name in enumerate("ac"):
        save_with_nibabel(tmp_path / f"scans/{name}_0000.nii.gz", noise_scan((10, 30, 30), seed=seed))
    save_as_dicom(tmp_path / "scans/d", noise_scan((10, 30, 30)))
    return tmp_path / "scans"


def statuses(scans, output, model="first", **settings):
    return {result.case: result.status for result in abdomenct.segment(scans, output, model, "none", "cpu", **settings)}


def test_a_folder_run_goes_past_a_bad_case_and_resumes(run, scans):
    (scans / "b.nii.gz").write_bytes(b"broken")
    command = ("segment", scans, "-o", scans / "labels", "--model", "first", "--locator", "none")

    status, out, err = run(*command)

    assert status == 1
    assert "b.nii.gz cannot be used" in err
    assert "3 segmented, 0 skipped, 1 failed: b" in out
    written = nibabel.load(scans / "labels/a.nii.gz")
    kidney_ml = np.count_nonzero(np.asarray(written.dataobj) == 2) * np.prod(written.header.get_zooms()) / 1000
    assert f"kidney {kidney_ml:.0f} ml" in out.splitlines()[0]
    save_with_nibabel(scans / "b.nii.gz", noise_scan((10, 30, 30)))
    status, out, _ = run(*command)
    assert status == 0
    assert "1 segmented, 3 skipped, 0 failed" in out


@pytest.mark.parametrize("file_format", ["nii.gz", "seg.nrrd", "mha"])
def test_a_case_is_finished_only_for_its_own_scan_and_model(scans, tmp_path, file_format):
    statuses(scans, tmp_path / "out", file_format=file_format)
    save_with_nibabel(scans / "a_0000.nii.gz", noise_scan((10, 30, 30), seed=9))
    assert statuses(scans, tmp_path / "out", file_format=file_format) == {
        "a": "segmented",
        "c": "skipped",
        "d": "skipped",
    }
    assert set(statuses(scans, tmp_path / "out", "second", file_format=file_format).values()) == {"failed"}

    (scans / "a_0000.nii.gz").write_bytes(b"broken")
    assert statuses(scans, tmp_path / "out", "second", file_format=file_format, overwrite=True)["c"] == "segmented"
    assert not (tmp_path / f"out/a.{file_format}").exists()


def test_a_patients_folder_with_one_series_is_one_scan(models, tmp_path):
    save_as_dicom(tmp_path / "patient/study/series", noise_scan((10, 30, 30)))
    assert statuses(tmp_path / "patient", tmp_path / "labels.nii.gz") == {"series": "segmented"}


def test_edited_labels_are_never_replaced_unasked(scans, tmp_path):
    statuses(scans, tmp_path / "out")
    path = tmp_path / "out/a.nii.gz"
    image = nibabel.load(path)
    voxels = np.asarray(image.dataobj).copy()
    voxels[0, 0, 0] = (voxels[0, 0, 0] + 1) % 5
    nibabel.save(nibabel.Nifti1Image(voxels, image.affine, image.header), path)
    edited = path.read_bytes()

    assert statuses(scans, tmp_path / "out", "second")["a"] == "failed"
    assert path.read_bytes() == edited
    assert statuses(scans, tmp_path / "out", overwrite=True)["a"] == "segmented"


@pytest.mark.parametrize(
    "arguments",
    [
        ("{scans}/a_0000.nii.gz", "-o", "{scans}/a_0000.nii.gz", "--overwrite"),
        ("{scans}/a_0000.nii.gz", "-o", "{scans}/labels.png"),
        ("{scans}", "-o", "{scans}"),
        ("{scans}", "-o", "{scans}/one.nii.gz"),
        ("{scans}/absent.nii", "-o", "{scans}/out"),
        ("{scans}", "-o", "{scans}/out", "--model", "absent"),
        ("{scans}",),
    ],
)
def test_wrong_usage_gets_one_line_and_changes_nothing(run, scans, arguments):
    before = {path: path.stat().st_mtime_ns for path in scans.rglob("*")}
    status, out, err = run("segment", *(argument.format(scans=scans) for argument in arguments))
    assert (status, out, len(err.splitlines())) == (2, "", 1)
    assert {path: path.stat().st_mtime_ns for path in scans.rglob("*")} == before


def test_a_damaged_conversion_is_made_again(scans, tmp_path):
    model = write_model(tmp_path / "unusual", unusual_plans())
    [first] = abdomenct.segment(scans / "d", tmp_path / "first.nii", model, "none", "cpu")
    [weights] = converted_folder(model).rglob("*.bin")
    weights.write_bytes(weights.read_bytes()[:100])
    abdomenct.unload_models()
    [second] = abdomenct.segment(scans / "d", tmp_path / "second.nii", model, "none", "cpu")
    assert first.output.read_bytes() == second.output.read_bytes()


def modules_after(*arguments):
    script = "import atexit, json, runpy, sys;"
    script += "atexit.register(lambda: print(json.dumps([name for name, it in sys.modules.items() if it])));"
    command = [
        sys.executable,
        "-c",
        script + "runpy.run_module('abdomenct', run_name='__main__')",
        *map(str, arguments),
    ]
    return set(json.loads(subprocess.run(command, capture_output=True, check=True).stdout.splitlines()[-1]))


@pytest.mark.parametrize("command", [(), ("segment",)])
def test_help_imports_nothing_heavy(command):
    at_start = subprocess.check_output([sys.executable, "-c", "import sys; print(*sys.modules)"], text=True).split()
    packages = {name.partition(".")[0] for name in modules_after(*command, "--help") - set(at_start)}
    assert packages - sys.stdlib_module_names == {"abdomenct"}


def test_overlapping_files_with_the_network_changes_no_result(scans, tmp_path, monkeypatch):
    (scans / "b.nii.gz").write_bytes(b"broken")
    runs = []
    for threads in ("1", "2"):
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        events = []
        results = abdomenct.segment(
            scans, tmp_path / threads, "first", "none", progress=abdomenct.Progress(events.append)
        )
        told = [(it.kind, it.message) for it in events if it.kind != "progress"]
        runs.append((told, [it.status != "failed" and it.output.read_bytes() for it in results]))
    assert runs[0] == runs[1]
    assert [bool(it) for it in runs[0][1]] == [True, False, True, True]


def test_a_cpu_draft_imports_no_torch_and_openvino_sends_no_statistics(scans, tmp_path):
    modules = modules_after(
        "segment", scans, "-o", tmp_path / "out", "--model", "first", "--locator", "none", "--device", "cpu"
    )
    assert "openvino" in modules
    assert not [name for name in modules if name.startswith(("torch", "openvino_telemetry"))]


@pytest.mark.parametrize("overwrite", [(), ("--overwrite",)])
@pytest.mark.parametrize("is_readable", [True, False])
def test_no_flag_lets_labels_replace_a_scan(run, scans, overwrite, is_readable):
    other = save_with_nibabel(scans / "site2/a.nii.gz", noise_scan((10, 30, 30), seed=5))
    if not is_readable:
        phases = np.stack([noise_scan((10, 30, 30)).voxels_kji] * 2, axis=-1)
        nibabel.save(nibabel.Nifti1Image(phases, np.eye(4)), other)
    before = other.read_bytes()

    status, _, err = run("segment", scans, "-o", other.parent, "--model", "first", "--locator", "none", *overwrite)

    assert status != 0
    assert other.read_bytes() == before
    assert "a.nii.gz is not a label file" in err
    assert "--overwrite" not in err


def test_no_flag_lets_labels_replace_a_revision(run, scans, tmp_path):
    project = abdomenct.init_project(tmp_path / "project", abdomenct.Source(scans)).project
    abdomenct.draft_project(project.folder, "first", "none", "cpu", ["a"])
    revision = project.case("a").history.labels_path(1)
    before = revision.read_bytes()
    status, _, err = run("segment", scans / "d", "-o", revision, "--model", "second", "--overwrite")
    assert (status, revision.read_bytes()) == (1, before)
    assert "a project's revisions" in err
