"""Telling an organ that nobody annotated, which is not scored, from one that the patient lacks, which is."""

import re
from collections.abc import Mapping

from abdomenct.core.errors import UsageError
from abdomenct.core.scheme import NOT_ANNOTATED, LabelScheme, Organ, name_key
from abdomenct.core.volume import Volume

COLUMN = "annotated_organs"


def is_annotated_column(heading: str) -> bool:
    return name_key(heading) == name_key(COLUMN)


def listed_organs(text: str, scheme: LabelScheme, place: str) -> set[Organ]:
    """From a list such as ``liver, spleen``, or ``all`` or ``none``. ``place`` says where the list was written."""
    if text.strip().lower() in ("all", "none"):
        return set(scheme.organs) if text.strip().lower() == "all" else set()
    # No synonyms: "left kidney" would stand for both kidneys, and "liver tumour" for the liver.
    by_key = {name_key(organ.name): organ for organ in scheme.organs}
    names = [name.strip() for name in re.split(r"[,;]", text)]
    if unknown := [name for name in names if name_key(name) not in by_key and (name or not any(names))]:
        choices = ", ".join(organ.name for organ in scheme.organs)
        raise UsageError(f"'{unknown[0]}' in {place} is no organ of the scheme {scheme.name}; choose from {choices}.")
    return {by_key[name_key(name)] for name in names if name}


def stated_organs(columns: Mapping[str, str], scheme: LabelScheme, place: str) -> set[Organ] | None:
    """The organs that a case's row of the cases table calls annotated, or None if it does not say."""
    text = next((cell for heading, cell in columns.items() if is_annotated_column(heading)), "")
    return listed_organs(text, scheme, place) if text else None


def evident_organs(reference: Volume, spoken_of: set[Organ]) -> set[Organ]:
    """The annotated organs by the file alone. One that a partly annotated file lacks may lie in the other part."""
    if reference.voxels_kji.max() != NOT_ANNOTATED:
        return spoken_of
    return {organ for organ in spoken_of if (reference.voxels_kji == organ.value).any()}
