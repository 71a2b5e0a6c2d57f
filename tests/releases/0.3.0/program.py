"""A user's program for release 0.3.0 (22e3d68): all that it documents beyond release 0.2.0.
Later releases must run it, after the upgrade steps in CHANGELOG.md.

Each part works in the current folder, and returns what it found. `python program.py` writes those
answers and the stored files beside this one, and is meant for release 0.3.0 alone.
"""

import contextlib
import os
import runpy
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from sklearn.linear_model import Ridge
from sklearn.tree import DecisionTreeRegressor

import mia
from mia.benchmark import load_run, run_benchmark

HERE = Path(__file__).parent.resolve()
SECOND = runpy.run_path(HERE.with_name("0.2.0") / "program.py")
X, VALUES, TABLE = (SECOND[name] for name in ("X", "VALUES", "TABLE"))
command, described, as_json = (SECOND[name] for name in ("command", "described", "as_json"))
WEIGHTS = np.linspace(0.5, 2, 60)
SETTING = """
[theirs]
data = "table.csv"
target = "dose"
shadows = 12
targets = 2
influence_sample = 3
influence_rank = 2
hessian_sample = 8
recipe = { model = "mlp", widths = [4], learning_rate = 0.05, batch_size = 8, epochs = 3 }
[theirs.reduced]
shadows = 8
"""
NOTEBOOKS = {
    "attack_accuracy": "download false",
    "gate": "results runs",
    "language": "download false results runs",
}


def refitted(store=None):
    tree = DecisionTreeRegressor(random_state=0).fit(X, VALUES, sample_weight=WEIGHTS)
    options = {"refits": 32, "above": 0.8, "seed": 3, "fit_params": {"sample_weight": WEIGHTS}}
    return mia.audit(tree, X, VALUES, store=store, **options)


def attacked():
    def error(service, rows):
        return np.abs(service(X[rows]) - VALUES[rows])

    service = DecisionTreeRegressor(random_state=0).fit(X[:40], VALUES[:40]).predict
    return mia.audit(service, X[:40], holdout=X[40:], signal=error, fpr=0.1)


def shadow_arrays():
    members = np.repeat(np.random.default_rng(0).random((48, 30)) < 0.5, 2, axis=1)
    signals = [VALUES - Ridge().fit(X[row], VALUES[row]).predict(X) for row in members]
    return {"signals": np.array(signals), "members": members}


def shadowed():
    options = {"ids": TABLE["patient"], "person": np.arange(60) // 2, "fpr": 0.05}
    return mia.Audit.from_signals(**shadow_arrays(), **options)


def auditing():
    audits = [refitted("refits"), attacked(), shadowed()]
    assert audits[0].info["recipe_matches"] and audits[1].table["caught"].any()
    outcomes = [audit.check(allow="1%").outcome for audit in audits]
    return [*map(described, audits), outcomes, audits[1].info["attack"]]


def auditing_files():
    np.savez("shadows.npz", **shadow_arrays())
    TABLE.to_csv("table.csv", index=False)
    command("audit shadows.npz --above 0.9 --out shadows.json")
    line = "table.csv --target dose --ignore note --refits 32 --seed 1 --store kept"
    command(f"audit {line} --out table.json")
    command("check table.json --allow 100% --accept-too-low")
    audits = map(mia.Audit.load, ("shadows.json", "table.json"))
    return [described(audit) | {"fingerprint": ""} for audit in audits]


def stored_runs(store, out):
    """Two runs that fill, or find, the models in `store`."""

    def own_attack(signals, members):
        return -np.abs(signals)

    TABLE.to_csv("table.csv", index=False)
    Path("theirs.toml").write_text(SETTING)
    with mock.patch.dict(os.environ, MIA_GROUP_SIZE="2"):
        command(f"benchmark theirs.toml --scale reduced --attack lira --store {store} --out {out}")
        sizes = {"pool": 64, "shadows": 8, "targets": 2}
        run_benchmark("diabetes", **sizes, attacks=["lira", own_attack], store=store).save(out)
    return [load_run("theirs", "reduced", out), load_run("diabetes", results=out)]


def benchmarking():
    for name in ("gate", "language", "sketch"):
        assert name in command("benchmark --help") and load_run(name).tables
    return [[run.short_scale, list(run.tables["asr"])] for run in stored_runs("store", "out")]


def notebooks():
    for name, pairs in NOTEBOOKS.items():
        parts = pairs.split()
        flags = " ".join(f"-p {a} {b}" for a, b in zip(parts[::2], parts[1::2], strict=True))
        # Parameters are checked in order before any work, so only the last may be refused.
        assert "no parameter 'last'" in command(f"run {name} {flags} -p last 1", 1)
    return list(NOTEBOOKS)


PARTS = [auditing, auditing_files, benchmarking, notebooks]

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        answers = (f'"{part.__name__}": {as_json(part())}' for part in PARTS)
        (HERE / "answers.json").write_text("{\n" + ",\n".join(answers) + "\n}\n")
        for ending in ("json", "parquet"):
            for audit in (refitted, attacked, shadowed):
                audit().save(HERE / f"{audit.__name__}.{ending}")
        refitted(HERE / "refits")
        stored_runs(HERE / "store", HERE / "results")
