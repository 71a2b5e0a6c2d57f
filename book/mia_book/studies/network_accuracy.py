"""The networks benchmark: our constants, and what refits and other evidence add."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from mia.auditing.exposure.network import Clues
from torch import nn

import mia
from mia._devices import hardware_name
from mia._progress import progress
from mia.attacks import spearman, top_k_recall
from mia.attacks.metrics import band_weights
from mia.auditing.models.labels import label
from mia.auditing.models.model import Reading
from mia.benchmark.prediction import PRINTED_FPR, band_rows
from mia.benchmark.runs import Run, provenance
from mia.training.store import default_store
from mia_book.studies.network_cases import HELD_OUT, Case, development, recorded
from mia_book.studies.network_tuning import audited, fit, ridge_rows, with_constant

_TARGETS = 4
_REFITS = (0, 2, 4, 8)
_TOO_SLOW_TO_REFIT = ("cifar10-cnn", "cifar100-resnet20")
_LINEAR = ("bloodmnist-dinov2", "sst2-bert-probe", "california-ridge")
_NOISES = (0.01, 0.03, 0.1, 0.3, 1)
_DROPOUT_PASSES = 8
Rows = Iterator[Mapping[str, Any]]


def _order(truth: Any, scores: np.ndarray) -> dict[str, float]:
    return {"recall": top_k_recall(truth, scores, 0.05, 0.2), "spearman": spearman(truth, scores)}


def _dropout_spread(case: Case, number: int, network: nn.Module) -> np.ndarray | None:
    """How far dropout alone moves each member's signal."""
    if not (layers := [m for m in network.modules() if isinstance(m, nn.Dropout) and m.p]):
        return None
    for layer in layers:
        layer.train()
    torch.manual_seed(number)
    inputs, targets = (each[case.members(number)] for each in (case.inputs, case.targets))
    with torch.no_grad():
        batches = torch.tensor(inputs).split(256)
        passes = (torch.cat([network(b) for b in batches]).numpy() for _ in range(_DROPOUT_PASSES))
        signals = [label(Reading("", each, targets), case.task).signals() for each in passes]
    return np.asarray(np.std(signals, 0))


def _trials(case: Case, clues: Clues, truth: pd.DataFrame) -> Rows:
    """The first target's order, and what evidence that the audit does not use would make of it."""
    (network, losses), distance = case.target(0), clues.law().separation()[0]
    scores = {"audit": distance}
    if losses is not None:
        trace = np.subtract(*np.quantile(losses, [0.75, 0.25], axis=0))
        scores["loss trace"] = distance / distance.mean() + 0.5 * trace / trace.mean()
    if (spread := _dropout_spread(case, 0, network)) is not None:
        scores["dropout"] = distance / np.sqrt(spread**2 + np.mean(spread**2))
    for noise in _NOISES if clues.tables else ():
        scores[f"noise {noise:g}"] = with_constant(clues, "noise", noise).separation()[0]
    return ({"trial": name, **_order(truth["asr"], each)} for name, each in scores.items())


def _refits(case: Case, number: int) -> Rows:
    """`mia.audit` with a holdout, and some refits of the target's own members."""
    mask, network = case.members(number), case.target(number)[0]
    rows, truth = np.flatnonzero(mask), case.truth["asr"].to_numpy()[mask]
    for count in _REFITS:
        rates = mia.audit(
            network,
            case.inputs[mask],
            case.targets[mask],
            holdout=(case.inputs[~mask], case.targets[~mask]),
            refits=count,
            train=lambda some, seed: case.train(rows[some], seed),
            task=case.task,
            label_smoothing=case.smoothing,
            batch_size=256,
        ).table["attack_accuracy"]
        worst = max(
            (each @ (rates - truth) for each in band_weights(rates.values).values()), key=abs
        )
        yield {"refits": count, "target": number, "worst": worst, **_order(truth, rates.values)}


def measure_case(case: Case, targets: int) -> tuple[dict[str, list[Any]], list[Any]]:
    """A case's rows of each table, and its targets' clues."""
    audits = [audited(case, number) for number in range(targets)]
    tables: dict[str, list[Any]] = defaultdict(list)
    for number, (clues, truth) in enumerate(audits):
        bands = band_rows(law := clues.law(), rates := truth["asr"].to_numpy(), truth)
        tables["bands"] += bands.assign(target=number).to_dict("records")
        for score, each in {"audit": law, "last layer": clues.last_layer}.items():
            order = _order(rates, each.success(PRINTED_FPR)["attack_accuracy"])
            narrowing = clues.contrast and clues.contrast.narrowing
            tables["order"].append(
                {"score": score, "target": number, "narrowing": narrowing, **order}
            )
    tables["trials"] += _trials(case, *audits[0])
    if case.setting not in (*_TOO_SLOW_TO_REFIT, *_LINEAR) and "linear" not in case.title:
        for number in range(1 if len(case.targets) > 10_000 else min(targets, 2)):
            tables["refits"] += _refits(case, number)
    return tables, audits


def measure_networks(store: str | Path | None = None) -> Run:
    """Measure every case with the constants in use, and fit those anew on the development ones."""
    store, fitted_on = Path(store or default_store()), []
    rows: dict[str, list[Any]] = defaultdict(list)
    cases = [*development(store), *(recorded(name, store) for name in HELD_OUT)]
    with progress("Auditing", len(cases), "case") as bar:
        for case in cases:
            tables, audits = measure_case(case, _TARGETS)
            named = {"case": case.title, "setting": case.setting}
            for table, own in tables.items():
                rows[table] += [named | dict(row) for row in own]
            if case.setting not in HELD_OUT:
                fitted_on.append((case, audits))
            bar.update()
    linear = [case for case in cases if "linear" in case.title]
    for case in [*(recorded(name, store) for name in _LINEAR), *linear]:
        rows["ridges"] += ridge_rows(case)
    manifest = {"setting": "networks", "title": "Networks", "scale": "reduced", "targets": _TARGETS}
    machine = {"hardware": hardware_name(torch.device("cpu")), "threads": torch.get_num_threads()}
    found = {name: pd.DataFrame(each) for name, each in rows.items()}
    return Run(manifest | machine | provenance(), found | {"constants": fit(fitted_on)})
