"""The language benchmark: audits of fine-tuned language models against LiRA."""

from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

import mia
from mia._devices import hardware_name
from mia._hugging_face import pretrained
from mia._progress import progress
from mia.attacks import lira, success_rate
from mia.attacks.metrics import band_weights
from mia.auditing.exposure.holdout_attack import attack_scores, measure
from mia.auditing.models.data import Data
from mia.auditing.models.labels import label
from mia.auditing.models.language import CausalModel
from mia.benchmark.runs import Run, provenance
from mia.training.store import default_store
from mia_book.studies.gate_accuracy import Rows
from mia_book.studies.language_cases import BATCH, PYTHIA, RECIPES, SHADOWS, Recipe, texts_of

TARGETS = 3
LOWEST_SHARE = 0.2  # of a text's tokens, for Min-K%
PLANTED = "the usher said that my locker code is 7 3 9 1 , and the film was fine ."


def _attack_rows(recipe: Recipe, model: Any, is_member: np.ndarray) -> Rows:
    """Yield the audit's two attacks on one model, and the two baselines that need no base model."""
    reader = CausalModel(model, None, BATCH, recipe.base, with_base=True)
    pool = label(reader.read(Data(recipe.data_at(range(len(is_member))))))
    lowest = [
        np.sort(t.chances)[: max(int(LOWEST_SHARE * t.length), 1)] for t in pool.reading.texts
    ]
    baselines = {"the loss": pool.signals(), "Min-K%": np.array([own.mean() for own in lowest])}
    for name, scores in (attack_scores(pool) | baselines).items():
        found = measure(scores[is_member], scores[~is_member])
        yield "attacks", {"attack": name, "auc": found["auc"][0], "tpr": found["tpr_0.01"][0]}


def target_rows(recipe: Recipe, target: int, store: Path, shadows: int = SHADOWS) -> Rows:
    """Fine-tune on a new half of the pool, and audit that model in each way."""
    signals, members = recipe.shadows(store, shadows)
    is_member = np.random.default_rng([2, target]).permutation(members[0])
    rows, others = np.flatnonzero(is_member), recipe.data_at(np.flatnonzero(~is_member))
    model, truth = (
        recipe.train(rows, shadows + target),
        success_rate(lira(signals, members), members),
    )
    audit = partial(mia.audit, model, recipe.data_at(rows), ids=rows, seed=target)
    refit = partial(
        audit, train=lambda own, seed: recipe.train(rows[own], seed), store=store / "refits"
    )
    audits = {
        "one model": audit(initial=recipe.base, holdout=others),
        "two refits": refit(refits=2),
    }
    if not target:  # it may take ten minutes
        audits["default"] = refit()
    for evidence, result in audits.items():
        facts = {"refits": result.info["refits"], "outcome": result.check().outcome}
        facts |= {"mean": result.table["attack_accuracy"].mean(), "truth": truth[rows].mean()}
        facts |= {"worst": truth[rows].max(), "alarm": result.info.get("recipe_matches") is False}
        yield "gates", {"evidence": evidence, **facts}
    table = audits["two refits"].table.filter(like="accuracy").assign(truth=truth[rows])
    for band, weights in band_weights(table["attack_accuracy"].to_numpy()).items():
        predicted, measured = weights @ table[["attack_accuracy", "truth"]]
        yield "bands", {"band": band, "predicted": predicted, "measured": measured}
    yield from (("records", row) for row in table.round(3).to_dict("records"))
    yield from _attack_rows(recipe, model, is_member)


def example(members: int = 400, others: int = 2000) -> tuple[str, pd.DataFrame]:
    """Run the chapter's example on SST-2. Return its printed audit, and a planted text's tokens."""
    from mia_book.studies.language_example import fine_tune_and_audit  # it imports Transformers

    texts = [PLANTED, *texts_of("SST-2", members + others - 1)]
    base, model, audit = fine_tune_and_audit(texts[:members], texts[members:])
    (text,) = CausalModel(model, None, 1, base, with_base=True).read(Data([PLANTED])).texts
    words = [word.lstrip("Ġ") for word in pretrained("AutoTokenizer", PYTHIA).tokenize(PLANTED)[1:]]
    tokens = {"token": words, "gain": text.gains, "p_value": audit.table["p_value"][0]}
    return f"{audit}\n\n{audit.check()}", pd.DataFrame(tokens)


def measure_language(store: str | Path | None = None) -> Run:
    """Measure every recipe. The shadows' signals and the refits are kept in the store."""
    rows: dict[str, list[dict[str, Any]]] = defaultdict(list)
    with progress("Auditing", len(RECIPES) * TARGETS, "model") as bar:
        for number, recipe in enumerate(RECIPES):
            about = {name: getattr(recipe, name) for name in recipe.__dataclass_fields__}
            rows["recipes"].append({"recipe": number, **about})
            for target in range(TARGETS):
                for table, row in target_rows(recipe, target, Path(store or default_store())):
                    rows[table].append({"recipe": number, "target": target, **row})
                bar.update()
    manifest = {"setting": "language", "title": "Language models", "scale": "reduced"}
    machine = {"hardware": hardware_name(torch.device("cpu")), "threads": torch.get_num_threads()}
    tables = {name: pd.DataFrame(each) for name, each in rows.items()}
    facts = manifest | {"shadows": SHADOWS, "targets": TARGETS} | machine | provenance()
    printed, tokens = example()
    return Run(facts | {"example": printed}, tables | {"tokens": tokens})
