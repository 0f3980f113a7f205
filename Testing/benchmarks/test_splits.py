"""Which cases go into which split, and the mistakes that stop a run before it trains."""

import shutil

import pytest

import abdomenct
from abdomenct import UsageError
from abdomenct.benchmarks.catalogue import BENCHMARKS
from abdomenct.project.revisions import Origin, Revision, State
from support.benchmarks import COHORT, settings_file, tiny_case, tiny_project


@pytest.fixture
def splits(benchmark, tmp_path):
    def planned(name, project, text="", **options):
        options |= {"settings": settings_file(tmp_path, text)} if text else {}
        run = benchmark(name, project, dry_run=True, **options)
        return {f"{split.kind} {split.name}".strip(): " ".join(split.cases) for split in run.roles}

    return planned


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return tiny_project(tmp_path_factory.mktemp("splits"))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("full", {"train one phase": "a1 b c", "train mixed phases": "a1 a2 b c d", "test": "s t"}),
        ("semi", {"labelled": "a1 a2 b c d", "unlabelled": "u", "test": "s t"}),
        ("continual", {"stage liver": "a1 a2", "stage kidney": "b d", "stage spleen": "c", "test": "s t"}),
        ("cross-centre", {"source A": "a1 a2 b s", "source B": "c d t"}),
    ],
)
def test_splits_are_derived_from_the_columns(project, splits, name, expected):
    assert splits(name, project) == expected


def test_without_a_split_patients_are_held_out_whole_and_labels_hidden(tmp_path, splits):
    cohort = "\n".join(f"{patient}{scan} {patient}" for patient in "abcde" for scan in "12")
    chosen = {
        split: names.split() for split, names in splits("semi", tiny_project(tmp_path, cohort, "case patient")).items()
    }
    assert {split: len(names) for split, names in chosen.items()} == {"labelled": 2, "unlabelled": 6, "test": 2}
    assert sum(len({name[0] for name in names}) for names in chosen.values()) == 5


def test_a_derived_test_patients_unlabelled_scan_is_not_learnt_from(tmp_path, splits):
    chosen = splits("semi", tiny_project(tmp_path, "a a\nb b\nua a\nub b", "case patient"))
    assert chosen["unlabelled"] == f"u{chosen['labelled']}" != f"u{chosen['test']}"


def test_a_value_pasted_with_a_no_break_space_still_matches(tmp_path, splits):
    project = tiny_project(tmp_path, "a MSD_Spleen train\nb MSD train\nt NIH test", "case source split")
    assert splits("weak", project, '[train]\nsource = "MSD\u00a0Spleen"')["train"] == "a"


def test_values_that_read_alike_are_one_source(tmp_path, splits):
    project = tiny_project(tmp_path, "a\nb\nc\nd\ne", "case")
    sources = ("St Jürgen", "St  Jürgen", "st\u00a0jürgen", "NIH", "NIH")
    for case, source in zip(abdomenct.open_project(project).cases(), sources, strict=True):
        case.store(case.scan_path, {"source": source, "träger": source})
    assert splits("cross-centre", project) == {"source NIH": "d e", "source St Jürgen": "a b c"}
    decomposed = '[train]\n"tra\u0308ger" = "St Ju\u0308rgen"\n[test]\nsource = "NIH"'
    assert splits("weak", project, decomposed)["train"] == "a b c"


def test_drafts_and_partly_annotated_cases_neither_teach_nor_judge(tmp_path, splits):
    project = abdomenct.open_project(tiny_project(tmp_path))
    for name, state, organs in (("a1", State.SUBMITTED, ["spleen"]), ("b", State.IN_PROGRESS, ["liver"])):
        history = project.case(name).history
        history.save(Revision("someone", state, Origin.EDITED, organs, 1), history.labels(1))
    assert splits("weak", project.folder)["train"] == "a2 c d"
    assert "a1" in splits("continual", project.folder, '[stage.spleen]\npatient = "a"')["stage spleen"]
    assert splits("continual", project.folder, '[stage.liver]\npatient = "a"')["stage liver"] == "a2"


def test_selections_join_limit_and_ignore_letter_case(project, splits, tmp_path):
    text = '\ufeff[[Train.x]]\r\nCase = "A*"\r\n[[Train.x]]\r\nsource = " b"\r\nsplit = "train"\r\nat_most = 1\r\n'
    assert {splits("full", project, text, seed=seed)["train x"] for seed in range(6)} == {"a1 a2 c", "a1 a2 d"}
    (later := tmp_path / "later.toml").write_text('[test]\ncase = "c"')
    assert (
        splits("weak", project, settings=[settings_file(tmp_path, '[test]\ncase = "b"'), later])["train"] == "a1 a2 b d"
    )


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("full", '[train]\nsource = ["A", "BB"]', "selects the source 'BB', which no case has"),
        ("full", '[train]\ncentre = "A"', "selects by 'centre'"),
        ("full", '[train]\ncase = "b"\nsource = "B"', "No case has all the values"),
        ("full", "[train]\nsource = A", "not valid TOML.*line 2"),
        ("full", '[trian]\nsource = "A"', "'trian' in .* means nothing to full"),
        ("full", 'train = "A"', "is not a table"),
        ("full", "[train]\nphase = 1.5", "put each value in quotes"),
        ("full", 'benchmark = "weak"', "is for the benchmark 'weak'"),
        ("full", '[train]\ncase = "u"', "no case with submitted or approved labels"),
        ("full", '[train."a b"]\ncase = "b"\n[train.A-b]\ncase = "c"', "share the folder"),
        ("weak", "percent_of_slices = [0.05]", "from 1 to 100"),
        ("semi", '[labelled]\ncase = "b"\n[unlabelled]\ncase = "b"', "are the same scan"),
        ("continual", '[stage.liver]\ncase = "b"\n[stage.kidney]\ncase = ["b", "c"]', "are the same scan"),
        ("continual", '[stage.heart]\ncase = "b"', "'heart' in .* is no organ"),
        ("cross-centre", 'single_organs = {liver = "C"}', "'C' in single_organs is no source"),
    ],
)
def test_a_mistake_in_the_settings_is_named(project, splits, name, text, words):
    with pytest.raises(UsageError, match=words):
        splits(name, project, text)


@pytest.mark.parametrize(
    ("name", "row", "copy_of", "words"),
    [
        *(
            (name, "x S A portal train", "", "s would test .* x, which is the same patient")
            for name in list(BENCHMARKS)[:4]
        ),
        ("full", "x x A portal train", "t", "t would test .* x, which is the same scan"),
        ("semi", "u2 T A portal unlabelled", "", "t would test 'round 1', .* u2, which is the same patient"),
        ("semi", "u2 x A portal unlabelled", "t", "t would test 'round 1', .* u2, which is the same scan"),
        ("cross-centre", "x c A portal train", "", "c would test .* x, which is the same patient"),
    ],
)
def test_a_leak_stops_the_run_before_it_starts(tmp_path, run, name, row, copy_of, words):
    def copied(case, scan, labels):
        is_copy = copy_of and row.startswith(f"{case} ")
        return (it.reoriented("RAI") for it in tiny_case(copy_of)) if is_copy else (scan, labels)

    project = tiny_project(tmp_path, COHORT + row, change=copied)
    with pytest.raises(UsageError, match=words):
        abdomenct.run_benchmark(name, project, tmp_path / "run", device="cpu")
    assert not (tmp_path / "run").exists()


def test_the_papers_settings_select_its_subtasks(tmp_path, splits):
    from abdomenct.core.files import write_volume

    sources = ["LiTS", "KiTS", "MSD Spleen", "MSD Spleen Ts", "MSD Pancreas", "MSD Pancreas Ts", "NIH", "NJU"]
    for name in "lksxpynj":
        for folder, volume in zip(("images", "labels"), tiny_case(name, (1, 2, 3, 4)), strict=True):
            write_volume(tmp_path / folder / f"{name}.nii.gz", volume)
    rows = [f"{name},{it},{'test' if it == 'NJU' else 'train'}" for name, it in zip("lksxpynj", sources, strict=True)]
    (tmp_path / "cases.csv").write_text("\n".join(["case,source,split", *rows]))
    source = abdomenct.Source(tmp_path / "images", tmp_path / "labels", tmp_path / "cases.csv")
    project = abdomenct.init_project(tmp_path / "project", source).project.folder

    assert {name: list(splits(name, project, settings="paper").values()) for name in BENCHMARKS} == {
        "full": ["n p", "k l p", "j"],
        "semi": ["s", "n p y", "k l n p x y", "j"],
        "weak": ["s", "j"],
        "continual": ["y", "k", "s", "p", "j"],
        "cross-centre": ["l", "k", "s", "n p"],
    }


def test_a_test_set_is_the_hardest_cases_and_a_draw_of_the_rest(project, splits, run, tmp_path):
    # By DSC alone, or by the worst organ, b would be among the hardest.
    scores = {
        "b": (0.1, 0.9, 0.9, 0.9),
        "c": (0.4, 0.1, 0.4, 0.1),
        "d": (0.7, 0.2, 0.7, 0.2),
        "s": (1,) * 4,
        "t": (1,) * 4,
    }
    rows = [
        f"{case},{organ},{it[at]},{it[at + 1]},,,1,1"
        for case, it in scores.items()
        for organ, at in (("x", 0), ("y", 2))
    ]
    (tmp_path / "scores.csv").write_text(
        "\n".join(["case,organ,dsc,nsd,hd95_mm,assd_mm,reference_ml,predicted_ml", *rows])
    )

    draws = [abdomenct.build_test_set(tmp_path, tmp_path / f"{seed}.toml", 2, 1, seed) for seed in range(12)]
    assert {tuple(draw.hardest) for draw in draws} == {("c", "d")}
    assert {tuple(draw.random) for draw in draws} == {("b",), ("s",), ("t",)}
    chosen = splits("weak", project, settings=tmp_path / "0.toml")
    assert set(chosen["test"].split()) == {"c", "d", *draws[0].random}
    assert "fewer than 50 + 50" in run("benchmark", "test-set", tmp_path, "-o", tmp_path / "new.toml")[2]
    assert run("benchmark", "test-set", tmp_path, "-o", tmp_path / "0.toml", "--hardest", 1, "--random", 1)[0] == 2


@pytest.mark.parametrize(
    ("separator", "dsc", "words"),
    [(";", "0,9", "commas between the cells"), (",", "93.2", "a score of 93.2"), (",", "inf", "a score of inf")],
)
def test_scores_that_a_spreadsheet_changed_choose_no_test_set(run, tmp_path, separator, dsc, words):
    headings = ["case", "organ", "dsc", "nsd", "hd95_mm", "assd_mm", "reference_ml", "predicted_ml"]
    rows = headings, ["a", "liver", dsc, *"11111"]
    (tmp_path / "scores.csv").write_text("\n".join(map(separator.join, rows)))
    status, _, err = run("benchmark", "test-set", tmp_path, "-o", tmp_path / "t.toml", "--hardest", 1, "--random", 0)
    assert status == 1 and words in err
    assert not (tmp_path / "t.toml").exists()


@pytest.mark.parametrize(
    ("name", "row", "words"),
    [
        ("full", "x x A portal tset", "a split that is none of train, test and unlabelled: x."),
        ("cross-centre", "x x C portal test", "no source, or are alone in theirs: x."),
    ],
)
def test_a_mistyped_cell_takes_no_case_out_of_a_test_set_in_silence(tmp_path, run, name, row, words):
    project = tiny_project(tmp_path, COHORT + row)
    status, _, err = run("benchmark", "run", name, project, "-o", tmp_path / "run", "--device", "cpu", "--dry-run")
    assert status == 0 and words in err


def test_own_predictions_are_scored_on_every_test_set_or_say_why_not(project, run, tmp_path):
    (tmp_path / "mine").mkdir()
    shutil.copy(project.parent / "labels/s.nii.gz", tmp_path / "mine")
    settings = settings_file(tmp_path, '[test.one]\ncase = "s"\n[test.two]\ncase = "t"\n[test.three]\ncase = "u"')
    options = ["-o", tmp_path / "run", "--device", "cpu", "--dry-run", "--predictions", f"mine={tmp_path / 'mine'}"]

    _, out, err = run("benchmark", "run", "full", project, *options, "--settings", settings)
    assert "Score mine on one" in out and "Score mine on two" in out
    assert "test (three) are withheld, so 'mine' is not scored there" in err
    assert "no case of the split source (B)" in run("benchmark", "run", "cross-centre", project, *options)[2]
