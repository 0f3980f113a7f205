"""A label scheme as an nnU-Net data set states it."""

from typing import Any

import numpy as np

from abdomenct.core.scheme import NOT_ANNOTATED, LabelScheme
from abdomenct.core.volume import Volume


def dataset_json(scheme: LabelScheme, case_count: int) -> dict[str, Any]:
    return {
        "channel_names": {"0": "CT"},
        "labels": {"background": 0} | {organ.name: index for index, organ in enumerate(scheme.organs, 1)},
        "numTraining": case_count,
        "file_ending": ".nii.gz",
        "overwrite_image_reader_writer": "NibabelIOWithReorient",  # The default reader ignores orientation.
    }


def as_classes(labels: Volume, scheme: LabelScheme, ignore_class: int = 0) -> Volume:
    """nnU-Net wants classes numbered without gaps, which a scheme's values need not be."""
    class_of_value = np.zeros(256, np.uint8)
    class_of_value[[organ.value for organ in scheme.organs]] = range(1, len(scheme.organs) + 1)
    class_of_value[NOT_ANNOTATED] = ignore_class
    return labels.with_voxels(class_of_value[labels.voxels_kji])
