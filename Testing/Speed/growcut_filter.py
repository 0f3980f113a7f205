"""Prints the seconds of the filter in Grow from seeds, and of its update. It needs ``pip install itk-growcut``."""

import sys
import time

import itk
import numpy as np


def main(path):
    """It calls the filter as Slicer's vtkITKGrowCut does, which keeps it for the update."""
    arrays = np.load(path)

    def image(name):
        made = itk.image_from_array(arrays[name])
        made.SetSpacing(arrays["spacing_ijk_mm"].tolist())
        return made

    scan = image("scan_kji")
    growcut = itk.FastGrowCut.New(scan)
    for name in ("seeds_kji", "more_seeds_kji"):
        seeds = image(name)
        growcut.SetSeedImage(seeds)
        started = time.perf_counter()
        growcut.Update()
        print(time.perf_counter() - started)
        grown_kji, seeds_kji = itk.array_view_from_image(growcut.GetOutput()), arrays[name]
        assert np.count_nonzero(grown_kji == 1) > np.count_nonzero(seeds_kji == 1)
        assert (grown_kji[seeds_kji != arrays["seeds_kji"]] == 2).all()


if __name__ == "__main__":
    main(sys.argv[1])
