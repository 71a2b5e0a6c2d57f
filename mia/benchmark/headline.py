"""A run's main result."""

import pandas as pd

from mia.benchmark.runs import Run


def recalls(run: Run, attack: str = "lira", truth: float = 1, within: float = 5) -> pd.DataFrame:
    """Targets × scores: recall of the attack's top `truth` percent in a score's top `within`."""
    table = run.tables["recall"]
    rows = table[(table["attack"] == attack) & (table["truth_percent"] == truth)]
    rows = rows[rows["score_percent"] == within]
    return rows.pivot(index="target", columns="score", values="recall")[
        list(rows["score"].unique())
    ]


def mean_and_spread(values: "pd.Series[float]") -> str:
    """Mean ± standard deviation over targets."""
    return f"{values.mean():.2f}" + (f" ± {values.std():.2f}" if len(values) > 1 else "")


def headline(run: Run) -> str:
    """The main result, for a terminal."""
    attack, fit = run.tables["recall"]["attack"].iloc[0], run.manifest["fit"]
    rows = [
        f"  {score:<24}{mean_and_spread(values)}" for score, values in recalls(run, attack).items()
    ]
    return "\n".join([
        f"{run.title} ({run.scale_label})",
        *(f"Note: {departure}" for departure in run.manifest["departures"]),
        f"{fit['measure']}: {fit['train']:.3f} on members, {fit['held_out']:.3f} held out",
        f"Mean success rate of {attack}: {run.tables['asr'][attack].mean():.3f}",
        "Recall of its top 1% within each score's top 5% (chance is 0.05):",
        *rows,
    ])  # fmt: skip
