"""Which organ each region of interest (ROI) of a structure set is."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from abdomenct.core.deferred import pydicom
from abdomenct.core.files.dicom.seg_organs import read_segment
from abdomenct.core.scheme import SIDE_CODES, LabelScheme, Organ, is_lesion, name_key
from abdomenct.core.volume import Array

_XOR = "CLOSEDPLANAR_XOR"
_CLOSED = ("CLOSED_PLANAR", _XOR)
# Whatever such an ROI is called, it is not the organ.
_NO_ORGANS = ("EXTERNAL", "PTV", "CTV", "GTV", "TREATED_VOLUME", "IRRAD_VOLUME", "BOLUS", "SUPPORT", "DOSE_REGION")
# As in AAPM TG-263: a part ("Liver~"), a margin or a sum ("Liver+"), and an aid for optimising ("_Liver").
_DERIVED = re.compile(r"^_|[~+&]|-$")


@dataclass(frozen=True, eq=False)
class Roi:
    name: str
    organ_name: str  # An organ's or a pair's; nothing for any other structure.
    whole_name: str  # With its side, for ``LabelScheme.whole_organs``.
    may_be_lesion: bool
    algorithm_type: str
    contours: list[pydicom.Dataset]  # Points and open lines enclose nothing.

    @property
    def is_xor(self) -> bool:
        return any(contour.ContourGeometricType == _XOR for contour in self.contours)

    def points_lps_mm(self) -> list[Array]:
        polygons = [np.array(_numbers(contour), float).reshape(-1, 3) for contour in self.contours]
        if not all(np.isfinite(polygon).all() for polygon in polygons):
            raise ValueError
        return [polygon for polygon in polygons if len(polygon)]


def read_rois(structure_set: pydicom.Dataset, scheme: LabelScheme) -> list[Roi]:
    observations = {
        item.get("ReferencedROINumber"): item for item in structure_set.get("RTROIObservationsSequence", ())
    }
    rois = []
    for item in structure_set.get("StructureSetROISequence", ()):
        name, observation = str(item.get("ROIName") or ""), observations.get(item.ROINumber, pydicom.Dataset())
        kind = observation.get("RTROIInterpretedType")
        is_other = (kind in _NO_ORGANS and not is_lesion(name)) or _is_derived(name, scheme)
        organ_name, whole_name = ("", "") if is_other else _organ(name, observation, scheme)
        contours = [
            contour
            for drawn in structure_set.get("ROIContourSequence", ())
            if drawn.get("ReferencedROINumber") == item.ROINumber
            for contour in drawn.get("ContourSequence", ())
            if contour.get("ContourGeometricType") in _CLOSED
        ]
        may_be_lesion = kind == "GTV" or name.upper().startswith("GTV") or scheme.is_unplaced_lesion(name)
        may_be_lesion |= is_lesion(name) and bool(scheme.find(name))
        algorithm_type = str(item.get("ROIGenerationAlgorithm") or "")
        rois.append(Roi(name, organ_name, whole_name, may_be_lesion, algorithm_type, contours))
    return rois


def _is_derived(name: str, scheme: LabelScheme) -> bool:
    """In radiotherapy, "Liver-Tumor" is the liver without its tumour."""
    is_marked = _DERIVED.search(name) or ("-" in name and is_lesion(name))
    return bool(is_marked) and all(name != organ.name for organ in scheme.organs)


def _organ(name: str, observation: pydicom.Dataset, scheme: LabelScheme) -> tuple[str, str]:
    """By name, as a segment's. A code only confirms it, since "Liver-GTV" and "Kidney_PRV" inherit their organ's."""
    description = pydicom.Dataset()
    description.SegmentLabel = name
    description.SegmentedPropertyTypeCodeSequence = observation.get("RTROIIdentificationCodeSequence", [])
    description.SegmentedPropertyCategoryCodeSequence = observation.get("SegmentedPropertyCategoryCodeSequence", [])
    segment = read_segment(description, scheme)
    if scheme.pair_of(name):
        return name, name
    organ = next((organ for organ in scheme.organs if organ.value == segment.value), None)
    if organ and scheme.find(name):
        return organ.name, segment.organ_name
    if not (organ and _is_foreign_name(name, organ)):
        return "", ""
    # "Niere_li" is one kidney, although its code may not say which.
    is_side_unknown = organ.paired and re.search("[ _]", name) and name_key(segment.organ_name).isdisjoint(SIDE_CODES)
    return organ.name, "" if is_side_unknown else segment.organ_name


def _is_foreign_name(name: str, organ: Organ) -> bool:
    """One word, with or without a side. "zLiver" and "KidneyCortex" are something else that is made from the organ."""
    english = "|".join(map(re.escape, name_key(organ.name).difference(SIDE_CODES) or [organ.name]))
    is_one_word = re.fullmatch(r"[^\W\d_]+([ _][^\W\d_]{1,2})?", name)
    return bool(is_one_word) and not re.search(f"[CGIP]TV|PRV|{english}", name, re.IGNORECASE)


def _numbers(contour: pydicom.Dataset) -> list[bytes] | list[float]:
    """From the stored text, since pydicom would make and check an object for each of a million numbers."""
    stored = getattr(contour.get_item("ContourData"), "value", None) or []
    return stored.strip(b"\0 ").split(b"\\") if isinstance(stored, bytes) else list(stored)
