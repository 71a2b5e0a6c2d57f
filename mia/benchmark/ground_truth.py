"""Attacking an ensemble's shadow models, to learn which records are really exposed."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mia._devices import device_seconds
from mia._files import PACKAGE, digest
from mia.attacks import lira, rmia, shokri, success_rate, tpr_at_fpr
from mia.attacks.signals import margin, residual
from mia.training.datasets import Dataset
from mia.training.ensemble import Ensemble
from mia.training.store import read_arrays, write_arrays

ATTACKS = (
    "lira", "lira-signed", "lira-pooled", "lira-offline", "lira-in-sample",
    "rmia", "rmia-offline", "shokri",
)  # fmt: skip
FALSE_POSITIVE_RATES = np.logspace(-5, 0, 31)
_GUESSES_IN_ROC = 4 * 10**6


def attacks_for(dataset: Dataset, wanted: list[str] | None) -> list[str]:
    """Check a choice of attacks. Only a regressor has a signed residual."""
    possible = [name for name in ATTACKS if name != "lira-signed" or not dataset.class_names]
    if wanted is not None and (not wanted or set(wanted) - set(possible)):
        raise ValueError(f"attack must be among {', '.join(possible)}, got {', '.join(wanted)}.")
    return possible if wanted is None else list(dict.fromkeys(wanted))


def cached_arrays(
    ensemble: Ensemble, key: Any, sources: list[Path], compute: Callable[[], dict[str, Any]]
) -> dict[str, np.ndarray]:
    """Arrays derived from stored models, kept beside them until the code in `sources` changes."""
    identity = [key, ensemble.seed, digest(*sources), version("scikit-learn")]
    name = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:20]
    path = ensemble.folder.path / "derived" / f"{name}.npz"
    if (stored := read_arrays(path)) is None:
        write_arrays(path, arrays := compute(), {})
        return {name: np.asarray(value) for name, value in arrays.items()}
    return stored[0]


@dataclass
class Shadows:
    """A range of one role's models, and what attacks achieve on them."""

    ensemble: Ensemble
    role: str
    start: int
    stop: int

    @cached_property
    def outputs(self) -> np.ndarray:
        """Models × records × outputs."""
        return np.stack(
            [m.outputs for m in self.ensemble.models(self.role, self.stop)[self.start :]]
        )

    @cached_property
    def members(self) -> np.ndarray:
        """Models × records."""
        return self.ensemble.members(self.role, self.stop)[self.start :]

    @cached_property
    def signed(self) -> np.ndarray:
        """The logit margin, or the residual."""
        dataset = self.ensemble.dataset
        if dataset.class_names:
            return np.stack([margin(logits, dataset.targets) for logits in self.outputs])
        return residual(self.outputs, dataset.targets)[..., 0]

    def signal(self, attack: str) -> np.ndarray:
        """What a variant of LiRA watches. For a regressor the paper's is −(squared error)."""
        plain = self.ensemble.dataset.class_names or attack == "lira-signed"
        return self.signed if plain else -np.square(self.signed)

    def _losses(self) -> np.ndarray:
        if self.ensemble.dataset.class_names:
            return np.asarray(np.logaddexp(0, -self.signed))
        # Scaled as a Gaussian likelihood, so that y's unit cancels.
        squares = np.square(self.signed)
        return np.asarray(squares / (2 * squares.mean() or 1))

    def scores(self, attack: str) -> tuple[np.ndarray, float | str]:
        """The attack's score for each model and record, and its threshold."""
        if attack == "shokri":
            targets = self.ensemble.dataset.targets
            return shokri(self.outputs, targets, self.members, seed=self.ensemble.seed), "others"
        if attack.startswith("rmia"):
            return rmia(self._losses(), self.members, online=attack == "rmia"), "others"
        ratios = lira(
            self.signal(attack),
            self.members,
            online=attack != "lira-offline",
            pooled_variance=attack == "lira-pooled",
            leave_out=attack != "lira-in-sample",
        )
        return ratios, {"lira-offline": "others", "lira-in-sample": "own"}.get(attack, 0.0)

    def outcome(self, attack: str) -> dict[str, np.ndarray]:
        """Each record's ``asr``, the ``tpr`` curve of all, and the ``seconds``."""

        def compute() -> dict[str, Any]:
            _ = self.outputs  # so that loading is not timed
            began = device_seconds(torch.device("cpu"))
            scores, threshold = self.scores(attack)
            rates = success_rate(scores, self.members, threshold=threshold)
            seconds = device_seconds(torch.device("cpu")) - began
            some = slice(max(2, _GUESSES_IN_ROC // scores.shape[1]))
            curve = tpr_at_fpr(scores[some], self.members[some], FALSE_POSITIVE_RATES)
            return {"asr": rates, "tpr": curve, "seconds": seconds}

        key = [attack, self.role, self.start, self.stop]
        return cached_arrays(self.ensemble, key, [PACKAGE / "attacks", Path(__file__)], compute)
