"""The paper's eight claims, each judged from runs by a rule that is stated with it."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from mia.benchmark.comparison import OTHER_HALF, SECOND_SET
from mia.benchmark.headline import recalls
from mia.benchmark.runs import Run
from mia_book.summaries import correlations, costs, sample_recalls

HOLDS, FAILS, UNSURE = "holds", "does not hold", "cannot tell at this scale"
_SIGMAS = 2
_CHANCE = 0.05
_LOW_CORRELATION = 0.5
_UNSTABLE = 0.5
_RIVALS = {"rmia": "RMIA", "shokri": "Shokri"}
_TIMING_ERROR = 0.15  # in log₁₀: two of these are a factor of two


class Finding(NamedTuple):
    """A quantity that the claim needs to lie between `least` and `most`."""

    setting: str
    what: str
    value: float
    error: float
    least: float = 0.0
    most: float = np.inf
    can_fail: bool = True

    @property
    def verdict(self) -> str:
        """Whether its interval of two standard errors lies inside, outside or across."""
        low, high = self.value - _SIGMAS * self.error, self.value + _SIGMAS * self.error
        if self.least < low and high < self.most:
            return HOLDS
        return FAILS if self.can_fail and (high < self.least or low > self.most) else UNSURE


class Claim(NamedTuple):
    """A statement, the rule that it is judged by, and the findings of one run."""

    statement: str
    rule: str
    findings: Callable[[str, Run], list[Finding]]
    settings: tuple[str, ...] = ()  # those it is about, if not all


def _mean(values: Iterable[float]) -> tuple[float, float]:
    array = np.array(list(values))
    error = array.std(ddof=1) / np.sqrt(len(array)) if len(array) > 1 else np.inf
    return float(array.mean()), float(error)


def contrast(run: Run, attack: str, score: str, baseline: str) -> tuple[float, float]:
    """A score's gain in recall over a baseline, and its standard error."""
    table = run.tables["contrasts"].set_index(["attack", "score", "baseline"])
    gain, error = table.loc[(attack, score, baseline)]
    return float(gain), float(error)


def _gains(run: Run, attack: str, baseline: str, least: float = 0.0) -> list[Finding]:
    what = f"over {baseline.replace('_', ' ')}"
    return [
        Finding(
            run.title, f"{score.title()} {what}", *contrast(run, attack, score, baseline), least
        )
        for score in ("influence", "newton")
    ]


def _above_chance(name: str, run: Run) -> list[Finding]:
    return _gains(run, "lira", "chance", _CHANCE)


def _above_baselines(name: str, run: Run) -> list[Finding]:
    over_loss = [] if name == "sst2-bert-probe" else _gains(run, "lira", "loss")
    return over_loss + _gains(run, "lira", "gradient_norm")


def _other_attacks(name: str, run: Run) -> list[Finding]:
    findings = _gains(run, "rmia", "loss")
    own, own_error = contrast(run, "lira", "newton", "chance")
    for attack, title in _RIVALS.items():
        other, error = contrast(run, attack, "newton", "chance")
        difference = (own - other, float(np.hypot(own_error, error)))
        findings.append(Finding(run.title, f"Newton: LiRA over {title}", *difference))
    return findings


def _strongest_attack(name: str, run: Run) -> list[Finding]:
    if "attacks" not in run.tables:
        return []
    table = run.tables["attacks"].query("protocol == 'in-sample'").set_index("attack")
    leads, errors = table["success"]["lira"] - table["success"], table["standard_error"]
    return [
        Finding(run.title, f"LiRA over {title}", leads[attack], errors[attack])
        for attack, title in _RIVALS.items()
        if attack in table.index
    ]


def _low_correlation(name: str, run: Run) -> list[Finding]:
    bounds = (_LOW_CORRELATION, np.inf) if name.startswith("cifar") else (-np.inf, _LOW_CORRELATION)
    return [Finding(run.title, "Newton's ρ", *_mean(correlations(run)["newton"]), *bounds)]


def _unstable_top(name: str, run: Run) -> list[Finding]:
    table = recalls(run, truth=1, within=1)
    agreement = table[SECOND_SET if SECOND_SET in table else OTHER_HALF]
    # The targets share both sets' top records, so those records are the sample.
    records = max(1, round(0.01 * run.manifest["pool"]))
    share = (agreement.mean() * records + 2) / (records + 4)
    error = float(np.sqrt(share * (1 - share) / (records + 4)))
    return [Finding(run.title, "Agreement", float(agreement.mean()), error, -np.inf, _UNSTABLE)]


def _whole_network(name: str, run: Run) -> list[Finding]:
    if "influence" not in run.tables:
        return []
    table, seconds = sample_recalls(run, 10, 10), run.manifest["seconds"]
    gain, error = _mean(table["influence"] - table["full_influence"])
    # With few targets their spread says little, so the top records' own sampling error is added.
    top = 0.1 * len(run.tables["influence"])
    error = float(
        np.hypot(error, np.sqrt(table[["influence", "full_influence"]].mean().sum() / top))
    )
    slower = seconds["full_influence_per_record"] * (run.manifest["pool"] // 2) / seconds["scores"]
    return [
        Finding(run.title, "Last layer's gain", gain, error),
        Finding(run.title, "log₁₀ of the time ratio", float(np.log10(slower)), _TIMING_ERROR),
    ]


def _cheapness(name: str, run: Run) -> list[Finding]:
    ratio = float(np.log10(costs(run)["plain_ratio"]))
    return [Finding(run.title, "log₁₀ of the cost ratio", ratio, _TIMING_ERROR, 3)]


CLAIMS = (
    Claim(
        "Influence and Newton recover LiRA's most exposed records far above chance.",
        f"Recall exceeds chance by more than {_CHANCE}, which doubles it, in every setting.",
        _above_chance,
    ),
    Claim(
        "They beat the loss, except on the BERT probe, and beat the gradient norm.",
        "Each gain in recall is above 0.",
        _above_baselines,
    ),
    Claim(
        "They track RMIA and Shokri's attack less well, yet beat the loss for RMIA.",
        "For RMIA each gain over the loss is above 0, and Newton's recall is highest for LiRA.",
        _other_attacks,
    ),
    Claim(
        "LiRA has the highest success rate of the three attacks.",
        "Its mean over records is higher when all three follow the release's protocol, in the runs "
        "that compare them so. The standard error is over records.",
        _strongest_attack,
    ),
    Claim(
        "Spearman's ρ is low, except on CIFAR.",
        f"Newton's ρ is above {_LOW_CORRELATION} on CIFAR, and below it elsewhere.",
        _low_correlation,
    ),
    Claim(
        "The Energy data is too small for a stable top 1%.",
        f"Two sets of shadows share less than {_UNSTABLE:.0%} of their top 1%.",
        _unstable_top,
        ("energy-mlp",),
    ),
    Claim(
        "Full-network influence is slower and worse than the last layer.",
        "On the sampled records its top-10% recall is lower, and it takes longer.",
        _whole_network,
        ("california-mlp", "cifar10-cnn"),
    ),
    Claim(
        "Scoring is 1,000 to 10,000 times cheaper than 200 shadow models.",
        "Against 200 plainly trained models, with their backbones, the ratio is at least 1,000. "
        "Timings are taken as good to a factor of two.",
        _cheapness,
    ),
)


def judge(claim: Claim, runs: Mapping[str, Run], settings: list[str]) -> tuple[str, list[Finding]]:
    """A claim fails if any finding does, and holds only if all do and no run is missing.

    A run that departs from its setting's own scale or recipe cannot count against the paper.
    """
    found: dict[str, list[Finding]] = {name: [] for name in claim.settings or settings}
    for name in found.keys() & runs.keys():
        can_fail = not runs[name].manifest["overrides"]
        found[name] = [f._replace(can_fail=can_fail) for f in claim.findings(name, runs[name])]
    findings = [finding for each in found.values() for finding in each]
    verdicts = {finding.verdict for finding in findings}
    if FAILS in verdicts:
        return FAILS, findings
    return (HOLDS if verdicts == {HOLDS} and all(found.values()) else UNSURE), findings
