"""Widgets. Decisions belong in the logic."""
