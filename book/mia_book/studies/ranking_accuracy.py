"""How well one network orders its records, against LiRA: ``mia benchmark ranking``."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
import torch
from torch import nn

from mia._devices import resolve_device
from mia._progress import progress
from mia.attacks import signal, top_k_recall
from mia.benchmark import Run, load_run
from mia.benchmark.pools import load_pool
from mia.benchmark.targets import PAPER_DAMPING, OpenTarget, loss_quartile_range, open_target
from mia.scores import order
from mia.scores.columns import paper_scores
from mia.scores.gradients import Network
from mia.training.ensemble import Ensemble
from mia.training.single import predict, record_losses
from mia.training.store import default_store
from mia.training.trainer import RecipeTrainer
from mia_audit.refits.halves import unseen_scores, with_unseen
from mia_audit.refits.runner import Runner
from mia_audit.refits.samples import halves
from mia_book.recorded import study
from mia_book.studies.ranking_cases import CASES, DEVELOPMENT, HELD_OUT, Case
from mia_book.studies.ranking_cost import case_cost, resnet_cost

# Each network setting, with the scale of its recorded ground truth and the targets to score.
SETTINGS = {
    "digits": ("paper", 4),
    "energy-mlp": ("paper", 4),
    "california-mlp": ("paper", 4),
    "bloodmnist-cnn": ("paper", 4),
    "cifar10-cnn": ("reduced", 1),
    "cifar100-resnet20": ("reduced", 1),
    "sst2-words": ("paper", 4),
    "sst2-word-cnn": ("paper", 4),
    "sst2-bert-tiny": ("reduced", 4),
}
_HELD_OUT = ("cifar100-resnet20",)
_SEEDS = range(1000, 1004)  # of a case's targets. Its shadows have those from 0 on.
Rows = Iterator[tuple[str, dict[str, Any]]]
Train = Callable[[np.ndarray, int], nn.Module]  # on rows of the pool, with a seed


def _recalls(truth: np.ndarray, orders: dict[str, Any], **facts: Any) -> Rows:
    facts["ties"] = np.mean(truth == 1)
    for score, values in orders.items():
        wide = top_k_recall(truth, values, 0.05, 0.2)
        narrow = top_k_recall(truth, values)
        yield "recall", facts | {"score": score, "wide": wide, "narrow": narrow}


def _unseen(target: OpenTarget, train: Train, seed: int, store: Path) -> np.ndarray:
    """Train on two halves of a target's members, as an audit does, and return `unseen_scores`."""
    is_regression = target.task == "regression"
    classes = np.zeros(len(target.targets), int) if is_regression else target.targets
    is_in = np.array(list(islice(halves(classes, seed), 2)))

    def refit(rows: np.ndarray, seed: int) -> np.ndarray:
        model = train(target.records[rows], seed).to(target.device)
        outputs = predict(model, torch.tensor(target.inputs, device=target.device))
        return signal(outputs.cpu().numpy(), target.targets)

    runner = Runner(refit, parallel=False, folder=store / "refits" / joblib.hash(target.outputs))
    trained = runner.train([np.flatnonzero(each) for each in is_in], [2 * seed, 2 * seed + 1])
    signals = np.array(list(trained.values()))
    return unseen_scores(np.abs(signals) if is_regression else -signals, is_in)


def _ablation(target: OpenTarget, earlier: np.ndarray) -> dict[str, np.ndarray]:
    """Return the order with every epoch's pull, as its other parts are added one by one."""
    fitted = target.outputs, target.targets, target.task
    errors = [order.errors_of_outputs(*fitted), *order.errors_of_losses(earlier, target.task)]
    pulls = order.record_pulls(errors)
    # A layer's leverage does not depend on its weights, only on its inputs and the directions.
    head = nn.Linear(target.features.shape[1], target.outputs.shape[1])
    last = Network.on_array(head, target.features, order.signal_directions(*fitted), 1024)
    return {
        "pull": pulls,
        "pull_last": pulls**2 * order.network_leverages(last).layers,
        "pull_layers": pulls**2 * target.leverages.layers,
        "pull_tables": order.network_order(target.leverages, pulls, pulls, share=0).separation,
    }


def _orders(target: OpenTarget, unseen: np.ndarray) -> dict[str, Any]:
    """Return each score of a network's members."""
    losses = np.asarray(target.epoch_losses)
    earlier = losses[:-1]
    five = np.unique(np.ceil(len(losses) * np.arange(1, 5) / 5).astype(int) - 1)
    as_in_paper = replace(target.problem, ridge=PAPER_DAMPING)
    ours = {
        "final": target.separation(earlier[:0]),
        "five": target.separation(earlier[five[five < len(earlier)]]),
        "every": target.separation(earlier),
    }
    return {
        "newton": paper_scores(as_in_paper, ["newton"])[0]["newton"],
        "last_layer": target.law.separation()[0],
        "lt_iqr": loss_quartile_range(losses),
        **_ablation(target, earlier),
        **ours,
        "halves": unseen,
        "final_halves": with_unseen(ours["final"], unseen),
        "every_halves": with_unseen(ours["every"], unseen),
    }


def setting_rows(name: str, store: Path) -> Rows:
    """Train a setting's first targets again, and score them against its recorded ground truth."""
    scale, count = SETTINGS[name]
    run = load_run(name, scale)
    setting, dataset = load_pool(name, scale, None)
    if dataset.fingerprint != run.manifest["fingerprint"]:
        raise ValueError(
            f"The recorded run of {name} had another copy of the data. Record it anew."
        )
    ensemble = Ensemble(dataset, setting.recipe, store)
    role = HELD_OUT if name in _HELD_OUT else DEVELOPMENT
    facts = {"network": setting.title, "role": role, "pool": len(dataset)}
    train = RecipeTrainer(setting.recipe, ensemble.data)
    for number, trained in enumerate(ensemble.models("target", count)):
        target = open_target(ensemble, number, trained, resolve_device())
        truth = run.tables["asr"]["lira"].to_numpy()[target.records]
        orders = _orders(target, _unseen(target, train, number, store))
        yield from _recalls(truth, orders, target=number, shadows=setting.shadows, **facts)


def case_rows(case: Case, store: Path) -> Rows:
    """Score a case's targets. Some are also scored by a second set of shadows."""
    truth = case.ground_truth(store)
    second = case.ground_truth(store, is_second_set=True) if case.has_second_set else None
    facts = {"network": case.name, "role": case.role, "pool": case.size, "shadows": case.shadows}
    for number, seed in enumerate(_SEEDS):
        rows = np.flatnonzero(case.half(seed))
        inputs, targets = (each[rows] for each in case.pool)
        checkpoints: list[Any] = []
        model = case.train(rows, seed, checkpoints)
        losses = []
        for state in checkpoints:
            model.load_state_dict(state)
            outputs = predict(model, inputs.to(resolve_device()))
            losses.append(record_losses(outputs.double().cpu(), targets, 0))
        target = case.opened(model, rows, np.array(losses))
        orders = _orders(target, _unseen(target, case.train, seed, store))
        if second is not None:
            orders["second_set"] = second[rows]
        yield from _recalls(truth[rows], orders, target=number, **facts)


def cost_rows(case: Case, store: Path) -> Rows:
    """Time the order of a case's first target, and score that with kronfluence."""
    seconds, scores = case_cost(case, _SEEDS[0])
    yield "seconds", {"network": case.name, **seconds}
    if scores is not None:
        truth = case.ground_truth(store)[case.half(_SEEDS[0])]
        facts = {"network": case.name, "role": case.role, "target": 0}
        yield from _recalls(truth, {"kronfluence": scores}, **facts)


def parts_of_study() -> list[tuple[Callable[[Any, Path], Rows], Any]]:
    """Return each function with the network to call it on."""
    timed = [case for case in CASES if case.role == HELD_OUT]
    return [
        *((setting_rows, name) for name in SETTINGS),
        *((case_rows, case) for case in CASES),
        *((cost_rows, case) for case in timed),
    ]


def measure_ranking(store: Path | None = None) -> Run:
    """Score every network setting and every case. It takes some hours on one core."""
    rows = defaultdict(list)
    for function, network in progress("Ranking", None, "part", iterable=parts_of_study()):
        for table, row in function(network, store or default_store()):
            rows[table].append(row)
    tables = {name: pd.DataFrame(each) for name, each in rows.items()}
    return study("ranking", "Ranking", tables, resnet_seconds=resnet_cost())
