"""Makes one input of scale_speed.py from real scans: ``scale_inputs.py KIND DATA FOLDER SIZE``."""

import itertools
import json
import sys
from collections import Counter
from pathlib import Path

import numpy as np
from scipy import ndimage

from abdomenct import Source, Volume, add_cases, init_project, load_scheme, read_labels, read_scan
from abdomenct.core.files import write_volume
from abdomenct.core.progress import MUTED
from abdomenct.core.scheme import NOT_ANNOTATED

WARP_MM = 4


def full_case(data, name="hcc_011"):
    return read_scan(data / f"full/{name}_ct.nii.gz"), read_labels(data / f"full/{name}_model.nii.gz", load_scheme())


def long_case(data, folder, slices):
    """The scan's end slices are mirrored on, and the liver is drawn 5 voxels wider on its largest slice."""
    scan, labels = full_case(data)
    added = slices - len(scan.voxels_kji)
    ends = ((added // 2, added - added // 2), (0, 0), (0, 0))
    draft_kji = np.pad(labels.voxels_kji, ends)
    k = np.count_nonzero(draft_kji == 1, axis=(1, 2)).argmax()
    drawn_kji = np.full_like(draft_kji, NOT_ANNOTATED)
    drawn_kji[k] = np.where(ndimage.binary_dilation(draft_kji[k] == 1, iterations=5), 1, draft_kji[k])
    volumes = {"scan": np.pad(scan.voxels_kji, ends, "reflect"), "draft": draft_kji, "drawn": drawn_kji}
    volumes["edited"] = np.where(drawn_kji == NOT_ANNOTATED, draft_kji, drawn_kji)
    for name, voxels_kji in volumes.items():
        write_volume(folder / f"{name}.nii.gz", Volume(voxels_kji, scan.ijk_to_ras))
    j, i = np.argwhere(drawn_kji[k] != draft_kji[k])[0]
    point = {"label": "liver", "position": (scan.ijk_to_ras @ (i, j, k, 1))[:3].tolist()}
    markup = {"type": "Fiducial", "coordinateSystem": "RAS", "controlPoints": [point]}
    (folder / "click.mrk.json").write_text(json.dumps({"markups": [markup]}))


def noise(data, folder, _slices):
    _, labels = full_case(data)
    write_volume(folder / "reference/a.nii.gz", labels)
    random_kji = np.random.default_rng(0).integers(0, 5, labels.voxels_kji.shape, np.uint8)
    write_volume(folder / "noise/a.nii.gz", labels.with_voxels(random_kji))


def project(data, folder, count, name):
    write_project(folder, [full_case(data, name)] * count)


def long_project(data, folder, slices):
    long_case(data, folder, slices)
    write_project(folder, [(read_scan(folder / "scan.nii.gz"), read_labels(folder / "draft.nii.gz", load_scheme()))])


def cohort_project(data, folder, count):
    cases = [
        (read_scan(data / "cohort/images" / path.name.replace(".nii", "_0000.nii")), read_labels(path, load_scheme()))
        for path in sorted((data / "cohort/labels").iterdir())
    ]
    write_project(folder, itertools.islice(itertools.cycle(cases), count))


def write_project(folder, cases):
    """A scan is 1 HU brighter each time that it comes again, so that no two are the same."""
    repeats = Counter()
    for number, (scan, labels) in enumerate(cases):
        write_volume(folder / f"images/{number}.nii.gz", scan.with_voxels(scan.voxels_kji + repeats[scan]))
        repeats[scan] += 1
        write_volume(folder / f"labels/{number}.nii.gz", labels)
    init_project(folder / "project", Source(folder / "images", folder / "labels"), progress=MUTED)


def raters(data, folder, count):
    """A project in which three raters have read every case. Two are warps of the first."""
    project(data, folder, count, "hcc_011")
    (_, labels), random = full_case(data), np.random.default_rng(0)
    for rater in ("second", "third"):
        for number in range(count):
            write_volume(folder / f"{rater}/{number}.nii.gz", warped(labels, random))
        source = Source(folder / "images", folder / rater, rater=rater, first_rater="first")
        add_cases(folder / "project", source, progress=MUTED)


def lesions(data, folder, count):
    """Three cases with this many balls of tumour in the liver, of 4 to 40 mm. Each prediction is a warp."""
    (_, labels), random = full_case(data), np.random.default_rng(0)
    liver_kji = np.argwhere(labels.voxels_kji == 1)
    for number in range(3):
        voxels_kji = labels.voxels_kji.copy()
        for centre_kji in random.choice(liver_kji, count):
            steps = np.ix_(*(np.arange(size) - at for size, at in zip(voxels_kji.shape, centre_kji, strict=True)))
            squares_mm2 = sum((step * mm) ** 2 for step, mm in zip(steps, labels.spacing_kji_mm, strict=True))
            voxels_kji[(squares_mm2 < (2 * 10 ** random.random()) ** 2) & (voxels_kji == 1)] = 5
        write_volume(folder / f"reference/{number}.nii.gz", reference := labels.with_voxels(voxels_kji))
        write_volume(folder / f"prediction/{number}.nii.gz", warped(reference, random))


def warped(labels, random):
    voxels_kji = labels.voxels_kji
    for axis, (size, spacing_mm) in enumerate(zip(voxels_kji.shape, labels.spacing_kji_mm, strict=True)):
        moves_mm = WARP_MM / 3**0.5 * np.sin(np.arange(size) * spacing_mm / 15 + random.uniform(0, 2 * np.pi))
        voxels_kji = voxels_kji.take(np.rint(np.arange(size) + moves_mm / spacing_mm).astype(int), axis, mode="clip")
    return labels.with_voxels(voxels_kji)


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]), Path(sys.argv[3]), int(sys.argv[4]), *sys.argv[5:])
