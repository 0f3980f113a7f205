"""A U-Net's layers as an OpenVINO graph, from one tile to the logits of the background and of each organ."""

import functools
import itertools
from typing import Any

import numpy as np

from abdomenct.core.volume import Array
from abdomenct.inference.openvino_runtime import openvino
from abdomenct.models.nnunet.folder import channel_runs
from abdomenct.models.nnunet.unet import Convolution, ResidualBlock, UNet

_OPS = openvino.opset13
_FUSED_STAGES = 3  # The finest. Coarser ones have few voxels, and their fused weights would be large.
_Node = Any


def unet_graph(unet: UNet, patch: tuple[int, ...], channel_groups: list[list[int]]) -> openvino.Model:
    def activated(features: _Node) -> _Node:
        return _OPS.prelu(features, _constant(np.array([unet.negative_slope])))

    features = tile = _OPS.parameter([1, 1, *patch], np.float32)
    skips = []
    for stage in unet.encoder:
        for block in stage:
            if isinstance(block, ResidualBlock):
                residual = _convolved(activated(_convolved(features, block.first)), block.second)
                features = activated(_OPS.add(residual, _shortcut(features, block)))
            else:
                features = activated(_convolved(features, block))
        skips.append(features)
    skips.pop()
    for upsampling, first, *rest in unet.decoder:
        join = _fused_join if len(skips) <= _FUSED_STAGES else _join
        features = activated(join(features, skips.pop(), upsampling, first))
        for convolution in rest:
            features = activated(_convolved(features, convolution))
    return openvino.Model([_merged(_convolved(features, unet.head), channel_groups)], [tile])


def _shortcut(features: _Node, block: ResidualBlock) -> _Node:
    if max(stride := block.first.stride) > 1:
        features = _OPS.avg_pool(features, stride, [0] * len(stride), [0] * len(stride), stride, True)
    return _convolved(features, block.projection) if block.projection else features


def _join(coarse: _Node, skip: _Node, upsampling: Convolution, convolution: Convolution) -> _Node:
    upsampled = _OPS.convolution_backprop_data(coarse, _constant(upsampling.weight), upsampling.stride)
    upsampled = _OPS.add(upsampled, _by_channel(upsampling.bias, upsampled))
    return _convolved(_OPS.concat([upsampled, skip], 1), convolution)


def _fused_join(coarse: _Node, skip: _Node, upsampling: Convolution, convolution: Convolution) -> _Node:
    """What ``_join`` gives, with less arithmetic and memory.

    Upsampling and convolving are both linear, so they are one transposed convolution of the coarse features plus one
    convolution of the skip. That has 8 taps a voxel in place of 27, and the joined features, the network's largest
    array, are never made.
    """
    count, stride, kernel = len(upsampling.bias), upsampling.stride, convolution.weight.shape[2:]
    # The bias becomes the weights of a channel of ones, since the convolution's padding must cut it off too.
    bias = np.broadcast_to(upsampling.bias.reshape(1, count, *[1] * len(stride)), (1, count, *stride))
    spread = np.moveaxis(np.concatenate((upsampling.weight, bias)), 1, -1).copy()
    size = [step + width - 1 for step, width in zip(stride, kernel, strict=True)]
    weight = np.zeros((len(spread), *size, len(convolution.bias)), np.float32)
    of_upsampled = np.moveaxis(convolution.weight[:, :count], (0, 1), (-2, -1))
    for tap in itertools.product(*map(range, kernel)):
        place = [slice(end - at - step, end - at) for end, at, step in zip(size, tap, stride, strict=True)]
        weight[:, *place] += np.tensordot(spread, of_upsampled[tap], (-1, 1))
    ones = _constant(np.ones((1, 1, *list(coarse.shape)[2:]), np.float32))
    padding = [width // 2 for width in kernel]
    from_coarse = _OPS.convolution_backprop_data(
        _OPS.concat([coarse, ones], 1), _constant(np.moveaxis(weight, -1, 1)), stride, None, padding, padding
    )
    from_skip = _convolved(skip, Convolution(convolution.weight[:, count:], convolution.bias, convolution.stride))
    return _normalised(_OPS.add(from_coarse, from_skip), convolution)


def _convolved(features: _Node, convolution: Convolution) -> _Node:
    weight, padding = _constant(convolution.weight), [width // 2 for width in convolution.weight.shape[2:]]
    features = _OPS.convolution(features, weight, convolution.stride, padding, padding, [1] * len(padding))
    return _normalised(_OPS.add(features, _by_channel(convolution.bias, features)), convolution)


def _normalised(features: _Node, convolution: Convolution) -> _Node:
    if not (norm := convolution.norm):
        return features
    features = _OPS.mvn(features, np.arange(2, len(features.shape)), True, norm.epsilon, "inside_sqrt")
    return _OPS.add(_OPS.multiply(features, _by_channel(norm.scale, features)), _by_channel(norm.shift, features))


def _merged(logits: _Node, channel_groups: list[list[int]]) -> _Node:
    """As ``OrganLogits`` merges them."""

    def largest(channels: list[int]) -> _Node:
        runs = [_OPS.slice(logits, [start], [stop], [1], [1]) for start, stop in channel_runs(channels)]
        return functools.reduce(_OPS.maximum, [_OPS.reduce_max(run, [1], True) for run in runs])

    zeros = np.zeros((1, 1, *list(logits.shape)[2:]), np.float32)
    return _OPS.concat([largest(group) if group else _constant(zeros) for group in channel_groups], 1)


def _by_channel(values: Array, features: _Node) -> _Node:
    return _constant(values.reshape(1, -1, *[1] * (len(features.shape) - 2)))


def _constant(values: Array) -> _Node:
    return _OPS.constant(np.ascontiguousarray(values, np.float32))
