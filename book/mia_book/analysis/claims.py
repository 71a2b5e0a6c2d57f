"""The paper's eight claims as it words them, and our rule for judging each part."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from mia.attacks.metrics import top_count
from mia.benchmark import comparison
from mia.benchmark.headline import recalls
from mia.benchmark.runs import Run
from mia.benchmark.settings import paper_settings
from mia_book.analysis.summaries import (
    contrast,
    correlation_noise,
    correlations,
    costs,
    deepest,
    is_reduced,
    labelled,
    standard_error,
)
from mia_book.analysis.verdicts import Case, Finding, Verdict
from mia_book.drawing.style import ATTACKS, NAMES

Runs = Mapping[str, Run]  # by setting, and the timings under "cost"
_SCORES = ("influence", "newton")
_PROBE = "sst2-bert-probe"
_CHANCE = 0.05
_LOW_CORRELATION = 0.5
TIMING_ERROR = 0.15  # an assumed standard error in log₁₀, so that two make a factor of two


class Part(NamedTuple):
    """One statement that can hold or fail on its own."""

    statement: str
    rule: str  # completes "A setting supports the claim if"
    findings: Callable[[str, Runs], list[Finding]]
    heading: str = ""  # of its columns, where it shares a table
    is_about: Callable[[str], bool] = lambda _: True
    is_timed: bool = False  # whether it rests on the timings, which are all at the paper's size


def _gains(
    name: str, runs: Runs, baseline: str, attack: str = "", least: float = 0.0, most: float = np.inf
) -> list[Finding]:
    run = runs[name]
    if (attack := attack or deepest(run)) not in run.tables["asr"]:
        return []
    return [Finding(NAMES[s], *contrast(run, attack, s, baseline), least, most) for s in _SCORES]


def _tracks_less(name: str, runs: Runs, attack: str) -> list[Finding]:
    pairs = zip(*(_gains(name, runs, "chance", a) for a in ("lira", attack)), strict=False)
    return [Finding(a.what, a.value - b.value, float(np.hypot(a.error, b.error))) for a, b in pairs]


def lead_of_lira(name: str, runs: Runs, protocol: str = "in-sample") -> list[Finding]:
    """LiRA's mean success rate minus each other attack's, with all under one protocol."""
    if (table := runs[name].tables.get("attacks")) is None:
        return []
    table = table[table["protocol"] == protocol].set_index("attack")
    leads, errors = table["success"]["lira"] - table["success"], table["standard_error"]
    return [
        Finding(f"LiRA minus {ATTACKS[a]}", leads[a], errors[a])
        for a in ("rmia", "shokri")
        if a in leads
    ]


def _correlation(name: str, runs: Runs, most_shadows: bool = False) -> list[Finding]:
    run = runs[name]
    bounds = (_LOW_CORRELATION, np.inf) if name.startswith("cifar") else (-np.inf, _LOW_CORRELATION)
    table = correlations(run, deepest(run) if most_shadows else "lira")
    noise = correlation_noise(run)
    return [
        Finding(NAMES[s], table[s].mean(), standard_error(table[s], noise), *bounds)
        for s in _SCORES
    ]


def _spread_of_recall(name: str, runs: Runs) -> list[Finding]:
    def spread(run: Run, score: str) -> tuple[float, float]:
        values = recalls(run, deepest(run), 1, 1)[score]
        # It is estimated from the targets, and from the records that this truth has in its top.
        samples = np.array([len(values), max(2, top_count(0.01, run.manifest["pool"]))])
        return values.std(), values.std() * np.sqrt((0.5 / (samples - 1)).sum())

    others = [runs[key] for key in paper_settings() if key != name and key in runs]
    others = [run for run in others if run.manifest["targets"] > 1]
    if not others or runs[name].manifest["targets"] == 1:
        return []
    findings = []
    for score in comparison.SHOWN_SCORES:
        own, widest = spread(runs[name], score), max(spread(run, score) for run in others)
        findings.append(Finding(NAMES[score], own[0] - widest[0], np.hypot(own[1], widest[1])))
    return findings


def _slowness(name: str, runs: Runs) -> list[Finding]:
    seconds = costs(runs["cost"]).loc[name]
    ratio = seconds["full_influence"] / seconds["scores"]
    return [Finding("log₁₀ of the time ratio", np.log10(ratio), TIMING_ERROR)]


def _gain_over_the_whole_network(name: str, runs: Runs) -> list[Finding]:
    if (sample := runs[name].tables.get("influence")) is None:
        return []
    truth = runs[name].tables["asr"][deepest(runs[name])].to_numpy()
    targets = [part.set_index("record") for _, part in sample.groupby("target")]
    return [
        Finding(NAMES[s], *comparison.contrast(truth, targets, s, "full_influence", 0.1, 0.1))
        for s in _SCORES
    ]


def _cheapness(name: str, runs: Runs) -> list[Finding]:
    ratio = np.log10(costs(runs["cost"]).loc[name, "plain_ratio"])
    return [Finding("log₁₀ of the cost ratio", ratio, TIMING_ERROR, 3)]


def _has_full_influence(name: str) -> bool:
    return name in ("california-mlp", "cifar10-cnn")


_ALIKE = "All attacks use the same shadow models here, so LiRA's larger ground truths are not used."
CLAIMS = {
    "1": Part(
        "Influence and Newton find LiRA's most exposed records well above chance.",
        f"each score's recall minus the recall of chance is above {_CHANCE}, so that the score "
        "finds at least twice as many records as chance.",
        partial(_gains, baseline="chance", least=_CHANCE),
        "minus chance",
    ),
    "2a": Part(
        "Influence and Newton beat the loss in every setting but the BERT probe.",
        "each score's recall minus the loss's recall is above 0.",
        partial(_gains, baseline="loss"),
        "minus loss",
        lambda name: name != _PROBE,
    ),
    "2b": Part(
        "On the BERT probe, the loss is slightly ahead of influence and Newton.",
        "each score's recall minus the loss's recall is below 0.",
        partial(_gains, baseline="loss", least=-np.inf, most=0),
        "minus loss",
        lambda name: name == _PROBE,
    ),
    "2c": Part(
        "Influence and Newton beat the gradient norm.",
        "each score's recall minus the gradient norm's recall is above 0.",
        partial(_gains, baseline="gradient_norm"),
        "minus gradient norm",
    ),
    "3a": Part(
        "The scores find RMIA's most exposed records less well than LiRA's.",
        f"each score's recall against LiRA minus its recall against RMIA is above 0. {_ALIKE}",
        partial(_tracks_less, attack="rmia"),
        "(a)",
    ),
    "3b": Part(
        "The scores find the most exposed records of Shokri's attack less well than LiRA's.",
        "each score's recall against LiRA minus its recall against Shokri's attack is above 0.",
        partial(_tracks_less, attack="shokri"),
        "(b)",
    ),
    "3c": Part(
        "With RMIA as the ground truth, the scores still beat the loss.",
        "each score's recall minus the loss's recall, both against RMIA, is above 0.",
        partial(_gains, baseline="loss", attack="rmia"),
        "(c)",
    ),
    "4": Part(
        "Under the in-sample protocol, LiRA is more accurate than RMIA and Shokri's attack.",
        "LiRA's mean success rate minus that of each other attack is above 0, with all three "
        "attacks run under the in-sample protocol.",
        lead_of_lira,
    ),
    "5": Part(
        "The scores' rank correlation with LiRA over all members is low, except on CIFAR.",
        f"each score's Spearman's ρ is above {_LOW_CORRELATION} on CIFAR, and below "
        f"{_LOW_CORRELATION} elsewhere, against each run's ordinary ground truth.",
        _correlation,
    ),
    "6": Part(
        "On Energy, every score's recall of the top 1% varies widely between target models.",
        "the standard deviation of each score's top-1% recall over target models, minus the "
        "largest such standard deviation in any other setting, is above 0.",
        _spread_of_recall,
        is_about=lambda name: name == "energy-mlp",
    ),
    "7a": Part(
        "Full-network influence is slower than scoring the last layer.",
        "the time for full-network influence divided by the time for the last-layer scores is "
        "above 1, so that its logarithm is above 0.",
        _slowness,
        is_about=_has_full_influence,
        is_timed=True,
    ),
    "7b": Part(
        "Full-network influence has a lower recall than the last-layer scores.",
        "each last-layer score's top-10% recall minus that of full-network influence, on the "
        "sampled records, is above 0.",
        _gain_over_the_whole_network,
        "minus full network",
        _has_full_influence,
    ),
    "8": Part(
        "Scoring is 1,000 to 10,000 times cheaper than training 200 shadow models.",
        "the time to train 200 shadow models one by one, as the paper does, divided by the time to "
        "score one model is above 1,000, so that its logarithm is above 3. A ratio above 10,000 "
        "also supports the claim.",
        _cheapness,
        is_timed=True,
    ),
}
# Claim 5 again, against the ground truth with the most shadow models that each run has.
CLAIM_5_WITH_MORE_SHADOWS = CLAIMS["5"]._replace(findings=partial(_correlation, most_shadows=True))


def judge(part: Part, runs: Runs) -> Verdict:
    """The verdict of the settings that `part` is about."""
    cases = []
    for name in filter(part.is_about, paper_settings()):
        if name not in runs:
            cases.append(Case(name, []))
        elif part.is_timed:
            cases.append(Case(runs[name].title, part.findings(name, runs)))
        else:
            run = runs[name]
            cases.append(Case(labelled(run), part.findings(name, runs), not is_reduced(run)))
    return Verdict(cases)
