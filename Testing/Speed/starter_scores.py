"""Prints the starter model's DSC on the cohort's test split and against people's labels."""

import argparse
import csv
import tempfile
from pathlib import Path

import numpy as np

import abdomenct


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of test data")
    data, scheme = parser.parse_args().data, abdomenct.load_scheme()
    with (data / "cohort/cases.csv").open() as table:
        tested = [row["case"] for row in csv.DictReader(table) if row["split"] == "test"]
    groups = {
        "test split": [(f"cohort/images/{name}_0000", f"cohort/labels/{name}") for name in tested],
        "hcc_011 at full size": [("full/hcc_011_ct", "full/hcc_011_model")],
        "ircad_17, people's liver": [("full/ircad_17_ct", "full/ircad_17_people")],
    }
    print("DSC of", ", ".join(organ.name for organ in scheme.organs))
    with tempfile.TemporaryDirectory() as scratch:
        for group, pairs in groups.items():
            for locator in ("none", "starter"):
                scores = []
                for scan, reference in pairs:
                    [result] = abdomenct.segment(data / f"{scan}.nii.gz", Path(scratch, locator), "starter", locator)
                    evaluation = abdomenct.evaluate(
                        data / f"{reference}.nii.gz", result.output, Path(scratch, "scores"), report=False
                    )
                    scores.append([evaluation.statistics(organ.name, "dsc").mean for organ in scheme.organs])
                print(
                    f"{group}, locator {locator}: {np.mean(scores, axis=0).round(3)}",
                    *np.round(scores, 4) if len(pairs) > 1 else (),
                )


if __name__ == "__main__":
    main()
