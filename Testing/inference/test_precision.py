"""A CPU computes in float32 whatever ran before, unless the user chooses bfloat16, which the draft then records."""

import pytest

import abdomenct
from abdomenct.core.files.drafts import read_untouched_draft
from abdomenct.inference import openvino_network
from abdomenct.inference.predictor import Predictor
from abdomenct.models.loading import load_model
from support.noise import noise_scan
from support.volumes import save_with_nibabel


@pytest.fixture
def hints(monkeypatch):
    """The precisions that OpenVINO is asked for, on a processor that claims to have bfloat16."""
    asked = []

    class Core(openvino_network.openvino.Core):
        def get_property(self, device, name):
            return ["BF16"] if name == "OPTIMIZATION_CAPABILITIES" else super().get_property(device, name)

        def compile_model(self, graph, device, settings):
            asked.append(settings["INFERENCE_PRECISION_HINT"])
            return super().compile_model(graph, device, settings | {"INFERENCE_PRECISION_HINT": "f32"})

    monkeypatch.setattr(openvino_network.openvino, "Core", Core)
    monkeypatch.delenv("ABDOMENCT_PRECISION", raising=False)
    return asked


def test_float32_is_the_default(hints):
    Predictor(load_model("starter"), "cpu").load()
    assert hints == ["f32"]


def test_a_choice_of_bfloat16_is_recorded_with_the_draft(hints, monkeypatch, tmp_path):
    scan = save_with_nibabel(tmp_path / "scans/a.nii", noise_scan((10, 30, 30)))
    monkeypatch.setenv("ABDOMENCT_PRECISION", "bfloat16")
    [result] = abdomenct.segment(scan, tmp_path / "a.nii", "starter", device="cpu")
    project = abdomenct.init_project(tmp_path / "project", abdomenct.Source(scan.parent)).project
    abdomenct.draft_project(project.folder, "starter", device="cpu")

    assert set(hints) == {"bf16"}
    assert read_untouched_draft(result.output, project.scheme).in_bfloat16
    assert "bfloat16" in project.case("a").history.latest().comment

    monkeypatch.delenv("ABDOMENCT_PRECISION")
    [result] = abdomenct.segment(scan, tmp_path / "a.nii", "starter", device="cpu")
    assert result.status == "segmented"
    assert not read_untouched_draft(result.output, project.scheme).in_bfloat16


def test_an_unknown_precision_is_wrong_usage(monkeypatch):
    monkeypatch.setenv("ABDOMENCT_PRECISION", "int8")
    with pytest.raises(abdomenct.UsageError, match="ABDOMENCT_PRECISION"):
        Predictor(load_model("starter"), "cpu").load()
