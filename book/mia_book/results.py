"""The tables and figures of runs that several chapters share."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from mia.attacks.metrics import BANDS
from mia.benchmark.comparison import OTHER_HALF, SECOND_SET
from mia.benchmark.headline import mean_and_spread
from mia.benchmark.runs import Run
from mia_book.style import COLOURS, GREY, NAMES, panels, shared_legend

CHECKS = (SECOND_SET, OTHER_HALF)


def by_setting(runs: Mapping[str, Run], row: Callable[[Run], Mapping[str, Any]]) -> pd.DataFrame:
    """One row per run, which begins with its title and its scale."""
    return pd.DataFrame(
        [{"Setting": run.title, "Scale": run.short_scale, **row(run)} for run in runs.values()],
        dtype=object,
    )


def summarised(table: pd.DataFrame, scores: Iterable[str]) -> dict[str, str]:
    """Mean ± standard deviation over targets, under each score's name."""
    cells = {NAMES[s]: mean_and_spread(table[s]) if s in table else "–" for s in scores}
    for check in set(CHECKS) & set(table):
        cells[NAMES[check]] = mean_and_spread(table[check]) + " (halves)" * (check == OTHER_HALF)
    return cells


def title_with_scale(axes: Axes, run: Run) -> None:
    """Say on a panel which run it shows."""
    axes.set_title(run.title, pad=14, parse_math=False)
    place: dict[str, Any] = {"transform": axes.transAxes, "ha": "center", "va": "bottom"}
    axes.text(0.5, 1.01, run.scale_label, fontsize=6.3, color="#444444", **place)


def draw_curve(axes: Axes, score: str, recalls: pd.DataFrame) -> None:
    """From top shares × targets: the mean, a band of one standard deviation, and one target."""
    mean, spread = recalls.mean(axis=1), recalls.std(axis=1).fillna(0)
    colour, style = COLOURS[score], ":" if score in CHECKS else "-"
    axes.plot(mean, style, color=colour, label=NAMES[score])
    if score not in CHECKS:
        axes.fill_between(mean.index, mean - spread, mean + spread, color=colour, alpha=0.12, lw=0)
        axes.plot(recalls.iloc[:, 0], color=colour, lw=0.5)


def finish_curves(axes: Axes, least: float) -> None:
    """Log–log axes from the top `least` percent, with the line of chance."""
    axes.plot([least, 100], [least / 100, 1], "--", color=GREY, lw=1, label=NAMES["chance"])
    axes.set(xscale="log", yscale="log", xlim=(least, 100), ylim=(least / 100, 1.15))
    axes.set(xlabel="k (percent of members)", ylabel="Top-k recall")


def recall_curves(runs: Mapping[str, Run], attack: str, scores: Sequence[str]) -> Figure:
    """Top-k recall against k, with a panel for each run."""
    figure, grid = panels(len(runs), height=2.3 if len(runs) > 2 else 3.6)
    for axes, run in zip(grid, runs.values(), strict=True):
        curves = run.tables["curves"][run.tables["curves"]["attack"] == attack]
        for score in (*scores, *CHECKS):
            if len(rows := curves[curves["score"] == score]):
                table = rows.pivot(index="truth_percent", columns="target", values="recall")
                draw_curve(axes, score, table)
        finish_curves(axes, 0.1)
        title_with_scale(axes, run)
    shared_legend(figure, 3)
    return figure


def bands(run: Run, variant: str = "audit", target: int | None = None) -> pd.DataFrame:
    """Predicted and measured success in each band of predicted risk, averaged over targets."""
    table = run.tables["reliability"]
    table = table[(table["variant"] == variant) & (target is None or table["target"] == target)]
    means = table.groupby("band").mean(numeric_only=True)
    return means.loc[[band for band in BANDS if band in means.index]]


def scatter_by_success(axes: Axes, run: Run, attack: str = "lira") -> None:
    """The first target's members by loss and influence, coloured by the attack's success rate."""
    table = run.tables["scores"].assign(asr=lambda t: run.tables["asr"][attack][t["record"]].values)
    table = table[(table["loss"] > 0) & (table["influence"] > 0)].sort_values("asr")
    scale = Normalize(0.5, max(table["asr"].max(), 0.51))  # below a coin toss is only noise
    style: dict[str, Any] = {"cmap": "viridis", "norm": scale, "lw": 0, "rasterized": True}
    points = axes.scatter(table["loss"], table["influence"], 5, table["asr"], **style)
    axes.set(xscale="log", yscale="log", xlabel=NAMES["loss"], ylabel=NAMES["influence"])
    # A few near-zero losses would otherwise take most of the panel.
    axes.set_xlim(table["loss"].quantile(0.02), 2 * table["loss"].max())
    axes.set_ylim(table["influence"].quantile(0.02), 2 * table["influence"].max())
    axes.figure.colorbar(points, ax=axes, label="Success rate", extend="min")
    title_with_scale(axes, run)


def rounded(value: float) -> str:
    """Two significant digits, which is all that a timing has."""
    short = float(f"{value:.2g}")
    return f"{short:,.0f}" if short >= 10 else f"{short:g}"


def duration(seconds: float | None) -> str:
    """Seconds in the unit that reads best."""
    if seconds is None:
        return "–"
    units = (("h", 3600, 7200), ("min", 60, 120), ("s", 1, 0.1), ("ms", 1e-3, 0))
    return next(
        f"{rounded(seconds / size)} {unit}" for unit, size, least in units if seconds >= least
    )
