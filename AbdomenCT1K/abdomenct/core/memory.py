"""Where large arrays are held and worked on. Code that is given a ``Memory`` uses only what NumPy and torch share."""

from typing import Any

import numpy as np

from abdomenct.core.volume import Array

Held = Any  # A NumPy array, or a tensor on a GPU.


class Memory:
    """The computer's own, through NumPy."""

    library: Any = np
    device = "cpu"
    is_thread_safe = True

    def floats(self, array: Held) -> Held:
        """The array here, in single precision. It may be the same array."""
        return np.ascontiguousarray(array, np.float32)

    def store(self, target: Held, array: Held) -> None:
        """Fills floats that are held here."""
        target[...] = array

    def fetch(self, array: Held) -> Array:
        return np.asarray(array)

    def zeros(self, shape: tuple[int, ...], dtype: str = "float32") -> Held:
        return self.library.zeros(shape, dtype=getattr(self.library, dtype), device=self.device)

    def ran_out(self, _error: Exception) -> bool:
        """Whether the error says that this memory is full, and another could take the work."""
        return False


HOST = Memory()
