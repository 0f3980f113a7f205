"""Fat deep inside a label, as in a renal sinus. Protocols differ on that, so it is never serious and has no repair."""

from collections.abc import Iterator

from abdomenct.core.connected_components import components_by_size
from abdomenct.core.volume import Array
from abdomenct.screening.checks import FAT_HU
from abdomenct.screening.crops import Crop
from abdomenct.screening.features import ml_text
from abdomenct.screening.places.place import SERIOUS_ML, Place, extent

_AROUND_MM, _DEEP_SHARE = 5.0, 0.65  # At the border, any label takes in some fat.
_WRONG_SHARE = 0.6  # Of such fat in the starter's drafts, the ground truth leaves out this much.
_MOST, _LEAST_ML = 2, 2.0


def enclosed_fat(crop: Crop, mask: Array, name: str) -> Iterator[Place]:
    components, order = components_by_size(mask & (crop.hu < FAT_HU) & (crop.smoothed(mask, _AROUND_MM) > _DEEP_SHARE))
    for fat in (components == number for number in order[:_MOST]):
        if crop.ml(fat) < _LEAST_ML:
            return
        reason = f"The {name} label includes {ml_text(crop.ml(fat))} of fat or gas."
        expected_ml = min(_WRONG_SHARE * crop.ml(fat), SERIOUS_ML / 2)
        yield Place(name, "fat", reason, *extent(crop, fat, crop.interior_point(fat)), expected_ml)
