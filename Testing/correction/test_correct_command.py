"""``abdomenct correct`` with the built-in click model."""

import os
import subprocess
import sys

import numpy as np
import pytest
from scipy import ndimage

import abdomenct
from abdomenct.core.files import read_annotation, write_volume
from abdomenct.core.progress import MUTED
from abdomenct.correction.clicks.markups import read_strokes
from support.markups import markup, save_markups
from support.projects import small_project
from support.screening import abdomen
from support.volumes import dsc

SCHEME = abdomenct.load_scheme()


def deepest(mask):
    return tuple(map(int, np.unravel_index(ndimage.distance_transform_edt(mask).argmax(), mask.shape)))


@pytest.fixture
def case(tmp_path, monkeypatch):
    """The phantom in an odd voxel order. Its draft lacks the spleen, and a point lies there."""
    monkeypatch.chdir(tmp_path)
    scan, truth = (volume.reoriented("PIR") for volume in abdomen())
    spleen = truth.voxels_kji == 3
    write_volume("ct.nii", scan)
    write_volume("draft.nii", truth.with_voxels(truth.voxels_kji * ~spleen))
    save_markups(tmp_path / "points.mrk.json", markup(scan, [("spleen-1", deepest(spleen))]))
    return scan, truth.voxels_kji


def correct(run, *options, output="out.nii.gz"):
    return run("correct", "ct.nii", "--points", "points.mrk.json", "-o", output, *options)


def test_a_click_brings_a_missed_organ_back_exactly_as_the_corrector_does(run, case):
    scan, truth = case
    status, out, _ = correct(run, "--draft", "draft.nii")
    assert status == 0 and "ml added to the spleen" in out
    written = abdomenct.read_labels("out.nii.gz", SCHEME).voxels_kji
    assert dsc(written == 3, truth == 3) > 0.85
    corrector = abdomenct.Corrector(scan, abdomenct.read_labels("draft.nii", SCHEME))
    corrector.click("spleen", deepest(truth == 3))
    assert np.array_equal(written, corrector.labels.voxels_kji)


def test_from_nothing_only_the_clicked_organ_is_written_and_torch_is_never_imported(case, tmp_path):
    script = (
        "import sys, abdomenct;"
        "abdomenct.correct('ct.nii', 'out.seg.nrrd', 'points.mrk.json'); assert 'torch' not in sys.modules"
    )
    subprocess.run(
        [sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}, check=True
    )
    labels, organs = read_annotation(tmp_path / "out.seg.nrrd", SCHEME)
    assert [organ.name for organ in organs] == ["spleen"] and dsc(labels.voxels_kji == 3, case[1] == 3) > 0.85


def test_no_scan_input_revision_or_drawing_is_replaced(run, case, tmp_path):
    write_volume("other-scan.nii", case[0])
    write_volume("drawing.nii", case[0].with_voxels(case[1]))
    revision = next((small_project(tmp_path / "study").folder / "cases").rglob("*.nii.gz"))
    for output in ("ct.nii", "draft.nii", "other-scan.nii", revision, "drawing.nii"):
        before = (tmp_path / output).read_bytes()
        options = [] if output == "drawing.nii" else ["--overwrite"]
        status, _, err = correct(run, "--draft", "draft.nii", *options, "--progress=none", output=output)
        assert status and "choose another output" in err and (tmp_path / output).read_bytes() == before
    assert correct(run, "--overwrite", output="drawing.nii")[0] == 0


def test_correct_and_refine_replace_only_their_own_output_unasked(run, case):
    def refine(output):
        return run("refine", "ct.nii", "--draft", "draft.nii", "-o", output)

    assert refine("refined.nii")[0] == 0 and correct(run, output="clicked.nii")[0] == 0
    for (status, _, err), kind in (
        (correct(run, output="refined.nii"), "refined"),
        (refine("clicked.nii"), "corrected"),
    ):
        assert status == 1 and f"was {kind}, so it is kept" in err
    assert refine("refined.nii")[0] == 0 and correct(run, output="clicked.nii")[0] == 0


def test_another_tools_draft_is_read_by_its_values(run, case):
    scan, truth = case
    write_volume("total.nii", scan.with_voxels(np.array([0, 5, 2, 0, 7], np.uint8)[truth]))
    assert correct(run, "--draft", "total.nii")[0] == 1
    assert correct(run, "--draft", "total.nii", "--draft-values", "5=liver,2=kidney,7=pancreas")[0] == 0
    assert dsc(abdomenct.read_labels("out.nii.gz", SCHEME).voxels_kji == 1, truth == 1) > 0.99


@pytest.mark.parametrize("system", ["LPS", "RAS"])
def test_points_are_clicks_and_curves_are_strokes_in_the_files_order(case, tmp_path, system):
    scan, _ = case
    points = markup(scan, [("Liver-1", (3, 4, 5)), ("not liver_1-2", (6, 7, 8)), ("-kidney", (1, 2, 3))], system=system)
    curve = markup(scan, [("not spleen-1", (9, 1, 1)), ("not spleen-2", (9, 5, 2))], "Curve", system)
    unplaced = markup(scan, [("liver-3", (0, 0, 0))], positionStatus="undefined")
    events = []
    path = save_markups(tmp_path / "all.mrk.json", points, unplaced, curve)
    strokes = read_strokes(path, scan, SCHEME, abdomenct.Progress(events.append))
    assert [(stroke.organ.name, stroke.inside, stroke.points_kji.tolist()) for stroke in strokes] == [
        ("liver", True, [[3, 4, 5]]),
        ("liver", False, [[6, 7, 8]]),
        ("kidney", False, [[1, 2, 3]]),
        ("spleen", False, [[9, 1, 1], [9, 5, 2]]),
    ]
    assert [event.kind for event in events] == ["warning"] and "liver-3" in events[0].message


@pytest.mark.parametrize(
    ("points", "fields", "message"),
    [
        ([("F-1", (1, 1, 1))], {}, "names no organ"),
        ([("liver", (-3, 1, 1))], {}, "outside the scan"),
        ([("liver", (1, 1, 1))], {"selected": False}, "unselected"),
        ([("liver", (1, 1, 1))], {"kind": "ROI"}, "of type ROI"),
        ([("liver", (1, 1, 1))], {"position": [1, 2]}, "not a markups file"),
        ([("liver", (1, 1, 1)), ("not liver", (1, 5, 1))], {"kind": "Line"}, "label them alike"),
        ([], {}, "no placed point"),
    ],
)
def test_points_of_unclear_meaning_are_refused(case, tmp_path, points, fields, message):
    path = save_markups(tmp_path / "odd.mrk.json", markup(case[0], points, **fields))
    with pytest.raises(abdomenct.UsageError, match=message):
        read_strokes(path, case[0], SCHEME, MUTED)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--points", "draft.nii"], "not a markups file"),
        (["--draft", "missing.nii"], "does not exist"),
        (["--model", "ct.nii"], "not a click model"),
        (["-o", "out.png"], "no format that can be written"),
    ],
)
def test_a_wrong_file_gets_one_sentence_and_nothing_is_written(run, case, tmp_path, options, message):
    status, _, err = correct(run, *options, "--progress=none")
    assert status == 2 and message in err and err.count("\n") == 1 and not list(tmp_path.glob("out*"))


def test_the_labels_depend_neither_on_the_voxel_order_nor_on_earlier_clicks_nor_on_nan_for_air(case):
    scan, truth = case
    corrector = abdomenct.Corrector(scan)
    corrector.click("liver", deepest(truth == 2))
    corrector.undo()
    corrector.click("spleen", point := deepest(truth == 3))
    marked = np.zeros(truth.shape, bool)
    marked[point] = True
    turned = scan.with_voxels(np.where(scan.voxels_kji > -1000, scan.voxels_kji, np.nan)).reoriented("LAS")
    other = abdomenct.Corrector(turned)
    other.click("spleen", np.argwhere(scan.with_voxels(marked).reoriented("LAS").voxels_kji)[0])
    assert np.array_equal(other.labels.aligned_to(scan).voxels_kji, corrector.labels.voxels_kji)
