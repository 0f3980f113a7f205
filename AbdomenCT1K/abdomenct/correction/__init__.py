"""Correcting labels: completion from drawn slices, and the CRF."""
