import numpy as np
import pytest
import torch
from batchgeneratorsv2.transforms.spatial.spatial import SpatialTransform
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from scipy import ndimage

from abdomenct.training.nnunet.trainer import Trainer


@pytest.mark.parametrize(("patch", "flat"), [((20, 28, 24), False), ((6, 40, 40), True), ((48, 40), False)])
def test_turned_and_scaled_labels_are_nnunets_own(patch, flat):
    shape = [patch[0] if flat else patch[0] + 6, *(size + 6 for size in patch[1:])]
    field = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(6, *shape)), (0, *[2] * len(shape)))
    classes = torch.from_numpy(field.argmax(axis=0) - 1).short()[None]
    results = []
    for kind in (nnUNetTrainer, Trainer):
        chain = kind.get_training_transforms(patch, (-0.5, 0.5), None, None, flat)
        chain.transforms = chain.transforms[: 3 if flat else 1]
        (spatial,) = (it for it in chain.transforms if isinstance(it, SpatialTransform))
        spatial.p_rotation = spatial.p_scaling = 0.6
        assert (type(spatial) is SpatialTransform) == (kind is nnUNetTrainer)
        np.random.seed(1)  # noqa: NPY002
        torch.manual_seed(1)
        results.append(
            torch.cat([chain(image=classes.float(), segmentation=classes)["segmentation"] for _ in range(8)])
        )
    assert results[0].dtype == results[1].dtype
    assert (results[0] == results[1]).float().mean() > 0.9999
