"""Training one network at a time, and what every trainer needs to finish a model."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from mia.training.encoding import Encoded, mixed_precision
from mia.training.networks import build, seeded
from mia.training.recipe import ModelId, Recipe
from mia.training.store import Trained

_BATCHES_PER_BUCKET = 50


def record_losses(outputs: torch.Tensor, targets: torch.Tensor, smoothing: float) -> torch.Tensor:
    """Each record's cross-entropy or squared error. Outputs run along dimension 1."""
    if targets.is_floating_point():
        return (outputs.squeeze(1) - targets).square()
    return F.cross_entropy(outputs, targets, reduction="none", label_smoothing=smoothing)


def _is_text(inputs: torch.Tensor) -> bool:
    return inputs.dtype == torch.int64


@torch.no_grad()
def predict(network: nn.Module, inputs: torch.Tensor) -> torch.Tensor:
    """Outputs in evaluation mode. Text goes through in order of length."""
    network.eval()
    size = 2048 if inputs.is_cuda or inputs.is_floating_point() else 64
    if not _is_text(inputs):
        return torch.cat([network(batch) for batch in inputs.split(size)])
    order = (inputs != 0).sum(1).argsort(stable=True)
    return torch.cat([network(inputs[rows]) for rows in order.split(size)])[order.argsort()]


def finish(
    model: ModelId, network: nn.Module, inputs: torch.Tensor, losses: list[torch.Tensor]
) -> Trained:
    """Predict the pool, and pack what the store keeps of a trained network."""
    trained = Trained(predict(network, inputs).cpu().numpy())
    if model.is_target:
        trained.weights = {n: v.cpu().contiguous().numpy() for n, v in network.state_dict().items()}
        trained.epoch_losses = torch.stack(losses).cpu().numpy() if losses else None
    return trained


def epoch_batches(
    rows: np.ndarray, count: int, lengths: np.ndarray | None, generator: np.random.Generator
) -> list[np.ndarray]:
    """One epoch's batches. Sentences of similar length share one, which saves padding."""
    rows = generator.permutation(rows)
    if lengths is None:
        return np.array_split(rows, count)
    buckets = np.array_split(rows, max(1, count // _BATCHES_PER_BUCKET))
    rows = np.concatenate(
        [bucket[np.argsort(lengths[bucket], kind="stable")] for bucket in buckets]
    )
    batches = np.array_split(rows, count)
    return [batches[i] for i in generator.permutation(count)]


def fit_single(
    recipe: Recipe, data: Encoded, model: ModelId, members: np.ndarray, device: torch.device
) -> tuple[nn.Module, torch.Tensor, list[torch.Tensor]]:
    """Train `model`. Returns it, the pool's inputs, and a target's losses after each epoch."""
    inputs, targets = data.tensors(device)
    rows = np.flatnonzero(members)
    lengths = (data.inputs != 0).sum(1) if _is_text(inputs) else None
    network = build(recipe, data, model).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    count = recipe.batches_per_epoch(len(rows))
    optimizer, schedule = recipe.make_optimizer(network.parameters(), count * recipe.epochs)
    order, losses = model.generator("order"), []
    kind, mixed = "cuda" if inputs.is_cuda else "cpu", mixed_precision(recipe, device)
    with seeded(model, "dropout", device):
        for _ in range(recipe.epochs):
            network.train()
            for batch in epoch_batches(rows, count, lengths, order):
                with torch.autocast(kind, torch.bfloat16, mixed):
                    outputs = network(inputs[batch])
                optimizer.zero_grad()
                loss = record_losses(outputs.float(), targets[batch], recipe.label_smoothing)
                loss.mean().backward()
                optimizer.step()
                schedule.step()
            if model.is_target:
                with torch.autocast(kind, torch.bfloat16, mixed):
                    outputs = predict(network, inputs[rows])
                losses.append(record_losses(outputs.float(), targets[rows], 0.0))
    return network, inputs, losses
