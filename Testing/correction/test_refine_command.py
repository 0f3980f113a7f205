import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

import abdomenct
from abdomenct.core.files import read_annotation, read_labels, read_scan, write_labels
from abdomenct.core.files.drafts import read_untouched_draft, replaceable_draft
from abdomenct.core.progress import NO_LISTENER
from abdomenct.core.resampling import whole_box
from abdomenct.core.volume import Volume
from abdomenct.correction.completion.sparse import make_sparse
from support.completion import SCHEME, only
from support.phantom import whole_phantom
from support.volumes import dsc, load_as_ras, organ_dscs, save_with_nibabel


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, (scan, labels) = tmp_path_factory.mktemp("refine"), whole_phantom()
    scan, labels = (Volume(it.voxels_kji[14:100, 24:92, 20:124].copy(), it.ijk_to_ras) for it in (scan, labels))
    sparse = make_sparse(labels, 0.25)
    stroke = np.zeros_like(labels.voxels_kji)
    stroke[55, 30] = labels.voxels_kji[55, 30] == 1
    for name, voxels_kji in {
        "ct": scan.voxels_kji,
        "full": labels.voxels_kji,
        "sparse": sparse.voxels_kji,
        "plain": sparse.voxels_kji % 255,
        "liver": make_sparse(only(labels, SCHEME.organs[:1]), 0.25).voxels_kji,
        "draft": np.roll(labels.voxels_kji, 2, 1),
        "stroke": stroke,
        "blank": stroke * 0,
        "unannotated": stroke * 0 + 255,
        "one": labels.voxels_kji * (np.arange(86) == 55)[:, None, None].astype(np.uint8),
        "in_turn": np.where((sparse.voxels_kji == 1) & (np.arange(86) % 8 < 4)[:, None, None], 0, sparse.voxels_kji),
        "empty": np.where(sparse.voxels_kji == 255, sparse.voxels_kji, 0),
        "short": labels.voxels_kji[1:],
    }.items():
        save_with_nibabel(folder / f"{name}.nii", Volume(voxels_kji, scan.ijk_to_ras), None if name == "ct" else "IPL")
    return folder


@pytest.fixture
def refine(files, run, tmp_path, monkeypatch):
    """Runs the command on the phantom's files. The output is ``out.nii.gz`` in ``tmp_path`` unless one is named."""
    monkeypatch.chdir(files)
    return lambda line: run("refine", "ct.nii", "-o", tmp_path / "out.nii.gz", *line.split())


@pytest.mark.parametrize(
    "line",
    [
        "--labels sparse.nii",
        "--labels plain.nii",
        "--labels sparse.nii --draft draft.nii",
        "--labels plain.nii --draft draft.nii",
        "--labels sparse.nii --crf none",
        "--labels sparse.nii --crf paper-fast",
        "--labels sparse.nii --crf paper",
    ],
)
def test_refine_writes_whole_organs_on_the_scans_grid(refine, tmp_path, line):
    if line.endswith("paper"):
        pytest.importorskip("pydensecrf")
    status, out, err = refine(f"{line} --progress json")
    assert (status, err) == (0, "")
    whole, full, sparse = (load_as_ras(path) for path in (tmp_path / "out.nii.gz", "full.nii", "sparse.nii"))
    np.testing.assert_array_equal(whole[sparse % 255 > 0], full[sparse % 255 > 0])
    if "sparse" in line:
        assert not whole[sparse == 0].any()
    assert np.all(np.greater(organ_dscs(whole, full), [0.96, 0.92, 0.92, 0.7]))
    assert read_labels(tmp_path / "out.nii.gz", SCHEME).orientation == read_scan("ct.nii").orientation
    assert json.loads(out.splitlines()[-1])["volumes_ml"]["liver"] == pytest.approx(np.sum(whole == 1) * 2.5**3 / 1000)


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("", 2, "nothing to refine"),
        ("--labels absent.nii", 2, "absent.nii does not exist"),
        ("--draft draft.nii --model starter", 2, "not both"),
        ("--labels sparse.nii --crf best", 2, "'best' is not a CRF"),
        ("--labels sparse.nii -o out.png", 2, "out.png is of no format"),
        ("--labels sparse.nii -o sparse.nii --overwrite", 2, "sparse.nii is one of the inputs"),
        ("--labels sparse.nii --organs lung", 2, "'lung' in --organs"),
        ("--labels sparse.nii --organs liver", 2, "sparse.nii holds the kidney too"),
        ("--draft draft.nii --organs liver", 2, "give both or neither"),
        ("--labels short.nii", 1, "short.nii does not fit ct.nii"),
        ("--labels ct.nii", 1, "ct.nii cannot be used"),
        ("--labels blank.nii", 1, "blank.nii has no whole slice"),
        ("--labels blank.nii --draft draft.nii", 1, "blank.nii has nothing drawn"),
        ("--labels unannotated.nii --draft draft.nii", 1, "unannotated.nii has nothing drawn"),
        ("--labels empty.nii --draft draft.nii", 2, "name those to erase"),
        ("--draft sparse.nii", 1, "give it as --labels"),
    ],
)
def test_a_mistake_gets_one_sentence_and_no_output(refine, tmp_path, line, status, words):
    result, _, err = refine(f"{line} --progress none")
    assert result == status and words in err and err.count("\n") == 1
    assert not list(tmp_path.iterdir())


def test_the_papers_crf_says_what_to_install(refine, monkeypatch):
    monkeypatch.setitem(sys.modules, "pydensecrf.densecrf", None)
    status, _, err = refine("--labels sparse.nii --crf paper")
    assert status == 2 and "pip install pydensecrf2" in err


def test_an_edited_output_is_replaced_only_when_asked(refine, tmp_path):
    output = tmp_path / "out.nii.gz"
    assert refine("--labels one.nii")[0] == refine("--labels liver.nii")[0] == 0
    write_labels(output, read_labels("draft.nii", SCHEME), SCHEME)
    before = output.read_bytes()
    status, _, err = refine("--labels liver.nii")
    assert status == 1 and "--overwrite" in err and output.read_bytes() == before
    assert refine("--labels liver.nii --overwrite")[0] == 0 and output.read_bytes() != before


def test_organs_that_were_not_annotated_keep_their_draft(refine, tmp_path):
    assert "of the kidney and spleen and pancreas on slices where" in refine("--labels liver.nii --draft full.nii")[2]
    np.testing.assert_array_equal(load_as_ras(tmp_path / "out.nii.gz"), load_as_ras("full.nii"))
    assert refine("--labels liver.nii --draft full.nii --organs liver --progress none")[::2] == (0, "")
    assert min(organ_dscs(load_as_ras(tmp_path / "out.nii.gz"), load_as_ras("full.nii"))) > 0.998


def test_an_organ_that_was_skipped_on_some_slices_is_erased_there_only_if_it_is_named(refine, tmp_path):
    assert "of the liver on slices" in refine("--labels in_turn.nii --draft full.nii")[2]
    np.testing.assert_array_equal(load_as_ras(tmp_path / "out.nii.gz"), load_as_ras("full.nii"))
    assert refine("--labels in_turn.nii --draft full.nii --organs liver,kidney,spleen,pancreas")[0] == 0
    assert not load_as_ras(tmp_path / "out.nii.gz")[load_as_ras("in_turn.nii") == 0].any()


def test_segment_replaces_refined_labels_only_when_asked(refine, run, tmp_path):
    from support.nnunet_models import tiny_plans, write_model

    model = write_model(tmp_path / "model", tiny_plans(), {"labels": {"background": 0, "liver": 1}})
    output = tmp_path / "out.nii.gz"
    assert refine("--labels liver.nii")[0] == 0
    before, line = output.read_bytes(), ("segment", "ct.nii", "-o", output, "--model", model, "--device", "cpu")
    status, _, err = run(*line)
    assert status == 1 and "was refined" in err and output.read_bytes() == before
    assert read_untouched_draft(output, SCHEME)  # So a project imports it as a draft.
    assert replaceable_draft(output, SCHEME, overwrite=True) is None


def test_a_draft_and_labels_are_checked_as_on_import(data, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scan = read_scan(data / "cohort/images/hcc_011_0000.nii.gz").reoriented("RAS")
    right_kji = read_labels(data / "cohort/labels/hcc_011.nii.gz", SCHEME).aligned_to(scan).voxels_kji
    liver = right_kji == 1
    for name, voxels_kji in {
        "ct": scan.voxels_kji,
        "inversus": scan.voxels_kji[..., ::-1],
        "mirrored": right_kji[..., ::-1],
        "slices": make_sparse(scan.with_voxels(right_kji), 0.125).voxels_kji[..., ::-1],
        "painted": make_sparse(scan.with_voxels(right_kji), 0.125).voxels_kji[..., ::-1] % 255,
        "lits": np.uint8(liver) + ndimage.binary_erosion(liver, iterations=10),
        "poor": np.roll(right_kji, 4, 1),
    }.items():
        save_with_nibabel(tmp_path / f"{name}.nii", scan.with_voxels(voxels_kji.copy()))
    for name, voxels_kji in (("ct_cm", scan.voxels_kji), ("cm", right_kji)):
        save_with_nibabel(tmp_path / f"{name}.nii", Volume(voxels_kji, np.diag([0.1, 0.1, 0.1, 1]) @ scan.ijk_to_ras))

    def refined(line):
        return run("refine", *line.split(), "-o", "out.nii", "--crf", "none", "--progress", "none")

    for line, words in (
        ("ct.nii --draft mirrored.nii", "another voxel order"),
        ("ct.nii --labels mirrored.nii", "another voxel order"),
        ("ct.nii --labels slices.nii", "another voxel order"),
        ("ct.nii --labels painted.nii --draft poor.nii", "another voxel order"),
        ("ct_cm.nii --draft cm.nii", "centimetres"),
        ("ct.nii --draft cm.nii", "does not fit"),
        ("ct.nii --draft lits.nii", "--draft-values 1=liver,2=liver"),
        ("ct.nii --labels lits.nii", "--label-values 1=liver,2=liver"),
        ("inversus.nii --draft mirrored.nii", "--orientation header"),
    ):
        status, _, err = refined(line)
        assert status == 1 and words in err and not Path("out.nii").exists()
    assert refined("ct.nii --draft poor.nii")[0] == 0
    assert refined("inversus.nii --draft mirrored.nii --orientation header")[::2] == (0, "")
    assert refined("ct.nii --draft lits.nii --draft-values 1=liver,2=liver")[::2] == (0, "")
    np.testing.assert_array_equal(read_labels("out.nii", SCHEME).voxels_kji, liver)


def test_a_placeholder_spacing_is_named(files, tmp_path):
    scan = Volume(read_scan(files / "ct.nii").voxels_kji, np.eye(4))
    save_with_nibabel(tmp_path / "ct.nii", scan)
    write_labels(tmp_path / "draft.nii", scan.with_voxels(np.zeros(scan.voxels_kji.shape, np.uint8)), SCHEME)
    with pytest.warns(UserWarning, match="exactly 1 x 1 x 1 mm"):
        abdomenct.refine(tmp_path / "ct.nii", tmp_path / "out.nii", draft=tmp_path / "draft.nii")


def test_no_flag_replaces_a_scan_or_a_revision(refine, files, tmp_path):
    scan = Path(shutil.copy(files / "ct.nii", tmp_path / "other_scan.nii"))
    for folder, name in (("images", "ct.nii"), ("labels", "full.nii")):
        (tmp_path / folder).mkdir()
        shutil.copy(files / name, tmp_path / folder / "a.nii")
    abdomenct.init_project(tmp_path / "project", abdomenct.Source(tmp_path / "images", tmp_path / "labels"))
    [revision] = (tmp_path / "project/cases").rglob("labels.*")
    for output, words in ((scan, "not a label file"), (revision, "among a project's revisions")):
        before = output.read_bytes()
        status, _, err = refine(f"--labels sparse.nii -o {output} --overwrite")
        assert status == 1 and words in err and output.read_bytes() == before


def test_a_stroke_in_a_file_without_255_does_not_erase_its_slice(refine, tmp_path):
    assert "taken as scribbles" in refine("--labels stroke.nii --draft full.nii")[2]
    np.testing.assert_array_equal(load_as_ras(tmp_path / "out.nii.gz"), load_as_ras("full.nii"))


def test_one_slice_gets_a_warning(refine):
    status, _, err = refine("--labels one.nii")
    assert status == 0 and "liver is drawn on one slice only" in err


def test_a_segmentation_has_no_segment_for_an_organ_that_nobody_drew(files, tmp_path):
    whole = abdomenct.refine(files / "ct.nii", tmp_path / "out.seg.nrrd", files / "liver.nii")
    labels, organs = read_annotation(tmp_path / "out.seg.nrrd", SCHEME)
    assert [organ.name for organ in organs] == ["liver"]
    np.testing.assert_array_equal(labels.voxels_kji, whole.voxels_kji)


def test_a_segmentation_speaks_only_of_the_organs_that_the_draft_or_model_covers(files, tmp_path):
    from support.nnunet_models import tiny_plans, write_model

    labels, output = read_labels(files / "full.nii", SCHEME), tmp_path / "out.seg.nrrd"
    covered = replace(SCHEME, organs=(SCHEME.find("liver"), SCHEME.find("spleen")))
    write_labels(tmp_path / "draft.seg.nrrd", only(labels, SCHEME.organs[:1]), covered)
    classes = {"labels": {"background": 0, "liver": 1, "spleen": 2}}
    model = write_model(tmp_path / "model", tiny_plans(spacing=[8.0] * 3), classes)
    for source in ({"draft": tmp_path / "draft.seg.nrrd"}, {"model": model, "device": "cpu"}):
        abdomenct.refine(files / "ct.nii", output, files / "liver.nii", crf="none", **source)
        assert read_annotation(output, SCHEME)[1] == set(covered.organs)


def test_without_a_model_no_networks_library_is_loaded(files, tmp_path):
    script = (
        "import sys; from abdomenct.cli.main import main; "
        "sys.exit(main(sys.argv[1:]) or sorted({'torch', 'openvino', 'nnunetv2'} & set(sys.modules)) or 0)"
    )
    arguments = ["refine", "ct.nii", "--labels", "sparse.nii", "--draft", "draft.nii", "-o", tmp_path / "out.nii"]
    environment = os.environ | {"PYTHONPATH": str(Path(abdomenct.__file__).parents[1])}
    assert subprocess.run([sys.executable, "-c", script, *arguments], cwd=files, env=environment).returncode == 0


@pytest.mark.usefixtures("remembered_tiles")
def test_a_models_probabilities_give_its_labels_and_slices_improve_them(data, run, tmp_path):
    from abdomenct.correction.model_probabilities import model_probabilities
    from abdomenct.inference.loading import open_predictor

    scan_path = data / "cohort/images/crlm_1006_0000.nii.gz"
    scan, reference = (
        read_scan(scan_path).reoriented("IPL"),
        read_labels(data / "cohort/labels/crlm_1006.nii.gz", SCHEME),
    )
    drafted = model_probabilities(open_predictor("starter", None, "cpu", None, NO_LISTENER), scan)
    shape = scan.voxels_kji.shape
    odds = [np.zeros(shape), *(drafted.log_odds[value].within(whole_box(shape), -30) for value in (1, 2, 3, 4))]
    assert min(organ_dscs(np.argmax(odds, axis=0), drafted.labels.voxels_kji)) > 0.995

    write_labels(tmp_path / "sparse.nii", make_sparse(reference, 0.3), SCHEME)
    before = dsc(drafted.labels.aligned_to(reference).voxels_kji > 0, reference.voxels_kji > 0)
    for options, least in ((["--labels", tmp_path / "sparse.nii"], before + 0.01), ([], before - 0.005)):
        assert (
            run("refine", scan_path, "--model", "starter", "--device", "cpu", "-o", tmp_path / "out.nii", *options)[0]
            == 0
        )
        assert dsc(read_labels(tmp_path / "out.nii", SCHEME).voxels_kji > 0, reference.voxels_kji > 0) > least
