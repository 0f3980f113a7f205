import numpy as np
import pytest
from nnunetv2.preprocessing.preprocessors.default_preprocessor import DefaultPreprocessor
from nnunetv2.training.dataloading.nnunet_dataset import nnUNetDatasetBlosc2
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

from abdomenct import Progress, Volume, read_labels, read_scan
from abdomenct.models.nnunet.workspace import Workspace
from abdomenct.training.nnunet.preparing import plan, preprocess
from abdomenct.training.presets import PRESETS
from support.screening import SCHEME
from support.volumes import save_with_nibabel


@pytest.mark.parametrize(
    ("spacing_mm", "orientation", "configuration"),
    [((2.3, 2.3, 2.5), "LPS", "3d_fullres"), ((0.9, 0.9, 5), "IPL", "3d_fullres"), ((1.7, 1.7, 5), "LAS", "2d")],
)
def test_a_preprocessed_case_is_nnunets_own_and_is_made_once(data, tmp_path, spacing_mm, orientation, configuration):
    whole = read_scan(data / "cohort/images/crlm_1006_0000.nii.gz").reoriented("RAS")
    volumes = whole, read_labels(data / "cohort/labels/crlm_1006.nii.gz", SCHEME).aligned_to(whole)
    k = int((volumes[1].voxels_kji == 4).sum(axis=(1, 2)).argmax())
    scan, labels = (
        Volume(volume.voxels_kji[k - 6 : k + 7, 40:121, 30:127], np.diag([*spacing_mm, 1])).reoriented(orientation)
        for volume in volumes
    )
    save_with_nibabel(tmp_path / "scan.nii.gz", scan, orientation)
    save_with_nibabel(tmp_path / "labels.nii.gz", labels, orientation)
    workspace, store, readers = Workspace(tmp_path / "work"), tmp_path / "store", [lambda: (scan, labels)]

    with workspace.active():
        plans, dataset = plan(workspace, readers, SCHEME, PRESETS["quick"], configuration, Progress())
    plans["configurations"][configuration]["spacing"] = [2.0] * (2 if configuration == "2d" else 3)
    (stored,) = preprocess(readers, SCHEME, plans, dataset, store, Progress())

    manager = PlansManager(plans)
    their_scan, their_labels, _ = DefaultPreprocessor(False).run_case(
        [str(tmp_path / "scan.nii.gz")],
        str(tmp_path / "labels.nii.gz"),
        manager,
        manager.get_configuration(configuration),
        dataset,
    )
    our_scan, our_labels, *_ = nnUNetDatasetBlosc2(str(store)).load_case(stored.identifier)
    assert np.quantile(np.abs(our_scan[:] - their_scan), 0.999) < 1e-3
    assert (our_labels[:] == their_labels).mean() > 0.999
    made = {path: path.stat().st_mtime_ns for path in store.iterdir()}
    assert preprocess(readers, SCHEME, plans, dataset, store, Progress()) == [stored]
    assert made == {path: path.stat().st_mtime_ns for path in store.iterdir()}
