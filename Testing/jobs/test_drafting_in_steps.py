import numpy as np
import pytest

from abdomenct import Progress, draft_project, load_scheme, read_labels, segment
from abdomenct.core.files import write_volume
from abdomenct.inference import draft_steps as drafting
from abdomenct.jobs import runner as running
from abdomenct.jobs.runner import ExecutionConfig
from abdomenct.project.revisions import State
from support.nnunet_models import tiny_plans, write_model
from support.noise import noise_labels, noise_scan
from support.projects import edit, small_project


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = write_model(tmp_path_factory.mktemp("model") / "tiny", tiny_plans())
    return {"model": folder, "locator": "none", "device": "cpu"}


def flags(model):
    return [f"--{key}={value}" for key, value in model.items()]


def voxels(path):
    return read_labels(path, load_scheme()).voxels_kji


def test_a_folder_split_among_jobs_gives_what_one_process_gives(run, tmp_path, model):
    small_project(tmp_path, "", "abc")
    (tmp_path / "images/b_0000.nii.gz").write_bytes(b"broken")
    alone, split = (
        run("segment", tmp_path / "images", "-o", tmp_path / name, *flags(model), "--progress=none", *jobs)
        for name, jobs in (("alone", []), ("split", ["--jobs=2"]))
    )

    assert split[:2] == alone[:2]
    assert split[1].endswith("2 segmented, 0 skipped, 1 failed: b\n")
    assert [line for line in alone[2].splitlines() if line.startswith("Error: b: ") and line in split[2]]
    for name in ("alone", "split"):
        assert sorted(path.name for path in (tmp_path / name).iterdir()) == ["a.nii.gz", "c.nii.gz"]
    for name in ("a.nii.gz", "c.nii.gz"):
        assert np.array_equal(voxels(tmp_path / "split" / name), voxels(tmp_path / "alone" / name))


def test_a_project_is_drafted_on_slurm(slurm, run, tmp_path, model):
    project = small_project(tmp_path, "a", "bc")
    before = set(project.folder.iterdir())

    status, out, _ = run("project", "draft", project.folder, *flags(model), "--jobs=1", "--slurm", "cpus-per-task=1")

    assert (status, out.splitlines()[-1]) == (0, "2 segmented, 0 skipped, 0 failed")
    assert [case.history.latest().state for case in project.cases()] == ["submitted", "drafted", "drafted"]
    assert slurm.jobs("%j %T", "--states=all")[-1].startswith("part-1-of-1-")
    assert set(project.folder.iterdir()) == before | {project.folder / "uncertainty"}  # And no run's folder.


@pytest.fixture
def in_turn(monkeypatch):
    """The parts run in this process, which spares starting a network for each."""
    monkeypatch.setattr(ExecutionConfig, "executor", lambda _, run, report: running.InThisProcess(run, "cpu", report))


def stop_at(case):
    def listen(event):
        if event.data.get("case") == case:
            raise KeyboardInterrupt

    return Progress(listen)


def test_a_second_start_checks_the_earlier_drafts_and_overwrites_none_twice(in_turn, tmp_path, model):
    small_project(tmp_path, "", "abcd")
    request = {"scans": tmp_path / "images", "output": tmp_path / "out", "overwrite": True, "jobs": 2} | model
    with pytest.raises(KeyboardInterrupt):
        segment(**request, progress=stop_at("c"))
    files = {case: (tmp_path / f"out/{case}.nii.gz").stat().st_mtime_ns for case in "ac"}
    write_volume(tmp_path / "images/c_0000.nii.gz", noise_scan(seed=9))

    results = segment(**request)

    assert [(result.case, result.status) for result in results] == [(case, "segmented") for case in "abcd"]
    assert [(tmp_path / f"out/{case}.nii.gz").stat().st_mtime_ns == files[case] for case in "ac"] == [True, False]
    assert [result.status for result in segment(**request | {"overwrite": False})] == ["skipped"] * 4


def test_a_project_keeps_its_split_and_a_persons_work(in_turn, tmp_path, model):
    project = small_project(tmp_path, "", "abcdef")
    (tmp_path / "images/c_0000.nii.gz").write_bytes(b"broken")
    with pytest.raises(KeyboardInterrupt):
        draft_project(project.folder, **model, jobs=2, progress=stop_at("e"))
    for name in "bc":
        project.case(name).history.save_if_current(edit("someone", 0), noise_labels(noise_scan()))

    results = draft_project(project.folder, **model, jobs=2)

    assert [result.status for result in results] == ["segmented", "skipped", "skipped", *["segmented"] * 3]
    assert project.case("b").history.latest().state == State.IN_PROGRESS


@pytest.mark.parametrize(
    ("gpus", "device", "cases", "at_once"),
    [(3, "auto", 9, 3), (3, "cuda", 9, 3), (3, "cpu", 9, None), (3, "auto", 1, None), (1, "auto", 9, None)],
)
def test_unasked_only_several_gpus_split_the_work(monkeypatch, gpus, device, cases, at_once):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("torch.cuda.device_count", lambda: gpus)
    monkeypatch.setattr(drafting, "installed_gpu", lambda: "cuda")
    monkeypatch.setattr(running, "choose_device", lambda *_: "cuda")
    execution = drafting.split_execution(cases, device, None, None, Progress())
    assert (execution and execution.at_once) == at_once
