"""Gathering a case's places from the label checks and the model's uncertainty, and ranking them."""

import itertools
import math
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage, special

from abdomenct.core.anatomy import anatomy_of
from abdomenct.core.files.uncertainty import Uncertainty
from abdomenct.core.progress import NO_LISTENER, Progress
from abdomenct.core.scheme import LabelScheme, Organ, is_lesion, is_sparse
from abdomenct.core.volume import Array, Volume
from abdomenct.screening.checks import holes, stray_components
from abdomenct.screening.crops import CaseGrids, Crop
from abdomenct.screening.features import SUSPECT, CheckResult
from abdomenct.screening.lesions.search import LesionSearch
from abdomenct.screening.measurements import CaseMeasurer, MeasuredCase
from abdomenct.screening.morphology import dilated
from abdomenct.screening.places.enclosed_fat import enclosed_fat
from abdomenct.screening.places.lesion_places import lesion_place, rests_of_lesions
from abdomenct.screening.places.place import Place, Repair, extent
from abdomenct.screening.places.repairs import repair_box, repair_region
from abdomenct.screening.places.uncertain_regions import uncertain_regions
from abdomenct.screening.ranking import SUSPECT_SCORE, rank

MOST_PLACES, MOST_PER_ORGAN = 10, 3
_LEAST_ML_IN_A_LITRE = 1.7  # Of expected error. A smaller organ's smaller errors count too.
_SAME_PLACE_MM = 15.0
_OWN_PART_MM = 15.0  # A component this near its organ may be a part of it, such as the pancreas's tail.
_GIVEN_CONTACT = 0.1  # The share of a stray component's surface that the organ it belongs to touches.
# A hole or a stray component is worth a look at any size, since it spoils a distance metric and one key repairs it.
_DEFECT_ML = 4.0
_WHOLE_ORGAN_ML = 25.0  # What a finding with no extent counts as. Submitting has its own check for those.


@dataclass(frozen=True)
class Found:
    places: list[Place]
    labels: Volume  # Those that were searched.


def places_to_check(
    scan: Volume,
    labels: Volume,
    scheme: LabelScheme,
    uncertainty: Uncertainty | None = None,
    organs: Collection[Organ] | None = None,
    progress: Progress = NO_LISTENER,
    earlier: Found | None = None,
) -> list[Place]:
    """The labels are in the scan's voxel order. ``organs`` are by default those that they show.

    ``earlier`` is from before the labels were edited. What the edits have left of its serious places is serious too.
    """
    if is_sparse(labels.voxels_kji) or not labels.voxels_kji.any():
        return []
    grids = CaseGrids(scan, labels, scheme)
    if organs is None:
        organs = [organ for organ in scheme.organs if grids.coarse_voxels_of(organ)]
    organs = [organ for organ in organs if not organ.lesion_of]
    found, search = list(_of_whole_organs(grids, scheme, organs, progress)), LesionSearch(grids, scheme)
    # Skipped slices cut an organ in two, and neither part is the error.
    implied = {(place.organ, "split") for place in found if place.kind == "skipped slices"}
    for index, organ in enumerate(organs):
        progress.update(f"Looking at the {organ.name}", 0.3 + 0.7 * index / len(organs))
        if patch := grids.coarse_voxels_of(organ):
            crop = grids.coarse_crop(patch.box)
            least_ml = _LEAST_ML_IN_A_LITRE * math.cbrt(crop.ml(patch.values) / 1000)
            labels_kji = grids.coarse_labels_kji[crop.box]
            places = list(_of_organ(crop, labels_kji, grids.coarse_lesions_kji[crop.box], organ, scheme, uncertainty))
            places += (lesion_place(crop, lesion, organ.name) for lesion in search.lesions(crop, organ))
            if earlier:
                gained = (labels_kji == organ.value) & ~organ.mask_in(grids.coarse(earlier.labels)[crop.box])
                places += rests_of_lesions(crop, _at_serious(crop, gained, earlier.places), labels_kji == 0, organ.name)
            found += (_with_sure_repair(place, organ, labels) for place in places if place.expected_ml >= least_ml)
    return _ranked([place for place in found if (place.organ, place.kind) not in implied])


def _of_whole_organs(
    grids: CaseGrids, scheme: LabelScheme, organs: Collection[Organ], progress: Progress
) -> Iterator[Place]:
    """Screening's findings, but for the holes, the components and the lesions, of which it keeps only the worst."""
    measurer, measured = CaseMeasurer(grids, scheme, with_lesions=False), {}
    for index, organ in enumerate(organs):
        progress.update(f"Checking the {organ.name}", 0.3 * index / len(organs))
        own = measured[organ.name] = measurer.measure(organ)
        own.checks = [check for check in own.checks if check.kind not in ("hole", "island", "split")]
    for label in rank([MeasuredCase("", "", measured | measurer.detached_lesions(organs))], scheme):
        if label.score >= SUSPECT_SCORE:
            chance = float(np.interp(label.score, (SUSPECT_SCORE, 0.7), (0.1, 1)))
            yield Place(label.organ, label.kind, label.reason, label.place_ras, 0, 0, chance * _WHOLE_ORGAN_ML)


def _of_organ(
    crop: Crop,
    labels_kji: Array,
    lesions_kji: Array,
    organ: Organ,
    scheme: LabelScheme,
    uncertainty: Uncertainty | None,
) -> Iterator[Place]:
    mask, unlabelled = labels_kji == organ.value, labels_kji == 0
    # A duct's own label rightly leaves a hole.
    empty = ((check, hole) for check, hole in holes(crop, mask, organ) if unlabelled[hole].mean() > 0.5)
    for check, hole in itertools.islice(empty, MOST_PER_ORGAN):
        if check.strength >= SUSPECT - 1:
            yield _defect(crop, hole, organ, check, Repair.FILL)
    strays = [] if is_lesion(organ.name) else list(stray_components(crop, mask, organ))
    body = mask & ~np.any([stray for _, stray in strays], axis=0)
    apart_mm = crop.depth_mm(~body) if strays else body
    for check, stray in strays:
        place, gap_mm = _defect(crop, stray, organ, check, None), apart_mm[stray].min()
        gap_mm *= not (stray & lesions_kji).any()  # A repair would take a lesion's organ away from it.
        if gap_mm > _OWN_PART_MM and (neighbour := _touched_organ(stray, labels_kji, scheme.without_lesions())):
            reason = f"{check.reason.removesuffix('.')}, against the {neighbour.name}."
            place = replace(place, reason=reason, repair=Repair.GIVE, to_organ=neighbour.name)
        elif gap_mm > _OWN_PART_MM + place.radius_mm and check.kind == "island":
            place = replace(place, repair=Repair.REMOVE)
        yield place
    if anatomy_of(organ):
        yield from enclosed_fat(crop, body & ~lesions_kji, organ.name)
    if uncertainty and (log_odds := uncertainty.on(crop.scan, crop.box, organ.name)) is not None:
        yield from uncertain_regions(crop, mask, unlabelled, mask & ~body, log_odds, organ.name)


def _at_serious(crop: Crop, changed: Array, places: list[Place]) -> Array:
    """The connected components of a change that reach a serious place."""
    components, count = ndimage.label(changed)
    is_there = np.zeros(count + 1, bool)
    for place in (place for place in places if place.is_serious):
        is_there[components[changed & (crop.distance_mm(crop.voxel_at(place.position_ras)) < place.reach_mm)]] = True
    return np.asarray(is_there[components])


def _defect(crop: Crop, region: Array, organ: Organ, check: CheckResult, repair: Repair | None) -> Place:
    expected_ml = float(special.expit(check.strength - SUSPECT + 1)) * (crop.ml(region) + _DEFECT_ML)
    where = extent(crop, region, crop.interior_point(region))
    return Place(organ.name, check.kind, check.reason, *where, expected_ml, repair)


def _with_sure_repair(place: Place, organ: Organ, labels: Volume) -> Place:
    """At full resolution, a hole may have a thin channel, and a click adds it. A component may have a thin bridge."""
    if not place.has_exact_repair:
        return place
    if repair_region(place, organ, labels, labels.voxels_kji[repair_box(place, labels)]) is not None:
        return place
    if place.repair == Repair.FILL:
        return replace(place, repair=Repair.ADD, stroke_ras=(place.position_ras,))
    return replace(place, repair=None, to_organ="")


def _touched_organ(component: Array, labels_kji: Array, scheme: LabelScheme) -> Organ | None:
    around = labels_kji[dilated(component) & ~component]
    organ = max(scheme.organs, key=lambda organ: np.count_nonzero(around == organ.value))
    return organ if np.count_nonzero(around == organ.value) > _GIVEN_CONTACT * len(around) else None


def _ranked(found: list[Place]) -> list[Place]:
    """An organ's second place counts half, and its third a third, so that each organ's worst comes early."""
    kept: list[Place] = []
    for place in sorted(found, key=lambda place: -place.expected_ml):
        twins = [index for index, other in enumerate(kept) if _are_one(place, other)]
        if not twins:
            kept.append(place)
        elif place.repair and (not kept[twins[0]].repair or place.has_exact_repair > kept[twins[0]].has_exact_repair):
            kept[twins[0]] = replace(place, expected_ml=kept[twins[0]].expected_ml)
    counts, weighted = Counter[str](), []
    for place in kept:
        counts[place.organ] += 1
        if counts[place.organ] <= MOST_PER_ORGAN or place.is_serious:
            weighted.append((place.expected_ml / counts[place.organ], place))
    weighted.sort(key=lambda pair: (not pair[1].is_serious, -pair[0]))
    return [replace(place, expected_ml=round(place.expected_ml, 2)) for _, place in weighted[:MOST_PLACES]]


def _are_one(first: Place, second: Place) -> bool:
    """Two defects each need their own repair. Otherwise, one look at either shows both."""
    if first.organ != second.organ or (first.has_exact_repair and second.has_exact_repair):
        return False
    return math.dist(first.position_ras, second.position_ras) < max(_SAME_PLACE_MM, first.radius_mm, second.radius_mm)
