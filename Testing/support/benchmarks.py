"""Tiny projects for the benchmarks, and a witness of what each step reads."""

import json
import pickle
from collections import defaultdict
from dataclasses import replace

import numpy as np

import abdomenct
from abdomenct import Volume
from abdomenct.core.files import write_volume
from abdomenct.project.history import History
from abdomenct.project.project import Case
from abdomenct.training.presets import PRESETS
from support.noise import grid

# Values out of order, so that no class number passes for one.
ORGANS = {"liver": 5, "kidney": 2, "spleen": 7}
SHAPE_KJI = (20, 16, 18)
TINY = replace(PRESETS["cpu"], epochs=2, batches_per_epoch=2, patch_kji=(48, 16, 16))
# Each line: case, patient, source, phase and split. u has no labels.
COHORT = """
a1 a A portal train
a2 a A arterial train
b b A portal train
c c B portal train
d d B arterial train
u u B portal unlabelled
s s A portal test
t t B portal test
"""


def tiny_case(name, values=(5, 2, 7)):
    random = np.random.default_rng(list(name.encode()))
    labels = np.zeros(SHAPE_KJI, np.uint8)
    for place, value in enumerate(values):
        labels[random.integers(2, 5) : 18, 3:13, 1 + 4 * place : 5 + 4 * place] = value
    hu = random.normal(-120, 10, SHAPE_KJI) + sum(110 * place * (labels == it) for place, it in enumerate(values, 1))
    hu[:, 0] = -1000
    return (Volume(voxels, grid("LPS", (3, 3, 3))) for voxels in (hu.astype(np.int16), labels))


def tiny_project(folder, cohort=COHORT, headings="case patient source phase split", change=lambda *case: case[1:]):
    """``change`` takes a case's name, scan and labels, and returns the latter two."""
    rows = [line.split() for line in cohort.strip().splitlines()]
    for name, *_ in rows:
        scan, labels = change(name, *tiny_case(name))
        write_volume(folder / "images" / f"{name}.nii.gz", scan)
        if not name.startswith("u"):
            write_volume(folder / "labels" / f"{name}.nii.gz", labels)
    (folder / "cases.csv").write_text("\n".join(",".join(row).replace("_", " ") for row in [headings.split(), *rows]))
    organs = [{"value": value, "name": name, "colour_rgb": [9, 9, 9]} for name, value in ORGANS.items()]
    (folder / "scheme.json").write_text(json.dumps({"name": "tiny", "organs": organs}))
    source = abdomenct.Source(folder / "images", folder / "labels", folder / "cases.csv")
    return abdomenct.init_project(folder / "project", source, folder / "scheme.json").project.folder


def make_reports_cheap(patch):
    from abdomenct.benchmarks import report
    from abdomenct.reports import figures

    patch.setattr(report, "_violins", lambda _: figures.Figure((1, 1)))


def make_training_cheap(patch):
    """Trainings stay real, on a narrow network and without the pictures, which cost more than they do."""
    from abdomenct.inference import predictor
    from abdomenct.inference.torch_network import TorchNetwork
    from abdomenct.training.nnunet import fitting, own_trainer, preparing, small_trainer

    def narrow(plans, name, patch_kji):
        small_trainer.shrink_plans(plans, name, patch_kji)
        plans["configurations"][name]["architecture"]["arch_kwargs"]["features_per_stage"] = [8] * 5

    patch.setitem(PRESETS, "cpu", TINY)
    patch.setenv("nnUNet_n_proc_DA", "0")
    patch.setattr(preparing, "shrink_plans", narrow)
    patch.setattr(fitting, "write_loss_curve", lambda *_: None)
    patch.setattr(own_trainer, "write_loss_curve", lambda *_: None)
    make_reports_cheap(patch)
    # Torch runs these tiny networks with nothing to compile first.
    patch.setattr(predictor, "_open_network", lambda model, device, _: TorchNetwork(model, device))


def settings_file(folder, text):
    (folder / "settings.toml").write_text(text, encoding="utf-8")
    return folder / "settings.toml"


class Witness:
    """By each step's name: the scans and the project's labels that it read, and what its network was given."""

    def __init__(self, patch):
        from abdomenct.jobs import local
        from abdomenct.training.nnunet.patches import PatchSampler
        from abdomenct.training.nnunet.small_trainer import SmallTrainer

        self.steps, self.trainers, self.first_weights, self.running = {}, {}, {}, None
        self.scans, self.labels, self.stored = (defaultdict(set) for _ in range(3))
        self.batches = defaultdict(list)
        _before(patch, Case, "read_scan", lambda case: self.scans[self.running].add(case.name))
        _before(patch, History, "stored_path", lambda history, _: self.labels[self.running].add(history.case_name))
        _before(patch, PatchSampler, "_load_case", lambda _, identifier: self.stored[self.running].add(identifier))
        _before(patch, SmallTrainer, "train_step", self._note_batch)
        do_step = local.do_step

        def watched(step, *arguments):
            self.running, self.steps[step.name] = step.name, step
            try:
                return do_step(pickle.loads(pickle.dumps(step)), *arguments)  # As it reaches a worker.
            finally:
                self.running = None

        patch.setattr(local, "do_step", watched)

    def _note_batch(self, trainer, batch):
        if self.running not in self.trainers:
            self.first_weights[self.running] = {key: it.clone() for key, it in trainer.network.state_dict().items()}
        self.trainers[self.running] = trainer
        self.batches[self.running].append(batch)

    def offered(self, name, run):
        """The cases that a training drew its patches from."""
        prepared = self.steps[name].prepared.result(run.steps)["cases"]
        identifiers = set(self.trainers[name].dataloader_train._dataset.identifiers)
        assert self.stored[name] and self.stored[name] <= identifiers
        assert identifiers <= {it["identifier"] for it in prepared.values()}
        return {case for case, it in prepared.items() if it["identifier"] in identifiers}

    def stored_classes(self, name, case, run):
        """A case's labels as a training loads them."""
        identifier = self.steps[name].prepared.result(run.steps)["cases"][case]["identifier"]
        return self.trainers[name].dataloader_train._dataset.load_case(identifier)[1][:][0]

    def readers_of_labels(self, case):
        return {name for name, cases in self.labels.items() if name and case in cases}


def _before(patch, owner, name, note):
    original = getattr(owner, name)

    def noted(*arguments):
        note(*arguments)
        return original(*arguments)

    patch.setattr(owner, name, noted)
