"""What the audit and the benchmark need of a way to train."""

from typing import Any, ClassVar, Protocol

import numpy as np

from mia.training.recipe import ModelId, Recipe
from mia.training.store import Trained


class Trainer(Protocol):
    """A way to train more models like a given one."""

    def __call__(self, rows: np.ndarray, seed: int, /) -> Any:
        """Train a model on the records at the positions `rows`, in a form that `audit` takes."""


class GroupTrainer(Trainer, Protocol):
    """A trainer for the benchmark, which also trains a recipe's models several at a time."""

    name: ClassVar[str]  # part of the store's key, so that two trainers never share models

    def __init__(self, recipe: Recipe, data: Any, device: str) -> None: ...

    def groups(self, role: str, count: int) -> list[range]:
        """Return the numbers of the models that `train` should be given together, up to `count`."""

    def train(self, models: list[ModelId]) -> list[Trained]:
        """Train models of one seed and role, each on its own half of the pool."""
