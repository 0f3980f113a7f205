"""Correcting labels in 3D by clicks and strokes, with a small network that is tied to no organ."""
