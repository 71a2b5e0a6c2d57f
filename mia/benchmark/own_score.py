"""Holding a reader's own score against a run's ground truth."""

import copy
import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from torch import nn

from mia._progress import progress
from mia.benchmark.comparison import compare, ranking_tables, score_pairs, scores_by_target
from mia.benchmark.ground_truth import kept_ground_truth
from mia.benchmark.names import SCORES
from mia.benchmark.own_code import is_code
from mia.benchmark.pools import load_data, training_function
from mia.benchmark.runs import Run
from mia.benchmark.settings import load_setting
from mia.benchmark.targets import OpenTarget, open_target
from mia.training.datasets import NAMES as DATA_SETS
from mia.training.datasets import take_pool
from mia.training.ensemble import Ensemble, local_device
from mia.training.recipe import TEXT_MODELS, Recipe
from mia.training.store import default_store
from mia.training.trace import Trace


@dataclass(frozen=True)
class Target:
    """What a score function may use: one target model and its members, in the pool's order.

    Attributes
    ----------
    model : torch.nn.Module
        In evaluation mode. With a built-in recipe, its last layer is ``model.head``. A score may
        change its weights, which are put back afterwards.
    inputs : numpy.ndarray
        The members, as the model reads them.
    targets : numpy.ndarray
        Their labels or values.
    features : numpy.ndarray
        The last layer's input.
    outputs : numpy.ndarray
        Its output.
    epoch_losses : numpy.ndarray or None
        Epochs × members. None for a model that is fitted in closed form, or whose ``train`` does
        not yield it after each epoch.
    """

    model: nn.Module
    inputs: np.ndarray
    targets: np.ndarray
    features: np.ndarray
    outputs: np.ndarray
    epoch_losses: np.ndarray | None


Score = Callable[[Target], ArrayLike]


def check_same_training(run: Run, ensemble: Ensemble) -> None:
    """Refuse code that would not train the models that a run's ground truth is of.

    On another machine that may be only a matter of random numbers, so there it gets a warning.
    """
    facts = run.manifest.get("trace")
    is_certain = bool(ensemble.train) != bool(run.manifest.get("own_code"))
    if facts and not is_certain:
        then = Trace(facts["arithmetic"], facts["settings"], run.tables["trace"].to_numpy().T)
        if ensemble.trace.matches(then):
            return
        is_certain = ensemble.trace.arithmetic == then.arithmetic
    elif not is_certain:  # a run from before traces were kept
        return
    message = (
        "This code does not train the models that the run was made with, so the run's ground truth "
        "may not hold for it. Use the code as it was, or make a new run."
    )
    if is_certain:
        raise ValueError(message)
    warnings.warn(f"{message} If it is unchanged, this machine is the cause.", stacklevel=2)


def _reopened(run: Run, count: int, device: str, store: Any, given: Mapping[str, Any]) -> Ensemble:
    """Return a run's models. Code comes from the caller only, and never from the run's files."""
    facts = run.manifest
    given = {key: value for key, value in given.items() if value is not None}
    if isinstance(live := run.source, Ensemble) and "data" not in given:
        is_same = device == "auto" and store is None and not given
        if is_same and not live.lacking("target", count):
            return live
        # A new one, which checks that the code has not changed since.
        train = training_function(given.get("model"), given.get("train"), live.recipe, live.dataset)
        ensemble = replace(live, store=Path(store or live.store), train=train or live.train)
        ensemble.device = live.device if device == "auto" else device
        check_same_training(run, ensemble)
        return ensemble
    table = facts.get("table") or {}
    named: dict[str, Any] = {"data": table.get("path", facts["data"])}
    named |= {key: table.get(key) for key in ("target", "text")} | {
        "task": table.get("task", "auto")
    }
    if (
        not isinstance(named["data"], str)
        or is_code(named["data"])
        or not (table or named["data"] in DATA_SETS)
    ):
        del named["data"]
    if isinstance(run.source, str):  # the .toml file that the user gave to `load_run`
        setting = load_setting(run.source, facts["scale"])
        named |= {key: value for key in ("model", "train") if (value := getattr(setting, key))}
        named = {"data": setting.data, **named, "task": setting.task}
    named |= given
    if lacking := [key for key in ("data", *facts.get("own_code", ())) if key not in named]:
        raise ValueError(
            f"This run was made with your own {' and '.join(lacking)}, and a saved run executes "
            f"nothing. Pass {'= and '.join(lacking)}= again, or give load_run the .toml file."
        )
    recipe = Recipe.from_mapping(facts["recipe"])
    reads_text = bool(facts.get("own_code")) or recipe.model in TEXT_MODELS
    whole = load_data(named["data"], named["target"], named["task"], named["text"], reads_text)
    dataset = take_pool(whole, min(facts["pool"], len(whole)))
    if dataset.fingerprint != facts["fingerprint"]:
        raise ValueError(
            f"This copy of {facts['data']} has the fingerprint {dataset.fingerprint[:12]} and the "
            f"run's had {facts['fingerprint'][:12]}, so its ground truth is about other records. "
            "Use the run's data, or make a run on yours with `mia benchmark`."
        )
    train = training_function(named.get("model"), named.get("train"), recipe, dataset)
    folder = Path(store or default_store())
    ensemble = Ensemble(dataset, recipe, folder, facts["seed"], device, train=train)
    check_same_training(run, ensemble)
    return ensemble


def _target_count(run: Run, targets: int | None) -> int:
    if targets is not None and (type(targets) is not int or targets < 1):
        raise ValueError(f"targets must be a whole number above 0, got {targets!r}.")
    return targets or int(run.manifest["targets"])


def _opened(ensemble: Ensemble, count: int) -> Iterator[OpenTarget]:
    device = local_device(ensemble.device, ensemble.client)
    models = progress("Scoring", None, "model", iterable=ensemble.models("target", count))
    for number, trained in enumerate(models):
        yield open_target(ensemble, number, trained, device)


def _values(name: str, score: Score, opened: OpenTarget) -> np.ndarray:
    """Return a user's checked score of a target's members. It may change what it gets."""
    arrays = opened.inputs, opened.targets, opened.features, opened.outputs, opened.epoch_losses
    network = opened.network
    weights = copy.deepcopy(network.state_dict())
    trained = [weight.requires_grad for weight in network.parameters()]
    try:
        result: Any = score(Target(network.eval(), *copy.deepcopy(arrays)))
    finally:  # it may have fine-tuned the model, which the next score gets too
        network.load_state_dict(weights)
        for weight, flag in zip(network.parameters(), trained, strict=False):
            weight.requires_grad_(flag).grad = None
    values = np.asarray(result.detach().cpu() if torch.is_tensor(result) else result, dtype=float)
    if values.shape != opened.records.shape:
        count = len(opened.records)
        raise ValueError(f"{name} returned shape {values.shape}. Return {count} numbers.")
    if np.isnan(values).any():
        raise ValueError(f"{name} is NaN at position {np.isnan(values).argmax()}. Replace it.")
    return values


def _check_names(run: Run, scores: Any) -> None:
    if not (isinstance(scores, Mapping) and scores and all(map(callable, scores.values()))):
        raise TypeError('Give each score as a function, by its name, as in {"mine": score}.')
    taken = {*SCORES, *run.tables["recall"]["score"], "record", "target"}
    taken -= {"yours", *run.manifest.get("own_scores", ())}
    for name in scores:
        if not isinstance(name, str) or not name.strip() or name in taken:
            raise ValueError(f"{name!r} cannot name your score. Choose a text that no other has.")


def with_scores(
    run: Run,
    scores: Mapping[str, Score],
    targets: int | None,
    device: str,
    store: Any,
    **given: Any,
) -> Run:
    """Do what `Run.with_scores` says."""
    _check_names(run, scores)
    count = _target_count(run, targets)
    ensemble = _reopened(run, count, device, store, given)
    known = scores_by_target(run.tables)
    scored = []
    for number, opened in enumerate(_opened(ensemble, count)):
        # A comparison needs all scores of one model, and another machine may have trained it anew.
        if number < len(known) and np.allclose(known[number]["loss"], opened.losses(), 1e-3, 1e-6):
            table = known[number]
        else:
            table, _ = opened.scores(run.manifest["overrides"].get("ridge"))
            table = table.assign(**opened.our_scores())
        scored.append(table.assign(**{n: _values(n, f, opened) for n, f in scores.items()}))
    earlier = run.manifest.get("own_scores", [])
    if lost := [name for name in earlier if any(name not in table for table in scored)]:
        warnings.warn(
            f"The targets are not quite those that {', '.join(lost)} scored, so the new run lacks "
            "that. Pass all your scores in one call.",
            stacklevel=3,
        )
        scored = [table.drop(columns=lost, errors="ignore") for table in scored]
    own = [name for name in dict.fromkeys([*earlier, *scores]) if name not in lost]
    truth = kept_ground_truth(run)
    truth |= {
        name: truth[name].query(f"target < {count}") for name in ("recall", "curves", "spearman")
    }
    manifest = run.manifest | {"own_scores": own, "targets": count}
    return Run(manifest, run.tables | compare(truth, scored, own), ensemble)


def evaluate_score(
    score: Score,
    run: Run,
    *,
    targets: int | None = None,
    device: str = "auto",
    store: str | os.PathLike[str] | None = None,
    data: str | os.PathLike[str] | None = None,
    target_column: str | None = None,
) -> pd.DataFrame:
    """Train a run's targets, and no shadows, and hold `score` against its success rates.

    `score` takes a `Target` and returns one number per member, higher for the more exposed.
    The result has the columns of the run's ``recall`` table, with "yours" as the score's name.
    `Run.with_scores` also compares it with the other scores, and draws it.

    A run on your own table knows where that table was, and which column it predicts. If the table
    has moved, or the run's manifest has no ``table``, pass its path as `data`, and `target_column`.
    """
    count = _target_count(run, targets)
    ensemble = _reopened(run, count, device, store, {"data": data, "target": target_column})
    truths = run.tables["asr"].drop(columns="record")
    scored = (
        pd.DataFrame({"yours": _values("score", score, opened)}, opened.records)
        for opened in _opened(ensemble, count)
    )
    return ranking_tables(score_pairs(truths, table) for table in scored)["recall"]
