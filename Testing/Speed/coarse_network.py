"""A U-Net at 6 mm that trains in seconds, for simulations that need dozens of trainings."""

import copy

import numpy as np
import torch
from dynamic_network_architectures.architectures.unet import PlainConvUNet
from scipy import ndimage
from torch.nn import functional

from abdomenct import Volume
from abdomenct.core.files.uncertainty import CERTAIN_LOG_ODDS, Uncertainty
from abdomenct.core.resampling import bounding_box, grown_box
from abdomenct.training.nnunet.muon import MuonAdamW

SPACING_MM = 6.0
_MARGINS_KJI_MM = np.array([30, 60, 60])
_PATCH = 24
_BATCH_SIZE = 3
_STRIDE = 8  # Of the deepest stage.
_WINDOW_HU, _MEAN_HU, _STD_HU = (-300, 400), 50, 120


def coarse(scan, labels):
    """Both at 6 mm and in RAS order, cut to the organs and their surroundings."""
    scan, labels = scan.reoriented("RAS"), labels.aligned_to(scan).reoriented("RAS")
    box = grown_box(bounding_box(labels.voxels_kji), _MARGINS_KJI_MM / scan.spacing_kji_mm, scan.voxels_kji.shape)
    zoom = scan.spacing_kji_mm / SPACING_MM
    hu = ndimage.gaussian_filter(scan.voxels_kji[box].clip(*_WINDOW_HU).astype(np.float32), 0.3 / zoom)
    grid = np.diag([SPACING_MM] * 3 + [1])
    return (
        Volume(ndimage.zoom(voxels, zoom, order=order, mode="nearest", grid_mode=True), grid)
        for voxels, order in ((hu, 1), (labels.voxels_kji[box], 0))
    )


def new_network(class_count, seed):
    torch.manual_seed(seed)
    network = PlainConvUNet(
        input_channels=1,
        n_stages=4,
        features_per_stage=[8, 16, 32, 32],
        conv_op=torch.nn.Conv3d,
        kernel_sizes=3,
        strides=[1, 2, 2, 2],
        n_conv_per_stage=[1, 2, 2, 1],
        num_classes=class_count,
        n_conv_per_stage_decoder=1,
        norm_op=torch.nn.BatchNorm3d,
        norm_op_kwargs={},
        nonlin=torch.nn.LeakyReLU,
        nonlin_kwargs={"inplace": True},
    )
    return network.to(memory_format=torch.channels_last_3d)


def trained(start, examples, batch_count, learning_rate, seed, frozen_after=0.0):
    """A copy of ``start`` that learned from (scan, labels) pairs. Batch norm is frozen after that share of the time."""
    network, random = copy.deepcopy(start), np.random.default_rng(seed)
    optimiser = MuonAdamW(network.parameters(), learning_rate, weight_decay=0.05)
    patches = _patches(examples, random)
    for done in range(batch_count):
        network.train(done < frozen_after * batch_count)
        for group in optimiser.param_groups:
            group["lr"] = learning_rate * min((done + 1) / 10, 1 - done / batch_count)
        hu, labels = (np.stack(parts) for parts in zip(*(next(patches) for _ in range(_BATCH_SIZE)), strict=True))
        optimiser.zero_grad()
        _loss(_logits(network, hu), torch.from_numpy(labels).long()).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 2)
        optimiser.step()
    return network.eval()


@torch.no_grad()
def draft(network, scan, organs):
    """Its labels and their uncertainty, as drafting gives them. An organ's value is its class."""
    shape = scan.voxels_kji.shape
    padded = np.pad(scan.voxels_kji, [(0, -size % _STRIDE) for size in shape], "edge")
    logits = _logits(network, padded[None])[0, :, *map(slice, shape)].numpy()
    log_odds = {}
    for organ in organs:
        lead = logits[organ.value] - np.delete(logits, organ.value, 0).max(axis=0)
        log_odds[organ.name] = scan.with_voxels(np.where(lead > -CERTAIN_LOG_ODDS, lead, -np.inf))
    return scan.with_voxels(logits.argmax(axis=0).astype(np.uint8)), Uncertainty(log_odds)


def _logits(network, hu):
    scans = (torch.from_numpy(hu).float()[:, None] - _MEAN_HU) / _STD_HU
    with torch.autocast("cpu", torch.bfloat16, enabled=bool(torch.cpu.get_capabilities().get("avx512_bf16"))):
        return network(scans).to(torch.float32, memory_format=torch.contiguous_format)


def _loss(logits, labels):
    """Cross-entropy and the batch's Dice loss, as nnU-Net's."""
    log_probabilities = logits.log_softmax(1)
    probabilities, truth = log_probabilities.exp(), torch.zeros_like(logits).scatter_(1, labels[:, None], 1)
    overlap, total = ((part.sum((0, 2, 3, 4))[1:]) for part in (probabilities * truth, probabilities + truth))
    return functional.nll_loss(log_probabilities, labels) - ((2 * overlap + 1) / (total + 1)).mean()


def _patches(examples, random):
    """From each example in turn. Two in three lie on an organ."""
    cases = []
    for scan, labels in examples:
        padding = [(0, max(0, _PATCH - size)) for size in scan.voxels_kji.shape]
        hu, classes = (np.pad(volume.voxels_kji, padding, "edge") for volume in (scan, labels))
        cases.append((hu, classes, [np.argwhere(classes == value) for value in np.unique(classes)[1:]]))
    while True:
        for hu, classes, organs_kji in cases:
            centre_kji = random.choice(organs_kji[random.integers(len(organs_kji))]) + random.integers(-8, 9, 3)
            if random.random() < 1 / 3:
                centre_kji = random.integers(hu.shape)
            corner_kji = np.clip(centre_kji - _PATCH // 2, 0, np.subtract(hu.shape, _PATCH))
            box = tuple(slice(start, start + _PATCH) for start in corner_kji)
            yield hu[box] * np.exp(random.normal(0, 0.12)) + random.normal(0, 12), classes[box]
