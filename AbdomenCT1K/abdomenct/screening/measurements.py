"""Everything that screening measures in one case. It depends on no other case, so it can be kept."""

import math
import statistics
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from abdomenct.core.anatomy import anatomy_of, dome_levels_mm
from abdomenct.core.evaluation.metrics import PAPER_TOLERANCE_MM, compare_labels
from abdomenct.core.scheme import LabelScheme, Organ
from abdomenct.core.volume import Array, Volume
from abdomenct.correction.completion.probabilities import SURE, Probabilities
from abdomenct.screening.component_checks import hole_sign, island_sign
from abdomenct.screening.crops import CaseView, Crop
from abdomenct.screening.disagreement_features import disagreement_traits
from abdomenct.screening.features import SUSPECT, CheckResult, Feature, Place, ml_text, place_of, voxel_at
from abdomenct.screening.slice_checks import slice_signs
from abdomenct.screening.tissue_features import Tissue, tissue_traits
from abdomenct.screening.verdicts import label_digest

_LEAST_SIDE_SHARE = 0.08  # Of a pair's volume. Less is a stray, not the other kidney.


@dataclass
class Measures:
    """Of one organ."""

    digest: str
    centre_ras: Place
    is_cut: bool = False  # By the scan's edge.
    signs: list[CheckResult] = field(default_factory=list)
    traits: dict[str, Feature] = field(default_factory=dict)
    dsc: float | None = None
    nsd: float | None = None

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Measures":
        signs = [CheckResult(**sign) for sign in stored["signs"]]
        traits = {name: Feature(**trait) for name, trait in stored["traits"].items()}
        return replace(cls(**stored), signs=signs, traits=traits)


def measure_case(
    scan: Volume,
    labels: Volume,
    scheme: LabelScheme,
    organs: Collection[Organ],
    prediction: Probabilities | None = None,
    predicted_organs: Collection[Organ] = (),
) -> dict[str, Measures]:
    """For each of ``organs``, by name. The labels are in the scan's voxel order."""
    case = _Case(CaseView(scan, labels), scheme)
    measured = {organ.name: case.measure(organ) for organ in organs}
    if prediction:
        compared = [organ for organ in organs if organ in predicted_organs]
        metrics = compare_labels(labels, prediction.labels, dict.fromkeys(compared, PAPER_TOLERANCE_MM), False)
        predicted_kji = case.view.coarse(prediction.labels)
        log_odds = {
            value: case.view.coarse_patch(patch, prediction.labels, -SURE)
            for value, patch in prediction.log_odds.items()
        }
        for organ in compared:
            measures = measured[organ.name]
            measures.dsc, measures.nsd = metrics[organ.name].dsc, metrics[organ.name].nsd
            case.compare(organ, measures, predicted_kji == organ.value, log_odds)
    return measured


class _Case:
    def __init__(self, view: CaseView, scheme: LabelScheme) -> None:
        self.view = view
        self._masks = {organ.name: view.coarse_labels_kji == organ.value for organ in scheme.organs}
        slices, rows, columns = view.coarse_labels_kji.shape
        centres_ras = [place_of(view.coarse_scan, np.array([k, rows / 2, columns / 2])) for k in range(slices)]
        self._levels_mm = np.array(centres_ras)[:, 2]
        ends_mm = {name: self._ends_mm(mask) for name, mask in self._masks.items() if mask.any()}
        self._domes_mm = dome_levels_mm(ends_mm, scheme)

    def measure(self, organ: Organ) -> Measures:
        view, whole = self.view, self._masks[organ.name]
        fine = view.labels_kji == organ.value
        measures = Measures(label_digest(fine), view.body_centre_ras)
        crop = Crop.around(view.coarse_scan, whole)
        if crop is None:
            measures.signs += self._missing(organ, organ.name, 1)
            return measures
        mask = whole[crop.box]
        measures.centre_ras, measures.is_cut = crop.interior_point(mask), crop.touches_scan_edge(mask)
        measures.signs += filter(None, (hole_sign(crop, mask, organ), island_sign(crop, mask, organ)))
        for name, towards, part in self._parts(organ, fine):
            if np.count_nonzero(part) < _LEAST_SIDE_SHARE * np.count_nonzero(fine):
                measures.signs += self._missing(organ, name, towards)
            elif fine_crop := Crop.around(view.scan, part):
                measures.signs += slice_signs(fine_crop, part[fine_crop.box], name)
        tissue = Tissue(crop, mask)
        measures.traits = self._whole_organ_traits(organ, whole, tissue)
        measures.traits |= tissue_traits(crop, mask, view.coarse_labels_kji[crop.box] == 0, tissue, organ.name)
        return measures

    def compare(self, organ: Organ, measures: Measures, predicted: Array, log_odds: dict[int, Array]) -> None:
        label = self._masks[organ.name]
        for index, sign in enumerate(measures.signs):
            if sign.kind == "island" and sign.place_ras:
                voxel_kji = np.rint(voxel_at(self.view.coarse_scan.ijk_to_ras, sign.place_ras))
                if predicted[*voxel_kji.astype(int)]:  # It is the organ's own, so what is wrong is the gap.
                    measures.signs[index] = replace(sign, kind="split")
        if crop := Crop.around(self.view.coarse_scan, label | predicted):
            zero = np.zeros(label[crop.box].shape, np.float32)
            rival = np.maximum.reduce([zero, *(it[crop.box] for value, it in log_odds.items() if value != organ.value)])
            own = log_odds[organ.value][crop.box] if organ.value in log_odds else zero - SURE
            measures.traits |= disagreement_traits(crop, label[crop.box], predicted[crop.box], own - rival, organ.name)

    def _parts(self, organ: Organ, mask: Array) -> list[tuple[str, int, Array]]:
        """A pair's sides apart: each one's name, its direction along R, and its voxels."""
        if not organ.paired:
            return [(organ.name, 1, mask)]
        midline_i = round(voxel_at(self.view.scan.ijk_to_ras, self.view.body_centre_ras)[2])
        on_right = np.arange(mask.shape[2]) >= midline_i
        return [(f"right {organ.name}", 1, mask & on_right), (f"left {organ.name}", -1, mask & ~on_right)]

    def _missing(self, organ: Organ, name: str, towards: int) -> list[CheckResult]:
        anatomy, reason = anatomy_of(organ), f"No {name} is labelled."
        if anatomy is None or not self._domes_mm:
            return [CheckResult("missing", SUSPECT + 1, reason)]
        dome_mm = statistics.median(self._domes_mm.values())
        bottom_mm, top_mm = np.clip([dome_mm + anatomy.bottom_mm, dome_mm + anatomy.top_mm], *self._levels_mm[[0, -1]])
        in_scan = (top_mm - bottom_mm) / (anatomy.top_mm - anatomy.bottom_mm)
        right_mm, anterior_mm, _ = self.view.body_centre_ras
        place = right_mm + towards * anatomy.right_mm, anterior_mm + anatomy.anterior_mm, float(bottom_mm + top_mm) / 2
        return [CheckResult("missing", float(np.interp(in_scan, (0.2, 0.8), (0, 3 * SUSPECT))), reason, place)]

    def _whole_organ_traits(self, organ: Organ, mask: Array, tissue: Tissue) -> dict[str, Feature]:
        scan, name = self.view.coarse_scan, organ.name
        places_ras = np.argwhere(mask)[:, ::-1] @ scan.ijk_to_ras[:3, :3].T + scan.ijk_to_ras[:3, 3]
        rights_mm, anteriors_mm, _ = (places_ras - self.view.body_centre_ras).T
        volume_ml = len(places_ras) * scan.voxel_ml
        right_mm = float((np.abs(rights_mm) if organ.paired else rights_mm).mean())
        traits = {
            "volume": Feature(
                math.log(volume_ml), f"At {ml_text(volume_ml)}, the {name} is unusually {{small|large}}."
            ),
            "right": Feature(
                right_mm, f"The {name} lies unusually far {'{in|out}' if organ.paired else '{left|right}'}."
            ),
            "anterior": Feature(float(anteriors_mm.mean()), f"The {name} lies unusually far {{back|forward}}."),
            "attenuation": Feature(
                tissue.median_hu, f"At {tissue.median_hu:.0f} HU, the {name} is unusually {{dark|bright}}."
            ),
        }
        others_mm = [level_mm for other, level_mm in self._domes_mm.items() if other != name]
        if name in self._domes_mm and len(others_mm) > 1:
            reason = f"Beside the other organs, the {name} lies unusually {{low|high}}."
            traits["level"] = Feature(self._domes_mm[name] - statistics.median(others_mm), reason)
        return traits

    def _ends_mm(self, mask: Array) -> tuple[float | None, float | None]:
        bottom, top = np.flatnonzero(mask.any(axis=(1, 2)))[[0, -1]]
        return (
            None if top == len(mask) - 1 else float(self._levels_mm[top]),
            None if bottom == 0 else float(self._levels_mm[bottom]),
        )
