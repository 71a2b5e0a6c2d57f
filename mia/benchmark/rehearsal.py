"""Trying every stage of a run on a tiny pool, so that no fault waits until after the training."""

import tempfile
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from mia.benchmark.experiment import Experiment
from mia.benchmark.ground_truth import model_counts
from mia.benchmark.influence_samples import needed_memory, sampled_influence
from mia.benchmark.targets import open_target
from mia.scores.task import not_probabilities

_POOL = 48
_SHADOWS = 4


def _check_outputs(outputs: np.ndarray, classes: int) -> None:
    """Refuse a user's module whose outputs do not suit the targets."""
    if outputs.ndim != 2:
        raise ValueError(f"The module gives {outputs.shape[1:]} for a record. Return one row.")
    width = outputs.shape[1]
    if classes > max(width, 2):
        raise ValueError(
            f"The targets have {classes} classes, and the module's last layer has {width}. Give it "
            "one output for each class. For a regression, pass the targets as floats."
        )
    if not classes and width > 1:
        raise ValueError(
            f"The targets are floats, and the module has {width} outputs. Pass class numbers as "
            "integers. A regressor must have one output."
        )
    if classes and not not_probabilities(torch.tensor(outputs)).any():
        raise ValueError("The module returns probabilities. Remove its last softmax or sigmoid.")


def _rehearse_own(experiment: Experiment) -> None:
    """Score a user's first target, which is kept. Their function may not work on a tiny pool."""
    setting = replace(experiment.setting, targets=1)
    ensemble = experiment.ensemble
    try:
        targets = ensemble.models("target", 1)
        _check_outputs(targets[0].outputs, len(ensemble.dataset.class_names))
        with warnings.catch_warnings(action="ignore"):  # the run repeats them
            target = open_target(ensemble, 0, targets[0], experiment.device)
            target.scores(experiment.ridge)
            target.our_scores()
        if setting.influence_sample:
            sampled_influence(setting, ensemble, targets)
    except Exception as error:
        error.add_note("That was with the first target, before any shadow was trained.")
        raise


def rehearse(experiment: Experiment) -> None:
    """Run and save a tiny copy of `experiment` on its own device, if it has models to train."""
    if not any(experiment.lacking().values()):
        return
    needed_memory(experiment.setting, experiment.ensemble)  # which a tiny run would not show
    if experiment.ensemble.train:
        _rehearse_own(experiment)
        return
    setting = experiment.setting
    recipe = replace(experiment.setting.recipe, epochs=1)
    setting = replace(
        setting,
        recipe=recipe,
        shadows=_SHADOWS,
        targets=2,
        check_shadows=min(model_counts(setting)["check"] // setting.shadows, 5) * _SHADOWS,
        influence_sample=min(setting.influence_sample, 4),
        influence_targets=1,
        hessian_sample=8,
    )
    pool = experiment.ensemble.dataset.tiny(_POOL)
    # The warnings are about the tiny size. The user's ridge may be too small for so few records.
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?!Waiting for the cluster)")
        ensemble = replace(experiment.ensemble, dataset=pool, recipe=recipe, store=Path(folder))
        tiny = replace(experiment, setting=setting, ensemble=ensemble, ridge=None)
        # A user's attacks were tried already, with as many shadows as they will get.
        tiny = replace(tiny, attacks=tiny.attacks or ["lira"], own_attacks={})
        try:
            tiny.run(strict=True).save(folder)
        except Exception as error:
            error.add_note(f"That was in a rehearsal on {_POOL} records, before any training.")
            raise
