"""The existing model that a training starts from."""

from dataclasses import dataclass, replace

from abdomenct.core.devices import thread_limit
from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.evaluation.scoring import core_count
from abdomenct.models.model import Model
from abdomenct.models.nnunet.folder import NnUNetFolder
from abdomenct.models.nnunet.network_cost import multiply_adds
from abdomenct.models.nnunet.plans import inherited
from abdomenct.training.presets import FINE_TUNING, Preset

# Of the forward pass, in the time of a whole training step. Measured on a server core without bfloat16.
_CORE_MULTIPLY_ADDS_PER_S = 7.5e9
_CORE_SCALING = 0.8  # The power of the number of cores; a guess.


@dataclass(frozen=True)
class Parent:
    model: Model
    fingerprint: str  # When the training was planned.

    @classmethod
    def of(cls, model: Model) -> "Parent":
        return cls(replace(model, folder=NnUNetFolder(model.folder.path.resolve())), model.fingerprint)

    @property
    def is_small(self) -> bool:
        """Whether it has the network and the preprocessing of the ``cpu`` preset."""
        recipe = self.model.record.training.get("recipe")
        return isinstance(recipe, dict) and recipe.get("small_network") is True and len(self.model.plans.patch) == 3

    def unchanged(self) -> Model:
        if replace(self.model).fingerprint != self.fingerprint:  # A copy reads the files again.
            raise AbdomenCTError(f"{self.model.folder.path} has changed since the run began; start it again.")
        return self.model

    def batch_s(self, preset: Preset, device: str, cores: int | None = None) -> float:
        if device != "cpu":
            return preset.batch_s(device)
        configuration = inherited(self.model.folder.plans["configurations"], self.model.record.configuration)
        patches = configuration.get("batch_size", 2)
        patches = max(1, patches // 2) if preset.name == FINE_TUNING else patches
        speed = _CORE_MULTIPLY_ADDS_PER_S * (cores or thread_limit() or core_count()) ** _CORE_SCALING
        return float(patches * multiply_adds(configuration) / speed)
