"""Does labelling cases in the order of ``case_order.py`` give a better model than labelling them at random?

Each repetition deals the patients anew into labelled ones, a pool and test patients. A network is trained on the first,
and drafts the pool. Copies of it are fine-tuned on the labelled scans and a few of the pool's, with one seed.
The order wins only if the 95% interval of its gain in test DSC over the random choices lies above zero.
"""

import argparse
import csv
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from case_order import drafted_case, in_order
from coarse_network import coarse, draft, new_network, trained
from scipy import stats

from abdomenct import Progress, Volume, load_scheme, read_labels, read_scan
from abdomenct.core.evaluation.metrics import dice
from abdomenct.inference.loading import open_predictor

SCHEME = load_scheme()
REPETITIONS = 15
LABELLED_PATIENTS, TEST_PATIENTS = 2, 6
CHOSEN_SCANS, RANDOM_CHOICES = 3, 2
TRAINING_BATCHES, FINE_TUNING_BATCHES = 200, 100


@dataclass(frozen=True, eq=False)
class Case:
    name: str
    patient: str
    scan: Volume
    labels: Volume


def labelled_cases(data):
    for folder in (data / "cohort", data / "more", data / "people"):
        patients = {}
        if (folder / "cases.csv").exists():
            with (folder / "cases.csv").open() as table:
                patients = {row["case"]: row["patient"] for row in csv.DictReader(table)}
        for path in sorted((folder / "labels").iterdir()):
            name = path.name.removesuffix(".nii.gz")
            scan = read_scan(folder / f"images/{name}_0000.nii.gz")
            yield Case(name, patients.get(name, name), scan, read_labels(path, SCHEME).aligned_to(scan))


def mean_dsc(case, labels):
    return np.mean(
        [dice(case.labels.voxels_kji == organ.value, labels.voxels_kji == organ.value) for organ in SCHEME.organs]
    )


def patients_dsc(network, cases):
    """Every patient counts once."""
    scores = {}
    for case in cases:
        scores.setdefault(case.patient, []).append(mean_dsc(case, draft(network, case.scan, ())[0]))
    return np.mean([np.mean(own) for own in scores.values()])


def ordered(pool, labelled, draft_scan):
    """The pool in order, and how the drafts' true errors correlate with coming early and with uncertainty alone."""
    drafted, errors = {}, {}
    for case in (*pool, *labelled):
        labels, uncertainty = draft_scan(case.scan)
        drafted[case.name] = drafted_case(case.name, case.patient, case.scan, labels, uncertainty, SCHEME.organs)
        errors[case.name] = 1 - mean_dsc(case, labels)
    order = in_order([drafted[case.name] for case in pool], [drafted[case.name] for case in labelled])
    correlations = [
        stats.spearmanr(values, [errors[case.name] for case in order]).statistic
        for values in (-np.arange(len(order)), [case.uncertainty for case in order])
    ]
    by_name = {case.name: case for case in pool}
    return [by_name[case.name] for case in order], correlations


def repetition(cases, seed):
    """Test DSC before fine-tuning, after the order's choice and after each random one; then both correlations."""
    random = np.random.default_rng(seed)
    patients = random.permutation(sorted({case.patient for case in cases}))
    labelled, tested, pool = (
        [case for case in cases if case.patient in group]
        for group in np.split(patients, [LABELLED_PATIENTS, LABELLED_PATIENTS + TEST_PATIENTS])
    )
    examples = [(case.scan, case.labels) for case in labelled]
    start = trained(new_network(len(SCHEME.organs) + 1, seed), examples, TRAINING_BATCHES, 1e-2, seed, 0.75)
    order, correlations = ordered(pool, labelled, lambda scan: draft(start, scan, SCHEME.organs))
    scores = [patients_dsc(start, tested)]
    for choice in (order, *(random.permutation(pool) for _ in range(RANDOM_CHOICES))):
        added = [(case.scan, case.labels) for case in choice[:CHOSEN_SCANS]]
        scores.append(patients_dsc(trained(start, examples + added, FINE_TUNING_BATCHES, 4e-3, seed), tested))
    print(seed, *np.round([*scores, *correlations], 4), *(case.name for case in order[:CHOSEN_SCANS]), flush=True)
    return [*scores, *correlations]


def interval(values):
    return stats.ttest_1samp(values, 0).confidence_interval()


def simulate(data):
    cases = [Case(case.name, case.patient, *coarse(case.scan, case.labels)) for case in labelled_cases(data)]
    print("Seed; DSC at the start, by the order and at random; the two rank correlations; the order's choice")
    results = np.array([repetition(cases, seed) for seed in range(REPETITIONS)])
    before, by_order, at_random = results[:, 0], results[:, 1], results[:, 2:-2].mean(axis=1)
    for name, values in {
        "DSC at the start": before,
        "DSC after a random choice": at_random,
        "DSC after the order's choice": by_order,
        "The order's gain over a random choice": by_order - at_random,
        "Rank correlation of the draft's error with the order": results[:, -2],
        "The same with uncertainty alone": results[:, -1],
    }.items():
        print(f"{name}: {values.mean():.3f} (95% interval {interval(values).low:.3f} to {interval(values).high:.3f})")
    verdict = "wins" if interval(by_order - at_random).low > 0 else "does not win"
    print(f"The order is ahead in {(by_order > at_random).sum()} of {REPETITIONS} repetitions, and {verdict}.")


def correlate(data, model):
    """With a real model's drafts, of the patients that did not train it."""
    predictor, cases = open_predictor(model, None, "cpu", SCHEME, Progress()), list(labelled_cases(data))
    seen = {case.patient for case in cases if case.scan.fingerprint() in predictor.model.record.training_scans}

    def draft_scan(scan):
        prediction = predictor.run_network(scan)
        return prediction.labels(), prediction.uncertainty()

    order, (with_order, with_uncertainty) = ordered(
        [case for case in cases if case.patient not in seen], [], draft_scan
    )
    print(f"The order of {len(order)} scans:", *(case.name for case in order))
    print(f"Rank correlation with the draft's error: {with_order:.2f}; of uncertainty alone: {with_uncertainty:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of test data")
    parser.add_argument("--model", help="train nothing, and give only the rank correlations for this model's drafts")
    arguments = parser.parse_args()
    if arguments.model:
        correlate(arguments.data, arguments.model)
    else:
        simulate(arguments.data)
