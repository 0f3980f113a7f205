"""Images in memory against the same images in files, as SimpleITK and nibabel write and read them."""

from dataclasses import astuple

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

import abdomenct
from abdomenct import AbdomenCTError, AbdomenCTWarning, Volume
from abdomenct.core.images import as_scan, as_volume, like
from support.noise import noise_labels, noise_scan

READERS = {"SimpleITK": sitk.ReadImage, "nibabel": nib.load}
EACH_LIBRARY = pytest.mark.parametrize("read", READERS.values(), ids=READERS)
SCHEME = abdomenct.load_scheme()
OBLIQUE = np.eye(4)
OBLIQUE[:3, :3] = Rotation.from_euler("xyz", (100, 12, -7), degrees=True).as_matrix() * (2.5, -3, 5)
OBLIQUE[:3, 3] = 11, -200, 37
SCAN = Volume(noise_scan((10, 32, 40)).voxels_kji, OBLIQUE)


def saved(path, volume):
    nib.save(nib.Nifti1Image(volume.voxels_kji.T, volume.ijk_to_ras), path)
    return path


def boxes(shift=0):
    labels_kji = np.zeros(SCAN.voxels_kji.shape, np.uint8)
    labels_kji[2:8, 3:20, 4 + shift : 18 + shift], labels_kji[1:9, 22:30, 25:35] = 1, 3
    return SCAN.with_voxels(labels_kji)


@EACH_LIBRARY
def test_an_oblique_image_comes_in_and_goes_out_in_its_place(read, tmp_path):
    image = read(saved(tmp_path / "scan.nii", SCAN))
    volume = as_scan(image)
    np.testing.assert_array_equal(volume.voxels_kji, SCAN.voxels_kji)
    np.testing.assert_allclose(volume.ijk_to_ras, OBLIQUE, atol=1e-4)

    labels = like(image, noise_labels(volume))
    assert type(labels) is type(image)
    (nib.save if read is nib.load else sitk.WriteImage)(labels, tmp_path / "labels.nii")
    written = nib.load(tmp_path / "labels.nii")
    assert written.get_data_dtype() == np.uint8
    np.testing.assert_array_equal(written.get_fdata().T, noise_labels(volume).voxels_kji)
    np.testing.assert_allclose(written.affine, OBLIQUE, atol=1e-4)


def test_nibabels_scaling_unit_byte_order_and_changed_affine_count(tmp_path):
    stored = (SCAN.voxels_kji.T[..., None] + 1024).astype(">i2")
    image = nib.Nifti1Image(stored, np.diag([1e-3, 1e-3, 1e-3, 1]) @ OBLIQUE, nib.Nifti1Header(endianness=">"))
    image.set_data_dtype(np.int16)
    image.header.set_xyzt_units("meter")
    assert as_volume(image, "It").voxels_kji.dtype.isnative
    image.header.set_slope_inter(1, -1024)
    nib.save(image, tmp_path / "scan.nii")
    loaded = nib.load(tmp_path / "scan.nii")
    np.testing.assert_array_equal(as_scan(loaded).voxels_kji, SCAN.voxels_kji)
    np.testing.assert_allclose(as_scan(loaded).ijk_to_ras, OBLIQUE, atol=1e-4)
    labels = like(loaded, boxes())
    assert labels.shape == loaded.shape and nib.Nifti1Image.from_bytes(labels.to_bytes()).get_fdata().max() == 3
    loaded.affine[0, 3] += 0.1
    assert as_scan(loaded).ijk_to_ras[0, 3] == pytest.approx(111)


def with_a_flipped_qform():
    image = nib.Nifti1Image(SCAN.voxels_kji.T, OBLIQUE)
    image.set_qform(OBLIQUE @ np.diag([-1, 1, 1, 1]), 1, update_affine=False)
    return image


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: SCAN.voxels_kji, "type ndarray"),
        (lambda: "ct.nii.gz", "type str"),
        (lambda: nib.Nifti1Image(SCAN.voxels_kji.T, None), "which way the patient lies"),
        (with_a_flipped_qform, "sform and qform disagree"),
        (lambda: nib.AnalyzeImage(SCAN.voxels_kji.T, OBLIQUE), "not a NIfTI"),
        (lambda: nib.Nifti1Image(np.stack([SCAN.voxels_kji.T] * 2, -1), OBLIQUE), "not one 3D volume"),
        (lambda: nib.Nifti1Image(SCAN.voxels_kji.T.astype(np.complex64), OBLIQUE), "complex"),
        (lambda: nib.Nifti1Image(boxes().voxels_kji.T, OBLIQUE), "is a label map"),
        (lambda: sitk.GetImageFromArray(SCAN.voxels_kji[0]), "not one 3D volume"),
        (lambda: sitk.Image([9, 9, 9], sitk.sitkVectorUInt8, 3), "several values"),
        (lambda: SCAN.with_voxels(SCAN.voxels_kji / 1000), "not in Hounsfield units"),
    ],
)
def test_what_is_no_ct_gets_a_sentence_before_any_download(make, message):
    with pytest.raises(AbdomenCTError, match=f"^The scan .*{message}"):
        abdomenct.predict(make())


@EACH_LIBRARY
def test_scores_in_memory_are_those_of_the_files(read, tmp_path):
    reference, prediction = saved(tmp_path / "a.nii", boxes()), saved(tmp_path / "b.nii", boxes(3).reoriented("LPS"))
    evaluation = abdomenct.evaluate(reference, prediction, tmp_path / "scores", 3, report=False)
    with pytest.warns(AbdomenCTWarning) as warned:
        scores = abdomenct.score(read(reference), nib.load(prediction), 3)
    decisions = [
        str(warning.message).partition(" list the")[0] for warning in warned if "is labelled" in str(warning.message)
    ]
    assert decisions and all(any(decision[4:] in note for note in evaluation.warnings) for decision in decisions)
    assert list(scores) == [row.organ for row in evaluation.scores] == ["liver", "spleen"]
    for row in evaluation.scores:
        assert astuple(scores[row.organ]) == pytest.approx(astuple(row.metrics))
    assert scores["liver"].dsc == pytest.approx(11 / 14)
    assert list(abdomenct.score(boxes(), read(prediction), organs=["kidney"])) == ["kidney"]


@pytest.mark.parametrize(
    ("prediction", "message"),
    [
        (Volume(boxes().voxels_kji[1:], OBLIQUE), "not on the reference's grid"),
        (SCAN.with_voxels(boxes().voxels_kji * 0.5), "fractions"),
        (SCAN.with_voxels(boxes().voxels_kji * 7), "no organs of the scheme"),
        (abdomenct.make_sparse(boxes(), 0.5), "not annotated"),
    ],
)
def test_a_prediction_that_cannot_be_scored_is_refused(prediction, message):
    with pytest.raises(AbdomenCTError, match=f"^The prediction .*{message}"):
        abdomenct.score(boxes(), prediction)


@EACH_LIBRARY
def test_completing_takes_and_gives_the_librarys_images(read, tmp_path):
    scan, labels = read(saved(tmp_path / "scan.nii", SCAN)), boxes()
    as_floats = read(saved(tmp_path / "labels.nii", labels.with_voxels(labels.voxels_kji.astype(np.float32))))
    draft = read(saved(tmp_path / "draft.nii", boxes(2).reoriented("LPS")))
    drawn = {"liver": {"k": [2, 7]}}
    expected = abdomenct.Completer(SCAN, SCHEME).complete(labels, drawn, boxes(2))
    completed = abdomenct.Completer(scan, SCHEME).complete(as_floats, drawn, draft)
    sparse = abdomenct.make_sparse(as_floats, 0.2)
    assert type(completed) is type(sparse) is type(scan)
    assert (expected.voxels_kji != boxes(2).voxels_kji).any()
    np.testing.assert_array_equal(as_volume(completed, "It").voxels_kji, expected.voxels_kji)
    np.testing.assert_array_equal(as_volume(sparse, "It").voxels_kji, abdomenct.make_sparse(labels, 0.2).voxels_kji)
