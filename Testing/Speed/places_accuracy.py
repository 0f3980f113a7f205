"""Prints how often the first three places to check include the largest true error of the starter's draft.

A true error is a connected component of the voxels that an organ's draft misses, or of those that it wrongly adds. A
place hits it if it is that organ's, and its position is within 3 mm of one of those voxels. Such a component may be a
thin rim round half the organ, so two more figures follow: the same for errors at least about 4 mm thick, and the
chance that three random points of the draft's border would hit.
"""

import argparse
import csv
import time
from pathlib import Path

import numpy as np
from scipy import ndimage, spatial

import abdomenct
from abdomenct.core.connected_components import largest_component
from abdomenct.core.progress import NO_LISTENER
from abdomenct.core.resampling import bounding_box, grown_box
from abdomenct.inference.loading import open_predictor
from abdomenct.screening.measurements import MeasuredCase, measure_case
from abdomenct.screening.places.search import places_to_check
from abdomenct.screening.ranking import WARNING_SCORE, rank

SCHEME = abdomenct.load_scheme()
LEAST_ML, WITHIN_MM, THICK_MM, SOUND_ML = 5, 3, 4, 10
# Ellipsoids inside the tumours that the stored labels leave out of the liver: the centre and the radii, in RAS mm.
TUMOURS = {"hcc_007": ((127, -36, -115), (40, 35, 40)), "hcc_009": ((17, 51, -384), (38, 27, 18))}


def scan_files(data, group):
    """Each case's name, scan and ground truth."""
    if group == "full":
        truths = ("ircad_17_people", "kits_00000_people", "hcc_011_model")
        return [
            (name, data / f"full/{name.rpartition('_')[0]}_ct.nii.gz", data / f"full/{name}.nii.gz") for name in truths
        ]
    folder = data / ("cohort" if group in ("train", "test") else group)
    names = sorted(path.name.removesuffix(".nii.gz") for path in folder.glob("labels/*.nii.gz"))
    if folder.name == "cohort":
        with (folder / "cases.csv").open() as table:
            names = [row["case"] for row in csv.DictReader(table) if row["split"] == group]
    return [(name, folder / f"images/{name}_0000.nii.gz", folder / f"labels/{name}.nii.gz") for name in names]


def drafted(scan):
    prediction = open_predictor("starter", None, "cpu", None, NO_LISTENER).run_network(scan)
    return prediction.labels(), prediction.uncertainty()


class Error:
    """The largest true error of one organ."""

    def __init__(self, truth, draft, organ, thick):
        wanted, got = truth.voxels_kji == organ.value, draft.voxels_kji == organ.value
        box = grown_box(bounding_box(wanted | got), np.ones(3), got.shape)
        parts = [wanted[box] & ~got[box], got[box] & ~wanted[box]]
        if thick:
            cube = np.maximum(1, np.rint(THICK_MM / draft.spacing_kji_mm)).astype(int)
            parts = [ndimage.grey_opening(part, cube) for part in parts]
        wrong = max(map(largest_component, parts), key=np.count_nonzero)
        corner_kji, self._draft, self._organ = [part.start for part in box], draft, organ
        self._voxels_kji, self.volume_ml = np.argwhere(wrong) + corner_kji, wrong.sum() * draft.voxel_ml
        self._border_kji = (
            np.argwhere(ndimage.binary_dilation(got[box]) ^ ndimage.binary_erosion(got[box])) + corner_kji
        )

    def _apart_mm(self, voxels_kji):
        spacing_mm = self._draft.spacing_kji_mm
        return spatial.KDTree(self._voxels_kji * spacing_mm).query(np.multiply(voxels_kji, spacing_mm))[0]

    def is_hit(self, places):
        own = [place.voxel_kji(self._draft) for place in places if place.organ == self._organ.name]
        return bool(own) and bool(self._apart_mm(own).min() <= WITHIN_MM)

    def chance(self):
        sample = self._border_kji[:: max(1, len(self._border_kji) // 2000)]
        return 1 - np.mean(self._apart_mm(sample) > WITHIN_MM) ** 3 if len(sample) else 0


def asks_on_submitting(scan, labels, places):
    """Whether Submit would ask, if nobody had looked: for a serious place, and for screening's checks."""
    organs = [organ for organ in SCHEME.organs if organ.value in labels.voxels_kji]
    ranked = rank([MeasuredCase("", "", measure_case(scan, labels, SCHEME, organs, with_lesions=False))], SCHEME)
    return any(place.is_serious for place in places), ranked[0].score >= WARNING_SCORE


def report_tumour(name, what, labels, places):
    centre_ras, radii_mm = TUMOURS[name]
    for number, place in enumerate(places, 1):
        is_inside = np.linalg.norm(np.subtract(place.position_ras, centre_ras) / radii_mm) <= 1
        if is_inside and labels.voxels_kji[place.voxel_kji(labels)] != SCHEME.find("liver").value:
            return print(f"  The tumour in {what} is place {number}{', serious' * place.is_serious}: {place.reason}")
    return print(f"  The tumour in {what} is MISSED.")


def measure(files):
    scores, sound = {False: [], True: []}, []
    for name, scan_path, truth_path in files:
        scan = abdomenct.read_scan(scan_path)
        truth = abdomenct.read_labels(truth_path, SCHEME).aligned_to(scan)
        if name == "kits_00000_people":  # It labels one organ.
            truth = truth.with_voxels((truth.voxels_kji > 0) * np.uint8(SCHEME.find("kidney").value))
        draft, uncertainty = drafted(scan)
        started = time.process_time()
        places = places_to_check(scan, draft, SCHEME, uncertainty)
        seconds, cells, largest_ml = time.process_time() - started, [], 0
        for organ in (organ for organ in SCHEME.organs if organ.value in truth.voxels_kji):
            own = [place for place in places if place.organ == organ.name]
            for thick in scores:
                error = Error(truth, draft, organ, thick)
                largest_ml = max(largest_ml, error.volume_ml * thick)
                if error.volume_ml > LEAST_ML:
                    scores[thick].append((error.is_hit(places[:3]), error.is_hit(own[:3]), error.chance()))
                    verdict = "hit" if scores[thick][-1][1] else "MISSED"
                    cells.append(f"{'thick' if thick else organ.name} {error.volume_ml:.0f} ml {verdict}")
        asks = asks_on_submitting(scan, draft, places)
        print(f"{name}: {len(places)} places in {seconds:.1f} s{', serious' * asks[0]}.", ", ".join(cells), flush=True)
        if name in TUMOURS:
            report_tumour(name, "the draft", draft, places)
            report_tumour(name, "the stored labels", truth, places_to_check(scan, truth, SCHEME))
        elif largest_ml < SOUND_ML:
            sound.append((len(places), *asks))
    for thick, rows in scores.items():
        of_case, of_organ, by_chance = np.reshape(rows, (-1, 3)).sum(axis=0)
        print(
            f"Of {len(rows)} organs with {'a thick' if thick else 'an'} error of over {LEAST_ML} ml, the case's first "
            f"three places hit {of_case:.0f} and the organ's {of_organ:.0f}; chance would hit {by_chance:.1f}."
        )
    if sound:
        counts, serious, suspect = np.transpose(sound)
        print(
            f"The {len(sound)} sound drafts, with no thick error of {SOUND_ML} ml, have a median of "
            f"{np.median(counts):g} places ({counts.min()} to {counts.max()}). Submit would ask about a place in "
            f"{serious.sum()}, and about screening's checks in {suspect.sum()}."
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of test data")
    sets = "people+full", "tumours", "more", "train", "test"
    parser.add_argument("--sets", nargs="+", choices=sets, default=sets[:2], help="places were tuned on more and train")
    arguments = parser.parse_args()
    for chosen in arguments.sets:
        print(f"== {chosen}")
        if chosen == "tumours":
            measure([files for files in scan_files(arguments.data, "train") if files[0] in TUMOURS])
        else:
            measure([files for group in chosen.split("+") for files in scan_files(arguments.data, group)])


if __name__ == "__main__":
    main()
