"""Makes the project that trains the built-in click model. Its card gives the command that trains on it."""

import argparse
import csv
import json
import shutil
from pathlib import Path

import abdomenct
from abdomenct.core.files import read_label_map, write_volume

# The values of --outlines, from 5 on.
ADDED = ("aorta", "stomach", "gallbladder", "inferior vena cava", "liver tumour", "kidney lesion", "adrenal tumour")
MEASURED_PATIENTS = ("hcc_007", "hcc_009", "kits_00000")
WRONG_LABELS = {"hcc_005_unenhanced": [4]}  # Its pancreas is a third of the size that the other phases show.


def training_scans(data):
    for folder in (data / "cohort", data / "more"):
        with (folder / "cases.csv").open(newline="") as file:
            for case in csv.DictReader(file):
                if case["split"] == "train" and case["patient"] not in MEASURED_PATIENTS:
                    yield folder, case["case"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of test data")
    parser.add_argument("output", type=Path, help="a new folder; the project is its subfolder 'project'")
    parser.add_argument("--outlines", type=Path, help=f"label maps CASE.nii.gz; from 5 on: {', '.join(ADDED)}")
    data, output, folder_of_outlines = vars(parser.parse_args()).values()
    (output / "images").mkdir(parents=True)
    scheme = abdomenct.load_scheme().to_json()
    added = [{"value": value, "name": name, "colour_rgb": [200, 20 * value, 0]} for value, name in enumerate(ADDED, 5)]
    (output / "scheme.json").write_text(json.dumps({"name": "clicks", "organs": [*scheme["organs"], *added]}))
    for folder, name in training_scans(data):
        scan = abdomenct.read_scan(shutil.copy(folder / "images" / f"{name}_0000.nii.gz", output / "images"))
        labels = read_label_map(folder / "labels" / f"{name}.nii.gz").aligned_to(scan).voxels_kji.copy()
        for value in WRONG_LABELS.get(name, ()):
            labels[labels == value] = 0
        if folder_of_outlines and (outlined := folder_of_outlines / f"{name}.nii.gz").exists():
            outlines = read_label_map(outlined).aligned_to(scan).voxels_kji
            labels[outlines > 0] = outlines[outlines > 0]
        write_volume(output / "labels" / f"{name}.nii.gz", scan.with_voxels(labels))
    source = abdomenct.Source(images=output / "images", labels=output / "labels")
    abdomenct.init_project(output / "project", source, scheme=output / "scheme.json")


if __name__ == "__main__":
    main()
