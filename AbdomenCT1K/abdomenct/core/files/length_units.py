"""The length units that a header may name in free text."""

import re

from abdomenct.core.files.limits import UnreadableError

_MM_PER_SPELLING = {
    r"mm|millimet(er|re)s?": 1.0,
    r"|\?+|unknown|none": 1.0,  # No unit is stated.
    r"cm|centimet(er|re)s?": 10.0,
    r"dm|decimet(er|re)s?": 100.0,
    r"m|met(er|re)s?": 1000.0,
    r"in|inch(es)?": 25.4,
    r"um|microns?|micromet(er|re)s?|(\xe2?\xb5|\xee\xbc)m": 0.001,  # A micro sign, or UTF-8's for it or for mu.
}


def mm_per(unit: str) -> float:
    """``unit`` is a header's bytes read as Latin-1, in lower case."""
    for spelling, mm in _MM_PER_SPELLING.items():
        if re.fullmatch(spelling, unit):
            return mm
    raise UnreadableError(f"its voxel size is in {unit[:20]!a}, which is no known length unit", "state it in mm")
