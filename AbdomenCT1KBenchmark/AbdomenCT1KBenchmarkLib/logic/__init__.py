"""Plain classes that are given a scene. They need no Qt and no main window."""
