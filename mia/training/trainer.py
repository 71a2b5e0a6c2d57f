"""Training by a recipe: from a choice of records and a seed to a model."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from mia._devices import device_seconds, exact_float32, hardware_name, resolve_device, threads
from mia.training.encoding import Encoded, mixed_precision
from mia.training.grouping import groups
from mia.training.linear import fit_probes, fit_ridges, unstack
from mia.training.networks import restore
from mia.training.recipe import ModelId, Recipe
from mia.training.single import fit_networks, is_compiled
from mia.training.stacked import fit_mlps
from mia.training.store import Trained
from mia.training.trace import WITNESS, Trace, take_trace


@dataclass(frozen=True)
class RecipeTrainer:
    """Trains on parts of one pool. It touches no file, so it can run on any worker."""

    recipe: Recipe
    data: Encoded
    device: str = "auto"

    def __call__(self, rows: np.ndarray, seed: int) -> nn.Module:
        members = np.isin(np.arange(len(self.data.targets)), rows)
        (trained,) = self.train([ModelId(seed, "target", 0)], members[None])
        return restore(self.recipe, self.data, trained.weights)

    def groups(self, role: str, count: int) -> list[range]:
        """Return the numbers of the models that `train` should be given together, up to `count`."""
        return groups(self.recipe, self.data, role, resolve_device(self.device), count)

    def _fit(self, models: list[ModelId], members: np.ndarray) -> list[Trained]:
        recipe = self.recipe
        data = self.data
        device = resolve_device(self.device)
        # Threads gain little on small products, and spin for each other when a core is taken.
        count = 1 if recipe.model in ("ridge", "mlp", "words") else torch.get_num_threads()
        with exact_float32(), threads(count):
            if recipe.model in ("ridge", "probe"):
                solve = fit_ridges if recipe.model == "ridge" else fit_probes
                return unstack(models, members, *solve(recipe, data, models, members, device))
            fit_all = fit_mlps if recipe.model == "mlp" else fit_networks
            fits = fit_all(recipe, data, models, members, device)
            return [fit.finish(model) for model, fit in zip(models, fits, strict=True)]

    def trace(self) -> Trace:
        """Train on the pool's two halves, and return what that shows of today's code."""

        def outputs(members: np.ndarray) -> np.ndarray:
            return self._fit([WITNESS], members[None])[0].outputs

        with threads(1):  # so that a run with more cores rounds alike
            return take_trace(outputs, len(self.data.targets), resolve_device(self.device))

    def train(self, models: list[ModelId], members: np.ndarray | None = None) -> list[Trained]:
        """Train models of one seed and role on masks of equal size, by default their own halves."""
        recipe = self.recipe
        device = resolve_device(self.device)
        if members is None:
            members = np.stack([model.members(len(self.data.targets)) for model in models])
        began = device_seconds(device)
        results = self._fit(models, members)
        seconds = (device_seconds(device) - began) / len(models)
        deep = recipe.model not in ("ridge", "probe", "mlp")
        precision = "bfloat16" if deep and mixed_precision(recipe, device) else "float32"
        if is_compiled(recipe, device):
            precision += " (compiled)"
        for model, trained in zip(models, results, strict=True):
            if not np.isfinite(trained.outputs).all():
                raise ValueError(
                    f"Training diverged for {model.role} {model.number}: an output is not finite. "
                    f"Lower the recipe's learning_rate from {recipe.learning_rate}."
                )
            trained.facts = {
                "seconds": seconds,
                "device": device.type,
                "hardware": hardware_name(device),
                "precision": precision,
            }
        return results
