"""DICOM: CT series as volumes, and segmentations as labels. No message quotes a patient field.

A scan's path is a folder with one stack of slices, or any file of a stack.
"""

from abdomenct.core.files.dicom.finding import (
    case_name,
    files_of_scan,
    is_automatic_segmentation,
    name_in_folder,
    scans_by_segmentation,
    sort_dicom,
)
from abdomenct.core.files.dicom.headers import dicom_files, is_dicom_file, is_segmentation
from abdomenct.core.files.dicom.series import Series, open_labelled_series, open_series

__all__ = [
    "Series",
    "case_name",
    "dicom_files",
    "files_of_scan",
    "is_automatic_segmentation",
    "is_dicom_file",
    "is_segmentation",
    "name_in_folder",
    "open_labelled_series",
    "open_series",
    "scans_by_segmentation",
    "sort_dicom",
]
