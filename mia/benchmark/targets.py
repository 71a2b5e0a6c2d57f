"""Scoring a run's target models on their members."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from torch import nn

from mia._devices import device_seconds
from mia.attacks import top_k_recall
from mia.scores import last_layer
from mia.scores.columns import column_names, paper_scores
from mia.scores.gradients import Network
from mia.scores.head import as_batch, evaluating, head_call
from mia.scores.inverse import invert_hessian
from mia.scores.law import SignalLaw
from mia.scores.order import (
    Leverages,
    errors_of_losses,
    errors_of_outputs,
    last_layer_share,
    network_leverages,
    network_order,
    record_pulls,
    signal_directions,
)
from mia.scores.prediction import predicted_law
from mia.scores.problem import Problem
from mia.scores.records import check_records
from mia.training.ensemble import Ensemble
from mia.training.store import Trained

PAPER_DAMPING = 1e-5


def loss_quartile_range(epoch_losses: np.ndarray) -> np.ndarray:
    """Return LT-IQR: the interquartile range of each record's loss over the epochs."""
    low, high = np.quantile(epoch_losses, [0.25, 0.75], axis=0)
    return high - low


@dataclass(kw_only=True)
class OpenTarget:
    """A target model with its members. Making it runs the model over them."""

    network: nn.Module  # whose last linear layer is its head
    device: torch.device
    task: str
    records: np.ndarray  # the members' positions in the pool
    inputs: np.ndarray
    targets: np.ndarray
    epoch_losses: np.ndarray | None  # epochs × members
    batch_size: int
    label_smoothing: float = 0.0
    alpha: float = 0.0  # a ridge regression's own penalty

    def __post_init__(self) -> None:
        began = device_seconds(self.device)
        read = last_layer(self.network, self.inputs, batch_size=self.batch_size)
        self.features, self.outputs = read
        self._seconds_to_read = device_seconds(self.device) - began

    @cached_property
    def _head(self) -> nn.Linear:
        with evaluating(self.network):
            return head_call(self.network, as_batch(self.inputs[:2], self.network), None).layer

    @cached_property
    def problem(self) -> Problem:
        """The last layer's fit, with one-hot labels and a ridge that is to be inferred."""
        records = check_records(
            self.features, self.outputs, self.targets, sample_weight=None, task=self.task
        )
        return Problem(records, self.device, head_weight=self._head.weight)

    @property
    def as_trained(self) -> Problem:
        """`problem`, with the label smoothing of its training."""
        return replace(self.problem, label_smoothing=self.label_smoothing)

    def losses(self) -> np.ndarray:
        """Return each member's loss."""
        return paper_scores(self.problem, ["loss"])[0]["loss"]

    @cached_property
    def law(self) -> SignalLaw:
        """The law of each member's signal, as the last layer predicts it."""
        problem = self.as_trained
        return predicted_law(problem, invert_hessian(problem))[0]

    @property
    def has_hidden_weights(self) -> bool:
        """Whether more than the last layer was trained."""
        trained = {weight for weight in self.network.parameters() if weight.requires_grad}
        return not trained <= set(self._head.parameters())

    @cached_property
    def leverages(self) -> Leverages:
        """The members' leverages in all layers."""
        directions = signal_directions(self.outputs, self.targets, self.task)
        network = Network.on_array(self.network, self.inputs, directions, self.batch_size)
        frozen = [name for name, w in self.network.named_parameters() if not w.requires_grad]
        return network_leverages(replace(network, unchanged=frozen))

    def separation(self, epoch_losses: np.ndarray) -> np.ndarray:
        """Return the members' order from all layers, and from their losses after earlier epochs."""
        final = errors_of_outputs(self.outputs, self.targets, self.task)
        pulls = record_pulls([final, *errors_of_losses(epoch_losses, self.task)])
        share = last_layer_share(final, self.targets, self.task)
        return network_order(self.leverages, pulls, self.law.separation()[0], share).separation

    def our_scores(self) -> dict[str, np.ndarray]:
        """Return the accuracy that `law` predicts and, for a network, the order of an audit."""
        scores = {"attack_accuracy": self.law.accuracy()}
        if self.has_hidden_weights:
            earlier = np.empty(0) if self.epoch_losses is None else self.epoch_losses[:-1]
            scores["separation"] = self.separation(earlier)
        return scores

    def scores(self, ridge: float | str | None) -> tuple[pd.DataFrame, dict[str, float]]:
        """Return the rankings of the members, indexed by record, with their seconds and ridges.

        The paper's columns use one-hot labels, and `ridge` or else the paper's damping. Their twins
        end in ``_smoothed`` for the loss as trained, and in ``_auto`` for the inferred ridge.
        """
        if ridge is None:
            ridge = PAPER_DAMPING + self.alpha
        names = column_names(self.task)
        began = device_seconds(self.device)
        columns, _ = paper_scores(replace(self.problem, ridge=ridge), names)
        table = pd.DataFrame(columns, pd.Index(self.records, name="record"))
        facts = {"seconds": self._seconds_to_read + device_seconds(self.device) - began}

        variants = {"auto": (self.problem, names[names.index("leverage") :])}
        if self.label_smoothing:
            smoothed = replace(self.as_trained, ridge=ridge)
            variants["smoothed"] = smoothed, ["loss", "gradient_norm", "influence", "newton"]
            variants["smoothed_auto"] = self.as_trained, ["influence", "newton"]
        for suffix, (problem, wanted) in variants.items():
            columns, used = paper_scores(problem, wanted)
            table = table.join(pd.DataFrame(columns, table.index).add_suffix(f"_{suffix}"))
            facts[suffix] = used["ridge"]
        if self.epoch_losses is not None:
            table["lt_iqr"] = loss_quartile_range(self.epoch_losses)
        return table, facts

    def _scores_by(self, method: str) -> dict[str, np.ndarray]:
        problem = replace(self.as_trained, method=method)
        law, columns = predicted_law(problem, invert_hessian(problem), ["influence", "newton"])
        return {**columns, "attack_accuracy": law.accuracy()}

    def kronecker_agreement(self) -> dict[str, float]:
        """Return the recall of each exact score's top 1% in its Kronecker version's top 5%."""
        exact = self._scores_by("exact")
        approximate = self._scores_by("kronecker")
        return {name: top_k_recall(exact[name], approximate[name]) for name in exact}


def open_target(
    ensemble: Ensemble, number: int, trained: Trained, device: torch.device
) -> OpenTarget:
    """Restore a stored target, and run it over its members."""
    data = ensemble.data
    recipe = ensemble.recipe
    model = ensemble.ids("target", number + 1)[number]
    records = np.flatnonzero(model.members(len(data.targets)))
    batch_size = 64  # pictures and texts need room
    if data.inputs.ndim == 2 and data.inputs.dtype.kind == "f":
        batch_size = 1024
    elif device.type == "cuda" and not ensemble.train:  # our small networks would leave it idle
        batch_size = 256
    return OpenTarget(
        network=ensemble.network(model, trained),
        device=device,
        task="classification" if data.classes else "regression",
        records=records,
        inputs=data.inputs[records],
        targets=data.targets[records],
        epoch_losses=trained.epoch_losses,
        batch_size=batch_size,
        label_smoothing=recipe.label_smoothing,
        alpha=recipe.alpha,
    )
