"""Turning what the logic raises into what a panel shows."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from abdomenct.core.errors import AbdomenCTError, describe


@contextmanager
def reported_to(show: Callable[[str], None]) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not isinstance(error, AbdomenCTError | OSError):
            logging.getLogger(__name__).exception("Unexpected failure")
        show(describe(error))
