import json
import shutil

from abdomenct import Source, init_project, load_scheme, read_labels
from support.nnunet_models import tiny_plans, write_model
from support.projects import small_project
from support.volumes import dsc


def test_only_unlabelled_cases_are_drafted_and_a_bad_one_stops_nothing(run, tmp_path):
    project = small_project(tmp_path, "a", "bc")
    (tmp_path / "images/b_0000.nii.gz").write_bytes(b"broken")
    command = (
        "project",
        "draft",
        project.folder,
        "--model",
        write_model(tmp_path / "tiny", tiny_plans()),
        "--locator",
        "none",
    )

    status, out, _ = run(*command)

    assert status == 1
    assert "1 segmented, 0 skipped, 1 failed: b" in out
    draft = project.case("c").history.latest()
    assert (draft.state, draft.origin, draft.model) == ("drafted", "model", "tiny")
    assert run(*command, "--case", "c")[0] == 0
    assert [case.history.numbers() for case in project.cases()] == [[1], [], [1]]


def test_a_draft_takes_the_projects_values(run, data, tmp_path):
    scheme = load_scheme().to_json()
    for organ, value in zip(scheme["organs"], (40, 30, 20, 10), strict=True):
        organ["value"] = value
    (tmp_path / "scheme.json").write_text(json.dumps(scheme))
    scan = shutil.copy(data / "cohort/images/crlm_1004_0000.nii.gz", tmp_path)
    project = init_project(tmp_path / "project", Source(scan), tmp_path / "scheme.json").project

    assert run("project", "draft", project.folder, "--model", "starter")[0] == 0

    drafted = project.case("crlm_1004").history.labels(1).voxels_kji
    reference = read_labels(data / "cohort/labels/crlm_1004.nii.gz", load_scheme()).voxels_kji
    assert min(dsc(drafted == 40, reference == 1), dsc(drafted == 20, reference == 3)) > 0.9
