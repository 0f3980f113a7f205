"""Reading a data set's labels into a project's scheme."""

from pathlib import Path

import numpy as np

from abdomenct.core.errors import AbdomenCTError, UsageError
from abdomenct.core.files import read_label_map
from abdomenct.core.files.label_values import LabelValues, label_values
from abdomenct.core.files.records import read_json
from abdomenct.core.progress import Progress
from abdomenct.core.project.layouts import Layout
from abdomenct.core.scheme import LabelScheme, Organ, is_lesion_of_unknown_organ
from abdomenct.core.volume import GeometryError, Volume


def values_of(layout: Layout, stated: str | None, scheme: LabelScheme, progress: Progress) -> LabelValues:
    """What the values of the layout's label maps mean."""
    if stated is None and layout.dataset_file:
        return _dataset_values(layout.dataset_file, scheme, progress)
    if stated is None and layout.values_unknown:
        raise UsageError(
            f"{next(iter(layout.label_maps.values()))} does not say what its values mean; give --label-values, such as "
            f"{scheme.name} or 1=kidney,2=kidney."
        )
    return label_values(stated, scheme)


def _dataset_values(path: Path, scheme: LabelScheme, progress: Progress) -> LabelValues:
    labels = read_json(path).get("labels")
    if not isinstance(labels, dict) or any(isinstance(value, list) for value in labels.values()):
        raise UsageError(f"{path} does not name each value; give --label-values, such as 1=kidney,2=kidney.")
    # The Decathlon maps values to names, and nnU-Net v2 names to values.
    names = (
        {int(key): str(it) for key, it in labels.items()}
        if all(map(str.isdecimal, labels))
        else {int(it): key for key, it in labels.items()}
    )
    organ_of_value = {value: scheme.find(name) for value, name in names.items() if value}
    others = [names[value] for value, organ in organ_of_value.items() if organ is None]
    if doubtful := [name for name in others if is_lesion_of_unknown_organ(name) or name == "ignore"]:
        example = ",".join(f"{value}={organ.name if organ else 'ORGAN'}" for value, organ in organ_of_value.items())
        raise UsageError(f"{path} does not say which organ '{doubtful[0]}' is part of; give --label-values {example}.")
    if others:
        progress.warn(f"These classes of {path} are not in the scheme and become background: {', '.join(others)}.")
    return LabelValues(str(path), scheme, organ_of_value, frozenset(scheme.covered_by(names.values())))


def merge_masks(masks: dict[Path, str], scheme: LabelScheme) -> tuple[Volume, set[Organ]]:
    """One label map from a file for each organ, and the organs that are wholly annotated."""
    first = next(iter(masks))
    grid = read_label_map(first)
    labels_kji = np.zeros(grid.voxels_kji.shape, np.uint8)
    for path, name in masks.items():
        organ = scheme.find(name)
        assert organ
        try:
            voxels_kji = read_label_map(path).aligned_to(grid).voxels_kji
        except GeometryError as error:
            raise AbdomenCTError(f"{path} and {first} are on different grids: {error}; export them again.") from error
        mask = voxels_kji != 0
        if len(np.unique(voxels_kji[mask])) > 1:
            raise AbdomenCTError(f"{path} has several values, so it is not one organ's mask; make it one of 0 and 1.")
        if not np.isin(labels_kji[mask], (0, organ.value)).all():
            raise AbdomenCTError(f"{path} overlaps the mask of another organ; remove the overlap.")
        labels_kji[mask] = organ.value
    return grid.with_voxels(labels_kji), scheme.covered_by(masks.values())
