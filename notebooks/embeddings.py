# %% [markdown]
# # Past the last layer
#
# The paper's scores look only at a model's {term}`last layer`. On a fine-tuned BERT, they find far fewer of the exposed
# records than {term}`shadow models <shadow model>` do. This chapter extends [the predicted attack accuracy](attack_accuracy.ipynb) to fully trained networks, in two steps.
# First we measure what the embedding tables leak, which improves the ranking of records. Then we use records that the model never saw to correct the mean risk.

# %% tags=["parameters"]
count: int = 6  # how many of the most and of the least exposed sentences to show, given the data
results: str | None = None  # a folder of your own runs, used in place of the recorded ones

# %%
from contextlib import suppress

import numpy as np
import pandas as pd

import mia
from mia.auditing.results.words import REASONS, TOLERANCE
from mia.benchmark import load_run
from mia.benchmark.headline import mean_and_spread, recall_noise, recalls
from mia.benchmark.prediction import PRINTED_FPR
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

runs = {name: load_run(name, results=results) for name in NETWORKS}
# A regression's run has no predictions to show unless it ran the attack lira-signed.
runs = {n: run if "reliability" in run.tables else load_run(n) for n, run in runs.items()}
for name in HELD_OUT:
    runs[name].manifest["title"] += " (held out)"
tables = load_run("networks", results=results).tables
tiny = recalls(runs["sst2-bert-tiny"]).mean()
say(
    f"On BERT-tiny, the {{term}}`Newton score` has a {{term}}`recall` of {tiny['newton']:.0%}: it ranks that share of the most exposed 1% of records in its own top 5%. With the "
    f"embeddings, the predicted {{term}}`attack accuracy` has a recall of {tiny['attack_accuracy']:.0%}. For comparison, {{term}}`LiRA` with a separate set of shadow models has "
    f"{tiny[list(set(CHECKS) & set(tiny.index))[0]]:.0%}. We used BERT-tiny to develop the method, so the gain there is optimistic.",
    "embeddings-headline",
)

# %% [markdown]
# ## Why the last layer misses it
#
# A record has a high {term}`leverage` if its features are unusual. But a network learns its own features. If a
# word occurs in only one training sentence, training moves that word's vector until the sentence is classified
# well. At the last layer, the sentence then looks like any easy sentence, with a small loss and ordinary features.
#
# An embedding table is also a linear layer. Its input has one column for each token, which marks the records that contain the token. A record
# that is alone in using a column has leverage 1. So the paper's idea applies to this layer too.
#
# ## Derivation
#
# As for the last layer, we estimate how far a record shifts its own {term}`signal`, and divide that shift by the signal's standard deviation.
# Let $a_{it}$ be the gradient of record $i$'s signal with respect to the vector of token $t$, and let $c_t$ be the number of training records
# that contain the token. Let $u_i$ be the record's prediction error: the probability that the model gives to the wrong classes,
# or in regression the absolute residual.
#
# **The shift.** Only the records that contain a token add curvature to the loss in that token's vector. So we approximate the curvature by $c_t b$ in every
# direction, with one constant $b$ for the whole table. A Newton step that removes record $i$ moves the token's vector by
# $u_i\,a_{it}/(c_t b)$. The record's own signal then shifts by
#
# $$
# \delta_i = \frac{u_i}{b}\sum_t \frac{\|a_{it}\|^2}{c_t} .
# $$
#
# **The standard deviation.** Each of the other $c_t - 1$ records with the token may or may not be in the training set, and moves the vector by a similar
# amount. Training itself is also random, which adds a variance $\nu$ that does not fall with $c_t$. The variance of the signal is therefore
#
# $$
# s_i^2 \propto \frac{1}{b^2}\sum_t \|a_{it}\|^2\left(\frac{c_t - 1}{c_t^2} + \nu\right).
# $$
#
# The record's *distance* for this table is $d_i^{\text{table}} = \delta_i/s_i$, in which the unknown $b$ cancels. We make two empirical corrections.
# A memorised record had a larger error during training than it has at the end, so we replace $u_i$ by the geometric mean of $u_i$ and the average error of all records.
# And because the signal is not linear in the vectors, we multiply $s_i^2$ by $1 + A_i/\bar A$, where $A_i = \sum_t\|a_{it}\|^2$ and $\bar A$ is its mean over records.
#
# **Combining the layers.** Let $d_i$ be [the distance for the last layer](attack_accuracy.ipynb#derivation). The combined distance is
# $\sqrt{d_i^2 + \sum (d_i^{\text{table}})^2}$, where the sum runs over all embedding tables. By the Cauchy–Schwarz inequality, this is the largest distance that the layers can give when their shifts and their variances add up.
#
# The computation takes one backward pass, and stores three numbers for each token of each record. It applies equally to embeddings of categories in tabular data.

# %%
run, data = runs["sst2-words"], None
with suppress(DataUnavailableError):  # the examples are shown only where the sentences are at hand
    data = pool_of(run)
if data is not None:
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
        "Reason given": ends["reason"].replace(REASONS),
        "Predicted": ends["attack_accuracy"].map("{:.2f}".format),
        "Measured": run.tables["asr"]["lira"][ends.index].map("{:.2f}".format).to_numpy(),
    }
    say("The table shows which sentences this method singles out in a small text model.")
    show_table(
        pd.DataFrame(examples).reset_index(drop=True),
        "examples",
        f"The sentences with the highest and the lowest predicted attack accuracy, for word vectors trained from scratch ({size_of(run)}). Those with the highest "
        "are short, and contain a word that is rare in the training set. The phrases are from Socher et al. (2013).",
    )

# %% [markdown]
# ## Calibrating with a holdout
#
# The layers between the embeddings and the last layer also leak, and the {term}`members <member>` of one model do not show how much. A {term}`holdout` does,
# because its signals are those of non-members. We compare the members' signals with the holdout's, and use four statistics.
#
# | Statistic | How we use it |
# | --- | --- |
# | The **gain** $\gamma$: the difference between the two mean signals, divided by the mean shift that the last layer predicts | It sets the mean distance. A shift $\gamma$ times as large comes with about $\gamma$ times the variance, so the distance grows as $\sqrt\gamma$. |
# | The accuracy of the best attack that uses the same two thresholds for all records | It also enters the mean distance. LiRA does better than this attack, because it has separate thresholds for each record. |
# | The differences between the quantiles of the two samples | They set how much the distances vary between records. The record that ranks highest gets the largest distance. |
# | The ratio $r_{\text{all}}$ of the members' standard deviation to the holdout's | It adjusts the ranking. If training made the members' signals alike, their residuals say little, so leverage gets the weight $1 - r_{\text{all}}^2$. |
#
# A record's distance is still uncertain after these steps. We model that uncertainty as log-normal, and average the attack accuracy over it. The final prediction is
# a weighted mean of this result and the prediction without a holdout. The latter has the weight $(r_{\text{all}}^4/\gamma)^f$ for a constant $f$. If a model's earlier layers
# leak nothing, that weight is 1, and the holdout changes nothing.
#
# This procedure is empirical, and [an appendix](constants.ipynb) lists its constants. The first seven {term}`settings <setting>` below are {term}`development data`. After developing the procedure on them, we froze it and
# scored two held-out settings. The held-out text model uses the same corpus as two of the development settings. As before, we check {term}`calibration` in five {term}`risk groups <risk group>`.

# %%
figure, grid = panels(len(runs), 3, 2.4)
for axes, run in zip(grid, runs.values(), strict=True):
    span = np.array([0.5, 1])
    axes.fill_between(span, span - TOLERANCE, span + TOLERANCE, color=GREY, alpha=0.15, lw=0)
    for variant, label, style in (
        ("last_layer", "Last layer alone", {"color": GREY, "mfc": "white", "ls": ":"}),
        ("audit", "With embeddings and a holdout", {"color": COLOURS["attack_accuracy"]}),
    ):
        table = bands(run, variant)
        axes.plot(table["predicted"], table["measured"], marker="o", ms=4, label=label, **style)
    axes.set(xlabel="Predicted accuracy", ylabel="Measured accuracy", ylim=(0.47, 1.02))
    axes.set_title(labelled(run).replace(") (", ", ").replace(" (", "\n("))
shared_legend(figure)
show_figure(
    figure,
    "reliability",
    "Calibration for fully trained networks. Each point is the mean of one risk group, averaged over target models. "
    f"The grey strip marks our goal, an error of at most {TOLERANCE}. A point above the strip means that the risk is underestimated. "
    "The last layer alone underestimates the risk badly in most settings.",
    "Nine panels of measured against predicted attack accuracy. With a holdout, most points lie within a diagonal strip.",
)


def worst(table, suffix=""):
    if f"measured{suffix}" not in table or table[f"measured{suffix}"].isna().all():
        return np.nan
    return max(table[f"predicted{suffix}"] - table[f"measured{suffix}"], key=abs)


def skill(run):
    return 1 - abs(worst(bands(run))) / (np.ptp(bands(run)["measured"]) / 2)


def single_targets(run):
    return run.tables["reliability"].query("variant == 'audit'").eval("predicted - measured")


def extent(values):
    return f"{values.min():+.2f} to {values.max():+.2f}".replace("-", "−")


def errors(run):
    variants = {"one_model": "No holdout", "shadows": "Other models", "audit": "Holdout"}
    cells = {title: f"{worst(bands(run, variant)):+.3f}" for variant, title in variants.items()}
    return cells | {"Skill": f"{skill(run):+.2f}", "Single targets": extent(single_targets(run))}


show_table(
    by_setting(runs, errors),
    "errors",
    "Predicted minus measured attack accuracy in the risk group with the largest error, averaged over target models. The first three columns compare an audit without a holdout, "
    "one that is calibrated on four other models of the same recipe, and one with a holdout. Without a holdout, the error can be large in either direction. The last two columns are for a holdout. "
    "Skill is 1 minus the ratio of this error to that of the best constant prediction, so a negative skill is worse than a constant. "
    "The last column is the range of the groups' errors before averaging over target models.",
)
found = pd.Series({run.title: worst(bands(run)) for run in runs.values()})
unseen = np.isin(list(runs), list(HELD_OUT))
near, beats = found.abs() <= TOLERANCE, np.array([skill(run) > 0 for run in runs.values()])
rates = pd.Series({run.title: worst(bands(run), "_tpr_printed") for run in runs.values()}).dropna()
lowest = pd.Series(
    {run.title: bands(run).eval("predicted - measured").min() for run in runs.values()}
)
understated = (
    f"The largest underestimate is {-lowest.min():.2f}, for {lowest.idxmin()}."
    if lowest.min() < 0
    else "No group's risk is underestimated."
)
say(
    "For fully trained networks audited with a holdout, we compared predicted and measured attack accuracy in five risk groups. "
    f"Averaged over target models, every group's error is at most {TOLERANCE} in {near[~unseen].sum()} of {(~unseen).sum()} development settings and in "
    f"{near[unseen].sum()} of {unseen.sum()} held-out settings. {understated} "
    f"The prediction beats the best constant prediction in {beats[~unseen].sum()} of the {(~unseen).sum()} development settings and in {beats[unseen].sum()} of the {unseen.sum()} held-out settings. "
    f"For a single target model, a group's error (predicted minus measured) ranges from {extent(pd.concat(map(single_targets, runs.values())))}. "
    f"The true-positive rate at a false-positive rate of {PRINTED_FPR:.0%} is within {TOLERANCE} in every group "
    f"in {(rates.abs() <= TOLERANCE).sum()} of the {len(rates)} settings where we can measure it, so reports mark that rate as rough.",
    "networks-headline",
)

# %% [markdown]
# The chapter on attack accuracy shows these errors for [each target model](attack_accuracy.ipynb#how-much-does-the-error-vary-between-target-models),
# and the larger errors for [single records](attack_accuracy.ipynb#single-records).
#
# ### True-positive rates
#
# An audit also predicts each record's {term}`true-positive rate` at a low false-positive rate. The table compares both predictions with LiRA for the records
# that matter most, the top 1% by predicted risk.


# %%
def power(run):
    table = bands(run)
    top = table.iloc[0]
    return {
        "Accuracy, predicted": f"{top['predicted']:.2f}",
        "Accuracy, measured": f"{top['measured']:.2f}",
        "True-positive rate, predicted": f"{top['predicted_tpr_printed']:.0%}",
        "True-positive rate, measured": f"{top['measured_tpr_printed']:.0%}",
        "Largest error of the rate": f"{100 * worst(table, '_tpr_printed'):+.0f} points",
    }


show_table(
    by_setting({name: run for name, run in runs.items() if run.title in rates}, power),
    "network-power",
    f"Attack accuracy beside the true-positive rate at a false-positive rate of {PRINTED_FPR:.0%}, for the top risk group, with a holdout and averaged over target models. "
    "The last column is the predicted minus the measured rate, in percentage points, in whichever of the five groups has the largest error. "
    "Settings with fewer than 200 shadow models are left out, because the rate cannot be measured there.",
)

# %% [markdown]
# ## Does the ranking improve?


# %%
def order(run):
    table, noise = recalls(run), recall_noise(run)
    names = {
        "newton": "Newton",
        "accuracy_last_layer": "Accuracy, last layer alone",
        "attack_accuracy": "Accuracy, full audit",
    }
    cells = {title: mean_and_spread(table[s], noise) for s, title in names.items() if s in table}
    return cells | summarised(table, (), noise)


show_table(
    by_setting(runs, order),
    "order",
    "Recall of LiRA's top 1% within each score's top 5%, as a mean ± standard deviation. The full audit adds the embeddings and a holdout to the last layer. "
    "It improves the ranking for two of the three text models, and changes little elsewhere. The last column is the recall of LiRA itself with a separate set of shadow models. "
    "In cells marked “halves”, one half of the shadow models is compared with the other half.",
)
lost = recalls(runs["sst2-word-cnn"]).mean()
wider = tables["order"].query("setting == 'sst2-word-cnn'").groupby("score")["recall"].mean()
say(
    f"The improvement from the embeddings did not carry over to the held-out text model. There the full audit has a recall of {lost['attack_accuracy']:.2f}, and a random ranking has 0.05. "
    f"On the easier task of ranking the most exposed 5% within the top 20%, the last layer alone has a recall of {wider['last layer']:.2f}, and the full audit has {wider['audit']:.2f}.",
    "held-out-text",
)

# %% [markdown]
# ## Where one model cannot tell
#
# A network that fits every training record gives all of them nearly the same signal. A holdout then shows that the network leaks, but the network's signals say little about
# which records are most exposed. An audit warns of this when $r_{\text{all}}$ is below one half, and recommends {term}`refits <refit>`. With two or four refits, the audit measures how far each record
# shifts its own signal, and uses that in the ranking. Eight refits also give [a separate estimate of the attack accuracy](refits.ipynb), which the audit combines with this chapter's.

# %%
means = tables["refits"].groupby(["refits", "case"])["recall"].mean().groupby("refits")
say(
    f"We measured the recall of the most exposed 5% within the top 20% on {means.size().max()} cases, most of them development data. Its mean is "
    + ", ".join(f"{v:.2f} with {k or 'no'} refits" for k, v in means.mean().items())
    + ". [The appendix](constants.ipynb#networks-with-refits) has the results for each case."
)
trials = tables["trials"][~tables["trials"]["setting"].isin(HELD_OUT)]
trials = trials.pivot(index="case", columns="trial", values="recall")
gains = trials.sub(trials["audit"], axis=0).mean()
say(
    f"We also tried two other sources of information on the development cases. Adding the interquartile range of a record's loss over the epochs changes the mean recall by {gains['loss trace']:+.2f}, "
    f"but a finished model does not keep those losses. Dividing the distance by the standard deviation that dropout causes in the signal changes the mean recall by {gains['dropout']:+.2f}."
)
