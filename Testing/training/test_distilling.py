import json
from dataclasses import replace

import numpy as np
import pytest

import abdomenct
from abdomenct import Progress, Volume
from abdomenct.core.files import write_volume
from abdomenct.models.record import ModelRecord
from abdomenct.models.store import model_folder
from abdomenct.training.nnunet import preparing
from abdomenct.training.presets import PRESETS
from support.screening import SCHEME, abdomen, project_of
from support.volumes import dsc


def test_a_student_learns_the_teachers_labels_on_any_scan_and_is_compared_on_held_out_ones(tmp_path, monkeypatch, run):
    monkeypatch.setitem(PRESETS, "cpu", replace(PRESETS["cpu"], epochs=1, batches_per_epoch=2, patch_kji=(48, 32, 32)))
    scans = [Volume(scan.voxels_kji[30:80], scan.ijk_to_ras) for scan in (abdomen(seed)[0] for seed in range(4))]
    truth = scans[0].with_voxels(abdomen()[1].voxels_kji[30:80])
    empty = truth.with_voxels(np.zeros_like(truth.voxels_kji))
    write_volume(tmp_path / "images/unlabelled.nii", scans[3])
    cases = {"wrongly_labelled": (scans[0], empty), "held_out": (scans[1], truth), "sibling": (scans[2], truth)}
    project = project_of(tmp_path, cases, "case,patient,split\nheld_out,1,test\nsibling,1,\n")
    taught, preprocess = [], preparing.preprocess
    monkeypatch.setattr(
        preparing,
        "preprocess",
        lambda reads, *rest: taught.extend(read() for read in reads) or preprocess(reads, *rest),
    )

    def stop_at_the_report(event):
        if "Comparing student" in event.message:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        abdomenct.train(project.folder, tmp_path / "student", teacher="starter", progress=Progress(stop_at_the_report))
    status, output, _ = run("train", project.folder, "-o", tmp_path / "student", "--teacher", "starter")

    assert (status, "On held-out scans (2), the student takes" in output) == (0, True)
    assert {scan.fingerprint() for scan, _ in taught} == {scans[0].fingerprint(), scans[3].fingerprint()}
    assert all(dsc(labels.aligned_to(truth).voxels_kji == 1, truth.voxels_kji == 1) > 0.8 for _, labels in taught)
    liver = json.loads((tmp_path / "student/distillation.json").read_text())["dsc"]["liver"]
    assert (
        liver["teacher against labels"] > 0.8 > max(liver["student against labels"], liver["student against teacher"])
    )
    student, teacher = (ModelRecord.read(folder) for folder in (tmp_path / "student", model_folder("starter")))
    assert set(student.training_scans) == {*teacher.training_scans, *(scan.fingerprint() for scan, _ in taught)}
    assert student.scheme == SCHEME
