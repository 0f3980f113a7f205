"""Runs a benchmark's command on the test cohort with a coarse network, so that longer trainings take minutes.

python Testing/Speed/benchmark_methods.py DATA DIR semi --epochs 10 --rounds 1 --method improved

Both methods in one DIR end in one table. Scores are agreement with the model that labelled the cohort.
"""

import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

os.environ |= {"OMP_NUM_THREADS": "1", "nnUNet_n_proc_DA": "0"}

import torch

import abdomenct
from abdomenct.cli.main import main
from abdomenct.training.presets import PRESETS

SETTINGS_FOLDER = Path(__file__).parents[1] / "benchmarks" / "cohort"
SETTINGS = {"semi": "semi.toml", "continual": "continual-two-stages.toml"}
SEMI_LABELLED = ("hcc_002", "hcc_006", "crlm_1004", "hcc_011", "crlm_1006", "cptac_c3l_00189")


def project_for(benchmark, cohort, folder):
    """That of semi lacks the hidden labels, which spares the training of the upper bound."""
    if not (project := folder / f"{benchmark}-project").exists():
        labels = folder / f"{benchmark}-labels"
        labels.mkdir(parents=True, exist_ok=True)
        for path in (cohort / "labels").iterdir():
            if benchmark != "semi" or path.name.partition(".")[0] in SEMI_LABELLED:
                shutil.copyfile(path, labels / path.name)
        abdomenct.init_project(project, abdomenct.Source(cohort / "images", labels, cohort / "cases.csv"))
    return project


if __name__ == "__main__":
    data, folder, benchmark, *options = sys.argv[1:]
    os.environ["ABDOMENCT_HOME"] = str(Path(folder, "home"))  # The run installs its models there.
    PRESETS["cpu"] = replace(PRESETS["cpu"], spacing_mm=5.0, patch_kji=(32, 32, 32))
    capabilities = dict(torch.cpu.get_capabilities(), avx512_bf16=False)  # bfloat16 needs a deeper patch.
    torch.cpu.get_capabilities = lambda: capabilities
    project = project_for(benchmark, Path(data, "cohort"), Path(folder))
    options += ["-o", Path(folder, benchmark), "--settings", SETTINGS_FOLDER / SETTINGS[benchmark]]
    options += ["--preset", "cpu", "--device", "cpu", "--jobs", "1"]
    sys.exit(main(["benchmark", "run", benchmark, str(project), *map(str, options)]))
