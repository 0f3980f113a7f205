import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np
import pytest

import abdomenct
from abdomenct.core.evaluation.pairing import paired_files
from abdomenct.core.evaluation.tables import read_scores
from abdomenct.core.files import read_volume, write_labels, write_volume
from abdomenct.core.scheme import load_scheme
from abdomenct.core.volume import Volume
from support.benchmarks import tiny_project
from support.evaluation_cohort import IJK_TO_RAS, ORGANS, boxes, column, each_organ, read_rows, write_cases

SCHEME = load_scheme()
ALWAYS_WRITTEN = {"scores.csv", "summary.csv", "problems.csv", "evaluation.json", "scores-table.tex", "scores-table.md"}
OUT = Path("out")


@pytest.fixture(autouse=True)
def two_cases(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_cases(Path("ref"), a=boxes(), b=boxes())
    write_cases(Path("net"), a=boxes(1), b=boxes(3))


@pytest.fixture
def evaluate(run):
    return lambda *more: run("evaluate", "ref", "net", *more, "-o", OUT, "--no-report", "--progress", "none")


def python(code):
    environment = os.environ | {"PYTHONPATH": str(Path(abdomenct.__file__).parents[1])}
    return subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=True)


def test_a_project_scores_label_files_as_its_export_does(run, tmp_path):
    project = tiny_project(tmp_path, "a\nb", "case")
    options = tmp_path / "labels", "-o", OUT, "--no-report", "--scheme", "scheme.json"
    assert run("evaluate", project, *options[:-2])[0] == 0
    assert list(column(OUT).values()) == [1] * 6
    assert "leave --scheme out" in run("evaluate", project, *options)[2]
    status, _, err = run("evaluate", "labels", project, *options[1:])
    assert status == 2 and "project export --format seg-nrrd" in err
    run("project", "export", project, "--format", "seg-nrrd", "-o", "exported")
    assert run("evaluate", "exported", *options)[0] == 0
    assert list(column(OUT).values()) == [1] * 6


def test_scores_and_summary(evaluate):
    status, printed, warned = evaluate()
    assert (status, warned) == (0, "")
    assert (OUT / "scores.csv").read_text().startswith("case,organ,dsc,nsd,hd95_mm,assd_mm,reference_ml,predicted_ml\n")
    assert column(OUT) == each_organ(a=0.9, b=0.7)
    assert column(OUT, "hd95_mm") == each_organ(a=1, b=3)
    assert column(OUT, "predicted_ml") == each_organ(a=0.4, b=0.4)
    assert "80.0 ± 14.1" in printed
    row = read_rows(OUT / "summary.csv")[0]
    assert list(row.values())[:7] == ["net", "", "", "liver", "dsc", "2", "0"]
    assert [float(cell) for cell in list(row.values())[7:]] == pytest.approx([0.8, 0.02**0.5, 0.8, 0.7, 0.9])


def test_cases_pair_across_endings_and_voxel_orders(evaluate):
    for path in Path("net").iterdir():
        path.unlink()
    write_volume("net/deeper/a_0000.mha", boxes(1).reoriented("SRA"))
    write_labels("net/b.seg.nrrd", boxes(3).reoriented("RAI"), SCHEME)
    write_cases(Path("net"), stray=boxes())
    status, _, warned = evaluate()
    assert (status, column(OUT)) == (0, each_organ(a=0.9, b=0.7))
    assert "not scored: stray" in warned


@pytest.mark.parametrize(
    ("volume", "kind", "cause"),
    [
        (None, "missing prediction", "no prediction of this name"),
        (Volume(boxes().voxels_kji[1:], IJK_TO_RAS), "unusable prediction", "sizes differ"),
        (Volume(boxes().voxels_kji, IJK_TO_RAS + np.eye(4, k=3)), "unusable prediction", "positions"),
        (boxes(values=(1, 2, 3, 9)), "unusable prediction", "values (9)"),
        (boxes(values=(255,)), "unusable prediction", "255 (not annotated)"),
    ],
)
def test_a_failed_prediction_scores_zero_and_is_listed(evaluate, volume, kind, cause):
    write_cases(Path("ref"), b=boxes(values=(1, 2, 0, 4)))
    Path("net/b.nii.gz").unlink()
    if volume:
        write_cases(Path("net"), b=volume)
    Path("cases.csv").write_text("case,annotated_organs\na,all\nb,all\n")
    status, printed, warned = evaluate("--cases", "cases.csv")
    assert (status, column(OUT)) == (1, each_organ(a=0.9, b=0))
    assert column(OUT, "nsd")["b", "spleen"] == 0
    assert column(OUT, "hd95_mm") == each_organ(a=1, b=None)
    [problem] = read_rows(OUT / "problems.csv")
    assert (problem["case"], problem["kind"]) == ("b", kind)
    assert cause in problem["message"] and f"Error: b: {problem['message']}" in warned
    assert "45.0 ± 63.6" in printed and "1.00 (n=1)" in printed


def test_an_unusable_reference_is_counted_as_undefined(evaluate):
    Path("ref/b.nii.gz").write_bytes(Path("ref/b.nii.gz").read_bytes()[:-20])
    status, printed, warned = evaluate()
    assert (status, column(OUT)) == (1, each_organ(a=0.9, b=None))
    assert "90.0 (n=1)" in printed and "unusable in 1 of 2 cases" in warned


def test_an_organ_stated_to_be_absent_is_scored_and_pointed_out(evaluate):
    write_cases(Path("ref"), a=boxes(values=(1, 2, 0, 4)), b=boxes(values=(1, 2, 0, 4)))
    write_cases(Path("net"), a=boxes(values=(1, 2, 0, 4)))
    assert "counts as not annotated" in evaluate()[2] and ("b", "spleen") not in column(OUT)
    Path("cases.csv").write_text("case,annotated_organs\na,all\nb,all\n")
    status, _, warned = evaluate("--cases", "cases.csv")
    assert (status, column(OUT)["a", "spleen"], column(OUT)["b", "spleen"]) == (0, 1, 0)
    assert "The reference has no spleen in 2 of 2 cases" in warned


def test_the_table_and_the_option_say_which_organs_are_annotated(evaluate):
    Path("cases.csv").write_text('Case,Annotated organs\na,"Liver, spleen"\nb,\n')
    _, _, warned = evaluate("--cases", "cases.csv", "--organs", "liver,kidney")
    assert column(OUT) == {("a", "liver"): 0.9, ("b", "liver"): 0.7, ("b", "kidney"): 0.7}
    assert "kidney is not annotated, and not scored, in 1 of 2 cases" in warned


def test_an_empty_segment_is_an_absent_organ_and_no_segment_is_not_annotated(evaluate):
    Path("ref/a.nii.gz").unlink()
    write_labels("ref/a.seg.nrrd", boxes(values=(1,)), replace(SCHEME, organs=SCHEME.organs[:2]))
    evaluate()
    assert column(OUT) == {("a", "liver"): 0.9, ("a", "kidney"): 0} | each_organ(b=0.7)


def test_an_organ_that_a_partly_annotated_reference_lacks_is_scored_only_if_the_table_says_so(evaluate):
    write_cases(Path("ref"), a=boxes(values=(1, 255, 255, 0)))
    assert "only partly annotated in 1 of 2 cases" in evaluate()[2]
    assert column(OUT) == {("a", "liver"): 0.9} | each_organ(b=0.7)
    Path("cases.csv").write_text("case,annotated_organs\na,liver;pancreas\nb,none\n")
    evaluate("--cases", "cases.csv")
    assert column(OUT) == {("a", "liver"): 0.9, ("a", "pancreas"): 0}


def test_a_reference_with_nothing_annotated_is_an_error(evaluate):
    write_cases(Path("ref"), a=(unannotated := boxes().with_voxels(boxes().voxels_kji | 255)), b=unannotated)
    status, _, warned = evaluate()
    assert status == 1 and "no organ annotated" in warned and not (OUT / "scores.csv").exists()


def test_each_method_has_its_own_label_values(evaluate):
    write_cases(Path("net"), a=boxes(1, (1, 13, 3, 4)), b=boxes(3, (1, 2, 3, 4)))
    with_bone = boxes(2, (5, 23, 1, 7))
    with_bone.voxels_kji[-1] = 117
    write_cases(Path("total"), a=with_bone, b=boxes(2, (5, 3, 1, 118)))
    status, _, warned = evaluate("total", "--prediction-labels", "flare22", "--prediction-labels", "totalsegmentator")
    found = {(it.method, it.case, round(it.metrics.dsc, 9)) for it in read_scores(OUT / "scores.csv")}
    assert found == {("net", "a", 0.9), ("net", "b", 0.7), ("total", "a", 0.8), ("total", "b", 0)}
    assert status == 1 and "value 118" in warned


def test_totalsegmentators_values_are_those_that_its_own_file_names(data):
    import xml.etree.ElementTree as ElementTree

    import nibabel

    path, scheme = data / "formats" / "totalsegmentator_seg.nii.gz", load_scheme("flare22")
    table = ElementTree.fromstring(nibabel.load(path).header.extensions[0].get_content().strip())
    values = np.zeros(256, np.uint8)
    for label in table.iter("Label"):
        values[int(label.get("Key"))] = organ.value if (organ := scheme.find(label.text)) else 0
    stored = read_volume(path)
    every_value = stored.voxels_kji.copy()
    every_value.reshape(-1)[:118] = range(118)
    write_volume("total.nii.gz", stored.with_voxels(every_value))
    write_volume("named.nii.gz", stored.with_voxels(values[every_value]))
    methods = [abdomenct.Method("total.nii.gz", labels="totalsegmentator")]
    scores = abdomenct.evaluate("named.nii.gz", methods, OUT, scheme=scheme, report=False).scores
    assert [(score.metrics.dsc, score.metrics.reference_ml > 0) for score in scores] == [(1, True)] * 13


def test_tolerances(evaluate):
    evaluate()
    assert column(OUT, "nsd")["a", "liver"] == 1 > column(OUT, "nsd")["b", "liver"]
    evaluate("--tolerance", "3")
    assert column(OUT, "nsd") == each_organ(a=1, b=1)
    write_cases(Path("net"), b=boxes(4))
    evaluate("--scheme", "flare22", "--tolerance", "scheme", "--organs", "liver,spleen")
    assert column(OUT, "nsd")["b", "liver"] == 1 > column(OUT, "nsd")["b", "spleen"]
    assert json.loads((OUT / "evaluation.json").read_text())["nsd_tolerances_mm"] == {"liver": 5, "spleen": 3}


def test_flare21_layout(evaluate):
    evaluate("--flare21", "--organs", "liver,spleen")
    assert (OUT / "flare21.csv").read_text().splitlines()[:2] == [
        "Name,DSC_1,NSD-1mm_1,DSC_2,NSD-1mm_2,DSC_3,NSD-1mm_3,DSC_4,NSD-1mm_4",
        "a.nii.gz,0.9,1.0,,,0.9,1.0,,",
    ]


def test_breakdowns(evaluate):
    write_cases(Path("ref"), c=boxes())
    write_cases(Path("net"), c=boxes(5))
    Path("cases.csv").write_text("case,Phase,site\na,late portal,x\nb,arterial,x\nc,Late  Portal,x\n")
    for options, expected in [
        ((), {("phase", "arterial"): 0.7, ("phase", "late portal"): 0.7}),
        (("--by", "Site"), {("site", "x"): 0.7}),
    ]:
        evaluate("--cases", "cases.csv", *options)
        rows = [row for row in read_rows(OUT / "summary.csv") if row["by"] and row["metric"] == "dsc"]
        assert {(row["by"], row["group"]): float(row["mean"]) for row in rows} == pytest.approx(expected)
        assert sum(int(row["n"]) for row in rows) == 3 * len(ORGANS)


def test_names_that_look_like_formulas_stay_text_and_read_back():
    names = ["=1+1", "+1", "-1", "@x", "'=x", "'x", 'a,"b"', "肝"]
    references, predictions = (dict.fromkeys(names, Path(folder, "a.nii.gz")) for folder in ("ref", "net"))
    methods = [abdomenct.Method(predictions, "=net"), abdomenct.Method(references, "same")]
    evaluation = abdomenct.evaluate(references, methods, OUT, report=False)
    assert read_scores(OUT / "scores.csv") == evaluation.scores
    cells = [(heading, cell) for path in OUT.glob("*.csv") for row in read_rows(path) for heading, cell in row.items()]
    texts = {cell for heading, cell in cells if heading in ("case", "method", "baseline")}
    assert texts == {"'=1+1", "'+1", "'-1", "'@x", "''=x", "'x", 'a,"b"', "肝", "'=net", "same"}


def test_a_second_run_leaves_nothing_stale_and_keeps_the_users_files(run, evaluate):
    run("evaluate", "ref", "net", "ref", "-o", OUT)
    assert (OUT / "report.html").exists() and (OUT / "comparison.csv").exists()
    for name in ("notes.txt", "flare21.csv"):
        (OUT / name).write_text("mine")
    assert evaluate()[0] == 0
    left = {*ALWAYS_WRITTEN, "notes.txt", "flare21.csv"}
    assert {path.name for path in OUT.iterdir()} == left
    assert (OUT / "flare21.csv").read_text() == "mine"


@pytest.mark.parametrize("name", ["scores.csv", "flare21.csv", "evaluation.json"])
def test_an_edited_result_is_replaced_only_on_request(evaluate, name):
    evaluate("--flare21")
    (OUT / name).write_text("mine")
    before = {path: path.read_bytes() for path in OUT.iterdir()}
    status, _, warned = evaluate()
    assert status == 2 and name in warned and {path: path.read_bytes() for path in OUT.iterdir()} == before
    assert evaluate("--overwrite")[0] == 0
    assert {path.name for path in OUT.iterdir()} == ALWAYS_WRITTEN


def test_a_stopped_run_leaves_the_earlier_results_whole(evaluate):
    def stop(event):
        if event.message.startswith("Scored"):
            raise KeyboardInterrupt

    evaluate()
    before = {path: path.read_bytes() for path in OUT.iterdir()}
    with pytest.raises(KeyboardInterrupt):
        abdomenct.evaluate("ref", "net", OUT, report=False, progress=abdomenct.Progress(stop))
    assert {path: path.read_bytes() for path in OUT.iterdir()} == before


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["nowhere"], "nowhere does not exist"),
        (["other"], "No case in other is named like one in ref"),
        (["net"], "cannot be told apart"),
        (["ref", "--name", "x"], "2 PREDICTION but 1 --name"),
        *((["--tolerance", text], "is not a tolerance") for text in ("0", "nan", "1,5")),
        (["--organs", "left kidney"], "choose from liver, kidney"),
        (["--organs", ""], "no organ of the scheme"),
        (["--by", "phase"], "--cases"),
        (["--cases", "wrong.csv"], "'lever' in case a of wrong.csv"),
        (["--cases", "foreign.csv"], "names no case"),
        (["--cases", "nowhere.csv"], "nowhere.csv does not exist"),
        (["--prediction-labels", "1=kidney"], "no value for liver, spleen, pancreas"),
        (["--prediction-labels", "1=kidny"], "'kidny' is no organ"),
        (["--prediction-labels", "1=liver,1=spleen"], "only once"),
        (["--prediction-labels", "moose"], "totalsegmentator"),
        (["--flare21", "--tolerance", "2"], "at 1 mm"),
        (["--workers", "0"], "1 or more"),
    ],
)
def test_a_wrong_request_gets_one_sentence_and_writes_nothing(evaluate, arguments, words):
    write_cases(Path("other"), z=boxes())
    Path("wrong.csv").write_text("case,annotated_organs\na,lever\nb,liver\n")
    Path("foreign.csv").write_text("case\nz\n")
    status, printed, warned = evaluate(*arguments)
    assert (status, printed, warned.count("\n")) == (2, "", 1)
    assert words in warned and not OUT.exists()


def test_json_progress_is_strict_json(run):
    status, printed, _ = run("evaluate", "ref/a.nii.gz", "net/b.nii.gz", "-o", OUT, "--progress", "json")
    events = [json.loads(line, parse_constant=pytest.fail) for line in printed.splitlines()]
    fractions = [event["fraction"] for event in events if event["event"] == "progress"]
    assert status == 0 and len(fractions) > 1 and fractions == sorted(fractions)
    assert events[-2]["summary"]["liver"]["dsc"]["mean"] == pytest.approx(0.7)
    assert Path(events[-1]["report"]).is_file()


def test_each_layer_imports_no_more_than_it_needs():
    heavy = {"numpy", "matplotlib", "jinja2", "torch", "pydicom", "SimpleITK", "scipy.spatial"}
    loaded = f"; print(sorted({heavy} & set(sys.modules)))\n"
    steps = [
        "import sys, abdomenct.cli.main; abdomenct.cli.main.build_parser()",
        "abdomenct.evaluate('ref', 'net', 'out', report=False)",
        "abdomenct.evaluate('ref', 'net', 'out')",
    ]
    printed = python("".join(step + loaded for step in steps)).stdout
    assert printed.splitlines() == ["[]", "['numpy']", "['jinja2', 'matplotlib', 'numpy']"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_memory_does_not_grow_with_the_number_of_cases():
    """Keeping the voxels of 500 more cases would take 140 MB."""
    for folder, shift in (("ref", 0), ("net", 2)):
        write_cases(Path(folder), a=Volume(np.pad(boxes(shift).voxels_kji, ((12,), (20,), (20,))), IJK_TO_RAS))
    peaks_mb = {}
    for count in (50, 550):
        for folder in ("ref", "net"):
            Path(f"{folder}{count}").mkdir()
            for index in range(count):
                Path(f"{folder}{count}", f"{index}.nii.gz").hardlink_to(Path(folder, "a.nii.gz"))
        status = python(
            f"import abdomenct; abdomenct.evaluate('ref{count}', 'net{count}', 'out', workers=2);"
            "print(open('/proc/self/status').read())"
        ).stdout
        peaks_mb[count] = int(status.partition("VmHWM:")[2].split()[0]) / 1024
        assert len(column(OUT)) == 4 * count
    print(f"Peak memory in MB: {peaks_mb}")
    assert peaks_mb[550] - peaks_mb[50] < 8


def test_a_reference_with_two_voxel_sizes_is_not_measured(evaluate):
    image = nibabel.Nifti1Image(boxes().voxels_kji.T, np.eye(4))
    image.header.set_zooms((0.8, 0.8, 5))
    for folder in ("ref", "net"):
        nibabel.save(image, f"{folder}/a.nii.gz")
    status, _, err = evaluate()
    assert (status, column(OUT)) == (1, each_organ(a=None, b=0.7))
    assert "1 x 1 x 1 and its pixdim of 0.8 x 0.8 x 5" in err


def test_masks_of_0_and_255_are_scored_only_once_their_organ_is_named(evaluate):
    write_cases(Path("ref"), a=boxes(0, [255]), b=boxes(0, [255]))
    write_cases(Path("net"), a=boxes(1, [255]), b=boxes(3, [255]))
    Path("cases.csv").write_text("case,annotated_organs\na,liver\nb,liver\n")
    status, _, err = evaluate("--cases", "cases.csv")
    assert (status, set(column(OUT).values())) == (1, {None})
    assert "such as 255=liver" in err
    assert evaluate("--reference-labels", "255=liver", "--prediction-labels", "255=liver")[0] == 0
    assert column(OUT) == {("a", "liver"): 0.9, ("b", "liver"): 0.7}


def test_a_projects_case_0000_finds_its_prediction(tmp_path):
    paths = {name: tmp_path / "own" / f"{name}.nii" for name in ("case_0000", "case_0001")}
    for path in paths.values():
        write_volume(path, boxes())
    assert paired_files(paths, paths, tmp_path / "own") == paths


def test_nnunets_dataset_json_says_what_the_values_mean(run):
    described = json.dumps({"labels": {"background": 0, "spleen": 1}})
    for folder in ("task/labelsTr", "nnunet"):
        write_cases(Path(folder), a=boxes(values=(1,)))
    write_cases(Path("ours"), a=boxes(1, values=(3,)))
    Path("task/dataset.json").write_text(described)
    Path("nnunet/dataset.json").write_text(described)
    for method, dsc in (("nnunet", 1), ("ours", 0.9)):
        status, _, warned = run("evaluate", "task/labelsTr", method, "-o", OUT, "--no-report")
        assert (status, column(OUT)) == (0, {("a", "spleen"): dsc})
        assert ("say so with --prediction-labels" in warned) == (method == "ours")
