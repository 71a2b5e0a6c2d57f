"""A user's program for release 0.1.0: every documented function, argument, flag, variable and
notebook parameter.
Later releases must run it, after the upgrade steps in CHANGELOG.md.

Each part works in the current folder, and returns what it found. `python program.py` writes those
answers and the stored files beside this one, and is meant for release 0.1.0 alone.
"""

import contextlib
import io
import json
import os
import runpy
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import torch
from sklearn import linear_model as linear
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mia
from mia import attacks, theory
from mia.benchmark import Run, Target, evaluate_score, load_run, run_benchmark

HERE = Path(__file__).parent.resolve()
RNG = np.random.default_rng(0)
X, HEAD, HIDDEN = RNG.normal(size=(60, 4)), RNG.normal(size=(3, 4)), RNG.normal(size=(4, 4))
VALUES, WEIGHTS = X @ HEAD[0] + RNG.normal(size=60), RNG.uniform(0.5, 2, 60)
LABELS = (np.tanh(X @ HIDDEN.T) @ HEAD.T + RNG.gumbel(size=(60, 3)) / 2).argmax(1)
NAMES = np.array(["c", "a", "b"])
TABLE = pd.DataFrame({
    "patient": [f"é{i:03}" for i in range(60)],
    "weight": np.where(np.arange(60) % 17, 70 + 9 * X[:, 0], np.nan).round(2),
    "town": RNG.choice(["Zürich", "Orléans", "Köln", ""], 60),
    "seen": pd.date_range("2020-01-05", periods=60, freq="9D").strftime("%Y-%m-%d"),
    "note": [" ".join(RNG.choice(["pain", "cough", "mild", "fever", "none"], 5)) for _ in X],
    "room": RNG.integers(9, size=60),
    "kind": NAMES[LABELS],
    "dose": VALUES.round(2),
})  # fmt: skip
SETTING = """
[mine]
data = "table.csv"
target = "kind"
task = "classification"
title = "Mine"
pool = 48
shadows = 12
targets = 2
check_shadows = 0
influence_sample = 3
influence_targets = 1
hessian_sample = 8
ours = ["widths"]
[mine.recipe]
model = "mlp"
backbone = ""
image_size = 32
widths = [4]
dropout = 0.1
alpha = 0.0
optimizer = "sgd"
learning_rate = 0.05
momentum = 0.5
weight_decay = 0.001
batch_size = 8
epochs = 3
warmup = 0.1
label_smoothing = 0.1
precision = "float32"
[mine.cpu]
shadows = 8
"""
THEORY = (
    "n 40 p 5 noise 1.5 correlation 0.3 leverage 9.5 error 2.5 seed 1"  # shared by five chapters
)
NOTEBOOKS = {
    **dict.fromkeys(["assumptions", "gap", "residuals"], f"{THEORY} draws 2000"),
    **dict.fromkeys(["attack_accuracy", "claims", "cost", "full_influence"], "results runs"),
    **dict.fromkeys(["ground_truth", "recall", "settings"], "results runs"),
    "benchmark": "setting diabetes scale paper pool 64 shadows 8 targets 2 seed 1 device cpu "
    'attack rmia ridge auto recipe {"alpha":2} target_column y save false',
    "membership": "shadows 100 alpha 0.5 seed 1",
    "own_score": "setting digits function f.py:f targets 1 damping 0.5 device cpu results runs",
    "records": "results runs count 4 score newton",
    "scores": f"{THEORY} ridge 0.5",
    "speed": "measure true shrink 100 device cpu results runs",
    "tradeoff": f"{THEORY} draws 2000 fpr 0.05",
    "tutorial": "width 8 epochs 2 seed 1",
}


def command(line, status=0):
    """Run `python -m mia`, and return what it printed."""
    printed = io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["mia", *line.split()]),
        contextlib.redirect_stdout(printed),
        contextlib.redirect_stderr(printed),
    ):
        try:
            runpy.run_module("mia", run_name="__main__")
        except SystemExit as stop:
            assert stop.code == status, printed.getvalue()
    return printed.getvalue()


def digest(table):
    """Every tenth row of a table, with its index."""
    return table.iloc[::10].reset_index().to_dict("list")


def described(audit):
    facts = {name: audit.info[name] for name in ("task", "ridge", "method", "fpr")}
    assert isinstance(audit.info["model"], str) and isinstance(audit.info["notes"], list)
    return {**facts, **digest(audit.table), "top": audit.top(count=3).index.tolist()}


def scoring():
    options = {"task": "classification", "ridge": 0.5, "intercept": False, "head_weight": HEAD}
    options |= {"sample_weight": WEIGHTS, "label_smoothing": 0.1, "converged": False, "fpr": 0.05}
    tables = [
        mia.score(features=X, outputs=X @ HEAD.T, targets=LABELS, device="cpu", **options),
        mia.score(X, X @ HEAD[0], VALUES),
        mia.score(X, X @ HEAD[0], LABELS == 0, ridge=2),
        mia.score(X, X @ HEAD.T, np.eye(3)[LABELS], scores=["newton", "loss"]),
        mia.score(X, X @ HEAD[:2].T, np.c_[VALUES, X[:, 1] ** 2], ridge=1),
    ]
    return [{**table.attrs, **digest(table)} for table in tables]


def network(scale=1.0):
    layers = [torch.nn.Linear(4, 4, bias=False), torch.nn.Tanh(), torch.nn.Linear(4, 3)]
    model = torch.nn.Sequential(*layers).double()
    weights = {"0.weight": scale * HIDDEN, "2.weight": HEAD, "2.bias": np.zeros(3)}
    model.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
    return model


def patients():
    frame = pd.DataFrame(X, columns=list("abcd")).assign(kind=NAMES[LABELS], ward=LABELS % 2)
    model = make_pipeline(StandardScaler(), linear.LogisticRegression(C=0.5, tol=1e-10))
    model.fit(frame[list("abcd")], frame["kind"])
    return mia.audit(model, frame.set_index(TABLE["patient"]), "kind", groups="ward")


def auditing():
    unseen, wrong = X[::-1] * 1.1, np.where(np.arange(60) % 2, LABELS, 0)
    signs = linear.RidgeClassifier(2).fit(X, NAMES[LABELS])
    audits = [
        patients(),
        mia.audit(linear.Ridge(3).fit(X, VALUES, WEIGHTS), (X, VALUES), sample_weight=WEIGHTS),
        mia.audit(signs, X, NAMES[LABELS]),
        mia.audit(network(), X, wrong),
        mia.audit(
            model=network(),
            data=X / 2,
            targets=NAMES[LABELS],
            holdout=(unseen / 2, NAMES[LABELS]),
            head="2",
            preprocess=lambda batch: 2 * batch,
            task="classification",
            classes=list(NAMES),
            ridge=0.7,
            label_smoothing=0.05,
            class_weight={"a": 2.0},
            sample_weight=WEIGHTS,
            ids=TABLE["patient"],
            groups=LABELS % 2,
            fpr=0.1,
            method="kronecker",
            batch_size=7,
            device="cpu",
        ),
    ]
    for name in ("audit.csv", "audit.json", "audit.parquet", "audit.html"):
        audits[0].save(path=name, show_records=name.endswith("html"))
    with mock.patch.dict(os.environ, MIA_MEMORY_MB="0"):
        audits += [mia.audit(network(), X, LABELS), mia.Audit.load(path="audit.parquet")]
    assert all(isinstance(audit, mia.Audit) for audit in audits)
    return [described(audit) for audit in audits]


def attacking():
    rng = np.random.default_rng(1)
    members = rng.random((24, 30)) < 0.5
    signals, truth = rng.normal(size=members.shape) + members, np.arange(30.0)
    ratios = attacks.lira(signals=signals, members=members)
    relative = {"online": False, "gamma": 1.1, "offline_a": 0.5}
    forests = attacks.shokri(
        outputs=signals[..., None], targets=truth, members=members, folds=3, seed=1
    )
    return {
        "lira": ratios[0],
        "offline": attacks.lira(
            signals, members, online=False, pooled_variance=True, leave_out=False
        )[0],
        "rmia": attacks.rmia(signals**2, members)[0],
        "offline rmia": attacks.rmia(losses=signals**2, members=members, **relative)[0],
        "default offline rmia": attacks.rmia(signals**2, members, online=False)[0],
        "shokri": forests.shape,
        "success": [
            attacks.success_rate(scores=ratios, members=members, threshold=threshold)
            for threshold in (0.0, "others", "own")
        ],
        "roc": [rates.mean() for rates in attacks.roc(scores=ratios, members=members)],
        "tpr": attacks.tpr_at_fpr(scores=ratios, members=members, fpr=[0.1, 0.5]),
        "spearman": attacks.spearman(truth=truth, scores=ratios[0]),
        "recall": attacks.top_k_recall(
            truth=truth, scores=ratios[0], truth_share=0.2, score_share=0.5
        ),
    }


def closed_forms():
    record = {"leverage": 12, "error": 2, "noise": 1.5, "dof": 30}
    return [
        theory.expected_gap(**record),
        theory.asymptotic_gap(**record, order=1),
        theory.loss_cdf(loss=1.5, **record, member=True, finite_sample=True),
        theory.true_positive_rate(fpr=0.01, **record, test="optimal", finite_sample=False),
    ]


def auditing_files():
    more = {"head_weight": HEAD, "sample_weight": WEIGHTS, "ids": np.arange(60) * 3}
    more |= {"groups": LABELS % 2, "classes": NAMES}
    np.savez("layer.npz", features=X, outputs=X @ HEAD.T, targets=NAMES[LABELS], **more)
    TABLE.to_csv("table.csv", index=False)
    TABLE.to_csv("windows.csv", index=False, sep=";", decimal=",", encoding="cp1252")
    TABLE.to_csv("unicode.tsv", index=False, sep="\t", encoding="utf-16")
    TABLE.to_excel("table.xlsx", index=False)
    TABLE.to_parquet("table.parquet")
    lines = [
        "layer.npz --task classification --ridge 0.5 --label-smoothing 0.1 --fpr 0.05 "
        "--method exact --device cpu --out page.html --show-records",
        "table.csv --target kind --id patient --by town --ignore room --ignore note",
        "windows.csv --target dose --id patient --decimal ,",
        "unicode.tsv --target dose --id patient --ridge auto",
        "table.xlsx --target room --task regression",
        "table.parquet --target dose",
    ]
    found = []
    for line in lines:
        command(f"audit {line} --out audit.json")
        found.append(described(mia.Audit.load("audit.json")))
    assert "nothing" in command("audit table.csv --target kind --model any --text nothing", 1)
    return found


def stored_runs(store, out):
    """Three runs that fill, or find, the models in `store`."""
    TABLE.to_csv("table.csv", index=False)
    Path("mine.toml").write_text(SETTING)
    command(f"benchmark mine.toml --attack lira --attack rmia --store {store} --out {out}")
    command(
        "benchmark table.csv --target dose --scale paper --pool 40 --shadows 8 --targets 1 "
        f"--check-shadows 0 --device cpu --ridge 1 --recipe alpha 2 --store {store} --out {out} "
        "--seed 2 --attack lira-signed"
    )
    run_benchmark(
        setting="diabetes",
        scale="reduced",
        pool=64,
        shadows=8,
        targets=2,
        check_shadows=8,
        seed=1,
        device="cpu",
        attacks=["lira", "lira-signed", "lira-pooled", "lira-in-sample", "rmia"],
        ridge="auto",
        recipe={"alpha": 0.5},
        target_column=None,
        store=store,
        client=None,
    ).save(root=out)
    return [load_run(name, results=out) for name in ("mine", "table-table", "diabetes")]


def benchmarking():
    def squared_error(target):
        assert isinstance(target, Target) and target.epoch_losses is None
        assert target.model.head.in_features == target.features.shape[1] == target.inputs.shape[1]
        return (target.outputs[:, 0] - target.targets) ** 2

    *_, run = stored_runs("store", "out")
    own = evaluate_score(score=squared_error, run=run, targets=1, device="cpu", store="store")
    recorded = load_run(setting="california-ridge", scale="paper", results=None)
    assert isinstance(recorded, Run) and Run(manifest=run.manifest, tables=run.tables).title
    assert "seed" in command("benchmark --all --record --check 0.01 --seed -1", 1)
    assert "--scheduler" in command("benchmark --help")
    return {
        "labels": [run.title, run.short_scale, run.scale_label],
        "own": own.query("attack == 'lira'").to_dict("list"),
        "scores": digest(run.tables["scores"]),
    }


def variables():
    with mock.patch.dict(os.environ, MIA_CACHE="elsewhere", MIA_DATA="empty", MIA_PROGRESS="0"):
        command("benchmark diabetes --pool 32 --shadows 8 --targets 1 --attack lira")
        assert "empty" in command("benchmark energy-mlp", 1)
    with mock.patch.dict(os.environ, MIA_DEBUG="1"), contextlib.suppress(FileNotFoundError):
        command("audit absent.csv", "a traceback")
    return [path.name for path in Path("elsewhere").iterdir()]


def notebooks():
    def flags(pairs):
        words = pairs.split()
        return " ".join(f"-p {a} {b}" for a, b in zip(words[::2], words[1::2], strict=True))

    for name, pairs in NOTEBOOKS.items():
        # Parameters are checked in order before any work, so only the last may be refused.
        assert "no parameter 'last'" in command(f"run {name} {flags(pairs)} --parameter last 1", 1)
    command(f"run membership {flags(NOTEBOOKS['membership'])} --out kept")
    with mock.patch("shutil.which", return_value="tex"):
        book = "book --out site --results kept --pdf -p gap.n 30 --parameter tutorial.last 1"
        assert "no parameter 'last'" in command(book, 1)
    assert mia.__version__ in command("--version")
    return sorted(path.name for path in Path("kept/notebooks").iterdir())


PARTS = [
    scoring, auditing, attacking, closed_forms, auditing_files, benchmarking, variables, notebooks,
]  # fmt: skip


def as_json(found):
    return json.dumps(found, default=lambda array: array.tolist())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        answers = (f'"{part.__name__}": {as_json(part())}' for part in PARTS)
        (HERE / "answers.json").write_text("{\n" + ",\n".join(answers) + "\n}\n")
        for name in ("audit.json", "audit.parquet"):
            patients().save(HERE / name)
        stored_runs(HERE / "store", HERE / "results")
