# %% [markdown]
# # Predicting the attack's success
#
# :::{note}
# The chapters of this part are our additions. They are not in the paper, and its authors have not reviewed them.
# :::
#
# The paper's scores rank records, but do not say how large the risk is. Someone who must decide whether to
# release a model wants a statement such as *an attacker would guess this record's membership correctly 93 times in 100*.
# That probability is the record's {term}`attack accuracy`. This chapter derives it from one trained model whose last layer is all that was fitted, and
# compares the prediction with a real attack, first for groups of records and then for single records.
# An audit reports the prediction in the column `attack_accuracy`.
#
# ## The attacker
#
# We assume the attacker of [the opening chapter](membership.ipynb), who knows the {term}`pool` of records and
# the training {term}`recipe`, but not which half of the pool was used for training. Each record is as likely to be a {term}`member` as not.
# The attacker is uncertain because the random choice of the *other* records also moves the model. An attacker who knew all the other
# training records would do better than we predict, and one who did not know the pool would do worse.
# So a record's attack accuracy is a property of the recipe and the source of the data. It averages over the other records that the model might have had, and not only over those that it did have.
#
# ## Derivation
#
# The attack, {term}`LiRA`, compares two distributions of a record's {term}`signal` $\phi$: one over models that were trained with the
# record, and one over models that were trained without it. LiRA estimates both from {term}`shadow models <shadow model>`. We estimate
# the difference of their means, and their two standard deviations, from the {term}`last layer` of the one model that we have.
#
# The notation is that of [the chapter on scores](scores.ipynb). For record $i$, the matrix $\tilde X_i$ holds the inputs to the last layer, and $W_i$ is the
# Hessian of the record's loss with respect to the model's outputs. Write $H_{ij} = \tilde X_i^\top H^{-1}\tilde X_j$. Let $a_i$ be the
# gradient of $\phi$ with respect to the outputs, and $g_i$ the gradient of the training loss. The vectors $\tilde a_i$ and $\tilde g_i$ are these gradients
# multiplied by $(I - W_iH_{ii})^{-1}$, which removes record $i$ from the Hessian.
#
# **The difference of the means.** One Newton step that removes record $i$ from the training set shifts the record's own signal by
#
# $$
# \delta_i = a_i^\top H_{ii}\,\tilde g_i .
# $$
#
# **The standard deviations.** Removing another record $j$ shifts the signal of record $i$ by $a_i^\top H_{ij}\tilde g_j$. The other records
# enter the training set independently of each other, so their contributions to the variance add up. With and without record $i$, the variance is
#
# $$
# \begin{aligned}
# s_{\text{in}}^2 &= \textstyle\sum_{j\ne i} \omega_j\,(a_i^\top H_{ij}\tilde g_j)^2, \\
# s_{\text{out}}^2 &= \textstyle\sum_{j\ne i} \omega_j\,(\tilde a_i^\top H_{ij}\tilde g_j)^2 .
# \end{aligned}
# $$
#
# Both variances are quadratic forms in the same matrix, $H^{-1}\big(\sum_j \omega_j \tilde X_j\tilde g_j\tilde g_j^\top\tilde X_j^\top\big)H^{-1}$,
# so we need no sum over pairs of records. For a record of low {term}`leverage`, the weight $\omega_j$ is $1/2$, the share of the pool that is left out. In general
# we take $\omega_j = (1 - h_j)/(2 - h_j)$, where $1 - h_j$ is the record's {term}`influence` divided by its {term}`Newton score`. In least
# squares, this weight converts the jackknife (leave-one-out) variance, $\sigma^2h/(1-h)^2$, into the variance under a new random half of
# the pool, $\sigma^2h/((1-h)(2-h))$.
#
# **The distance between the distributions.** Let $r = s_{\text{in}}/s_{\text{out}}$. We define the record's *distance* as
#
# $$
# d_i = \frac{|\delta_i|}{s_{\text{out}}}\cdot\frac{2r}{1 + r} .
# $$
#
# The first factor is the shift, measured in standard deviations. At high leverage, $\delta_i$ includes the random error of this particular model,
# so the largest shifts tend to be overestimates. The second factor corrects for that, and equals 1 at low leverage.
#
# **The attack accuracy** is the accuracy of the best test between $\mathcal N(0, 1)$ and $\mathcal N(d, r^2)$. It equals one half plus
# half the total variation distance between the two, which is $\Phi(d/2)$ when $r = 1$. The same two Gaussians give the
# {term}`true-positive rate` at any false-positive rate, which an audit reports as `true_positive_rate`.
#
# ### Far records
#
# One Newton step fails for a classifier's record that lies very far out, such as one with the code 999 for a missing value. The fit may happen to get that record right by a wide margin,
# so that it has no gradient and no shift. But its margin $t$ varies greatly with the other records, and many models without it get it wrong, which no model with it does. Such a model is not safe.
#
# So where $s = s_{\text{out}}$ is above 2, we take the non-member's margin as $\mathcal N(\mu, s^2)$, and use the stationary condition in place of a step: training on the record pulls the margin from $t - 2s^2\sigma(-t)$ up to $t$,
# where $\sigma$ is the logistic function. The record's accuracy is at least that of the best threshold between the two distributions. One model gives only one draw of $\mu$, so the interval's upper end lowers $\mu$ by $3s$.
#
# ### The ridge
#
# The Hessian $H$ includes a ridge penalty $\lambda I$, and the predicted risk depends on $\lambda$. If the model does not state it, we infer $\lambda$ from the trained weights $\theta$
# and the summed training loss $L$, in one of two ways.
#
# - **Training converged.** If some penalty makes the weights a stationary point, that penalty is the right one. It is
#   $\lambda = -\langle\nabla L, \theta\rangle/\|\theta\|^2$. We test for convergence with the Newton decrement, which measures how much one more Newton step would lower the loss.
# - **Training stopped early, or was noisy.** Both act as an implicit penalty. We then take a fixed multiple of the $\lambda$ that maximises MacKay's evidence
#   (the marginal likelihood). That $\lambda$ solves $\lambda\|\theta\|^2 = \sum_m \mu_m/(\mu_m + \lambda)$, where the $\mu_m$ are the eigenvalues of the Hessian without the penalty.
#   In regression, the right-hand side is multiplied by the noise variance. The interval's upper end then also allows for no penalty at all.
#
# This completes *derived* evidence. If earlier layers were trained too, one model only [ranks the records](embeddings.ipynb), and their accuracies must be [measured](refits.ipynb).

# %% tags=["parameters"]
results: str | None = None  # a folder of your own runs, used in place of the recorded ones
rerun: bool = False  # whether to train the models for single records again
download: bool = False  # whether that rerun may fetch the data sets that are missing

# %%
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Ridge

import mia
from mia.attacks import lira, success_rate
from mia.benchmark.ground_truth import law_attack
from mia.benchmark.headline import recalls
from mia.benchmark.prediction import PRINTED_FPR
from mia.scores.ridge import EARLY_STOPPING, STATIONARY
from mia.training.ensemble import Ensemble
from mia.training.recipe import ModelId, Recipe
from mia.training.store import default_store
from mia_book.analysis.summaries import labelled
from mia_book.drawing.display import say, show_figure, show_table
from mia_book.drawing.results import bands, by_setting, title_with_scale
from mia_book.drawing.style import (
    BLACK,
    COLOURS,
    GREY,
    NAMES,
    RED,
    panels,
    shared_legend,
)
from mia_book.galleries import pool_of
from mia_book.recorded import paper_runs, recorded_tables

AIM = 0.03
GROUPS = {
    "top 1%": "Top 1%",
    "1-5%": "1–5%",
    "5-20%": "5–20%",
    "20-50%": "20–50%",
    "the rest": "Lower half",
}
runs = {name: run for name, run in paper_runs(results).items() if "reliability" in run.tables}
linear = {n: r for n, r in runs.items() if r.manifest["recipe"].get("model") in ("ridge", "probe")}
say(
    f"Training counts as converged if the decrement per parameter is below {STATIONARY}, and the multiple is {EARLY_STOPPING}. "
    "We chose both on linear models and probes, among them the settings below."
)


def errors(run):
    return bands(run).eval("predicted - measured")


def worst(run):
    return max(errors(run), key=abs)


def by_target(run):
    table = run.tables["reliability"].query("variant == 'last_layer'")
    return table.assign(error=table["predicted"] - table["measured"])


def error_range(some):
    found = pd.concat(map(by_target, some.values()))["error"]
    return f"from {found.min():+.2f} to {found.max():+.2f}".replace("-", "−")


# %% [markdown]
# ## Is the number right?
#
# We first check {term}`calibration`. We sort the members of each {term}`target model` into five {term}`risk groups <risk group>` by their predicted attack accuracy.
# In each group, we compare the mean prediction with the mean {term}`ground truth`, which is the accuracy that LiRA achieves with shadow models.
# For regression, LiRA's signal is the signed residual.
#
# We predict the accuracy of an ideal attacker. LiRA has only a finite number of shadow models, so it is somewhat weaker, and the measured
# accuracies are somewhat too low. The fewer the shadow models, the larger this bias.

# %%
figure, grid = panels(len(linear), 3, 2.7)
for axes, run in zip(grid, linear.values(), strict=True):
    table = bands(run)
    span = pd.Series([0.49, min(1, table[["predicted", "measured"]].max().max() + 0.06)])
    axes.fill_between(span, span - AIM, span + AIM, color=GREY, alpha=0.15, lw=0)
    axes.plot(span, span, "--", color=GREY, lw=1)
    axes.plot(table["predicted"], table["measured"], "o-", color=COLOURS["attack_accuracy"], ms=4)
    axes.set(xlabel="Predicted accuracy", ylabel="Measured accuracy")
    title_with_scale(axes, run)
show_figure(
    figure,
    "reliability",
    "Calibration for linear models and probes. Each point is the mean of one risk group, averaged over target models. "
    f"A point above the dashed line means that the risk is underestimated. The grey strip marks our goal, an error of at most {AIM}.",
    "A panel for each linear setting, with measured against predicted attack accuracy for five risk groups.",
)
show_table(
    by_setting(linear, lambda run: errors(run).rename(GROUPS).map("{:+.3f}".format)),
    "band-errors",
    "Predicted minus measured attack accuracy in each risk group, averaged over target models. A negative number means that the risk is underestimated.",
)

# %% [markdown]
# ### Is it better than a constant?
#
# A small error proves little in a {term}`setting` where all records have nearly the same risk. As a {term}`baseline`, we therefore predict
# one constant for all records of a setting. We choose the constant with hindsight, halfway between the highest and the lowest measured group mean,
# so no other constant has a smaller error in its worst group.
#
# The *skill* of our prediction is 1 minus the ratio of its largest error to the constant's largest error. A skill of 1 is a perfect prediction,
# and a skill of 0 or below is no better than the constant.

# %%
skills = pd.DataFrame(
    {
        labelled(run): {
            "Best constant": bands(run)["measured"].agg(["min", "max"]).mean(),
            "Error of the constant": np.ptp(bands(run)["measured"]) / 2,
            "Error of the prediction": abs(worst(run)),
        }
        for run in linear.values()
    }
).T.rename_axis("Setting")
skill = 1 - skills["Error of the prediction"] / skills["Error of the constant"]
show_table(
    skills.map("{:.3f}".format).assign(Skill=skill.map("{:+.2f}".format)),
    "skill",
    "The prediction against the best constant. Each error is the largest absolute error among the five risk groups, after averaging over target models.",
)
reductions = "; ".join(
    f"{value:+.2f} for {title}".replace("-0", "−0") for title, value in skill.items()
)
say(
    "For linear models and probes, we compared predicted and measured attack accuracy in five risk groups. "
    f"Averaged over target models, every group's error is at most {AIM} in {(skills['Error of the prediction'] <= AIM).sum()} of {len(linear)} settings. "
    f"The prediction beats the best constant prediction in {(skill > 0).sum()} of {len(linear)}. "
    f"Its skill, which is 1 for a perfect prediction and 0 for that constant, is {reductions}. "
    f"For a single target model, a group's error (predicted minus measured) ranges {error_range(linear)}. "
    "We developed the method on these settings, and none was held out.",
    "accuracy-headline",
)

# %% [markdown]
# ## Single records
#
# Good calibration of groups does not imply that each record is predicted well. An audit therefore gives each record
# [a 90% interval](gate.ipynb), in the columns `accuracy_low` and `accuracy_high`. Here we compare single predictions and their intervals with the ground truth.
#
# We train one model on the records of a setting's first target model, and audit it with no refits.
# We use the ridge regression on California, with the recorded ground truth that has the most shadow models, and a ridge regression on scikit-learn's small diabetes data set. The page shows a recorded run of this experiment, unless you set `rerun`.
#
# The ground truth of a single record is noisy. With $M$ shadow models, its standard error is up to about $0.5/\sqrt{M}$, so even a perfect
# prediction would scatter around the diagonal. A true attack accuracy is never below 0.5, so we treat a lower measurement as 0.5 when we draw it and when we check its interval.

# %%
SHADOWS = 2000


def ensemble_of(run, **changes):
    recipe = replace(Recipe.from_mapping(run.manifest["recipe"]), **changes)
    data = pool_of(run, download=download)
    return Ensemble(data, recipe, default_store(), run.manifest["seed"], "cpu")


def audit_setting(run):
    """A new audit of the first target's records, with their ground truth and its shadow models."""
    ensemble = ensemble_of(run)
    x, y, own = ensemble.data.inputs, ensemble.data.targets, ensemble.members("target", 1)[0]
    audit = mia.audit(ensemble.trainer(np.flatnonzero(own), 0), x[own], y[own])
    attack, shadows = law_attack(ensemble), run.manifest["shadows"]
    if f"{attack}-deep" in run.tables["asr"]:
        attack, shadows = f"{attack}-deep", run.manifest["check_shadows"]
    return audit.table.assign(measured=run.tables["asr"][attack].to_numpy()[own]), shadows


def audit_diabetes():
    x, y = load_diabetes(return_X_y=True)
    x /= x.std(0)
    halves = np.stack([ModelId(0, "shadow", number).members(len(y)) for number in range(SHADOWS)])
    residuals = np.stack([y - Ridge().fit(x[half], y[half]).predict(x) for half in halves])
    measured = success_rate(lira(residuals, halves), halves)
    own = ModelId(0, "target", 0).members(len(y))
    audit = mia.audit(Ridge().fit(x[own], y[own]), x[own], y[own], refits=0)
    return audit.table.assign(measured=measured[own]), SHADOWS


def single_records():
    audits = {"Diabetes, ridge": audit_diabetes()}
    run = linear["california-ridge"]
    audits[labelled(run)] = audit_setting(run)
    kept = ["attack_accuracy", "accuracy_low", "accuracy_high", "measured"]
    tables = [
        table[kept].astype("float32").assign(title=title, shadows=shadows)
        for title, (table, shadows) in audits.items()
    ]
    return {"measured": pd.concat(tables)}


records = recorded_tables("single-records", single_records, rerun)["measured"]
audits = records.groupby(["title", "shadows"], sort=False)
figure, grid = panels(len(audits), height=3.0)
rows = {}
for axes, ((title, shadows), table) in zip(grid, audits, strict=True):
    table = table.sort_values("attack_accuracy")
    predicted, measured = table["attack_accuracy"], table["measured"]
    low, high, truth = table["accuracy_low"], table["accuracy_high"], measured.clip(lower=0.5)
    inside, colour = truth.between(low, high), COLOURS["attack_accuracy"]
    strip = {"color": colour, "alpha": 0.18, "lw": 0, "rasterized": True}
    axes.fill_between(predicted, low, high, label="90% interval", **strip)
    for part, shade, label in ((inside, colour, "Inside"), (~inside, RED, "Outside")):
        dots = {"ms": 2 if len(table) > 1000 else 3.5, "mew": 0, "rasterized": True}
        axes.plot(predicted[part], truth[part], "o", color=shade, label=label, **dots)
    axes.axline((0.5, 0.5), slope=1, color=BLACK, ls="--", lw=0.8)
    share = f"{inside.mean():.{2 if 0.999 < inside.mean() < 1 else 1}%}"
    axes.set_title(f"{title}\n{share} inside, {shadows:,} shadow models", parse_math=False)
    axes.set(xlabel="Predicted attack accuracy", ylabel="Measured attack accuracy")
    rows[title] = {
        "Inside the interval": share,
        "Above the interval": f"{(truth > high).mean():.1%}",
        "Median width": f"{(high - low).median():.2f}",
        "Error of the prediction": f"{np.sqrt(np.mean((predicted - measured) ** 2)):.3f}",
        "Error of a constant": f"{measured.std(ddof=0):.3f}",
        "Noise": f"{np.sqrt(np.mean(measured * (1 - measured)) / shadows):.3f}",
    }
shared_legend(figure)
show_figure(
    figure,
    "single-records",
    "Predicted against measured attack accuracy for single records. Attack accuracy is the probability that an attacker guesses correctly whether a record was in the training set. "
    "Each point is one training record of one model. The prediction and its 90% interval (shaded) come from that model alone. "
    "The measurement comes from the LiRA attack with many shadow models, and is itself noisy, especially with few shadow models. "
    "Measurements below 0.5, the accuracy of a coin toss, are shown as 0.5. Each title gives the share of measurements inside their interval. "
    "Both panels show development data, so the result may be optimistic.",
    "Scatter plots of measured against predicted attack accuracy, one for each model, with a shaded interval around the diagonal.",
)
single = pd.DataFrame(rows).T.rename_axis("Model")
show_table(
    single,
    "single-record-errors",
    "The same records in numbers. A measurement above its interval is a record whose risk the audit may understate. The two errors are root mean square errors against the unclipped measurements, "
    "and the constant is the mean measurement. The noise is the measurement's binomial standard error, which is part of both errors.",
)
shares = single[["Inside the interval", "Above the interval"]]
covered, above = (each.str.rstrip("%").astype(float) for _, each in shares.items())
say(
    f"The 90% intervals hold between {covered.min():g}% and {covered.max():g}% of the measurements, depending on the model. "
    "Noise in the measurements lowers these shares, so they do not show exactly how often an interval holds the true accuracy. "
    f"The largest share of measurements above their interval is {above.max():.0f}%, for the model “{above.idxmax()}”. "
    "A prediction for a single record is much less precise than the mean of a risk group, and should be read together with its interval.",
    "single-records-headline",
)

# %% [markdown]
# ## True-positive rates at a low false-positive rate
#
# Accuracy counts both kinds of mistake equally. An attacker may instead want to accuse only a few records, and to be right about those.
# The usual measure of that risk is the true-positive rate at a low false-positive rate.
#
# To measure it for one record, we set a threshold on the record's signal so that a given share of the shadow models *without* the record exceed it. The true-positive rate
# is the share of the shadow models *with* the record that exceed it. With 200 shadow models, about 100 lack the record, so 1% is the lowest false-positive rate that we can measure.

# %%
RATES = {
    "predicted": ("Accuracy, predicted", "{:.3f}"),
    "measured": ("Accuracy, measured", "{:.3f}"),
    "predicted_tpr_printed": ("True-positive rate, predicted", "{:.1%}"),
    "measured_tpr_printed": ("True-positive rate, measured", "{:.1%}"),
}
show_table(
    pd.DataFrame(
        {"Setting": labelled(run), "Risk group": GROUPS[band]}
        | {title: form.format(row[column]) for column, (title, form) in RATES.items()}
        for run in linear.values()
        if "measured_tpr_printed" in bands(run)
        for band, row in bands(run).iterrows()
    ),
    "power",
    f"Attack accuracy beside the true-positive rate at a false-positive rate of {PRINTED_FPR:.0%}, averaged over target models. "
    f"Random guessing has an accuracy of 0.5 and a true-positive rate of {PRINTED_FPR:.0%}. Where a model leaks little, even the top group is close to that rate.",
)

# %% [markdown]
# ## Does it rank better?
#
# The predicted attack accuracy also ranks records, so we can compare its {term}`recall` with that of the paper's scores. We add one more published score that needs no
# shadow models. **LT-IQR** ([Pollock et al., 2025](https://arxiv.org/abs/2411.05743)) is the interquartile range of a record's loss
# over the epochs of training. Those losses must be saved during training, so LT-IQR cannot audit a finished
# model, or a model fitted in closed form. For fully trained networks, the formula gives only an order, which here uses the last layer alone.

# %%
RIVALS = ["loss", "influence", "newton", "lt_iqr", "attack_accuracy"]


def ranking(run):
    table = recalls(run)
    return {NAMES[s]: f"{table[s].mean():.2f}" for s in RIVALS if s in table}


show_table(
    by_setting(runs, ranking).reindex(columns=["Setting", *(NAMES[s] for s in RIVALS)]),
    "ranking",
    "Recall of LiRA's top 1% within each score's top 5%, averaged over target models.",
)
means = pd.DataFrame({name: recalls(run).mean() for name, run in runs.items()}).T
rival = means[["influence", "newton"]].max(axis=1)
say(
    f"The predicted attack accuracy has at least the recall of both influence and Newton in "
    f"{(means['attack_accuracy'] >= rival).sum()} of {len(runs)} settings, all of which are {{term}}`development data`. Its mean recall is "
    f"{means['attack_accuracy'].mean():.3f}, against {rival.mean():.3f} for the better of those two scores in each setting."
)

# %% [markdown]
# Pollock et al. report that LT-IQR beats the final loss. They train until every member is fitted, which the classifiers above are not, and they use another measure. So this table does not refute them.
# [The chapter on ranking](embeddings.ipynb) compares it on networks that fit all their records.
