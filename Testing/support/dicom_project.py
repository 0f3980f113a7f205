"""A project of tiny DICOM series, each with header fields of its own."""

import abdomenct
from abdomenct import Source
from abdomenct.core.files import write_volume
from support.benchmarks import tiny_case
from support.generated_dicom import save_series


def dicom_project(folder, table=None, **fields_by_case):
    for name, fields in fields_by_case.items():
        scan, labels = tiny_case(name, (1, 2, 3, 4))
        save_series(folder / "scans" / name, scan, **fields)
        write_volume(folder / f"labels/{name}.nii.gz", labels)
    if table:
        (folder / "cases.csv").write_text(table)
    source = Source(folder / "scans", folder / "labels", folder / "cases.csv" if table else None)
    return abdomenct.init_project(folder / "project", source).project
