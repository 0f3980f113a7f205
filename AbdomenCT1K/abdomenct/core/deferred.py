"""Libraries that take longer to import than many commands take to run. Each is imported when it is first used.

So a module that has one from here must not use it while being imported, as in a constant or an evaluated annotation.
"""

import functools
import importlib
import threading
from types import ModuleType
from typing import TYPE_CHECKING

_IMPORTING = threading.RLock()  # Two threads that import parts of one library may each see it half made.


@functools.cache
def _imported(name: str) -> ModuleType:
    with _IMPORTING:
        return importlib.import_module(name)


class _Deferred:
    """The standard library's LazyLoader is not safe in threads before Python 3.12.3."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> object:
        return getattr(_imported(self._name), attribute)


if TYPE_CHECKING:
    import pydicom
    import SimpleITK as sitk
    from pydicom.sr import _snomed_dict as snomed
    from scipy import ndimage, spatial
else:
    pydicom, snomed, sitk = map(_Deferred, ("pydicom", "pydicom.sr._snomed_dict", "SimpleITK"))
    ndimage, spatial = map(_Deferred, ("scipy.ndimage", "scipy.spatial"))

__all__ = ["ndimage", "pydicom", "sitk", "snomed", "spatial"]
