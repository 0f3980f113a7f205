import os
from pathlib import Path

import pytest

from abdomenct.jobs.run_folder import RunFolder
from support.slurm import slurm, slurm_daemons  # noqa: F401
from support.toy_steps import processes_of


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A run's folder with an awkward name. No process of the test outlives it."""
    paths = [Path(__file__).parents[2] / name for name in ("Testing", "AbdomenCT1K")]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, paths)))
    run = RunFolder(tmp_path / "Zoë's run #1 $HOME")
    yield run
    for process in processes_of(run):
        process.kill()
