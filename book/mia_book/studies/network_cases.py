"""The networks on which the audit's empirical constants are fitted, and those held out."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.stats import rankdata
from torch import nn

from mia.attacks import lira, success_rate
from mia.attacks.signals import margin, residual
from mia.benchmark.ground_truth import law_attack, threshold_power
from mia.benchmark.pools import load_pool
from mia.benchmark.prediction import PRINTED_FPR
from mia.benchmark.runs import load_run
from mia.benchmark.shadows import Shadows
from mia.training.datasets import Dataset, load_dataset, take_pool
from mia.training.ensemble import Ensemble
from mia.training.networks import restore
from mia.training.protocols import Trainer
from mia.training.recipe import ModelId, Recipe
from mia.training.single import make_optimizer, record_losses
from mia_book.studies.families import pool

RECORDED = (
    "digits", "energy-mlp", "california-mlp", "cifar10-cnn", "cifar100-resnet20",
    "sst2-bert-tiny", "sst2-words", "bloodmnist-dinov2",
)  # fmt: skip
HELD_OUT = ("sst2-word-cnn", "bloodmnist-cnn")
NETWORKS = (*RECORDED[:-1], *HELD_OUT)  # the probe stands for a frozen backbone with a holdout
_SHADOWS = 200
_ADAM = {"learning_rate": 0.01, "batch_size": 128}
_SMALL: dict[str, tuple[str, dict[str, Any]]] = {
    "Digits, MLP that fits all": ("digits", {**_ADAM, "widths": [128], "epochs": 40}),
    "Thumbnails, MLP that fits all": ("thumbnails", {**_ADAM, "widths": [128, 64], "epochs": 30}),
    "Survey, MLP": ("survey", {**_ADAM, "widths": [64, 64], "epochs": 40}),
    "California, small MLP": (
        "california", {**_ADAM, "widths": [64, 64], "batch_size": 250, "epochs": 100},
    ),
    "SST-2, word vectors that fit all": (
        "sst2",
        {**_ADAM, "model": "words", "widths": [16], "learning_rate": 0.02, "epochs": 20,
         "label_smoothing": 0.1, "dropout": 0.2},
    ),
    "Digits, linear": (
        "digits", {"learning_rate": 0.03, "batch_size": 900, "epochs": 100, "weight_decay": 1e-3},
    ),
    "Thumbnails, linear": (
        "thumbnails", {**_ADAM, "batch_size": 1500, "epochs": 60, "weight_decay": 1e-2},
    ),
}  # fmt: skip


@dataclass(frozen=True)
class Case:
    """A pool, a way to train on it, and LiRA's ``asr`` and true-positive rate for each record."""

    title: str
    inputs: np.ndarray
    targets: np.ndarray
    train: Trainer
    target: Callable[[int], tuple[nn.Module, np.ndarray | None]]  # with its losses by epoch
    truth: pd.DataFrame
    smoothing: float = 0.0
    setting: str = ""

    @property
    def task(self) -> str:
        return "regression" if self.targets.dtype.kind == "f" else "classification"

    def members(self, number: int) -> np.ndarray:
        """The mask of a target's records."""
        return ModelId(0, "target", number).members(len(self.targets))


def _truth(signals: np.ndarray, members: np.ndarray, is_residual: bool) -> pd.DataFrame:
    caught = threshold_power(-np.square(signals) if is_residual else signals, members, PRINTED_FPR)
    rates = success_rate(lira(signals, members), members)
    return pd.DataFrame({"asr": rates, f"tpr_{PRINTED_FPR:g}": caught})


def _of(ensemble: Ensemble, title: str, truth: pd.DataFrame, setting: str = "") -> Case:
    recipe, data = ensemble.recipe, ensemble.data

    def target(number: int) -> tuple[nn.Module, np.ndarray | None]:
        trained = ensemble.models("target", number + 1)[number]
        return restore(recipe, data, trained.weights), trained.epoch_losses

    arrays = data.inputs, data.targets
    return Case(title, *arrays, ensemble.trainer, target, truth, recipe.label_smoothing, setting)


def recorded(name: str, store: Path) -> Case:
    """A setting, with the ground truth of its recorded run."""
    run = load_run(name)
    setting, dataset = load_pool(name, run.manifest["scale"])
    ensemble = Ensemble(dataset, setting.recipe, store, device="cpu")
    truth = run.tables.get("laws", pd.DataFrame()).assign(
        asr=run.tables["asr"][law_attack(ensemble)]
    )
    return _of(ensemble, run.title, truth, name)


@cache
def _dataset(name: str) -> Dataset:
    if name == "survey":
        return Dataset(name, *pool(name, 2000), ("no", "yes"))
    if name == "thumbnails":  # CIFAR-10 at 8 × 8, as a table
        full = take_pool(load_dataset("cifar10"), 3000)
        pixels = full.inputs.reshape(-1, 8, 4, 8, 4, 3).mean((2, 4)).reshape(len(full), -1)
        return Dataset(name, pixels, full.targets, full.class_names)
    return take_pool(load_dataset(name), {"california": 2000, "sst2": 4000}.get(name))


class _Districts(nn.Module):
    """Six numbers, and a vector for the square of the map that the last column names."""

    def __init__(self, squares: int, outputs: int) -> None:
        super().__init__()
        self.squares = nn.Embedding(squares, 8)
        self.squares.weight.data *= 0.1
        self.layers = nn.Sequential(nn.Linear(14, 32), nn.ReLU(), nn.Linear(32, outputs))

    def forward(self, rows: torch.Tensor) -> Any:
        return self.layers(torch.cat([rows[:, :6], self.squares(rows[:, 6].long())], 1))


def _train_districts(x: torch.Tensor, y: torch.Tensor, rows: np.ndarray, seed: int) -> nn.Module:
    torch.manual_seed(seed)
    network = _Districts(int(x[:, 6].max()) + 1, 1 if y.is_floating_point() else 2)
    recipe, generator = Recipe(learning_rate=0.01, epochs=15), np.random.default_rng(seed)
    optimizer, schedule = make_optimizer(recipe, network.parameters(), 12 * recipe.epochs)
    for _ in range(recipe.epochs):
        for batch in np.array_split(generator.permutation(rows), 12):
            optimizer.zero_grad()
            record_losses(network(x[batch]), y[batch], 0.0).mean().backward()
            optimizer.step()
            schedule.step()
    return network.eval()


def districts(degrees: float, classifies: bool, shadows: int = _SHADOWS) -> Case:
    """California's values, or whether they are high, with squares of the map as categories."""
    data = take_pool(load_dataset("california"), 3000)
    squares = np.unique(data.inputs[:, 6:] // degrees, axis=0, return_inverse=True)[1]
    numbers = 3.4 * (rankdata(data.inputs[:, :6], axis=0) / len(data) - 0.5)
    x = np.c_[numbers, squares].astype(np.float32)
    y = 1 * (data.targets > 1.8) if classifies else (data.targets - 2).astype(np.float32)
    train = partial(_train_districts, torch.tensor(x), torch.tensor(y))
    members = np.stack([ModelId(0, "shadow", n).members(len(y)) for n in range(shadows)])
    outputs = [train(np.flatnonzero(m), n)(torch.tensor(x)).detach() for n, m in enumerate(members)]
    signals = [
        margin(o.numpy(), y) if classifies else residual(o.numpy(), y)[:, 0] for o in outputs
    ]

    def target(number: int) -> tuple[nn.Module, None]:
        rows = np.flatnonzero(ModelId(0, "target", number).members(len(y)))
        return train(rows, shadows + number), None

    title = f"Map squares of {degrees:g}°, {'classes' if classifies else 'values'}"
    return Case(title, x, y, train, target, _truth(np.array(signals), members, not classifies))


def development(store: Path) -> Iterator[Case]:
    """The recorded settings that have been seen, and small cases whose shadows are trained here."""
    yield from (recorded(name, store) for name in RECORDED)
    for title, (data, recipe) in _SMALL.items():
        ensemble = Ensemble(_dataset(data), Recipe.from_mapping(recipe), store, device="cpu")
        shadows = Shadows(ensemble, "shadow", 0, _SHADOWS)
        yield _of(ensemble, title, _truth(shadows.signed, shadows.members, data == "california"))
    yield from (districts(size, classifies) for size in (0.2, 1) for classifies in (False, True))
