"""One setting, from training to tables."""

import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from mia._devices import hardware_name
from mia._progress import progress
from mia.benchmark import prediction
from mia.benchmark.comparison import SHOWN_SCORES, Tables, compare
from mia.benchmark.ground_truth import attack_shadows, kept_ground_truth, law_attack, model_counts
from mia.benchmark.influence_samples import sampled_influence
from mia.benchmark.own_attack import Attack
from mia.benchmark.own_code import IN_MEMORY, describe, is_code
from mia.benchmark.own_score import check_same_training
from mia.benchmark.runs import Run, provenance
from mia.benchmark.settings import Setting
from mia.benchmark.shadows import stacked_outputs
from mia.benchmark.targets import open_target
from mia.scores.inverse import EXACT_SIDE
from mia.training.datasets import NAMES as DATA_SETS
from mia.training.ensemble import Ensemble, local_device
from mia.training.store import Trained

# The stages that a run may lack.
SCORES = "the scores"
INFLUENCE = "full-network influence"
_TRACE_COLUMNS = ["first_gradient", "first_half", "second_half"]


@dataclass(frozen=True)
class Experiment:
    """A setting on its pool, ready to run. `overrides` are the user's departures from it."""

    setting: Setting
    ensemble: Ensemble
    attacks: list[str]
    ridge: float | str | None
    overrides: dict[str, Any]
    own_attacks: dict[str, Attack] = field(default_factory=dict)

    @property
    def device(self) -> torch.device:
        """Where features and scores are computed."""
        return local_device(self.ensemble.device, self.ensemble.client)

    def lacking(self) -> dict[str, int]:
        """Return how many models of each role are still to be trained."""
        counts = model_counts(self.setting)
        return {role: self.ensemble.lacking(role, count) for role, count in counts.items()}

    def description(self) -> dict[str, Any]:
        """Return the part of the manifest that is known beforehand."""
        setting = self.setting
        dataset = self.ensemble.dataset
        departures = [f"{name} = {value}" for name, value in setting.changes.items()]
        if setting.ours:
            departures.append(f"Our own choice: {', '.join(setting.ours)}")
        table = None
        if setting.data not in (*DATA_SETS, IN_MEMORY) and not is_code(setting.data):
            table = {"path": str(Path(setting.data).resolve())}
            table |= {"target": setting.target, "text": setting.text, "task": setting.task}
        code = {"model": setting.model, "train": setting.train}
        return {
            "setting": setting.name,
            "title": setting.title,
            "scale": setting.scale,
            "data": Path(setting.data).name,
            "table": table,
            "own_code": {key: describe(value) for key, value in code.items() if value},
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
            "departures": [*departures, dataset.departure] if dataset.departure else departures,
            "overrides": self.overrides,
        }

    def run(self, *, strict: bool = False) -> Run:
        """Train the models that the store lacks, attack the shadows, and score the targets.

        If a stage after the attacks fails, the run has the rest, unless `strict` raises the error.
        """
        setting = self.setting
        ensemble = self.ensemble
        data = self.ensemble.data
        targets = ensemble.models("target", setting.targets)
        facts = [model.facts for model in ensemble.models("shadow", setting.shadows)]
        tables, attack_seconds = attack_shadows(setting, ensemble, self.attacks, self.own_attacks)
        seconds = {
            "model": float(np.median([each["seconds"] for each in facts])),
            "backbone": data.seconds,
            "attacks": attack_seconds,
        }
        manifest = self.description() | _trained_on(facts + [target.facts for target in targets])
        if ensemble.dataset.positions is not None and setting.data not in DATA_SETS:
            tables["rows"] = pd.DataFrame({"row": ensemble.dataset.positions}).reset_index(
                names="record"
            )
        manifest["trace"] = ensemble.trace.facts | {"digest": ensemble.trace.digest}
        tables["trace"] = pd.DataFrame(ensemble.trace.values.T, columns=_TRACE_COLUMNS)
        stages = [SCORES, INFLUENCE] if setting.influence_sample else [SCORES]
        try:
            tables, scored, scoring = self._score(targets, tables)
            seconds |= scoring.pop("seconds")
            manifest |= scoring
            stages.remove(SCORES)
            if stages:
                samples = zip(sampled_influence(setting, ensemble, targets), scored, strict=False)
                joined = pd.concat(s.join(table[SHOWN_SCORES], on="record") for s, table in samples)
                seconds["full_influence_per_record"] = float(joined.pop("seconds").median())
                tables["influence"] = joined.reset_index(drop=True)
        except Exception as error:  # whatever it is, hours of work came before it
            if strict:
                raise
            cause = f"{type(error).__name__}: {error}".rstrip(".")
            manifest |= {"missing": dict.fromkeys(stages, cause)}
            warnings.warn(
                f"The run of {setting.name} lacks {' and '.join(stages)}, because of {cause}. "
                "Fix that and run it again: the store keeps the models and the attacks.",
                stacklevel=3,
            )
        if ensemble.train and "fit" in manifest:
            _warn_if_unrelated(manifest, ensemble, tables["asr"])
        manifest |= {"seconds": seconds, "offline_a": "tuned"} | provenance()
        return Run(manifest, tables, ensemble)

    def rescore(self, earlier: Run) -> Run:
        """Keep the ground truth of `earlier`, train only the targets, and score them anew.

        Its times stay as they were, since they are compared with each other.
        """
        own = self.description()
        kept = earlier.manifest
        for key in ("fingerprint", "recipe", "seed", "shadows", "targets", "check_shadows"):
            if own[key] != kept[key]:
                raise ValueError(
                    f"The run to rescore has {key} = {kept[key]}, and this one {own[key]}. "
                    "Pass the options and the data that it was made with."
                )
        check_same_training(earlier, self.ensemble)
        truth = kept_ground_truth(earlier)
        targets = self.ensemble.models("target", self.setting.targets)
        tables, _, scoring = self._score(targets, truth)
        if "influence" in earlier.tables:  # it holds its own targets' last-layer scores too
            tables["influence"] = earlier.tables["influence"]
        how = {name: scoring.pop(name) for name in ("seconds", "scoring_hardware")}
        how |= _trained_on([target.facts for target in targets]) | provenance()
        manifest = kept | own | scoring | {"rescored": how}
        manifest.pop("own_scores", None)
        manifest["seconds"] = how["seconds"] | kept["seconds"]
        if missing := {k: v for k, v in manifest.pop("missing", {}).items() if k != SCORES}:
            manifest["missing"] = missing
        return Run(manifest, tables)

    def _score(
        self, targets: list[Trained], truth: Tables
    ) -> tuple[Tables, list[pd.DataFrame], dict[str, Any]]:
        """Return the run's tables, each target's scores, and the manifest's facts about them."""
        ensemble = self.ensemble
        tables = Tables()
        scored = []
        facts = []
        laws = []
        for number, trained in enumerate(progress("Scoring", None, "model", iterable=targets)):
            target = open_target(ensemble, number, trained, self.device)
            table, fact = target.scores(self.ridge)
            classes = target.problem.classes
            if number == 0 and classes > 2 and target.problem.width * (classes - 1) <= EXACT_SIDE:
                tables["kronecker"] = pd.DataFrame([target.kronecker_agreement()])
            scored.append(table.assign(**target.our_scores()))
            facts.append(fact)
            laws.append(target.law)
        tables |= compare(truth, scored)
        if (attack := law_attack(ensemble)) in truth["asr"]:
            measured = truth["asr"][attack].to_numpy(), truth.get("laws")
            members = [table.index for table in scored]
            tables["reliability"] = prediction.reliability_table(*measured, laws, members)
        medians = pd.DataFrame(facts).median().to_dict()
        manifest = {
            "head": {"features": target.features.shape[1], "outputs": target.outputs.shape[1]},
            "fit": _fit(ensemble, targets),
            "seconds": {"scores": medians.pop("seconds")},
            "ridge": medians,
            "scoring_hardware": hardware_name(self.device),
        }
        return tables, scored, manifest


def _warn_if_unrelated(manifest: dict[str, Any], ensemble: Ensemble, rates: pd.DataFrame) -> None:
    """Say so if a user's function seems to train on other records than those it was given."""
    fit = manifest["fit"]
    dataset = ensemble.dataset
    trivial = np.bincount(dataset.targets).max() / len(dataset) if dataset.class_names else 0
    best = rates.drop(columns=["record", "lira-in-sample"], errors="ignore").mean().max()
    if (fit["train"] - trivial) / (1 - trivial) < 0.1:
        sign = f"The models hardly fit their own members ({fit['measure']} {fit['train']:.2f})"
    elif best < 0.5 + 1.5 / np.sqrt(len(dataset) * manifest["shadows"]):  # three standard errors
        sign = "No attack beats a coin toss on average"
    else:
        return
    warnings.warn(
        f"{sign}. Before you take the records for safe, check that the data is what the training "
        "reads: the same rows in the same order, with the same scaling.",
        stacklevel=4,
    )


def _trained_on(facts: list[dict[str, Any]]) -> dict[str, str]:
    names = ("device", "hardware", "precision")
    return {name: ", ".join(sorted({each[name] for each in facts})) for name in names}


def _fit(ensemble: Ensemble, targets: list[Trained]) -> dict[str, Any]:
    """Return the targets' accuracy, or R², on their members and on the rest."""
    truth = ensemble.dataset.targets
    members = ensemble.members("target", len(targets))
    outputs = stacked_outputs(targets, ensemble.dataset)
    if ensemble.dataset.class_names:
        measure = "accuracy"
        quality = outputs.argmax(2) == truth
    else:
        measure = "R²"
        quality = 1 - np.square(outputs[..., 0] - truth) / truth.var()
    # Medians over the targets, since one extreme held-out record can ruin a model's R².
    train, held_out = (
        float(np.median(quality.mean(1, where=side))) for side in (members, ~members)
    )
    return {"measure": measure, "train": train, "held_out": held_out}
