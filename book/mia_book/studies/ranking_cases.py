"""Networks that a plain PyTorch loop trains, on which the order from one model is tested."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
import torch
from sklearn.preprocessing import scale
from torch import nn

from mia._devices import exact_float32, resolve_device
from mia.attacks import lira, success_rate
from mia.attacks.signals import margin
from mia.benchmark.targets import OpenTarget
from mia.training.download import locate
from mia.training.single import predict, record_losses
from mia.training.store import read_arrays, write_arrays
from mia_book.studies import ranking_networks as networks
from mia_book.studies.families import pool
from mia_book.studies.language_cases import NEWS
from mia_book.studies.network_cases import hashed_words

_BATCH = 32
# A network helped to choose the order's formula, or was kept out of that. A held-out one had been
# scored by an earlier formula, and a new one by none.
DEVELOPMENT = "development"
HELD_OUT = "held out"
NEW = "new"


def _records(data: str, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return words as tokens, pictures with their channels first, or a table's cells as codes."""
    if data == "AG News":
        news = pd.read_csv(locate(NEWS), header=None).sample(size, random_state=0)
        return hashed_words(news[1].str.lower().to_numpy()), news[0].to_numpy() - 1
    inputs, targets = pool(data, size)
    if data == "sst2":
        return hashed_words(inputs), targets
    if inputs.ndim == 4:
        return np.asarray(inputs.transpose(0, 3, 1, 2) / 64 - 2, "f"), targets
    if data == "california":
        return np.asarray(scale(inputs).clip(-5, 5), "f"), np.asarray(scale(targets), "f")
    if data == "digits":  # a tenth of the labels are drawn at random
        generator = np.random.default_rng(0)
        is_drawn = generator.random(size) < 0.1
        labels = np.where(is_drawn, generator.integers(10, size=size), targets)
        return np.asarray(inputs / 16, "f"), labels
    cells = (inputs + 1j * np.arange(inputs.shape[1])).ravel()
    return np.unique(cells, return_inverse=True)[1].reshape(inputs.shape), targets


@dataclass(frozen=True)
class Case:
    """A network that Adam trains on half of a pool."""

    name: str
    untrained: Callable[[], nn.Module]
    data: str
    size: int  # of the pool
    epochs: int
    rate: float
    role: str  # DEVELOPMENT, HELD_OUT or NEW
    shadows: int = 128  # in one set

    @cached_property
    def pool(self) -> tuple[torch.Tensor, torch.Tensor]:
        inputs, targets = _records(self.data, self.size)
        return torch.tensor(inputs), torch.tensor(targets)

    @property
    def has_second_set(self) -> bool:
        """Whether its ground truth is checked. Pictures and attention take too long for that."""
        is_cheap = self.pool[0].ndim == 2 and self.untrained is not networks.Transformer
        return is_cheap and self.role != DEVELOPMENT

    def half(self, seed: int) -> np.ndarray:
        return np.random.default_rng(seed).permutation(self.size) < self.size // 2

    @exact_float32()
    def train(self, rows: np.ndarray, seed: int, checkpoints: list[Any] | None = None) -> nn.Module:
        """Train on these rows of the pool, and add each epoch's weights to `checkpoints`."""
        torch.manual_seed(seed)
        model = self.untrained().to(device := resolve_device()).train()
        inputs, targets = (each.to(device) for each in self.pool)
        optimizer = torch.optim.Adam(model.parameters(), self.rate, fused=True)
        for _ in range(self.epochs):
            for batch in torch.tensor(rows)[torch.randperm(len(rows))].split(_BATCH):
                optimizer.zero_grad()
                record_losses(model(inputs[batch]), targets[batch], 0).mean().backward()
                optimizer.step()
            if checkpoints is not None:
                checkpoints.append(copy.deepcopy(model.state_dict()))
        return model

    def opened(self, model: nn.Module, rows: np.ndarray, losses: np.ndarray | None) -> OpenTarget:
        """Run a model over the `rows` that it was trained on."""
        inputs, targets = (each[rows].numpy() for each in self.pool)
        return OpenTarget(
            network=model,
            device=resolve_device(),
            task="regression" if targets.dtype.kind == "f" else "classification",
            records=rows,
            inputs=inputs,
            targets=targets,
            epoch_losses=losses,
            batch_size=64,
        )

    def _shadow_signal(self, seed: int, store: Path) -> np.ndarray:
        inputs, targets = self.pool
        key = joblib.hash((self.name, self.epochs, self.rate, inputs.numpy(), seed))
        if kept := read_arrays(path := store / "ranking" / f"{key}.npz"):
            return kept[0]["signal"]
        model = self.train(np.flatnonzero(self.half(seed)), seed)
        outputs = predict(model, inputs.to(resolve_device())).cpu().numpy()
        wanted = targets.numpy()
        signal = wanted - outputs[:, 0] if wanted.dtype.kind == "f" else margin(outputs, wanted)
        write_arrays(path, {"signal": signal}, {})
        return np.asarray(signal)

    def ground_truth(self, store: Path, *, is_second_set: bool = False) -> np.ndarray:
        """Return LiRA's accuracy on each record of the pool, from one of two sets of shadows."""
        first = self.shadows if is_second_set else 0
        seeds = range(first, first + self.shadows)
        signals = np.array([self._shadow_signal(seed, store) for seed in seeds])
        members = np.array([self.half(seed) for seed in seeds])
        return success_rate(lira(signals, members), members)


_SURVEY = partial(networks.categories, 8)
_INSURANCE = partial(networks.categories, 9)
_POOLING = networks.pooling_cnn
_RESNET = networks.PretrainedResNet
CASES = (
    Case("Thumbnails, MLP", networks.thumbnails, "cifar10", 3000, 40, 1e-3, DEVELOPMENT),
    Case("SST-2, word vectors, long", networks.word_vectors, "sst2", 3000, 15, 1e-2, DEVELOPMENT),
    Case("Survey, categories", _SURVEY, "survey", 3000, 15, 5e-3, DEVELOPMENT),
    Case("CIFAR-100, underfitted CNN", _POOLING, "cifar100", 3000, 6, 5e-3, DEVELOPMENT),
    Case("CIFAR-10, pretrained ResNet-18", _RESNET, "cifar10", 1600, 5, 3e-4, HELD_OUT, shadows=40),
    Case("AG News, transformer", networks.Transformer, "AG News", 3000, 8, 2e-3, HELD_OUT),
    Case("BloodMNIST, CNN", networks.cnn, "bloodmnist", 2000, 25, 2e-3, HELD_OUT),
    Case("Insurance, categories", _INSURANCE, "insurance", 3000, 15, 5e-3, HELD_OUT),
    Case("California, wide MLP", networks.regressor, "california", 2000, 60, 2e-3, HELD_OUT),
    Case("CIFAR-100, small ViT", networks.VisionTransformer, "cifar100", 2000, 12, 2e-3, NEW),
    Case("CIFAR-10, augmented CNN", networks.augmented_cnn, "cifar10", 2000, 15, 2e-3, NEW),
    Case("SST-2, GRU", networks.Recurrent, "sst2", 2400, 6, 5e-3, NEW),
    Case("AG News, text CNN", networks.TextCNN, "AG News", 2400, 10, 3e-3, NEW),
    Case("Noisy digits, MLP", networks.digit_reader, "digits", 1796, 50, 3e-3, NEW),
    Case("California, residual MLP", networks.residual_mlp, "california", 2400, 30, 2e-3, NEW),
)
