"""Which columns of a cases table name the patient, and the salted hashes that stand for a patient's IDs."""

import hmac
import re
from collections.abc import Mapping

from abdomenct.core.files.names import cell_key

EXPORTED_COLUMN = "patient_group"

_PERSON = r"(dicom|anon\w*|pseudo\w*|study)?(patient(s|en)?|pat|pt|subject|subj|participant|person)"
_NUMBER = r"(u?id|identifier|no|nr|num|number|code|key)?"
_ID_HEADING = re.compile(rf"({_PERSON}|(patient)?(mrn|medicalrecord)){_NUMBER}|pid|pseudonym")
_NAME_HEADING = re.compile(rf"{_PERSON}name")
_PLACEHOLDER = re.compile(r"(anon(ym(ous|i[sz]ed)?)?|deidentified|removed|unknown|missing|none|null|nan?|patient|id)*")
_LONGEST_COUNTER = 3  # Shorter IDs are alike by chance between a table and another data set's headers.


def is_patient_column(heading: str) -> bool:
    return heading == EXPORTED_COLUMN or any(form.fullmatch(_letters(heading)) for form in (_ID_HEADING, _NAME_HEADING))


def patient_cells(columns: Mapping[str, str]) -> dict[str, str]:
    """A case's IDs by heading. Names stand in only where there is no ID, since people share them."""
    cells = {heading: text for heading, cell in sorted(columns.items()) if (text := id_text(cell))}
    ids, names = (
        {heading: text for heading, text in cells.items() if form.fullmatch(_letters(heading))}
        for form in (_ID_HEADING, _NAME_HEADING)
    )
    return ids or names


def column_keys(columns: Mapping[str, str], salt: str, has_dicom_id: bool = False) -> dict[str, str]:
    """Hashes, each with what it rests on. Two columns of one table may count alike, so each has hashes of its own."""
    keys: dict[str, str] = {}
    for index, (heading, text) in enumerate(patient_cells(columns).items()):
        kinds = [_letters(heading)]
        if index == 0:  # Another table may head it otherwise, and a converted scan's ID may be only in the table.
            kinds += ["any column", *(["DICOM ID"] if len(text) > _LONGEST_COUNTER and not has_dicom_id else [])]
        keys |= {hashed(salt, kind, text): f"the column '{heading}'" for kind in kinds}
    return keys


def stored_keys(text: str, salt: str) -> set[str]:
    """From the hashes that a run keeps of a patient. Up to release 0.3.0, it kept the ``patient`` column's cell."""
    return set(text.split() if re.fullmatch(r"(#[0-9a-f]{20} ?)+", text) else column_keys({"patient": text}, salt))


def id_text(text: str) -> str:
    """Equal for the spellings of one ID, as when a spreadsheet saves 007 as 7. Empty for a placeholder such as n/a."""
    if _PLACEHOLDER.fullmatch(_letters(text)):
        return ""
    visible = "".join(filter(str.isprintable, cell_key(text))).replace(" ", "")
    return number[1] if (number := re.fullmatch(r"0*(\d+)(\.0+)?", visible)) else visible


def hashed(salt: str, kind: str, text: str) -> str:
    return "#" + hmac.new(salt.encode(), f"{kind}:{text}".encode(errors="replace"), "sha256").hexdigest()[:20]


def _letters(text: str) -> str:
    return re.sub(r"[\W_]", "", cell_key(text))
