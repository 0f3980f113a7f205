"""Which organ each segment of a DICOM-SEG is."""

from __future__ import annotations

from dataclasses import dataclass

from abdomenct.core.deferred import pydicom, snomed
from abdomenct.core.scheme import SIDE_CODES, LabelScheme
from abdomenct.core.terminology import organ_of_entry, value_of_segment, whole_name

_LESION_CATEGORY = "49755003"
_NEOPLASMS = ("108369006", "86049000", "14799000")  # Any, primary and secondary.
_BACKGROUND = "125040"
_VAGUE_CODES = ("", "85756007", "123037004", "91723000", "113343008")  # Tissue, structure or organ.
_KIDNEY = "64033007"
_SIDE_OF_KIDNEY_CODE = {"18639004": "left", "9846003": "right"}


@dataclass(frozen=True)
class Segment:
    label: str
    value: int | None  # 0 for a structure outside the scheme; None if it is unclear what it is.
    organ_name: str  # With its side, for ``LabelScheme.covered_by``.


def read_segment(description: pydicom.Dataset, scheme: LabelScheme) -> Segment:
    label = name = str(description.get("SegmentLabel") or "")
    kind = _first(description, "SegmentedPropertyTypeCodeSequence")
    region = _first(description, "AnatomicRegionSequence")
    code = _snomed(kind)
    modifiers = {
        _snomed(modifier)
        for holder in (kind, region, description)
        for keyword in ("SegmentedPropertyTypeModifierCodeSequence", "AnatomicRegionModifierSequence")
        for modifier in holder.get(keyword, ())
    }
    side = next((side for side, side_code in SIDE_CODES.items() if side_code in modifiers), "")
    if code in _SIDE_OF_KIDNEY_CODE:
        code, side = _KIDNEY, _SIDE_OF_KIDNEY_CODE[code]
    if _snomed(_first(description, "SegmentedPropertyCategoryCodeSequence")) == _LESION_CATEGORY:
        # A lesion belongs to the organ that it lies in, but does not make that organ whole.
        named, host = scheme.find(name), organ_of_entry(_entry(_snomed(region), side), scheme)
        if host and not (named and named.lesion_of == host.name):
            named = scheme.find(f"{host.name} {name}") or host
        if named and not named.lesion_of and _snomed(kind) in _NEOPLASMS:
            named = scheme.find(f"{named.name} tumour") or named
        return Segment(label, named.value if named else None, named.name if named and named.lesion_of else "")
    code = "" if code in _VAGUE_CODES else code
    if side and scheme.find(f"{side} {name}"):
        name = f"{side} {name}"
    entry = _entry(code, side)
    value = value_of_segment(name, entry, scheme)
    is_other_structure = code and not scheme.find(name) and all(code != organ.snomed_code for organ in scheme.organs)
    is_background = is_other_structure or kind.get("CodeValue") == _BACKGROUND
    if value is None and is_background and not scheme.is_unplaced_lesion(name):
        value = 0
    return Segment(label, value, whole_name(name, entry, scheme) if value else "")


def _first(dataset: pydicom.Dataset, keyword: str) -> pydicom.Dataset:
    return next(iter(dataset.get(keyword) or ()), pydicom.Dataset())


def _snomed(concept: pydicom.Dataset) -> str:
    """Files from before 2019 have SNOMED's older codes."""
    code, designator = str(concept.get("CodeValue", "")), concept.get("CodingSchemeDesignator")
    return code if designator == "SCT" else snomed.mapping["SRT"].get(code, "") if designator == "SRT" else ""


def _entry(code: str, side: str) -> str:
    """As Slicer writes terminology."""
    return f"~~SCT^{code}^~SCT^{SIDE_CODES.get(side, '')}^"
