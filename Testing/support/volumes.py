"""Independent ways to write, read and compare volumes."""

import nibabel
import numpy as np
import pydicom
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid


def dsc(first, second):
    return 2 * np.count_nonzero(first & second) / (np.count_nonzero(first) + np.count_nonzero(second))


def organ_dscs(first, second):
    return [dsc(first == value, second == value) for value in (1, 2, 3, 4)]


def save_with_nibabel(path, volume, orientation=None):
    image = nibabel.Nifti1Image(volume.voxels_kji.T, volume.ijk_to_ras)
    if orientation:
        turn = nibabel.orientations.ornt_transform(
            nibabel.io_orientation(image.affine), nibabel.orientations.axcodes2ornt(orientation)
        )
        image = image.as_reoriented(turn)
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(image, path)
    return path


def load_as_ras(path):
    return np.asarray(nibabel.as_closest_canonical(nibabel.load(path)).dataobj)


def save_as_dicom(folder, scan, prefix="IM", **fields):
    """One file a slice, with no ending and in shuffled order. Returns the paths by slice."""
    folder.mkdir(parents=True, exist_ok=True)
    ijk_to_lps = np.diag([-1, -1, 1, 1]) @ scan.ijk_to_ras
    series_uid, paths = generate_uid(), []
    for k, number in enumerate(np.random.default_rng(0).permutation(len(scan.voxels_kji))):
        image = pydicom.Dataset()
        image.file_meta = pydicom.dataset.FileMetaDataset()
        image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        image.SOPClassUID, image.SeriesInstanceUID, image.Modality = CTImageStorage, series_uid, "CT"
        image.PatientName = "Secret^Name"
        image.ImagePositionPatient = (ijk_to_lps @ [0, 0, k, 1])[:3].round(6).tolist()
        image.ImageOrientationPatient = (ijk_to_lps[:3, :2] / scan.spacing_ijk_mm[:2]).T.ravel().round(8).tolist()
        image.PixelSpacing = scan.spacing_ijk_mm[[1, 0]].round(8).tolist()
        image.RescaleIntercept, image.RescaleSlope = -1024, 1
        image.set_pixel_data((scan.voxels_kji[k] + 1024).astype(np.int16), "MONOCHROME2", 16)
        for keyword, value in fields.items():
            setattr(image, keyword, value)
        paths.append(folder / f"{prefix}{number}")
        image.save_as(paths[-1], enforce_file_format=True)
    return paths
