"""Comparing each target's scores with the ground truth, over that target's members."""

from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np
import pandas as pd

from mia.attacks import spearman, top_k_recall
from mia.attacks.metrics import chance_in_top

TABLE_PERCENTS = ((1, 5), (0.1, 0.1), (1, 1), (5, 5))  # of the truth, and of the score
CURVE_PERCENTS = tuple((p, p) for p in (0.1, 0.2, 0.3, 0.5, 1, 2, 3, 5, 10, 20, 30, 50, 100))
SECOND_SET, OTHER_HALF = "second_set", "other_half"
CHANCE = "chance"
SHOWN_SCORES = ["loss", "gradient_norm", "influence", "newton"]

Tables = dict[str, pd.DataFrame]
# For each score, the truth that it is held against and its own values, over one target's members.
Pairs = Mapping[str, tuple[np.ndarray, np.ndarray]]


def recall_table(
    cases: Mapping[str, Sequence[Pairs]], percents: Sequence[tuple[float, float]]
) -> pd.DataFrame:
    """Recall for every attack, score, target and pair of top shares."""
    rows = [
        (
            attack,
            score,
            target,
            wanted,
            given,
            top_k_recall(truth, values, wanted / 100, given / 100),
        )
        for attack, targets in cases.items()
        for target, pairs in enumerate(targets)
        for score, (truth, values) in pairs.items()
        for wanted, given in percents
    ]
    columns = ["attack", "score", "target", "truth_percent", "score_percent", "recall"]
    return pd.DataFrame(rows, columns=columns)


def spearman_table(cases: Mapping[str, Sequence[Pairs]]) -> pd.DataFrame:
    """Spearman's ρ for every attack, score and target."""
    rows = [
        (attack, score, target, spearman(*pair))
        for attack, targets in cases.items()
        for target, pairs in enumerate(targets)
        for score, pair in pairs.items()
    ]
    return pd.DataFrame(rows, columns=["attack", "score", "target", "spearman"])


def contrast(
    truth: np.ndarray,
    targets: Sequence[pd.DataFrame],
    score: str,
    baseline: str,
    top: float = 0.01,
    within: float = 0.05,
) -> tuple[float, float]:
    """The mean gain of `score` over `baseline` in recall of the truth's `top` share `within` their
    own, and its standard error.

    Targets share one ground truth and many of its top records, so their spread alone would
    understate the error. The variance between records is added to the variance between targets.
    """
    gains, weights = np.zeros((2, len(targets), len(truth)))
    for gain, weight, table in zip(gains, weights, targets, strict=True):
        wanted = chance_in_top(truth[table.index], top)
        rival = np.zeros(len(table)) if baseline == CHANCE else table[baseline].to_numpy()
        found = chance_in_top(table[score].to_numpy(), within) - chance_in_top(rival, within)
        weight[table.index] = wanted / wanted.sum()
        gain[table.index] = weight[table.index] * found
    mean = gains.sum(1).mean()
    between_records = np.square((gains - mean * weights).mean(0)).sum()
    between_targets = gains.sum(1).var(ddof=1) / len(targets) if len(targets) > 1 else 0
    return float(mean), float(np.sqrt(between_records + between_targets))


def contrast_table(
    truths: Mapping[str, np.ndarray], targets: Sequence[pd.DataFrame]
) -> pd.DataFrame:
    """The contrasts that the paper's claims, and ours, rest on."""
    pairs = [*product(("influence", "newton"), (CHANCE, "loss", "gradient_norm"))]
    pairs += [("attack_accuracy", "influence"), ("attack_accuracy", "newton")]
    rows = [
        (attack, *pair, *contrast(truth, targets, *pair))
        for attack, truth in truths.items()
        for pair in pairs
    ]
    return pd.DataFrame(rows, columns=["attack", "score", "baseline", "gain", "standard_error"])


def ranking_tables(cases: Mapping[str, Sequence[Pairs]]) -> Tables:
    """How well each ranking recovers each attack's: ``recall``, ``curves`` and ``spearman``."""
    drawn = {*SHOWN_SCORES, "attack_accuracy", SECOND_SET, OTHER_HALF}
    shown = {a: [{s: p[s] for s in p if s in drawn} for p in each] for a, each in cases.items()}
    return {
        "recall": recall_table(cases, TABLE_PERCENTS),
        "curves": recall_table(shown, CURVE_PERCENTS).astype({"recall": "float32"}),
        "spearman": spearman_table(cases),
    }


def compare(truth: Tables, scored: Sequence[pd.DataFrame]) -> Tables:
    """The ground truth's tables, with the rows that hold the targets' scores against it."""
    truths = {str(a): rates.to_numpy() for a, rates in truth["asr"].drop(columns="record").items()}

    def pairs(rates: np.ndarray, table: pd.DataFrame) -> Pairs:
        own = rates[table.index]
        return {str(score): (own, values.to_numpy()) for score, values in table.items()}

    cases = {attack: [pairs(rates, table) for table in scored] for attack, rates in truths.items()}
    joined = {
        name: pd.concat([table, truth[name]], ignore_index=True)
        for name, table in ranking_tables(cases).items()
    }
    return truth | joined | {"contrasts": contrast_table(truths, scored)}
