"""What the forms and batch mode send to the engine, as the engine reads it."""

import pytest

from abdomenct.benchmarks.requests import BenchmarkRequest
from abdomenct.cli.main import build_parser
from abdomenct.core.errors import UsageError
from abdomenct.inference.requests import DraftProjectRequest, DraftSettings
from abdomenct.screening.requests import ScreenRequest
from abdomenct.training.requests import TrainRequest
from AbdomenCT1KBenchmarkLib.logic.commands import start_command
from AbdomenCT1KBenchmarkLib.logic.requests import completed, sbatch_options
from AbdomenCT1KLib import batch
from AbdomenCT1KLib.logic.screening import DEPTHS, FROM_DRAFTING_MODEL, at_depth


def read(arguments):
    parsed = build_parser().parse_args([*arguments, "--progress", "json"])
    return parsed.kind.from_parsed(parsed)


class ReadingEngine:
    is_set_up = True

    def start(self, *arguments):
        return read(arguments)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name: str(tmp_path / name)


def test_the_engine_reads_a_form_as_it_was_meant(here, tmp_path):
    slurm = sbatch_options('--partition=gpu comment="two words" exclusive')
    numbers = {"epochs": 3, "rounds": 1, "seed": 7, "tolerance_mm": 1.5, "jobs": 4, "device": "cuda", "preset": "cpu"}
    typed = BenchmarkRequest("semi", '"-my study"', "", "improved", ["paper", "a.toml"], slurm=slurm, **numbers)
    folders, options = map(here, ("-my study", "-my study/benchmarks/semi")), {"comment": "two words", "exclusive": ""}
    assert read(completed(typed).arguments) == BenchmarkRequest(
        "semi", *folders, "improved", ["paper", here("a.toml")], slurm={"partition": "gpu", **options}, **numbers
    )
    for slurm in (None, {}):
        assert read(completed(BenchmarkRequest("full", "p", "", slurm=slurm)).arguments).slurm == slurm
    for empty in (BenchmarkRequest("full", "p", "", settings=[" "]), TrainRequest("", "m")):
        with pytest.raises(UsageError, match="is chosen"):
            completed(empty)
    (tmp_path / "teacher").mkdir()
    training = read(completed(TrainRequest("p", "m", preset="", teacher=" teacher ", start=" teacher")).arguments)
    assert training == TrainRequest(here("p"), here("m"), teacher=here("teacher"), start=here("teacher"))


@pytest.mark.parametrize(
    "words",
    [
        ["--predictions", "v=2", "--slurm", "partition=gpu time=4:00:00"],
        ["--predictions", "v-2=v=2", "--slurm", "partition=gpu", "time=4:00:00"],
    ],
)
def test_batch_mode_takes_its_own_spellings_and_the_shells(words, here, tmp_path):
    (tmp_path / "v=2").mkdir()
    request = start_command(["run", "weak", "study", "--dry-run", *words], ReadingEngine())
    assert (request.output, request.predictions) == (here("study/benchmarks/weak"), {"v-2": here("v=2")})
    assert request.slurm == {"partition": "gpu", "time": "4:00:00"}


def test_batch_mode_drafts_and_screens(here):
    drafting = batch.start(["study", "--model", "starter", "--no-postprocessing", "--case", "a"], ReadingEngine())
    assert drafting == DraftProjectRequest(here("study"), ["a"], model="starter", postprocessing=False)
    screening = batch.start(["study", "--screen", "out", "--preset", "cpu", "--epochs", "2"], ReadingEngine())
    assert screening == ScreenRequest(here("study"), here("out"), preset="cpu", epochs=2)
    for wrong in (["study", "--checks-only"], ["study", "--screen", "out", "--orientation", "LPS"]):
        with pytest.raises(SystemExit):
            batch.start(wrong, ReadingEngine())


def test_a_screening_gets_only_the_choices_of_its_depth():
    chosen, settings = (
        ScreenRequest("/p", "/o", preset="cpu", retrain=True),
        DraftSettings(model="starter", device="cpu"),
    )
    assert [at_depth(chosen, depth, settings).arguments[4:] for depth in DEPTHS] == [
        ["--checks-only"],
        ["--model=starter", "--device=cpu"],
        ["--preset=cpu", "--retrain", "--device=cpu"],
    ]


def test_the_folds_can_start_from_the_drafting_model():
    chosen = ScreenRequest("/p", "/o", preset=FROM_DRAFTING_MODEL)
    request = at_depth(chosen, DEPTHS[2], DraftSettings(model="starter", device="cpu"))
    assert request.arguments[4:] == ["--from=starter", "--device=cpu"]
    assert batch.start(["/p", "--screen", "/o", "--from", "starter"], ReadingEngine()).start == "starter"
