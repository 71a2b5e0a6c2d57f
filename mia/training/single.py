"""The training loop of the deep networks, and what every trainer needs to finish a model."""

import math
import os
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from mia.training.encoding import Encoded, mixed_precision
from mia.training.grouping import SideBySide
from mia.training.networks import build, seeded
from mia.training.recipe import ModelId, Recipe
from mia.training.store import Trained

_BATCHES_PER_BUCKET = 50


def record_losses(outputs: torch.Tensor, targets: torch.Tensor, smoothing: float) -> torch.Tensor:
    """Return each record's cross-entropy or squared error. Outputs run along dimension 1."""
    if targets.is_floating_point():
        return (outputs.squeeze(1) - targets).square()
    if outputs.shape[1] == 1:  # one logit z stands for (0, z)
        outputs = torch.cat([torch.zeros_like(outputs), outputs], 1)
    return F.cross_entropy(outputs, targets, reduction="none", label_smoothing=smoothing)


def _is_text(inputs: torch.Tensor) -> bool:
    return inputs.dtype == torch.int64


@torch.no_grad()
def predict(network: nn.Module, inputs: torch.Tensor) -> torch.Tensor:
    """Return outputs in evaluation mode. Text goes through in order of length."""
    network.eval()
    size = 2048 if inputs.is_cuda or inputs.is_floating_point() else 64
    if not _is_text(inputs):
        return torch.cat([network(batch) for batch in inputs.split(size)])
    order = (inputs != 0).sum(1).argsort(stable=True)
    return torch.cat([network(inputs[rows]) for rows in order.split(size)])[order.argsort()]


def make_optimizer(
    recipe: Recipe, parameters: Iterable[torch.Tensor], steps: int, *, fused: bool = True
) -> tuple[torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler]:
    """Return the optimiser, and its linear warm-up and cosine decay over `steps` steps."""
    parameters = list(parameters)
    options: dict[str, Any] = {"lr": recipe.learning_rate, "weight_decay": recipe.weight_decay}
    if fused and parameters[0].device.type in ("cpu", "cuda"):
        options["fused"] = True
    optimizer: torch.optim.Optimizer
    if recipe.optimizer == "sgd":
        optimizer = torch.optim.SGD(parameters, momentum=recipe.momentum, **options)
    else:
        adam = torch.optim.AdamW if recipe.optimizer == "adamw" else torch.optim.Adam
        optimizer = adam(parameters, **options)
    warmup = int(recipe.warmup * steps)

    def factor(step: int) -> float:
        if step < warmup:
            return (step + 1) / warmup
        return (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2

    return optimizer, torch.optim.lr_scheduler.LambdaLR(optimizer, factor)


class Fit(NamedTuple):
    """A trained network, the pool's inputs, and a target's losses after each epoch."""

    network: nn.Module
    inputs: torch.Tensor
    losses: list[torch.Tensor]

    def finish(self, model: ModelId) -> Trained:
        """Predict the pool, and pack what the store keeps."""
        trained = Trained(predict(self.network, self.inputs).cpu().numpy())
        if model.is_target:
            state = self.network.state_dict()
            trained.weights = {name: v.cpu().contiguous().numpy() for name, v in state.items()}
            trained.epoch_losses = torch.stack(self.losses).cpu().numpy()
        return trained


def on_device(batches: list[np.ndarray], device: torch.device) -> list[torch.Tensor]:
    """Send an epoch's batches of row numbers to the device, in one piece."""
    rows = torch.tensor(np.concatenate(batches), device=device)
    return list(rows.split([len(batch) for batch in batches]))


def epoch_batches(
    rows: np.ndarray, count: int, lengths: np.ndarray | None, generator: np.random.Generator
) -> list[np.ndarray]:
    """Return one epoch's batches. Sentences of similar length share one, which saves padding."""
    rows = generator.permutation(rows)
    if lengths is None:
        return np.array_split(rows, count)
    buckets = np.array_split(rows, max(1, count // _BATCHES_PER_BUCKET))
    rows = np.concatenate(
        [bucket[np.argsort(lengths[bucket], kind="stable")] for bucket in buckets]
    )
    batches = np.array_split(rows, count)
    return [batches[i] for i in generator.permutation(count)]


def is_compiled(recipe: Recipe, device: torch.device) -> bool:
    """Return whether ``MIA_COMPILE=1`` applies. Texts have too many shapes of batch to gain."""
    can_gain = device.type == "cuda" and recipe.model in ("cnn", "resnet")
    return can_gain and os.environ.get("MIA_COMPILE") == "1"


def fit_networks(
    recipe: Recipe, data: Encoded, models: list[ModelId], members: np.ndarray, device: torch.device
) -> list[Fit]:
    """Train one network, or several convolutional ones in step. No step waits for the device."""
    inputs, targets = data.tensors(device)
    halves = [np.flatnonzero(mask) for mask in members]
    lengths = (data.inputs != 0).sum(1) if _is_text(inputs) else None
    networks = [build(recipe, data, model).to(device) for model in models]
    joint = networks[0] if len(models) == 1 else SideBySide(networks)
    for network in {joint, *networks}:
        network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    forward = torch.compile(joint, dynamic=False) if is_compiled(recipe, device) else joint
    count = recipe.batches_per_epoch(len(halves[0]))
    optimizer, schedule = make_optimizer(recipe, joint.parameters(), count * recipe.epochs)
    orders = [m.generator("order") for m in models]
    fits = [Fit(n, inputs, []) for n in networks]
    kind = "cuda" if inputs.is_cuda else "cpu"
    mixed = mixed_precision(recipe, device)
    with seeded(models[0], "dropout", device):
        for _ in range(recipe.epochs):
            joint.train()
            own = [epoch_batches(h, count, lengths, o) for h, o in zip(halves, orders, strict=True)]
            batches = [np.stack(step, 1).ravel() for step in zip(*own, strict=True)]
            for batch, rows in zip(batches, on_device(batches, device), strict=True):
                given = inputs[rows] if lengths is None else inputs[rows, : lengths[batch].max()]
                with torch.autocast(kind, torch.bfloat16, enabled=mixed):
                    outputs = forward(given)
                optimizer.zero_grad()
                loss = record_losses(outputs.float(), targets[rows], recipe.label_smoothing)
                (len(models) * loss.mean()).backward()
                optimizer.step()
                schedule.step()
            if isinstance(joint, SideBySide):
                joint.hand_back()
            if not models[0].is_target:  # only a target keeps its losses
                continue
            for fit, half in zip(fits, halves, strict=True):
                with torch.autocast(kind, torch.bfloat16, enabled=mixed):
                    outputs = predict(fit.network, inputs[half])
                fit.losses.append(record_losses(outputs.float(), targets[half], 0.0))
    return fits
