"""Scoring target models, by the same code that audits a user's."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import nn

from mia._devices import device_seconds
from mia.attacks import top_k_recall
from mia.auditing import torch_models
from mia.auditing.batches import Batches
from mia.auditing.layer import LastLayer
from mia.auditing.scoring import Options, score_layer
from mia.training.ensemble import Ensemble
from mia.training.networks import restore
from mia.training.store import Trained

PAPER_DAMPING = 1e-5


@dataclass
class OpenTarget:
    """A target model, with its last layer on its members."""

    network: nn.Module
    records: np.ndarray  # the members' positions in the pool
    layer: LastLayer
    trained: Trained
    seconds: float  # to run it over its members


def open_target(
    ensemble: Ensemble, number: int, trained: Trained, device: torch.device
) -> OpenTarget:
    """Restore a stored target, and run it over its members."""
    data = ensemble.data
    network = restore(ensemble.recipe, data, trained.weights).to(device)
    records = np.flatnonzero(ensemble.ids("target", number + 1)[number].members(len(data.targets)))
    began = device_seconds(device)
    batches = Batches(data.inputs[records], None, 1024 if data.inputs.dtype.kind == "f" else 64)
    layer, _ = torch_models.extract(network, batches)
    layer.task = "classification" if data.classes else "regression"
    return OpenTarget(network, records, layer, trained, device_seconds(device) - began)


def score_target(
    ensemble: Ensemble, target: OpenTarget, ridge: float | str | None, device: torch.device
) -> tuple[pd.DataFrame, dict[str, float]]:
    """Every score of one target, indexed by record, with the seconds and ridges of the scoring.

    The paper's columns use one-hot labels, and `ridge` or else the paper's damping. Their twins
    end in ``_smoothed`` for the loss as trained, and in ``_auto`` for the inferred ridge.
    ``lt_iqr`` is the interquartile range of a record's loss over the epochs.
    """
    recipe, labels = ensemble.recipe, ensemble.data.targets[target.records]
    ridge = PAPER_DAMPING + recipe.alpha if ridge is None else ridge
    dependent = ["leverage", "influence", "newton"] + ["exact_gap"] * (not ensemble.data.classes)
    names = ["loss", "gradient_norm", *["entropy"] * bool(ensemble.data.classes), *dependent]
    began = device_seconds(device)
    table, _ = score_layer(target.layer, labels, Options(ridge=ridge, device=device), names)
    facts = {"seconds": target.seconds + device_seconds(device) - began}
    variants: list[tuple[str, float | str, float, list[str]]] = [("auto", "auto", 0.0, dependent)]
    if smoothing := recipe.label_smoothing:
        variants += [
            ("smoothed", ridge, smoothing, ["loss", "gradient_norm", "influence", "newton"]),
            ("smoothed_auto", "auto", smoothing, ["influence", "newton"]),
        ]
    for suffix, penalty, smoothing, names in variants:
        options = Options(ridge=penalty, label_smoothing=smoothing, device=device)
        variant, info = score_layer(target.layer, labels, options, names)
        table = table.join(variant.add_suffix(f"_{suffix}"))
        facts[suffix] = info["ridge"]
    if (losses := target.trained.epoch_losses) is not None:
        table["lt_iqr"] = np.subtract(*np.quantile(losses, [0.75, 0.25], axis=0))
    return table.set_axis(pd.Index(target.records, name="record")), facts


def kronecker_agreement(
    ensemble: Ensemble, target: OpenTarget, device: torch.device
) -> dict[str, float]:
    """The share of each exact score's top 1% that is in its Kronecker approximation's top 5%."""
    names, labels = (
        ["influence", "newton", "attack_accuracy"],
        ensemble.data.targets[target.records],
    )
    options = Options(label_smoothing=ensemble.recipe.label_smoothing, device=device)
    exact, approximate = (
        score_layer(target.layer, labels, replace(options, method=method), names)[0]
        for method in ("exact", "kronecker")
    )
    return {name: top_k_recall(exact[name], approximate[name]) for name in names}
