"""One setting, from training to tables."""

import os
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mia._devices import device_seconds, hardware_name, resolve_device
from mia._progress import progress
from mia.benchmark import prediction
from mia.benchmark.comparison import SHOWN_SCORES, Tables, compare
from mia.benchmark.full_influence import sampled_influence
from mia.benchmark.ground_truth import attack_shadows, kept_ground_truth, law_attack
from mia.benchmark.plain import plain_seconds
from mia.benchmark.pools import load_pool
from mia.benchmark.runs import Run, provenance
from mia.benchmark.shadows import Shadows, attacks_for
from mia.benchmark.targets import open_target
from mia.exposure.law import EXPOSURE
from mia.scores.problem import check_ridge
from mia.training.ensemble import Ensemble
from mia.training.store import Trained, default_store

_RANKED = {
    "audit": "attack_accuracy",
    "last_layer": "accuracy_last_layer",
    "one_model": "accuracy_no_holdout",
}


class Experiment:
    """A checked choice of what to run, before any training. `run_benchmark` explains each part."""

    def __init__(
        self,
        setting: str,
        scale: str,
        seed: int,
        device: str,
        attacks: Sequence[str] | None,
        ridge: float | str | None,
        recipe: Mapping[str, Any] | None,
        target_column: str | None,
        store: str | os.PathLike[str] | None,
        client: Any,
        pool: int | None,
        shadows: int | None,
        targets: int | None,
        check_shadows: int | None,
    ) -> None:
        if type(seed) is not int or seed < 0:
            raise ValueError(f"seed must be a whole number, 0 or more, got {seed!r}.")
        check_ridge(0 if ridge is None else ridge)
        self.ridge, self.device = ridge, resolve_device("auto" if client else device)
        if check_shadows is None and shadows is not None:
            check_shadows = 0
        asked = {"pool": pool, "shadows": shadows, "targets": targets, "recipe": recipe or None}
        self.overrides = {k: v for k, v in {**asked, "ridge": ridge}.items() if v is not None}
        self.setting, dataset = load_pool(
            setting, scale, target_column, check_shadows=check_shadows, **asked
        )
        self.attacks = attacks_for(dataset, None if attacks is None else list(attacks))
        folder = Path(store or default_store())
        self.ensemble = Ensemble(dataset, self.setting.recipe, folder, seed, device, client)

    def description(self) -> dict[str, Any]:
        """The part of the manifest that is known beforehand."""
        setting, dataset = self.setting, self.ensemble.dataset
        departures = [f"{name} = {value}" for name, value in setting.changes.items()]
        if setting.ours:
            departures.append(f"Our own choice: {', '.join(setting.ours)}")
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
            "seed": self.ensemble.seed,
            "fingerprint": dataset.fingerprint,
            "recipe": setting.recipe.as_mapping(),
            "ours": list(setting.ours),
            "rebuilt_data": "rebuilt" in dataset.departure,
            "departures": departures + [dataset.departure] * bool(dataset.departure),
            "overrides": self.overrides,
        }

    def run(self) -> Run:
        """Train the models that the store lacks, attack the shadows, and score the targets."""
        setting, ensemble = self.setting, self.ensemble
        targets = ensemble.models("target", setting.targets)
        facts = [model.facts for model in ensemble.models("shadow", setting.shadows)]
        truth, attack_seconds = attack_shadows(setting, ensemble, self.attacks)
        tables, scored, scoring = self._score(targets, truth)
        clock, steps = (
            partial(device_seconds, self.device),
            5 if ensemble.data.inputs.ndim == 4 else 50,
        )
        seconds = {
            "model": float(np.mean([each["seconds"] for each in facts])),
            "plain_model": plain_seconds(setting.recipe, ensemble.data, self.device, clock, steps),
            "backbone": ensemble.data.seconds,
            **scoring.pop("seconds"),
            "attacks": attack_seconds,
        }
        if setting.influence_sample:
            samples = zip(sampled_influence(setting, ensemble, targets), scored, strict=False)
            joined = [sample.join(table[SHOWN_SCORES], on="record") for sample, table in samples]
            tables["influence"] = pd.concat(joined, ignore_index=True)
            seconds["full_influence_per_record"] = float(tables["influence"].pop("seconds").mean())
        training = _trained_on(facts + [target.facts for target in targets])
        manifest = self.description() | training | scoring | {"seconds": seconds} | provenance()
        return Run(manifest | {"offline_a": "tuned"}, tables)

    def rescore(self, earlier: Run) -> Run:
        """Keep the ground truth of `earlier`, train only the targets, and score them anew.

        Its times stay as they were, since they are compared with each other.
        """
        own, kept = self.description(), earlier.manifest
        for key in ("fingerprint", "recipe", "seed", "shadows", "targets", "check_shadows"):
            if own[key] != kept[key]:
                raise ValueError(
                    f"The run to rescore has {key} = {kept[key]}, and this one {own[key]}. "
                    "Pass the options and the data that it was made with."
                )
        truth = kept_ground_truth(earlier)
        if "precision" in earlier.tables and "laws" not in truth:
            warnings.warn(
                "Release 0.1.0 kept too little of this run's shadows to measure precision and the "
                "true-positive rate for new scores, so the new run lacks those two.",
                stacklevel=2,
            )
        targets = self.ensemble.models("target", self.setting.targets)
        tables, _, scoring = self._score(targets, truth)
        if "influence" in earlier.tables:  # it holds its own targets' last-layer scores too
            tables["influence"] = earlier.tables["influence"]
        how = {name: scoring.pop(name) for name in ("seconds", "scoring_hardware")}
        how |= _trained_on([target.facts for target in targets]) | provenance()
        return Run(kept | own | scoring | {"rescored": how}, tables)

    def _score(
        self, targets: list[Trained], truth: Tables
    ) -> tuple[Tables, list[pd.DataFrame], dict[str, Any]]:
        """The run's tables, each target's scores, and the manifest's facts about them."""
        ensemble, tables = self.ensemble, Tables()
        scored, facts, clues, members = [], [], [], []
        with progress("Scoring targets", len(targets), "model") as bar:
            for number, trained in enumerate(targets):
                target = open_target(ensemble, number, trained, self.device)
                table, fact = target.scores(self.ridge)
                clues.append(target.clues())
                if number == 0:
                    fact |= (ridges := target.other_ridges())
                    rules = {rule: target.clues(value).law() for rule, value in ridges.items()}
                    if ensemble.data.classes > 2:
                        tables["kronecker"] = pd.DataFrame([target.kronecker_agreement()])
                for variant, law in prediction.variants(clues, number).items():
                    if variant in _RANKED and (variant == "audit" or clues[-1].contrast):
                        table[_RANKED[variant]] = law.success(0.01, EXPOSURE[:1])[EXPOSURE[0]]
                scored.append(table)
                facts.append(fact)
                members.append(target.records)
                bar.update()
        tables |= compare(truth, scored)
        tables["scores"] = scored[0][SHOWN_SCORES].astype("float32").reset_index()
        if (attack := law_attack(ensemble)) in truth["asr"]:
            cases = [prediction.variants(clues, number) for number in range(len(targets))]
            cases[0] |= rules
            measured = truth["asr"][attack].to_numpy(), truth.get("laws")
            gains = [each.contrast.gain if each.contrast else 1.0 for each in clues]
            tables["reliability"] = prediction.reliability_table(*measured, cases, members, gains)
        if "laws" in truth:
            signals = Shadows(ensemble, "target", 0, len(targets)).signed
            tables["precision"] = prediction.precision_table(truth["laws"], signals, scored)
        medians, head = pd.DataFrame(facts).median().to_dict(), targets[0].weights["head.weight"]
        manifest = {
            "head": {"features": head.shape[1], "outputs": head.shape[0]},
            "fit": _fit(ensemble, targets),
            "seconds": {"scores": medians.pop("seconds")},
            "ridge": medians,
            "scoring_hardware": hardware_name(self.device),
        }
        return tables, scored, manifest


def _trained_on(facts: list[dict[str, Any]]) -> dict[str, str]:
    names = ("device", "hardware", "precision")
    return {name: ", ".join(sorted({each[name] for each in facts})) for name in names}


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
