"""Organs as the terminology strings that Slicer keeps on segments."""

from abdomenct.core.scheme import SIDE_CODES, LabelScheme, Organ

_CONTEXT = "Segmentation category and type - 3D Slicer General Anatomy list"
_CATEGORY = "SCT^123037004^Anatomical Structure"
_NO_CODE = "^^"


def terminology_entry(organ: Organ) -> str:
    """Empty for an organ without a code."""
    if not organ.snomed_code:
        return ""
    kind = f"SCT^{organ.snomed_code}^{organ.snomed_meaning or organ.name}"
    side = f"SCT^{SIDE_CODES[organ.side]}^{organ.side.title()}" if organ.side else _NO_CODE
    return "~".join([_CONTEXT, _CATEGORY, kind, side, "Anatomic codes - DICOM master list", _NO_CODE, _NO_CODE])


def organ_of_entry(entry: str, scheme: LabelScheme) -> Organ | None:
    codes = [part.split("^")[1] for part in entry.split("~")[2:4] if "^" in part]
    if len(codes) < 2 or not codes[0]:
        return None
    for organ in scheme.organs:
        if organ.snomed_code == codes[0] and (not organ.side or SIDE_CODES[organ.side] == codes[1]):
            return organ
    return None
