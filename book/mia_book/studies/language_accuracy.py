"""The language benchmark: attacks on fine-tuned models that train no further model."""

from collections.abc import Iterator
from dataclasses import asdict
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from mia._hugging_face import pretrained
from mia._progress import progress
from mia.auditing.exposure.holdout_attack import attack_scores, measure
from mia.auditing.models.data import Data
from mia.auditing.models.labels import label
from mia.auditing.models.language import CausalModel
from mia.benchmark.runs import Run
from mia_book.recorded import study
from mia_book.studies.language_cases import BATCH, PYTHIA, RECIPES, Recipe, texts_of

TARGETS = 3
LOWEST_SHARE = 0.2  # of a text's tokens, for Min-K%
PLANTED = "the usher said that my locker code is 7 3 9 1 , and the film was fine ."


def attack_rows(recipe: Recipe, target: int) -> Iterator[dict[str, Any]]:
    """Fine-tune on a new half of the pool. Yield the audit's two attacks, and two baselines."""
    is_member = np.random.default_rng([2, target]).permutation(2 * recipe.records) % 2 == 0
    model = recipe.train(recipe.tokens, None, np.flatnonzero(is_member), target)
    reader = CausalModel(model, None, BATCH, recipe.base, with_base=True)
    pool = label(reader.read(Data(recipe.tokens)))
    lowest = [
        np.sort(t.chances)[: max(int(LOWEST_SHARE * t.length), 1)] for t in pool.reading.texts
    ]
    baselines = {"the loss": pool.signals(), "Min-K%": np.array([own.mean() for own in lowest])}
    for name, scores in (attack_scores(pool) | baselines).items():
        rates = measure(scores[is_member], scores[~is_member])
        yield {"attack": name, "auc": rates["auc"][0], "tpr": rates["tpr_0.01"][0]}


def example(members: int = 400, others: int = 2000) -> tuple[str, pd.DataFrame]:
    """Run the chapter's example on SST-2. Return its printed audit, and a planted text's tokens."""
    from mia_book.studies.language_example import fine_tune_and_audit  # it imports Transformers

    texts = [PLANTED, *texts_of("SST-2", members + others - 1)]
    base, model, audit = fine_tune_and_audit(texts[:members], texts[members:])
    (text,) = CausalModel(model, None, 1, base, with_base=True).read(Data([PLANTED])).texts
    words = [word.lstrip("Ġ") for word in pretrained("AutoTokenizer", PYTHIA).tokenize(PLANTED)[1:]]
    tokens = {"token": words, "gain": text.gains, "p_value": audit.table["p_value"][0]}
    return f"{audit}\n\n{audit.check()}", pd.DataFrame(tokens)


def measure_language() -> Run:
    """Attack a few models of every recipe."""
    attacks = []
    with progress("Attacking", len(RECIPES) * TARGETS, "model") as bar:
        for recipe, target in product(RECIPES, range(TARGETS)):
            about = {"title": recipe.title, "target": target} | asdict(recipe)
            attacks += [about | row for row in attack_rows(recipe, target)]
            bar.update()
    printed, tokens = example()
    tables = {"attacks": pd.DataFrame(attacks), "tokens": tokens}
    return study("language", "Language models", tables, targets=TARGETS, example=printed)
