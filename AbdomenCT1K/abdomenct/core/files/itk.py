"""NRRD and MetaImage through SimpleITK."""

import math
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from abdomenct.core.files.limits import UnreadableError, check_file_holds, check_voxel_count
from abdomenct.core.files.spot_check import scan_files
from abdomenct.core.volume import RAS_TO_LPS, Volume

_PATIENT_SPACES = ("left-posterior-superior", "right-anterior-superior", "left-anterior-superior")


def read_layers(path: Path) -> tuple[list[Volume], dict[str, str]]:
    """One volume for each component of a voxel, and the header's fields."""
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    is_nrrd = path.suffix.lower() in (".nrrd", ".nhdr")
    reader.SetImageIO("NrrdImageIO" if is_nrrd else "MetaImageIO")  # Left to choose, ITK knows no upper-case ending.
    try:
        reader.ReadImageInformation()
        if reader.GetDimension() != 3:
            raise UnreadableError(f"it is not one 3D volume (its size is {reader.GetSize()})", "export a single phase")
        _check_size(path, reader)
        image = reader.Execute()
    except RuntimeError as error:
        raise UnreadableError("it is cut short, damaged or of another format", "copy or export it again") from error
    fields = {key: image.GetMetaData(key) for key in image.GetMetaDataKeys()}
    if is_nrrd and fields.get("NRRD_space") not in _PATIENT_SPACES:
        raise UnreadableError("its header does not say which way the patient lies", "convert it from DICOM again")
    ijk_to_lps = np.eye(4)
    ijk_to_lps[:3, :3] = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
    ijk_to_lps[:3, 3] = image.GetOrigin()
    voxels_kjic = sitk.GetArrayFromImage(image).reshape(*image.GetSize()[::-1], -1)
    return [Volume(layer, RAS_TO_LPS @ ijk_to_lps) for layer in np.moveaxis(voxels_kjic, -1, 0)], fields


def _check_size(path: Path, reader: sitk.ImageFileReader) -> None:
    value_count = math.prod(reader.GetSize()) * reader.GetNumberOfComponents()
    check_voxel_count(value_count)
    files = scan_files(path)
    if len(files) > 1 or path.suffix.lower() in (".nrrd", ".mha"):  # Otherwise the voxels are in a list of files.
        value_bytes = sitk.Image([1, 1, 1], reader.GetPixelID()).GetSizeOfPixelComponent()
        check_file_holds(value_count * value_bytes, sum(file.stat().st_size for file in files))


def write_image(path: Path, volume: Volume, fields: dict[str, str]) -> None:
    image = sitk.GetImageFromArray(np.ascontiguousarray(volume.voxels_kji))
    image.SetSpacing(volume.spacing_ijk_mm.tolist())
    image.SetDirection((RAS_TO_LPS[:3, :3] @ volume.directions_ras).ravel().tolist())
    image.SetOrigin((RAS_TO_LPS @ volume.ijk_to_ras)[:3, 3].tolist())
    for key, value in fields.items():
        image.SetMetaData(key, value)
    try:
        sitk.WriteImage(image, str(path), useCompression=True)
        # ITK does not report a write that fails as the file is closed, as on a full disk.
        sitk.ReadImage(str(path))
    except RuntimeError as error:
        raise OSError(5, "The file could not be written", str(path)) from error
