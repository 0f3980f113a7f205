"""What is typed into the panel's form gives the project that the shell makes."""

import numpy as np
import pytest

from abdomenct import AbdomenCTError
from abdomenct.core.files import write_volume
from abdomenct.project.requests import InitProjectRequest
from AbdomenCT1KLib.logic.project_jobs import existing_project, start_adding, start_export
from AbdomenCT1KLib.logic.workspace import Workspace
from support.noise import noise_labels, noise_scan
from support.projects import small_project

ITK_SNAP_LABELS = """# ITK-SnAP Label Description File
0 0 0 0 0 0 0 "Clear Label"
1 255 0 0 1 1 1 "Spleen"
2 0 255 0 1 1 1 "Left Kidney"
3 0 0 255 1 1 1 "Right Kidney"
4 0 255 255 1 1 1 "Liver"
"""


def test_pasted_paths_float_labels_itk_snaps_names_and_a_spreadsheets_table_open_as_meant(scene, tmp_path):
    scan = noise_scan()
    labels_kji = noise_labels(scan).voxels_kji
    for name in ("007", "008"):
        write_volume(tmp_path / f"my scans/{name}.NII.GZ", scan)
        write_volume(tmp_path / f"labels/{name}.nii", scan.with_voxels(labels_kji.astype(np.float32)))
    (tmp_path / "my scans/._007.NII.GZ").write_bytes(b"\0\5\26\7")
    (tmp_path / "labels/008.nii").write_bytes((tmp_path / "labels/008.nii").read_bytes()[:-100])
    (tmp_path / "snap.txt").write_text(ITK_SNAP_LABELS)
    (tmp_path / "cases.csv").write_text("Our study;\n\nCASE;phase\n007;portal\n008;late\n", encoding="utf-8-sig")
    typed = [f' "{tmp_path / name}" ' for name in ("project", "my scans", "labels", "cases.csv", "snap.txt")]

    paths = dict(zip(("folder", "images", "labels", "cases", "label_values"), typed, strict=True))
    work = start_adding(InitProjectRequest(**paths, organs="liver,kidney,spleen", scheme=" "), person=" Ann ")
    work.result()

    assert len(work.errors) == 1 and "008.nii" in work.errors[0] and "cut short" in work.errors[0]
    workspace = Workspace(scene)
    assert workspace.open_project(existing_project(typed[0])).rows["007"]["phase"] == "portal"
    assert workspace.worklist.project.case("007").history.latest().author == "Ann"
    shown = workspace.open_case("007").shown_labels()
    assert np.array_equal(shown.labels.voxels_kji, np.uint8([0, 3, 2, 2, 1])[labels_kji])
    assert shown.annotated == ["liver", "kidney", "spleen"]


def test_an_empty_field_never_stands_for_the_folder_that_slicer_was_started_in(tmp_path, monkeypatch):
    project = small_project(tmp_path).folder
    monkeypatch.chdir(project)
    for start in (
        lambda: existing_project(" "),
        lambda: start_adding(InitProjectRequest("", images="images")),
        lambda: start_adding(InitProjectRequest("new", images="")),
        lambda: start_export(project, "", "abdomenct1k", approved_only=False),
    ):
        with pytest.raises(AbdomenCTError, match="is chosen"):
            start()
