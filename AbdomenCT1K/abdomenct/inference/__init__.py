"""Segmenting scans: sliding window, locator, back ends and post-processing."""
