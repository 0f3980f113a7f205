"""Telling an organ that nobody annotated, which is not scored, from one that the patient lacks, which is."""

import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from abdomenct.core.anatomy import ANATOMY
from abdomenct.core.body_sides import WIDEST_SINGLE_MM
from abdomenct.core.deferred import ndimage
from abdomenct.core.errors import UsageError
from abdomenct.core.files.cases import case_name
from abdomenct.core.files.cases_table import read_cases_table
from abdomenct.core.files.names import composed
from abdomenct.core.plausibility.sampling import sampled
from abdomenct.core.scheme import LabelScheme, Organ, is_lesion, is_sparse, load_scheme, name_key
from abdomenct.core.volume import Array, Volume

COLUMN = "annotated_organs"

_LEAST_KIDNEY_ML = 30.0  # A scan that shows less of one may end before the other.
_LEAST_TRUNK_MM = 200.0  # A narrower scan may be cropped to one side.


@dataclass(frozen=True)
class Annotated:
    organs: set[Organ]
    is_inferred: bool = False  # From a label map's voxels. The rest says what became of the organs that it lacks.
    beyond_the_scan: set[Organ] = field(default_factory=set)
    unannotated: set[Organ] = field(default_factory=set)
    halved: set[Organ] = field(default_factory=set)  # One label for both kidneys, which holds only one.
    absent_lesions: set[Organ] = field(default_factory=set)

    def decisions(self, where_to_state: str, of_interest: Collection[Organ]) -> list[str]:
        """A sentence for each, to follow the names of the cases."""
        remedy = f"list the annotated organs in {where_to_state}"
        outcomes = (
            ("No", self.unannotated, f"not annotated; if the patient or the scan has none, {remedy}"),
            ("Only one", self.halved, f"not annotated; if the patient has no other, {remedy}"),
            ("No", self.beyond_the_scan, "absent, since the scan ends before it"),
            ("No", self.absent_lesions, f"absent; if nobody has looked for any, {remedy}"),
        )
        return [
            f"{count} {names} is labelled, which counts as {outcome}."
            for count, organs, outcome in outcomes
            if (names := organ_names(organs.intersection(of_interest), "or"))
        ]


def is_annotated_column(heading: str) -> bool:
    return name_key(heading) == name_key(COLUMN)


def listed_organs(text: str, scheme: LabelScheme, place: str) -> set[Organ]:
    """From a list such as ``liver, spleen``, or ``all`` or ``none``. ``place`` says where the list was written."""
    if text.strip().lower() in ("all", "none"):
        return set(scheme.classes) if text.strip().lower() == "all" else set()
    # No synonyms: "left kidney" would stand for both kidneys, and "liver tumour" for the liver.
    by_key = {name_key(organ.name): organ for organ in scheme.organs}
    names = [name.strip() for name in re.split(r"[,;]", text)]
    if unknown := [name for name in names if name_key(name) not in by_key and (name or not any(names))]:
        choices = ", ".join(organ.name for organ in scheme.classes)
        raise UsageError(f"'{unknown[0]}' in {place} is no organ of the scheme {scheme.name}; choose from {choices}.")
    return {by_key[name_key(by_key[name_key(name)].class_name)] for name in names if name}


def stated_organs(columns: Mapping[str, str], scheme: LabelScheme, place: str) -> set[Organ] | None:
    """The organs that a case's row of the cases table calls annotated, or None if it does not say."""
    text = next((cell for heading, cell in columns.items() if is_annotated_column(heading)), "")
    return listed_organs(text, scheme, place) if text else None


def exported_organs(label_maps: Mapping[str, Path], scheme: LabelScheme) -> dict[str, set[Organ]]:
    """The organs that were annotated in each case of an export, by the table beside its label maps."""
    rows: dict[tuple[Path, str], dict[str, str]] = {}
    for folder in {path.parent for path in label_maps.values() if path.parent.name == "Mask"}:
        with suppress(UsageError):  # Then there is no table, or it is no export's.
            rows |= {(folder, name): row for name, row in read_cases_table(folder.parent / "cases.csv").items()}
    organs = {}
    for case, path in label_maps.items() if rows else ():
        row = rows.get((path.parent, composed(case_name(path))), {})
        with suppress(UsageError):  # It is of another scheme.
            if row.keys() >= {COLUMN, "revision"} and (listed := stated_organs(row, scheme, "")) is not None:
                organs[case] = listed
    return organs


def annotated_organs(
    labels: Volume,
    spoken_of: set[Organ],
    is_label_map: bool,
    exported: set[Organ] | None = None,
    trains: bool = False,
    names_lesions: bool = True,
) -> Annotated:
    """Which of the organs that a file speaks of are annotated, where the user does not say.

    An empty mask or segment says that an organ is absent, but a label map shows an absent organ and an unannotated
    one alike. There it counts as absent only if something explains that. Surgery might, but the scan cannot
    show it reliably: stomach and bowel fill the place of a spleen or a kidney that was removed.
    One kidney of two is doubted only where it ``trains`` a network. A score needs its row, as in the paper's scorer.
    A lesion that it lacks is absent from a labelled organ only if the user ``names_lesions`` for these files. Most
    label maps have their tumours within the organs' labels.
    """
    spoken_of = {organ for organ in spoken_of if not organ.uncertain_of}
    sparse = is_sparse(labels.voxels_kji)  # Then an organ that it lacks may lie in the other part.
    if not (sparse or is_label_map):
        return Annotated(spoken_of)
    present = present_organs(labels, spoken_of)
    if sparse or exported is not None:
        return Annotated(present if sparse else present | (spoken_of & (exported or set())), is_inferred=True)
    missing = spoken_of - present
    beyond = _beyond_the_scan(labels, present, missing) if any(map(_key, missing)) else set()
    known = {organ.name for organ in present | beyond}
    unknown = {organ.name for organ in missing} - known
    lesions = {organ for organ in missing if organ.lesion_of or is_lesion(organ.name)}
    absent = {lesion for lesion in lesions if present and names_lesions and lesion.lesion_of not in unknown}
    missing -= beyond | absent
    # With no other organ, one kidney is what the file is about, as in KiTS's delineations of each.
    organ_count = sum(not organ.lesion_of for organ in present)
    pairs = {organ for organ in present if _key(organ) == "kidney" and not organ.side and organ_count > 1}
    halved = {organ for organ in pairs if trains and _is_one_kidney(sampled(labels), organ)}
    return Annotated(spoken_of - missing - halved, True, beyond, missing, halved, absent if trains else set())


def scorable_organs(labels: Volume, annotated: Iterable[Organ]) -> set[Organ]:
    """One that a project's labels lack may lie in their unannotated voxels, as a kidney whose side is in doubt does."""
    return present_organs(labels, annotated) if is_sparse(labels.voxels_kji) else set(annotated)


def organ_names(organs: Iterable[Organ], conjunction: str = "and") -> str:
    names = [organ.name for organ in sorted(organs, key=lambda organ: organ.value)]
    return f"{', '.join(names[:-1])} {conjunction} {names[-1]}" if len(names) > 1 else "".join(names)


def present_organs(labels: Volume, organs: Iterable[Organ]) -> set[Organ]:
    """A lesion alone does not show its organ, but an uncertain one shows its kind."""

    def shows(plane: Array, organ: Organ) -> bool:
        return bool((organ.mask_in(plane) if organ.lesion_of else plane == organ.value).any())

    return {organ for organ in organs if any(shows(plane, organ) for plane in labels.voxels_kji)}


def _is_one_kidney(sample: Volume, kidney: Organ) -> bool:
    """Whether it is neither a pair nor a horseshoe kidney, on a scan that would show the other."""
    components = ndimage.label(kidney.mask_in(sample.voxels_kji), np.ones((3, 3, 3)))[0]
    volumes_ml = np.bincount(components.ravel(), minlength=2)[1:] * sample.voxel_ml
    columns = (components == volumes_ml.argmax() + 1).any(axis=(0, 1))
    width_mm, scan_width_mm = np.array([columns.sum(), len(columns)]) * sample.spacing_kji_mm[2]
    is_alone = volumes_ml.max() > max(_LEAST_KIDNEY_ML, 0.95 * volumes_ml.sum())
    return bool(is_alone and width_mm < WIDEST_SINGLE_MM and scan_width_mm > _LEAST_TRUNK_MM)


def _beyond_the_scan(labels: Volume, present: set[Organ], missing: set[Organ]) -> set[Organ]:
    """Where the scan ends within a labelled organ, the organs that usually lie wholly past that end."""
    upright = labels.reoriented("RAS")
    step_mm, last = upright.spacing_kji_mm[0], len(upright.voxels_kji) - 1
    domes_mm, cut_ends = [], set()
    for organ in present:
        if anatomy := ANATOMY.get(_key(organ)):
            ends = np.flatnonzero([organ.mask_in(plane).any() for plane in upright.voxels_kji])[[0, -1]].tolist()
            cut_ends |= {0, last}.intersection(ends)
            levels = zip(ends, (anatomy.bottom_mm, anatomy.top_mm), strict=True)
            domes_mm += [end * step_mm - level_mm for end, level_mm in levels if 0 < end < last]
    if not domes_mm:
        return set()
    lowest_mm, highest_mm = np.array([0, last * step_mm]) - np.median(domes_mm)
    return {
        organ
        for organ in missing
        if (anatomy := ANATOMY.get(_key(organ)))
        and ((0 in cut_ends and anatomy.top_mm < lowest_mm) or (last in cut_ends and anatomy.bottom_mm > highest_mm))
    }


def _key(organ: Organ) -> str:
    """Its shipped name, without a side."""
    shipped = load_scheme().find(organ.name) or load_scheme("flare22").find(organ.name)
    return (
        shipped.name.removeprefix(f"{organ.side} ")
        if shipped and not (organ.lesion_of or is_lesion(organ.name))
        else ""
    )
