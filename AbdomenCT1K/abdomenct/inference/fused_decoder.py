"""A U-Net's decoder rewritten to give the same logits with less arithmetic and memory.

A stage upsamples by a transposed convolution, joins the skip connection and convolves. Both steps are linear, so they
are one transposed convolution of the coarse features plus one convolution of the skip. That has 8 taps a voxel in place
of 27, and the joined features, the network's largest array, are never made.
"""

import copy
import itertools
from typing import Any

import torch

_FUSED_STAGES = 3  # The finest. Coarser ones have few voxels, and their fused weights would be large.


def fuse_decoder(network: Any) -> None:
    """Works in place. A decoder of residual blocks stays as it is."""
    if type(network.decoder).__name__ == "UNetDecoder":
        network.decoder = _FusedDecoder(network.decoder)


class _FusedDecoder(torch.nn.Module):
    def __init__(self, decoder: Any) -> None:
        super().__init__()
        self.head = decoder.seg_layers[-1]
        self.joins, self.stages = torch.nn.ModuleList(), torch.nn.ModuleList()
        for index, (upsample, stage) in enumerate(zip(decoder.transpconvs, decoder.stages, strict=True)):
            convolve, *rest = (layer for block in stage.convs for layer in block.all_modules)
            fused = index >= len(decoder.stages) - _FUSED_STAGES
            self.joins.append((_FusedJoin if fused else _Join)(upsample, convolve))
            self.stages.append(torch.nn.Sequential(*rest))

    def forward(self, skips: list[torch.Tensor]) -> Any:
        features = skips[-1]
        for join, stage, skip in zip(self.joins, self.stages, skips[-2::-1], strict=True):
            features = stage(join(features, skip))
        return self.head(features)


class _Join(torch.nn.Module):
    def __init__(self, upsample: Any, convolve: Any) -> None:
        super().__init__()
        self.upsample, self.convolve = upsample, convolve

    def forward(self, coarse: torch.Tensor, skip: torch.Tensor) -> Any:
        return self.convolve(torch.cat((self.upsample(coarse), skip), 1))


class _FusedJoin(torch.nn.Module):
    def __init__(self, upsample: Any, convolve: Any) -> None:
        super().__init__()
        count, stride, kernel = upsample.out_channels, upsample.stride, convolve.kernel_size
        self.from_skip = copy.deepcopy(convolve)
        self.from_skip.weight = torch.nn.Parameter(convolve.weight[:, count:].clone(), requires_grad=False)
        # The bias becomes the weights of a channel of ones, since the convolution's padding must cut it off too.
        bias = torch.zeros(count) if upsample.bias is None else upsample.bias
        spread = torch.cat((upsample.weight, bias.reshape(1, count, *[1] * len(stride)).expand(1, count, *stride)))
        size = [step + width - 1 for step, width in zip(stride, kernel, strict=True)]
        weight = torch.zeros(len(spread), convolve.out_channels, *size)
        for tap in itertools.product(*map(range, kernel)):
            place = [slice(end - at - step, end - at) for end, at, step in zip(size, tap, stride, strict=True)]
            weight[:, :, *place] += torch.einsum("im...,om->io...", spread, convolve.weight[:, :count, *tap])
        self.from_coarse = type(upsample)(*weight.shape[:2], size, stride, convolve.padding, bias=False)
        self.from_coarse.weight = torch.nn.Parameter(weight, requires_grad=False)

    def forward(self, coarse: torch.Tensor, skip: torch.Tensor) -> Any:
        return self.from_coarse(torch.cat((coarse, torch.ones_like(coarse[:, :1])), 1)) + self.from_skip(skip)
