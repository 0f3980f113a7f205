"""Inference and training. Runs in the engine's own environment, never in Slicer's process."""
