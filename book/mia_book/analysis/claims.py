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

Runs = Mapping[str, Run]
_SCORES = ("influence", "newton")
_PROBE = "sst2-bert-probe"
_CHANCE = 0.05
_LOW_CORRELATION = 0.5
_TIMING_ERROR = 0.15  # in log₁₀: two of these are a factor of two


class Part(NamedTuple):
    """One statement that can hold or fail on its own."""

    statement: str
    rule: str  # completes "A setting counts for it if"
    findings: Callable[[str, Runs], list[Finding]]
    heading: str = ""  # of its columns, where it shares a table
    is_about: Callable[[str], bool] = lambda _: True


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
    """LiRA's mean success less each other attack's, with all under one protocol."""
    if (table := runs[name].tables.get("attacks")) is None:
        return []
    table = table[table["protocol"] == protocol].set_index("attack")
    leads, errors = table["success"]["lira"] - table["success"], table["standard_error"]
    return [Finding(ATTACKS[a], leads[a], errors[a]) for a in ("rmia", "shokri") if a in leads]


def _correlation(name: str, runs: Runs) -> list[Finding]:
    run = runs[name]
    bounds = (_LOW_CORRELATION, np.inf) if name.startswith("cifar") else (-np.inf, _LOW_CORRELATION)
    table, noise = correlations(run, deepest(run)), correlation_noise(run)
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

    others = [run for key, run in runs.items() if key != name and run.manifest["targets"] > 1]
    if not others or runs[name].manifest["targets"] == 1:
        return []
    findings = []
    for score in comparison.SHOWN_SCORES:
        own, widest = spread(runs[name], score), max(spread(run, score) for run in others)
        findings.append(Finding(NAMES[score], own[0] - widest[0], np.hypot(own[1], widest[1])))
    return findings


def _slowness(name: str, runs: Runs) -> list[Finding]:
    facts = runs[name].manifest
    if not (each := facts["seconds"].get("full_influence_per_record")):
        return []
    ratio = each * (facts["pool"] // 2) / facts["seconds"]["scores"]
    return [Finding("log₁₀ of the time ratio", np.log10(ratio), _TIMING_ERROR)]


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
    ratio = np.log10(costs(runs[name])["plain_ratio"])
    return [Finding("log₁₀ of the cost ratio", ratio, _TIMING_ERROR, 3)]


def _has_full_influence(name: str) -> bool:
    return name in ("california-mlp", "cifar10-cnn")


_ALIKE = "Every attack has the same shadows here, so LiRA's deep truth is not used."
CLAIMS = {
    "1": Part(
        "Influence and Newton find LiRA's most exposed records well above chance.",
        f"the gain in recall over chance is above {_CHANCE}, which doubles it.",
        partial(_gains, baseline="chance", least=_CHANCE),
    ),
    "2a": Part(
        "The scores beat the loss in every setting but the BERT probe.",
        "the gain in recall over the loss is above 0.",
        partial(_gains, baseline="loss"),
        "over loss",
        lambda name: name != _PROBE,
    ),
    "2b": Part(
        "On the BERT probe the loss is slightly ahead.",
        "the gain in recall over the loss is below 0.",
        partial(_gains, baseline="loss", least=-np.inf, most=0),
        "over loss",
        lambda name: name == _PROBE,
    ),
    "2c": Part(
        "The scores beat the gradient norm.",
        "the gain in recall over it is above 0.",
        partial(_gains, baseline="gradient_norm"),
        "over gradient norm",
    ),
    "3a": Part(
        "The scores track RMIA less well than LiRA.",
        f"the recall for LiRA less that for RMIA is above 0. {_ALIKE}",
        partial(_tracks_less, attack="rmia"),
        "(a)",
    ),
    "3b": Part(
        "The scores track Shokri's attack less well than LiRA.",
        "the recall for LiRA less that for Shokri's attack is above 0.",
        partial(_tracks_less, attack="shokri"),
        "(b)",
    ),
    "3c": Part(
        "For RMIA the scores still beat the loss.",
        "the gain over the loss in recall for RMIA is above 0.",
        partial(_gains, baseline="loss", attack="rmia"),
        "(c)",
    ),
    "4": Part(
        "Under the release's protocol, LiRA has the highest success rate of the three attacks.",
        "LiRA's mean success rate less each other's is above 0, with all three in-sample.",
        lead_of_lira,
    ),
    "5": Part(
        "Spearman's ρ is low, except on CIFAR.",
        f"ρ is above {_LOW_CORRELATION} on CIFAR, and below that elsewhere.",
        _correlation,
    ),
    "6": Part(
        "On Energy, every score's recall at 1% varies widely between targets.",
        "the standard deviation over targets, less the largest in any other setting, is above 0.",
        _spread_of_recall,
        is_about=lambda name: name == "energy-mlp",
    ),
    "7a": Part(
        "Full-network influence is slower than the last layer.",
        "its time over the last layer's is above 1.",
        _slowness,
        is_about=_has_full_influence,
    ),
    "7b": Part(
        "Full-network influence has the worse recall.",
        "the last layer's gain in top-10% recall, on the sampled records, is above 0.",
        _gain_over_the_whole_network,
        "over full network",
        _has_full_influence,
    ),
    "8": Part(
        "Scoring is 1,000 to 10,000 times cheaper than 200 shadow models.",
        "the ratio is above 1,000, against models trained as the paper trains them. A saving past "
        "10,000 does not count against it.",
        _cheapness,
    ),
}


def judge(part: Part, runs: Runs) -> Verdict:
    """The verdict of the settings that `part` is about."""
    cases = [
        Case(labelled(runs[name]), part.findings(name, runs), not is_reduced(runs[name]))
        if name in runs
        else Case(name, [])
        for name in filter(part.is_about, paper_settings())
    ]
    return Verdict(cases)
