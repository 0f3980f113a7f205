"""Plants errors in the cohort's labels, screens at each depth, and scores the lists beside the paper's ranking.

python Testing/Speed/screening_accuracy.py DATA FOLDER --seed 1 [--epochs 16] [--replant 10]

FOLDER keeps the project and the five folds, so a second run trains nothing. --replant scores that many further
plantings against the same folds, with two harder kinds of error among them.
"""

import argparse
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy.stats import mannwhitneyu

import abdomenct
from abdomenct.cli.printers import TextPrinter

sys.path.append(str(Path(__file__).parents[1]))
from support.planting import HARDER_KINDS, KINDS, plant, points_into

SCHEME = abdomenct.load_scheme()
REAL_ERROR = "hcc_009", "liver"
TOP_SHARE = 0.2


def read_cohort(cohort):
    cases = {}
    for path in sorted(cohort.glob("labels/*.nii.gz")):
        name = path.name.removesuffix(".nii.gz")
        scan = abdomenct.read_scan(cohort / f"images/{name}_0000.nii.gz")
        cases[name] = scan, abdomenct.read_labels(path, SCHEME).aligned_to(scan)
    return cases


def planted_project(cohort, folder, labels):
    for name, volume in labels.items():
        abdomenct.write_labels(folder / f"labels/{name}.nii.gz", volume, SCHEME)
    source = abdomenct.Source(cohort / "images", folder / "labels", cohort / "cases.csv")
    (abdomenct.add_cases if (folder / "project").exists() else abdomenct.init_project)(folder / "project", source)
    return folder / "project"


def judged(findings, suspicion, errors, labels, has_places):
    """AUROC, the planted errors in the top of the list, those of them pointed into, and the real error's rank."""
    ranked = sorted(findings, key=suspicion, reverse=True)
    real_rank = [(it.case, it.organ.name) for it in ranked].index(REAL_ERROR) + 1
    ranked.pop(real_rank - 1)  # It is neither planted nor right.
    planted = {(error.case, error.organ): error for error in errors}
    wrong, right = (
        [suspicion(it) for it in ranked if ((it.case, it.organ.name) in planted) == is_wrong]
        for is_wrong in (True, False)
    )
    top = [it for it in ranked[: round(TOP_SHARE * len(findings))] if (it.case, it.organ.name) in planted]
    hits = sum(points_into(planted[it.case, it.organ.name], labels[it.case], it.place_ras) for it in top)
    auroc = mannwhitneyu(wrong, right).statistic / (len(wrong) * len(right))
    return auroc, len(top), len(wrong), hits if has_places else np.nan, real_rank


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--epochs", type=int, default=16)
    parser.add_argument("--replant", type=int, default=0)
    chosen = parser.parse_args()
    cohort, folder = chosen.data / "cohort", chosen.folder
    cases, results = read_cohort(cohort), defaultdict(list)
    depths = {
        "five-fold": ("screen", {"preset": "cpu", "epochs": chosen.epochs}),
        "checks only": ("checks", {"checks_only": True}),
        "--model starter": ("starter", {"model": "starter"}),
    }
    for turn in range(1 + chosen.replant):
        labels, errors = plant(cases, SCHEME, chosen.seed + 1000 * turn, kinds=KINDS + HARDER_KINDS * bool(turn))
        project, group = planted_project(cohort, folder, labels), "replanted" if turn else f"seed {chosen.seed}"
        for depth, (name, choices) in list(depths.items())[: 2 if turn else 3]:
            progress = abdomenct.Progress() if turn else abdomenct.Progress(TextPrinter())
            findings = abdomenct.screen(project, folder / name, **choices, progress=progress).findings
            rankings = {depth: lambda it: it.score}
            if depth != "checks only":
                rankings |= {f"{depth}, by DSC": lambda it: -it.dsc, f"{depth}, by NSD": lambda it: -it.nsd}
            for title, suspicion in rankings.items():
                results[group, title].append(judged(findings, suspicion, errors, labels, title == depth))
            order = [(it.case, it.organ.name) for it in findings]
            for error in errors if depth == "five-fold" else ():
                rank = order.index((error.case, error.organ)) + 1
                print(f"{error.case} {error.organ}, {error.kind} {error.size}: rank {rank}")
    for (group, title), rows in results.items():
        auroc, _, _, _, real_rank = np.mean(rows, axis=0)
        _, found, planted, hits, _ = np.sum(rows, axis=0)
        print(
            f"{group:10} {title:24} AUROC {auroc:.3f} (least {min(rows)[0]:.3f}), in the top 20%: {found:.0f} of "
            f"{planted:.0f}, pointed into: {hits:.0f}, hcc_009's liver at rank {real_rank:.0f}"
        )


if __name__ == "__main__":
    main()
