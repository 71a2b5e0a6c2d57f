"""Comparing each target's scores with the ground truth, over that target's members."""

from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np
import pandas as pd

from mia.attacks import lira, spearman, success_rate, top_k_recall
from mia.attacks.metrics import chance_in_top
from mia.benchmark.ground_truth import FALSE_POSITIVE_RATES, Shadows
from mia.benchmark.settings import Setting

TABLE_PERCENTS = ((1, 5), (0.1, 0.1), (1, 1), (5, 5))  # of the truth, and of the score
CURVE_PERCENTS = tuple((p, p) for p in (0.1, 0.2, 0.3, 0.5, 1, 2, 3, 5, 10, 20, 30, 50, 100))
SECOND_SET, OTHER_HALF = "second_set", "other_half"
CHANCE = "chance"
SHOWN_SCORES = ["loss", "gradient_norm", "influence", "newton"]
_DEEP = 5  # a check set this many times the shadows is a ground truth of its own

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
    truth: np.ndarray, targets: Sequence[pd.DataFrame], score: str, baseline: str
) -> tuple[float, float]:
    """The mean gain of `score` over `baseline` in recall of the top 1% within the top 5%, and its
    standard error.

    Targets share one ground truth and many of its top records, so their spread alone would
    understate the error. The variance between records is added to the variance between targets.
    """
    gains, weights = np.zeros((2, len(targets), len(truth)))
    for gain, weight, table in zip(gains, weights, targets, strict=True):
        wanted = chance_in_top(truth[table.index], 0.01)
        rival = np.zeros(len(table)) if baseline == CHANCE else table[baseline].to_numpy()
        found = chance_in_top(table[score].to_numpy(), 0.05) - chance_in_top(rival, 0.05)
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


def worth_table(
    rivals: Shadows, truths: Mapping[str, np.ndarray], targets: Sequence[pd.DataFrame]
) -> pd.DataFrame:
    """How well the first few of `rivals` recover a deep ground truth that they took no part in.

    They rank records by LiRA's success rate, and by the distance between their two Gaussians,
    which makes better use of few models.
    """
    rows = []
    counts = [count for count in (16, 32, 64, 125, 250, 500) if count < rivals.stop] + [rivals.stop]
    for attack, truth in truths.items():
        all_signals = rivals.signal(attack)
        for count in counts:
            signals, members = all_signals[:count], rivals.members[:count]
            known = (members.sum(0) > 1) & ((~members).sum(0) > 1)
            signals, members = signals[:, known], members[:, known]
            gap = np.abs(signals.mean(0, where=members) - signals.mean(0, where=~members))
            spread = np.sqrt(signals.var(0, where=members) + signals.var(0, where=~members))
            rankings = {"success_rate": np.full(len(truth), 0.5), "distance": np.zeros(len(truth))}
            rankings["success_rate"][known] = success_rate(lira(signals, members), members)
            rankings["distance"][known] = gap / np.maximum(spread, 1e-300)
            rows += [
                (attack, ranking, count, target, top_k_recall(truth[t.index], values[t.index]))
                for ranking, values in rankings.items()
                for target, t in enumerate(targets)
            ]
    return pd.DataFrame(rows, columns=["attack", "ranking", "shadows", "target", "recall"])


def comparison_tables(
    setting: Setting, first: Shadows, attacks: list[str], scored: list[pd.DataFrame]
) -> tuple[dict[str, pd.DataFrame], dict[str, float]]:
    """The tables that hold the scores against the attacks, and each attack's seconds."""
    ensemble, count = first.ensemble, setting.shadows
    outcomes = {attack: first.outcome(attack) for attack in attacks}
    truths = {attack: outcome["asr"] for attack, outcome in outcomes.items()}
    if setting.check_shadows >= count:
        check, sets = SECOND_SET, [first, Shadows(ensemble, "check", 0, count)]
    else:
        halves = ((0, count // 2), (count // 2, count))
        check, sets = OTHER_HALF, [Shadows(ensemble, "shadow", *half) for half in halves]
    agreement = {attack: [each.outcome(attack)["asr"] for each in sets] for attack in attacks}
    tables = {}
    if setting.check_shadows >= _DEEP * count:
        deep = Shadows(ensemble, "check", 0, setting.check_shadows)
        deep_truths = {a: deep.outcome(a)["asr"] for a in attacks if a in ("lira", "lira-signed")}
        del deep
        rivals = Shadows(ensemble, "shadow", 0, setting.check_shadows // 2)
        tables["worth"] = worth_table(rivals, deep_truths, scored)
        for attack, truth in deep_truths.items():
            truths[f"{attack}-deep"], agreement[f"{attack}-deep"] = truth, [truth, truths[attack]]

    def pairs(attack: str, table: pd.DataFrame) -> Pairs:
        truth, (one, other) = truths[attack][table.index], agreement[attack]
        own = {str(score): (truth, values.to_numpy()) for score, values in table.items()}
        return {**own, check: (one[table.index], other[table.index])}

    cases = {attack: [pairs(attack, table) for table in scored] for attack in truths}
    drawn = {*SHOWN_SCORES, "attack_accuracy", check}
    shown = {a: [{s: p[s] for s in p if s in drawn} for p in each] for a, each in cases.items()}
    curves = recall_table(shown, CURVE_PERCENTS)
    roc = {"fpr": FALSE_POSITIVE_RATES, **{attack: o["tpr"] for attack, o in outcomes.items()}}
    tables |= {
        "recall": recall_table(cases, TABLE_PERCENTS),
        "curves": curves.astype({"recall": "float32"}),
        "spearman": spearman_table(cases),
        "contrasts": contrast_table(truths, scored),
        "asr": pd.DataFrame(truths).rename_axis("record").reset_index(),
        "roc": pd.DataFrame(roc),
    }
    return tables, {attack: float(outcome["seconds"]) for attack, outcome in outcomes.items()}
