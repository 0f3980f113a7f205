from dataclasses import replace

import numpy as np
import pytest
import torch
from nnunetv2.training.loss.compound_losses import DC_and_CE_loss

import abdomenct
from abdomenct.core.files.nnunet_dataset import dataset_json
from abdomenct.jobs.run_folder import RunFolder
from abdomenct.project.pinned import pin
from abdomenct.training.heads import Head, plan_heads
from abdomenct.training.nnunet.case_resampling import nearest_annotated
from abdomenct.training.nnunet.marginal_loss import MarginalLoss
from abdomenct.training.nnunet.small_trainer import SmallTrainer, organs_to_generate_in
from abdomenct.training.nnunet.trainer import _balanced
from abdomenct.training.steps import Example
from support.benchmarks import ORGANS, tiny_case, tiny_project
from support.lesions import TUMOURS

FOUR = abdomenct.load_scheme()
NAMES = [organ.name for organ in FOUR.organs]
HEADS = plan_heads(FOUR, NAMES)
LABELS = torch.arange(5).repeat_interleave(200).view(1, 1, 10, 10, 10)


def random_logits(seed=0, channels=5):
    return torch.randn((1, channels, 10, 10, 10), generator=torch.Generator().manual_seed(seed)).requires_grad_()


def certain(classes, channels=5):
    return 30 * torch.nn.functional.one_hot(classes[:, 0], channels).movedim(-1, 1).float()


def loss_of(logits, labels, organs, scheme=FOUR, heads=HEADS, parent=None):
    return MarginalLoss(scheme, heads, {"a": organs}, [1.0]).for_batch(["a"], parent)([logits], [labels])


@pytest.mark.parametrize("ignored", [0, 3])
def test_with_every_organ_it_is_nnunets_loss(ignored):
    logits, labels = random_logits(), LABELS.clone()
    labels[..., :ignored] = 5
    theirs = DC_and_CE_loss({"batch_dice": True, "do_bg": False, "smooth": 0, "ddp": False}, {}, ignore_label=5)
    loss = loss_of(logits, labels, NAMES)
    loss.backward()
    assert loss.item() == pytest.approx(theirs(logits, labels).item(), abs=1e-3)
    assert not logits.grad[..., :ignored].abs().gt(1e-9).any()


def test_an_unannotated_organ_may_lie_in_the_background_but_not_in_an_annotated_one():
    only_liver = LABELS * (LABELS == 1)
    assert loss_of(certain(LABELS), only_liver, ["liver"]) == pytest.approx(-1, abs=1e-2)
    assert loss_of(certain(only_liver), only_liver, ["liver"]) == pytest.approx(-1, abs=1e-2)
    for wrong in (LABELS.masked_fill(LABELS == 1, 3), LABELS.masked_fill(LABELS == 3, 1)):
        assert loss_of(certain(wrong), only_liver, ["liver"]) > 1
    assert loss_of(certain(LABELS), only_liver, NAMES) > 1


def test_an_unannotated_lesion_may_lie_in_its_organ():
    scheme = replace(FOUR, organs=(FOUR.organs[0], replace(FOUR.organs[1], name="liver tumor", synonyms=())))
    heads, found = plan_heads(scheme, ["liver", "liver tumor"]), LABELS * (LABELS < 3)
    assert loss_of(certain(found, 3), found.clamp(max=1), ["liver"], scheme, heads) == pytest.approx(-1, abs=1e-2)


def test_a_hidden_lesion_stays_in_its_organ_and_none_is_painted_beside_a_lesion_class(tmp_path):
    project = abdomenct.open_project(tiny_project(tmp_path, "a", "case"))
    liver, kidney, spleen = (project.scheme.find(name) for name in ORGANS)
    scheme = replace(project.scheme, organs=(liver, replace(kidney, name="liver tumor", synonyms=()), spleen))
    _, whole = tiny_case("a")
    _, labels = Example(pin(project.case("a"), 1), organs=("liver",)).read(RunFolder(tmp_path), scheme)
    assert np.array_equal(labels.voxels_kji, liver.value * np.isin(whole.voxels_kji, [liver.value, kidney.value]))
    generated = [organs_to_generate_in(dataset_json(each, 1)["labels"]) for each in (scheme, FOUR)]
    assert (generated[0], generated[1]["pancreas"]) == (None, 4)


def test_either_side_teaches_a_pair_and_one_side_does_not_rule_out_the_other():
    scheme = abdomenct.load_scheme("flare22")
    left, right = (scheme.organs.index(side) + 1 for side in scheme.pair_of("kidney"))
    heads, both = [Head("background", None), Head("kidney", "kidney")], certain(((LABELS == 1) | (LABELS == 2)) * 1, 2)
    sides, one_side = [side.name for side in scheme.pair_of("kidney")], left * (LABELS == 1)
    assert loss_of(both, one_side + right * (LABELS == 2), sides, scheme, heads) == pytest.approx(-1, abs=1e-2)
    assert loss_of(both, one_side, sides[:1], scheme, heads) == pytest.approx(-1, abs=1e-2)
    assert loss_of(both, one_side, sides, scheme, heads) > 1


@pytest.mark.parametrize("has_parent", [True, False])
def test_only_the_old_model_keeps_an_organ_that_no_case_annotates(has_parent):
    logits, labels = random_logits(), LABELS * (LABELS == 1)
    optimizer = torch.optim.Adam([logits], 0.3)
    for _ in range(30):
        optimizer.zero_grad()
        loss_of(logits, labels, ["liver"], parent=certain(LABELS) / 6 if has_parent else None).backward()
        optimizer.step()
    assert (logits.argmax(1, keepdim=True) == LABELS).all() == has_parent


def test_a_rare_organ_is_drawn_as_often_as_a_common_one():
    drawn = _balanced({"liver": list("abcdefgh"), "pancreas": ["z"]})
    assert (drawn.count("z"), len(drawn)) == (8, 16)


@pytest.mark.parametrize("axis", range(3))
def test_thin_annotated_slices_survive_resampling_where_they_were(axis):
    classes = np.full((36, 36, 36), 9)
    np.moveaxis(classes, axis, 0)[::6] = 1
    resampled = np.moveaxis(nearest_annotated(classes, (12, 12, 12), classes != 9), axis, 0)
    assert (resampled[::2] == 1).all() and (resampled[1::2] == 9).all()


def tumour_loss(predicted, labels, organs=("liver", "liver tumour")):
    """Of one voxel class throughout: 0 is background, 1 liver and 2 its tumour. Labels have the scheme's values."""
    heads = plan_heads(TUMOURS, ["liver", "liver tumour"])
    logits = certain(torch.tensor(predicted).repeat_interleave(250).view(1, 1, 10, 10, 10), 3)
    labels = torch.tensor(labels).repeat_interleave(250).view(1, 1, 10, 10, 10)
    return loss_of(logits, labels, organs, TUMOURS, heads).item()


def test_an_uncertain_lesion_is_its_organs_and_may_or_may_not_be_a_lesion():
    assert [head.organ for head in plan_heads(TUMOURS, [organ.name for organ in TUMOURS.organs])][
        -1
    ] == "pancreas tumour"
    for either in (1, 2):
        assert tumour_loss([0, 1, 2, either], [0, 1, 5, 9]) == pytest.approx(-1, abs=1e-2)
    assert tumour_loss([0, 1, 2, 0], [0, 1, 5, 9]) > 1


def test_an_organs_dice_includes_its_lesions_and_no_lesion_lies_outside_an_annotated_organ():
    cross_entropy = 30 / 4
    assert tumour_loss([0, 1, 2, 1], [0, 1, 5, 5]) == pytest.approx(cross_entropy - (1 + 2 / 3) / 2, abs=1e-2)
    assert tumour_loss([0, 0, 1, 2], [0, 0, 1, 1], ["liver"]) == pytest.approx(-1, abs=1e-2)
    assert tumour_loss([0, 2, 1, 2], [0, 0, 1, 1], ["liver"]) > 1


def test_with_one_organ_a_case_only_the_thin_one_keeps_its_weight_and_no_patch_is_on_air(data, tmp_path, monkeypatch):
    trainers = []

    def run_epoch(trainer):
        trainers.append(trainer)
        raise abdomenct.AbdomenCTError("Far enough.")

    monkeypatch.setattr(SmallTrainer, "run_epoch", run_epoch)
    cases = dict(zip(("hcc_011", "crlm_1006", "hcc_015", "cptac_c3l_00189"), NAMES, strict=True))
    for folder, suffix in (("images", "_0000"), ("labels", "")):
        (tmp_path / folder).mkdir()
        for case in cases:
            (tmp_path / folder / f"{case}.nii.gz").symlink_to(data / f"cohort/{folder}/{case}{suffix}.nii.gz")
    rows = "".join(f"{case},{organ}\n" for case, organ in cases.items())
    (tmp_path / "cases.csv").write_text(f"case,annotated_organs\n{rows}")
    source = abdomenct.Source(tmp_path / "images", tmp_path / "labels", tmp_path / "cases.csv")
    project = abdomenct.init_project(tmp_path / "project", source).project
    with pytest.raises(abdomenct.AbdomenCTError, match="Far enough"):
        abdomenct.train(project.folder, tmp_path / "model", "cpu", device="cpu")

    (trainer,) = trainers
    assert (trainer.new_organ_weight_until > 1).tolist() == [name == "pancreas" for name in [None, *NAMES]]
    sampler = trainer.dataloader_train

    def air_share():
        scans = torch.cat([sampler._patch(case, on_organ=False)[0] for case in trainer.identifiers * 10])
        return (scans[..., 20:28, 20:28, 20:28] < -2.5).float().mean()  # Under -250 HU.

    in_turns, sampler.organ_cases = air_share(), []
    assert in_turns < air_share() / 2
