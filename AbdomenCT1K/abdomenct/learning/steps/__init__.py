"""Screening and benchmarks as lists of steps. A finished step with unchanged inputs never runs again."""
