"""A file for each benchmark's protocol, which yields the models to train and test."""

from abdomenct.benchmarks.protocols import continual, cross_centre, fully_supervised, semi_supervised, weakly_supervised

PROTOCOLS = {
    "full": fully_supervised.models,
    "semi": semi_supervised.models,
    "weak": weakly_supervised.models,
    "continual": continual.models,
    "cross-centre": cross_centre.models,
}
