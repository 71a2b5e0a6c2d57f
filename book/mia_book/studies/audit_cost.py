"""What audits cost: beside a fit, beside SACRO-ML, with people, and for a language model."""

import copy
import sys
import tempfile
import tracemalloc
import warnings
from functools import partial
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import torch
from joblib import parallel_config
from sklearn.datasets import make_classification
from sklearn.naive_bayes import GaussianNB

import mia
from mia._devices import median_seconds, threads
from mia._hugging_face import pretrained
from mia.auditing.models.advice import ADVICE
from mia.benchmark.runs import Run
from mia_book.recorded import study
from mia_book.studies.families import default_estimator, pool
from mia_book.studies.language_cases import BATCH, PYTHIA, texts_of
from mia_book.studies.people_accuracy import MODELS, as_classes, first_estimate, patients

_TEXTS = 400


def _sacroml(model: Any, **records: np.ndarray) -> None:
    """Run its LiRA for each record, with 64 shadows and no report, in a folder that has none."""
    target = import_module("sacroml.attacks.target").Target(model=model, **records)
    with tempfile.TemporaryDirectory() as folder:
        import_module("sacroml.attacks.likelihood_attack").LIRAAttack(
            folder, False, n_shadow_models=64, mode="online-carlini", report_individual=True
        ).attack(target)


def time_audits() -> pd.DataFrame:
    """Time default audits on half of the survey, of each family's defaults and of our advice."""
    rows = []
    if not (has_peer := find_spec("sacroml")):
        warnings.warn("SACRO-ML is not timed. For that, pip install sacroml.", stacklevel=2)
    inputs, targets = pool("survey", sys.maxsize)
    (x, other_x), (y, other_y) = np.array_split(inputs, 2), np.array_split(targets, 2)
    for family, is_advised in product(("RandomForest", "XGB", "LGBM"), (False, True)):
        model = default_estimator(family, False).set_params(random_state=0)
        model.set_params(**ADVICE[family] if is_advised else {})
        audit = partial(mia.audit, model, x, y, ids=np.arange(len(y)))
        row = {"family": family, "advised": is_advised, "records": len(y)}
        with parallel_config(n_jobs=1):
            row["fit"] = median_seconds(partial(model.fit, x, y))
            row["audit"] = median_seconds(audit)
            result = audit()
        row |= {"refits": result.info["refits"], "outcome": result.check().outcome}
        if has_peer:
            peer = partial(_sacroml, model, X_train=x, y_train=y, X_test=other_x, y_test=other_y)
            row |= {"sacroml": median_seconds(peer), "sacroml_version": version("sacroml")}
        rows.append(row)
    return pd.DataFrame(rows)


def time_growth(sizes: tuple[int, ...]) -> pd.DataFrame:
    """Time and allocated memory with a model whose own cost is small and linear."""
    rows = []
    for size in sizes:
        x, y = make_classification(size, 8, random_state=0)
        audit = partial(mia.audit, GaussianNB().fit(x, y), x, y, refits=8)
        seconds = median_seconds(audit)
        tracemalloc.start()
        audit()
        rows.append((size, seconds, tracemalloc.get_traced_memory()[1] / 1e6))
        tracemalloc.stop()
    return pd.DataFrame(rows, columns=["records", "seconds", "megabytes"])


def _time_people(name: str, count: int, features: int) -> dict[str, Any]:
    (x, outcome, person), (model, classes, _) = patients(count, features), MODELS[name]
    audit = first_estimate(model, x, as_classes(outcome, classes))
    times = {"audit": median_seconds(audit)}
    times["with_person"] = median_seconds(partial(audit, person=person))
    return {"model": name, "records": len(x), "features": features, **times}


def _time_language() -> dict[str, float]:
    """Time an audit of raw texts, and bare forward passes of both models on the same tokens."""
    base, tokenizer = (
        pretrained(each, PYTHIA) for each in ("AutoModelForCausalLM", "AutoTokenizer")
    )
    model, texts = copy.deepcopy(base), texts_of("AG News", _TEXTS)
    model.get_input_embeddings().weight.data *= 1.01  # any change will do
    rows = sorted(map(torch.tensor, tokenizer(texts)["input_ids"]), key=len)
    pad = partial(torch.nn.utils.rnn.pad_sequence, batch_first=True)
    batches = [pad(rows[start : start + BATCH]) for start in range(0, len(rows), BATCH)]

    @torch.no_grad()
    def passes() -> None:
        for each, batch in product((model, base), batches):
            each(input_ids=batch, use_cache=False)

    def audit() -> None:  # of a new object, so that the tokenizer is loaded each time
        mia.audit(copy.copy(model), texts[::2], initial=base, holdout=texts[1::2])

    return {"texts": len(texts), "passes": median_seconds(passes), "audit": median_seconds(audit)}


@threads(1)
def measure_audits() -> Run:
    """Time everything on one core of an otherwise idle machine."""
    people = [*product(list(MODELS)[:3], [6000], [40, 200]), ("Forest", 1000, 40)]
    tables = {
        "refits": time_audits(),
        "growth": time_growth((20_000, 200_000)),
        "people": pd.DataFrame([_time_people(*case) for case in people]),
        "language": pd.DataFrame([_time_language()]),
    }
    return study("audits", "The cost of audits", tables)
