"""The training recipes."""

from dataclasses import dataclass, replace

from abdomenct.core.errors import UsageError
from abdomenct.core.progress import Progress

FINE_TUNING = "fine-tuning"  # Names the recipe of ``--from`` without a preset, which depends on the model and cases.


@dataclass(frozen=True)
class Preset:
    name: str
    epochs: int
    batches_per_epoch: int
    spacing_mm: float | None  # None leaves it to nnU-Net's planner.
    mirror: bool = False
    small_network: bool = False
    # The small network's. Its deepest stage must stay 3 slices thick, or a CPU's bfloat16 gradients are garbage.
    patch_kji: tuple[int, ...] = (48, 64, 64)

    def __post_init__(self) -> None:
        object.__setattr__(self, "patch_kji", tuple(self.patch_kji))

    @property
    def options(self) -> str:
        """The command's options that give it."""
        return f"{'no --preset,' if self.name == FINE_TUNING else f'--preset {self.name}'} --epochs {self.epochs}"

    def batch_s(self, device: str) -> float:
        """Roughly. The GPU's figures are nnU-Net's usual minute for an epoch, and were not measured."""
        if self.small_network:
            return 0.6 if device == "cpu" else 0.1
        return 20.0 if device == "cpu" else 0.3


PRESETS = {
    preset.name: preset
    for preset in (
        Preset("paper", epochs=1000, batches_per_epoch=250, spacing_mm=None, mirror=True),
        Preset("quick", epochs=80, batches_per_epoch=250, spacing_mm=2.0),
        Preset("cpu", epochs=40, batches_per_epoch=50, spacing_mm=3.0, small_network=True),
    )
}


def choose_preset(name: str | None, epochs: int | None, device: str) -> Preset:
    """Without a name, ``quick`` on a CUDA GPU and ``cpu`` elsewhere."""
    name = name or ("quick" if device == "cuda" else "cpu")
    if name not in PRESETS:
        raise UsageError(f"'{name}' is not a preset; choose one of {', '.join(PRESETS)}.")
    return with_epochs(PRESETS[name], epochs)


def with_epochs(preset: Preset, epochs: int | None) -> Preset:
    if epochs is not None and epochs < 1:
        raise UsageError(f"Training cannot run for {epochs} epochs; give 1 or more.")
    return replace(preset, epochs=epochs or preset.epochs)


def warn_if_slow(preset: Preset, device: str, progress: Progress) -> None:
    if device == "cpu" and not preset.small_network:
        progress.warn(f"The {preset.name} preset takes days or longer on a CPU; the cpu preset takes minutes.")
