"""Screening a project with models. core/screening has the checks, the scores and the list."""
