"""Fill the model store with a CIFAR setting's models, faster than PyTorch does with AVX2."""

import argparse
from typing import cast

import numpy as np
import torch
from filelock import Timeout
from torch import nn

from mia._devices import device_seconds, hardware_name
from mia.benchmark.pools import load_pool
from mia.training.encoding import Encoded
from mia.training.ensemble import Ensemble
from mia.training.networks import build, seeded
from mia.training.recipe import ModelId, Recipe
from mia.training.single import epoch_batches, pack, predict, record_losses
from mia.training.store import Trained, default_store
from tools.winograd.bindings import Body
from tools.winograd.cnn import CNN
from tools.winograd.resnet import ResNet

CPU = torch.device("cpu")
BODIES: dict[tuple[str, tuple[int, ...]], type[CNN | ResNet]] = {
    ("cnn", (32, 64, 128)): CNN,
    ("resnet", (16, 32, 64)): ResNet,
}
_CHECKED_RECORDS = 64


@torch.no_grad()
def _predict(network: nn.Sequential, body: Body, inputs: torch.Tensor) -> torch.Tensor:
    network.eval()
    batches = inputs.split(min(len(body.pictures), 42))  # few enough to stay in the cache
    return torch.cat([network[-1](body.forward(batch)) for batch in batches])


def train(recipe: Recipe, data: Encoded, model: ModelId) -> Trained:
    """Train `model` from the initial weights, batches and dropout masks that the package uses."""
    kind = BODIES.get((recipe.model, recipe.widths))
    if not kind or data.inputs.shape[1:] != (32, 32, 3) or recipe.precision == "bfloat16":
        raise ValueError(
            "These kernels train a cnn of widths 32, 64, 128 or a resnet of widths 16, 32, 64, on "
            "32 by 32 colour images, in float32. Use `mia benchmark` for anything else."
        )
    began = device_seconds(CPU)
    inputs, targets = data.tensors(CPU)
    rows = np.flatnonzero(model.members(len(targets)))
    count = recipe.batches_per_epoch(len(rows))
    network = build(recipe, data, model)
    body, head = kind(cast(nn.Sequential, network.body), -(-len(rows) // count)), network[-1]
    optimizer, schedule = recipe.make_optimizer(network.parameters(), count * recipe.epochs)
    order, losses = model.generator("order"), []
    with seeded(model, "dropout", CPU):
        for _ in range(recipe.epochs):
            network.train()
            for batch in epoch_batches(rows, count, None, order):
                features = body.forward(inputs[batch]).requires_grad_()
                head.zero_grad()
                loss = record_losses(head(features), targets[batch], recipe.label_smoothing)
                loss.mean().backward()
                body.backward(cast(torch.Tensor, features.grad))
                optimizer.step()
                schedule.step()
            if model.is_target:
                outputs = _predict(network, body, inputs[rows])
                losses.append(record_losses(outputs, targets[rows], 0.0))
    outputs = _predict(network, body, inputs)
    if not outputs.isfinite().all():
        raise ValueError(f"Training diverged for {model}. Lower the recipe's learning_rate.")
    by_pytorch = predict(network, inputs[:_CHECKED_RECORDS])
    torch.testing.assert_close(outputs[:_CHECKED_RECORDS], by_pytorch, atol=1e-3, rtol=1e-3)
    for name, steps in network.named_buffers():
        if name.endswith("num_batches_tracked"):
            steps.fill_(count * recipe.epochs)
    trained = pack(network, outputs, model, losses)
    trained.facts = {
        "seconds": device_seconds(CPU) - began,
        "device": "cpu",
        "hardware": hardware_name(CPU),
        "precision": "float32 (Winograd kernels)",
    }
    return trained


def fill(ensemble: Ensemble, models: list[ModelId]) -> None:
    """Train each model that the store lacks and that no other process is training."""
    for model in models:
        try:
            with ensemble.shelf.claim(model).acquire(timeout=0):
                if ensemble.shelf.load(model) is None:
                    trained = train(ensemble.recipe, ensemble.data, model)
                    ensemble.shelf.save(model, trained)
                    print(f"{model.role} {model.number}: {trained.facts['seconds']:.0f} s")
        except Timeout:
            print(f"{model.role} {model.number}: left to another process")


def main() -> None:
    """Run one of these for each core."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("setting", help="cifar10-cnn, cifar100-resnet20, or a .toml setting")
    parser.add_argument("--scale", default="cpu", choices=["cpu", "paper"])
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    setting, dataset = load_pool(arguments.setting, arguments.scale)
    ensemble = Ensemble(dataset, setting.recipe, default_store(), device="cpu")
    fill(
        ensemble, ensemble.ids("target", setting.targets) + ensemble.ids("shadow", setting.shadows)
    )


if __name__ == "__main__":
    main()
