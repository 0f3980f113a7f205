"""Clicks and strokes from Slicer's markups files (.mrk.json)."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from abdomenct.core.errors import AbdomenCTError, UsageError
from abdomenct.core.files.records import read_json
from abdomenct.core.progress import Progress
from abdomenct.core.scheme import LabelScheme, Organ
from abdomenct.core.volume import RAS_TO_LPS, Array, Volume

# Slicer numbers the points of a list called "not liver" as "not liver-1", "not liver-2" and so on.
_LABEL = re.compile(r"\s*(?P<outside>not[\s_]|-)?(?P<name>(?P<organ>.*?)(_\d+)?)(-\d+)?\s*", re.IGNORECASE | re.DOTALL)
_TO_RAS = {"LPS": RAS_TO_LPS[:3, :3], "RAS": np.eye(3)}
_UNITS_MM = {"mm": 1.0, "um": 0.001}


@dataclass(frozen=True)
class Stroke:
    label: str
    organ: Organ
    inside: bool
    points_kji: Array  # One row for a click.


def read_strokes(path: Path, scan: Volume, scheme: LabelScheme, progress: Progress) -> list[Stroke]:
    """In the file's order. Each point of a point list is a click, and each line or open curve a stroke."""
    try:
        strokes = [
            _stroke(path, markup, points, scan, scheme)
            for markup in read_json(path)["markups"]
            for points in _point_groups(path, markup, progress)
        ]
    except UsageError:
        raise
    except (AbdomenCTError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise UsageError(f"{path} is not a markups file; save a point list from Slicer as .mrk.json.") from error
    if not strokes:
        raise UsageError(f"{path} holds no placed point; place some in Slicer and save it again.")
    return strokes


def _point_groups(path: Path, markup: dict[str, Any], progress: Progress) -> list[list[dict[str, Any]]]:
    points = []
    for point in markup.get("controlPoints", []):
        if point.get("positionStatus", "defined") != "defined":
            progress.warn(f"The point '{point.get('label', '')}' of {path} was never placed, and is left out.")
        elif not point.get("selected", True):  # Some tools mean "outside" by this, and some "ignore".
            raise UsageError(
                f"The point '{point.get('label', '')}' of {path} is unselected, which is ambiguous; select or delete "
                "it, and to remove a region start its label with 'not'."
            )
        else:
            points.append(point)
    if markup["type"] == "Fiducial":
        return [[point] for point in points]
    if markup["type"] not in ("Line", "Curve"):
        raise UsageError(f"{path} holds a markup of type {markup['type']}; use point lists, lines and open curves.")
    return [points] if points else []


def _stroke(
    path: Path, markup: dict[str, Any], points: list[dict[str, Any]], scan: Volume, scheme: LabelScheme
) -> Stroke:
    labels = [point.get("label") or markup.get("name", "") for point in points]
    label, meanings = labels[0], {_meaning(path, label, scheme) for label in labels}
    if len(meanings) > 1:
        raise UsageError(f"The points of the stroke '{label}' of {path} contradict each other; label them alike.")
    units = markup.get("coordinateUnits", "mm")
    unit_mm = _UNITS_MM[units if isinstance(units, str) else units[0]]
    points_ras = (
        np.array([point["position"] for point in points], float) @ _TO_RAS[markup.get("coordinateSystem", "LPS")]
    )
    points_ijk = np.linalg.solve(scan.ijk_to_ras[:3, :3], (points_ras * unit_mm - scan.ijk_to_ras[:3, 3]).T).T
    points_kji = np.rint(points_ijk[:, ::-1])
    if not ((points_kji >= 0) & (points_kji < scan.voxels_kji.shape)).all():
        raise UsageError(f"The point '{label}' of {path} lies outside the scan; give points that were placed on it.")
    return Stroke(label, *meanings.pop(), points_kji.astype(int))


def _meaning(path: Path, label: str, scheme: LabelScheme) -> tuple[Organ, bool]:
    """The organ, and whether the point is inside it."""
    # A second list called "liver" becomes "liver_1", but a scheme may also have a "rib_1".
    if (named := _LABEL.fullmatch(label)) and (organ := scheme.find(named["name"]) or scheme.find(named["organ"])):
        return organ, not named["outside"]
    first = scheme.organs[0].name
    raise UsageError(
        f"The point '{label}' of {path} names no organ of the scheme {scheme.name}; label it like '{first}' to add, "
        f"or 'not {first}' to remove."
    )
