import pytest

from abdomenct.core.splits import split_name


@pytest.mark.parametrize(
    ("cell", "split"),
    [("Training", "train"), ("val", "validation"), ("Tuning", "tuning"), ("unlabeled", "unlabelled"), ("tun", "tun")],
)
def test_each_spelling_of_a_split_has_one_name(cell, split):
    assert split_name(cell) == split
