"""Prints what clicks achieve for a simulated user, beside a perfect brush, and how long a click takes."""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
from measuring import row, table

import abdomenct
from abdomenct.core.files import read_label_map
from abdomenct.correction.clicks.network import ClickNetwork
from abdomenct.correction.clicks.weights import BUILT_IN

sys.path.insert(0, str(Path(__file__).parents[1]))

from support.simulated_user import next_click, paint_ball
from support.volumes import dsc

PEOPLE = ("btcv_0022", "btcv_0027", "btcv_0037")
TEST_SPLIT = ("hcc_011", "crlm_1006", "cptac_c3l_00189")
UNDRAFTED = {"gallbladder": 4, "stomach": 7, "aorta": 8, "pancreas": 11, "spleen": 1}
# Real liver tumours of patients that the model never saw: scan, labels, and a ball (k, j, i; mm) round the tumour.
TUMOURS = (
    ("cohort/images/hcc_011_0000", "cohort/labels/hcc_011", (19, 63, 40), 14),
    ("cohort/images/crlm_1006_0000", "cohort/labels/crlm_1006", (15, 83, 43), 22),
    ("cohort/images/crlm_1006_0000", "cohort/labels/crlm_1006", (29, 96, 55), 25),
    ("full/ircad_17_ct", "full/ircad_17_people", (92, 172, 273), 28),
    ("full/ircad_17_ct", "full/ircad_17_people", (97, 188, 136), 24),
)
USERS = ("perfect brush", "clicks", "random clicks")
SCHEME = abdomenct.load_scheme()


def starters_draft(scan):
    return abdomenct.predict(scan, "starter", device="cpu").voxels_kji


class Bench:
    def __init__(self, data, weights):
        self.data, self.network = data, ClickNetwork(weights)
        self.rng = np.random.default_rng(0)
        self.steps = {user: [] for user in USERS}  # Each click's change in DSC.

    def scan(self, name):
        return abdomenct.read_scan(self.data / f"{name}.nii.gz")

    def labels(self, name, scan):
        return read_label_map(self.data / f"{name}.nii.gz").aligned_to(scan).voxels_kji

    def session(self, user, scan, start, truth, organ, clicks, within=None):
        """The DSC after 0 to ``clicks`` clicks, and the last mask. The user clicks only on errors ``within``."""
        corrector = abdomenct.Corrector(scan, scan.with_voxels(start), network=self.network)
        mask, spacing_mm = start == organ.value, scan.spacing_kji_mm
        scores = [dsc(mask, truth)]
        for _ in range(clicks):
            aim = truth if within is None else np.where(within, truth, mask)
            if click := next_click(mask, aim, spacing_mm, self.rng if user == "random clicks" else None):
                if user == "perfect brush":
                    paint_ball(mask, *click, spacing_mm)
                else:
                    change = corrector.click(organ.name, *click[:2])
                    mask[change.box_kji] = change.after_kji == organ.value
                self.steps[user].append(dsc(mask, truth) - scores[-1])
            scores.append(dsc(mask, truth))
        return scores, mask

    def curves(self, title, tasks, clicks):
        """Prints the mean DSC of each (organ, its cases). Returns it by user, as [task, clicks]."""
        shown = [count for count in (0, 1, 3, 5, 10) if count <= clicks]
        table(f"{title}: mean DSC after {' / '.join(map(str, shown))} clicks", "Organ", *USERS)
        means = {user: [] for user in USERS}
        for name, organ, cases in tasks:
            for user in USERS:
                means[user].append(np.mean([self.session(user, *case, organ, clicks)[0] for case in cases], axis=0))
            row(name, *(" ".join(f"{score:.3f}" for score in means[user][-1][shown]) for user in USERS))
        return {user: np.array(scores) for user, scores in means.items()}

    def drafts(self, title, pairs):
        cases = []
        for image, labels in pairs:
            scan = self.scan(image)
            cases.append((scan, starters_draft(scan), self.labels(labels, scan)))
        tasks = [
            (organ.name, organ, [(scan, draft, truth == organ.value) for scan, draft, truth in cases])
            for organ in SCHEME.organs
        ]
        means = self.curves(f"The starter's draft, {title}", tasks, 10)
        row("error removed", *(f"{np.mean(1 - (1 - m[:, -1]) / (1 - m[:, 0])):.1%}" for m in means.values()))
        self.harm()

    def harm(self):
        shares = (f"{np.mean(np.less(steps, -0.005)):.1%} of {len(steps)}" for steps in self.steps.values())
        row("clicks that lower the DSC by over 0.005", *shares)
        self.steps = {user: [] for user in USERS}


def people(bench):
    bench.drafts("people's labels", [(f"people/images/{name}_0000", f"people/labels/{name}") for name in PEOPLE])


def held_out(bench):
    pairs = [(f"cohort/images/{name}_0000", f"cohort/labels/{name}") for name in TEST_SPLIT]
    bench.drafts("the model-labelled test split", pairs)


def nothing(bench):
    scans = {name: bench.scan(f"people/images/{name}_0000") for name in PEOPLE}
    cases = [(scan, bench.labels(f"people/all_organs/{name}", scan)) for name, scan in scans.items()]
    tasks = [  # The model is not told the organ, so any name serves.
        (name, SCHEME.organs[0], [(scan, np.zeros_like(truth), truth == value) for scan, truth in cases])
        for name, value in UNDRAFTED.items()
    ]
    row("mean after 5", *(f"{means[:, 5].mean():.3f}" for means in bench.curves("From nothing", tasks, 5).values()))
    bench.harm()


def tumours(bench):
    liver, kidney = SCHEME.find("liver"), SCHEME.find("kidney")
    table("A tumour cut out of its organ: the share back after two clicks, and what is wrongly added", "Scan", *USERS)

    shares = {user: [] for user in USERS}

    def restore(name, scan, truth, tumour, organ):
        start, cells = (truth & ~tumour) * np.uint8(organ.value), []
        for user in USERS:
            _, mask = bench.session(user, scan, start, truth, organ, 2, within=tumour)
            shares[user].append(mask[tumour].mean())
            cells.append(f"{shares[user][-1]:.1%}, {np.count_nonzero(mask & ~truth) * scan.voxel_ml:.1f} ml")
        row(f"{Path(name).name}, {np.count_nonzero(tumour) * scan.voxel_ml:.0f} ml", *cells)

    for image, labels, centre, radius_mm in TUMOURS:
        scan = bench.scan(image)
        truth = bench.labels(labels, scan) == liver.value
        ball = np.zeros_like(truth)
        paint_ball(ball, centre, True, radius_mm, scan.spacing_kji_mm)
        restore(labels, scan, truth, ball & truth, liver)
    scan = bench.scan("full/kits_00000_ct")
    tumour = bench.labels("full/kits_00000_tumour_people", scan) > 0
    restore("kits_00000", scan, bench.labels("full/kits_00000_people", scan) > 0, tumour, kidney)
    row("median", *(f"{np.median(values):.1%}" for values in shares.values()))
    bench.curves("From nothing", [("kits_00000's tumour", kidney, [(scan, np.zeros(tumour.shape, "u1"), tumour)])], 3)


def speed(bench):
    scan = bench.scan("full/hcc_011_ct")
    draft, truth = starters_draft(scan), bench.labels("full/hcc_011_model", scan)
    # The same clicks each time: where the draft is most wrong, on every eighth slice.
    clicks = [
        (organ.name, (k, *click[0][1:]), click[1])
        for organ in SCHEME.organs
        for k in range(0, len(draft), 8)
        if (click := next_click(draft[k, None] == organ.value, truth[k, None] == organ.value, scan.spacing_kji_mm))
    ]
    table("Seconds for a click on hcc_011's draft", "Scan", "Clicks", "Median", "Longest", "Median of CPU time")
    for slices in (len(draft), 900):
        padding = ((0, slices - len(draft)), (0, 0), (0, 0))
        volumes = (abdomenct.Volume(np.pad(v, padding, "edge"), scan.ijk_to_ras) for v in (scan.voxels_kji, draft))
        corrector, times = abdomenct.Corrector(*volumes, network=bench.network), []
        for click in clicks:
            started = np.array([time.perf_counter(), time.process_time()])
            corrector.click(*click)
            times.append([time.perf_counter(), time.process_time()] - started)
            corrector.undo()
        wall_s, cpu_s = np.transpose(times)
        row(
            f"512x512x{slices}", len(clicks), *(f"{s:.2f}" for s in (np.median(wall_s), wall_s.max(), np.median(cpu_s)))
        )


def main():
    parts = {part.__name__: part for part in (people, held_out, nothing, tumours, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of test data")
    parser.add_argument(
        "--model", type=Path, default=BUILT_IN, help="a folder from train-clicks; default: the built-in one"
    )
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    for name in arguments.only:
        parts[name](Bench(arguments.data, arguments.model))


if __name__ == "__main__":
    main()
