"""One setting, from training to tables."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from mia._devices import device_seconds, hardware_name, resolve_device
from mia._progress import progress
from mia.benchmark import full_influence as whole_network
from mia.benchmark import prediction
from mia.benchmark.comparison import SHOWN_SCORES, comparison_tables
from mia.benchmark.ground_truth import Shadows, attacks_for, cached_arrays
from mia.benchmark.plain import plain_seconds
from mia.benchmark.pools import load_pool
from mia.benchmark.runs import Run, provenance
from mia.benchmark.settings import Setting
from mia.benchmark.targets import OpenTarget, open_target
from mia.exposure.law import SignalLaw
from mia.scores.problem import check_ridge
from mia.training.ensemble import Ensemble
from mia.training.store import Trained, default_store


class _Scored(NamedTuple):
    tables: list[pd.DataFrame]
    facts: pd.DataFrame
    influence: list[pd.DataFrame]
    predicted: list[dict[str, SignalLaw]]


def run_benchmark(
    setting: str,
    *,
    scale: str = "cpu",
    pool: int | None = None,
    shadows: int | None = None,
    targets: int | None = None,
    check_shadows: int | None = None,
    seed: int = 0,
    device: str = "auto",
    attacks: Sequence[str] | None = None,
    ridge: float | str | None = None,
    recipe: Mapping[str, Any] | None = None,
    target_column: str | None = None,
    store: str | os.PathLike[str] | None = None,
    client: Any = None,
) -> Run:
    """Train a setting's models, attack the shadows, score the targets, and compare the two.

    Models that are in the store are not trained again, so an interrupted run resumes.

    Parameters
    ----------
    setting : str
        A built-in setting's name, the path of a .toml setting, or the path of a table.
    scale : "cpu" or "paper"
    pool, shadows, targets : int, optional
        In place of the setting's own.
    check_shadows : int, optional
        Further shadows that check the ground truth. With fewer than `shadows`, its two halves
        are compared. If `shadows` is given, the default is none.
    seed : int
    device : str
        For training, features and scores.
    attacks : list of str, optional
        By default all: lira, lira-signed (regression), lira-pooled, lira-offline, lira-in-sample,
        rmia, rmia-offline and shokri.
    ridge : float or "auto", optional
        For the paper's columns. By default 1e-5, plus a ridge regression's own penalty.
    recipe : dict, optional
        Fields of the recipe to change.
    target_column : str, optional
        The column of a table to predict.
    store : path, optional
        The model store. By default it is in the user's cache.
    client : distributed.Client, optional
        Train on this Dask cluster. Attacks and scores still run here.

    Returns
    -------
    Run
        Not yet saved.
    """
    if type(seed) is not int or seed < 0:
        raise ValueError(f"seed must be a whole number, 0 or more, got {seed!r}.")
    check_ridge(0 if ridge is None else ridge)
    here = resolve_device("auto" if client else device)
    asked = {"pool": pool, "shadows": shadows, "targets": targets, "recipe": recipe or None}
    check_shadows = 0 if check_shadows is None and shadows is not None else check_shadows
    chosen, dataset = load_pool(setting, scale, target_column, check_shadows=check_shadows, **asked)
    names = attacks_for(dataset, None if attacks is None else list(attacks))
    ensemble = Ensemble(
        dataset, chosen.recipe, Path(store or default_store()), seed, device, client
    )

    trained = ensemble.models("target", chosen.targets)
    shadow_models = ensemble.models("shadow", chosen.shadows)
    scored, scoring, influence, predicted = _score_targets(chosen, ensemble, trained, ridge, here)
    first = Shadows(ensemble, "shadow", 0, chosen.shadows)
    tables, attack_seconds = comparison_tables(chosen, first, names, scored)
    if (attack := "lira" if dataset.class_names else "lira-signed") in names:
        members = [table.index.to_numpy() for table in scored]
        tables["reliability"] = prediction.reliability_table(first, attack, predicted, members)
        tables["precision"] = prediction.precision_table(first, attack, scored)
    tables["scores"] = scored[0][SHOWN_SCORES].astype("float32").reset_index()
    seconds = {
        "model": float(np.mean([model.facts["seconds"] for model in shadow_models])),
        "plain_model": plain_seconds(
            chosen.recipe,
            ensemble.data,
            here,
            partial(device_seconds, here),
            steps=5 if ensemble.data.inputs.ndim == 4 else 50,
        ),
        "backbone": ensemble.data.seconds,
        "scores": float(scoring.pop("seconds").median()),
        "attacks": attack_seconds,
    }
    if influence:
        tables["influence"] = pd.concat(influence, ignore_index=True)
        seconds["full_influence_per_record"] = float(tables["influence"].pop("seconds").mean())
    if ensemble.data.classes > 2:
        opened = open_target(ensemble, 0, trained[0], here)
        tables["kronecker"] = pd.DataFrame([opened.kronecker_agreement()])
    overrides = {**asked, "ridge": ridge}
    manifest = {
        **_description(chosen, ensemble, trained, shadow_models),
        "overrides": {name: value for name, value in overrides.items() if value is not None},
        "ridge": scoring.median().to_dict(),
        "scoring_hardware": hardware_name(here),
        "seconds": seconds,
        **provenance(),
    }
    return Run(manifest, tables)


def _score_targets(
    setting: Setting,
    ensemble: Ensemble,
    trained: list[Trained],
    ridge: float | str | None,
    device: torch.device,
) -> _Scored:
    scored, facts, influence, laws, rules = [], [], [], [], {}
    with progress("Scoring targets", len(trained), "model") as bar:
        for number, model in enumerate(trained):
            target = open_target(ensemble, number, model, device)
            table, fact = target.scores(ridge)
            laws.append(target.law())
            if number == 0:
                fact |= (ridges := target.other_ridges())
                rules = {rule: target.law(value) for rule, value in ridges.items()}
            scored.append(table.assign(**laws[-1].success(0.01, ["attack_accuracy"])))
            facts.append(fact)
            if setting.influence_sample and number < setting.influence_targets:
                sample = _sampled_influence(setting, number, target)
                influence.append(sample.join(table[SHOWN_SCORES], on="record"))
            bar.update()
    predicted = [prediction.variants(laws, number) for number in range(len(trained))]
    predicted[0] |= rules
    return _Scored(scored, pd.DataFrame(facts), influence, predicted)


def _sampled_influence(setting: Setting, number: int, target: OpenTarget) -> pd.DataFrame:
    ensemble, device = target.ensemble, target.estimator.device
    sizes = [setting.influence_sample, setting.hessian_sample]

    def compute() -> dict[str, Any]:
        generator = ensemble.ids("target", number + 1)[number].generator("influence")
        records, for_hessian = (np.sort(generator.permutation(target.records)[:n]) for n in sizes)
        began = device_seconds(device)
        result = whole_network.full_influence(
            target.network, *ensemble.data.tensors(device), records, for_hessian
        )._asdict()
        seconds = np.full(len(records), (device_seconds(device) - began) / len(records))
        return {
            "record": records,
            "full_influence": result.pop("values"),
            **result,
            "seconds": seconds,
        }

    columns = cached_arrays(ensemble, [number, *sizes], [Path(whole_network.__file__)], compute)
    return pd.DataFrame({"target": number, **columns})


def _fit(ensemble: Ensemble, targets: list[Trained]) -> dict[str, Any]:
    """The targets' accuracy, or R², on their members and on the rest."""
    truth, members = ensemble.dataset.targets, ensemble.members("target", len(targets))
    outputs = np.stack([target.outputs for target in targets])
    if ensemble.dataset.class_names:
        measure, quality = "accuracy", outputs.argmax(2) == truth
    else:
        measure, quality = "R²", 1 - np.square(outputs[..., 0] - truth) / truth.var()
    # Medians over the targets, since one extreme held-out record can ruin a model's R².
    train, held_out = (
        float(np.median(quality.mean(1, where=side))) for side in (members, ~members)
    )
    return {"measure": measure, "train": train, "held_out": held_out}


def _description(
    setting: Setting, ensemble: Ensemble, targets: list[Trained], shadows: list[Trained]
) -> dict[str, Any]:
    dataset = ensemble.dataset
    departures = [f"{name} = {value}" for name, value in setting.changes.items()]
    if setting.ours:
        departures.append(f"Our own choice: {', '.join(setting.ours)}")
    head = targets[0].weights["head.weight"]
    return {
        "setting": setting.name,
        "title": setting.title,
        "scale": setting.scale,
        "data": Path(setting.data).name,
        "pool": len(dataset),
        "shadows": setting.shadows,
        "targets": setting.targets,
        "check_shadows": setting.check_shadows,
        "hessian_sample": setting.hessian_sample if setting.influence_sample else 0,
        "seed": ensemble.seed,
        **{
            fact: ", ".join(sorted({model.facts[fact] for model in targets + shadows}))
            for fact in ("device", "hardware", "precision")
        },
        "fingerprint": dataset.fingerprint,
        "recipe": setting.recipe.as_mapping(),
        "ours": list(setting.ours),
        "head": {"features": head.shape[1], "outputs": head.shape[0]},
        "fit": _fit(ensemble, targets),
        "rebuilt_data": "rebuilt" in dataset.departure,
        "departures": departures + [dataset.departure] * bool(dataset.departure),
    }
