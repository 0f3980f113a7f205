"""Whole organs from a few drawn slices, from a draft, or from both."""
