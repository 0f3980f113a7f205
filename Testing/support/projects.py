"""Small projects for tests."""

from abdomenct import Source, init_project
from abdomenct.core.files import write_volume
from abdomenct.project.revisions import Origin, Revision, State
from support.noise import noise_labels, noise_scan

ORGANS = ["liver", "kidney", "spleen", "pancreas"]


def small_project(folder, labelled="ab", unlabelled="c", **source):
    for seed, name in enumerate([*labelled, *unlabelled]):
        scan = noise_scan(seed=seed)
        write_volume(folder / "images" / f"{name}_0000.nii.gz", scan)
        if name in labelled:
            write_volume(folder / "labels" / f"{name}.nii.gz", noise_labels(scan, seed).reoriented("RAS"))
    labels = folder / "labels" if labelled else None
    return init_project(folder / "project", Source(folder / "images", labels, **source)).project


def edit(author, parent, state=State.IN_PROGRESS, **fields):
    return Revision(author, state, Origin.EDITED, ORGANS, parent, **fields)
