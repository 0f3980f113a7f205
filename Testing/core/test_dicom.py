import shutil
import tracemalloc

import highdicom
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid
from pydicom.fileset import FileSet

from abdomenct import AbdomenCTError, Source, init_project, read_scan
from abdomenct.core.files import read_volume
from abdomenct.core.files.cases import find_cases
from abdomenct.core.files.dicom import parsing
from abdomenct.project.project import Case, open_project
from support import dicom
from support.dicom import another_series, at_heights, changed, enhanced, same, save
from support.noise import ORIENTATIONS, grid, noise_labels, noise_scan
from support.projects import edit, small_project
from support.volumes import save_as_dicom


@pytest.fixture(scope="module")
def images(data):
    return dicom.small_series(data)


@pytest.fixture(scope="module")
def clean(images, tmp_path_factory):
    return dicom.read_with_gdcm(save(tmp_path_factory.mktemp("clean"), images))


@pytest.mark.parametrize("series", ["crlm_1004", "jpeg2000"])
def test_real_series_equal_simpleitk(data, series):
    folder = data / "dicom" / series
    expected = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))
    scan = read_scan(folder)
    assert np.array_equal(scan.voxels_kji, sitk.GetArrayFromImage(expected))
    corner_lps = expected.TransformIndexToPhysicalPoint((500, 300, 19))
    assert np.allclose((scan.ijk_to_ras @ [500, 300, 19, 1])[:3] * (-1, -1, 1), corner_lps, atol=1e-3)


@pytest.mark.parametrize("orientation", ORIENTATIONS)
def test_shuffled_slices_beside_a_scout_give_the_scan(tmp_path, orientation):
    scan = noise_scan(ijk_to_ras=grid(orientation, tilt_degrees=(3, 0, 7)))
    save_as_dicom(tmp_path, scan)
    save_as_dicom(tmp_path, noise_scan((2, 5, 5)), "SCOUT", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    assert np.array_equal(read_scan(tmp_path).aligned_to(scan).voxels_kji, scan.voxels_kji)


def _cut(path, size):
    path.write_bytes(path.read_bytes()[:size])


CORONAL = [1, 0, 0, 0, 0, -1]
SCREEN_SAVE = ["DERIVED", "SECONDARY", "SCREEN SAVE"]


def _reformat(images):
    images = another_series(images[:3], 601, ImageOrientationPatient=CORONAL, ImageType=["DERIVED", "SECONDARY"])
    for index, image in enumerate(images):
        image.ImagePositionPatient = [0, 5 * index, 0]
    return images


@pytest.mark.parametrize(
    "others",
    [
        pytest.param(lambda images: [], id="nothing"),
        pytest.param(lambda images: images[3:5], id="copies"),
        pytest.param(lambda images: changed(images), id="a second export"),
        pytest.param(
            lambda images: changed(images[:2], 9, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]), id="scouts"
        ),
        pytest.param(lambda images: changed(images[:1], ImageOrientationPatient=CORONAL), id="an unmarked scout"),
        pytest.param(lambda images: another_series([images[4]] * 3, 200), id="bolus tracking"),
        pytest.param(lambda images: another_series(images[:3], 5, Modality="PT"), id="PET"),
        pytest.param(
            lambda images: another_series(images[:1], 999, ImageOrientationPatient=[0] * 6, ImageType=SCREEN_SAVE),
            id="a dose page",
        ),
        pytest.param(
            lambda images: changed(images[:1], PixelSpacing=None, SOPClassUID=uid.SecondaryCaptureImageStorage),
            id="a screen capture",
        ),
        pytest.param(_reformat, id="a reformat"),
    ],
)
def test_what_lies_among_the_slices_changes_nothing(tmp_path, images, clean, others):
    paths = save(tmp_path, images)
    save(tmp_path, others(images), "A")
    (tmp_path / "VERSION").write_text("a viewer's file")
    assert same(read_scan(tmp_path), clean)
    assert same(read_scan(paths[5]), clean)
    assert list(find_cases(tmp_path).values()) == [tmp_path]


def test_an_index_under_another_name_changes_nothing(tmp_path, images, clean):
    FileSet().write(tmp_path)
    (tmp_path / "DICOMDIR").rename(tmp_path / "DIRFILE")
    save(tmp_path, images)
    assert same(read_scan(tmp_path), clean)


def _compressed(image, syntax):
    image = changed([image])[0]
    if syntax.is_compressed:
        image.compress(syntax)
    image.file_meta.TransferSyntaxUID = syntax
    return image


@pytest.mark.parametrize(
    "syntax",
    [uid.RLELossless, uid.JPEGLSLossless, uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian],
    ids=lambda syntax: syntax.keyword,
)
def test_each_encoding_gives_the_scan_unless_it_is_cut_short(tmp_path, images, clean, syntax):
    slices = save(tmp_path / "slices", [_compressed(image, syntax) for image in images])
    whole = save(tmp_path / "whole", [_compressed(enhanced(images), syntax)])
    for path in (slices[-1], whole[0]):
        assert same(read_scan(path.parent), clean)
        size = path.stat().st_size
        for kept in (size - 30, size * 3 // 4, size // 2, 700, 420, 200, 140):
            _cut(path, kept)
            with pytest.raises(AbdomenCTError, match=f"{path.name} is cut short"):
                read_scan(path.parent)


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.JPEGLSLossless], ids=lambda syntax: syntax.keyword)
def test_slices_that_are_shown_inverted_keep_their_values(tmp_path, images, clean, syntax):
    save(tmp_path, [_compressed(image, syntax) for image in changed(images, PhotometricInterpretation="MONOCHROME1")])
    assert same(read_scan(tmp_path), clean)


def test_lossless_jpeg_which_pydicom_cannot_decode(tmp_path, images, clean):
    def as_jpeg(image):
        writer, frames = sitk.ImageFileWriter(), []
        for stored_ji in image.pixel_array.reshape(-1, image.Rows, image.Columns):
            writer.SetImageIO("GDCMImageIO")
            writer.SetFileName(str(tmp_path / "frame.dcm"))
            writer.SetUseCompression(True)
            writer.SetCompressor("JPEG")
            writer.Execute(sitk.GetImageFromArray(stored_ji))
            written = pydicom.dcmread(tmp_path / "frame.dcm")
            frames += pydicom.encaps.generate_frames(written.PixelData, number_of_frames=1)
        assert written.file_meta.TransferSyntaxUID == uid.JPEGLosslessSV1
        image.PixelData, image.file_meta.TransferSyntaxUID = pydicom.encaps.encapsulate(frames), uid.JPEGLosslessSV1
        return image

    save(tmp_path / "slices", [as_jpeg(image) for image in changed(images)])
    save(tmp_path / "whole", [as_jpeg(enhanced(images))])
    assert same(read_scan(tmp_path / "slices"), clean)
    assert same(read_scan(tmp_path / "whole"), clean)


def test_an_enhanced_file_from_highdicom_gives_the_scan(tmp_path, images, clean):
    whole = highdicom.legacy.LegacyConvertedEnhancedCTImage(
        changed(images), uid.generate_uid(), 3, uid.generate_uid(), 1
    )
    assert same(read_scan(save(tmp_path, [whole])[0]), clean)


def test_the_parts_of_a_concatenation_are_one_scan(tmp_path, images, clean):
    save(tmp_path, changed([enhanced(images[:5]), enhanced(images[5:])], ConcatenationUID=uid.generate_uid()))
    assert same(read_scan(tmp_path), clean)


def test_each_enhanced_file_is_a_case_whatever_lies_beside_it(tmp_path, images, clean):
    (tmp_path / "site").mkdir()
    for name in ("p1.dcm", "p2.dcm", "p3.dcm"):
        enhanced(images).save_as(tmp_path / "site" / name)
    _cut(tmp_path / "site/p3.dcm", 700)
    cases = find_cases(tmp_path)
    assert list(cases) == ["site_p1", "site_p2", "site"]
    assert same(read_scan(cases["site_p2"]), clean)
    with pytest.raises(AbdomenCTError, match=r"p3\.dcm is cut short"):
        read_scan(cases["site"])


@pytest.mark.parametrize(
    ("second", "names"),
    [
        (lambda images: another_series(images, 7), ["p_series2", "p_series7"]),
        (lambda images: another_series(images[2:], 7, ImageType=["DERIVED", "SECONDARY"]), ["p_series2", "p_series7"]),
        (lambda images: changed(images, 40, AcquisitionNumber=10), ["p_series2_1", "p_series2_2"]),
        (lambda images: changed(images[4:9], 40, AcquisitionTime="150000"), ["p_series2_1", "p_series2_2"]),
        (
            lambda images: at_heights(changed(images, 40, AcquisitionNumber=3), np.arange(12) * 5 - 279, [5] * 12),
            ["p_series2_1", "p_series2_2"],
        ),
    ],
)
def test_of_several_series_or_phases_each_is_a_case_and_a_file_names_it(tmp_path, images, clean, second, names):
    paths, later = save(tmp_path / "p", images), save(tmp_path / "p", second(images), "B")
    with pytest.raises(AbdomenCTError, match=r"several CT series .*series 2 with 12 slices, such as IM0.* such as B0"):
        read_scan(tmp_path / "p")
    assert same(read_scan(paths[3]), clean)
    assert list(find_cases(tmp_path / "p")) == list(find_cases(tmp_path)) == names
    assert same(read_scan(find_cases(tmp_path)[names[1]]), dicom.read_with_gdcm(later))


def test_files_in_numbered_order_are_not_all_read_yet_hide_no_phase(tmp_path, images, monkeypatch):
    phases = changed(images) + changed(images[::-1], 40, AcquisitionNumber=3)
    for folder, slices in (("one", phases[:12]), ("two", phases)):
        (tmp_path / folder).mkdir()
        for number, image in enumerate(slices, 1):
            image.InstanceNumber = number
            image.save_as(tmp_path / folder / f"{number:02}.dcm")
    read, dcmread = [], pydicom.dcmread
    monkeypatch.setattr(pydicom, "dcmread", lambda path, **options: read.append(path) or dcmread(path, **options))
    assert list(find_cases(tmp_path)) == ["one", "two_series2_1", "two_series2_2"]
    assert sum(path.parent.name == "one" for path in read) == 5


def test_a_project_keeps_the_series_that_was_named(tmp_path, images, clean):
    paths = save(tmp_path / "here/p", images)
    save(tmp_path / "here/p", another_series(images, 7), "B")
    init_project(tmp_path / "here/project", Source(paths[4]))
    save(tmp_path / "here/p", another_series(images, 1), "A")
    shutil.move(tmp_path / "here", tmp_path / "there")
    (case,) = open_project(tmp_path / "there/project").cases()
    assert case.name == "p_series2"
    assert same(case.read_scan(), clean)


def test_acquisitions_that_follow_one_another_are_one_scan(tmp_path, images, clean):
    save(tmp_path, [*images[:6], images[5], *changed(images[6:], AcquisitionNumber=3)])
    assert same(read_scan(tmp_path), clean)


@pytest.mark.parametrize("prefix", ["A", "Z"])
def test_acquisitions_may_share_the_slice_at_which_they_join(tmp_path, images, clean, prefix):
    save(tmp_path, images[:6])
    save(tmp_path, changed(images[5:6], 3, AcquisitionNumber=3) + changed(images[6:], AcquisitionNumber=3), prefix)
    assert len(find_cases(tmp_path)) == 1
    assert same(read_scan(tmp_path), clean)


def save_interleaved(folder, images, acquisitions):
    """Numbered by position, half a slice apart. Acquisition 9 is brighter."""
    folder.mkdir()
    for number, (image, acquisition) in enumerate(zip(images, acquisitions, strict=True), 1):
        (image,) = changed([image], 80 * (acquisition == 9), AcquisitionNumber=acquisition, InstanceNumber=number)
        image.ImagePositionPatient[2] = 2.5 * number
        image.save_as(folder / f"{number:02}.dcm")
    return sorted(folder.iterdir())


@pytest.mark.parametrize(("acquisitions", "count"), [([1, 9] * 6, 2), ([1, 9] * 5, 2), ([1, 9] * 3 + [2, 9] * 3, 3)])
def test_phases_half_a_slice_apart_are_not_merged(tmp_path, images, acquisitions, count):
    paths = save_interleaved(tmp_path / "p", images[: len(acquisitions)], acquisitions)
    cases = find_cases(tmp_path)
    assert list(cases) == [f"p_series2_{number + 1}" for number in range(count)]
    assert same(read_scan(cases[f"p_series2_{count}"]), dicom.read_with_gdcm(paths[1::2]))


def test_interleaved_phases_that_were_labelled_as_one_scan_still_open(tmp_path, images):
    merged = dicom.read_with_gdcm(save_interleaved(tmp_path / "p", images, [1, 9] * 6))
    case = Case(small_project(tmp_path, ""), "p")
    case = case.store(tmp_path / "p", {})
    case.history.save_if_current(edit("ann", 0), noise_labels(merged))
    assert same(case.read_scan_to_show(), merged)
    with pytest.raises(AbdomenCTError, match="several CT series or phases"):
        case.read_scan()


def test_folders_of_scouts_are_no_cases(tmp_path, images):
    save(tmp_path / "p/scout", changed(images[:2], ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]))
    save(tmp_path / "p/venous", images)
    assert list(find_cases(tmp_path)) == ["p_venous"]
    with pytest.raises(AbdomenCTError, match="no stack of DICOM slices"):
        read_scan(find_cases(tmp_path / "p/scout")["scout"])


def _ramp_hu(points_lps_mm):
    return points_lps_mm @ (1.5, -2, 9)


@pytest.mark.parametrize("degrees", [0, 0.5, -12, 28])
@pytest.mark.parametrize("heights_mm", [np.arange(12) * 5, [0, 5, 10, 15, 18, 21, 24, 25.5, 30.5, 35.5, 40.5, 45.5]])
def test_tilted_and_uneven_slices_keep_each_value_at_its_place(tmp_path, images, degrees, heights_mm):
    """Linear resampling is exact for a ramp. highdicom says where each pixel lies."""
    images = at_heights(dicom.tilted(images, degrees), heights_mm, [5] * 12)
    pixels_ij = np.argwhere(images[0].pixel_array < np.inf)[:, ::-1]
    places = [highdicom.spatial.PixelToReferenceTransformer.for_image(image)(pixels_ij) for image in images]
    for image, points_lps_mm in zip(images, places, strict=True):
        dicom.set_pixels(image, np.rint(_ramp_hu(points_lps_mm) + 4000 + 1024).reshape(image.Rows, -1))
    save(tmp_path, images)

    scan = read_volume(tmp_path)

    ijk_to_lps = np.diag([-1, -1, 1, 1]) @ scan.ijk_to_ras
    assert np.allclose(scan.directions_ras.T @ scan.directions_ras, np.eye(3), atol=1e-6)
    pixels_ijk = (np.concatenate(places) - ijk_to_lps[:3, 3]) @ np.linalg.inv(ijk_to_lps[:3, :3]).T
    assert (pixels_ijk > -0.03).all() and (pixels_ijk < np.array(scan.voxels_kji.shape[::-1]) - 0.97).all()
    inside = np.argwhere(scan.voxels_kji < np.inf)
    inside = inside[(inside[:, 1] > 4) & (inside[:, 1] < scan.voxels_kji.shape[1] - 5)]
    expected_hu = _ramp_hu(inside[:, ::-1] @ ijk_to_lps[:3, :3].T + ijk_to_lps[:3, 3]) + 4000
    assert np.abs(scan.voxels_kji[tuple(inside.T)] - expected_hu).max() < 2  # One row further would be 19 HU off.


def test_tilted_slices_equal_simpleitks_resampling(tmp_path, images):
    paths = save(tmp_path, dicom.tilted(images))
    scan = read_scan(tmp_path)
    for k, path in enumerate(paths):
        source = sitk.ReadImage(path, sitk.sitkFloat32, "GDCMImageIO")
        origin_lps = (scan.ijk_to_ras @ (0, 0, k, 1))[:3] * (-1, -1, 1)
        size = (*scan.voxels_kji.shape[:0:-1], 1)
        geometry = (origin_lps.tolist(), source.GetSpacing(), source.GetDirection())
        expected_ji = sitk.GetArrayFromImage(sitk.Resample(source, size, sitk.Transform(), sitk.sitkLinear, *geometry))[
            0
        ]
        assert np.abs(scan.voxels_kji[k] - expected_ji)[3:-3].max() <= 0.51


def test_a_missing_slice_that_its_neighbours_overlap_is_interpolated(tmp_path, images, clean):
    save(tmp_path, changed(images[:4] + images[5:], SliceThickness=10))
    expected_kji = clean.voxels_kji.copy()
    expected_kji[4] = np.rint(expected_kji[[3, 5]].mean(axis=0))
    assert same(read_scan(tmp_path), clean.with_voxels(expected_kji))


def test_uneven_slices_are_kept_on_their_finest_step(tmp_path, images, clean):
    save(tmp_path, dicom.uneven(images))
    scan = read_scan(tmp_path)
    assert scan.spacing_ijk_mm[2] == pytest.approx(2.5)
    assert np.array_equal(scan.voxels_kji[[0, 2, 4, 6, 7, 8, 9, 10, 11, 13, 15, 17]], clean.voxels_kji)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (
            lambda images: images[:4] + images[5:],
            r"missing between IM\d+ and IM\d+, which lie 10.00 mm apart and not 5",
        ),
        (lambda images: images[:1] + images[2:], "slices are missing"),
        (lambda images: images[:3] + images[4::2], "slices are missing"),
        (lambda images: dicom.tilted(images[:4] + images[7:]), "slices are missing"),
        (lambda images: [enhanced(images[:4] + images[5:])], "slices are missing between frames"),
        (lambda images: images + changed(images[4:5], 40), "different slices lie at one position"),
        (lambda images: images + changed(images, 40), "different slices lie at one position"),
        (lambda images: images + at_heights(images, np.arange(12) * 5 - 279, [5] * 12), "two phases are mixed"),
        (
            lambda images: [enhanced(images + changed(images, 40, AcquisitionNumber=3))],
            "2 phases or stacks in one file",
        ),
        (lambda images: changed(images, Modality="MR"), "MR images, not CT"),
        (lambda images: changed(images, PixelSpacing=[0, 0]), "damaged"),
        (lambda images: [another_series([image], n)[0] for n, image in enumerate(images, 1)], "series UID of its own"),
        (lambda images: changed(images, ImagePositionPatient=[0, 0, 0]), "all lie at one position"),
        (lambda images: images[:1], "no stack of DICOM slices"),
    ],
)
def test_what_cannot_be_read_rightly_is_refused_with_its_cause(tmp_path, images, spoil, cause):
    save(tmp_path, spoil(images))
    with pytest.raises(AbdomenCTError, match=cause):
        read_scan(tmp_path)


@pytest.mark.parametrize(
    ("whole", "claims", "cause"),
    [
        (False, {"Rows": 65535, "Columns": 65535}, "over the limit"),
        (False, {"Rows": 9000, "Columns": 9000}, "over the limit"),
        (False, {"Rows": 4000, "Columns": 4000}, "cut short"),
        (True, {"NumberOfFrames": 2**31 - 1}, "over the limit"),
        (True, {"NumberOfFrames": 500000}, "damaged"),
        (True, {"Rows": 4000, "Columns": 4000}, "cut short"),
    ],
)
def test_a_header_that_claims_too_much_is_refused_before_memory_is_taken(tmp_path, images, whole, claims, cause):
    images = [enhanced(images)] if whole else changed(images)
    for image in images:
        image.update(claims)
    save(tmp_path, images)
    tracemalloc.start()
    try:
        with pytest.raises(AbdomenCTError, match=cause):
            read_scan(tmp_path)
        assert tracemalloc.get_traced_memory()[1] < 10e6
    finally:
        tracemalloc.stop()


def test_positions_and_deflation_cannot_claim_more_either(tmp_path, images, monkeypatch):
    far = changed(images)
    far[-1].ImagePositionPatient[:2] = [1e6, 1e6]
    save(tmp_path / "far", far)
    save(tmp_path / "deflated", [_compressed(enhanced(images), uid.DeflatedExplicitVRLittleEndian)])
    monkeypatch.setattr(parsing, "MAX_INFLATED_BYTES", 20000)
    for name in ("far", "deflated"):
        with pytest.raises(AbdomenCTError, match="over the limit"):
            read_scan(tmp_path / name)
