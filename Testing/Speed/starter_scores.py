"""Prints a model's DSC and NSD against people's labels, on the cohort's test split, and on the demo's sample."""

import argparse
import csv
import sys
from pathlib import Path

import numpy as np

import abdomenct
from abdomenct.core.evaluation.metrics import PAPER_TOLERANCE_MM, compare_labels

sys.path.insert(0, str(Path(__file__).parents[1]))
from support.sample import labelled_part_of_sample

SCHEME = abdomenct.load_scheme()


def scores(reference, labels, organs):
    """[metric, organ]"""
    metrics = compare_labels(reference, labels, dict.fromkeys(organs, PAPER_TOLERANCE_MM), distances=False)
    return [[getattr(metrics[organ.name], name) for organ in organs] for name in ("dsc", "nsd")]


def show(title, rows):
    dsc, nsd = np.mean(rows, axis=0).round(3)
    print(f"{title}: DSC {dsc}, NSD {nsd}", *(np.round(rows, 3)[:, 0] if len(rows) > 1 else ()), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of test data")
    parser.add_argument("--model", default="starter")
    parser.add_argument("--locator", default="none")
    data, model, locator = vars(parser.parse_args()).values()
    with (data / "cohort/cases.csv").open() as table:
        tested = [row["case"] for row in csv.DictReader(table) if row["split"] == "test"]
    people = sorted(path.name.removesuffix(".nii.gz") for path in (data / "people/labels").iterdir())
    groups = {
        "people": ([(f"people/images/{name}_0000", f"people/labels/{name}") for name in people], SCHEME.organs),
        "ircad_17, people's liver": ([("full/ircad_17_ct", "full/ircad_17_people")], SCHEME.organs[:1]),
        "test split": ([(f"cohort/images/{name}_0000", f"cohort/labels/{name}") for name in tested], SCHEME.organs),
        "hcc_011 at full size": ([("full/hcc_011_ct", "full/hcc_011_model")], SCHEME.organs),
    }
    print("In the order", ", ".join(organ.name for organ in SCHEME.organs))
    for title, (pairs, organs) in groups.items():
        rows = []
        for scan_name, reference_name in pairs:
            scan = abdomenct.read_scan(data / f"{scan_name}.nii.gz")
            reference = abdomenct.read_labels(data / f"{reference_name}.nii.gz", SCHEME).aligned_to(scan)
            rows.append(scores(reference, abdomenct.predict(scan, model=model, locator=locator), organs))
        show(title, rows)
    labels = abdomenct.predict(abdomenct.read_scan(data / "sample/example_ct.nii.gz"), model=model, locator=locator)
    show("the sample, against TotalSegmentator", [scores(*labelled_part_of_sample(data, labels), SCHEME.organs)])


if __name__ == "__main__":
    main()
