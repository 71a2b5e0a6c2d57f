"""The speed benchmark: scoring, memory, training and the attack, in one run."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from mia._devices import hardware_name, has_fast_bfloat16, resolve_device
from mia.attacks import lira, success_rate
from mia.benchmark.plain import plain_seconds
from mia.benchmark.runs import Run, provenance
from mia.benchmark.settings import load_setting
from mia.training.encoding import Encoded
from mia.training.recipe import ModelId
from mia.training.trainer import RecipeTrainer
from mia_book.studies.score_speed import PAPER_SIZES, time_scaling, time_scores, wall_clock

_SCALING_SIZES = ((100_000, 64, 10), (1_000_000, 64, 10), PAPER_SIZES[3], (10_000, 2048, 1000))
# Each setting's pool shape and classes, and the epochs to time. Random inputs cost the same.
_TRAINING = {
    "bloodmnist-dinov2": ((11_959, 384), 8, 10),
    "sst2-bert-probe": ((67_349, 768), 2, 5),
    "california-mlp": ((16_512, 8), 0, 10),
    "energy-mlp": ((768, 8), 0, 100),
    "cifar10-cnn": ((2048, 32, 32, 3), 10, 2),
    "cifar100-resnet20": ((2048, 32, 32, 3), 100, 2),
}


def time_training(device: torch.device, shrink: int) -> pd.DataFrame:
    """Seconds per model, ours and a plain loop's, for the same epochs of each setting's recipe."""
    generator, clock, rows = np.random.default_rng(0), wall_clock(device), []
    for name, ((pool, *shape), classes, epochs) in _TRAINING.items():
        pool = max(32, pool // shrink)
        recipe = replace(load_setting(name).recipe, epochs=max(1, epochs // shrink))
        inputs = generator.standard_normal((pool, *shape), np.float32)
        inputs = inputs if len(shape) == 1 else (128 + 25 * inputs).astype(np.uint8)
        targets = generator.integers(classes, size=pool) if classes else generator.normal(size=pool)
        data = Encoded(inputs, targets, classes)
        trainer = RecipeTrainer(recipe, data, str(device))
        models = [ModelId(0, "shadow", i) for i in max(trainer.groups("shadow", 200), key=len)]
        steps = recipe.batches_per_epoch(pool // 2) * recipe.epochs
        ours, plain = [], []
        for _ in range(2):
            began = clock()
            trainer.train(models)
            ours.append((clock() - began) / len(models))
            plain.append(plain_seconds(recipe, data, device, clock, steps))
        rows.append((name, pool, recipe.epochs, len(models), min(ours), min(plain)))
    return pd.DataFrame(rows, columns=["setting", "pool", "epochs", "together", "mia", "plain"])


def time_attack(models: int, records: int) -> pd.DataFrame:
    """Seconds for LiRA and each record's success rate."""
    generator, clock = np.random.default_rng(0), wall_clock(torch.device("cpu"))
    members = generator.random((models, records)) < 0.5
    signals = generator.normal(size=members.shape)
    began = clock()
    success_rate(lira(signals, members), members)
    return pd.DataFrame([{"models": models, "records": records, "seconds": clock() - began}])


def measure_speed(device: str = "auto", shrink: int = 1) -> Run:
    """Measure everything, on an otherwise idle machine. `shrink` divides the sizes for a trial."""
    if type(shrink) is not int or shrink < 1:
        raise ValueError(f"shrink must be a whole number above 0, got {shrink!r}.")
    chosen = resolve_device(device)

    def shrunk(sizes: tuple[tuple[int, int, int], ...]) -> tuple[tuple[int, int, int], ...]:
        return tuple((max(64, n // shrink), max(2, p // shrink), m) for n, p, m in sizes)

    tables = {
        "scoring": time_scores(shrunk(PAPER_SIZES), chosen),
        "scaling": time_scaling(shrunk(_SCALING_SIZES)),
        "training": time_training(chosen, shrink),
        "attack": time_attack(200, max(64, 67_349 // shrink)),
    }
    manifest = {
        "setting": "speed",
        "title": "Speed",
        "scale": "paper" if shrink == 1 else "cpu",
        "device": chosen.type,
        "hardware": hardware_name(chosen),
        "threads": torch.get_num_threads(),
        "bfloat16": has_fast_bfloat16(chosen),
        **provenance(),
    }
    return Run(manifest, tables)
