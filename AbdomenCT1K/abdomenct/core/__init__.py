"""Everything that needs only what Slicer bundles: numpy, scipy, SimpleITK, pydicom and highdicom."""
