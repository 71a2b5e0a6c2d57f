"""Training whatever models a store still lacks, here or on a Dask cluster."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from filelock import Timeout

from mia._devices import device_seconds, hardware_name, resolve_device
from mia._extras import require
from mia._progress import progress
from mia.training.datasets import Dataset
from mia.training.encoding import Encoded, encode, mixed_precision
from mia.training.linear import fit_probes, fit_ridges, unstack
from mia.training.recipe import ModelId, Recipe
from mia.training.single import finish, fit_single
from mia.training.stacked import fit_mlps
from mia.training.store import Shelf, Trained

GROUP_SIZES = {"ridge": 16, "probe": 100, "mlp": 8}  # models trained as one problem


def train_group(recipe: Recipe, data: Encoded, models: list[ModelId], device: str) -> list[Trained]:
    """Train models of one seed and role. Touches no file, so it can run on any worker."""
    chosen = resolve_device(device)
    began, mixed = device_seconds(chosen), False
    if recipe.model in ("ridge", "probe"):
        fit = fit_ridges if recipe.model == "ridge" else fit_probes
        results = unstack(models, *fit(recipe, data, models, chosen))
    else:
        if recipe.model == "mlp":
            fits = fit_mlps(recipe, data, models, chosen)
        else:
            fits = [fit_single(recipe, data, model, chosen) for model in models]
            mixed = mixed_precision(recipe, chosen)
        results = [
            finish(network, inputs, model, losses)
            for model, (network, inputs, losses) in zip(models, fits, strict=True)
        ]
    seconds = (device_seconds(chosen) - began) / len(models)
    for model, trained in zip(models, results, strict=True):
        if not np.isfinite(trained.outputs).all():
            raise ValueError(
                f"Training diverged for {model.role} {model.number}: its outputs are not finite. "
                f"Lower the recipe's learning_rate from {recipe.learning_rate}."
            )
        trained.facts = {
            "seconds": seconds,
            "device": chosen.type,
            "hardware": hardware_name(chosen),
            "precision": "bfloat16" if mixed else "float32",
        }
    return results


def _unchanged(data: Encoded) -> Encoded:
    return data


@dataclass(eq=False)
class Ensemble:
    """One recipe's models of one pool. `client` is a Dask client, or None to train here."""

    dataset: Dataset
    recipe: Recipe
    store: Path
    seed: int = 0
    device: str = "auto"
    client: Any = None

    @cached_property
    def shelf(self) -> Shelf:
        """Where the models are kept."""
        return Shelf(self.store, self.recipe, self.dataset.fingerprint)

    @cached_property
    def data(self) -> Encoded:
        """The pool as the models read it."""
        device = resolve_device("auto" if self.client else self.device)
        return encode(self.dataset, self.recipe, self.store, device)

    def ids(self, role: str, count: int) -> list[ModelId]:
        """The first `count` models of a role."""
        return [ModelId(self.seed, role, number) for number in range(count)]

    def members(self, role: str, count: int) -> np.ndarray:
        """Models × records: who trained on what."""
        return np.stack([model.members(len(self.dataset)) for model in self.ids(role, count)])

    def models(self, role: str, count: int) -> list[Trained]:
        """The first `count` models of a role, from the store or trained now."""
        ids = self.ids(role, count)
        found = {model: trained for model in ids if (trained := self.shelf.load(model))}
        size = GROUP_SIZES.get(self.recipe.model, 1)
        missing = [model for model in ids if model not in found]
        groups = [list(group) for _, group in groupby(missing, lambda model: model.number // size)]
        if groups:
            train = self._train_on_cluster if self.client else self._train_here
            with progress(f"Training {role} models", count, "model", initial=len(found)) as bar:
                for finished in train(groups):
                    found.update(finished)
                    bar.update(len(finished))
        return [found[model] for model in ids]

    def _keep(self, models: list[ModelId], results: list[Trained]) -> dict[ModelId, Trained]:
        finished = dict(zip(models, results, strict=True))
        for model, trained in finished.items():
            self.shelf.save(model, trained)
        return finished

    def _train_here(self, groups: list[list[ModelId]]) -> Iterator[dict[ModelId, Trained]]:
        # Groups that another run is training are passed over, and waited for at the end.
        queue = [(group, 0) for group in groups]
        while queue:
            group, timeout = queue.pop(0)
            try:
                with self.shelf.claim(group[0]).acquire(timeout=timeout):
                    with warnings.catch_warnings(action="ignore"):  # damage was named already
                        done = {m: trained for m in group if (trained := self.shelf.load(m))}
                    if rest := [model for model in group if model not in done]:
                        results = train_group(self.recipe, self.data, rest, self.device)
                        done |= self._keep(rest, results)
            except Timeout:
                queue.append((group, -1))
            else:
                yield done

    def _train_on_cluster(self, groups: list[list[ModelId]]) -> Iterator[dict[ModelId, Trained]]:
        distributed = require("distributed", "cluster")
        with warnings.catch_warnings():
            # A task, unlike scattered data, can be computed again when its workers die.
            warnings.filterwarnings("ignore", "Sending large graph")
            data = self.client.submit(_unchanged, self.data, pure=False)
        futures = {
            self.client.submit(
                train_group, self.recipe, data, group, self.device, pure=False
            ): group
            for group in groups
        }
        try:
            for future in distributed.as_completed(list(futures)):
                yield self._keep(futures.pop(future), future.result())
                future.release()
        finally:
            self.client.cancel(list(futures))
