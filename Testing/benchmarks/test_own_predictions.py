"""A method that runs elsewhere: the data that it is given, and the scores of its predictions."""

import csv
import json
import shutil
from dataclasses import replace
from multiprocessing.dummy import Pool
from types import SimpleNamespace

import numpy as np
import pytest

import abdomenct
from abdomenct.benchmarks import published
from abdomenct.benchmarks import settings as benchmark_settings
from abdomenct.core.files import read_volume, write_volume
from abdomenct.core.files.nnunet_dataset import as_classes
from abdomenct.core.files.records import PROJECT_FILE
from support.benchmarks import ORGANS, settings_file, tiny_case
from support.screening import abdomen, project_of


def names_in(folder):
    return sorted(path.name.split(".")[0].removesuffix("_0000") for path in folder.glob("*"))


def classes_of(data_set, case):
    return read_volume(data_set.folder / f"labelsTr/{case}.nii.gz").aligned_to(next(tiny_case(case))).voxels_kji


@pytest.fixture
def exported(project, tmp_path, monkeypatch):
    """Every data set passes nnU-Net's own check, in threads where it would start processes."""
    from nnunetv2.experiment_planning import verify_dataset_integrity as stock
    from nnunetv2.utilities import utils

    monkeypatch.setattr(stock, "multiprocessing", SimpleNamespace(get_context=lambda _: SimpleNamespace(Pool=Pool)))
    monkeypatch.setattr(utils, "Pool", Pool)

    def export(name, text=None):
        settings = [settings_file(tmp_path, text)] if text else []
        data_sets = abdomenct.export_benchmark(name, project, tmp_path / name, settings).data_sets
        for each in data_sets:
            stock.verify_dataset_integrity(str(each.folder), 1)
            assert names_in(each.folder / "labelsTr") == names_in(each.folder / "imagesTr") == each.cases["train"]
            assert names_in(each.folder / "imagesTs") == sorted(each.cases["test"])
            assert set(each.cases["test"]).isdisjoint(each.cases["train"] + each.cases["unlabelled"])
            assert [path.name for path in each.folder.glob("labels*")] == ["labelsTr"]
        assert sorted((tmp_path / name).iterdir()) == [each.folder for each in data_sets]
        return data_sets

    return export


def test_the_sparse_labels_are_those_that_the_baseline_learns_from(exported, project, benchmark, tmp_path):
    def stop(event):
        if event.message.startswith("Prepare"):
            raise KeyboardInterrupt

    (data_set,) = exported("weak", "percent_of_slices = 15")
    with pytest.raises(KeyboardInterrupt):
        benchmark("weak", project, settings=tmp_path / "settings.toml", progress=abdomenct.Progress(stop))
    (kept,) = tmp_path.glob("run/steps/keep-*/labels/b.nii.gz")
    thin = as_classes(read_volume(kept), abdomenct.open_project(project).scheme, 4).aligned_to(next(tiny_case("b")))
    assert np.array_equal(classes_of(data_set, "b"), thin.voxels_kji) and 0.7 < (thin.voxels_kji == 4).mean() < 0.95
    assert json.loads((data_set.folder / "dataset.json").read_text())["labels"]["ignore"] == 4
    assert (data_set.folder.name, data_set.configuration) == ("Dataset001_weak_15_percent_of_slices", "2d")


def test_hidden_labels_and_other_stages_organs_are_not_exported(exported):
    lower, pool, upper = exported("semi", "[labelled]\npatient = 'a'\n[unlabelled]\ncase = ['c', 'u']")
    assert lower.cases["train"] == pool.cases["train"] == ["a1", "a2"] and upper.cases["train"] == ["a1", "a2", "c"]
    assert names_in(pool.folder / "imagesUnlabelled") == ["c", "u"]
    for stage, (organ, value) in zip(exported("continual"), ORGANS.items(), strict=True):
        case = stage.cases["train"][0]
        assert stage.organs == [organ]
        assert np.array_equal(classes_of(stage, case), list(tiny_case(case))[1].voxels_kji == value)
    assert [each.cases["train"] for each in exported("full")] == [["a1", "b", "c"], ["a1", "a2", "b", "c", "d"]]


def test_a_lesion_is_a_class_or_part_of_a_stages_organ_and_an_uncertain_one_is_ignored(tmp_path):
    scheme = abdomenct.load_scheme("abdomenct1k-tumours")
    tumour = next(lesion for lesion in scheme.lesions if lesion.lesion_of == "liver")
    for seed, name in enumerate("ab"):
        scan, labels = abdomen(seed, step=4)
        liver = np.argwhere(labels.voxels_kji == 1)
        for place, label in ((len(liver) // 2, tumour), (len(liver) // 3, scheme.uncertain_label(tumour))):
            labels.voxels_kji[tuple(liver[place])] = label.value
        write_volume(tmp_path / f"images/{name}.nii.gz", scan)
        write_volume(tmp_path / f"labels/{name}.nii.gz", labels)
    (tmp_path / "cases.csv").write_text("case,split\na,train\nb,test\n")
    source = abdomenct.Source(*(tmp_path / name for name in ("images", "labels", "cases.csv")), organs="all")
    project = abdomenct.init_project(tmp_path / "tumours", source, scheme.name).project.folder

    (whole,) = abdomenct.export_benchmark("full", project, tmp_path / "full").data_sets
    classes = json.loads((whole.folder / "dataset.json").read_text())["labels"]
    counts = np.bincount(read_volume(whole.folder / "labelsTr/a.nii.gz").voxels_kji.ravel())
    assert counts[classes[tumour.name]] == counts[classes["ignore"]] == 1 and len(classes) == len(scheme.classes) + 2
    settings = settings_file(tmp_path, "[stage.liver]\ncase = 'a'")
    (stage,) = abdomenct.export_benchmark("continual", project, tmp_path / "stages", settings).data_sets
    assert read_volume(stage.folder / "labelsTr/a.nii.gz").voxels_kji.sum() == counts[1] + 2

    for _ in range(2):  # The second start finds the tables there.
        own = {"own": tmp_path / "labels"}
        run = abdomenct.run_benchmark("full", project, tmp_path / "run", predictions=own, training=False)
        overall = run.detections(run.results[0])[0]
        assert (overall.lesion, overall.detected, overall.false, overall.uncertain) == (tumour.name, 1, 0, 1)
    assert "Lesion by lesion" in (tmp_path / "run/report.html").read_text(encoding="utf-8")


def test_predictions_in_an_exports_classes_are_scored_on_its_test_cases(exported, project, benchmark, tmp_path):
    from_a, _, kidney = exported("cross-centre", "[single_organs]\nkidney = 'A'")
    scheme, folders = abdomenct.open_project(project).scheme, {}
    for name, data_set in (("all", from_a), ("kidney", kidney)):
        own = replace(scheme, organs=tuple(organ for organ in scheme.organs if organ.name in data_set.organs))
        for case in data_set.cases["test"]:
            write_volume(tmp_path / name / f"{case}.nii.gz", as_classes(list(tiny_case(case))[1], own))
        described = json.loads((data_set.folder / "dataset.json").read_text())
        described["labels"]["ignore"] = len(own.organs) + 1
        (tmp_path / name / "dataset.json").write_text(json.dumps(described))  # As nnUNetv2_predict leaves it.
        folders[name] = tmp_path / name
    done = benchmark("cross-centre", project, settings=tmp_path / "settings.toml", predictions=folders, training=False)

    rows = {result.name: result.organs for result in done.results}
    assert rows == {"all on B": list(ORGANS), "kidney on A": ["kidney"], "kidney on B": ["kidney"]}
    assert {score.metrics.dsc for result in done.results for score in done.scores(result)} == {1}
    assert [step.kind for step, _ in done.steps.statuses()] == ["evaluate"] * 3


def test_scored_predictions_join_the_table_and_stay_while_they_are_comparable(project, benchmark, witness, tmp_path):
    for name in ("one", "two"):
        shutil.copytree(tmp_path / "labels", tmp_path / name)
    settings = settings_file(tmp_path, "[train]\ncase = 'b'")

    def rows(*names, **options):
        done = benchmark("full", project, settings=settings, predictions={it: tmp_path / it for it in names}, **options)
        return [result.name for result in done.results]

    assert rows("one", training=False) == ["one"] and list(witness.steps) == ["Score one"]
    assert rows(epochs=1) == ["all cases", "one"]
    witness.steps.clear()
    assert rows("two", training=False) == ["all cases", "one", "two"] and list(witness.steps) == ["Score two"]
    page = (tmp_path / "run/report.html").read_text(encoding="utf-8")
    assert all(
        words in page for words in ("epochs 1,", "Against all cases", "sample is too small", "<figcaption>liver")
    )
    assert "Jaccard" not in page
    with (tmp_path / "run/comparison.csv").open(encoding="utf-8") as file:
        (row,) = (
            it for it in csv.DictReader(file) if (it["method"], it["organ"][:4], it["metric"]) == ("two", "mean", "dsc")
        )
    done = abdomenct.read_run(tmp_path / "run")
    assert float(row["mean"]) == pytest.approx(1 - np.mean([it.metrics.dsc for it in done.scores(done.results[0])]))
    shutil.rmtree(tmp_path / "run/results/one")
    assert rows(epochs=1) == ["all cases", "two"]
    assert rows("one", training=False, tolerance_mm=2) == ["one"]


@pytest.mark.parametrize("is_changed_since", [False, True])
def test_rows_of_0_6_0_leave_the_table_once_an_organ_includes_a_lesion(project, benchmark, tmp_path, is_changed_since):
    """By a change of the scheme, or by a label's name, which that release did not heed."""

    def rows(name):
        done = benchmark("full", project, predictions={name: tmp_path / "labels"}, training=False)
        return [result.name for result in done.results]

    def as_0_6_0_wrote_it():
        record = json.loads((path := tmp_path / "run/benchmark.json").read_text())
        record["settings"] = {key: it for key, it in record["settings"].items() if key not in ("scheme", "lesions")}
        path.write_text(json.dumps(record))

    def make_the_spleen_a_lesion(path):
        stored = json.loads(path.read_text())
        stored.get("scheme", stored)["organs"][2]["lesion_of"] = "liver"
        path.write_text(json.dumps(stored))
        return path

    rows("one")
    as_0_6_0_wrote_it()
    assert rows("two") == ["one", "two"]
    as_0_6_0_wrote_it()
    if is_changed_since:
        abdomenct.change_scheme(project, make_the_spleen_a_lesion(tmp_path / "scheme.json"))
    else:
        make_the_spleen_a_lesion(project / PROJECT_FILE)
    assert rows("three") == ["three"]


def test_no_worst_case_is_drawn_from_predictions_that_have_replaced_the_scored_ones(project, benchmark, tmp_path):
    def pictures(name, shift):
        for case in "st":
            labels = list(tiny_case(case))[1]
            shifted = np.roll(labels.voxels_kji, shift, 1) if case == "s" else labels.voxels_kji
            write_volume(tmp_path / f"out/{case}.nii.gz", labels.with_voxels(shifted))
        benchmark("full", project, predictions={name: tmp_path / "out"}, training=False)
        return (tmp_path / "run/report.html").read_text(encoding="utf-8").count('alt="The ')

    assert [pictures("one", 1), pictures("two", 1), pictures("three", 2)] == [3, 6, 3]


def test_the_published_scores_show_only_with_the_papers_settings_and_numbers_of_cases(benchmark, tmp_path, monkeypatch):
    cases = {name: abdomen(seed, step=4) for seed, name in enumerate("ab")}
    project = project_of(tmp_path, cases, "case,split,source\na,train,MSD Spleen\nb,test,LiTS\n").folder
    labels = cases["b"][1]
    write_volume(tmp_path / "mine/b.nii.gz", labels.with_voxels(np.roll(labels.voxels_kji, 1, 2)))

    def table(settings):
        done = benchmark("weak", project, settings=settings, predictions={"mine": tmp_path / "mine"}, training=False)
        return (done.folder / "scores-table.md").read_text(encoding="utf-8")

    assert "Paper" not in table(["paper"])
    monkeypatch.setattr(published, "_TEST_CASES", 1)
    monkeypatch.setitem(published._TRAINING_CASES, "weak", [1])
    liver = labels.voxels_kji == 1
    jaccard = (liver & np.roll(liver, 1, 2)).sum() / (liver | np.roll(liver, 1, 2)).sum()
    shown = table(["paper"]).partition("Jaccard")[2]
    assert (
        f"| mine | 1 | {100 * jaccard:.1f} |" in shown and "| Paper: 5% of slices | 1 | 86.7 | 70.7 | 74.0 |" in shown
    )
    assert "Paper" not in table([benchmark_settings._PAPER / "weak.toml"])
