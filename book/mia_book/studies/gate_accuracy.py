"""The gate benchmark: how often audits pass and fail, and their intervals hold the truth."""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import chain, product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.base import clone

import mia
from mia._devices import hardware_name
from mia._progress import progress
from mia.attacks.metrics import band_weights
from mia.auditing.results.gate import ABOVE
from mia.auditing.results.units import ranking, units
from mia.benchmark.runs import Run, provenance
from mia.training.store import default_store
from mia_book.studies.gate_cases import (
    HELD_OUT,
    SHADOWS,
    Case,
    Network,
    cases,
    ground_truth,
    shadow_signals,
)
from mia_book.studies.gate_simulation import simulate_gate

_TRAINING_SETS, _SEEDS = 2, 2
_MOST_CHECKED = 5000  # records of a case whose recipe check is repeated
_MOST_SHADOWED, GIVEN_SHADOWS = 2000, 64  # records and models, for `Audit.from_signals`
_KEPT = 15  # of each audit's most exposed records, and as many at random
Rows = Iterator[tuple[str, dict[str, Any]]]


def _judged(audit: mia.Audit, truth: np.ndarray) -> Rows:
    """Yield the rows that one audit adds to each table, given the truth of the whole pool."""
    table = units(audit.table).table
    table = table.iloc[ranking(table)].filter(["attack_accuracy", "accuracy_low", "accuracy_high"])
    true, estimate = truth[table.index].clip(0.5), table["attack_accuracy"].to_numpy()
    under, over = true > table["accuracy_high"].to_numpy(), true < table["accuracy_low"].to_numpy()
    covered, exposed = ~(under | over), true > ABOVE + 0.1
    yield "runs", {
        "refits": audit.info["refits"], "full_size": audit.info.get("full_size_refits", 0),
        "outcome": audit.check().outcome, "caveats": len(audit.info["too_low"]),
        "worst": true.max(), "highest": estimate[0], "covered": covered.mean(),
        "top_covered": covered[: max(len(true) // 100, 1)].mean(), "exposed": exposed.sum(),
        "exposed_named": (estimate[exposed] > ABOVE).sum(),
        "exposed_cleared": (table["accuracy_high"][exposed] <= ABOVE).sum(),
    }  # fmt: skip
    for band, weights in band_weights(-np.arange(len(true))).items():
        measured = weights @ truth[table.index]
        yield "bands", {"band": band, "predicted": weights @ estimate, "measured": measured}
    for place in (*range(_KEPT), *np.random.default_rng(0).choice(len(true), _KEPT, replace=False)):
        yield (
            "records",
            {"place": place, **table.iloc[place].round(3), "truth": true[place].round(3)},
        )


def case_rows(case: Case, store: Path, shadows: int = SHADOWS) -> Rows:
    """Audit models on halves of the case's pool, each with two seeds and two orders of its rows.

    The ``evidence`` "default" is the default call, and "first" is its estimate before any round.
    A network is also audited with a "holdout" in the place of ``train``.
    """
    (inputs, targets, owners), truth = case.pool(), ground_truth(case, store, shadows)
    for half, seed in product(range(_TRAINING_SETS), range(_SEEDS)):
        is_member = np.random.default_rng([2, half]).permutation(len(truth)) % 2 == 0
        rows = np.random.default_rng([3, seed]).permutation(np.flatnonzero(is_member[owners]))
        x, y, others = inputs[rows], targets[rows], ~is_member[owners]
        train, is_network = case.trainer(x, y), isinstance(case.model, Network)
        named = {"person" if len(truth) < len(owners) else "ids": owners[rows]}
        model = train(np.arange(len(y)), seed)
        audit = partial(mia.audit, model, x, y, batch_size=4096, release="predictions", **named)
        refit = partial(
            audit, train=train if is_network else None, seed=seed, store=store / "refits"
        )
        audits = {"default": (default := refit())}
        audits["first"] = refit(
            refits=default.info["refits"] - default.info.get("full_size_refits", 0)
        )
        if is_network:
            audits["holdout"] = audit(holdout=(inputs[others], targets[others]))
        for evidence, result in audits.items():
            for table, row in _judged(result, truth):
                if table == "runs" or (evidence == "default" and (table == "bands" or not seed)):
                    yield table, {"half": half, "seed": seed, "evidence": evidence, **row}


def shadow_rows(case: Case, store: Path) -> Rows:
    """Audit a small case with one output by `Audit.from_signals`, from shadows of its own."""
    _, targets, owners = case.pool()
    if case.records > _MOST_SHADOWED or targets.ndim > 1:
        return
    signals, members = shadow_signals(case, GIVEN_SHADOWS, 5)
    person = owners if members.shape[1] < len(owners) else None
    audit = mia.Audit.from_signals(signals[..., 0], members[:, owners], person=person)
    for table, row in _judged(audit, ground_truth(case, store)):
        if table != "records":
            yield f"shadow_{table}", row


def recipe_rows(case: Case) -> Rows:
    """Yield whether the recipe's check raises an alarm on models that do follow the recipe.

    Each has another half of the pool. Some are seeded, and some were trained in another order.
    """
    inputs, targets, _ = case.pool()
    for run, (seeded, reordered, _) in enumerate(product((True, False), repeat=3)):
        generator = np.random.default_rng([4, run])
        rows = generator.permutation(len(targets))[: case.records]
        x, y = inputs[rows], targets[rows]
        order = generator.permutation(len(y)) if reordered else np.arange(len(y))
        train = case.trainer(x, y) if isinstance(case.model, Network) else None
        if seeded or train:
            model = case.trainer(x, y)(order, 0 if seeded else run + 1)
        else:
            np.random.seed(run)  # noqa: NPY002 - the unseeded estimators draw from it
            model = clone(case.model).fit(x[order], y[order])
        audit = mia.audit(model, x, y, train=train, refits=8, seed=run, batch_size=4096)
        is_alarm = not audit.info["recipe_matches"]
        yield "recipes", {"seeded": seeded, "reordered": reordered, "alarm": is_alarm}


def measure_gate(store: str | Path | None = None) -> Run:
    """Measure every case. The shadows' results and the refits are kept in the store."""
    rows: dict[str, list[dict[str, Any]]] = defaultdict(list)
    folder = Path(store or default_store())
    with progress("Auditing", len(every := cases()), "case") as bar:
        for number, case in enumerate(every):
            about = {name: getattr(case, name) for name in ("family", "recipe", "data", "records")}
            rows["cases"].append({"case": number, **about, "held_out": case.family in HELD_OUT})
            with warnings.catch_warnings(action="ignore"):  # the MLPs are not meant to converge
                checks = recipe_rows(case) if case.records <= _MOST_CHECKED else ()
                for table, row in chain(case_rows(case, folder), checks, shadow_rows(case, folder)):
                    rows[table].append({"case": number, **row})
            bar.update()
    manifest = {"setting": "gate", "title": "The gate", "scale": "reduced", "shadows": SHADOWS}
    machine = {"hardware": hardware_name(torch.device("cpu")), "threads": torch.get_num_threads()}
    tables = {name: pd.DataFrame(each) for name, each in rows.items()}
    return Run(manifest | machine | provenance(), tables | {"simulated": simulate_gate()})
