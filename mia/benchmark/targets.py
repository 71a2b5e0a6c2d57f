"""Scoring target models, by the same code that audits a user's."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from mia._devices import device_seconds, exact_float32
from mia.attacks import top_k_recall
from mia.auditing.exposure.last_layer import LastLayerEstimator
from mia.auditing.exposure.law import SignalLaw
from mia.auditing.exposure.ranked import ranked_by_layers
from mia.auditing.models.data import Data
from mia.auditing.models.labels import label
from mia.auditing.models.pytorch import TorchModel
from mia.auditing.models.tasks import Labelled
from mia.scores.columns import column_names, paper_scores
from mia.training.ensemble import Ensemble
from mia.training.networks import restore
from mia.training.store import Trained

PAPER_DAMPING = 1e-5


def epoch_errors(losses: Any, members: Labelled) -> np.ndarray:
    """Return the members' errors after each epoch but the last, from their `losses`."""
    return (-np.expm1(-losses) if members.has_margins else np.sqrt(losses))[:-1]


@dataclass
class OpenTarget:
    """A target model, read on its members."""

    ensemble: Ensemble
    trained: Trained
    network: nn.Module
    records: np.ndarray  # the members' positions in the pool
    members: Labelled
    estimator: LastLayerEstimator  # as an audit would have it
    seconds: float  # to run it over its members

    def exposure(self) -> tuple[SignalLaw, dict[str, np.ndarray]]:
        """Return the last layer's law, and two rankings: by its accuracy, and as an audit's."""
        scores = self.estimator(self.members)
        rankings = {"attack_accuracy": scores.law.accuracy()}
        if self.members.reading.network:
            errors = epoch_errors(self.trained.epoch_losses, self.members)
            order = ranked_by_layers(scores, self.members, errors).records["separation"]
            rankings["separation"] = order.to_numpy()
        return scores.law, rankings

    def scores(self, ridge: float | str | None) -> tuple[pd.DataFrame, dict[str, float]]:
        """Return the rankings of the members, indexed by record, with their seconds and ridges.

        The paper's columns use one-hot labels, and `ridge` or else the paper's damping. Their twins
        end in ``_smoothed`` for the loss as trained, and in ``_auto`` for the inferred ridge.
        ``lt_iqr`` is the interquartile range of a record's loss over the epochs.
        """
        recipe, device = self.ensemble.recipe, self.estimator.device
        ridge = PAPER_DAMPING + recipe.alpha if ridge is None else ridge
        names, began = column_names(self.members.task), device_seconds(device)
        problem = LastLayerEstimator(device, ridge).problem(self.members)
        table = pd.DataFrame(paper_scores(problem, names)[0], pd.Index(self.records, name="record"))
        facts = {"seconds": self.seconds + device_seconds(device) - began}
        variants = {"auto": (replace(problem, ridge="auto"), names[names.index("leverage") :])}
        if recipe.label_smoothing:
            smoothed = replace(problem, label_smoothing=recipe.label_smoothing)
            variants["smoothed"] = smoothed, ["loss", "gradient_norm", "influence", "newton"]
            variants["smoothed_auto"] = replace(smoothed, ridge="auto"), ["influence", "newton"]
        for suffix, variant in variants.items():
            columns, used = paper_scores(*variant)
            table = table.join(pd.DataFrame(columns, table.index).add_suffix(f"_{suffix}"))
            facts[suffix] = used["ridge"]
        if (losses := self.trained.epoch_losses) is not None:
            table["lt_iqr"] = np.subtract(*np.quantile(losses, [0.75, 0.25], axis=0))
        return table, facts

    def kronecker_agreement(self) -> dict[str, float]:
        """Return the recall of each exact score's top 1% in its Kronecker version's top 5%."""
        estimates = (
            replace(self.estimator, method=m)(self.members) for m in ("exact", "kronecker")
        )
        exact, approximate = (e.columns | e.law.success(0.01) for e in estimates)
        names = ("influence", "newton", "attack_accuracy")
        return {name: top_k_recall(exact[name], approximate[name]) for name in names}


def open_target(
    ensemble: Ensemble, number: int, trained: Trained, device: torch.device
) -> OpenTarget:
    """Restore a stored target, and run it over its members."""
    data, recipe = ensemble.data, ensemble.recipe
    network = restore(recipe, data, trained.weights).to(device)
    records = np.flatnonzero(ensemble.ids("target", number + 1)[number].members(len(data.targets)))
    model = TorchModel(network, batch_size=1024 if data.inputs.dtype.kind == "f" else 64)
    began = device_seconds(device)
    with exact_float32():
        reading = model.read(Data(data.inputs[records], data.targets[records]))
    members = label(reading, "classification" if data.classes else "regression")
    estimator = LastLayerEstimator(device, label_smoothing=recipe.label_smoothing)
    seconds = device_seconds(device) - began
    return OpenTarget(ensemble, trained, network, records, members, estimator, seconds)
