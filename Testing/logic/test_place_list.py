"""The places to check on a real MRML scene: searching ahead, what stays offered, repairs, and the contact sheet."""

import numpy as np
import pytest
import slicer

from abdomenct import AbdomenCTError
from abdomenct.screening.features import voxel_at
from abdomenct.screening.places.place import Repair
from abdomenct.screening.verdicts import label_digest, mark_right
from AbdomenCT1KLib.logic.scene import as_shown
from AbdomenCT1KLib.logic.workspace import Workspace
from AbdomenCT1KSegmentLib.logic.click_session import Editor
from AbdomenCT1KSegmentLib.logic.contact_sheet import ContactSheet
from AbdomenCT1KSegmentLib.logic.edit_log import EditLog
from AbdomenCT1KSegmentLib.logic.place_list import PlaceList
from AbdomenCT1KSegmentLib.logic.place_repair import apply_repair
from AbdomenCT1KSegmentLib.logic.place_search import SearchAhead
from support.mrml import paint
from support.places import faulty_abdomen
from support.screening import LIVER, SCHEME, SPLEEN, abdomen, project_of


@pytest.fixture
def workspace(scene, tmp_path):
    scan, _, wrong = faulty_abdomen()
    project_of(tmp_path, {"a": abdomen(1, step=4), "b": (scan, wrong)}, orientation="LAS")
    workspace = Workspace(scene)
    workspace.open_project(tmp_path / "project", "Ada")
    yield workspace
    workspace.close()


def listed(session, started=None):
    places = PlaceList(session.nodes.volume_node, session.nodes.segmentation_node, session.case, started)
    places.wait()
    return places


def offering(places, repair):
    return next((place for place in places.offered if place.repair == repair), None)


def editor_of(session):
    node, logic = session.nodes.segmentation_node, slicer.vtkSlicerSegmentEditorLogic()
    settings = node.GetScene().AddNewNodeByClass("vtkMRMLSegmentEditorNode")
    settings.SetAndObserveSegmentationNode(node)
    settings.SetAndObserveSourceVolumeNode(session.nodes.volume_node)
    logic.SetMRMLScene(node.GetScene())
    logic.SetSegmentEditorNode(settings)

    def modify(identifier, image, is_added):
        mode = logic.ModificationModeAdd if is_added else logic.ModificationModeRemove
        logic.ModifySegmentByLabelmap(node, identifier, image, mode, True, False)

    return Editor(settings, lambda: None, modify)


def test_the_next_case_opens_with_its_places_less_those_of_a_label_marked_right(workspace):
    case = workspace.worklist.project.case("b")
    mark_right(case, SPLEEN, label_digest(case.history.labels(1).reoriented("RAS").voxels_kji == SPLEEN.value), "Bo")
    workspace.open_case("a")
    ahead = SearchAhead(workspace)
    while not ahead.is_done:
        workspace.tick()
        ahead.poll()
    session = workspace.step(+1)
    started = ahead.take(session)
    assert started.state == "done"
    assert {place.repair for place in listed(session, started).offered if place.has_exact_repair} == {
        Repair.FILL,
        Repair.GIVE,
    }


def test_a_serious_place_is_dismissed_by_a_look_or_a_repair_and_not_by_a_touch(workspace):
    session = workspace.open_case("b")
    places = listed(session)
    (hole,) = places.unseen_serious()
    places.preview(hole)
    paint(session, "liver", hole.box(places.scan, 0))
    (hole,) = places.unseen_serious()
    assert places.step(+1) is hole and places.unseen_serious() == []
    paint(session, "liver", hole.box(places.scan, 5))  # The look was at the labels as they were.
    (rest,) = places.unseen_serious()
    assert places.step(+1) is rest and places.unseen_serious() == []

    edits, editor = EditLog(session.nodes.volume_node, session.nodes.segmentation_node), editor_of(session)
    stray = offering(places, Repair.REMOVE)
    assert apply_repair(places, stray, editor, edits) == pytest.approx(stray.volume_ml, abs=0.01)
    places.wait()
    assert stray not in places.offered
    with pytest.raises(AbdomenCTError, match="has changed here"):
        apply_repair(places, stray, editor, edits)


def test_a_hole_that_a_person_erased_is_not_filled(workspace):
    session = workspace.open_case("b")
    places, edits = listed(session), EditLog(session.nodes.volume_node, session.nodes.segmentation_node)
    hole = offering(places, Repair.FILL)
    middle = hole.box(places.scan, 1)
    paint(session, "liver", middle)
    edits.follow()
    edits.is_painting = True
    paint(session, "liver", middle, erase=True)
    apply_repair(places, hole, editor_of(session), edits)
    changed_kji = as_shown(session.nodes.labels()[0]).voxels_kji != as_shown(session.saved_labels).voxels_kji
    assert not changed_kji[middle].any() and changed_kji.sum() * places.scan.voxel_ml > 0.8 * hole.volume_ml


@pytest.mark.parametrize(("orientation", "size_px"), [("RAS", (900, 670)), ("IPL", (300, 1000))])
def test_the_sheet_outlines_every_organ_and_a_pixel_leads_to_its_voxel(orientation, size_px):
    scan, labels = (volume.reoriented(orientation) for volume in abdomen(step=2))
    sheet = ContactSheet(
        scan, labels, {organ.value: organ.colour_rgb for organ in SCHEME.organs}, [], size_px, (-160, 240)
    )
    assert sheet.rgb.shape[1] <= size_px[0] and sheet.rgb.shape[0] <= size_px[1] and len(sheet.slices_k) >= 20
    for organ in SCHEME.organs:
        pixels_yx = np.argwhere((sheet.rgb == organ.colour_rgb).all(axis=2))[::20]
        voxels_kji = np.rint([voxel_at(scan.ijk_to_ras, sheet.at(x, y)[0]) for y, x in pixels_yx]).astype(int)
        assert np.mean(labels.voxels_kji[*voxels_kji.T] == organ.value) > 0.95
    liver_x, spleen_x = (
        np.argwhere((sheet.rgb == organ.colour_rgb).all(axis=2))[:, 1].min() for organ in (LIVER, SPLEEN)
    )
    assert liver_x < spleen_x and sheet.at(-1, 0) is None
