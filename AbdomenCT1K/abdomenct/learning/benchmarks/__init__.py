"""The paper's benchmarks as lists of steps, and what is made of their results."""
