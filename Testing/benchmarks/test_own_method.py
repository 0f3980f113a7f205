"""A researcher's own trainer and planner, from files outside the package."""

import json
import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest

import abdomenct
from abdomenct import AbdomenCTError, UsageError
from abdomenct.benchmarks.table import ResultsTable
from abdomenct.models.record import ModelRecord
from abdomenct.training.own_method import OwnClass, code_in
from abdomenct.training.presets import PRESETS
from support.benchmarks import TINY, settings_file, tiny_project
from support.latex import compiled_text
from support.volumes import load_as_ras

# It notes in seen.txt what really ran. A file named "stop" ends it once, in its second epoch.
TRAINER = """
from pathlib import Path
import torch
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from notes import HERE, note

class Mine(nnUNetTrainer):
    def __init__(self, plans, configuration, fold, dataset_json, device):
        super().__init__(plans, configuration, fold, dataset_json, device)
        self.num_epochs = 2

    def _build_loss(self):
        usual = super()._build_loss()
        return lambda *pair: 0 * usual(*pair) + 7

    def configure_optimizers(self):
        optimizer = torch.optim.RMSprop(self.network.parameters(), self.initial_lr)
        return optimizer, torch.optim.lr_scheduler.ExponentialLR(optimizer, 1)

    @staticmethod
    def get_training_transforms(patch_size, rotation, scales, *rest, **options):
        plain = nnUNetTrainer.get_validation_transforms(scales)
        crop = (..., *map(slice, patch_size))
        return lambda image, segmentation: plain(image=image[crop] * 0 + 3, segmentation=segmentation[crop])

    def train_step(self, batch):
        if self.current_epoch and (HERE / "stop").exists():
            (HERE / "stop").unlink()
            raise KeyboardInterrupt
        outcome = super().train_step(batch)
        steps = max(int(state["step"]) for state in self.optimizer.state.values())
        given = batch["data"].mean().item(), self.label_manager.ignore_label
        note(self.current_epoch, type(self.optimizer).__name__, steps, outcome["loss"], *given)
        return outcome
"""
NOTES = """
from pathlib import Path
HERE = Path(__file__).parent
def note(*words):
    with (HERE / "seen.txt").open("a") as file:
        print(*words, file=file)
"""
# Its weights fit the planned network, which would give other labels.
ALL_SPLEEN = """
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from notes import note

def favour_last(module, inputs, logits):
    if not isinstance(logits, list):
        logits[:, -1] += 1000

class Last(nnUNetTrainer):
    @staticmethod
    def build_network_architecture(plans_manager, *rest):
        network = nnUNetTrainer.build_network_architecture(plans_manager, *rest)
        network.register_forward_hook(favour_last)
        return network

    def on_train_start(self):
        weight = next(self.network.parameters()).sum().item()
        note("start", len(self.do_split()[0]), round(self.initial_lr, 4), weight)
        super().on_train_start()

    def on_train_end(self):
        note("end", next(self.network.parameters()).sum().item())
        super().on_train_end()
"""
PLANNER = """
from nnunetv2.experiment_planning.experiment_planners.residual_unets import residual_encoder_unet_planners as planners

class Narrow(planners.nnUNetPlannerResEncM):
    def __init__(self, name):
        super().__init__(name)
        self.UNet_base_num_features = 2
"""


@pytest.fixture
def code(tmp_path, witness, monkeypatch):
    monkeypatch.setitem(PRESETS, "cpu", replace(TINY, epochs=1, batches_per_epoch=1))
    (folder := tmp_path / "code").mkdir()
    for name, text in {"mine": TRAINER, "notes": NOTES, "last": ALL_SPLEEN, "narrow": PLANNER}.items():
        (folder / f"{name}.py").write_text(text)
    return folder


@pytest.fixture
def project(tmp_path):
    return tiny_project(tmp_path, "a A train\nb B train\nu B unlabelled\ns A test", "case source split")


def seen(code):
    lines = (code / "seen.txt").read_text().splitlines()
    (code / "seen.txt").unlink()
    return lines


def test_a_trainers_overrides_take_effect_through_a_stop_and_its_row_is_in_the_latex_table(
    project, code, benchmark, witness, run, tmp_path
):
    options = {"settings": settings_file(tmp_path, "percent_of_slices = 30")}
    benchmark("weak", project, **options)
    (code / "stop").touch()
    with pytest.raises(KeyboardInterrupt):
        benchmark("weak", project, trainer=code / "mine.py", **options)
    assert run(*abdomenct.read_run(tmp_path / "run").resume_arguments)[0] == 0

    done = abdomenct.read_run(tmp_path / "run")
    assert seen(code) == ["0 RMSprop 1 7.0 3.0 4", "1 RMSprop 2 7.0 3.0 4"]
    names = ["30% of slices", "30% of slices + CRF", "30% of slices (Mine)", "30% of slices (Mine) + CRF"]
    assert [result.name for result in done.results] == names
    assert list(ResultsTable.of(done).with_tests.paired) == [(names[1], names[0]), *zip(names[2:], names, strict=False)]
    mine = done.results[2]
    assert mine.caveats[0] == "Its trainer chose 2 epochs of 1 batch, where the baseline has 1 of 1."
    drafted = abdomenct.segment(tmp_path / "images/s.nii.gz", tmp_path / "s.nii.gz", mine.model)[0].output
    assert np.array_equal(load_as_ras(drafted), load_as_ras(done.prediction_path(mine, "s")))
    latex = (done.folder / "scores-table.tex").read_text(encoding="utf-8")
    assert rf"30\% of slices (Mine) & 1 & {100 * done.scores(mine)[0].metrics.dsc:.1f} &" in latex

    def trained_again(**own):
        witness.steps.clear()
        assert [result.name for result in benchmark("weak", project, **own, **options).results] == names
        return [name for name in witness.steps if name.startswith(("Prepare", "Train"))]

    assert not trained_again() and not trained_again(trainer=f"{code / 'mine.py'}:Mine")
    (code / "notes.py").write_text(NOTES.replace("print(", "print('new', "))
    assert trained_again(trainer=code / "mine.py") == ["Train 30% of slices (Mine)"]
    assert [line[:5] for line in seen(code)] == ["new 0", "new 1"]
    assert "30% of slices (Mine) + CRF" in compiled_text(done.folder / "scores-table.tex")


def test_an_own_network_predicts_and_is_fine_tuned_but_never_runs_without_its_code(project, code, benchmark, tmp_path):
    done = benchmark("semi", project, trainer=code / "last.py", rounds=1)

    assert [result.name for result in done.results] == ["lower bound (Last)", "round 1 (Last)"]
    lower, _, student, student_end, tuned, _ = (line.split() for line in seen(code))
    assert [lower[1:3], student[1:3], tuned[1:]] == [["2", "0.01"], ["3", "0.01"], ["2", "0.0012", student_end[1]]]
    result = done.results[1]
    assert (load_as_ras(done.prediction_path(result, "s")) == 7).mean() > 0.9 and not result.model
    with pytest.raises(AbdomenCTError, match="needs the code of Last"):
        abdomenct.add_model(done.folder / result.model_folder, "last")
    options = {"output": tmp_path / "common", "device": "cpu", "jobs": 1}
    with pytest.raises(UsageError, match="--code"):
        abdomenct.compare_benchmarks(project, [done.folder], **options)
    moved = shutil.copytree(code, tmp_path / "moved")
    common = abdomenct.compare_benchmarks(project, [done.folder], code=[moved / "last.py"], **options)
    assert common.scores(common.results[1]) == done.scores(result)


def test_a_planners_network_is_kept_and_trained_by_one_of_nnunets_trainers(project, code, benchmark, tmp_path):
    settings = settings_file(tmp_path, '[stage.liver]\ncase = "a"\n[stage.kidney]\ncase = "b"')
    done = benchmark("continual", project, settings=settings, planner=code / "narrow.py", trainer="nnUNetTrainerNoDA")

    assert done.results[1].name == "stage 2 kidney (nnUNetTrainerNoDA, Narrow)" and done.results[1].model
    model = done.folder / done.results[1].model_folder
    network = json.loads((model / "plans.json").read_text())["configurations"]["3d_fullres"]["architecture"]
    assert network["network_class_name"].endswith(".ResidualEncoderUNet")
    assert network["arch_kwargs"]["features_per_stage"][0] == 2
    assert ModelRecord.read(model).training["method"]["trainer"] == ["nnUNetTrainerNoDA", ""]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("def _build_loss(self): return 1 / 0", r"Odd failed at line 3 of .*odd\.py, with ZeroDivisionError"),
        ("def save_checkpoint(self, name): pass", "Odd wrote no checkpoint_final.pth"),
        ("def save_checkpoint(self, name): torch.save(print, name)", "Odd.save_checkpoint stores objects"),
        ("def build_network_architecture(self, *rest): return torch.nn.Conv3d(1, 4, 1)", "staticmethod"),
        ("def initialize(self): self.configuration_manager.spacing[0] = 9; super().initialize()", "plans' spacing"),
    ],
)
def test_what_cannot_take_effect_is_refused_by_name(project, code, benchmark, body, words):
    header = "import torch; from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer as Base"
    (code / "odd.py").write_text(f"{header}\nclass Odd(Base):\n    {body}\n")
    with pytest.raises(AbdomenCTError, match=words):
        benchmark("full", project, trainer=f"{code / 'odd.py'}:Odd")


def test_a_wrong_request_is_refused_before_any_work(project, code, benchmark, tmp_path):
    shutil.copy(code / "mine.py", code / "json.py")
    (code / "broken.py").write_text("class (")
    for name, options, words in (
        ("semi", {"method": "improved", "trainer": code / "mine.py"}, "would replace that of Mine"),
        ("full", {"trainer": f"{code / 'mine.py'}:Other"}, "has no class Other"),
        ("full", {"trainer": f"{code / 'narrow.py'}:Narrow"}, "Narrow is not a trainer"),
        ("full", {"planner": code / "mine.py"}, "no class that is plainly a planner"),
        ("full", {"planner": "ResEnc"}, "nnU-Net has no planner named ResEnc"),
        ("full", {"trainer": code / "json.py"}, "name of another Python module"),
        ("full", {"trainer": code / "broken.py"}, "not valid Python at line 1"),
        ("full", {"trainer": code / "mine.py", "training": False}, "only scores"),
        ("full", {"settings": settings_file(tmp_path, 'trainer = "mine.py"')}, "'trainer' in .* means nothing"),
    ):
        with pytest.raises(UsageError, match=words):
            benchmark(name, project, **options)
    assert not (tmp_path / "run").exists()


def test_the_checksum_follows_a_packages_own_imports_and_nothing_else(tmp_path):
    files = {"__init__": "", "trainer": "from .parts import loss", "parts/__init__": "", "parts/loss": "", "other": ""}
    (tmp_path / "method/parts").mkdir(parents=True)
    for name, text in files.items():
        (tmp_path / f"method/{name}.py").write_text(text)
    checksums = []
    for name in ("other", *files):
        with (tmp_path / f"method/{name}.py").open("a") as file:
            file.write("\n")
        checksums.append(OwnClass.named(f"{tmp_path / 'method/trainer.py'}:Mine", "trainer"))
    assert len(set(checksums)) == 5 and checksums[-1] == checksums[-2]
    with pytest.raises(AbdomenCTError, match="has changed since the run began"), checksums[0].imported():
        pass
    assert code_in(["run", "--tra=a.py:B", "--planner", "c.py", "--planner=Name"]) == ["a.py:B", "c.py"]
    assert code_in(["compare", "--code=a.py/."]) == ["a.py/."]


def test_a_run_folders_plans_and_pickles_run_no_code(project, code, benchmark, tmp_path):
    def stop(event):
        if event.message.startswith("Train"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        benchmark(
            "full", project, settings=settings_file(tmp_path, "[train]\ncase = 'a'"), progress=abdomenct.Progress(stop)
        )
    from abdomenct.training.nnunet.prepared_checks import check_prepared

    (path,) = tmp_path.glob("run/steps/*/prepared.json")
    prepared, (properties,) = json.loads(path.read_text()), tmp_path.glob("run/steps/preprocessed/*.pkl")
    check_prepared(prepared, properties.parent)
    properties.write_bytes(pickle.dumps(print))
    with pytest.raises(AbdomenCTError, match="could run code"):
        check_prepared(prepared, properties.parent)
    prepared["plans"]["configurations"]["3d_fullres"]["architecture"]["network_class_name"] = "builtins.print"
    with pytest.raises(AbdomenCTError, match=r"name builtins\.print, which is no network"):
        check_prepared(prepared, properties.parent)
