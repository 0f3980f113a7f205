"""Prints validation's verdicts on a real fine-tuning and on damaged models, against the starter's corrected drafts."""

import argparse
import functools
import shutil
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage

import abdomenct
from abdomenct.core.files import write_volume
from abdomenct.core.resampling import bounding_box
from abdomenct.models.store import model_folder
from abdomenct.training.validation_verdict import ScoredCase, judge_organ, score_organs

TRAINED = "people/btcv_0022", "more/hcc_048", "more/adrenal_052"
HELD_OUT = "people/btcv_0027", "people/btcv_0037", "cohort/hcc_011", "cohort/crlm_1006", "cohort/cptac_c3l_00189"
NOTICED_MM = 6  # The simulated reader corrects what lies this far from the other outline, and its surroundings.
SCHEME = abdomenct.load_scheme()


def corrected(draft, truth):
    labels_kji, spacing_mm = draft.voxels_kji.copy(), draft.spacing_kji_mm
    for organ in SCHEME.organs:
        if box := bounding_box((draft.voxels_kji == organ.value) | (truth.voxels_kji == organ.value)):
            drafted, true = (labels.voxels_kji[box] == organ.value for labels in (draft, truth))
            for own, other in ((drafted, true), (true, drafted)):
                if (noticed := own & (ndimage.distance_transform_edt(~other, spacing_mm) > NOTICED_MM)).any():
                    fixed = own & ~other & (ndimage.distance_transform_edt(~noticed, spacing_mm) <= 2 * NOTICED_MM)
                    labels_kji[box][fixed] = truth.voxels_kji[box][fixed]
    return draft.with_voxels(labels_kji)


def with_lower_pancreas_logit(model, folder):
    shutil.copytree(model, folder, dirs_exist_ok=True)
    checkpoint = torch.load(path := folder / "fold_all/checkpoint_final.pth", weights_only=True)
    for key, weights in checkpoint["network_weights"].items():
        if ".seg_layers." in key and key.endswith("bias"):
            weights[4] -= 3
    torch.save(checkpoint, path)
    return folder


def without_liver_dome(labels):
    """Takes the top 15% of the liver's volume."""
    upright = labels.reoriented("RAS")
    labels_kji = upright.voxels_kji.copy()
    dome_kji = labels_kji[int(np.quantile(np.nonzero(labels_kji == 1)[0], 0.85)) :]
    dome_kji[dome_kji == 1] = 0
    return upright.with_voxels(labels_kji).aligned_to(labels)


def show(title, references, new, old, is_draft):
    print(f"{title}\n  organ: verdict, DSC's difference, judged difference, each case's tolerant difference")
    scores = [
        [score_organs(reference, labels, SCHEME.organs) for labels in pair]
        for reference, *pair in zip(references, new, old, strict=True)
    ]
    for name in (organ.name for organ in SCHEME.organs):
        cases = [ScoredCase("", str(i), is_draft, ours[name], theirs[name]) for i, (ours, theirs) in enumerate(scores)]
        report, each = judge_organ(cases), np.round([100 * case.tolerant_difference for case in cases], 1)
        differences = f"{report.dsc.difference.text('+')}, {report.judged_difference.text('+')}"
        print(f"  {name}: {report.verdict}, {differences}, {each}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of test data")
    parser.add_argument("work", type=Path, help="a folder for the models and labels; what is there is used again")
    parser.add_argument("--epochs", type=int, default=1, help="of 50 batches")
    options = parser.parse_args()
    work = options.work

    @functools.cache
    def read(case):
        folder, name = options.data / Path(case).parent, Path(case).name
        scan = abdomenct.read_scan(folder / f"images/{name}_0000.nii.gz")
        return scan, abdomenct.read_labels(folder / f"labels/{name}.nii.gz", SCHEME).aligned_to(scan)

    def predicted(model, case):
        if not (path := work / f"by-{model.name}" / f"{case}.nii.gz").exists():
            abdomenct.write_labels(path, abdomenct.predict(read(case)[0], model=model), SCHEME)
        return abdomenct.read_labels(path, SCHEME).aligned_to(read(case)[0])

    starter, tuned = model_folder("starter"), work / "tuned"
    finished = {case: corrected(predicted(starter, case), read(case)[1]) for case in (*TRAINED, *HELD_OUT)}
    if not (work / "project").exists():
        for case in TRAINED:
            write_volume(work / "images" / f"{Path(case).name}.nii", read(case)[0])
            write_volume(work / "labels" / f"{Path(case).name}.nii", finished[case])
        abdomenct.init_project(work / "project", abdomenct.Source(work / "images", work / "labels"))
    if not (tuned / "abdomenct-model.json").exists():
        abdomenct.train(work / "project", tuned, epochs=options.epochs, device="cpu", start="starter")

    references = [finished[case] for case in HELD_OUT]
    old, new = ([predicted(model, case) for case in HELD_OUT] for model in (starter, tuned))
    show("Fine-tuned, against corrected drafts", references, new, old, True)
    show("Fine-tuned, against unedited drafts", old, new, old, True)
    show("Fine-tuned, against the independent labels", [read(case)[1] for case in HELD_OUT], new, old, False)
    show("One case lacks its liver's dome", references, [without_liver_dome(new[0]), *new[1:]], old, True)
    damaged = with_lower_pancreas_logit(tuned, work / "damaged")
    show("The pancreas's logit is lowered", references, [predicted(damaged, case) for case in HELD_OUT], old, True)


if __name__ == "__main__":
    main()
