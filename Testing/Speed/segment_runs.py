"""The processes that speed.py starts: ``segment_runs.py FUNCTION ARGUMENTS``.

Each function imports what it needs, because imports are part of the time and memory that are measured.
"""

import csv
import json
import os
import sys
import time
import warnings
from pathlib import Path

import numpy as np
from measuring import row, table

sys.path.insert(0, str(Path(__file__).parents[1]))

LOCATOR_CLASSES = 118
CROP_MARGIN_MM, CROPPED_STEP = 20, 0.8
LONG_SHAPE_KJI, TINY_LONG_SHAPE_KJI = (1500, 512, 512), (200, 96, 96)


def make_model(data, parent, tiny):
    import abdomenct
    from support.nnunet_models import TOTALSEGMENTATOR_TRAINING, write_model, write_totalsegmentator_291

    if tiny == "True":
        source = Path(data, "nnunet/totalsegmentator_291")
        plans, dataset = (json.loads((source / name).read_text()) for name in ("plans.json", "dataset.json"))
        plans["configurations"]["3d_fullres"] |= {
            "spacing": [3.0] * 3,
            "patch_size": [64] * 3,
            "UNet_base_num_features": 2,
        }
        folder = write_model(Path(parent, plans["dataset_name"], TOTALSEGMENTATOR_TRAINING), plans, dataset, (0,), 100)
    else:
        folder = write_totalsegmentator_291(Path(parent), Path(data))
    abdomenct.add_model(folder)
    abdomenct.add_model(write_locator(folder, Path(parent)))
    print(folder)


def write_locator(model, parent):
    """The default locator's plans are not published apart from its weights.

    These are what nnU-Net plans for the default model's scans at 6 mm, where their median is 57 x 57 x 60 voxels.
    """
    from abdomenct.models.catalogue import CATALOGUE
    from support.nnunet_models import TOTALSEGMENTATOR_TRAINING, write_model

    plans, dataset = (json.loads((model / name).read_text()) for name in ("plans.json", "dataset.json"))
    plans["dataset_name"] = CATALOGUE["totalsegmentator-6mm"].dataset
    configuration = plans["configurations"]["3d_fullres"]
    configuration |= {"spacing": [6.0] * 3, "patch_size": [64] * 3, "num_pool_per_axis": [4] * 3}
    for field in ("n_conv_per_stage_encoder", "n_conv_per_stage_decoder", "pool_op_kernel_sizes", "conv_kernel_sizes"):
        configuration[field].pop()
    dataset["labels"] |= {f"class_{value}": value for value in range(len(dataset["labels"]), LOCATOR_CLASSES)}
    return write_model(parent / plans["dataset_name"] / TOTALSEGMENTATOR_TRAINING, plans, dataset, (0,), 100)


def default_predictor():
    from abdomenct.core.progress import NO_LISTENER
    from abdomenct.inference.loading import open_predictor

    return open_predictor("totalsegmentator", "starter", "cpu", None, NO_LISTENER)


def make_long_scans(data, folder, tiny):
    """A real whole-body scan, resampled to thin slices, with the starter model's labels."""
    import abdomenct
    from abdomenct.core.files import write_volume
    from abdomenct.core.resampling import axis_weights, bounding_box, resample, source_box, whole_box

    source = Path(data, "cohort/images/tcga_de_a4ma_0000.nii.gz")
    [result] = abdomenct.segment(source, Path(folder, "starter.nii.gz"), "starter", "starter", "cpu", overwrite=True)
    scan, labels = abdomenct.read_scan(source), abdomenct.read_labels(result.output, abdomenct.load_scheme())
    shape = TINY_LONG_SHAPE_KJI if tiny == "True" else LONG_SHAPE_KJI
    sizes = list(zip(scan.voxels_kji.shape, shape, strict=True))
    weights, box = [axis_weights(*pair, order=1) for pair in sizes], whole_box(shape)
    body = resample(scan.voxels_kji[source_box(weights, box)], weights, box).astype(np.int16)
    organs = labels.voxels_kji[np.ix_(*((2 * np.arange(new) + 1) * old // (2 * new) for old, new in sizes))]
    ijk_to_ras = scan.ijk_to_ras @ np.diag([*(old / new for old, new in sizes[::-1]), 1])
    span, margin = bounding_box(organs)[0], shape[0] // 50
    abdomen = slice(max(0, span.start - margin), span.stop + margin)
    volumes = {"body": body, "body_labels": organs, "body_without_spleen": organs * (organs != 3)}
    for name, voxels_kji in (volumes | {"abdomen": body[abdomen], "abdomen_labels": organs[abdomen]}).items():
        write_volume(Path(folder, f"{name}.nii.gz"), abdomenct.Volume(voxels_kji, ijk_to_ras))


def replay(scans, references, output, device, locator="", skips_model=""):
    """``abdomenct.segment``, with the reference labels in place of each answer of a network with random weights."""
    import abdomenct
    from abdomenct.inference.predictor import Predictor
    from abdomenct.inference.sliding_window import SlidingWindowAccumulator

    facts = {"tiles": 0, "locator_tiles": 0, "model_s": 0.0, "locator_s": 0.0, "networks_cpu_s": 0.0}
    waiting = sorted(Path(references).iterdir()) if Path(references).is_dir() else [Path(references)]
    answers, locating = {}, []
    real_logits, real_locate, real_run = SlidingWindowAccumulator._logits, Predictor.locate, Predictor.run_network

    def run_network(*arguments, **options):
        answers.clear()
        answers["reference"] = reference = abdomenct.read_labels(waiting.pop(0), abdomenct.load_scheme())
        facts["voxels"] = "\N{MULTIPLICATION SIGN}".join(map(str, reference.voxels_kji.shape[::-1]))
        try:
            return real_run(*arguments, **options)
        finally:
            answers.clear()

    def locate(predictor, scan, progress):
        locating.append(predictor.model.name)
        try:
            return real_locate(predictor, scan, progress)
        finally:
            locating.clear()

    def logits(windows, tile, intensities):
        started_s, started_cpu_s = time.perf_counter(), time.process_time()
        is_skipped = skips_model and not locating
        computed = np.empty(len(windows._sums)) if is_skipped else real_logits(windows, tile, intensities)
        facts["locator_s" if locating else "model_s"] += time.perf_counter() - started_s
        facts["networks_cpu_s"] += time.process_time() - started_cpu_s
        if locating == ["starter"]:  # Its weights are real.
            return computed
        grid = windows.grid
        if grid not in answers:
            answers[grid] = grid._nearest(grid._view(answers["reference"]), [np.arange(size) for size in grid.shape])
        facts["locator_tiles" if locating else "tiles"] += 1
        facts["precision"] = getattr(windows._network, "precision", "float16")
        return windows.memory.floats(answers[grid][tile] == np.arange(len(computed)).reshape(-1, 1, 1, 1))

    SlidingWindowAccumulator._logits, Predictor.locate, Predictor.run_network = logits, locate, run_network
    results = abdomenct.segment(scans, output, locator=locator or None, device=device, overwrite=True)
    if not all(result.status == "segmented" and result.volumes_ml["kidney"] for result in results):
        sys.exit(f"The replay went wrong: {results}")
    print(json.dumps(facts))


def nnunet(model, scan, output, device, organs=None):
    """nnU-Net's reader, predictor and writer, without mirroring. The cropped recipe is told where the organs are."""
    warnings.simplefilter("ignore")  # nnU-Net announces that it converts old plans.
    import torch
    from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor

    predictor = nnUNetPredictor(
        tile_step_size=CROPPED_STEP if organs else 0.5,
        use_mirroring=False,
        perform_everything_on_device=device == "cuda",
        device=torch.device(device),
        allow_tqdm=False,
    )
    predictor.initialize_from_trained_model_folder(model, ["0"])
    tiles = []
    predictor.network.register_forward_pre_hook(lambda *_: tiles.append(None))
    files = predictor.plans_manager.image_reader_writer_class()
    image, properties = files.read_images([scan])
    box = (slice(None),) * 3
    if organs:
        places, margins = (
            np.nonzero(files.read_seg(organs)[0][0]),
            np.ceil(CROP_MARGIN_MM / np.array(properties["spacing"])),
        )
        box = tuple(
            slice(max(0, it.min() - int(by)), it.max() + 1 + int(by)) for it, by in zip(places, margins, strict=True)
        )
    labels = np.zeros(image.shape[1:], np.uint8)
    labels[box] = predictor.predict_single_npy_array(image[:, *box], properties)
    files.write_seg(labels, output, properties)
    print(json.dumps({"tiles": len(tiles)}))


def tile(_model):
    predictor, times_s = default_predictor(), []
    network = predictor.load()
    intensities = np.random.default_rng(0).normal(size=predictor.model.plans.patch).astype(np.float32)
    for _ in range(3):
        started = time.perf_counter()
        network(intensities)
        times_s.append(time.perf_counter() - started)
    print(json.dumps({"gflop": network.flop_per_tile / 1e9, "tile_s": min(times_s), "precision": network.precision}))


def precision(data, tiny):
    """What bfloat16 does to a network with real weights."""
    import abdomenct
    from abdomenct.inference.predictor import Predictor
    from abdomenct.models.loading import load_model
    from support.volumes import organ_dscs

    with Path(data, "cohort/cases.csv").open() as cases:
        names = [case["case"] for case in csv.DictReader(cases) if case["split"] == "test"]
    table("The starter model in bfloat16", "Scan", "Least DSC against float32", "Largest change in DSC")
    for name in names[: 1 if tiny == "True" else None]:
        scan, results = abdomenct.read_scan(Path(data, f"cohort/images/{name}_0000.nii.gz")), []
        reference = abdomenct.read_labels(Path(data, f"cohort/labels/{name}.nii.gz"), abdomenct.load_scheme())
        for chosen in ("float32", "bfloat16"):
            os.environ["ABDOMENCT_PRECISION"] = chosen
            predictor = Predictor(load_model("starter"), "cpu")
            if predictor.load().precision != chosen:
                print("This processor has no bfloat16.")
                return
            results.append(predictor.predict(scan).voxels_kji)
        change = np.subtract(*(organ_dscs(labels, reference.voxels_kji) for labels in results))
        row(name, f"{min(organ_dscs(*results)):.4f}", f"{np.abs(change).max():.4f}")


def locator(data, model, tiny):
    """What a locator's few tiles cost a network with real weights, on scans that the starter model has never seen."""
    import abdomenct
    from abdomenct.core import thickness
    from abdomenct.inference import locator as placing
    from abdomenct.inference.predictor import Predictor
    from abdomenct.inference.sliding_window import NNUNET_SIGMA
    from abdomenct.models.loading import load_model
    from support.volumes import organ_dscs

    with Path(data, "cohort/cases.csv").open() as cases:
        named = [("cohort", case["case"]) for case in csv.DictReader(cases) if case["split"] == "test"]
    named += [("people", path.name.removesuffix(".nii.gz")) for path in sorted(Path(data, "people/labels").iterdir())]
    pairs = [(f"{group}/images/{name}_0000", f"{group}/labels/{name}") for group, name in named]
    pairs += [(f"full/{name}_ct", f"full/{name}_model") for name in ("hcc_011", "ircad_17")]
    whole, located = Predictor(load_model(model), "cpu"), Predictor(load_model(model), "cpu", load_model("starter"))
    ways = {
        "The whole scan": (whole, 0, NNUNET_SIGMA),
        "The fewest tiles": (located, 0, NNUNET_SIGMA),
        "With a locator": (located, thickness.THIN_MM, placing._SIGMA),
    }
    scores = {name: [] for name in ways}
    for scan_name, reference_name in pairs[: 1 if tiny == "True" else None]:
        scan = abdomenct.read_scan(Path(data, f"{scan_name}.nii.gz"))
        reference = abdomenct.read_labels(Path(data, f"{reference_name}.nii.gz"), abdomenct.load_scheme())
        for name, (predictor, thickness.THIN_MM, placing._SIGMA) in ways.items():
            scores[name].append(organ_dscs(predictor.predict(scan).voxels_kji, reference.aligned_to(scan).voxels_kji))
    table(f"Mean DSC of {model}", "", "Liver", "Kidney", "Spleen", "Pancreas", "Its largest loss", "Its largest gain")
    for name, dscs in scores.items():
        gains = np.subtract(dscs, scores["The whole scan"])[:, -1]
        row(name, *(f"{dsc:.3f}" for dsc in (*np.mean(dscs, axis=0), max(0, -gains.min()), max(0, gains.max()))))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
