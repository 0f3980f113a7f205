"""DICOM as hospitals export it, made from a real series."""

import functools
import io

import highdicom
import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom.sr.coding import Code
from pydicom.uid import EnhancedCTImageStorage, generate_uid

from abdomenct import Volume

LIVER, KIDNEY, SPLEEN = (Code(code, "SCT", "organ") for code in ("10200004", "64033007", "78961009"))
STRUCTURE, LESION = Code("123037004", "SCT", "Structure"), Code("49755003", "SCT", "Altered structure")
SIDES = {"left": "7771000", "right": "24028007"}


@functools.cache
def small_series(data, count=12):
    """Real slices from the feet up, 5 mm apart, with every 12th row and every 14th column."""
    images = [pydicom.dcmread(path) for path in sorted((data / "dicom/crlm_1004").iterdir())[10 : 10 + count]]
    for image in images:
        image.remove_private_tags()
        for keyword in ("ProcedureCodeSequence", "ReferencedImageSequence", "DeidentificationMethodCodeSequence"):
            del image[keyword]  # They are slow to copy.
        image.PatientName = "Test^Patient"
        set_pixels(image, image.pixel_array[::12, ::14])
        image.PixelSpacing = [image.PixelSpacing[0] * 12, image.PixelSpacing[1] * 14]
    return changed(images[::-1])


def set_pixels(image, stored_ji):
    image.set_pixel_data(np.ascontiguousarray(stored_ji, np.int16), "MONOCHROME2", 16, generate_instance_uid=False)


def changed(images, brighter=0, **fields):
    """Other instances, with these fields."""
    images = [pydicom.dcmread(io.BytesIO(_encoded(image))) for image in images]  # Quicker than a deep copy.
    for image in images:
        image.SOPInstanceUID = generate_uid()
        image.update(fields)
        if brighter:
            set_pixels(image, image.pixel_array + brighter)
    return images


def _encoded(image):
    image.save_as(buffer := io.BytesIO())
    return buffer.getvalue()


def another_series(images, number, brighter=40, **fields):
    return changed(images, brighter, SeriesInstanceUID=generate_uid(), SeriesNumber=number, **fields)


def tilted(images, degrees=15):
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return changed(images, ImageOrientationPatient=[1, 0, 0, 0, round(cosine, 8), round(-sine, 8)])


def at_heights(images, heights_mm, thicknesses_mm):
    images = changed(images)
    for image, height_mm, thickness_mm in zip(images, heights_mm, thicknesses_mm, strict=True):
        image.ImagePositionPatient[2], image.SliceThickness = float(height_mm), thickness_mm
    return images


def uneven(images):
    return at_heights(images, [0, 5, 10, 15, 17.5, 20, 22.5, 25, 27.5, 32.5, 37.5, 42.5], [5] * 4 + [2.5] * 5 + [5] * 3)


def save(folder, images, prefix="IM"):
    """With no endings and in shuffled order. Returns the paths by slice."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{prefix}{number}" for number in np.random.default_rng(1).permutation(len(images))]
    for image, path in zip(images, paths, strict=True):
        image.save_as(path, enforce_file_format=True)
    return paths


def item(**fields):
    dataset = pydicom.Dataset()
    dataset.update(fields)
    return dataset


def enhanced(images):
    """One Enhanced CT file, its frames shuffled and each with an intercept of its own."""
    images = [images[index] for index in np.random.default_rng(2).permutation(len(images))]
    whole = changed(images[:1], SOPClassUID=EnhancedCTImageStorage)[0]
    set_pixels(whole, [image.pixel_array + frame for frame, image in enumerate(images)])
    whole.SharedFunctionalGroupsSequence = [
        item(
            PixelMeasuresSequence=[item(PixelSpacing=whole.PixelSpacing, SliceThickness=whole.SliceThickness)],
            PlaneOrientationSequence=[item(ImageOrientationPatient=whole.ImageOrientationPatient)],
        )
    ]
    whole.PerFrameFunctionalGroupsSequence = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=image.ImagePositionPatient)],
            FrameContentSequence=[item(FrameAcquisitionNumber=int(image.AcquisitionNumber))],
            PixelValueTransformationSequence=[item(RescaleSlope=1, RescaleIntercept=image.RescaleIntercept - frame)],
        )
        for frame, image in enumerate(images)
    ]
    for keyword in ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "RescaleIntercept"):
        del whole[keyword]
    return whole


def read_with_gdcm(paths):
    image = sitk.ReadImage([str(path) for path in paths], imageIO="GDCMImageIO")
    return volume_of(image)


def volume_of(image):
    ijk_to_lps = np.eye(4)
    ijk_to_lps[:3] = np.column_stack([np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing(), image.GetOrigin()])
    return Volume(sitk.GetArrayFromImage(image), np.diag([-1, -1, 1, 1]) @ ijk_to_lps)


def same(volume, expected):
    return np.array_equal(volume.voxels_kji, expected.voxels_kji) and np.allclose(
        volume.ijk_to_ras, expected.ijk_to_ras, atol=1e-3
    )


def segment(label, kind, side="", category=STRUCTURE, **fields):
    description = highdicom.seg.SegmentDescription(1, label, category, kind, "MANUAL", **fields)
    if side:
        modifier = highdicom.sr.CodedConcept(SIDES[side], "SCT", side)
        description.SegmentedPropertyTypeCodeSequence[0].SegmentedPropertyTypeModifierCodeSequence = [modifier]
    return description


def save_seg(path, sources, masks, kind="BINARY", **options):
    """Written by highdicom, which leaves out empty frames. ``masks`` pairs descriptions with their voxels."""
    for number, (description, _) in enumerate(masks, 1):
        description.SegmentNumber = number
    pixels = np.stack([mask for _, mask in masks], axis=-1)
    path.parent.mkdir(parents=True, exist_ok=True)
    highdicom.seg.Segmentation(
        sources,
        pixels.astype(float if kind == "FRACTIONAL" else np.uint8),
        kind,
        [description for description, _ in masks],
        *(generate_uid(), 9, generate_uid(), 1, "tests", "tests", "1", "1"),
        **options,
    ).save_as(path)
    return path
