"""Nothing of one scan shows over another, and nothing is lost by that."""

import numpy as np
import pytest
import slicer

from abdomenct import Volume, load_scheme
from abdomenct.core.drawing import Drawing
from abdomenct.core.terminology import segment_styles
from abdomenct.project.autosaves import autosaves_of
from AbdomenCT1KLib.logic.scene import add_volume, as_shown, ijk_to_local, remove_node
from AbdomenCT1KLib.logic.segments import add_segmentation, edit_stamp, write_drawing
from AbdomenCT1KLib.logic.visibility import ViewFollower, show_only
from AbdomenCT1KLib.logic.workspace import Workspace
from support.mrml import paint
from support.noise import noise_labels, noise_scan
from support.projects import small_project

SCAN = as_shown(noise_scan())  # Every scan here has this grid, so that no grid can tell them apart.


@pytest.fixture
def views(scene):
    made = [slicer.vtkMRMLSliceCompositeNode() for _ in range(2)]
    for view, name in zip(made, ("Red", "Green"), strict=True):
        view.SetLayoutName(name)
    return [scene.AddNode(view) for view in made]


@pytest.fixture
def show(scene, views):
    """As any module may: it sets the views' scans, and tells nobody."""
    follower = ViewFollower(scene)

    def show_scans(red, green=None):
        for view, scan in zip(views, (red, green or red), strict=True):
            view.SetBackgroundVolumeID(scan.GetID())
        follower.poll()

    return show_scans


def drawn_on(volume_node, from_file=False):
    node, labels_kji = add_segmentation(volume_node, "drawn"), noise_labels(SCAN).voxels_kji
    drawing = Drawing.of_labels(labels_kji, segment_styles(load_scheme(), labels_kji), {})
    write_drawing(node, drawing, ijk_to_local(volume_node))
    if from_file:
        node.SetNodeReferenceID(node.GetReferenceImageGeometryReferenceRole(), None)
    return node


def visible(*nodes):
    return [bool(node.GetDisplayNode().GetVisibility()) for node in nodes]


@pytest.mark.parametrize("from_file", [False, True])
def test_a_projects_case_and_a_scan_outside_it_each_show_only_their_own(scene, show, tmp_path, from_file):
    outside = add_volume(scene, SCAN)
    drawn, workspace = drawn_on(outside, from_file), Workspace(scene)
    show(outside)
    stamp = edit_stamp(drawn)
    workspace.open_project(small_project(tmp_path).folder, "ann")
    session = workspace.open_case("a")
    assert visible(drawn, session.nodes.segmentation_node) == [False, True]

    paint(session, "liver", np.s_[:2, :2, :2])
    show(outside)
    assert visible(drawn, session.nodes.segmentation_node) == [True, False]
    assert (edit_stamp(drawn), session.is_modified) == (stamp, True)

    show(session.nodes.volume_node)
    on_the_case = drawn_on(session.nodes.volume_node)
    show(session.nodes.volume_node)
    show(workspace.open_case("b").nodes.volume_node)
    assert visible(drawn, on_the_case, workspace.session.nodes.segmentation_node) == [False, False, True]
    assert len(autosaves_of(session.case)) == 1
    workspace.close()


def test_a_second_scan_hides_all_that_was_drawn_on_the_first_even_once_that_is_removed(scene, views, show):
    first, second = add_volume(scene, SCAN), add_volume(scene, SCAN)
    model, label_map = (scene.AddNewNodeByClass(name) for name in ("vtkMRMLModelNode", "vtkMRMLLabelMapVolumeNode"))
    model.CreateDefaultDisplayNodes()
    drawn, put_away = drawn_on(first), drawn_on(first)
    put_away.SetDisplayVisibility(False)
    views[0].SetLabelVolumeID(label_map.GetID())
    show(first)
    assert views[0].GetLabelVolumeID() == label_map.GetID()
    show(second)
    assert (visible(drawn, model, put_away), views[0].GetLabelVolumeID()) == ([False] * 3, None)
    show(first)
    assert visible(drawn, model, put_away) == [True, True, False]
    remove_node(first)
    show_only(second)
    assert visible(drawn, model) == [False, False]


def test_scans_side_by_side_each_keep_their_own(scene, show):
    first, second = add_volume(scene, SCAN), add_volume(scene, SCAN)
    drawn = drawn_on(first), drawn_on(second)
    show(first, second)
    assert visible(*drawn) == [True, True]
    assert [node.GetDisplayNode().GetViewNodeIDs() for node in drawn] == [
        ("vtkMRMLSliceNodeRed",),
        ("vtkMRMLSliceNodeGreen",),
    ]
    show(second)
    assert (visible(*drawn), drawn[1].GetDisplayNode().GetNumberOfViewNodeIDs()) == ([False, True], 0)


def test_labels_that_are_loaded_before_their_scan_show_over_it_and_the_eye_is_obeyed(scene, show):
    first = add_volume(scene, SCAN)
    second = add_volume(scene, Volume(SCAN.voxels_kji, SCAN.ijk_to_ras @ np.diag([1.3, 1.3, 1.3, 1])))
    drawn = drawn_on(second, from_file=True)
    show(first)
    show(second)
    assert visible(drawn) == [True]
    show(first)
    assert visible(drawn) == [False]
    drawn.SetDisplayVisibility(True)  # To compare two phases, say.
    add_volume(scene, SCAN)
    show(first)
    assert visible(drawn) == [True]
