import pytest

import abdomenct
from abdomenct.inference import predictor
from abdomenct.training.presets import PRESETS
from support.benchmarks import TINY, Witness, tiny_project


@pytest.fixture
def project(tmp_path):
    return tiny_project(tmp_path)


@pytest.fixture
def witness(monkeypatch):
    """Trainings are real and tiny. Predictions run in torch, since converting each model for OpenVINO takes seconds."""
    from abdomenct.inference.torch_network import TorchNetwork

    monkeypatch.setitem(PRESETS, "cpu", TINY)
    monkeypatch.setenv("nnUNet_n_proc_DA", "0")
    monkeypatch.setattr(predictor, "_open_network", lambda model, device, _: TorchNetwork(model, device))
    return Witness(monkeypatch)


@pytest.fixture
def benchmark(tmp_path):
    def run_here(name, project, method="baseline", output="run", **options):
        return abdomenct.run_benchmark(name, project, tmp_path / output, method, device="cpu", jobs=1, **options)

    return run_here
