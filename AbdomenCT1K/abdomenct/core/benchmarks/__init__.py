"""The paper's benchmarks, as far as they need no network: their settings, roles, records and tables."""
