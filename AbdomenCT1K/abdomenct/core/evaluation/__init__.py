"""Scoring segmentations against a reference: metrics, pairing, statistics and tables."""
