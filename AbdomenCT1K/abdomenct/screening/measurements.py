"""Everything that screening measures in one case. It depends on no other case, so it can be cached."""

import math
import statistics
from collections.abc import Collection
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from abdomenct.core.anatomy import anatomy_of, dome_levels_mm
from abdomenct.core.connected_components import largest_component
from abdomenct.core.evaluation.metrics import PAPER_TOLERANCE_MM, compare_labels
from abdomenct.core.patches import Patch
from abdomenct.core.resampling import bounding_box
from abdomenct.core.scheme import LabelScheme, Organ
from abdomenct.core.typed_json import from_json
from abdomenct.core.volume import Array, Volume
from abdomenct.correction.completion.probabilities import SURE, Probabilities
from abdomenct.screening.checks import check_components, check_holes, check_slices
from abdomenct.screening.crops import CaseGrids, Crop, in_ras_order
from abdomenct.screening.features import SUSPECT, CheckResult, Feature, PointRas, ml_text, point_at, voxel_at
from abdomenct.screening.lesions.lesion import lesion_checks
from abdomenct.screening.lesions.search import LesionSearch
from abdomenct.screening.tissue_features import Tissue, disagreement_features, tissue_features
from abdomenct.screening.verdicts import patch_digest

_LEAST_SIDE_SHARE = 0.08  # Of a pair's volume. Less is a stray component, not the other kidney.
_DETACHED_STRENGTH = 2 * SUSPECT
_STORED_KEYS = {"checks": "signs", "features": "traits"}


@dataclass
class OrganMeasurements:
    digest: str
    centre_ras: PointRas  # The place to show if no check or feature has one.
    is_cut: bool = False  # By the scan's edge.
    checks: list[CheckResult] = field(default_factory=list)
    features: dict[str, Feature] = field(default_factory=dict)
    dsc: float | None = None
    nsd: float | None = None

    @property
    def is_labelled(self) -> bool:
        return "volume" in self.features

    def to_json(self) -> dict[str, Any]:
        return {_STORED_KEYS.get(name, name): value for name, value in asdict(self).items()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "OrganMeasurements":
        return from_json(cls, {name: stored[_STORED_KEYS.get(name, name)] for name in cls.__dataclass_fields__})


@dataclass(frozen=True)
class MeasuredCase:
    name: str
    phase: str
    organs: dict[str, OrganMeasurements]
    seen_organs: frozenset[str] = frozenset()  # Those that the model trained on or drafted.


def measure_case(
    scan: Volume,
    labels: Volume,
    scheme: LabelScheme,
    organs: Collection[Organ],
    prediction: Probabilities | None = None,
    predicted_organs: Collection[Organ] = (),
    with_lesions: bool = True,
) -> dict[str, OrganMeasurements]:
    """For each of ``organs``, by name, with its lesions. The labels are in the scan's voxel order.

    A lesion has no usual size, place or number, so it gets measurements of its own only if it lies apart.
    """
    case = CaseMeasurer(CaseGrids(scan, labels, scheme), scheme, with_lesions)
    organs = [organ for organ in organs if not organ.lesion_of]
    measured = {organ.name: case.measure(organ) for organ in organs}
    if prediction:
        case.compare_all(measured, labels, prediction, [organ for organ in organs if organ in predicted_organs])
    return measured | case.detached_lesions(organs)


class CaseMeasurer:
    def __init__(self, grids: CaseGrids, scheme: LabelScheme, with_lesions: bool) -> None:
        self.grids, self._lesions = grids, scheme.lesions
        self._lesion_search = LesionSearch(grids, scheme) if with_lesions else None
        self._patches = {organ.name: patch for organ in scheme.organs if (patch := grids.coarse_voxels_of(organ))}
        slices, rows, columns = grids.coarse_labels_kji.shape
        centres_ras = [point_at(grids.coarse_grid, np.array([k, rows / 2, columns / 2])) for k in range(slices)]
        self._levels_mm = np.array(centres_ras)[:, 2]
        ends_mm = {name: self._ends_mm(patch.box[0]) for name, patch in self._patches.items()}
        self._domes_mm = dome_levels_mm(ends_mm, scheme)

    def measure(self, organ: Organ) -> OrganMeasurements:
        grids, whole = self.grids, self._patches.get(organ.name)
        given = grids.given_voxels_of(organ)
        fine = grids.voxels_of(organ) if organ.part_values else given
        measurements = OrganMeasurements(patch_digest(given), grids.body_centre_ras)
        if not (whole and fine):
            measurements.checks += self._missing(organ, organ.name, 1)
            return measurements
        crop = grids.coarse_crop(whole.box)
        mask = whole.within(crop.box, False)
        measurements.is_cut = crop.touches_scan_edge(mask)
        measurements.checks += filter(None, (check_holes(crop, mask, organ), check_components(crop, mask, organ)))
        if self._lesion_search:
            measurements.checks += lesion_checks(list(self._lesion_search.lesions(crop, organ)))
        for name, towards, part in self._sides(organ, fine):
            if not part or np.count_nonzero(part.values) < _LEAST_SIDE_SHARE * np.count_nonzero(fine.values):
                measurements.checks += self._missing(organ, name, towards)
            else:
                fine_crop = Crop.around(grids.scan, part.box)
                measurements.checks += check_slices(fine_crop, part.within(fine_crop.box, False), name)
        parenchyma = mask & ~grids.coarse_lesions_kji[crop.box]  # A labelled lesion explains its own attenuation.
        tissue = Tissue(crop, parenchyma if parenchyma.any() else mask)
        measurements.features = self._whole_organ_features(organ, whole, tissue)
        unlabelled = grids.coarse_labels_kji[crop.box] == 0
        measurements.features |= tissue_features(crop, mask, parenchyma, unlabelled, tissue, organ.name)
        if not any(feature.place_ras for feature in measurements.features.values()):  # It takes a distance transform.
            measurements.centre_ras = crop.interior_point(mask)
        return measurements

    def detached_lesions(self, organs: Collection[Organ]) -> dict[str, OrganMeasurements]:
        """Those that lie outside one of these organs, as when the wrong segment was selected."""
        grids, found = self.grids, {}
        hosts = {organ.name for organ in organs if organ.name in self._patches}
        for lesion in (lesion for lesion in self._lesions if lesion.lesion_of in hosts):
            if patch := grids.voxels_of(lesion):
                crop = Crop(grids.scan, patch.box)
                place_ras = crop.interior_point(largest_component(patch.values))
                reason = f"{ml_text(crop.ml(patch.values))} of {lesion.name} does not touch the {lesion.lesion_of}."
                check = CheckResult("detached", _DETACHED_STRENGTH, f"{reason[0].upper()}{reason[1:]}", place_ras)
                digest = patch_digest(grids.given_voxels_of(lesion))
                found[lesion.name] = OrganMeasurements(digest, place_ras, checks=[check])
        return found

    def compare_all(
        self, measured: dict[str, OrganMeasurements], labels: Volume, prediction: Probabilities, organs: list[Organ]
    ) -> None:
        """Adds to these organs' measurements how they differ from the prediction."""
        metrics = compare_labels(labels, prediction.labels, dict.fromkeys(organs, PAPER_TOLERANCE_MM), False)
        predicted_kji = self.grids.coarse(prediction.labels)
        log_odds = {}
        for value, patch in prediction.log_odds.items():
            halves = in_ras_order(Patch(patch.box, patch.values.astype(np.float16)), prediction.labels)
            log_odds[value] = self.grids.coarse_patch(halves, -SURE).astype(np.float32)
        for organ in organs:
            measurements = measured[organ.name]
            measurements.dsc, measurements.nsd = metrics[organ.name].dsc, metrics[organ.name].nsd
            self._compare(organ, measurements, organ.mask_in(predicted_kji), log_odds)

    def _compare(self, organ: Organ, measured: OrganMeasurements, predicted: Array, log_odds: dict[int, Array]) -> None:
        label = self.grids.coarse_labels_kji == organ.value
        for index, check in enumerate(measured.checks):
            if check.kind == "island" and check.place_ras:
                voxel_kji = np.rint(voxel_at(self.grids.coarse_grid.ijk_to_ras, check.place_ras))
                if predicted[*voxel_kji.astype(int)]:  # It is part of the organ, so the error is the gap.
                    measured.checks[index] = replace(check, kind="split")
        if box := bounding_box(label | predicted):
            crop = self.grids.coarse_crop(box)
            cropped = {value: odds[crop.box] for value, odds in log_odds.items()}
            background = np.zeros(label[crop.box].shape, np.float32)
            own = np.maximum.reduce([cropped.pop(value, background - SURE) for value in organ.values])
            margin = own - np.maximum.reduce([background, *cropped.values()])
            measured.features |= disagreement_features(crop, label[crop.box], predicted[crop.box], margin, organ.name)

    def _sides(self, organ: Organ, patch: Patch) -> list[tuple[str, int, Patch | None]]:
        """Of each side of a pair, or of the one organ: its name, its direction along R, and its voxels."""
        if not organ.paired:
            return [(organ.name, 1, patch)]
        midline_i = round(voxel_at(self.grids.scan.ijk_to_ras, self.grids.body_centre_ras)[2])
        on_right = np.r_[patch.box[2]] >= midline_i
        right, left = (Patch(patch.box, patch.values & side).trimmed() for side in (on_right, ~on_right))
        return [(f"right {organ.name}", 1, right), (f"left {organ.name}", -1, left)]

    def _missing(self, organ: Organ, name: str, towards: int) -> list[CheckResult]:
        anatomy, reason = anatomy_of(organ), f"No {name} is labelled."
        if anatomy is None or not self._domes_mm:
            return [CheckResult("missing", SUSPECT + 1, reason)]
        dome_mm = statistics.median(self._domes_mm.values())
        bottom_mm, top_mm = np.clip([dome_mm + anatomy.bottom_mm, dome_mm + anatomy.top_mm], *self._levels_mm[[0, -1]])
        in_scan = (top_mm - bottom_mm) / (anatomy.top_mm - anatomy.bottom_mm)
        right_mm, anterior_mm, _ = self.grids.body_centre_ras
        level_mm = float(bottom_mm + top_mm) / 2
        place_ras = right_mm + towards * anatomy.right_mm, anterior_mm + anatomy.anterior_mm, level_mm
        return [CheckResult("missing", float(np.interp(in_scan, (0.2, 0.8), (0, 3 * SUSPECT))), reason, place_ras)]

    def _whole_organ_features(self, organ: Organ, patch: Patch, tissue: Tissue) -> dict[str, Feature]:
        scan, name = self.grids.coarse_grid, organ.name
        voxels_kji = np.argwhere(patch.values) + [part.start for part in patch.box]
        points_ras = voxels_kji[:, ::-1] @ scan.ijk_to_ras[:3, :3].T + scan.ijk_to_ras[:3, 3]
        rights_mm, anteriors_mm, _ = (points_ras - self.grids.body_centre_ras).T
        volume_ml = len(points_ras) * scan.voxel_ml
        right_mm = float((np.abs(rights_mm) if organ.paired else rights_mm).mean())
        sideways = "{in|out}" if organ.paired else "{left|right}"
        size, attenuation = f"At {ml_text(volume_ml)}, the {name}", f"At {tissue.median_hu:.0f} HU, the {name}"
        features = {
            "volume": Feature(math.log(volume_ml), f"{size} is unusually {{small|large}}."),
            "right": Feature(right_mm, f"The {name} lies unusually far {sideways}."),
            "anterior": Feature(float(anteriors_mm.mean()), f"The {name} lies unusually far {{back|forward}}."),
            "attenuation": Feature(tissue.median_hu, f"{attenuation} is unusually {{dark|bright}}."),
        }
        others_mm = [level_mm for other, level_mm in self._domes_mm.items() if other != name]
        if name in self._domes_mm and len(others_mm) > 1:
            reason = f"Relative to the other organs, the {name} lies unusually {{low|high}}."
            features["level"] = Feature(self._domes_mm[name] - statistics.median(others_mm), reason)
        return features

    def _ends_mm(self, levels: slice) -> tuple[float | None, float | None]:
        bottom, top = levels.start, levels.stop - 1
        return (
            None if top == len(self._levels_mm) - 1 else float(self._levels_mm[top]),
            None if bottom == 0 else float(self._levels_mm[bottom]),
        )
