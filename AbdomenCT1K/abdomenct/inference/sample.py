"""The public CT that the demo and Slicer's Sample Data offer: TotalSegmentator's example, at 3 mm."""

SAMPLE_FILE_NAME = "example_ct.nii.gz"
SAMPLE_URL = (
    "https://raw.githubusercontent.com/wasserth/TotalSegmentator/"
    "0e65a448d557382b1e925276212b3bec7f5aff83/tests/reference_files/example_ct.nii.gz"
)
SAMPLE_SHA256 = "dbd3ae6d614d1d7ef3a46925c30c70038ed52da6b37fdd6afdc7b9b71387e3e1"
