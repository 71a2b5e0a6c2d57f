"""What an audit by refits costs beside a fit and beside SACRO-ML, and how that grows."""

import resource
import sys
import tempfile
import tracemalloc
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from multiprocessing import get_context
from typing import Any

import numpy as np
import pandas as pd
import torch
from joblib import parallel_config
from scipy import sparse
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

import mia
from mia_book.studies.families import estimator, pool
from mia_book.studies.score_speed import best_seconds

_seconds = partial(best_seconds, repeats=3, device=torch.device("cpu"))


def _sacroml_seconds(model: Any, **records: np.ndarray) -> float:
    """Its LiRA for each record, with 64 shadows and no report. Those are kept, so it runs once."""
    target = import_module("sacroml.attacks.target").Target(model=model, **records)
    with tempfile.TemporaryDirectory() as folder:
        attack = import_module("sacroml.attacks.likelihood_attack").LIRAAttack(
            folder, False, n_shadow_models=64, mode="online-carlini", report_individual=True
        )
        return _seconds(partial(attack.attack, target), repeats=1)


def time_audits(cases: list[tuple[str, str]]) -> pd.DataFrame:
    """Seconds on one core, for a model on half of each data set."""
    rows = []
    if not (has_peer := find_spec("sacroml")):
        warnings.warn("SACRO-ML is not timed. For that, pip install sacroml.", stacklevel=2)
    for family, data in cases:
        inputs, targets = pool(data, sys.maxsize)
        (x, other_x), (y, other_y) = np.array_split(inputs, 2), np.array_split(targets, 2)
        model = estimator(family, data)[-1]
        row = {"family": family, "data": data, "records": len(y)}
        with parallel_config(n_jobs=1):
            row["fit"] = _seconds(partial(model.fit, x, y))
            row["audit"] = _seconds(partial(mia.audit, model, x, y, refits=8))
        if has_peer:
            peer = _sacroml_seconds(model, X_train=x, y_train=y, X_test=other_x, y_test=other_y)
            row |= {"sacroml": peer, "sacroml_version": version("sacroml")}
        rows.append(row)
    return pd.DataFrame(rows)


def time_growth(sizes: tuple[int, ...]) -> pd.DataFrame:
    """Time and allocated memory with a model whose own cost is small and linear."""
    rows = []
    for size in sizes:
        x, y = make_classification(size, 8, random_state=0)
        audit = partial(mia.audit, GaussianNB().fit(x, y), x, y, refits=8)
        seconds = _seconds(audit)
        tracemalloc.start()
        audit()
        rows.append((size, seconds, tracemalloc.get_traced_memory()[1] / 1e6))
        tracemalloc.stop()
    return pd.DataFrame(rows, columns=["records", "seconds", "megabytes"])


def _wide(records: int, features: int) -> dict[str, float]:
    generator = np.random.default_rng(0)
    x = sparse.random_array((records, features), density=50 / features, random_state=generator)
    y = x @ generator.normal(size=features) > 0
    seconds = _seconds(
        partial(mia.audit, LogisticRegression().fit(x, y), x, y, refits=0), repeats=1
    )
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # bytes on macOS, and else KiB
    return {"seconds": seconds, "gigabytes": peak * (1 if sys.platform == "darwin" else 1024) / 1e9}


def time_wide(records: int, features: int) -> pd.DataFrame:
    """Time and a whole process's peak memory, for two classes on sparse inputs, from one model."""
    with ProcessPoolExecutor(1, get_context("spawn")) as processes:
        measured = processes.submit(_wide, records, features).result()
    return pd.DataFrame([{"records": records, "features": features, **measured}])
