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

from mia.attacks import spearman
from mia.benchmark.headline import recall_noise
from mia.benchmark.runs import load_run, paper_runs
from mia_book.analysis.summaries import sample_recalls
from mia_book.drawing.display import say, show_figure, show_table
from mia_book.drawing.results import (
    by_setting,
    draw_recall,
    summarised,
)
from mia_book.drawing.style import panels, shared_legend

runs = {name: run for name, run in paper_runs(results).items() if "influence" in run.tables}
SCORES = ["loss", "gradient_norm", "influence", "newton", "full_influence"]


def solving(run):
    table = run.tables["influence"]
    cells = {
        "Targets": table["target"].nunique(),
        "Records each": f"{(table['target'] == 0).sum():,}",
        "Records in the Hessian": f"{run.manifest['hessian_sample']:,}",
        "Curvature": "Gauss–Newton" if table["gauss_newton"].any() else "Hessian",
    }
    if "rank" in table:
        return cells | {
            "Solver": f"Sketch of rank {table['rank'].max()}",
            "Check": f"At most {table['error_bound'].max():.1%} too high on the checked records",
        }
    return cells | {
        "Solver": f"Conjugate gradients, median of {table['iterations'].median():g} iterations",
        "Check": f"{table['converged'].mean():.0%} converged",
    }


show_table(
    by_setting(runs, solving),
    "solves",
    "The samples, and how the solves went. Where the damped Hessian proves indefinite, which conjugate gradients cannot solve, its Gauss–Newton part takes its place.",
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
    draw_recall(axes, run, curves, "full_influence", 0.1)
shared_legend(figure, 3)
show_figure(
    figure,
    "figure-3",
    "**Our version of the paper's figure 3.** Top-k recall against LiRA on the sampled records. The band is one standard deviation of the full "
    "network's, with the ground truth's noise, and the circles are its first target. Where the last layer's influence lies inside the band, the two are hard to tell apart.",
    "Two panels of recall curves, comparing full-network influence with the last layer's.",
)
show_table(
    by_setting(
        runs, lambda run: summarised(sample_recalls(run, 10, 10), SCORES, recall_noise(run, 10))
    ),
    "sample-recall",
    "Top-10% recall on the sampled records. Hold the last column against influence, and the difference against the standard deviations.",
)

# %% [markdown]
# A damping of 10 is large against most of the mean Hessian's eigenvalues. In those directions the
# inverse is close to a constant, so this score follows the size of the full gradient, and
# says little about how *unusual* a record is. The comparison is thus with the paper's baseline, and
# does not show that earlier layers have nothing to add. [A later chapter](own_score.ipynb) tries them
# with less damping.
#
# ## A cheaper solver
#
# At the paper's scale, solving for each record would be a large part of all the arithmetic in this book. But few directions have a
# curvature above the damping, and they are the same for every record. So `cifar10-cnn` finds them once for each target:
#
# 1. Take the $k$ principal directions of the sampled records' gradients, as the rows of $V$.
# 2. Multiply each by the Gauss–Newton matrix $G$. These $k$ products are nearly all of the cost.
# 3. Replace $G$ by its **Nyström sketch** $GV^\top (VGV^\top)^{-1} VG$. It has rank $k$, so the damped inverse has a closed form.
#
# **This differs from the paper,** which runs conjugate gradients on the Hessian for every record. The sketch always takes the Gauss–Newton
# matrix, and it has no tolerance. It can only overstate a record's influence. One more product bounds that error for a record, and a run
# reports the largest such bound among ten records of each target. Set [`influence_rank = 0`](../book/own_settings.md) to solve as the paper does.

# %%
study = load_run("sketch", results=results)
table, rates = study.tables["influence"], load_run("cifar10-cnn").tables["asr"]["lira"]
rows = [
    {
        "Records, rank": f"{sample:,}, {rank}",
        "Target": f"{target + 1}" if target else "1 (development)",
        "Times fewer operations": f"{own['solved_operations'].mean() / own['sketched_operations'].mean():.1f}",
        "ρ between the solvers": f"{spearman(own['solved'], own['sketched']):.4f}",
        "Largest error": f"{(own['sketched'] / own['solved'] - 1).abs().max():.1%}",
        "ρ with LiRA, solved": f"{spearman(rates[own['record']], own['solved']):.3f}",
        "ρ with LiRA, sketched": f"{spearman(rates[own['record']], own['sketched']):.3f}",
    }
    for (sample, rank, target), own in table.groupby(["sample", "rank", "target"])
]
show_table(
    pd.DataFrame(rows),
    "sketch",
    f"The sketch against conjugate gradients on **reduced** CIFAR-10, with {study.manifest['hessian_sample']} records in the Hessian, on a CPU. The groups have the "
    f"sample and the rank of the reduced scale and of the paper's. Both are compared on the {table['sample'].min()} records that were also solved. Operations "
    "are counted for each record, with the solver's first try on the true Hessian, which proved indefinite. ρ is Spearman's. The ranks were chosen on the first target. `mia benchmark sketch` records this table.",
)
say(
    f"Conjugate gradients took {table['iterations'].mean():.1f} iterations here, since a block of records shares its search directions. The recorded "
    "run of CIFAR-10 solved each record alone, which takes more. The sketch is untried on the paper's wider network, so read its check in a run of your own."
)
