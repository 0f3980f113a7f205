"""The paper's benchmarks: splits, protocols and results."""
