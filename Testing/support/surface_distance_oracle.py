"""The four metrics by ``surface-distance``, which gives the same values as the paper's scorer."""

import warnings

import numpy as np
import surface_distance


def oracle_surfaces(reference, predicted, spacing_mm):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # It calls scipy by old names.
        return surface_distance.compute_surface_distances(reference, predicted, spacing_mm)


def oracle_metrics(reference, predicted, spacing_mm, tolerance_mm=1.0, distances=True):
    """DSC and NSD, then HD95 and ASSD. Neither mask may be empty."""
    surfaces = oracle_surfaces(reference, predicted, spacing_mm)
    overlaps = (
        surface_distance.compute_dice_coefficient(reference, predicted),
        surface_distance.compute_surface_dice_at_tolerance(surfaces, tolerance_mm),
    )
    if not distances:
        return overlaps
    areas_mm2 = surfaces["surfel_areas_gt"].sum(), surfaces["surfel_areas_pred"].sum()
    assd_mm = np.average(surface_distance.compute_average_surface_distance(surfaces), weights=areas_mm2)
    return *overlaps, surface_distance.compute_robust_hausdorff(surfaces, 95), assd_mm
