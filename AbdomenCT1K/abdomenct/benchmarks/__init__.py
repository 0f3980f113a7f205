"""The paper's benchmarks.

A run assigns a project's cases to splits, its protocol names the models to train on them, and each model on each test
set is an experiment that ends in one row of the results table.
"""
