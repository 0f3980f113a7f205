"""What release 0.2.0 stored of runs still opens whole. It made version1-runs from made-up scans: never make it anew.

The networks' weights, the preprocessed scans and the pictures are left out for their size.
"""

import csv
import json
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest

import abdomenct
from abdomenct import AbdomenCTError
from abdomenct.benchmarks.table import ResultsTable
from abdomenct.jobs.run_folder import StepState
from abdomenct.models.record import ModelRecord

SCREEN = "screen project -o screening --device cpu --jobs 1"
BENCHMARK = "benchmark run full project -o run --settings settings.toml --device cpu --jobs 1"


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "version1-runs", tmp_path / "stored"))


def content(path):
    return json.loads(Path(path).read_bytes())


def rows(path):
    return list(csv.DictReader(Path(path).read_text(encoding="utf-8-sig").splitlines()))


def test_a_screening_keeps_its_folds_predictions_and_verdict(run, monkeypatch):
    record, before = content("screening/screening.json"), rows("screening/findings.csv")
    status, out, _ = run(*SCREEN.split())

    assert status == 0 and "Nothing needs training or predicting" in out
    assert content("screening/screening.json") == record
    dsc_before, dsc_after = (
        {(row["case"], row["organ"]): float(row["dsc"]) for row in it}
        for it in (before, rows("screening/findings.csv"))
    )
    assert dsc_after == pytest.approx(dsc_before)
    assert len(dsc_after) == 19 and ("d", "liver") not in dsc_after  # That label is marked as right.


def test_a_benchmark_opens_with_its_roles_scores_steps_and_model():
    run, expected = abdomenct.read_run("run"), content("run/benchmark.json")
    assert (json.loads(json.dumps(asdict(run), default=str)) | {"format_version": 1}).items() >= expected.items()
    (result,) = run.results
    assert run.is_finished and not run.unreadable_cases
    assert [(it.case, it.organ) for it in run.scores(result)] == [("e", organ) for organ in result.organs]
    assert ResultsTable.of(run).csv().encode() == Path("run/table.csv").read_bytes()
    assert abdomenct.read_labels(run.prediction_path(result, "e"), abdomenct.load_scheme()).voxels_kji.any()
    trained = [it.scan_fingerprint for it in run.roles[0].cases.values()]
    assert ModelRecord.read(run.folder / result.model_folder).training_scans == trained
    assert [step.kind for step, it in run.steps.statuses() if it.state == StepState.DONE] == ["predict", "evaluate"]


@pytest.mark.parametrize("name", ["full", "semi", "weak", "continual", "cross-centre"])
def test_steps_keep_their_folders_so_that_no_finished_one_runs_again(name):
    for key, folders in content("step-folders.json").items():
        if key.split()[0] == name:
            events = []
            options = {"preset": "cpu", "device": "cpu", "progress": abdomenct.Progress(events.append)}
            abdomenct.run_benchmark(name, "project", "dry", key.split()[1], dry_run=True, **options)
            planned = [event.data["step"]["folder"] for event in events if "step" in event.data]
            if key.endswith("baseline"):
                assert planned == folders
            elif name == "weak":  # It has more shares of slices now.
                assert set(folders) < set(planned)
            else:  # The method has changed, so only the first model, which is the baseline's, may be used again.
                assert [it for it in folders if it in planned and "/train-" in it] == folders[1:2]


@pytest.mark.parametrize(
    ("pattern", "command"),
    [
        ("screening/screening.json", SCREEN),
        ("screening/findings.json", "screen project -o screening --checks-only"),
        ("screening/steps/predict-fold-1-*/step.json", SCREEN),
        ("project/cases/d/verdicts/*.json", SCREEN),
        ("run/benchmark.json", BENCHMARK),
        ("run/benchmark.json", "benchmark compare project run -o common"),
    ],
)
def test_a_newer_format_is_refused_with_the_reason_and_left_as_it_is(run, monkeypatch, pattern, command):
    (path,) = Path().glob(pattern)
    path.write_text(newer := json.dumps(content(path) | {"format_version": 2}))
    status, _, err = run(*command.split())
    assert status == 1
    assert f"{path} was written in format 2 by a newer release; update" in err
    assert path.read_text() == newer


@pytest.mark.parametrize("damage", [{"preset": {"name": "cpu"}}, {"held_out": [[{}]]}, {"batches": [{}]}])
def test_damaged_folds_are_refused_in_one_sentence(run, damage):
    record = content(path := Path("screening/screening.json"))
    path.write_text(json.dumps(record | {"folds": record["folds"] | damage}))
    status, _, err = run(*SCREEN.split())
    assert status == 1 and "screening.json is damaged: its folds cannot be read; restore it" in err


def test_a_newer_list_of_steps_is_refused():
    Path("run/steps/plan.json").write_text(json.dumps(content("run/steps/plan.json") | {"format_version": 2}))
    with pytest.raises(AbdomenCTError, match="newer release"):
        abdomenct.read_run("run").steps.statuses()


def test_a_retraining_that_is_stopped_leaves_the_earlier_list_and_predictions():
    def stop(event):
        if "The earlier list stays" in event.message:
            raise KeyboardInterrupt

    record, before = content("screening/screening.json"), rows("screening/findings.csv")
    with pytest.raises(KeyboardInterrupt):
        options = {"retrain": True, "epochs": 7, "device": "cpu", "jobs": 1, "progress": abdomenct.Progress(stop)}
        abdomenct.screen("project", "screening", **options)
    stopped = content("screening/screening.json")
    assert (rows("screening/findings.csv"), stopped["predictions"]) == (before, record["predictions"])
    assert stopped["folds"]["preset"]["epochs"] == 7
