import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

import abdomenct
from abdomenct import Progress, UsageError, Volume, open_project
from abdomenct.core.evaluation.tolerant_dice import tolerant_dice
from abdomenct.core.files import write_volume
from abdomenct.core.progress import MUTED
from abdomenct.models.record import ModelRecord
from abdomenct.project.current_model import Choice, ProjectModel, add_choice, models_folder
from abdomenct.project.training_cases import training_cases
from abdomenct.training.validation_patients import Wishes, cases_of_training_patients, choose_held_out
from abdomenct.training.validation_verdict import OrganScores, ScoredCase, judge_organ, overall_verdict, score_organs
from support.benchmarks import Witness, make_training_cheap, tiny_case, tiny_project
from support.noise import grid
from support.screening import LIVER

SHAPE_KJI = (30, 40, 60)


def project_with(folder, rows, headings="case patient"):
    return open_project(tiny_project(folder, "\n".join(rows), headings))


def patients(count):
    return [f"secret{index} someone{index}" for index in range(count)]


def add_patients(folder, names):
    for name in names:
        for kind, volume in zip(("new_images", "new_labels"), tiny_case(name), strict=True):
            write_volume(folder / kind / f"{name}.nii.gz", volume)
    abdomenct.add_cases(folder / "project", abdomenct.Source(folder / "new_images", folder / "new_labels"))


def scans(project, *names):
    return [project.case(name).scan_fingerprint() for name in names]


def held_out(project, seen=(), **wishes):
    candidates = [labelled.case for labelled in training_cases(project, MUTED)]
    return choose_held_out(project, candidates, scans(project, *seen), Wishes(**wishes), MUTED)


def scored(held):
    return {labelled.case.name for labelled in held.scored}


def test_a_quarter_of_the_patients_is_held_out_whole_and_stays_so_as_the_project_grows(tmp_path):
    project = project_with(tmp_path, [*patients(8), *(f"again{index} someone{index}" for index in range(8))])
    first = held_out(project)
    assert (len(first.names), len({name[-1] for name in first.names}), scored(first)) == (4, 2, first.names)
    first.remember()

    add_patients(tmp_path, [f"new{index}" for index in range(8)])
    trained = [case.name for case in project.cases() if case.name.startswith("secret") and case.name not in first.names]
    for seen in ((), trained):
        later = held_out(project, seen)
        assert first.names < later.names and len(set(map(later.patient_of, later.names))) == 4
    assert all(name.startswith("new") for name in later.names - first.names)
    assert not held_out(project, count=0).cases
    assert first.names.isdisjoint(held_out(project, [name for name in first.names if "again" in name]).names)


def test_new_patients_are_not_all_spent_on_validation(tmp_path):
    project = project_with(tmp_path, patients(12))
    names = [case.name for case in project.cases()]
    assert [len(held_out(project, names[new:]).names) for new in (0, 1, 2, 5, 12)] == [0, 0, 1, 2, 3]
    with pytest.raises(UsageError, match="only 2 of its 12"):
        held_out(project, names[2:], count=3)


def test_a_small_project_trains_on_all_unless_asked(tmp_path):
    project = project_with(tmp_path, patients(3))
    (asked := held_out(project, count=1)).remember()
    assert (len(asked.scored), held_out(project, at_least=1).names) == (1, asked.names)
    assert (held_out(project).cases, "--hold-out N" in held_out(project).why_none) == ((), True)
    with pytest.raises(UsageError, match="only 2 of its 3"):
        held_out(project, count=3)


def test_a_lost_scan_is_not_held_out_and_stops_nothing(tmp_path):
    project = project_with(tmp_path, patients(3))
    project.case("secret0").scan_path.unlink()
    assert scored(held_out(project, count=1)) in ({"secret1"}, {"secret2"})


def test_a_patient_whose_scan_trained_the_old_model_and_is_lost_is_not_held_out(tmp_path):
    project = project_with(tmp_path, ["a1 a", "a2 a", "b b", "c c"])
    seen = scans(project, "a1", "b")
    project.case("a1").scan_path.unlink()
    with pytest.raises(UsageError, match="only 1 of its 3"):
        choose_held_out(project, project.cases(), seen, Wishes(count=2), MUTED)


@pytest.mark.parametrize("split", ["", "train"])
def test_unlabelled_scans_are_read_only_for_patients_with_labels(tmp_path, split):
    def copied(name, *volumes):
        return tiny_case("b") if name == "u1" else volumes

    rows = f"a a {split}\nb b {split}\nc c {split and 'test'}\nu1 a\nu2 u\nu3 u"
    project = open_project(tiny_project(tmp_path, rows, "case patient split", copied))
    for path in project.folder.glob("cases/*/fingerprint.json"):
        path.unlink()
    assert held_out(project).patients.groups == [["a", "b", "u1"], ["c"]]
    assert [case.name for case in project.cases() if not case.last_fingerprint] == ["u2", "u3"]


def test_the_only_patient_with_an_organ_annotated_is_never_held_out(tmp_path):
    rows = ["a all", "b liver", "c liver"]
    project = project_with(tmp_path, rows, "case annotated_organs")
    assert choose_held_out(project, project.cases(), (), Wishes(count=2), MUTED).names == {"b", "c"}


def test_the_validation_split_is_used_and_the_test_split_only_when_named(tmp_path):
    rows = [*(f"{row} train" for row in patients(8)), "t t test"]
    without = project_with(tmp_path / "without", rows, "case patient split")
    assert (held_out(without).cases, "--validation-split test" in held_out(without).why_none) == ((), True)
    assert scored(held_out(without, split="Testing")) == {"t"}
    assert "t" not in held_out(without, at_least=1).names != set()
    with pytest.raises(UsageError, match="choose from test"):
        held_out(without, split="train")

    project = project_with(tmp_path / "with", [*rows, "v1 v val", "v2 v val", "w w val"], "case patient split")
    assert scored(held_out(project)) == {"v1", "v2", "w"}
    assert cases_of_training_patients(project, scans(project, "v1"), held_out(project).patients) == {"v1", "v2"}
    assert scored(held_out(project, ["v1"])) == {"w"}


def organ(seed=None, cut=0, shrink_mm=0):
    """An ellipsoid of 50 ml. A ``seed`` moves its outline in and out by up to 2 mm, and ``cut`` takes its end."""
    k, j, i = np.indices(SHAPE_KJI)
    inside = ((k - 15) / 11) ** 2 + ((j - 20) / 12) ** 2 + ((i - 30) / 26) ** 2 < 1
    depth_mm = 1.5 * (ndimage.distance_transform_edt(inside) - ndimage.distance_transform_edt(~inside))
    if seed is not None:
        noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=SHAPE_KJI), 2)
        depth_mm += (3 * noise / noise.std()).clip(-2, 2)
    return Volume(((depth_mm > shrink_mm) & (i >= cut)).astype(np.uint8), grid("LPS", (1.5, 1.5, 1.5)))


def case(index, reference, new, old, is_draft=True):
    scores = (score_organs(reference, labels, [LIVER])["liver"] for labels in (new, old))
    return ScoredCase(f"scan{index}", f"patient{index}", is_draft, *scores)


@pytest.mark.parametrize("history_says_so", [True, False])
def test_jitter_against_the_old_models_own_drafts_is_not_worse(history_says_so):
    report = judge_organ([case(index, organ(), organ(index), organ(), history_says_so) for index in range(5)])
    assert (report.dsc.difference.ci95_high < -0.04, report.verdict, report.drafted_cases) == (True, "no worse", 5)


def test_a_lost_part_is_worse_in_the_mean_in_one_case_and_all_round():
    sound = [case(index, organ(), organ(index), organ()) for index in range(3)] * 4
    sound = [replace(each, patient=str(index)) for index, each in enumerate(sound)]
    one_bad = judge_organ([*sound, case(99, organ(), organ(0, cut=20), organ())])
    assert one_bad.judged_difference.mean > -0.01
    assert (one_bad.verdict, one_bad.largest_loss.scan, one_bad.worst_case.scan) == ("worse", "scan99", "scan99")
    for damaged in (organ(0, cut=15), organ(shrink_mm=2)):
        assert judge_organ([case(0, organ(), damaged, organ())]).verdict == "worse"


def test_a_correction_that_the_new_model_learnt_is_better():
    cases = [case(index, organ(), organ(index), organ(cut=14)) for index in range(5)]
    assert [judge_organ(cases[:count]).verdict for count in (4, 5)] == ["cannot tell", "better"]


def with_dsc(new, old, patient):
    return ScoredCase("", str(patient), False, OrganScores(new, np.nan, 0.99), OrganScores(old, np.nan, 0.99))


@pytest.mark.parametrize(
    ("new_dscs", "verdict"),
    [
        ([0.87], "worse"),
        ([0.885] * 5, "worse"),
        ([0.895] * 5, "no worse"),
        ([0.83, 0.85, 0.9, 0.95, 0.97], "cannot tell"),
        ([0.91, 0.92, 0.91, 0.93, 0.91], "better"),
    ],
)
def test_independent_labels_are_judged_by_the_plain_dsc(new_dscs, verdict):
    assert judge_organ([with_dsc(dsc, 0.9, index) for index, dsc in enumerate(new_dscs)]).verdict == verdict


def test_many_scans_of_few_patients_give_no_interval():
    report = judge_organ([with_dsc(0.95, 0.9, index % 3) for index in range(12)])
    assert (report.verdict, report.patients, report.dsc.new.ci95_low) == ("cannot tell", 3, None)
    assert report.nsd.new.mean is None
    verdicts = ["no worse", "better", "cannot tell", "worse"]
    assert [overall_verdict(verdicts[:count]) for count in (1, 2, 3, 4)] == verdicts


def test_the_tolerant_dsc_ignores_what_is_not_annotated_and_a_speck():
    sparse, speck = organ().voxels_kji.copy(), np.zeros(SHAPE_KJI, np.uint8)
    sparse[..., :25], speck[:3, :3, :3] = 255, 1
    for predicted in (organ(), organ(cut=25)):
        assert tolerant_dice(organ().with_voxels(sparse), predicted, LIVER) == 1
    absent = organ(cut=99)
    assert tolerant_dice(absent, absent.with_voxels(speck), LIVER) > 0.99
    assert tolerant_dice(absent, organ(), LIVER) == tolerant_dice(organ(), absent, LIVER) == 0


def stop_at(words):
    def listen(event):
        if words in event.message:
            raise KeyboardInterrupt

    return Progress(listen)


def test_every_kind_of_training_is_validated_on_the_same_patients_and_names_nobody(tmp_path, monkeypatch, run):
    make_training_cheap(monkeypatch)
    project, model = project_with(tmp_path, patients(8)), tmp_path / "model"
    witness = Witness(monkeypatch)
    status, output, errors = run("train", project.folder, "-o", model, "--device=cpu", "--epochs=1")

    held = json.loads((project.folder / "held-out.json").read_text())["cases"]
    assert (status, len(held), all(name in errors for name in held)) == (0, 2, True)
    assert "too few cases to tell" in output and "Worst case: secret" in output
    assert [witness.readers_of_labels(name) for name in held] == [{"Validate"}] * 2
    others = [case.name for case in project.cases() if case.name not in held]
    assert ModelRecord.read(model).training_scans == scans(project, *others)
    report = abdomenct.read_validation(model)
    assert (report.patients, report.old_model, list(report.organs)) == (2, "", ["liver", "kidney", "spleen"])
    for path in filter(lambda path: path.is_file(), model.rglob("*")):
        assert not any(word in path.read_bytes() for word in (b"secret", b"someone", b"data:image")), path

    shutil.copytree(model, models_folder(project) / "current")
    add_choice(project, Choice(ProjectModel("current", ""), author="ann"), None)
    for options, old in (((), "current"), (("--from", model), "model"), (("--teacher", model), "model")):
        later = tmp_path / "".join(["later", *options[:1]])
        status, output, _ = run("train", project.folder, "-o", later, *options, "--preset=cpu", "--epochs=1")
        beside = abdomenct.read_validation(later)
        assert (status, beside.old_model, beside.conclusion in output) == (0, old, True)
        assert [organ.dsc.old for organ in beside.organs.values()] == [
            organ.dsc.new for organ in report.organs.values()
        ]
        assert set(ModelRecord.read(later).training_scans) == set(scans(project, *others))
    liver = json.loads((later / "distillation.json").read_text())["dsc"]["liver"]
    assert liver["student against labels"] == pytest.approx(beside.organs["liver"].dsc.new.mean)


def test_a_stopped_training_keeps_the_cases_that_it_began_with(tmp_path, monkeypatch):
    """As does one of a release that held nobody out."""
    make_training_cheap(monkeypatch)
    project, model, events = project_with(tmp_path, patients(8)), tmp_path / "model", []
    with pytest.raises(KeyboardInterrupt):
        abdomenct.train(project.folder, model, epochs=1, hold_out=0, progress=stop_at("Train: Starting"))
    add_patients(tmp_path, ["late"])
    abdomenct.train(project.folder, model, epochs=1, progress=Progress(events.append))

    assert ModelRecord.read(model).training_scans == scans(project, *(row.split()[0] for row in patients(8)))
    assert abdomenct.read_validation(model).organs["liver"].worst_case.scan == scans(project, "late")[0]
    assert not (project.folder / "held-out.json").exists()
