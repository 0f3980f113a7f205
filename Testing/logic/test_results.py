import shutil

import numpy as np
import pytest
import slicer

from abdomenct import AbdomenCTError
from abdomenct.cli.main import build_parser
from abdomenct.core.files import write_volume
from abdomenct.evaluating.requests import EvaluateRequest
from abdomenct.project.revisions import State
from AbdomenCT1KBenchmarkLib.logic.commands import start_command
from AbdomenCT1KBenchmarkLib.logic.evaluating import evaluation_results, has_scored, start_evaluation
from AbdomenCT1KBenchmarkLib.logic.requests import completed
from AbdomenCT1KBenchmarkLib.logic.results import benchmark_results
from AbdomenCT1KBenchmarkLib.logic.viewer import Viewer
from AbdomenCT1KLib.logic.engine import Engine
from AbdomenCT1KLib.logic.workspace import Workspace
from support.mrml import labels_of, paint
from support.projects import edit, small_project
from support.scored_runs import ISLAND_KJI, blocks, scored_run

NO_ENGINE = Engine("", {})


def test_the_tables_have_the_means_and_the_worst_case_first(tmp_path):
    results = benchmark_results(scored_run(tmp_path)[1])
    # Half of a liver gives 2/3, and one voxel more than 27 gives 54/55.
    assert results.summary_rows("dsc") == [["mine", "83.3 ± 23.6", "99.1 ± 1.3"]]
    assert results.case_rows("mine", "dsc") == [["b", "66.7", "100.0"], ["a", "100.0", "98.2"]]
    assert [row[0] for row in results.case_rows("mine", "hd95_mm")] == ["b", "a"]


def test_a_case_opens_at_its_error_with_the_revision_that_was_scored(tmp_path, scene):
    project, run = scored_run(tmp_path)
    project.case("a").history.save(edit("Ada", 1, State.SUBMITTED), blocks(missed_slices=6))
    case, viewer = benchmark_results(run).reader("mine", "a")(), Viewer(scene)
    np.testing.assert_allclose(case.place_ras, (blocks().ijk_to_ras @ [*ISLAND_KJI[::-1], 1])[:3], atol=1e-4)
    assert case.score.organ == "spleen" and len(case.notes) == 1 and "revision 1" in case.notes[0]
    nodes = viewer.show(case)
    for node, wanted in ((nodes.segmentation_node, blocks()), (viewer.prediction_node, blocks(with_island=True))):
        shown = nodes.on_scan(labels_of(node, nodes.volume_node))
        np.testing.assert_array_equal(shown.aligned_to(wanted).voxels_kji, wanted.voxels_kji)
    scan = nodes.on_scan(slicer.util.arrayFromVolume(nodes.volume_node))
    assert scan.fingerprint() == project.case("a").scan_fingerprint()


def test_viewing_the_case_that_is_being_drawn_leaves_the_drawing_and_the_project_alone(tmp_path, scene):
    project, run = scored_run(tmp_path)
    workspace, viewer, results = Workspace(scene), Viewer(scene), benchmark_results(run)
    workspace.open_project(project.folder)
    session = workspace.open_case("a")
    paint(session, "pancreas", np.s_[0:2, 0:2, 0:2])
    views = scene.AddNewNodeByClass("vtkMRMLSliceCompositeNode")
    views.SetBackgroundVolumeID(session.nodes.volume_node.GetID())
    drawn, display = session.nodes.labels()[0].voxels_kji.copy(), session.nodes.segmentation_node.GetDisplayNode()
    node_count, files = scene.GetNumberOfNodes(), sorted(project.folder.glob("cases/*/revisions/**/*"))

    for name in "ba":
        viewer.show(results.reader("mine", name)())
        paint(viewer, "liver", np.s_[:])
        workspace.tick()
        assert not display.GetVisibility() and not views.GetBackgroundVolumeID()
    viewer.close()

    assert display.GetVisibility() and views.GetBackgroundVolumeID() == session.nodes.volume_node.GetID()
    assert workspace.session is session and session.is_modified
    np.testing.assert_array_equal(session.nodes.labels()[0].voxels_kji, drawn)
    assert (scene.GetNumberOfNodes(), sorted(project.folder.glob("cases/*/revisions/**/*"))) == (node_count, files)
    workspace.close()


def test_a_moved_project_is_known_by_its_identifier_and_not_by_its_place(tmp_path):
    project, run = scored_run(tmp_path)
    shutil.move(project.folder, tmp_path / "moved")
    shutil.move(small_project(tmp_path / "other").folder, project.folder)  # It has a case a too.
    with pytest.raises(AbdomenCTError, match="choose its folder"):
        benchmark_results(run).reader("mine", "a")()
    assert benchmark_results(run, lambda: str(tmp_path / "moved")).reader("mine", "a")().notes == []


def test_a_prediction_that_was_replaced_since_does_not_pass_for_the_scored_one(tmp_path):
    _, run = scored_run(tmp_path)
    write_volume(run.folder / "predicted/b.nii.gz", blocks())
    assert "changed since" in benchmark_results(run).reader("mine", "b")().notes[0]


def test_two_folders_are_scored_without_an_engine_though_a_prediction_is_missing(tmp_path):
    _, run = scored_run(tmp_path)
    (run.folder / "predicted/a.nii.gz").unlink()
    swapped = blocks(missed_slices=4)
    write_volume(run.folder / "predicted/b.nii.gz", swapped.with_voxels(np.uint8([0, 5, 0, 1])[swapped.voxels_kji]))
    folders = str(tmp_path / "labels"), str(run.folder / "predicted")
    work = start_command(["evaluate", *folders, "--organs=liver", "--prediction-labels=totalsegmentator"], NO_ENGINE)
    request = completed(
        EvaluateRequest(folders[0], [folders[1]], "", organs=["liver"], prediction_labels=["totalsegmentator"])
    )
    assert work.wait() == "failed" and has_scored(work)
    results = evaluation_results(request, work.warnings)
    assert results.case_rows("predicted", "dsc") == [["a", "0.0"], ["b", "66.7"]]
    assert "no usable prediction for 1 of 2" in results.caveats["predicted"][0]
    missing, renumbered = (results.reader("predicted", name)() for name in "ab")
    assert missing.prediction is None and "no scan" in missing.notes[0] and "no prediction" in missing.notes[1]
    np.testing.assert_array_equal(renumbered.prediction.voxels_kji, swapped.voxels_kji)
    read = build_parser().parse_args(request.arguments)
    assert (read.organs, read.prediction_labels, read.output) == (["liver"], ["totalsegmentator"], str(results.folder))


def test_a_cases_table_says_what_is_scored_and_a_broken_scan_costs_only_the_picture(tmp_path):
    _, run = scored_run(tmp_path)
    table = tmp_path / "annotated.csv"
    table.write_text("Case;Annotated_organs\na;liver\nb;spleen\n", encoding="utf-8-sig")
    scan_path = next((tmp_path / "images").glob("a*"))
    scan_path.write_bytes(scan_path.read_bytes()[:-100])
    folders = str(tmp_path / "labels"), str(run.folder / "predicted")
    request = completed(EvaluateRequest(folders[0], [folders[1]], "", scans=str(scan_path.parent), cases=f'"{table}"'))
    start_evaluation(request, NO_ENGINE).result()
    results = evaluation_results(request, [])
    assert results.case_rows("predicted", "dsc") == [["a", "100.0", ""], ["b", "", "100.0"]]
    assert build_parser().parse_args(request.arguments).cases == str(table)
    case = results.reader("predicted", "a")()
    assert case.prediction and "cut short" in case.notes[0]
