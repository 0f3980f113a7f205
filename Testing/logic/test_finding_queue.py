from dataclasses import replace

import numpy as np
import pytest

from abdomenct import AbdomenCTError, write_labels
from abdomenct.core.files.log_odds import write_log_odds
from abdomenct.project.pinned import pin
from abdomenct.screening.folder import FIVE_FOLD, Screening, StoredPrediction
from abdomenct.screening.requests import ScreenRequest
from AbdomenCT1KLib.logic.engine import Engine
from AbdomenCT1KLib.logic.finding_queue import FindingQueue
from AbdomenCT1KLib.logic.screening import start_screening
from AbdomenCT1KLib.logic.workspace import Workspace
from support.screening import KIDNEY, LIVER, SCHEME, SPLEEN, abdomen, project_of, without


@pytest.fixture(params=["LPS", "LAS"])
def queue(scene, tmp_path, request):
    """A liver with skipped slices and a spleen labelled as kidney. The true labels serve as the prediction."""
    scan, labels = abdomen(step=2)
    wrong = without(labels, LIVER, np.s_[35:37])
    wrong.voxels_kji[labels.voxels_kji == SPLEEN.value] = KIDNEY.value
    project = project_of(tmp_path, {"a": (scan, wrong)}, orientation=request.param)
    start_screening(ScreenRequest(project.folder, tmp_path / "out", checks_only=True), Engine("", {})).result()
    write_labels(tmp_path / "out/a.nii", labels, SCHEME)
    write_log_odds(tmp_path / "out/a.npz", {})
    screening = Screening(tmp_path / "out", project)
    predictions = {"a": StoredPrediction("a.nii", "a.npz", pin(project.case("a")).scan_digest)}
    names = [organ.name for organ in SCHEME.organs]
    screening.save(replace(screening.record, depth=FIVE_FOLD, predicted_organs=names, predictions=predictions))
    workspace = Workspace(scene)
    workspace.open_project(project.folder, "reviewer")
    queue = FindingQueue(workspace, tmp_path / "out")
    workspace.on_case_changed = lambda name: name and queue.rescore(name)
    queue.wait()
    yield queue
    queue.close()
    workspace.close()


def finding(queue, organ):
    return next(finding for finding in queue.findings if finding.organ == organ)


def test_taking_the_prediction_mends_one_error_and_its_finding_clears(queue):
    truth = abdomen(step=2)[1]
    assert {finding.organ for finding in queue.suspect} >= {LIVER, SPLEEN}
    session = queue.open(finding(queue, SPLEEN))
    before = session.nodes.labels()[0].aligned_to(truth).voxels_kji

    queue.take_prediction()
    assert session.case.history.numbers() == [1]
    with pytest.raises(AbdomenCTError, match="unsaved edits"):
        queue.mark_right()
    session.save(queue.state_after_correction)
    queue.rescore("a")
    queue.wait()

    stored = session.case.labels_on(truth, 2).voxels_kji
    np.testing.assert_array_equal(stored, np.where(truth.voxels_kji == SPLEEN.value, SPLEEN.value, before))
    assert ([finding.organ for finding in queue.suspect], session.state) == ([LIVER], "submitted")
    assert (queue.opened.is_suspect, queue.opened_now.is_suspect, queue.following.organ) == (True, False, LIVER)

    queue.open(queue.following)
    queue.mark_right()
    queue.wait()
    assert (queue.suspect, session.case.history.numbers()) == ([], [1, 2])
    queue.mark_right(False)
    queue.wait()
    assert [finding.organ for finding in queue.suspect] == [LIVER]
