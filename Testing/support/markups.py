"""Markups files, with the fields that Slicer writes and that bear on a point's meaning."""

import json

import numpy as np


def markup(scan, points, kind="Fiducial", system="LPS", **point_fields):
    """``points`` are pairs of a label and a voxel (k, j, i)."""
    signs = np.array([-1, -1, 1] if system == "LPS" else [1, 1, 1])
    usual = {"selected": True, "positionStatus": "defined"} | point_fields
    placed = [
        {"label": label, "position": ((scan.ijk_to_ras @ [*voxel[::-1], 1])[:3] * signs).tolist()} | usual
        for label, voxel in points
    ]
    return {"type": kind, "coordinateSystem": system, "coordinateUnits": "mm", "controlPoints": placed}


def save_markups(path, *markups):
    path.write_text(json.dumps({"markups": markups}))
    return path
