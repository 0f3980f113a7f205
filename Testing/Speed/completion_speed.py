"""Measures completion beside Slicer's Fill between slices, and its CRF beside pydensecrf. Run it on idle cores (Linux).

Times are CPU seconds, and the least of several runs where a run is short.
"""

import argparse
import itertools
import multiprocessing
import os
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

os.environ["ITK_GLOBAL_DEFAULT_THREADER"] = "Platform"
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS"):
    os.environ[variable] = "1"  # Threads that wait would count as CPU time.
sys.path.insert(0, str(Path(__file__).parents[1]))

import numpy as np  # noqa: E402
from measuring import row, table  # noqa: E402

from abdomenct.core.files import read_labels  # noqa: E402
from abdomenct.core.progress import NO_LISTENER  # noqa: E402
from abdomenct.correction.completion.completer import Completer  # noqa: E402
from abdomenct.correction.completion.crf import paper_settings, whole_scan_crf  # noqa: E402
from abdomenct.correction.paper_crf import paper_crf  # noqa: E402
from support import completion as support  # noqa: E402
from support.completion import SCHEME, completed, only, organs_in, read_case, scores, thinned  # noqa: E402

CASES = (("ircad_17", "people"), ("kits_00000", "people"), ("hcc_011", "model"))
RATES = (0.05, 0.15, 0.30)
SLICE_COUNTS = (5, 8, 12, 20)
LONG_RUN_S = 2


def timed(work, prepare=tuple):
    """The result and the seconds of ``work(*prepare())``."""
    seconds = []
    while len(seconds) < 3 and sum(seconds) < LONG_RUN_S:
        arguments, started = prepare(), time.process_time()
        result = work(*arguments)
        seconds.append(time.process_time() - started)
    return result, min(seconds)


def pair(reference, prediction):
    return "{:.3f} / {:.3f}".format(*scores(reference, prediction).mean(axis=1))


def each_rate(data):
    for case, labelled_by in CASES:
        scan, reference = read_case(data, case, labelled_by)
        for rate in RATES:
            yield (case, f"{rate:.0%}"), scan, reference, rate


def measure_accuracy(data):
    table("DSC / NSD", "Scan", "Drawn", "Fill between slices", "`--crf none`", "Completion", "Shortfall")
    for names, scan, reference, rate in each_rate(data):
        filled, ours = support.fill_between_slices(thinned(reference, rate)[0]), completed(scan, reference, rate)
        shortfall = (1 - scores(reference, ours)[1].mean()) / (1 - scores(reference, filled)[1].mean())
        results = (filled, completed(scan, reference, rate, crf=False), ours)
        row(*names, *(pair(reference, result) for result in results), f"{shortfall:.0%}")


def measure_speed(data):
    table("CPU seconds", "Scan", "Drawn", "Fill between slices", "Completion", "Again, one more slice")
    for names, scan, reference, rate in each_rate(data):
        peer_s, first_s, again_s = speeds(scan, reference, rate)
        row(*names, f"{peer_s:.2f}", *(f"{it:.2f} ({it / peer_s:.0%})" for it in (first_s, again_s)))


def speeds(scan, reference, rate):
    sparse, drawn = thinned(reference, rate)
    # The extra slice is drawn for every organ, where the first organ is most in doubt.
    axis, index = Completer(scan, SCHEME).suggest_slice(next(iter(drawn)), sparse, drawn)
    more = {name: {axis: [*by_axis[axis], index]} for name, by_axis in drawn.items()}

    def used_completer():
        completer = Completer(scan, SCHEME)
        completer.complete(sparse, drawn)
        return [completer]

    return (
        timed(lambda: support.fill_between_slices(sparse))[1],
        timed(lambda: Completer(scan, SCHEME).complete(sparse, drawn))[1],
        timed(lambda completer: completer.complete(reference, more), used_completer)[1],
    )


def starter_probabilities(scan):
    from abdomenct.correction.model_probabilities import model_probabilities
    from abdomenct.inference.loading import open_predictor

    return model_probabilities(open_predictor("starter", None, "cpu", None, NO_LISTENER), scan)


def measure_drafts(data):
    headings = ("Scan", "Draft", "As it is", "Refined alone", *(f"With {rate:.0%}" for rate in RATES), "Least gain")
    table("DSC / NSD; the gain is an organ's DSC less that of the draft or of no draft, whichever is higher", *headings)
    for case, labelled_by in CASES:
        scan, reference = read_case(data, case, labelled_by)
        drafts = {"rough": starter_probabilities(scan).labels}
        if labelled_by == "people":
            drafts["good"] = read_labels(data / f"full/{case}_model.nii.gz", SCHEME)
        without = [scores(reference, completed(scan, reference, rate))[0] for rate in RATES]
        for name, whole_draft in drafts.items():
            draft = only(whole_draft, organs_in(reference))
            results = [completed(scan, reference, rate, draft) for rate in RATES]
            gains = [scores(reference, it)[0] for it in results] - np.maximum(without, scores(reference, draft)[0])
            alone = Completer(scan, SCHEME).complete(draft, {}, draft)
            row(case, name, *(pair(reference, it) for it in (draft, alone, *results)), f"{gains.min():+.4f}")


def measure_corrections(data):
    headings = ("Error", "Slices", "Errors", "Most changed over 20 mm away", "Repaired", "Between the slices", "Spoilt")
    table("Shares of an error's voxels: the mean, and the worst in brackets", *headings)
    random, results = np.random.default_rng(0), {}
    for case, labelled_by in CASES:
        scan, reference = read_case(data, case, labelled_by)
        for organ, kind, count in itertools.product(organs_in(reference), ("missed", "spilled"), (1, 2, 3, 4)):
            radius_mm = random.uniform(10, 40 if organ.name == "liver" else 25)
            draft, error = support.cut_error(reference, organ, kind, radius_mm, random)
            measured = support.correct_error(
                Completer(scan, SCHEME), reference, draft, error, organ, random.integers(3), count
            )
            results.setdefault((kind, str(count)), []).append(measured)
    for names, measured in results.items():
        far_ml, repaired, between, spoilt = np.transpose(measured)
        shares = ((repaired, repaired.min()), (between, between.min()), (spoilt, spoilt.max()))
        cells = ("" if np.isnan(worst) else f"{share.mean():.0%} ({worst:.0%})" for share, worst in shares)
        row(*names, str(len(measured)), f"{far_ml.max():.2f} ml", *cells)


def measure_suggestions(data):
    table("NSD, evenly spaced → suggested", "Scan", "Organ", *(f"{count} slices" for count in SLICE_COUNTS))
    for case, labelled_by in CASES:
        scan, whole = read_case(data, case, labelled_by)
        for organ in organs_in(whole):
            reference, completer, cells = only(whole, [organ]), Completer(scan, SCHEME), []
            held = np.flatnonzero(reference.voxels_kji.any(axis=(1, 2)))
            # Even spacing is told where the organ starts and ends. Suggestions start from three such slices.
            even = [held[((np.arange(count) + 0.5) * len(held) / count).astype(int)] for count in (3, *SLICE_COUNTS)]
            suggested = even[0].tolist()
            for indices in even[1:]:
                while len(suggested) < len(indices) and (
                    found := completer.suggest_slice(organ.name, reference, {organ.name: {"k": suggested}})
                ):
                    suggested.append(found[1])
                results = (completer.complete(reference, {organ.name: {"k": it}}) for it in (indices, suggested))
                cells.append(" → ".join(f"{scores(reference, result)[1, 0]:.3f}" for result in results))
            row(case, organ.name, *cells)


def run_crf(name, scan, probabilities):
    started = time.process_time()
    if name == "pydensecrf":
        labels = paper_crf(scan, probabilities)
    else:
        labels = whole_scan_crf(scan, probabilities, paper_settings(scan.spacing_kji_mm))
    return labels, time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def in_new_process(function, *arguments):
    """From a small server process, because a child inherits its parent's peak memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(function, *arguments).result()


def measure_crf(data):
    headings = ("Scan", "pydensecrf", "`--crf paper-fast`", "Least DSC between them", "Least DSC with no CRF")
    table("The paper's settings on the starter's probabilities; memory is the whole process's peak", *headings)
    for case, labelled_by in CASES:
        scan, _ = read_case(data, case, labelled_by)
        probabilities = in_new_process(starter_probabilities, scan)
        theirs, their_s, their_gb = in_new_process(run_crf, "pydensecrf", scan, probabilities)
        ours, our_s, our_gb = in_new_process(run_crf, "ours", scan, probabilities)
        row(
            case,
            f"{their_s:.0f} s, {their_gb:.1f} GB",
            f"{our_s:.1f} s (1/{their_s / our_s:.0f}), {our_gb:.2f} GB (1/{their_gb / our_gb:.1f})",
            *(f"{scores(theirs, it)[0].min():.4f}" for it in (ours, probabilities.labels)),
        )


def main():
    # The CRF comes first, so that its server starts before this process has grown.
    parts = {
        "crf": measure_crf,
        "accuracy": measure_accuracy,
        "speed": measure_speed,
        "drafts": measure_drafts,
        "corrections": measure_corrections,
        "suggestions": measure_suggestions,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of test data")
    parser.add_argument("--only", choices=parts, action="append", help="crf needs 9 GB of memory")
    arguments = parser.parse_args()
    for name, measure in parts.items():
        if name in (arguments.only or parts):
            measure(arguments.data)


if __name__ == "__main__":
    main()
