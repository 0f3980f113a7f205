"""Labels as other tools save them give the clean file's voxels."""

import json
from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

from abdomenct import AbdomenCTError, UsageError, load_scheme, open_project, read_labels, read_scan, write_labels
from abdomenct.core.files import write_volume
from abdomenct.core.files.label_values import label_values
from abdomenct.core.scheme import LabelScheme, Organ
from support.noise import noise_labels, noise_scan
from support.volumes import save_with_nibabel

SCHEME = load_scheme()
LABELS = noise_labels(noise_scan())
DESCRIPTIONS = """\
################################################
# IDX   -R-  -G-  -B-  -A--  VIS MSH  LABEL
################################################
    0     0    0    0        0  0  0    "Clear Label"
    1   255    0    0        1  1  1    "Spleen"
    2     0  255    0      0.5  1  0    "Kidney_R"
    3     0    0  255        1  1  1    "left kidney"
    4   255  255    0        1  1  1    "Liver"
    5     0  255  255        1  1  1    "Label 5"
    6   255    0  255        1  0  1    "Harnleiter (Übergang), left"
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_with_nibabel(Path("images/a.nii"), noise_scan())
    Path("labels").mkdir()
    Path("snap.label").write_text(DESCRIPTIONS, encoding="utf-8")


@pytest.fixture
def imported(run):
    def import_labels(*options):
        status, _, err = run("project", "init", "project", "--images", "images", "--labels", "labels", *options)
        assert status == 0, err
        return open_project("project").case("a").history.labels(1).voxels_kji

    return import_labels


@pytest.mark.parametrize("stored_type", [np.float32, np.float64, np.int16, np.uint8])
@pytest.mark.parametrize("way", ["the scheme's values", "stated values", "masks"])
def test_float_labels_are_whole_numbers_even_after_scaling(imported, stored_type, way):
    floats = LABELS.voxels_kji.T.astype(np.float32)
    files = {f"a_{organ.name}": floats == organ.value for organ in SCHEME.organs} if way == "masks" else {"a": floats}
    for name, voxels in files.items():
        # To store floats in an integer type, nibabel scales them to fill it.
        background = np.nan if stored_type is np.float32 else 0
        image = nibabel.Nifti1Image(np.where(voxels, voxels * 1.0, background), LABELS.ijk_to_ras, dtype=stored_type)
        nibabel.save(image, f"labels/{name}.nii.gz")
    options = ("--label-values", "abdomenct1k") if way == "stated values" else ()
    assert np.array_equal(imported(*options), LABELS.voxels_kji)


def test_interpolated_labels_are_not_rounded():
    path = save_with_nibabel(Path("a.nii"), LABELS.with_voxels(np.where(LABELS.voxels_kji == 2, 2.5, 1)))
    with pytest.raises(AbdomenCTError, match=r"a\.nii.*fractions, such as 2\.50.*nearest neighbour"):
        read_labels(path, SCHEME)


def save_layers(masks, numbered=True):
    image = sitk.GetImageFromArray(np.stack(list(masks.values()), -1).astype(np.uint8), isVector=True)
    image.CopyInformation(sitk.ReadImage("images/a.nii"))
    for index, name in enumerate(masks):
        fields = {"ID": f"id{index}", "Name": name} | ({"Layer": index, "LabelValue": 1} if numbered else {})
        for key, value in fields.items():
            image.SetMetaData(f"Segment{index}_{key}", str(value))
    sitk.WriteImage(image, "labels/a.seg.nrrd")
    return Path("labels/a.seg.nrrd")


@pytest.mark.parametrize("numbered", [True, False])
def test_layers_are_merged_by_organ(imported, numbered):
    values = LABELS.voxels_kji
    liver = values == 1
    masks = {"liver": liver, "not annotated": values >= 0, "liver tumour": liver & (np.indices(liver.shape)[0] < 2)}
    save_layers(masks | {"kidney_left": values == 2, "Right kidney": values == 3}, numbered)
    assert np.array_equal(imported(), np.array([255, 1, 2, 2, 255])[values])


def test_layers_that_overlap_or_are_lost_are_refused():
    path = save_layers({"liver": LABELS.voxels_kji < 3, "spleen": LABELS.voxels_kji > 1})
    with pytest.raises(AbdomenCTError, match="'spleen' overlaps another organ"):
        read_labels(path, SCHEME)
    path.write_bytes(path.read_bytes().replace(b"Layer:=1", b"Layer:=2"))
    with pytest.raises(AbdomenCTError, match="a segment that it lacks"):
        read_labels(path, SCHEME)


def test_voxels_in_no_segment_are_not_dropped():
    with pytest.raises(AbdomenCTError, match="in none of its segments"):
        read_labels(save_layers({"liver": LABELS.voxels_kji}), SCHEME)


def test_stated_values_hold_for_a_label_map_that_is_only_named_like_a_segmentation(imported):
    write_volume("labels/a.seg.nrrd", LABELS)
    voxels_kji = imported("--label-values", "1=spleen,2=kidney,3=kidney,4=liver")
    assert np.array_equal(voxels_kji, np.array([0, 3, 2, 2, 1])[LABELS.voxels_kji])


def test_a_segmentation_that_slicer_saved_reads_the_same_when_cropped(data):
    whole = sitk.ReadImage(str(data / "formats/Segmentation.seg.nrrd"))
    names = [whole.GetMetaData(f"Segment{index}_Name") for index in range(7)]
    scheme = LabelScheme("chest", tuple(Organ(value, name, (1, 2, 3)) for value, name in enumerate(names, 1)))
    cropped = whole[20:90, 30:100, 5:25]
    for key in whole.GetMetaDataKeys():
        cropped.SetMetaData(key, whole.GetMetaData(key))
    sitk.WriteImage(cropped, "cropped.seg.nrrd")
    labels = read_labels("cropped.seg.nrrd", scheme).aligned_to(read_scan(data / "formats/CTChest4.nrrd"))
    assert np.array_equal(labels.voxels_kji, np.pad(sitk.GetArrayFromImage(cropped), [(5, 9), (30, 28), (20, 38)]))


def test_itk_snaps_descriptions_say_what_values_mean(imported):
    save_with_nibabel(Path("labels/a.nii"), LABELS)
    assert np.array_equal(imported("--label-values", "snap.label"), np.array([0, 3, 2, 2, 1])[LABELS.voxels_kji])
    assert open_project("project").case("a").history.latest().annotated_organs == ["liver", "kidney", "spleen"]

    unnamed = save_with_nibabel(Path("unnamed.nii"), LABELS.with_voxels(LABELS.voxels_kji + 1))
    with pytest.raises(AbdomenCTError, match="holds the value 5"):
        label_values("snap.label", SCHEME).read(unnamed)


def test_itk_snaps_descriptions_are_a_scheme(imported):
    save_with_nibabel(Path("labels/a.nii"), LABELS)
    Path("snap.txt").write_text(DESCRIPTIONS, encoding="utf-8-sig", newline="\r\n")
    assert np.array_equal(imported("--scheme", "snap.txt"), LABELS.voxels_kji)
    organs = open_project("project").scheme.organs
    assert [(organ.value, organ.name, organ.colour_rgb, organ.side, organ.snomed_code) for organ in organs] == [
        (1, "Spleen", (255, 0, 0), "", "78961009"),
        (2, "Kidney_R", (0, 255, 0), "right", "64033007"),
        (3, "left kidney", (0, 0, 255), "left", "64033007"),
        (4, "Liver", (255, 255, 0), "", "10200004"),
        (6, "Harnleiter (Übergang), left", (255, 0, 255), "left", ""),
    ]
    Path("both").write_text('7 1 2 3 1 1 1 "Kidneys"')
    assert load_scheme("both").organs[0].paired


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (DESCRIPTIONS + '7 1 2 3 1 1 1 "cut sh', "Line 11"),
        (DESCRIPTIONS + '4 1 2 3 1 1 1 "pancreas"', "Line 11"),
        (DESCRIPTIONS + '7 1 2 3 1 1 1 "Tumor"', "which organ 'Tumor'"),
        (DESCRIPTIONS + '7 1 2 3 1 1 1 "Lesion2"', "which organ 'Lesion2'"),
        (DESCRIPTIONS + '7 1 2 3 1 1 1 "Liver metastasis 1"', "which organ 'Liver metastasis 1'"),
        (DESCRIPTIONS + '7 1 2 3 1 1 1 "HCC"', "which organ 'HCC'"),
        (DESCRIPTIONS + '7 1 2 3 1 1 1 "Renal cell carcinoma"', "which organ 'Renal cell carcinoma'"),
        (DESCRIPTIONS + '7 1 2 3 1 1 1 "Primary tumor"', "which organ 'Primary tumor'"),
        (DESCRIPTIONS + '7 1 2 3 1 1 1 "Hepatocellular carcinoma"', "which organ 'Hepatocellular carcinoma'"),
        ('1 1 2 3 1 1 1 "Label 1"', "names no label"),
        ('1 1 2 3 1 1 1 "Leber"', "names no organ"),
    ],
)
def test_descriptions_that_leave_doubt_are_refused(text, cause):
    Path("snap.label").write_text(text, encoding="utf-8")
    with pytest.raises(UsageError, match=cause):
        label_values("snap.label", SCHEME)


def test_empty_segments_which_slicer_saves_as_one_voxel_come_on_the_scans_grid():
    write_labels(path := Path("a.seg.nrrd"), LABELS, SCHEME)
    whole, voxel = sitk.ReadImage(path), sitk.Image([1, 1, 1], sitk.sitkUInt8)
    for key in (key for key in whole.GetMetaDataKeys() if key.startswith("Segment")):
        voxel.SetMetaData(key, whole.GetMetaData(key))
    sitk.WriteImage(voxel, path)
    assert not read_labels(path, SCHEME).aligned_to(LABELS).voxels_kji.any()


def test_a_schemes_tumour_does_not_become_background():
    organs = (Organ(1, "kidney", (1, 2, 3)), Organ(2, "tumor", (1, 2, 3)))
    Path("kits.json").write_text(json.dumps(LabelScheme("kits", organs).to_json()))
    with pytest.raises(UsageError, match="which organ 'tumor'"):
        label_values("kits.json", SCHEME)


def test_a_scheme_that_keeps_tumours_apart_gets_them_however_they_are_spelt():
    scheme = LabelScheme("lits", (Organ(1, "liver", (1, 2, 3)), Organ(2, "liver tumor", (1, 2, 3))))
    values = {"hepatic tumor": 2, "Liver tumours": 2, "liver_metastases": 2, "hepatic cyst": 1, "liver": 1}
    assert {name: scheme.find(name).value for name in values} == values
    assert scheme.covered_by(["hepatic tumour", "hepatic"]) == {scheme.organs[1]}


def test_a_benign_lesion_and_a_name_without_spaces_leave_no_hole_in_their_organ():
    scheme = load_scheme()
    organs = {"liver hemangioma": "liver", "livertumor": "liver", "renal oncocytoma": "kidney"}
    assert {name: scheme.find(name).name for name in organs} == organs
    assert scheme.is_unplaced_lesion("Haemangioma 2")
    assert not scheme.is_unplaced_lesion("adrenal adenoma")
