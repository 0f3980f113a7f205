"""A project of small generated abdomens, for screening."""

import numpy as np

from abdomenct import Source, Volume, init_project, load_scheme
from abdomenct.core.files import write_volume
from support.phantom import whole_phantom

SCHEME = load_scheme()
LIVER, KIDNEY, SPLEEN, PANCREAS = SCHEME.organs


def abdomen(seed=0, step=1):
    """The phantom, with noise of its own so that no two are the same scan."""
    scan, labels = whole_phantom()
    every, matrix = (slice(None, None, step),) * 3, scan.ijk_to_ras @ np.diag([step, step, step, 1])
    hu = scan.voxels_kji[every]
    hu = hu + np.random.default_rng(seed).integers(-5, 6, hu.shape, np.int16)
    return Volume(hu, matrix), Volume(labels.voxels_kji[every].copy(), matrix)


def project_of(folder, cases, table=None, orientation="LPS"):
    """``cases`` maps names to a scan and its labels."""
    for name, (scan, labels) in cases.items():
        write_volume(folder / "images" / f"{name}.nii", scan.reoriented(orientation))
        write_volume(folder / "labels" / f"{name}.nii", labels)
    if table:
        (folder / "cases.csv").write_text(table)
    source = Source(folder / "images", folder / "labels", folder / "cases.csv" if table else None)
    return init_project(folder / "project", source).project


def without(labels, organ, box):
    voxels = labels.voxels_kji.copy()
    voxels[box][voxels[box] == organ.value] = 0
    return labels.with_voxels(voxels)
