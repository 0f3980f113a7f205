import pytest

from support.benchmarks import make_training_cheap


@pytest.fixture(autouse=True)
def cheap_networks(monkeypatch):
    make_training_cheap(monkeypatch)
    monkeypatch.setenv("ABDOMENCT_USER", "ann")
