"""Times commands on a usual input and on a much larger one, in CPU seconds of one thread.

    python Testing/Speed/scale_speed.py DATA [JOB ...] [--keep DIR]

Each figure is a whole process, its start included. ``--keep`` holds the inputs for another run.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

from measuring import measure, row, table

INPUTS = Path(__file__).with_name("scale_inputs.py")


class Bench:
    def __init__(self, data, folder):
        self.data, self.folder = data, folder

    def made(self, kind, size, *details):
        """The folder of one input. Another process makes it, since this one's memory would count as the command's."""
        folder = self.folder / "-".join([kind, str(size), *details])
        if not folder.exists():
            measure(INPUTS, kind, self.data, folder, size, *details)
        return folder

    def unused_project(self, *input_name):
        made = self.made(*input_name)
        shutil.rmtree(made / "copy", ignore_errors=True)
        return shutil.copytree(made / "project", made / "copy")

    @property
    def output(self):
        return self.folder / "output"

    def time(self, title, *arguments):
        shutil.rmtree(self.output, ignore_errors=True)
        run = measure("-m", "abdomenct", *arguments, "--progress", "none", OMP_NUM_THREADS="1")
        row(title, f"{run.cpu_seconds:.1f} s", f"{run.peak_gb:.2f} GB")
        return run


def refine(bench):
    for slices in (87, 900):
        case = bench.made("long_case", slices)
        inputs = case / "scan.nii.gz", "--draft", case / "draft.nii.gz", "-o", bench.output / "a.nii.gz"
        for title, command, *edit in (
            ("one slice drawn on a draft", "refine", "--labels", case / "drawn.nii.gz"),
            ("one slice edited in a copy of the draft", "refine", "--labels", case / "edited.nii.gz"),
            ("one click on a draft", "correct", "--points", case / "click.mrk.json"),
        ):
            bench.time(f"`{command}`, {title} of {slices}", command, *inputs, *edit)
        run = measure("-c", f"import abdomenct; abdomenct.read_scan({str(inputs[0])!r})", OMP_NUM_THREADS="1")
        row(f"Only starting and reading the scan of {slices}", f"{run.cpu_seconds:.1f} s", f"{run.peak_gb:.2f} GB")


def screen(bench):
    """Each run is the first on its project, which remembers its scans' checksums."""
    for scan in ("hcc_011", "ircad_17", "kits_00000"):
        seconds = {}
        for count in (1, 6):  # The report draws every label of up to six cases.
            title = f"`screen --checks-only` with its report, {count} of {scan}"
            project = bench.unused_project("project", count, scan)
            seconds[count] = bench.time(title, "screen", project, "-o", bench.output, "--checks-only").cpu_seconds
        row(f"Each further {scan}", f"{(seconds[6] - seconds[1]) / 5:.2f} s", "")


def inspect(bench):
    """The commands that look labels over, on a long scan and on many small ones."""
    for slices in (87, 900):
        case = bench.made("long_case", slices)
        bench.time(f"`places`, {slices} slices", "places", case / "scan.nii.gz", case / "draft.nii.gz")
    for kind, sizes, unit in (("long_project", (87, 900), "slices"), ("cohort_project", (15, 150), "small cases")):
        for size in sizes:
            for command, options in (
                ("project check", ()),
                ("project describe", ("-o", bench.output)),
                ("screen", ("-o", bench.output, "--checks-only")),
            ):
                bench.time(f"`{command}`, {size} {unit}", *command.split(), bench.unused_project(kind, size), *options)


def noise(bench):
    case = bench.made("noise", 87)
    bench.time("`evaluate`, a prediction of noise", "evaluate", case / "reference", case / "noise", "-o", bench.output)
    peer = measure(INPUTS.with_name("evaluate_peer.py"), case / "reference", case / "noise", bench.output)
    seconds, gap = map(float, peer.last_line.split())
    row(f"`surface-distance` on it, whose scores differ by {gap:.0e}", f"{seconds:.1f} s", f"{peer.peak_gb:.2f} GB")


def agreement(bench):
    for count in (3, 30):
        project = bench.unused_project("raters", count)
        bench.time(f"`project agreement`, 3 raters, {count} cases", "project", "agreement", project, "-o", bench.output)


def lesions(bench):
    for count in (10, 100):
        made = bench.made("lesions", count)
        inputs = made / "reference", made / "prediction", "--scheme", "abdomenct1k-tumours"
        bench.time(f"`evaluate`, 3 cases with {count} tumours each", "evaluate", *inputs, "-o", bench.output)


JOBS = {job.__name__: job for job in (screen, inspect, refine, noise, agreement, lesions)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"of {', '.join(JOBS)}")
    parser.add_argument("--keep", type=Path, metavar="DIR")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(arguments.data.resolve(), (arguments.keep or Path(scratch)).resolve())
        table("Usual and large inputs", "Work", "CPU time", "Peak memory")
        for name in arguments.jobs or JOBS:
            JOBS[name](bench)


if __name__ == "__main__":
    main()
