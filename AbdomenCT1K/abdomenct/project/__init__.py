"""Annotation projects: cases, revisions, patients and splits, import and export."""
