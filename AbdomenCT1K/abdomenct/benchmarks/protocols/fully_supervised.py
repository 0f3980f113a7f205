"""Fully supervised learning: a 3D nnU-Net for each subtask."""

from collections.abc import Iterator

from abdomenct.benchmarks.experiments import ModelUnderTest
from abdomenct.benchmarks.protocols.setup import Setup


def models(setup: Setup, _improved: bool) -> Iterator[ModelUnderTest]:
    for split in setup.splits("train"):
        title = split.name or "all cases"
        yield setup.test(title, setup.train(title, split.cases))
