# %% [markdown]
# # Past the last layer
#
# On a fine-tuned BERT, the paper's scores find far fewer of the exposed
# records than shadow models do. This chapter finds more of the leak in the embeddings. Then it
# sets the level of the numbers for any trained network.

# %% tags=["parameters"]
count: int = 6  # example sentences to show at each end
results: str | None = None  # a folder of your own runs, taken in place of the recorded ones

# %%
from dataclasses import asdict

import numpy as np
import pandas as pd

import mia
from mia._wording import duration
from mia.auditing.exposure.constants import TUNING
from mia.auditing.results.words import REASONS, TOLERANCE
from mia.benchmark import load_run
from mia.benchmark.headline import mean_and_spread, recall_noise, recalls
from mia.benchmark.prediction import PRINTED_FPR
from mia.scores.ridge import EARLY_STOPPING, STATIONARY
from mia.training.download import DataUnavailableError
from mia.training.ensemble import Ensemble
from mia.training.recipe import Recipe
from mia.training.store import default_store
from mia_book.analysis.summaries import labelled, size_of
from mia_book.drawing.display import say, show_figure, show_table
from mia_book.drawing.results import CHECKS, bands, by_setting, summarised
from mia_book.drawing.style import COLOURS, GREY, panels, shared_legend
from mia_book.galleries import pool_of
from mia_book.studies.network_cases import HELD_OUT, NETWORKS
from mia_book.studies.network_tuning import RATE_WEIGHT, RECORD_WEIGHT, SETTING_WEIGHT

runs = {name: load_run(name, results=results) for name in NETWORKS}
# A regression's run has no predictions to show unless it ran the attack lira-signed.
runs = {n: run if "reliability" in run.tables else load_run(n) for n, run in runs.items()}
for name in HELD_OUT:
    runs[name].manifest["title"] += " (held out)"
tables = load_run("networks", results=results).tables
tiny = recalls(runs["sst2-bert-tiny"]).mean()
say(
    f"On BERT-tiny, a development setting, the Newton score has {tiny['newton']:.0%} of LiRA's top 1% in its own top 5%. With the "
    f"embeddings, our attack accuracy has {tiny['attack_accuracy']:.0%}, and half of the shadows have {tiny[list(set(CHECKS) & set(tiny.index))[0]]:.0%}.",
    "embeddings-headline",
)

# %% [markdown]
# ## Why the last layer misses it
#
# Leverage asks whether a record's features are unusual. But a network makes its own features. If a
# word occurs in one sentence only, training moves that word's vector until the sentence is classified
# well. By the last layer it looks like any easy sentence, with a small loss and ordinary features.
#
# An embedding table is a linear layer too, whose input marks the tokens that a record holds. A column
# that only one record uses has leverage 1. So the paper's idea applies, one layer down.
#
# ## Derivation
#
# Let $g_{it}$ be the gradient of record $i$'s signal in token $t$'s vector, and $c_t$ the number of records
# that hold the token. Let $p_i$ be the record's *pull*: the chance that the model gives to the wrong classes,
# or the size of its residual.
#
# **The shift.** Only the holders of a token give its vector any curvature, so we take that as $c_t\kappa$ in every
# direction, with one $\kappa$ for the table. A Newton step without the record moves the vector by
# $p_i\,g_{it}/c_t\kappa$. Its own signal then moves by
#
# $$
# \delta_i = \frac{p_i}{\kappa}\sum_t \frac{\|g_{it}\|^2}{c_t} .
# $$
#
# **The spread.** Each of the other $c_t - 1$ holders comes and goes, and moves the vector by a like
# amount. Training is random as well, which adds a variance $\nu$ that does not fall with the count:
#
# $$
# s_i^2 \propto \sum_t \|g_{it}\|^2\left(\frac{c_t - 1}{c_t^2} + \nu\right).
# $$
#
# In $e_i = \delta_i/s_i$ the unknown $\kappa$ cancels. Two corrections are empirical. The final pull understates what a
# memorised record pulled during training, so we take its geometric mean with the average pull. And a signal
# bends, so $s_i^2$ is multiplied by $1 + G_i/\bar G$, where $G_i = \sum_t\|g_{it}\|^2$.
#
# **Joining.** With $d_i$ [the last layer's distance](attack_accuracy.ipynb), a record has
# $\sqrt{d_i^2 + \sum e_i^2}$ over all tables. By Cauchy–Schwarz that is the most that their shifts and variances can give together.
#
# This takes one backward pass, and keeps three numbers for each token of each record. The same holds for the categories of a table.

# %%
cost = tables["cost"].set_index("setting").loc["sst2-bert-tiny"]
say(
    f"For BERT-tiny's {cost.records:,} members the pass took {duration(cost.tables)}, and an epoch of training on the same "
    f"batches {duration(cost.epoch)}. Its arrays took {cost.megabytes:.0f} MB at most. For the small word models, whose epoch takes a fraction "
    f"of a second, it took up to {tables['cost'].eval('tables / epoch').max():.1f} epochs. All were timed on a shared core."
)

# %% [markdown]
# ## Real examples

# %%
run = runs["sst2-words"]
try:
    data = pool_of(run)
except DataUnavailableError:
    say(
        "The examples need the SST-2 sentences, which this build lacks. `mia book -p records.download true` fetches them."
    )
else:
    ensemble = Ensemble(
        data, Recipe.from_mapping(run.manifest["recipe"]), default_store(), device="cpu"
    )
    own, tokens, labels = ensemble.members("target", 1)[0], ensemble.data.inputs, data.targets
    rows, held_out = np.flatnonzero(own), (tokens[~own], labels[~own])
    model = ensemble.trainer(rows, 0)
    result = mia.audit(model, tokens[own], labels[own], holdout=held_out, ids=rows)
    ends = result.top(len(rows)).iloc[[*range(count), *range(-count, 0)]]
    examples = {
        "Sentence": [
            f"{text[:90]}…" if len(text) > 90 else text for text in data.inputs[ends.index]
        ],
        "Why": ends["reason"].replace(REASONS),
        "Predicted": ends["attack_accuracy"].map("{:.2f}".format),
        "LiRA": run.tables["asr"]["lira"][ends.index].map("{:.2f}".format).to_numpy(),
    }
    show_table(
        pd.DataFrame(examples).reset_index(drop=True),
        "examples",
        f"The most and the least exposed records of word vectors trained from scratch ({size_of(run)}). The first "
        "are short, and rest on a word of their own. The phrases are from Socher et al. (2013).",
    )

# %% [markdown]
# ## The level
#
# The layers in between leak too, and one model does not show how much. Held-out records do, since
# their signals are those of non-members. We read four things from the two samples.
#
# | From members against held-out records | Sets |
# | --- | --- |
# | The **gain** $\gamma$: the gap between their means, over the last layer's mean shift | The mean distance. A shift $\gamma$ times as large brings about $\gamma$ times the variance, so it grows as $\sqrt\gamma$. |
# | The accuracy of the best test with the same two thresholds for all records | The mean distance too. LiRA, with thresholds for each record, does better. |
# | The differences of their quantiles | How unevenly the distances are spread. The largest goes to the highest score. |
# | The ratio $r$ of their spreads | The order. Where training drew the members together, a residual says little, and leverage takes the weight $1 - r^2$. |
#
# What is left unknown of a record's distance is taken as log-normal, and the rates are averaged over it. The result
# is mixed with the law from above, which keeps the weight $(r^4/\gamma)^f$. So a model whose earlier layers
# leak nothing keeps its last layer's numbers.
#
# All of this is empirical, and was developed on the first seven settings below. We then fixed it, and scored two new ones.
# The held-out text model reads the same corpus as two of the seven.

# %%
figure, grid = panels(len(runs), 3, 2.4)
for axes, run in zip(grid, runs.values(), strict=True):
    span = np.array([0.5, 1])
    axes.fill_between(span, span - TOLERANCE, span + TOLERANCE, color=GREY, alpha=0.15, lw=0)
    for variant, label, style in (
        ("last_layer", "Last layer alone", {"color": GREY, "mfc": "white", "ls": ":"}),
        ("audit", "With held-out records", {"color": COLOURS["attack_accuracy"]}),
    ):
        table = bands(run, variant)
        axes.plot(table["predicted"], table["measured"], marker="o", ms=4, label=label, **style)
    axes.set(xlabel="Predicted accuracy", ylabel="LiRA's success", ylim=(0.47, 1.02))
    axes.set_title(labelled(run).replace(") (", ", ").replace(" (", "\n("))
shared_legend(figure)
show_figure(
    figure,
    "reliability",
    "One point for each band of predicted risk. The grey strip is our aim, and a point above it is too low. "
    "The last layer alone is mostly far too low.",
    "Nine panels of measured against predicted success, mostly within a diagonal strip.",
)


def worst(table, suffix=""):
    if f"measured{suffix}" not in table or table[f"measured{suffix}"].isna().all():
        return np.nan
    return max(table[f"predicted{suffix}"] - table[f"measured{suffix}"], key=abs)


def signed(value, digits=3):
    return "–" if pd.isna(value) else f"{value:+.{digits}f}"


def errors(run):
    variants = {"one_model": "No holdout", "audit": "Holdout", "shadows": "Other models"}
    cells = {title: signed(worst(bands(run, variant))) for variant, title in variants.items()}
    return cells | {"Rate at 1%": signed(worst(bands(run), "_tpr_printed"), 2)}


show_table(
    by_setting(runs, errors),
    "errors",
    "The worst band's predicted less measured accuracy, by what sets the level. The last column is the same for the true-positive "
    f"rate at {PRINTED_FPR:.0%} false alarms, with a holdout. It takes 200 shadows to measure. With no holdout the level can be far off, either way.",
)
found = pd.Series({run.title: worst(bands(run)) for run in runs.values()})
unseen = np.isin(list(runs), list(HELD_OUT))
near = found.abs() <= TOLERANCE
rates = pd.Series({run.title: worst(bands(run), "_tpr_printed") for run in runs.values()}).dropna()
say(
    f"For trained networks audited with `holdout=`, every band is within {TOLERANCE} in {near[~unseen].sum()} of {(~unseen).sum()} development settings and "
    f"{near[unseen].sum()} of {unseen.sum()} that were held out from development. "
    f"The worst understatement is {-found.min():.2f}, on {found.idxmin()}. The true-positive rate is within {TOLERANCE} "
    f"for {(rates.abs() <= TOLERANCE).sum()} of the {len(rates)} where it can be measured, so a report marks it as rough.",
    "networks-headline",
)


def order(run):
    table, noise = recalls(run), recall_noise(run)
    names = {"newton": "Newton", "accuracy_last_layer": "Last layer", "attack_accuracy": "Audit"}
    cells = {title: mean_and_spread(table[s], noise) for s, title in names.items() if s in table}
    return cells | summarised(table, (), noise)


show_table(
    by_setting(runs, order),
    "order",
    "Recall of LiRA's top 1% within each score's top 5%. Embeddings change two of the text models, and little else moves.",
)
lost = recalls(runs["sst2-word-cnn"]).mean()
wider = tables["order"].query("setting == 'sst2-word-cnn'").groupby("score")["recall"].mean()
say(
    f"The gain from the embeddings did not carry over to the held-out text model. There the recall is {lost['attack_accuracy']:.2f}, where chance gives 0.05. "
    f"For the top 5% within the top 20%, it rises only from {wider['last layer']:.2f} to {wider['audit']:.2f}.",
    "held-out-text",
)

# %% [markdown]
# ## Where one model cannot tell
#
# A network that fits every record gives them all nearly the same signal. It then shows that it leaks, but hardly
# whom. The audit says so when $r$ is below one half, and points to refits. Two or four add each record's measured
# shift to the order. Eight also give [a law of their own](refits.ipynb), which is mixed in.
#
# The next tables also have small development cases, each with 200 shadows. The two CIFAR networks were too slow to refit.

# %%
held = tables["refits"]["setting"].isin(HELD_OUT).map({True: " (held out)", False: ""})
means = tables["refits"].assign(case=tables["refits"]["case"] + held)
means = means.groupby(["case", "refits"], sort=False).agg(
    {"recall": "mean", "worst": lambda each: max(each, key=abs)}
)
cells = means.apply(lambda row: f"{row.recall:.2f}, {row.worst:+.2f}", axis=1).unstack(sort=False)
show_table(
    cells.rename(columns="{} refits".format).rename_axis(index="Case", columns=None),
    "refits",
    "Recall of the top 5% within the top 20%, and the worst error of any band in one or two targets, with a holdout. Refits help most where a network fits all.",
)
say(
    "The mean recall is "
    + ", ".join(f"{v:.2f} with {k}" for k, v in means["recall"].groupby("refits").mean().items())
    + " refits."
)
trials = tables["trials"][~tables["trials"]["setting"].isin(HELD_OUT)]
trials = trials.pivot(index="case", columns="trial", values="recall")
gains = trials.sub(trials["audit"], axis=0).mean()
say(
    f"We tried two other sources. Adding the spread of a record's loss over the epochs changes that recall by {gains['loss trace']:+.2f} "
    f"on average, but a finished model does not have it. Dividing by the spread that dropout causes changes it by {gains['dropout']:+.2f}."
)

# %% [markdown]
# ## The constants
#
# `mia benchmark networks` fits them on the development cases, so that the errors' fourth powers have the least sum.

# %%
say(
    f"We chose the weights in that sum. Beside the error in a band's accuracy, the root mean square error of single records has the weight {RECORD_WEIGHT}, and "
    f"the error in a band's true-positive rate has {RATE_WEIGHT}. All errors of a setting with a recorded run are then multiplied by {SETTING_WEIGHT}, "
    "which favours the very settings that this chapter reports. The fit and the tables of refits used CPU runs of Energy and California, and not their GPU runs."
)
MEANINGS = {
    "by_thresholds": "Mean distance, per unit of the shared thresholds'",
    "by_gain": "Mean distance, per unit of the last layer's times √γ",
    "shared": "Distance that all records have, beside a mean of 1 that varies",
    "clarity": "Gap, in standard errors, at which quantiles count for half",
    "fading": "f",
    "narrowing": "A distance d has a ratio of spreads of 1 / (1 + this × d)",
    "doubt": "Standard deviation of the log distance",
    "tables": "Scale of a table's distance",
    "noise": "ν",
    "worth": "Refits that one model's order is worth",
}
fitted = tables["constants"].set_index("constant")["fitted"].map("{:.2f}".format, "ignore")
constants = pd.DataFrame({"Used": asdict(TUNING), "Fitted": fitted}).loc[list(MEANINGS)]
show_table(
    constants.set_axis(pd.Index(MEANINGS.values(), name="Constant")),
    "constants",
    "The constants in use, and the command's fit, which is close. Those in use were fixed before the held-out settings were scored, on "
    "slightly less data. The last two are our choice, and are not fitted.",
)
noises = (
    trials.filter(like="noise").mean().sort_index(key=lambda names: names.str[6:].astype(float))
)
say(
    "The mean recall at each ν is "
    + ", ".join(f"{v:.2f} at {k[6:]}" for k, v in noises.items())
    + "."
)
ridges = tables["ridges"].pivot(index=["case", "left"], columns="multiple", values="worst")
ridges = ridges.map(signed).rename(columns="× {:g}".format).rename(index="{:.2g}".format, level=1)
show_table(
    ridges.rename_axis(index=["Case", "Decrement left"], columns=None),
    "ridges",
    f"The ridge has two more. A fit that leaves under {STATIONARY} of the Newton decrement for each parameter counts as converged. "
    f"Others get {EARLY_STOPPING} times the evidence's ridge. The cells are the worst band's error at each multiple, on one target. Where a fit did not converge, a larger ridge lowers the prediction. BloodMNIST is reduced, on rebuilt data.",
)
