"""Fine-tunes a model on two patients with people's labels and scores the third, each in turn, with default settings."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

import abdomenct

ORGANS = [organ.name for organ in abdomenct.load_scheme().organs]


def linked(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for file in files:
        (folder / file.name).unlink(missing_ok=True)
        (folder / file.name).symlink_to(file.resolve())
    return folder


def scores(model, scan, truth, work):
    """DSC and NSD, by organ."""
    [result] = abdomenct.segment(scan, Path(tempfile.mkdtemp(dir=work)), model)
    evaluation = abdomenct.evaluate(truth, result.output, work / "scores", report=False)
    return np.array([[evaluation.statistics(organ, metric).mean for organ in ORGANS] for metric in ("dsc", "nsd")])


def show(title, before, after):
    print(title)
    for metric, old, new in zip(("DSC", "NSD"), before, after, strict=True):
        organs = ", ".join(f"{organ} {a:.3f} to {b:.3f}" for organ, a, b in zip(ORGANS, old, new, strict=True))
        print(f"  {metric} {old.mean():.3f} to {new.mean():.3f}, {(new - old).mean():+.3f} ({organs})", flush=True)


def measure(people, fold, start, work):
    scans, labels = (sorted((people / folder).glob("*.nii.gz")) for folder in ("images", "labels"))
    scan, truth = scans.pop(fold), labels.pop(fold)
    if not (work / "project").exists():
        source = abdomenct.Source(linked(work / "images", scans), linked(work / "labels", labels))
        abdomenct.init_project(work / "project", source)
    started_s, started_cpu_s = time.perf_counter(), time.process_time()
    model = abdomenct.train(work / "project", work / "model", device="cpu", start=start)
    cpu_s = time.process_time() - started_cpu_s
    title = f"{truth.name}: {time.perf_counter() - started_s:.0f} seconds, {cpu_s:.0f} CPU-seconds"
    before, after = (scores(each, scan, truth, work) for each in (start, model))
    show(title, before, after)
    return before, after


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of test data")
    parser.add_argument("--from", dest="start", default="starter", help="the model")
    parser.add_argument("--fold", type=int, help="only this one, from 0, to run them side by side")
    parser.add_argument("--work", type=Path, help="a folder that keeps the models, and resumes a stopped training")
    options = parser.parse_args()
    people = options.data / "people"
    folds = range(len(list(people.glob("labels/*.nii.gz")))) if options.fold is None else [options.fold]
    with tempfile.TemporaryDirectory() as scratch:
        results = [measure(people, fold, options.start, (options.work or Path(scratch)) / str(fold)) for fold in folds]
    if len(results) > 1:
        show("Mean", *np.mean(results, axis=0))


if __name__ == "__main__":
    main()
