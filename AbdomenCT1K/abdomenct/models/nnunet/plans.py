"""How a model's plans prepare a scan. Read without nnU-Net, so that a converted model needs no torch."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from abdomenct.core.errors import AbdomenCTError, is_out_of_memory
from abdomenct.core.volume import Array

_ANISOTROPY_LIMIT = 3
_MAX_PATCH_VOXELS = 512**3  # Far more than any GPU trains on.


class UnsupportedPlansError(ValueError):
    """The message is a clause about the model."""


@contextmanager
def reading_plans(unsupported: str, malformed: str) -> Iterator[None]:
    """Turns errors into sentences that begin with one of these clauses. Python's own words would mean nothing."""
    try:
        yield
    except UnsupportedPlansError as error:
        raise AbdomenCTError(f"{unsupported}: {error}; choose another model.") from error
    except (AssertionError, AttributeError, LookupError, OverflowError, RuntimeError, TypeError, ValueError) as error:
        if is_out_of_memory(error):
            raise
        cause = f"{error} is missing" if isinstance(error, KeyError) else "a field is unknown or has a wrong value"
        raise AbdomenCTError(f"{malformed}: {cause}; copy the model again.") from error


@dataclass(frozen=True)
class Normalisation:
    low: float
    high: float
    offset: float
    scale: float


@dataclass(frozen=True)
class Interpolation:
    order: int
    thick_axis_order: int
    separate_thick_axis: bool | None  # None decides by the spacing.

    def orders(self, from_spacing_mm: Array, to_spacing_mm: Array) -> list[int]:
        """The spline order for each axis."""
        orders = [self.order] * 3
        for spacing_mm in (from_spacing_mm, to_spacing_mm):
            anisotropic = spacing_mm.max() / spacing_mm.min() > _ANISOTROPY_LIMIT
            if anisotropic if self.separate_thick_axis is None else self.separate_thick_axis:
                thickest = np.flatnonzero(spacing_mm == spacing_mm.max())
                if len(thickest) == 1:
                    orders[thickest[0]] = self.thick_axis_order
                break
        return orders


@dataclass(frozen=True)
class Plans:
    """Axes are the network's: the scan's [k, j, i] after ``transpose``."""

    transpose: tuple[int, ...]
    spacing_mm: tuple[float, ...]  # Two values for a 2D network, like the patch.
    patch: tuple[int, ...]
    scan_interpolation: Interpolation
    logit_interpolation: Interpolation
    normalisation_scheme: str
    intensities: dict[str, float]
    clips_before_resampling: bool  # v2 does; v1 clips only afterwards.

    @classmethod
    def parse(cls, plans: dict[str, Any], configuration_name: str) -> "Plans":
        configuration = inherited(plans["configurations"], configuration_name)
        schemes = configuration["normalization_schemes"]
        if configuration.get("previous_stage"):
            raise UnsupportedPlansError("it is the second stage of a cascade, which needs the first one's output")
        if len(schemes) != 1:
            raise UnsupportedPlansError(f"it takes {len(schemes)} images for each case, not one CT")
        if schemes[0] not in ("CTNormalization", "ZScoreNormalization", "NoNormalization", "RescaleTo01Normalization"):
            raise UnsupportedPlansError(f"its normalisation, {schemes[0]}, is not one of nnU-Net's for CT")
        if schemes[0] == "ZScoreNormalization" and configuration["use_mask_for_norm"][0]:
            raise UnsupportedPlansError("it was trained on masked images, not on whole CTs")
        if configuration["preprocessor_name"] != "DefaultPreprocessor":
            raise UnsupportedPlansError(f"it needs a preprocessor of its own, {configuration['preprocessor_name']}")
        if math.prod(configuration["patch_size"]) > _MAX_PATCH_VOXELS:
            raise UnsupportedPlansError(f"its patch size, {configuration['patch_size']}, fits in no memory")
        return cls(
            tuple(plans["transpose_forward"]),
            tuple(configuration["spacing"]),
            tuple(configuration["patch_size"]),
            interpolation(configuration, "resampling_fn_data"),
            interpolation(configuration, "resampling_fn_probabilities"),
            schemes[0],
            plans["foreground_intensity_properties_per_channel"]["0"],
            configuration.get("clips_before_resampling", True),
        )

    def normalisation(self, voxels: Array) -> Normalisation:
        if self.normalisation_scheme == "CTNormalization":
            return Normalisation(
                *(self.intensities[name] for name in ("percentile_00_5", "percentile_99_5", "mean", "std"))
            )
        low, high = float(voxels.min()), float(voxels.max())
        if self.normalisation_scheme == "ZScoreNormalization":
            mean = float(voxels.mean(dtype=np.float64))
            variance = np.mean([np.mean((plane.astype(np.float64) - mean) ** 2) for plane in voxels])
            return Normalisation(low, high, mean, float(np.sqrt(variance)))
        if self.normalisation_scheme == "RescaleTo01Normalization":
            return Normalisation(low, high, low, high - low)
        return Normalisation(low, high, 0, 1)


def inherited(configurations: dict[str, Any], name: str) -> dict[str, Any]:
    configuration: dict[str, Any] = configurations[name]
    if "inherits_from" not in configuration:
        return configuration
    others = {other: value for other, value in configurations.items() if other != name}  # Ends a circle.
    return inherited(others, configuration["inherits_from"]) | configuration


def interpolation(configuration: dict[str, Any], key: str) -> Interpolation:
    function, settings = configuration[key], configuration[f"{key}_kwargs"]
    separate = settings.get("force_separate_z", False if function == "resample_data_or_seg_to_shape" else None)
    if function == "resample_data_or_seg_to_shape":
        return Interpolation(settings.get("order", 3), settings.get("order_z", 0), separate)
    if function == "resample_torch_fornnunet" and settings.get("mode", "linear") == "linear":
        return Interpolation(1, 0, separate)
    raise UnsupportedPlansError(f"it resamples with a function of its own, {function}")
