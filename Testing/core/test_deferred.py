import subprocess
import sys

SCRIPT = """
import logging, sys
import abdomenct.core.files
from abdomenct.core.files.dicom.parsing import quietly
assert not {"pydicom", "SimpleITK"} & set(sys.modules)
with quietly():
    import pydicom
    assert not logging.getLogger("pydicom").isEnabledFor(logging.CRITICAL)
"""


def test_pydicom_is_imported_only_for_dicom_and_logs_no_field_of_the_first_file():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)
