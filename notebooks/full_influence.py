# %% [markdown]
# # The last layer against the whole network
#
# Why stop at the last layer? Influence can be taken through all of a network's parameters. The
# Hessian is then too large to store, so each record needs an iterative solve, by conjugate
# gradients with Hessian-vector products. We follow the paper: the Hessian of the mean loss, a
# damping of 10, and a relative tolerance of 0.01.
#
# That is too slow for every record, so we take a random sample of each target's members, and
# compare *every* score on that same sample. The Hessian is estimated on a random sample too.

# %% tags=["parameters"]
results: str | None = None  # a folder of your own runs, taken in place of the recorded ones

# %%
import pandas as pd

from mia.benchmark.runs import paper_runs
from mia_book.display import show_figure, show_table
from mia_book.results import (
    by_setting,
    draw_recall,
    summarised,
    title_with_scale,
)
from mia_book.style import panels, shared_legend
from mia_book.summaries import sample_recalls

runs = {name: run for name, run in paper_runs(results).items() if "influence" in run.tables}
SCORES = ["loss", "gradient_norm", "influence", "newton", "full_influence"]


def solving(run):
    table = run.tables["influence"]
    return {
        "Targets": table["target"].nunique(),
        "Records each": f"{(table['target'] == 0).sum():,}",
        "Records in the Hessian": f"{run.manifest['hessian_sample']:,}",
        "Curvature": "Gauss–Newton" if table["gauss_newton"].any() else "Hessian",
        "Converged": f"{table['converged'].mean():.0%}",
        "Median iterations": f"{table['iterations'].median():g}",
        "Largest residual": f"{table['residuals'].max():.2g}",
    }


show_table(
    by_setting(runs, solving),
    "solves",
    "The samples, and how the solves went. Check that all converged. Where the damped Hessian proves indefinite, which conjugate gradients cannot solve, its Gauss–Newton part takes its place.",
)
figure, grid = panels(len(runs), height=3.3)
for axes, run in zip(grid, runs.values(), strict=True):
    sample = (run.tables["influence"]["target"] == 0).sum()
    shares = [k for k in (1, 2, 5, 10, 20, 30, 50, 100) if k * sample >= 500]
    recalls = {k: sample_recalls(run, k, k) for k in shares}
    curves = {
        score: pd.DataFrame({k: table[score] for k, table in recalls.items()}).T
        for score in ("loss", "influence", "full_influence")
    }
    draw_recall(axes, curves, "full_influence", 0.1)
    title_with_scale(axes, run)
shared_legend(figure, 3)
show_figure(
    figure,
    "figure-3",
    "**Our version of the paper's figure 3.** Top-k recall against LiRA on the sampled records. The band is one standard deviation of the full "
    "network's, and the circles are its first target. Where the last layer's influence lies inside the band, the two are hard to tell apart.",
    "Two panels of recall curves, comparing full-network influence with the last layer's.",
)
show_table(
    by_setting(runs, lambda run: summarised(sample_recalls(run, 10, 10), SCORES)),
    "sample-recall",
    "Top-10% recall on the sampled records. Hold the last column against influence, and the difference against the spread between targets.",
)

# %% [markdown]
# A damping of 10 is large against most of the mean Hessian's eigenvalues. In those directions the
# inverse is close to a constant, so this score is near the squared norm of the full gradient, and
# says little about how *unusual* a record is. The comparison is thus with the paper's baseline, and
# does not show that earlier layers have nothing to add. [A later chapter](own_score.ipynb) tries them
# with less damping.
