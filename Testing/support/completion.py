"""Slicer's own interpolator, and what the tests and the measurements of completion share."""

import numpy as np

from abdomenct.core.completion.completer import Completer
from abdomenct.core.completion.drawn import annotated_slices
from abdomenct.core.completion.sparse import make_sparse
from abdomenct.core.evaluation.metrics import compare_labels
from abdomenct.core.files import read_labels, read_scan
from abdomenct.core.resampling import bounding_box, grown_box
from abdomenct.core.scheme import NOT_ANNOTATED, load_scheme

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
