"""Following strokes and completing from them, on a real MRML scene."""

import numpy as np
import pytest

from abdomenct import AbdomenCTError, Source, Volume, init_project
from abdomenct.core.files import write_volume
from AbdomenCT1KLib.logic.submission_check import SubmissionCheck
from AbdomenCT1KLib.logic.workspace import Workspace
from AbdomenCT1KSegmentLib.logic.completion_session import CompletionSession
from support.mrml import labels_of, paint, segment_id
from support.noise import grid
from support.volumes import dsc

K, J, I = np.ogrid[:40, :48, :64]  # noqa: E741
BALL = (K - 20) ** 2 + (J - 24) ** 2 + (I - 20) ** 2 < 14**2
OTHER = (K - 20) ** 2 + (J - 24) ** 2 + (I - 50) ** 2 < 8**2


@pytest.fixture
def workspace(scene, tmp_path):
    hu = np.where(BALL | OTHER, 100, -100) + np.random.default_rng(0).normal(0, 10, BALL.shape)
    write_volume(tmp_path / "scans/a.nii", Volume(hu.astype(np.int16), grid("LAS", (2, 2, 2))))
    workspace = Workspace(scene)
    workspace.open_project(init_project(tmp_path / "project", Source(tmp_path / "scans")).project.folder)
    workspace.resume()
    return workspace


def watching(session):
    return CompletionSession(session.nodes.volume_node, session.nodes.segmentation_node)


def draw(session, completing, name, mask, **settings):
    paint(session, name, mask, **settings)
    completing.follow()


def complete(session, completing):
    completing.start().result()
    completing.apply(lambda: None)
    return session.nodes.drawing().labels(session.scheme)


def slices(session, completing, name):
    return completing.slices(segment_id(session.nodes.segmentation_node, name))


def test_drawn_slices_are_noted_completed_and_kept_with_the_case(workspace, scene):
    session, completing = workspace.session, watching(workspace.session)
    with pytest.raises(AbdomenCTError, match="No slice is drawn"):
        completing.start().result()
    for plane in (K == 10, K == 20, K == 30, J == 24):
        draw(session, completing, "liver", BALL & plane)
    draw(session, completing, "spleen", OTHER)
    assert slices(session, completing, "liver") == [(0, 10), (0, 20), (0, 30), (1, 24)]
    assert slices(session, completing, "spleen") == []
    nodes = scene.GetNumberOfNodes()

    labels_kji = complete(session, completing)

    assert dsc(labels_kji == 1, BALL) > 0.95
    assert np.array_equal(labels_kji[[10, 20, 30]] == 1, BALL[[10, 20, 30]])
    assert np.array_equal(labels_kji == 3, OTHER)
    assert scene.GetNumberOfNodes() == nodes
    session = workspace.open_case("a")
    completing = watching(session)
    assert session.revision.drawn_slices == {"liver": {"k": [9, 19, 29], "j": [24]}}  # In the file's own order.
    assert np.array_equal(complete(session, completing), labels_kji)


def test_a_correction_to_a_draft_spreads_and_an_edit_in_3d_stays(workspace):
    session = workspace.session
    session.take_draft((BALL & (I < 28)).astype(np.uint8), session.scheme.organs, "starter")
    completing = watching(session)
    for k in (14, 26):
        draw(session, completing, "liver", BALL & (k == K))
    hole = np.s_[16:19, 22:26, 12:16]
    draw(session, completing, "liver", hole, erase=True)

    for _ in range(2):
        labels_kji = complete(session, completing)
        assert (labels_kji[20] == 1)[(BALL & (I >= 28))[20]].mean() > 0.5  # Of what the draft lacked.
        assert not labels_kji[hole].any()
        assert slices(session, completing, "liver") == [(0, 14), (0, 26)]


def test_painting_over_a_neighbour_marks_only_the_painted_segment(workspace):
    session, completing = workspace.session, watching(workspace.session)
    draw(session, completing, "spleen", OTHER)
    draw(session, completing, "liver", np.s_[20, 20:28, 40:46])
    assert (slices(session, completing, "liver"), slices(session, completing, "spleen")) == ([(0, 20)], [])


def test_the_preview_is_what_apply_does_and_a_neighbours_draft_gives_way(workspace):
    session, wrong, spill = workspace.session, BALL & (I >= 26), (abs(K - 20) < 4) & (abs(J - 24) < 5) & (I < 7)
    session.take_draft(np.uint8((BALL | spill) + 2 * wrong + 3 * OTHER), session.scheme.organs, "starter")
    completing = watching(session)
    for k in (12, 16, 20, 24, 28):
        draw(session, completing, "liver", wrong & (k == K))
    draw(session, completing, "liver", spill & ~BALL & (K == 21), erase=True)
    before_kji = session.nodes.drawing().labels(session.scheme)

    completing.start().result()
    node, volume_node, changes_ml = completing.preview_node, session.nodes.volume_node, completing.changes_ml()
    shown = {
        name: labels_of(node, volume_node, [segment_id(node, name)]) > 0
        for name in ("Added to liver", "Removed from liver", "Removed from spleen")
    }
    assert node.GetSegmentation().GetNumberOfSegments() == len(shown)
    added, removed, taken = (node.GetSegmentation().GetSegment(segment_id(node, name)).GetColor() for name in shown)
    assert added != removed == taken
    completing.apply(lambda: None)

    after_kji = session.nodes.drawing().labels(session.scheme)
    assert np.array_equal(shown["Added to liver"], (after_kji == 1) & (before_kji != 1))
    assert np.array_equal(shown["Removed from liver"], (after_kji != 1) & (before_kji == 1))
    assert np.array_equal(shown["Removed from spleen"], (after_kji != 3) & (before_kji == 3))
    added_ml, removed_ml, taken_ml = (pytest.approx(mask.sum() * 0.008) for mask in shown.values())
    assert changes_ml == [("liver", added_ml, removed_ml), ("spleen", 0, taken_ml)]
    assert (after_kji[wrong] == 1).mean() > 0.95 and (after_kji[spill & ~BALL] == 0).mean() > 0.9
    assert (after_kji[OTHER] == 3).all()


@pytest.mark.parametrize("is_marked", [False, True])
@pytest.mark.parametrize("is_reopened", [False, True])
def test_a_stroke_does_not_finish_its_slice_but_marking_does(workspace, is_marked, is_reopened):
    session, hole = workspace.session, (abs(K - 20) < 6) & (abs(J - 24) < 6) & (abs(I - 20) < 6)
    session.take_draft(np.uint8(BALL & ~hole), session.scheme.organs, "starter")
    completing = watching(session)
    for stroke in (K == 16, K == 24, (K == 20) & (J == 24)):
        paint(session, "liver", hole & stroke)
        completing.follow(view_axis=0)
    if is_reopened:
        session = workspace.open_case("a")
        completing = watching(session)
    if is_marked:
        completing.mark(segment_id(session.nodes.segmentation_node, "liver"), (0, 20), True)
    liver = complete(session, completing) == 1
    assert np.array_equal(liver & ~hole, BALL & ~hole)
    assert liver[20][hole[20]].sum() == (11 if is_marked else 121)


def test_what_a_person_painted_is_never_taken_and_an_allowed_overlap_stays(workspace):
    session, inner = workspace.session, (abs(J - 24) < 7) & (abs(I - 20) < 7)
    session.take_draft(np.uint8(BALL), session.scheme.organs, "starter")
    completing, dot = watching(session), np.s_[19:22, 23:26, 19:22]
    draw(session, completing, "pancreas", dot)
    for k in (16, 24):
        draw(session, completing, "spleen", inner & (k == K))
    labels_kji = complete(session, completing)
    assert (labels_kji[dot] == 4).all() and (labels_kji[18, 20:29, 16:25] == 3).all()

    session.take_draft(np.uint8(BALL), session.scheme.organs, "starter")
    completing.follow()
    for k in (16, 24):
        draw(session, completing, "spleen", inner & (k == K), over_others=False)
    completing.start().result()
    assert [name for name, *_ in completing.changes_ml()] == ["spleen"]


def test_corrections_of_an_earlier_sitting_spread_and_a_later_touch_stays_local(workspace):
    session = workspace.session
    session.take_draft(np.uint8(BALL & (I < 28)), session.scheme.organs, "starter")
    completing = watching(session)
    for k in (16, 24):
        draw(session, completing, "liver", BALL & (k == K))
    completing.start().result()
    [(_, at_once_ml, _)] = completing.changes_ml()
    completing.discard_preview()
    session = workspace.open_case("a")
    completing, before_kji = watching(session), session.nodes.drawing().labels(session.scheme)
    first_kji = complete(session, completing)
    assert np.count_nonzero(first_kji != before_kji) * 0.008 == pytest.approx(at_once_ml, rel=0.1)
    assert (first_kji == 1)[BALL & (I >= 28) & (abs(K - 20) < 4)].mean() > 0.85
    draw(session, completing, "liver", np.s_[20, 21:28, 5:9], erase=True)
    assert np.array_equal(complete(session, completing)[..., 20:], first_kji[..., 20:])


def test_kidneys_drawn_on_different_slices_are_both_whole(workspace):
    session, completing = workspace.session, watching(workspace.session)
    for ball, indices in ((BALL, (9, 20, 31)), (OTHER, (15, 25))):
        for k in indices:
            draw(session, completing, "kidney", ball & (k == K))
    kidneys = complete(session, completing) == 2
    assert kidneys[9:32, 24, 20].all()
    assert kidneys[15:26, 24, 50].all()
    assert not kidneys[:, :, 38].any()


def test_slices_drawn_unobserved_are_found_and_a_stale_preview_is_never_applied(workspace):
    session = workspace.session
    paint(session, "liver", BALL & (K % 8 == 4))
    completing = watching(session)
    completing.start().result()
    paint(session, "spleen", OTHER)
    with pytest.raises(AbdomenCTError, match="changed after the preview"):
        completing.apply(lambda: None)
    assert dsc(complete(session, completing) == 1, BALL) > 0.9
    axis, index = completing.start_suggestion(segment_id(session.nodes.segmentation_node, "liver")).result()
    assert axis == 0
    assert index % 8 != 4


def test_sparse_labels_are_completed_into_their_unannotated_voxels(workspace):
    session = workspace.session
    session.nodes.show_labels(session.nodes.on_scan(np.where(K % 8 == 4, BALL, 255).astype(np.uint8)), {})
    assert dsc(complete(session, watching(session)) == 1, BALL) > 0.9


def test_slices_that_were_never_completed_are_noticed_and_a_restore_is_no_edit(workspace):
    session, completing = workspace.session, watching(workspace.session)
    for k in (10, 20, 30):
        draw(session, completing, "liver", BALL & (k == K))
    assert [organ.name for organ in SubmissionCheck(session).sparse_organs()] == ["liver"]
    session.save()
    first = complete(session, completing)
    assert SubmissionCheck(session).sparse_organs() == []
    draw(session, completing, "liver", OTHER)
    complete(session, completing)
    session.save()
    session.restore(1)
    assert np.array_equal(complete(session, completing), first)
