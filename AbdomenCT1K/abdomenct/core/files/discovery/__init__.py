"""The one way in which every command finds scans and labels. ``files.cases`` is its front."""
