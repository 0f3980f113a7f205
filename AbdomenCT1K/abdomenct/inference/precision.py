"""The precision of networks on a CPU. It is float32 unless the user chooses otherwise."""

import os

from abdomenct.core.errors import UsageError

FLOAT32, BFLOAT16 = "float32", "bfloat16"
_VARIABLE = "ABDOMENCT_PRECISION"


def chosen_precision() -> str:
    chosen = os.environ.get(_VARIABLE) or FLOAT32
    if chosen not in (FLOAT32, BFLOAT16):
        raise UsageError(f"{_VARIABLE} is '{chosen}'; set it to {FLOAT32} or {BFLOAT16}, or unset it.")
    return chosen
