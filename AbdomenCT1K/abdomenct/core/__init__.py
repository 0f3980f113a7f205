"""Everything that needs only what Slicer bundles: numpy, scipy, SimpleITK and pydicom."""
