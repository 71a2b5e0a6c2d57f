"""The time of a network's order, beside its training and beside kronfluence."""

import tempfile
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.utils.data import TensorDataset

import mia
from mia._devices import median_seconds, resolve_device, threads
from mia._extras import require
from mia.benchmark.pools import load_pool
from mia.benchmark.settings import load_setting
from mia.training.encoding import Encoded
from mia.training.recipe import ModelId
from mia.training.single import fit_networks, predict, record_losses
from mia_audit.models.data import Data
from mia_audit.models.pytorch import TorchModel
from mia_book.studies.ranking_cases import Case
from mia_book.studies.score_speed import wall_clock

_KRONFLUENCE_MOST = 10**6  # parameters. Past this it takes hours on one core.
_RESNET_IMAGES = 1536  # that are timed


def _self_influence(model: Any, data: Any) -> np.ndarray:
    """Return kronfluence's EK-FAC self-influence, with the damping that we use too."""
    kronfluence = require("kronfluence", "test")

    class Task(kronfluence.Task):  # type: ignore[name-defined,misc]
        def compute_train_loss(self, batch: Any, model: Any, sample: bool = False) -> Any:
            outputs, targets = model(batch[0]), batch[1]
            if sample and targets.is_floating_point():
                targets = torch.normal(outputs.detach()[:, 0], 0.5**0.5)
            elif sample:
                targets = outputs.detach().softmax(1).multinomial(1)[:, 0]
            return record_losses(outputs, targets, 0).sum()

        compute_measurement = compute_train_loss

    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        prepared, records = kronfluence.prepare_model(model, Task()), TensorDataset(*data)
        on_cpu = resolve_device().type == "cpu"
        analyzer = kronfluence.Analyzer(
            "all", prepared, Task(), cpu=on_cpu, disable_tqdm=True, output_dir=folder
        )
        analyzer.fit_all_factors("own", records, 64)
        damped = kronfluence.ScoreArguments(damping_factor=None)
        analyzer.compute_self_scores("own", "own", records, 64, score_args=damped)
        return np.asarray(analyzer.load_self_scores("own")["all_modules"])


def _timed(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    clock = wall_clock(resolve_device())
    began = clock()
    return function(*arguments), clock() - began


@threads(1)
def case_cost(case: Case, seed: int) -> tuple[dict[str, float], np.ndarray | None]:
    """Return the seconds of each step for one target, and kronfluence's scores of its members."""
    rows = np.flatnonzero(case.half(seed))
    checkpoints: list[Any] = []
    model, training = _timed(case.train, rows, seed, checkpoints)
    inputs, targets = (each[rows] for each in case.pool)
    network = TorchModel(model, checkpoints=checkpoints).read(Data(inputs, targets)).network
    assert network
    batches = inputs.to(resolve_device()).split(64)
    seconds = {
        "epoch": training / case.epochs,
        "layers": _timed(lambda: case.opened(model, rows, losses=None).leverages)[1],
        "forward": _timed(lambda: [predict(model, batch) for batch in batches])[1],
        "checkpoint": _timed(list, network.earlier_outputs())[1] / len(checkpoints),
    }
    if sum(each.numel() for each in model.parameters()) >= _KRONFLUENCE_MOST:
        return seconds, None
    scores, seconds["kronfluence"] = _timed(_self_influence, model, (inputs, targets))
    return seconds, scores


@threads(1)
def resnet_cost() -> dict[str, float]:
    """Time one epoch of the paper's ResNet-20 on some of CIFAR-10, and its whole audit on those."""
    recipe = load_setting("cifar100-resnet20", "paper").recipe
    recipe = replace(recipe, epochs=1, dropout=0.0, precision="float32")
    dataset = load_pool("cifar10-cnn", "reduced", None, pool=_RESNET_IMAGES)[1]
    data = Encoded(dataset.inputs, dataset.targets, len(dataset.class_names))
    everyone = np.ones((1, len(dataset)), bool)

    def train() -> torch.nn.Module:
        models = [ModelId(0, "shadow", 0)]
        return fit_networks(recipe, data, models, everyone, resolve_device())[0].network

    network = train()
    return {
        "records": len(dataset),
        "epoch": median_seconds(train),
        "audit": median_seconds(lambda: mia.audit(network, data.inputs, data.targets)),
    }
