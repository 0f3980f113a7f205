import shutil

import numpy as np
import pytest

import abdomenct
from abdomenct import Progress, Source, Volume, read_labels, read_scan
from abdomenct.core.files import write_volume
from abdomenct.core.patches import Patch
from abdomenct.core.resampling import whole_box
from abdomenct.correction.completion.probabilities import Probabilities
from abdomenct.inference import predictor
from abdomenct.inference.torch_network import TorchNetwork
from abdomenct.models.store import model_folder
from abdomenct.screening.disputed_region import disputed_region
from abdomenct.screening.findings import OWN_DRAFT, SAME_PATIENT, TRAINED_ON
from abdomenct.screening.measurements import MeasuredCase, measure_case
from abdomenct.screening.ranking import SUSPECT_SCORE, rank
from support.planting import plant_one, points_into
from support.screening import LIVER, SCHEME, abdomen, project_of


def test_an_existing_model_finds_an_error_and_says_where_its_agreement_proves_nothing(data, tmp_path, monkeypatch):
    monkeypatch.setattr("abdomenct.screening.report._LEAST_SHOWN", 1)  # Each picture takes a while.

    def cohort(name):
        scan = read_scan(data / f"cohort/images/{name}_0000.nii.gz")
        return scan, read_labels(data / f"cohort/labels/{name}.nii.gz", SCHEME).aligned_to(scan)

    unseen, trained = cohort("crlm_1006"), cohort("crlm_1004")
    wrong, (error,) = plant_one("unseen", *unseen, LIVER, "bite", 0, np.random.default_rng(1), SCHEME)
    sibling = trained[0].with_voxels(trained[0].voxels_kji + 1), trained[1]
    cases = {"unseen": (unseen[0], wrong), "trained": trained, "sibling": sibling}
    project = project_of(tmp_path, cases, "case,patient\ntrained,1\nsibling,1\n")
    abdomenct.screen(project.folder, tmp_path / "out", model="starter", jobs=1)
    write_volume(tmp_path / "more/drafted.nii", cohort("cptac_c3l_00189")[0])
    abdomenct.add_cases(project.folder, Source(tmp_path / "more"))
    abdomenct.draft_project(project.folder, "starter")

    events = []
    result = abdomenct.screen(
        project.folder, tmp_path / "out", model="starter", jobs=1, progress=Progress(events.append)
    )

    assert any("Predict from drafted on: done. Cases: 1;" in event.message for event in events)
    marks = {(finding.case, finding.seen_by_model) for finding in result.findings}
    assert marks == {("unseen", ""), ("trained", TRAINED_ON), ("sibling", SAME_PATIENT), ("drafted", OWN_DRAFT)}
    first = result.findings[0]
    assert (first.case, first.organ, first.is_suspect) == ("unseen", LIVER, True)
    assert "that the label leaves out" in first.reason
    assert points_into(error, wrong, first.place_ras)
    # The paper's ranking would put every pancreas that is not the model's own draft before it.
    assert first.dsc > max(it.dsc for it in result.findings if it.organ.name == "pancreas" and it.case != "drafted")
    assert (tmp_path / "out/findings.csv").read_text().count("its agreement proves nothing") == 12


@pytest.mark.parametrize("orientation", ["RAS", "LPS", "IPL"])
def test_a_region_is_one_error_without_the_rim_or_other_errors(orientation):
    apart = np.linalg.norm(np.indices((60, 60, 60)) - 30, axis=0)
    predicted, label = (apart < 25).astype(np.uint8), (apart < 24).astype(np.uint8)  # They differ all round.
    label[30], label[40:46, 27:33, 27:33] = 0, 0
    labels, prediction = (Volume(it, np.diag([2.0, 2, 2, 1])).reoriented(orientation) for it in (label, predicted))

    def region(place_ras):
        return labels.with_voxels(disputed_region(labels, prediction, LIVER, place_ras)).reoriented("RAS").voxels_kji

    skipped, hole = region((60, 60, 60)), region((60, 60, 86))
    assert skipped[30][predicted[30] > 0].all()
    assert not skipped[:28].any() | skipped[33:].any()
    assert (hole.sum(), hole[40:46, 27:33, 27:33].all()) == (216, True)
    assert not region((0, 0, 0)).any()
    assert not disputed_region(labels, labels, LIVER, (60, 60, 60)).any()


@pytest.mark.parametrize("is_spill", [False, True])
def test_a_bulky_error_counts_although_the_attenuation_sides_with_the_label(is_spill):
    scan, truth = abdomen()
    apart_mm = np.linalg.norm((np.moveaxis(np.indices(truth.voxels_kji.shape), 0, -1) - (70, 60, 124)) * 2.5, axis=-1)
    region = (apart_mm < 36) & (truth.voxels_kji == LIVER.value)
    less = truth.with_voxels(np.where(region, 0, truth.voxels_kji).astype(np.uint8))
    like_liver, tumour = np.where(apart_mm < 45, 112, scan.voxels_kji), scan.voxels_kji - 45 * region
    scan = scan.with_voxels((like_liver if is_spill else tumour).astype(np.int16))
    label, predicted = (truth, less) if is_spill else (less, truth)
    log_odds = {1: Patch(whole_box(region.shape), np.where(predicted.voxels_kji == 1, 9, -9).astype(np.float32))}

    measured = measure_case(scan, label, SCHEME, [LIVER], Probabilities(predicted, log_odds), [LIVER])
    (ranked,) = rank([MeasuredCase("a", "", measured)], SCHEME)

    assert (ranked.kind, ranked.score > SUSPECT_SCORE) == ("taken in" if is_spill else "left out", True)
    assert f"{region.sum() * scan.voxel_ml:.0f} ml" in ranked.reason


def test_the_cost_is_that_of_the_chosen_model(tmp_path):
    project = project_of(tmp_path, {name: abdomen(seed, step=3) for seed, name in enumerate("ab")})
    ensemble = shutil.copytree(model_folder("starter"), tmp_path / "ensemble")
    for fold in range(3):
        shutil.copytree(ensemble / "fold_all", ensemble / f"fold_{fold}")

    def estimate_s(model):
        events = []
        options = {"dry_run": True, "device": "cpu", "progress": Progress(events.append)}
        abdomenct.screen(project.folder, tmp_path / "out", model=model, **options)
        return next(event.data["seconds"] for event in events if "seconds" in event.data)

    assert estimate_s("starter") < estimate_s(ensemble) < 60  # A minute a scan is a full-size network's.


def test_a_scan_that_is_refused_or_goes_missing_leaves_the_others_screened(tmp_path, monkeypatch):
    monkeypatch.setattr(predictor, "_open_network", lambda model, device, _: TorchNetwork(model, device))
    cases = {name: abdomen(seed, step=3) for seed, name in enumerate(["gone", "sound", "windowed"])}
    cases = {name: [Volume(it.voxels_kji, np.diag([3.0, 3, 3, 1])) for it in case] for name, case in cases.items()}
    cases["windowed"][0] = cases["windowed"][0].with_voxels(cases["windowed"][0].voxels_kji.clip(0, 255))
    project = project_of(tmp_path, cases)

    def lose_a_scan(event):
        if "A first list" in event.message:
            (tmp_path / "images/gone.nii").unlink()

    options = {"model": "starter", "device": "cpu", "jobs": 1, "progress": Progress(lose_a_scan)}
    result = abdomenct.screen(project.folder, tmp_path / "out", **options)

    assert result.problems.keys() == {"gone", "windowed"}
    assert {(it.case, it.dsc is None) for it in result.findings} == {("sound", False)}
