import builtins
import gzip
import io
import json
import os
import shutil

import numpy as np
import pytest
import SimpleITK as sitk

from abdomenct import (
    AbdomenCTError,
    Progress,
    Source,
    UsageError,
    add_cases,
    check_project,
    export_project,
    init_project,
    load_scheme,
    open_project,
)
from abdomenct.core.files import read_scan, read_volume, write_labels, write_volume
from abdomenct.core.files.drafts import Draft, write_draft
from abdomenct.core.files.scan_identity import volume_digest
from abdomenct.core.scheme import LabelScheme
from abdomenct.project.pinned import pin
from abdomenct.project.training_cases import training_cases
from support.noise import noise_labels, noise_scan
from support.projects import ORGANS, edit, small_project
from support.volumes import save_as_dicom

SCAN = noise_scan()
LABELS = noise_labels(SCAN)


def put(folder, files):
    for seed, (name, volume) in enumerate(files.items()):
        write_volume(folder / name, volume or noise_scan(seed=seed))


def save_undated(source, path):
    """As a DICOM folder if ``path`` has no ending."""
    if path.suffix:
        sitk.WriteImage(sitk.ReadImage(str(source)), str(path))
    else:
        save_as_dicom(path, read_scan(source), SeriesInstanceUID="1.2.3")
    os.utime(path, (0, 0))


def contents(project):
    """Each case's annotated organs, or None if it has no labels."""
    return {case.name: (latest := case.history.latest()) and latest.annotated_organs for case in project.cases()}


def init(tmp_path, **source):
    return init_project(tmp_path / "project", Source(tmp_path / "data", **source)).project


def labels_of(project, name):
    return project.case(name).history.labels(1).voxels_kji


def mask(*values):
    return SCAN.with_voxels(np.isin(LABELS.voxels_kji, values).astype(np.uint8))


def test_abdomenct1k_as_downloaded(tmp_path):
    put(
        tmp_path / "data",
        {
            "AbdomenCT-1K-ImagePart1/AbdomenCT-1K-ImagePart1/Case_00001_0000.nii.gz": None,
            "AbdomenCT-1K-ImagePart2/Case_00401_0000.nii.gz": None,
            "AbdomenCT-1K-ImagePart3/inner/Case_01062_0000.nii.gz": None,
            "Mask/Case_00001.nii.gz": LABELS,
            "Mask/Case_01062.nii.gz": LABELS,
        },
    )
    assert contents(init(tmp_path)) == {"Case_00001": ORGANS, "Case_00401": None, "Case_01062": ORGANS}


def test_an_nnunet_data_set_is_mapped_by_its_class_names(tmp_path):
    put(
        tmp_path / "data", {"imagesTr/a_0000.nii.gz": None, "labelsTr/a.nii.gz": LABELS, "imagesTs/b_0000.nii.gz": None}
    )
    classes = {"background": 0, "spleen": 1, "right kidney": 2, "left kidney": 3, "gall bladder": 4}
    (tmp_path / "data/dataset.json").write_text(json.dumps({"labels": classes}))
    project = init(tmp_path)
    assert contents(project) == {"a": ["kidney", "spleen"], "b": None}
    assert np.array_equal(labels_of(project, "a"), np.array([0, 3, 2, 2, 0])[LABELS.voxels_kji])
    assert [case.columns["split"] for case in project.cases()] == ["train", "test"]


def test_a_decathlon_tumour_is_not_guessed(tmp_path):
    labels = SCAN.with_voxels(LABELS.voxels_kji % 3)
    put(tmp_path / "data", {"imagesTr/pancreas_001.nii.gz": None, "labelsTr/pancreas_001.nii.gz": labels})
    (tmp_path / "data/dataset.json").write_text('{"labels": {"0": "background", "1": "pancreas", "2": "cancer"}}')
    with pytest.raises(UsageError, match="--label-values 1=pancreas,2=ORGAN"):
        init(tmp_path)
    project = init(tmp_path, label_values="1=pancreas,2=pancreas")
    assert contents(project) == {"pancreas_001": ["pancreas"]}
    assert np.array_equal(labels_of(project, "pancreas_001"), 4 * (labels.voxels_kji > 0))


def test_kits_values_are_not_taken_for_the_schemes(tmp_path):
    put(tmp_path / "data", {"case_0/imaging.nii.gz": None, "case_0/segmentation.nii.gz": mask(2)})
    with pytest.raises(UsageError, match="--label-values"):
        init(tmp_path)
    assert contents(init(tmp_path, label_values="1=kidney")) == {"case_0": ["kidney"]}


@pytest.mark.parametrize(
    ("scan", "pattern"),
    [
        ("s1/ct.nii.gz", "s1/segmentations/{}.nii.gz"),
        ("images/s1.nii.gz", "labels/s1/{}.nii"),
        ("s1.nrrd", "masks/s1_{}.nii.gz"),
    ],
)
def test_one_mask_for_each_organ(tmp_path, scan, pattern):
    masks = {"liver": mask(1), "kidney_left": mask(2), "kidney_right": mask(3), "aorta": mask(4)}
    put(tmp_path / "data", {scan: None} | {pattern.format(name): volume for name, volume in masks.items()})
    project = init(tmp_path)
    assert contents(project) == {"s1": ["liver", "kidney"]}
    assert np.array_equal(labels_of(project, "s1"), np.array([0, 1, 2, 2, 0])[LABELS.voxels_kji])


def test_a_mask_called_just_tumour_leaves_no_hole_in_its_organ(tmp_path):
    for case, liver in (("inside", mask(1, 2)), ("apart", mask(1))):
        put(tmp_path / "data" / case, {"liver.nii": liver, "tumor_1.nii": mask(2), "ct.nii": None})
    assert contents(project := init(tmp_path)) == {"apart": None, "inside": ["liver"]}
    assert "tumor_1.nii does not say which organ" in check_project(project.folder)[0].message


def test_a_segmentation_beside_a_cases_masks_is_not_dropped_unsaid(run, tmp_path):
    put(tmp_path / "data", {"a/ct.nii": None, "a/liver.nii": mask(1), "a/combined_labels.nii": LABELS})
    write_labels(corrected := tmp_path / "data/a/Segmentation.seg.nrrd", LABELS, load_scheme())
    err = run("project", "init", tmp_path / "project", "--images", tmp_path / "data")[2]
    assert f"left out: {corrected};" in err


def test_labels_that_an_editor_saved_beside_their_scan_are_no_scans(tmp_path):
    files = {"a.nii": None, "a_seg.nii.gz": LABELS, "b.nrrd": None, "B-label.nrrd": LABELS, "c_mask.nii": None}
    put(tmp_path / "data", files)
    assert contents(init(tmp_path)) == {"a": ORGANS, "b": ORGANS, "c_mask": None}


def test_drafts_fill_the_gaps_among_imported_labels_and_cover_none(tmp_path):
    project = small_project(tmp_path)
    for seed in (7, 8):
        for name in "ac":
            write_draft(tmp_path / f"drafts/{name}.nii", Draft(noise_labels(SCAN, seed), "0" * 24), load_scheme())
        assert add_cases(project.folder, Source(tmp_path / "images", tmp_path / "drafts")).labelled == ["c"]


def test_an_export_that_is_added_again_claims_no_more_than_it_did(tmp_path):
    put(tmp_path / "data", {"a.nii": None, "b.nii": None, "labels/a.nii": mask(1), "labels/b.nii": mask(1)})
    first = init(tmp_path, organs="liver, spleen", state="in progress")
    export_project(first.folder, export := tmp_path / "export", states=["in progress"])
    write_volume(export / "Mask/b.nii.gz", SCAN.with_voxels(LABELS.voxels_kji % 3))  # Someone drew the kidneys.

    unaided = init_project(tmp_path / "unaided", Source(export)).project
    assert contents(unaided) == {"a": ["liver", "spleen"], "b": ["liver", "kidney", "spleen"]}
    with_table = init_project(tmp_path / "with table", Source(export, cases=export / "cases.csv")).project
    assert with_table.case("a").history.latest().state == "in progress"


def test_folders_of_dicom_series(tmp_path):
    save_as_dicom(tmp_path / "data/p1/venous", SCAN)
    save_as_dicom(tmp_path / "data/p2/venous", noise_scan(seed=1))
    put(tmp_path / "labels", {"p1_venous.nii.gz": LABELS})
    assert contents(init(tmp_path, labels=tmp_path / "labels")) == {"p1_venous": ORGANS, "p2_venous": None}


def test_partly_annotated_cases_train_with_their_own_organs_and_drafts_never_do(tmp_path):
    put(
        tmp_path / "data", {f"{name}.nii.gz": None for name in "abcd"} | {f"labels/{name}.nii": LABELS for name in "ab"}
    )
    write_labels(tmp_path / "data/labels/c.seg.nrrd", mask(1), LabelScheme("one", load_scheme().organs[:1]))
    write_draft(tmp_path / "data/labels/d.nii.gz", Draft(LABELS, "0" * 24), load_scheme())
    (tmp_path / "cases.csv").write_text("case,annotated_organs\na,\nb,liver\nc,\nd,\n")
    project = init(tmp_path, cases=tmp_path / "cases.csv")
    assert contents(project) == {"a": ORGANS, "b": ["liver"], "c": ["liver"], "d": ORGANS}
    assert (project.case("d").history.latest().state, project.case("d").history.latest().origin) == ("drafted", "model")
    trained = {labelled.case.name: labelled.revision.annotated_organs for labelled in training_cases(project)}
    assert trained == {"a": ORGANS, "b": ["liver"], "c": ["liver"]}


@pytest.mark.parametrize(
    "table",
    [
        "case,patient,split\na,P,train\nb,p,val\n",
        "case,patient,split\na,P 1,train\nb,P\N{NO-BREAK SPACE} 1,val\n",
        "case,split\na,train\ncopy,test\n",
    ],
)
def test_a_patient_or_a_scan_on_both_sides_of_the_split_stops_training(tmp_path, table):
    put(
        tmp_path / "data",
        {"a.nii.gz": SCAN, "b.nii.gz": None, "copy.nrrd": SCAN.reoriented("IPL"), "labels/a.nii": LABELS},
    )
    (tmp_path / "cases.csv").write_text(table)
    with pytest.raises(UsageError, match="one patient's or the same scan"):
        training_cases(init(tmp_path, cases=tmp_path / "cases.csv"))


def test_adding_again_changes_nothing_and_never_covers_work(run, tmp_path):
    project = small_project(tmp_path)
    project.case("a").history.save(edit("ann", 1), LABELS)
    command = ("project", "add", project.folder, "--images", tmp_path / "images", "--labels", tmp_path / "labels")
    assert "Added 0 cases, and the labels of 0" in run(*command)[1]

    put(tmp_path / "labels", {f"{name}.nii.gz": noise_labels(SCAN, 7) for name in "abc"})
    shutil.copy(tmp_path / "images/a_0000.nii.gz", tmp_path / "images/d.nii.gz")
    status, _, err = run(*command, "--replace")

    assert status == 0
    assert "a has been worked on" in err
    assert "a and d are the same scan" in err
    assert [case.history.numbers() for case in project.cases()] == [[1, 2], [1, 2], [1], []]
    with pytest.raises(UsageError, match="already holds a project"):
        init_project(project.folder, Source(tmp_path / "images"))


def test_another_scan_cannot_take_a_cases_name(tmp_path):
    project = small_project(tmp_path)
    put(tmp_path / "more", {"a.nii.gz": noise_scan(seed=9)})
    with pytest.raises(UsageError, match="not the scan that the project has"):
        add_cases(project.folder, Source(tmp_path / "more"))


def test_a_scan_replaced_under_its_labels_is_refused(run, tmp_path):
    project = small_project(tmp_path)
    project.case("a").read_scan()
    write_volume(tmp_path / "images/a_0000.nii.gz", SCAN.reoriented("RAS"))
    assert project.case("a").read_scan().orientation == "RAS"

    for name in "abc":
        write_volume(
            tmp_path / f"images/{name}_0000.nii.gz",
            SCAN.with_voxels(noise_scan(seed=ord(name)).voxels_kji.astype(np.int32)),
        )
    assert {problem.case for problem in check_project(project.folder) if problem.kind == "changed scan"} == {"a", "b"}
    assert "has changed" in run("project", "add", project.folder, "--images", tmp_path / "images")[2]


@pytest.mark.parametrize("read_before", [False, True])
@pytest.mark.parametrize("name", ["a.nii", "a.mhd", "a.nhdr", "a"])
def test_a_scan_replaced_by_one_of_its_size_and_date_is_refused(tmp_path, name, read_before):
    path = tmp_path / "data" / name
    put(tmp_path, {"data/labels/a.nii": LABELS, "first.nii": SCAN, "second.nii": noise_scan(seed=1)})

    save_undated(tmp_path / "first.nii", path)
    case = init(tmp_path).case("a")
    if read_before:
        case.read_scan()
    save_undated(tmp_path / "second.nii", path)
    with pytest.raises(AbdomenCTError, match="has changed since a was labelled"):
        case.read_scan()
    with pytest.raises(AbdomenCTError, match="has changed"):
        add_cases(case.project.folder, Source(tmp_path / "data"))
    (tmp_path / "data").rename(tmp_path / "moved")
    with pytest.raises(UsageError, match="not the scan that the project has"):
        add_cases(case.project.folder, Source(tmp_path / "moved"))


def test_a_moved_project_passes_over_another_scan_of_the_same_name_and_size(tmp_path):
    put(tmp_path, {"data/a.nii": SCAN, "elsewhere/data/a.nii": noise_scan(seed=1)})
    moved = init(tmp_path).folder.rename(tmp_path / "elsewhere/project")
    assert open_project(moved).case("a").scan_path == tmp_path / "data/a.nii"


def test_a_scan_that_was_read_is_found_again_in_another_format(tmp_path):
    put(tmp_path, {"data/a.nii": SCAN, "converted/a.nrrd": SCAN})
    init(tmp_path).case("a").read_scan()
    shutil.rmtree(tmp_path / "data")
    project = add_cases(tmp_path / "project", Source(tmp_path / "converted")).project
    assert project.case("a").scan_path == tmp_path / "converted/a.nrrd"


@pytest.mark.parametrize(
    ("first", "again", "state", "origin"),
    [
        ("drafted", {}, "drafted", "model"),
        ("drafted", {"organs": "liver", "replace": True}, "drafted", "model"),
        ("in progress", {}, "in progress", "imported"),
        ("approved", {"replace": True}, "approved", "imported"),
        ("drafted", {"state": "submitted"}, "submitted", "imported"),
        (None, {"state": "approved"}, "approved", "imported"),
        (None, {"state": "drafted"}, "submitted", "imported"),
        (None, {"state": "drafted", "replace": True}, "drafted", "model"),
    ],
)
def test_labels_added_again_change_their_state_only_on_request(tmp_path, first, again, state, origin):
    project = small_project(tmp_path, state=first)
    added = add_cases(project.folder, Source(tmp_path / "images", tmp_path / "labels", **again))
    latest = project.case("a").history.latest()
    assert (latest.state, latest.origin) == (state, origin)
    assert any("give --replace" in warning for warning in added.warnings) == (again.get("state", state) != state)


@pytest.mark.parametrize("folder", ["predictions", "pseudo_labels", "pred_fold0", "pseudo_labels/part1"])
def test_a_folder_named_for_predictions_holds_drafts_unless_a_state_is_given(tmp_path, folder):
    put(tmp_path, {"data/a.nii": None, f"{folder}/a.nii": LABELS})
    case = init(tmp_path, labels=tmp_path / folder).case("a")
    assert (case.history.latest().state, case.history.latest().origin) == ("drafted", "model")
    add_cases(case.project.folder, Source(tmp_path / "data", tmp_path / folder, state="submitted"))
    assert case.history.latest().state == "submitted"


@pytest.mark.parametrize(("root", "state"), [("pseudo_labels", "drafted"), ("survival_prediction/set", "submitted")])
def test_a_whole_data_set_may_be_named_for_predictions(tmp_path, root, state):
    put(tmp_path / root, {"images/a.nii": None, "labels/a.nii": LABELS})
    assert init_project(tmp_path / "project", Source(tmp_path / root)).project.case("a").history.latest().state == state


def test_an_unpacked_copy_gives_way_to_its_original(tmp_path):
    put(tmp_path / "data", {"a.nii.gz": SCAN, "labels/a.nii.gz": LABELS})
    for packed in list(tmp_path.rglob("*.gz")):
        packed.with_suffix("").write_bytes(gzip.decompress(packed.read_bytes()))
    added = init_project(tmp_path / "project", Source(tmp_path / "data"))
    assert (added.labelled, added.failed, added.project.case("a").scan_path.name) == (["a"], [], "a.nii.gz")
    assert any("a.nii is left out: it is a copy" in warning for warning in added.warnings)


def test_two_scans_of_one_name_and_files_that_are_no_images_fail_alone(tmp_path):
    put(tmp_path / "data", {"a.nii": None, "a.nii.gz": None, "b.nii": None, "labels/a.nii": LABELS})
    (tmp_path / "data/empty.nii.gz").touch()
    for name in ("pointer.nrrd", "series/1.dcm", "other/IM1"):
        (tmp_path / "data" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "data" / name).write_text("version https://git-lfs.github.com/spec/v1")
    added = init_project(tmp_path / "project", Source(tmp_path / "data"))
    assert (added.new_cases, added.failed) == (["b"], ["a", "empty", "pointer", "series"])
    problems = {problem.case: problem.message for problem in check_project(added.project.folder)}
    assert problems.keys() == {*added.failed, "IM1"}
    assert "git lfs pull" in problems["pointer"] and "git lfs pull" in problems["IM1"]
    (tmp_path / "data/a.nii").unlink()
    assert add_cases(added.project.folder, Source(tmp_path / "data")).labelled == ["a"]


def test_a_project_opens_after_any_move(tmp_path):
    small_project(tmp_path / "first")
    (tmp_path / "first").rename(tmp_path / "both moved")
    assert (
        open_project(tmp_path / "both moved/project").case("a").scan_path
        == tmp_path / "both moved/images/a_0000.nii.gz"
    )

    (tmp_path / "both moved/images").rename(tmp_path / "scans moved")
    put(tmp_path / "both moved/images", {"a_0000.nii.gz": noise_scan((7, 9, 9))})
    with pytest.raises(AbdomenCTError, match="project add"):
        _ = open_project(tmp_path / "both moved/project").case("a").scan_path
    add_cases(tmp_path / "both moved/project", Source(tmp_path / "scans moved"))

    alone = shutil.move(tmp_path / "both moved/project", tmp_path / "deep/down/project")
    assert open_project(alone).case("a").scan_path == tmp_path / "scans moved/a_0000.nii.gz"


def test_check_finds_each_kind_of_fault(run, tmp_path):
    tissue = SCAN.with_voxels(np.where(LABELS.voxels_kji > 0, np.int16(60), SCAN.voxels_kji))
    scans = {
        "good.nii": tissue,
        "twin.nrrd": tissue.reoriented("RAS"),
        "placeholder.nii": noise_scan(ijk_to_ras=np.eye(4), seed=1),
        "offset.nii": SCAN.with_voxels(SCAN.voxels_kji + 1024),
    } | {f"{name}.nii": None for name in ("grid", "values", "elsewhere", "cut")}
    labels = dict.fromkeys(("good", "elsewhere", "stray"), LABELS)
    labels |= {"grid": noise_labels(noise_scan((5, 10, 12))), "values": SCAN.with_voxels(LABELS.voxels_kji * 3)}
    put(tmp_path / "data", scans | {f"labels/{name}.nii": volume for name, volume in labels.items()})
    assert run("project", "init", tmp_path / "project", "--images", tmp_path / "data")[0] == 1
    (tmp_path / "data/cut.nii").write_bytes(b"")

    assert {problem.case: problem.kind for problem in check_project(tmp_path / "project")} == {
        "stray": "labels without a scan",
        "values": "unusable labels",
        "grid": "mismatched grid",
        "twin": "duplicate scan",
        "placeholder": "placeholder spacing",
        "offset": "not Hounsfield units",
        "elsewhere": "labels off their scan",
        "cut": "unreadable scan",
    }
    assert run("project", "check", tmp_path / "project")[0] == 1


def test_check_passes_the_real_cohort_and_notices_real_labels_on_the_wrong_scan(data, tmp_path):
    cohort = init_project(tmp_path / "cohort", Source(data / "cohort")).project
    assert sum(organs == ORGANS for organs in contents(cohort).values()) == 15
    assert check_project(cohort.folder) == []

    scan, labels = (
        read_scan(data / "sample/example_ct.nii.gz"),
        read_volume(data / "formats/totalsegmentator_seg.nii.gz"),
    )
    put(tmp_path / "data", {"a.nii": labels.with_voxels(scan.voxels_kji[:30]), "labels/a.nii": labels})
    [problem] = check_project(init(tmp_path, label_values="totalsegmentator").folder)
    assert problem.kind == "labels off their scan"


@pytest.mark.parametrize("name", ["a.mhd", "a"])
def test_a_pinned_scan_notices_an_edit_in_place(tmp_path, name):
    path = tmp_path / "data" / name
    put(tmp_path, {"data/b.nii": None, "first.nii": SCAN, "second.nii": noise_scan(seed=1)})

    save_undated(tmp_path / "first.nii", path)
    pinned = pin(init(tmp_path).case("a"))
    assert pinned.scan_digest == volume_digest(read_scan(path))
    save_undated(tmp_path / "second.nii", path)
    with pytest.raises(AbdomenCTError, match="has changed since the run began"):
        pinned.read_scan()
    assert pin(pinned.case).scan_digest == volume_digest(read_scan(path))


def test_a_file_that_cannot_be_opened_fails_its_own_case_alone(tmp_path, monkeypatch):
    put(tmp_path / "data", {"a.nii.gz": SCAN, "locked.nii.gz": None, "c.nii.gz": None})
    save_as_dicom(tmp_path / "data/series", noise_scan(seed=9))
    max((tmp_path / "data/series").iterdir()).rename(tmp_path / "data/series/locked")
    (tmp_path / "data/locked.txt").touch()

    def open_unless_locked(file, *arguments, real_open=open, **options):  # Permissions do not bind root.
        if str(file).startswith(str(tmp_path / "data")) and os.path.basename(file).startswith("locked"):  # noqa: PTH119
            raise PermissionError(13, "Permission denied", str(file))
        return real_open(file, *arguments, **options)

    for module in (builtins, io):
        monkeypatch.setattr(module, "open", open_unless_locked)
    added = init_project(tmp_path / "project", Source(tmp_path / "data"))
    assert (added.new_cases, added.failed) == (["a", "c"], ["locked", "series"])


def test_a_labelled_scan_that_networks_refuse_still_opens_and_exports(tmp_path):
    offset_kji = np.random.default_rng(0).integers(950, 1100, SCAN.voxels_kji.shape).astype(np.int16)
    offset_kji[:, 0] = -2000
    put(tmp_path / "data", {"a.nii": SCAN.with_voxels(offset_kji), "labels/a.nii": LABELS})
    case = init(tmp_path).case("a")

    assert np.array_equal(case.read_scan_to_show().voxels_kji, offset_kji)
    for layout in ("abdomenct1k", "nnunet", "seg-nrrd"):
        assert export_project(case.project.folder, tmp_path / layout, layout).cases == ["a"]
    write_volume(tmp_path / "moved/a.nrrd", SCAN.with_voxels(offset_kji))
    add_cases(case.project.folder, Source(tmp_path / "moved"))
    for for_network in (case.read_scan, training_cases(case.project)[0].read_complete):
        with pytest.raises(AbdomenCTError, match="offset by about 1024"):
            for_network()


def test_a_mistyped_split_is_named(tmp_path):
    (tmp_path / "cases.csv").write_text("case,split\na,Training\nb,train.\nc,Validation\n")
    events = []
    training_cases(small_project(tmp_path, cases=tmp_path / "cases.csv"), Progress(events.append))
    (warning,) = (event.message for event in events if event.kind == "warning")
    assert "'train.'" in warning


def test_a_mask_of_0_and_255_is_not_added_as_unannotated(tmp_path):
    put(tmp_path / "data", {"a.nii": None, "labels/a.nii": SCAN.with_voxels(mask(1).voxels_kji * 255)})
    project = init(tmp_path)
    assert contents(project) == {"a": None}
    assert "only 0 and 255" in check_project(project.folder)[0].message
    add_cases(project.folder, Source(tmp_path / "data", label_values="255=spleen"))
    assert contents(project) == {"a": ["spleen"]}


def test_a_lesion_named_by_an_adjective_is_part_of_its_organ(tmp_path):
    masks = {"pancreas": mask(1), "pancreatic_lesion": mask(2), "pancreatic_duct": mask(3)}
    put(tmp_path / "data/a", {"ct.nii": None} | {f"segmentations/{name}.nii": voxels for name, voxels in masks.items()})
    assert np.array_equal(labels_of(init(tmp_path), "a"), 4 * mask(1, 2).voxels_kji)


def test_no_scan_is_dropped_unsaid_for_its_name(run, tmp_path):
    save_as_dicom(tmp_path / "data/p1/Liver", noise_scan(seed=5))
    put(tmp_path / "data/p2", {"ct.nii": None, "ct_arterial.nii": None, "segmentations/aorta.nii": mask(1)})
    err = run("project", "init", tmp_path / "project", "--images", tmp_path / "data")[2]
    assert list(contents(open_project(tmp_path / "project"))) == ["p1_Liver", "p2"]
    assert "ct_arterial.nii; if they are scans" in err


def test_organs_that_no_label_has_are_pointed_out(run, tmp_path):
    put(tmp_path / "data", {"a.nii": None, "b.nii": None, "labels/a.nii": mask(1)})
    write_volume(tmp_path / "data/labels/b.nii", SCAN.with_voxels(mask(1).voxels_kji * 3))
    arguments = (tmp_path / "project", "--images", tmp_path / "data")
    assert "a: No kidney, spleen or pancreas is labelled" in run("project", "init", *arguments)[2]
    assert "Warning" not in run("project", "add", *arguments, "--organs", "liver,spleen")[2]
    assert contents(open_project(tmp_path / "project"))["a"] == ["liver", "spleen"]


@pytest.mark.parametrize("pattern", ["a/label.nii a/liver_metastasis.nii", "labels/a.nii labels/a_hepatic_lesion.nii"])
def test_a_lesions_mask_adds_to_a_label_map_and_does_not_replace_it(tmp_path, pattern):
    label_map, lesion = pattern.split()
    put(tmp_path / "data", {"a/ct.nii": None, label_map: LABELS, lesion: mask(0)})
    assert contents(project := init(tmp_path, label_values="abdomenct1k")) == {"a": ORGANS}
    assert np.array_equal(labels_of(project, "a"), LABELS.voxels_kji.clip(1))


def test_a_scan_may_be_named_for_its_diagnosis(tmp_path):
    masks = {"a/drawn/renal_cyst.nii": mask(2), "no scan/liver.nii": mask(1), "no scan/liver_tumor.nii": mask(2)}
    put(tmp_path / "data", {"renal_mass.nii": None, "liver_hcc.nii": None, "a/ct.nii": None} | masks)
    assert contents(init(tmp_path)) == {"a": [], "liver_hcc": None, "renal_mass": None}


def test_a_mask_beside_a_scan_gives_way_to_its_labels(run, tmp_path):
    put(tmp_path / "data", {"a.nii": None, "a_mask.nii": mask(1, 2, 3, 4), "labels/a.nii": LABELS})
    err = run("project", "init", tmp_path / "project", "--images", tmp_path / "data")[2]
    assert np.array_equal(labels_of(open_project(tmp_path / "project"), "a"), LABELS.voxels_kji)
    assert "a_mask.nii; give" in err
