"""Which DICOM IDs and study UIDs stand for one patient, and which are an anonymiser's constants.

Joining two patients costs a coarser split, and parting one leaks. So an ID counts until there is evidence against it.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass

from abdomenct.core.files.dicom.identity import Identity
from abdomenct.core.files.names import cell_key
from abdomenct.core.patients.columns import hashed, id_text

BY_ID, BY_STUDY = "the DICOM PatientID", "the DICOM study"

_DIGIT = re.compile(r"\d")
_SEVERAL = 3  # Two names or birth dates may be one patient's, misspelt or anonymised twice.
_MOST_CASES = 0.75  # The others may be out of reach. Among many converted scans, one patient may be all the DICOM.
_MOST_EXAMINATIONS = 30
_MOST_YEARS_OF_FOLLOW_UP = 20


@dataclass(frozen=True)
class DicomPatients:
    identities: Mapping[str, Identity]  # By case.
    listed: Mapping[str, str]  # Every case's patient by the cases table, or nothing.

    def keys(self, salt: str) -> tuple[dict[str, dict[str, str]], dict[str, list[str]]]:
        """Each case's hashes with what they rest on, and the cases whose ID is not used, by the reason."""
        keys: dict[str, dict[str, str]] = defaultdict(dict)
        refused: dict[str, list[str]] = defaultdict(list)

        def join(cases: list[str], kind: str, text: str, source: str) -> None:
            for case in cases:
                keys[case][hashed(salt, kind, text)] = source

        by_id = self._sharing(self.identities, lambda identity: id_text(identity.patient_id) or identity.patient_id)
        for written, cases in by_id.items():
            if not (reason := self._against_id(written, by_id) or self._against(cases)):
                join(cases, "DICOM ID", written, BY_ID)
                continue
            refused[reason] += cases
            # Two hospitals may have given out the same number. Their patients' follow-ups still belong together.
            people = self._sharing(cases, lambda identity: identity.birth_date or identity.issuer)
            for person, own in people.items() if len(people) == 2 and id_text(written) else ():
                if not self._against(own):
                    join(own, "DICOM ID and birth", f"{written} {person}", BY_ID)
        for uid, cases in self._sharing(self.identities, lambda identity: identity.study_uid).items():
            if not self._against(cases):
                join(cases, "study", uid, BY_STUDY)
        return keys, refused

    def _against_id(self, written: str, by_id: Mapping[str, list[str]]) -> str:
        is_filler = re.fullmatch(r"xx+", written) or (written == "0" and "1" not in by_id)  # Some count from 0.
        is_common_word = not _DIGIT.search(written) and self._examinations(by_id[written]) >= _SEVERAL
        is_odd_word = is_common_word and any(map(_DIGIT.search, by_id))  # The other patients have numbers.
        return "it is a placeholder" if is_filler or is_odd_word or not id_text(written) else ""

    def _against(self, cases: list[str]) -> str:
        """Why the cases that share a value are not one patient's. Issuers say nothing: one hospital has several."""
        identities, examinations = [self.identities[case] for case in cases], self._examinations(cases)
        if (
            _count(identity.sex for identity in identities) > 1
            or _spread(identity.birth_date[:4] for identity in identities) > 1
            or _spread(identity.age_years for identity in identities) > _MOST_YEARS_OF_FOLLOW_UP
        ):
            return "its scans differ in sex, birth date or age"
        if examinations < _SEVERAL:
            return ""
        marks = [
            (self.listed[case], id_text(identity.patient_id), identity.birth_date, _name_key(identity.name))
            for case, identity in zip(cases, identities, strict=True)
        ]
        if max(map(_count, zip(*marks, strict=True))) >= _SEVERAL:
            return "the table or the headers name three or more patients for it"
        if len(cases) == len(self.identities) >= _MOST_CASES * len(self.listed):
            return "every DICOM scan has the same one"
        return f"over {_MOST_EXAMINATIONS} studies share it" if examinations > _MOST_EXAMINATIONS else ""

    def _examinations(self, cases: list[str]) -> int:
        """Where the study's UID is a constant too, they show in that one study does not repeat a series number."""
        identities = [self.identities[case] for case in cases]
        numbers = Counter({identity.series_uid: identity.series_number for identity in identities}.values())
        return max(_count(identity.study_uid for identity in identities), *numbers.values())

    def _sharing(self, cases: Collection[str], field: Callable[[Identity], str]) -> dict[str, list[str]]:
        sharing = defaultdict(list)
        for case in cases:
            if value := field(self.identities[case]):
                sharing[value].append(case)
        return dict(sharing)


def _name_key(name: str) -> str:
    """Whatever the order of its parts, and without initials."""
    return " ".join(sorted(re.findall(r"\d+|[^\W\d_]{2,}", cell_key(name))))


def _count(values: Iterable[str]) -> int:
    return len(set(values) - {""})


def _spread(numbers: Iterable[str]) -> int:
    known = [int(number) for number in numbers if number]
    return max(known, default=0) - min(known, default=0)
