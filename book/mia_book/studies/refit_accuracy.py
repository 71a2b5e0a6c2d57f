"""The refits benchmark: first estimates for many kinds of model, against LiRA at the same size."""

import hashlib
import warnings
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import sklearn
import torch
from mia.auditing.exposure.refits import DEFAULT_REFITS

import mia
from mia._devices import hardware_name
from mia._progress import progress
from mia.attacks import lira, success_rate, top_k_recall
from mia.attacks.metrics import band_weights
from mia.attacks.signals import bounded
from mia.auditing.results.units import ranking
from mia.benchmark.runs import Run, provenance
from mia.training.store import default_store, read_arrays, write_arrays
from mia_book.studies.families import DATA, FAMILIES, estimator, pool, shadow_signals

_POOL, _SHADOWS, _TARGETS = 2000, 200, 3
_PLAIN = (8, 16, 32, 64, 128)


def _shadows(store: Path, family: str, data: str, *sizes: int) -> tuple[np.ndarray, np.ndarray]:
    """`shadow_signals`, kept in the store so that a run can be resumed."""
    recipe = (estimator(family, data)[-1].get_params(), sklearn.__version__, sizes)
    key = hashlib.sha256(repr(recipe).encode()).hexdigest()[:12]
    if not (kept := read_arrays(path := store / "families" / f"{family}-{data}-{key}.npz")):
        signals, members = shadow_signals(family, data, *sizes)
        write_arrays(path, {"signals": signals, "members": members}, {})
        return signals, members
    return kept[0]["signals"], kept[0]["members"]


def _case(
    store: Path, family: str, data: str, size: int, count: int
) -> Iterator[tuple[str, dict[str, Any]]]:
    """The rows that one family on one data set adds to each table."""
    inputs, targets = pool(data, size)
    first, second = (_shadows(store, family, data, size, count, seed) for seed in (0, 1))

    def measured(signals: np.ndarray, members: np.ndarray) -> np.ndarray:
        with warnings.catch_warnings(action="ignore"):  # a few shadows leave some records blind
            signals = signals if data == "california" else bounded(signals)
            return success_rate(lira(signals, members), members)

    truth = measured(*first)
    plain = {n: measured(second[0][:n], second[1][:n]) for n in (*_PLAIN, count) if n <= count}
    for target in range(_TARGETS):
        rows = np.random.default_rng(2 + target).permutation(len(targets))[: len(targets) // 2]
        model = estimator(family, data)
        if "random_state" in model[-1].get_params():
            model[-1].set_params(random_state=target)
        with warnings.catch_warnings(action="ignore"):  # the MLP is not meant to converge
            model.fit(inputs[rows], targets[rows])
            refits = 0 if family == "linear" else DEFAULT_REFITS
            result = mia.audit(model, inputs[rows], targets[rows], refits=refits)
        case = {"family": family, "data": data, "target": target, "refits": result.info["refits"]}
        table = result.table.drop(columns="copy_of", errors="ignore").assign(revealed=False)
        rank, rates = -np.argsort(ranking(table)), table["attack_accuracy"]
        for band, weights in band_weights(rank).items():
            means = {"predicted": weights @ rates, "measured": weights @ truth[rows]}
            yield "bands", {**case, "band": band, **means}
        for shadows, scores in {0: rank, **{n: each[rows] for n, each in plain.items()}}.items():
            recall = top_k_recall(truth[rows], scores, 0.05, 0.2)
            yield "recall", {**case, "shadows": shadows, "recall": recall}


def measure_accuracy(
    store: Path, cases: list[tuple[str, str]], size: int = _POOL, shadows: int = _SHADOWS
) -> dict[str, pd.DataFrame]:
    """``bands``, and ``recall`` by LiRA's shadows, where 0 is the audit."""
    rows: dict[str, list[dict[str, Any]]] = defaultdict(list)
    with progress("Auditing", len(cases), "case") as bar:
        for family, data in cases:
            for table, row in _case(store, family, data, size, shadows):
                rows[table].append(row)
            bar.update()
    return {name: pd.DataFrame(each) for name, each in rows.items()}


def measure_refits(store: str | Path | None = None) -> Run:
    """Measure every family on every data set. The shadows' signals are kept in the store."""
    tables = measure_accuracy(Path(store or default_store()), list(product(FAMILIES, DATA)))
    manifest = {
        "setting": "refits",
        "title": "Refits",
        "scale": "reduced",
        "pool": _POOL,
        "shadows": _SHADOWS,
        "targets": _TARGETS,
        "hardware": hardware_name(torch.device("cpu")),
        "threads": torch.get_num_threads(),
        **provenance(),
    }
    return Run(manifest, tables)
