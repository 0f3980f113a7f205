"""Grouping cases by patient, against data leakage."""
