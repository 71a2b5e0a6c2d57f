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

from mia._devices import resolve_device
from mia._extras import require
from mia._progress import progress
from mia.training.datasets import Dataset
from mia.training.encoding import Encoded, encode
from mia.training.recipe import ModelId, Recipe
from mia.training.store import ModelFolder, Trained
from mia.training.trainer import GROUP_SIZES, RecipeTrainer


def _unchanged(trainer: RecipeTrainer) -> RecipeTrainer:
    return trainer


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
    def folder(self) -> ModelFolder:
        """Where the models are kept."""
        return ModelFolder(self.store, self.recipe, self.dataset.fingerprint)

    @cached_property
    def data(self) -> Encoded:
        """The pool as the models read it."""
        device = resolve_device("auto" if self.client else self.device)
        return encode(self.dataset, self.recipe, self.store, device)

    @property
    def trainer(self) -> RecipeTrainer:
        """What trains the models that the store lacks."""
        return RecipeTrainer(self.recipe, self.data, self.device)

    def ids(self, role: str, count: int) -> list[ModelId]:
        """The first `count` models of a role."""
        return [ModelId(self.seed, role, number) for number in range(count)]

    def members(self, role: str, count: int) -> np.ndarray:
        """Models × records: who trained on what."""
        return np.stack([model.members(len(self.dataset)) for model in self.ids(role, count)])

    def models(self, role: str, count: int) -> list[Trained]:
        """The first `count` models of a role, from the store or trained now."""
        ids = self.ids(role, count)
        found = {model: trained for model in ids if (trained := self.folder.load(model))}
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
            self.folder.save(model, trained)
        return finished

    def _train_here(self, groups: list[list[ModelId]]) -> Iterator[dict[ModelId, Trained]]:
        # Groups that another run is training are passed over, and waited for at the end.
        queue = [(group, 0) for group in groups]
        while queue:
            group, timeout = queue.pop(0)
            try:
                with self.folder.claim(group[0]).acquire(timeout=timeout):
                    with warnings.catch_warnings(action="ignore"):  # damage was named already
                        done = {m: trained for m in group if (trained := self.folder.load(m))}
                    if rest := [model for model in group if model not in done]:
                        done |= self._keep(rest, self.trainer.train(rest))
            except Timeout:
                queue.append((group, -1))
            else:
                yield done

    def _train_on_cluster(self, groups: list[list[ModelId]]) -> Iterator[dict[ModelId, Trained]]:
        distributed = require("distributed", "cluster")
        with warnings.catch_warnings():
            # A task, unlike scattered data, can be computed again when its workers die.
            warnings.filterwarnings("ignore", "Sending large graph")
            trainer = self.client.submit(_unchanged, self.trainer, pure=False)
        futures = {
            self.client.submit(RecipeTrainer.train, trainer, g, pure=False): g for g in groups
        }
        try:
            for future in distributed.as_completed(list(futures)):
                yield self._keep(futures.pop(future), future.result())
                future.release()
        finally:
            self.client.cancel(list(futures))
