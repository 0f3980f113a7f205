"""The training recipes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Preset:
    name: str
    epochs: int
    batches_per_epoch: int
    spacing_mm: float | None  # None leaves it to nnU-Net's planner.
    mirror: bool = False
    small_network: bool = False


PRESETS = {
    preset.name: preset
    for preset in (
        Preset("paper", epochs=1000, batches_per_epoch=250, spacing_mm=None, mirror=True),
        Preset("quick", epochs=80, batches_per_epoch=250, spacing_mm=2.0),
        Preset("cpu", epochs=40, batches_per_epoch=50, spacing_mm=3.0, small_network=True),
    )
}
