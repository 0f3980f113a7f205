"""Slicer's own interpolator, and what the tests and the measurements of completion share."""

import numpy as np
from scipy import ndimage

from abdomenct.core.evaluation.metrics import compare_labels
from abdomenct.core.files import read_labels, read_scan
from abdomenct.core.patches import Patch, patch_of
from abdomenct.core.resampling import bounding_box, grown_box
from abdomenct.core.scheme import NOT_ANNOTATED, load_scheme
from abdomenct.correction.completion.completer import Completer
from abdomenct.correction.completion.drawn import AXES, annotated_slices
from abdomenct.correction.completion.sparse import make_sparse

SCHEME = load_scheme()


def fill_between_slices(sparse):
    """What the Segment Editor's effect computes. Like the effect, it works in the box round the segments."""
    import slicer
    import vtk
    from vtk.util import numpy_support

    labels_kji = np.where(sparse.voxels_kji == NOT_ANNOTATED, np.uint8(0), sparse.voxels_kji)
    box = grown_box(bounding_box(labels_kji), np.full(3, 2), labels_kji.shape)
    cropped = labels_kji[box].astype(np.int16)
    image = vtk.vtkImageData()
    image.SetDimensions(cropped.shape[::-1])
    image.SetSpacing(sparse.spacing_ijk_mm)
    image.GetPointData().SetScalars(numpy_support.numpy_to_vtk(cropped.ravel()))
    interpolator = slicer.vtkITKMorphologicalContourInterpolator()
    interpolator.SetInputData(image)
    interpolator.Update()
    labels_kji[box] = numpy_support.vtk_to_numpy(interpolator.GetOutput().GetPointData().GetScalars()).reshape(
        cropped.shape
    )
    return sparse.with_voxels(labels_kji)


def read_case(data, case, labelled_by):
    scan = read_scan(data / f"full/{case}_ct.nii.gz")
    return scan, read_labels(data / f"full/{case}_{labelled_by}.nii.gz", SCHEME).aligned_to(scan)


def organs_in(labels):
    return [organ for organ in SCHEME.organs if (labels.voxels_kji == organ.value).any()]


def only(labels, organs):
    return labels.with_voxels(labels.voxels_kji * np.isin(labels.voxels_kji, [organ.value for organ in organs]))


def scores(reference, prediction):
    """The DSC and the NSD at 1 mm of each organ that the reference has."""
    metrics = compare_labels(reference, prediction, dict.fromkeys(organs_in(reference), 1.0), distances=False)
    return np.array([[it.dsc, it.nsd] for it in metrics.values()]).T


def thinned(reference, rate, plane="axial", offset=0.5):
    """The ``labels`` and ``drawn`` of someone who drew that share of the slices."""
    sparse = make_sparse(reference, rate, plane, offset)
    return sparse, annotated_slices(sparse, organs_in(reference))[0]


def completed(scan, reference, rate, draft=None, crf=True, plane="axial"):
    return Completer(scan, SCHEME, crf).complete(*thinned(reference, rate, plane), draft)


def cut_error(reference, organ, kind, radius_mm, random):
    """A draft with one error round a random point of the organ's surface, and the error's mask.

    The organ is "missed" inside a ball, or has "spilled" into all the background there.
    """
    voxels_kji, spacing_mm = reference.voxels_kji, reference.spacing_kji_mm
    mask = patch_of(voxels_kji == organ.value)
    centre = random.choice(np.argwhere(mask.values & ~ndimage.binary_erosion(mask.values)))
    centre += [part.start for part in mask.box]
    box = grown_box(tuple(slice(index, index + 1) for index in centre), radius_mm / spacing_mm, voxels_kji.shape)
    ball = sum(((along - at) * mm) ** 2 for along, at, mm in zip(np.ogrid[box], centre, spacing_mm, strict=True))
    wrong, right = (0, organ.value) if kind == "missed" else (organ.value, 0)
    error = Patch(box, (ball < radius_mm**2) & (voxels_kji[box] == right)).trimmed()
    draft_kji = voxels_kji.copy()
    draft_kji[error.box][error.values] = wrong
    return reference.with_voxels(draft_kji), error


def correct_error(completer, reference, draft, error, organ, axis, count):
    """Corrects evenly spaced slices of the error, and completes.

    Returns the millilitres that changed over 20 mm from the error, the share of the error that was repaired off those
    slices, the same between them (NaN for one slice), and the right voxels that were spoilt as a share of the error.
    """
    part, spacing_mm = error.box[axis], reference.spacing_kji_mm
    indices = np.unique(((np.arange(count) + 0.5) * (part.stop - part.start) / count).astype(int))
    result = completer.complete(reference, {organ.name: {AXES[axis]: (part.start + indices).tolist()}}, draft)
    changed = result.voxels_kji != draft.voxels_kji
    box = grown_box(error.box, 20 / spacing_mm, changed.shape)
    near = ndimage.distance_transform_edt(~error.within(box, False), spacing_mm) <= 20
    far_ml = (np.count_nonzero(changed) - np.count_nonzero(changed[box] & near)) * reference.voxel_ml
    repaired = error.values & (result.voxels_kji[error.box] == reference.voxels_kji[error.box])
    counts = np.array([np.moveaxis(mask, axis, 0).sum(axis=(1, 2)) for mask in (repaired, error.values)])
    counts[:, indices] = 0
    with np.errstate(invalid="ignore"):
        shares = [np.divide(*sums.sum(axis=1)) for sums in (counts, counts[:, indices[0] : indices[-1]])]
    return far_ml, *shares, (np.count_nonzero(changed) - repaired.sum()) / error.values.sum()
