"""Ways to train the paper's three deep networks on one GPU: ``mia benchmark training``.

Each way runs for a few seconds, at the paper's batch size. The time does not depend on the
pixels, so the images are random. It does depend on the lengths of texts, so those are real.
"""

import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import pandas as pd
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from mia._devices import device_seconds, exact_float32, resolve_device, threads
from mia.benchmark.runs import Run
from mia.benchmark.settings import load_setting
from mia.training.datasets import load_dataset
from mia.training.encoding import Encoded, encode
from mia.training.grouping import group_size
from mia.training.recipe import ModelId, Recipe
from mia.training.single import fit_networks
from mia.training.store import default_store
from mia_book.recorded import study

_CLASSES = {"cifar10-cnn": 10, "cifar100-resnet20": 100, "sst2-bert-tiny": 2}
_PROCESSES = 4
_WARM_UP = 20  # steps, in which both sizes of batch occur
_SECONDS = 2.0  # of timed steps
_PATIENCE = 600  # seconds that a process waits for the others


class Way(NamedTuple):
    """How models share a card."""

    group: int  # models that one process trains together
    processes: int
    compiled: bool


class _Timed(Exception):
    """Ends a training once enough steps are timed."""


@cache
def _pool(name: str) -> tuple[Recipe, Encoded]:
    setting = load_setting(name, "paper")
    if setting.pool is None:
        texts = load_dataset(setting.data)
        return setting.recipe, encode(texts, setting.recipe, default_store(), torch.device("cpu"))
    generator = np.random.default_rng(0)
    images = generator.integers(256, size=(setting.pool, 32, 32, 3), dtype=np.uint8)
    labels = generator.integers(_CLASSES[name], size=setting.pool)
    return setting.recipe, Encoded(images, labels, _CLASSES[name])


def _steps_in_all(recipe: Recipe, data: Encoded) -> int:
    return recipe.epochs * recipe.batches_per_epoch(len(data.targets) // 2)


@threads(1)
@exact_float32()
def steps_per_second(name: str, way: Way, device: torch.device, barrier: Any) -> float:
    """Time one process's steps, which begin once all processes have reached the `barrier`."""
    recipe, data = _pool(name)
    models = [ModelId(0, "shadow", number) for number in range(way.group)]
    members = np.stack([model.members(len(data.targets)) for model in models])
    steps = -_WARM_UP
    began = 0.0

    def count_step(*_: Any) -> None:
        nonlocal steps, began
        steps += 1
        if steps == 0:
            barrier.wait(_PATIENCE)
            began = device_seconds(device)
        elif steps > 0 and time.perf_counter() > began + _SECONDS:  # without waiting for the card
            raise _Timed

    with (
        mock.patch.dict(os.environ, MIA_COMPILE=str(int(way.compiled))),
        register_optimizer_step_post_hook(count_step),
        suppress(_Timed),
    ):
        fit_networks(recipe, data, models, members, device)
    rate = steps / (device_seconds(device) - began)
    torch.cuda.empty_cache()  # another process may train the next group
    return rate


def _ways(recipe: Recipe, data: Encoded, device: torch.device) -> list[Way]:
    alone = [Way(1, 1, False), Way(1, _PROCESSES, False)]
    if recipe.model == "transformer":  # it is neither grouped nor compiled
        return alone
    largest = group_size(recipe, data, "shadow", device)
    grouped = [Way(size, 1, False) for size in (4, largest)]
    return [*alone, *grouped, *(way._replace(compiled=True) for way in alone)]


def measure_training() -> Run:
    """Return the seconds of the steps that train one model, in each way."""
    device = resolve_device()
    if device.type != "cuda":
        raise ValueError("The study training needs a GPU. For a CPU, run `mia benchmark cost`.")
    context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
    rows = []
    with ProcessPoolExecutor(_PROCESSES, context) as workers, context.Manager() as manager:
        for name in _CLASSES:
            recipe, data = _pool(name)
            title = load_setting(name, "paper").title
            for way in _ways(recipe, data, device):
                job = steps_per_second, name, way, device, manager.Barrier(way.processes)
                running = [workers.submit(*job) for _ in range(way.processes)]
                rate = way.group * sum(each.result() for each in running)
                seconds = _steps_in_all(recipe, data) / rate
                rows.append({"setting": name, "title": title, **way._asdict(), "seconds": seconds})
    return study("training", "Training on a GPU", {"models": pd.DataFrame(rows)}, scale="paper")
