"""The options of the commands that correct labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from abdomenct.core.request import Argument, Option, Request, Scheme, is_file
from abdomenct.jobs.requests import Device
from abdomenct.models.requests import is_model_folder

_VALUES_HELP = "what the values in SPARSE mean, such as totalsegmentator or 1=liver,2=liver"


@dataclass(frozen=True)
class RefineRequest(Request):
    """Complete a few drawn slices, or correct a draft with them."""

    command = "refine"
    scan: Annotated[Path | str, Argument("SCAN", "a NIfTI, NRRD or MHA file, or a DICOM folder")]
    output: Annotated[Path | str, Option("OUTPUT", "a .nii.gz or .seg.nrrd file")]
    labels: Annotated[Path | str | None, Option("SPARSE", "drawn slices or scribbles; 255 is not annotated")] = None
    draft: Annotated[Path | str | None, Option("LABELS", "whole labels to start from")] = None
    model: Annotated[
        Path | str | None, Option("NAME_OR_FOLDER", "start from its probabilities instead", is_path=is_model_folder)
    ] = None
    crf: Annotated[str, Option("NAME", "band, none, paper (needs pydensecrf2) or paper-fast")] = "band"
    organs: Annotated[Sequence[str] | None, Option("ORGAN,...", "the only ones that were annotated in SPARSE")] = None
    label_values: Annotated[Path | str | None, Option("LABELS", _VALUES_HELP, is_path=is_file)] = None
    draft_values: Annotated[Path | str | None, Option("LABELS", "likewise, for the draft", is_path=is_file)] = None
    orientation: Annotated[str | None, Option("CODE|auto|header", "as in segment; header for situs inversus")] = None
    scheme: Scheme = None
    overwrite: Annotated[bool, Option("", "replace an output that was edited or made elsewhere")] = False
    device: Device = "auto"


@dataclass(frozen=True)
class CorrectRequest(Request):
    """Correct a draft with clicks, or outline a structure with them."""

    command = "correct"
    scan: Annotated[Path | str, Argument("SCAN", "a NIfTI, NRRD or MHA file, or a DICOM folder")]
    output: Annotated[Path | str, Option("OUTPUT", "a .nii.gz or .seg.nrrd file")]
    points: Annotated[Path | str, Option("FILE", "Slicer's .mrk.json, with points labelled as liver or 'not liver'")]
    draft: Annotated[Path | str | None, Option("LABELS", "whole labels to start from; default: nothing")] = None
    draft_values: Annotated[
        Path | str | None, Option("LABELS", _VALUES_HELP.replace("SPARSE", "the draft"), is_path=is_file)
    ] = None
    orientation: Annotated[str | None, Option("", "trust the header, as for situs inversus", choices=["header"])] = None
    scheme: Scheme = None
    model: Annotated[Path | str | None, Option("FOLDER", "from train-clicks; default: the built-in one")] = None
    overwrite: Annotated[bool, Option("", "replace an output that was edited or made elsewhere")] = False
