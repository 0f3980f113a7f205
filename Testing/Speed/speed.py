"""Measures each job beside its peer, and prints the tables of docs/performance.md. Run it on idle cores (Linux).

The networks are TotalSegmentator's, with random weights. A "replayed" run computes every tile and then goes on with
the scan's reference labels as the answer, so that it also does the work that follows from finding organs.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from functools import cached_property
from itertools import cycle, islice, product
from pathlib import Path

from measuring import measure, row, table

HERE = Path(__file__).resolve().parent
FOLDER_CASES = ("hcc_011", "ircad_17", "kits_00000")
FOLDER_SIZES = (3, 12)  # The start and the last scan's writing overlap nothing, which weighs on a short folder.
OUR_HEADINGS = ("Time", "CPU time", "Peak memory", "Tiles")


class Bench:
    def __init__(self, data, scratch, tiny, student):
        self.data, self.scratch, self.tiny, self.student = data, scratch, tiny, student
        self.scan, self.reference = self.case("hcc_011")

    def case(self, name):
        if self.tiny:
            name = name.replace("ircad_17", "hcc_015")
            return self.data / f"cohort/images/{name}_0000.nii.gz", self.data / f"cohort/labels/{name}.nii.gz"
        return self.data / f"full/{name}_ct.nii.gz", self.data / f"full/{name}_model.nii.gz"

    @cached_property
    def model(self):
        """Its folder. It is installed as the default model."""
        return child("make_model", self.data, self.scratch, self.tiny).last_line

    def install_model(self):
        return self.model

    def command(self, device, choice):
        arguments = (*choice, "--device", device, "--overwrite", "--progress", "none")
        return measure("-m", "abdomenct", "segment", self.scan, "-o", self.scratch / "ours.nii.gz", *arguments)

    def replayed(self, scans, references, device="cpu", locator="", skips_model="", **variables):
        run = child("replay", scans, references, self.scratch / "replayed", device, locator, skips_model, **variables)
        return run, json.loads(run.last_line)


def child(*arguments, **variables):
    return measure(HERE / "segment_runs.py", *arguments, **variables)


def cost(run, tiles=""):
    return f"{run.seconds:.1f} s", f"{run.cpu_seconds:.1f} s", f"{run.peak_gb:.2f} GB", tiles


def segment(bench, device="cpu"):
    model = bench.model
    ours = {"`abdomenct segment`, replayed": bench.replayed(bench.scan, bench.reference, device)}
    ours["With `--locator starter`, replayed"] = bench.replayed(bench.scan, bench.reference, device, "starter")
    if device == "cpu":
        run, facts = bench.replayed(bench.scan, bench.reference, ABDOMENCT_PRECISION="bfloat16")
        if facts["precision"] == "bfloat16":
            ours["Replayed, in bfloat16 by choice"] = run, facts
    ours["A distilled model"] = (bench.command(device, ("--model", bench.student)), {})
    stock, cropped = (
        child("nnunet", model, bench.scan, bench.scratch / "peer.nii.gz", device, *crop)
        for crop in ((), (bench.reference,))
    )
    table(
        f"Segmenting {bench.scan.name} on {device}",
        "",
        *OUR_HEADINGS,
        "The default locator's",
        "Times stock",
        "Times cropped",
    )
    peers = {"Stock nnU-Net": stock, "The cropped recipe": cropped}
    for name, (run, facts) in ({name: (it, json.loads(it.last_line)) for name, it in peers.items()} | ours).items():
        ratios = (f"{peer.seconds / run.seconds:.1f}" for peer in peers.values())
        row(name, *cost(run, facts.get("tiles", "")), facts.get("locator_tiles") or "", *ratios)


def segment_cuda(bench):
    segment(bench, "cuda")


def growth(bench):
    bench.install_model()
    child("make_long_scans", bench.data, bench.scratch, bench.tiny)
    table("A whole-body scan, and its abdomen alone; replayed with one thread", "", "Voxels", *OUR_HEADINGS[1:])
    for title, scan, reference in (
        ("Abdomen", "abdomen", "abdomen_labels"),
        ("Whole body", "body", "body_labels"),
        ("Whole body, no spleen", "body", "body_without_spleen"),
    ):
        run, facts = bench.replayed(
            *(bench.scratch / f"{name}.nii.gz" for name in (scan, reference)), OMP_NUM_THREADS="1"
        )
        row(title, facts["voxels"], *cost(run, facts["tiles"])[1:])


def outside(bench):
    """All but the model's tiles, which are not computed."""
    bench.install_model()
    child("make_long_scans", bench.data, bench.scratch, bench.tiny)
    body = bench.scratch / "body.nii.gz", bench.scratch / "body_labels.nii.gz"
    headings = "Voxels", "Locator", "Locating networks", "Outside the networks", "System time", "Peak memory"
    table("CPU seconds of one thread", *headings)
    for case, locator in product(((bench.scan, bench.reference), body), ("totalsegmentator-6mm", "starter")):
        run, facts = bench.replayed(*case, "cpu", locator, "skips the model", OMP_NUM_THREADS="1")
        networks_s = facts["networks_cpu_s"]
        times = (f"{seconds:.1f}" for seconds in (networks_s, run.cpu_seconds - networks_s, run.system_seconds))
        row(facts["voxels"], f"`{locator}`", *times, f"{run.peak_gb:.2f} GB")


def folder(bench):
    bench.install_model()
    table("A folder; replayed", "Scans", *OUR_HEADINGS, "A network is running")
    for count in FOLDER_SIZES:
        scans, references = bench.scratch / f"scans-{count}", bench.scratch / f"references-{count}"
        for index, parent in enumerate((scans, references)):
            parent.mkdir()
            for number, name in enumerate(islice(cycle(FOLDER_CASES), count)):
                (parent / f"{number:02}_{name}.nii.gz").symlink_to(bench.case(name)[index])
        run, facts = bench.replayed(scans, references)
        row(count, *cost(run, facts["tiles"]), f"{(facts['model_s'] + facts['locator_s']) / run.seconds:.0%}")


def limit(bench):
    table("GFLOP/s of all cores", "", "GFLOP a tile", "A tile", "Network", "The processor's limit", "Share of it")
    for precision in ("float32", "bfloat16"):
        facts = json.loads(child("tile", bench.model, ABDOMENCT_PRECISION=precision).last_line)
        if facts["precision"] == precision:
            rate, peak = facts["gflop"] / facts["tile_s"], peak_gflop_s(precision, bench.scratch / "peak")
            cells = (f"{facts['gflop']:.0f}", f"{facts['tile_s']:.2f} s", f"{rate:.0f}", f"{peak:.0f}")
            row(precision, *cells, f"{rate / peak:.0%}")


def peak_gflop_s(precision, program):
    flags = ("-O2", "-march=native", "-ffp-contract=fast", f"-D{precision.upper()}")
    subprocess.run(["cc", *flags, HERE / "peak.c", "-o", program], check=True)

    def on_every_core():
        cores = [subprocess.Popen(program, stdout=subprocess.PIPE) for _ in os.sched_getaffinity(0)]
        return sum(float(core.communicate()[0]) for core in cores)

    return max(on_every_core() for _ in range(3))


def precision(bench):
    subprocess.run([sys.executable, HERE / "segment_runs.py", "precision", bench.data, str(bench.tiny)], check=True)


def locator(bench):
    arguments = bench.data, bench.student, str(bench.tiny)
    subprocess.run([sys.executable, HERE / "segment_runs.py", "locator", *arguments], check=True)


def script(name, *options):
    return lambda bench: subprocess.run([sys.executable, HERE / name, bench.data, *options], check=True)


JOBS = {
    "segment": segment,
    "locator": locator,
    "growth": growth,
    "outside": outside,
    "folder": folder,
    "limit": limit,
    "precision": precision,
    "training": script("training_speed.py"),
    "evaluate": script("evaluate_speed.py"),
    "scale": script("scale_speed.py"),
    "commands": script("command_speed.py"),
    "crf": script("completion_speed.py", "--only", "crf"),
    "completion": script("completion_speed.py", "--only", "speed"),
    "segment-cuda": segment_cuda,
}


def main():
    usual_data = os.environ.get("ABDOMENCT_TEST_DATA") or HERE.parents[2] / "shared/data"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"of {', '.join(JOBS)}; default: all but the last")
    parser.add_argument("--data", type=Path, default=usual_data, help="the folder of test data")
    parser.add_argument("--tiny", action="store_true", help="a small network and small scans, to try this script")
    parser.add_argument("--student", default="starter", help="a small model with real weights, such as a distilled one")
    arguments = parser.parse_args()
    if unknown := set(arguments.jobs) - set(JOBS):
        parser.error(f"there is no job {min(unknown)}; choose from {', '.join(JOBS)}")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["ABDOMENCT_HOME"] = f"{scratch}/home"
        os.environ.pop("ABDOMENCT_PRECISION", None)
        bench = Bench(arguments.data.resolve(), Path(scratch), arguments.tiny, arguments.student)
        for name, job in JOBS.items():
            if name in (arguments.jobs or list(JOBS)[:-1]):
                job(bench)


if __name__ == "__main__":
    main()
