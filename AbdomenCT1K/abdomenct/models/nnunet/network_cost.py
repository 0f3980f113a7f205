"""How much arithmetic a network takes, from its plans alone."""

import math
from typing import Any

import numpy as np

from abdomenct.models.nnunet.unet import architecture_of


def multiply_adds(configuration: dict[str, Any]) -> int:
    """Of the convolutions, for one patch."""
    _, settings = architecture_of(configuration)
    stage_count, shape = settings["n_stages"], np.array(configuration["patch_size"])

    def by_stage(name: str, count: int = stage_count) -> list[Any]:
        value = settings[name]
        return [value] * count if isinstance(value, int) else list(value)

    is_residual = "n_blocks_per_stage" in settings
    encoder = by_stage("n_blocks_per_stage" if is_residual else "n_conv_per_stage")
    decoder = by_stage("n_conv_per_stage_decoder", stage_count - 1)[::-1]
    total, inputs = 0, 1
    for stage, width in enumerate(by_stage("features_per_stage")):
        shape = shape // by_stage("strides")[stage]
        kernel = math.prod(np.broadcast_to(by_stage("kernel_sizes")[stage], len(shape)).tolist())
        channels = inputs + width * (encoder[stage] * (2 if is_residual else 1) - 1)
        channels += width if is_residual and stage == 0 else 0  # The stem.
        if stage < len(decoder):  # Its first convolution takes the skip connection too.
            channels += width * (decoder[stage] + 1)
        total += math.prod(shape.tolist()) * kernel * channels * width
        inputs = width
    return total
