# %% [markdown]
# # The last layer against the whole network
#
# The paper computes {term}`influence` from a network's {term}`last layer` only. Influence can also be computed from all of the network's parameters, and this chapter
# tests whether that finds the exposed records better.
#
# The Hessian of a whole network is too large to store. Each record therefore needs an iterative linear solve, by the method of conjugate
# gradients, which uses only products of the Hessian with vectors. We follow the paper: we use the Hessian of the mean loss, add a constant
# (the **damping**) of 10 to its diagonal, and stop the solver at a relative tolerance of 0.01.
#
# Solving for every record would be too slow. We take a random sample of each {term}`target model`'s {term}`members <member>`, and
# compare *every* score on that same sample, by its {term}`recall` of the records that {term}`LiRA` exposes most. We also estimate the Hessian from a random sample.

# %% tags=["parameters"]
results: str | None = None  # a folder of your own runs, to use instead of the recorded runs

# %%
import pandas as pd

from mia.attacks import spearman
from mia.benchmark import load_run
from mia.benchmark.headline import recall_noise
from mia_book.analysis.summaries import sample_recalls
from mia_book.drawing.display import say, show_figure, show_table
from mia_book.drawing.results import (
    by_setting,
    draw_recall,
    summarised,
)
from mia_book.drawing.style import panels, shared_legend
from mia_book.recorded import paper_runs

runs = {name: run for name, run in paper_runs(results).items() if "influence" in run.tables}
SCORES = ["loss", "gradient_norm", "influence", "newton", "full_influence"]


def solving(run):
    table = run.tables["influence"]
    cells = {
        "Target models": table["target"].nunique(),
        "Records per model": f"{(table['target'] == 0).sum():,}",
        "Records in the Hessian": f"{run.manifest['hessian_sample']:,}",
        "Matrix": "Gauss–Newton" if table["gauss_newton"].any() else "Hessian",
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
    "The sample sizes and the solver's results. Conjugate gradients need a positive definite matrix. Where the damped Hessian turns out to be indefinite, we use its Gauss–Newton approximation instead, which has no negative eigenvalues.",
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
    "**Our version of the paper's figure 3.** Top-k recall against LiRA on the sampled records: the share of LiRA's top records that is in a score's top of the same size. For full-network influence, the shaded area is ± one standard deviation, "
    "including the ground truth's noise, and the circles show the first target model alone. Where the last layer's influence lies inside the shaded area, the two methods are hard to tell apart.",
    "Two panels of recall curves, comparing full-network influence with the last layer's.",
)
show_table(
    by_setting(
        runs, lambda run: summarised(sample_recalls(run, 10, 10), SCORES, recall_noise(run, 10))
    ),
    "sample-recall",
    "The share of LiRA's most exposed 10% of the sampled records that is in each score's top 10%, as the mean over target models ± one standard deviation. All columns but the last use only the loss or the last layer.",
)

# %% [markdown]
# A damping of 10 is much larger than most eigenvalues of the mean Hessian. Along those eigenvectors, the inverse of the damped
# Hessian multiplies every gradient by almost the same constant. Full-network influence then mostly measures the size of a record's gradient, and
# says little about how *unusual* the record is. This comparison therefore tests only the paper's heavily damped {term}`baseline`. It
# does not show that earlier layers hold no useful information. [A later chapter](own_score.ipynb) uses those layers
# with less damping.
#
# ## A cheaper solver
#
# At the paper's scale, a separate solve for each record would be a large part of all the computation in this book. However, only a few directions in parameter space have a
# curvature above the damping, and those directions are the same for every record. A new run of the {term}`setting` `cifar10-cnn` therefore finds them once for each target model. The table above says which solver each recorded run used. The cheaper method has three steps:
#
# 1. Take the $m$ leading principal directions of the sampled records' gradients, as the rows of a matrix $U$.
# 2. Multiply each direction by the Gauss–Newton matrix $G$. These $m$ products are nearly all of the cost.
# 3. Replace $G$ by the low-rank approximation $GU^\top (UGU^\top)^{-1} UG$, called a **Nyström sketch**. The sketch has rank $m$, so its damped inverse has a closed form.
#
# **This differs from the paper,** which runs conjugate gradients on the Hessian for every record. The sketch always uses the Gauss–Newton
# matrix, and has no tolerance to stop at. Compared with an exact solve with that matrix, the sketch can overstate a record's influence but never understate it.
# One more matrix product gives a bound on that error for a record. A run computes the bound for ten records of each target model, and reports the largest.
# To solve as the paper does, set [`influence_rank = 0`](../book/own_settings.md).

# %%
study = load_run("sketch", results=results)
table, rates = study.tables["influence"], load_run("cifar10-cnn").tables["asr"]["lira"]
rows = [
    {
        "Records, rank": f"{sample:,}, {rank}",
        "Target model": f"{target + 1}" if target else "1 (development)",
        "Operations, conjugate gradients ÷ sketch": f"{own['solved_operations'].mean() / own['sketched_operations'].mean():.1f}",
        "ρ between the solvers": f"{spearman(own['solved'], own['sketched']):.4f}",
        "Largest relative error": f"{(own['sketched'] / own['solved'] - 1).abs().max():.1%}",
        "ρ with LiRA, conjugate gradients": f"{spearman(rates[own['record']], own['solved']):.3f}",
        "ρ with LiRA, sketch": f"{spearman(rates[own['record']], own['sketched']):.3f}",
    }
    for (sample, rank, target), own in table.groupby(["sample", "rank", "target"])
]
show_table(
    pd.DataFrame(rows),
    "sketch",
    f"The sketch compared with conjugate gradients on **reduced** CIFAR-10, on a CPU, with {study.manifest['hessian_sample']} records in the Hessian. One group of rows has the "
    f"sample size and rank that we use at reduced scale, and the other has those for the paper's scale. Both groups are evaluated on the {table['sample'].min()} records that conjugate gradients also solved. Operations "
    "are counted per record, and include the first attempt of conjugate gradients on the true Hessian, which was indefinite. ρ is Spearman's rank correlation. We chose the ranks on the first target model, so its rows are development data. `mia benchmark sketch` reproduces this table.",
)
say(
    f"In this comparison, conjugate gradients needed only {table['iterations'].mean():.1f} iterations on average, because it solved for a block of records together, and those records share their search directions. The recorded "
    "CIFAR-10 run solved for each record separately, which takes more iterations. We have not tested the sketch on the paper's wider network. If you run that network, check the error bound that the run reports."
)
