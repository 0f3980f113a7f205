import json

import numpy as np
import pytest

from abdomenct import AbdomenCTError, UsageError, init_project, load_scheme
from abdomenct.core.project.cases_table import read_cases_table
from abdomenct.core.project.project import open_project
from abdomenct.core.project.training_cases import read_training_case, training_cases
from support.volumes import noise_labels, noise_scan, save_with_nibabel


@pytest.fixture
def study(tmp_path):
    folder = tmp_path / "study"
    for seed, name in enumerate(("001", "002", "003")):
        scan = noise_scan(seed=seed)
        save_with_nibabel(folder / "images" / f"{name}_0000.nii.gz", scan)
        if name != "003":
            save_with_nibabel(folder / "labels" / f"{name}.nii.gz", noise_labels(scan), "RAS")
    (folder / "cases.csv").write_text("case,patient,split\n001,a,train\n002,b,test\n003,c,train\n")
    return folder


def init(study):
    return init_project(study / "project", study / "images", study / "labels", study / "cases.csv")


def test_only_labelled_cases_of_the_train_split_train_even_after_a_move(study):
    init(study)
    [case] = training_cases(open_project(study.rename(study.with_name("moved")) / "project"))
    scan, labels = read_training_case(case, load_scheme())
    assert case.name == "001"
    assert np.array_equal(labels.voxels_kji, noise_labels(scan).voxels_kji)


def test_a_patient_on_both_sides_of_the_split_stops_training(study):
    (study / "cases.csv").write_text("case,patient,split\n001,a,train\n002,a,test\n")
    with pytest.raises(UsageError, match="one patient's"):
        training_cases(init(study))


def test_labels_on_another_grid_stop_training(study):
    save_with_nibabel(study / "labels/001.nii.gz", noise_labels(noise_scan((5, 10, 12))))
    with pytest.raises(AbdomenCTError, match="labels of 001 do not fit"):
        read_training_case(training_cases(init(study))[0], load_scheme())


def test_a_failed_init_leaves_no_project_and_a_second_never_replaces_the_first(study):
    good = (study / "labels/002.nii.gz").read_bytes()
    (study / "labels/002.nii.gz").write_bytes(good[:50])
    with pytest.raises(AbdomenCTError, match=r"002\.nii\.gz"):
        init(study)
    (study / "labels/002.nii.gz").write_bytes(good)
    assert len(init(study).cases()) == 3
    with pytest.raises(UsageError, match="already holds a project"):
        init(study)


def test_a_newer_format_is_refused(study):
    path = init(study).folder / "project.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    with pytest.raises(AbdomenCTError, match="newer release"):
        open_project(path.parent)


@pytest.mark.parametrize(
    "text",
    [
        "case,split\n007,train\n010,test\n",
        "\ufeffCase;Split\r\n007;train\r\n;\r\n010;test\r\n",
        "My study, 2026\n\ncase\tsplit\t\n007_0000.nii.gz\t train \t\n010\ttest\t",
        'sep=,\n"CASE", "split"\n"007", "train"\n010,test\n010,test\n',
    ],
)
def test_a_table_as_a_spreadsheet_saves_it_reads_the_same(tmp_path, text):
    (tmp_path / "cases.csv").write_bytes(text.encode())
    assert read_cases_table(tmp_path / "cases.csv") == {"007": {"split": "train"}, "010": {"split": "test"}}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"name,split\na,b", "no column headed 'case'"),
        (b"case,split\na,train\na,test", "Line 3"),
        (b"case,site\na,K\xf6ln", "UTF-8"),
    ],
)
def test_an_ambiguous_table_is_refused_with_its_cause(tmp_path, content, cause):
    (tmp_path / "cases.csv").write_bytes(content)
    with pytest.raises(UsageError, match=cause):
        read_cases_table(tmp_path / "cases.csv")
