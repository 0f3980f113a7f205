"""Images in memory. SimpleITK's and nibabel's become a Volume, with the checks that a file gets, and back."""

import io
from typing import Any, Protocol, TypeVar, cast, runtime_checkable

import numpy as np
import SimpleITK as sitk

from abdomenct.core.errors import UsageError
from abdomenct.core.files import checked_labels, itk, nifti, only_layer, reading
from abdomenct.core.files.limits import UnreadableError
from abdomenct.core.hounsfield import checked_ct
from abdomenct.core.scheme import LabelScheme
from abdomenct.core.volume import Volume


@runtime_checkable
class NibabelImage(Protocol):
    """What is used of nibabel's NIfTI images. nibabel is never imported, since Slicer does not bundle it."""

    @property
    def affine(self) -> Any: ...
    @property
    def dataobj(self) -> Any: ...
    @property
    def header(self) -> Any: ...


AnyImage = Volume | sitk.Image | NibabelImage
Image = TypeVar("Image", bound=AnyImage)


def as_volume(image: AnyImage, name: str) -> Volume:
    """The voxels as they are. ``name`` begins a message, as in "The scan"."""
    if isinstance(image, Volume):
        return image
    with reading(name):
        if isinstance(image, sitk.Image):
            itk.check_size(image.GetSize())
            volume = only_layer(itk.layers_of(image))
        elif isinstance(image, NibabelImage):
            volume = _from_nibabel(image)
        else:
            raise UsageError(
                f"{name} is of the type {type(image).__name__}; give a Volume, a SimpleITK or a nibabel image."
            )
        if volume.voxels_kji.dtype.kind not in "biuf":
            raise UnreadableError("its voxels are colours or complex numbers", "give one number for each voxel")
        return volume


def as_scan(image: AnyImage, name: str = "The scan") -> Volume:
    """A CT in Hounsfield units, as from ``read_scan``."""
    return checked_ct(as_volume(image, name), name)


def as_labels(image: AnyImage, scheme: LabelScheme | None, name: str) -> Volume:
    """uint8 in the scheme's values, as from ``read_labels``. With no scheme, any value up to 255 passes."""
    with reading(name):
        return checked_labels(as_volume(image, name), scheme)


def like(template: Image, labels: Volume) -> Image:
    """Labels that are in the template's grid and voxel order, as an image of its type with its exact geometry."""
    if isinstance(template, Volume):
        return cast(Image, labels)
    if isinstance(template, sitk.Image):
        voxels = labels.voxels_kji.reshape(sitk.GetArrayViewFromImage(template).shape)
        image = sitk.GetImageFromArray(np.ascontiguousarray(voxels), isVector=False)
        image.CopyInformation(template)
        return cast(Image, image)
    made = _nibabel_copy(template, labels.voxels_kji.T.reshape(template.dataobj.shape))
    made.set_data_dtype(labels.voxels_kji.dtype)
    made.header["cal_min"] = made.header["cal_max"] = 0  # The scan's window would hide the labels.
    return cast(Image, made)


def _from_nibabel(image: NibabelImage) -> Volume:
    """Through the header that nibabel would save, so that its forms and its length unit count as a file's do."""
    header = nifti.read_header(io.BytesIO(getattr(_nibabel_copy(image, image.dataobj).header, "binaryblock", b"")))
    nifti.check_header_voxel_size(header)
    itk.check_size(image.dataobj.shape)
    voxels_kji = np.asarray(image.dataobj).reshape(image.dataobj.shape[:3]).T
    return nifti.volume_of(voxels_kji.astype(voxels_kji.dtype.newbyteorder("="), copy=False), header)


def _nibabel_copy(image: NibabelImage, voxels_ijk: Any) -> Any:
    return cast(Any, type(image))(voxels_ijk, image.affine, image.header)
