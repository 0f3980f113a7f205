"""bfloat16 is used for a model only after a scan has shown that it may be."""

import json

import numpy as np
import pytest

from abdomenct import Progress, UsageError, Volume, load_scheme
from abdomenct.core.models.store import converted_folder
from abdomenct.learning.inference import precision
from abdomenct.learning.inference.openvino_network import openvino
from abdomenct.learning.inference.precision import BFLOAT16, FLOAT32, PrecisionRecord
from abdomenct.learning.inference.predictor import Predictor
from abdomenct.learning.models import load_model
from support.small_scan import organs_of_a_small_patient

ORGANS = list(load_scheme().organs)
LARGE_FLOP = 10**12


@pytest.fixture(autouse=True)
def unchosen(monkeypatch):
    monkeypatch.delenv("ABDOMENCT_PRECISION", raising=False)


def labels_less(pancreas_voxels):
    labels = np.repeat(np.arange(5, dtype=np.uint8), 1000).reshape(5, 1, 1000)
    labels[4, 0, :pancreas_voxels] = 0
    return labels


@pytest.mark.parametrize(("lost", "outcome"), [((0, 4), BFLOAT16), ((0, 6), FLOAT32), ((1000, 1000), FLOAT32)])
def test_every_organ_must_agree_and_the_outcome_holds_for_that_processor(tmp_path, lost, outcome):
    record = PrecisionRecord(tmp_path, "this", True, LARGE_FLOP)
    assert (record.precision(), record.needs_trial()) == (FLOAT32, True)

    record.judge(*map(labels_less, lost), ORGANS)

    later, elsewhere = (PrecisionRecord(tmp_path, name, True, LARGE_FLOP) for name in ("this", "another"))
    assert (later.precision(), later.needs_trial()) == (outcome, False)
    assert (elsewhere.precision(), elsewhere.needs_trial()) == (FLOAT32, True)
    next(tmp_path.iterdir()).write_text("{")
    assert (later.precision(), later.needs_trial()) == (FLOAT32, True)


def test_there_is_no_trial_without_a_gain_or_against_the_users_choice(tmp_path, monkeypatch):
    assert not PrecisionRecord(tmp_path, "old", False, LARGE_FLOP).needs_trial()
    assert not PrecisionRecord(tmp_path, "this", True, 10**10).needs_trial()
    PrecisionRecord(tmp_path, "this", True, LARGE_FLOP).judge(labels_less(0), labels_less(0), ORGANS)
    monkeypatch.setenv("ABDOMENCT_PRECISION", FLOAT32)
    assert PrecisionRecord(tmp_path, "this", True, LARGE_FLOP).precision() == FLOAT32
    monkeypatch.setenv("ABDOMENCT_PRECISION", "int8")
    with pytest.raises(UsageError, match="ABDOMENCT_PRECISION"):
        PrecisionRecord(tmp_path, "this", True, LARGE_FLOP)


@pytest.mark.skipif(
    "BF16" not in openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES"), reason="no bfloat16"
)
@pytest.mark.parametrize(("least_dsc", "outcome"), [(0.99, BFLOAT16), (1.0, FLOAT32)])
def test_the_first_scan_with_every_organ_decides(data, monkeypatch, least_dsc, outcome):
    monkeypatch.setattr(precision, "_WORTHWHILE_FLOP", 0)
    monkeypatch.setattr(precision, "LEAST_DSC", least_dsc)
    model, events = load_model("starter"), []
    whole = organs_of_a_small_patient(data)

    def records():
        return list(converted_folder(model.folder.path).rglob("bfloat16-*.json"))

    try:
        first = Predictor(model, "cpu")
        first.predict(Volume(whole.voxels_kji[:3, :50, :50], whole.ijk_to_ras))
        assert not records()

        labels = first.predict(whole, step=1)

        [record] = records()
        assert 0.99 < min(json.loads(record.read_text())["dsc"].values()) < 1
        later = Predictor(model, "cpu")
        assert np.array_equal(later.predict(whole, Progress(events.append), step=1).voxels_kji, labels.voxels_kji)
        assert first.load().precision == later.load().precision == outcome
        assert not [event for event in events if "Checking" in event.message]
    finally:
        for record in records():
            record.unlink()
