# %% [markdown]
# # Predicting the attack's success
#
# :::{note}
# The chapters of this part are ours. They are not in the paper, and its authors have not reviewed them.
# :::
#
# The paper's scores only rank. Someone who must decide whether to release a model wants a number
# with a meaning: *an attacker would guess this record's membership right 93 times in 100*. That is
# the column `attack_accuracy`, and it too comes from one model.
#
# ## The attacker
#
# The number assumes the attacker of [the opening chapter](membership.ipynb), who knows the pool and
# the recipe, but not which half of the pool was used. The record is as likely in as out. What hides
# it is the randomness of the *other* records. An attacker who knew all of those would do better, and
# one who does not know the pool would do worse.
#
# ## Derivation
#
# LiRA compares two laws of a signal $\phi$, so we estimate both. The notation is that of
# [the chapter on scores](scores.ipynb), with $H_{ij} = \tilde X_i^\top H^{-1}\tilde X_j$. Let $a_i$ be the
# gradient of $\phi$ with respect to the outputs, and $g_i$ that of the loss as trained. A tilde means
# multiplying by $(I - W_iH_{ii})^{-1}$, which takes record $i$ out of the Hessian.
#
# **The shift.** The Newton step that removes record $i$ moves its own signal by
#
# $$
# \delta_i = a_i^\top H_{ii}\,\tilde g_i .
# $$
#
# **The spread.** Removing another record $j$ moves that signal by $a_i^\top H_{ij}\tilde g_j$. The others
# come and go independently, so the squares of these moves add up:
#
# $$
# \begin{aligned}
# s_{\text{in}}^2 &= \textstyle\sum_{j\ne i} \omega_j\,(a_i^\top H_{ij}\tilde g_j)^2, \\
# s_{\text{out}}^2 &= \textstyle\sum_{j\ne i} \omega_j\,(\tilde a_i^\top H_{ij}\tilde g_j)^2 .
# \end{aligned}
# $$
#
# Each is a quadratic form in one matrix, $H^{-1}\big(\sum_j \omega_j \tilde X_j\tilde g_j\tilde g_j^\top\tilde X_j^\top\big)H^{-1}$,
# so no sum over pairs is needed. At low leverage $\omega = 1/2$, the share of the pool left out. In general
# we take $\omega_j = (1 - h_j)/(2 - h_j)$, with $1 - h_j$ the ratio of influence to Newton. In least
# squares that turns the jackknife's variance, $\sigma^2h/(1-h)^2$, into the one that redrawing half of
# the pool gives, $\sigma^2h/((1-h)(2-h))$.
#
# **The distance.** With $r = s_{\text{in}}/s_{\text{out}}$, we put
#
# $$
# d_i = \frac{|\delta_i|}{s_{\text{out}}}\cdot\frac{2r}{1 + r} .
# $$
#
# At high leverage $\delta_i$ carries this one model's noise, and the top records owe part of their
# rank to it. The last factor takes that part out, and is 1 at low leverage.
#
# **The accuracy** is that of the best test between $\mathcal N(0, 1)$ and $\mathcal N(d, r^2)$: one half, plus
# half their total variation distance. At $r = 1$ it is $\Phi(d/2)$. The same test gives
# `true_positive_rate`.
#
# ### The ridge
#
# $H$ includes $\lambda I$, and the level of the prediction depends on it. If some penalty makes the fit
# stationary, that one is right, and it is $\lambda = -\langle\nabla L, \theta\rangle/\|\theta\|^2$. We test for it by the
# Newton decrement. Otherwise training was stopped early or was noisy, which acts like a penalty that
# nobody wrote down. We then take a multiple of the $\lambda$ that maximises MacKay's evidence, the root of
# $\lambda\|\theta\|^2 = \sum_k e_k/(e_k + \lambda)$ over the Hessian's eigenvalues, times the noise variance in regression.
#
# That is all for a linear model or a probe. In a trained network the earlier layers remember the record
# too, which has [a chapter of its own](embeddings.ipynb), with the constants of both.

# %% tags=["parameters"]
results: str | None = None  # a folder of your own runs, taken in place of the recorded ones

# %%
import pandas as pd

from mia.benchmark.headline import mean_and_spread, recall_noise, recalls
from mia.benchmark.prediction import PRINTED_FPR
from mia.benchmark.runs import paper_runs
from mia_book.analysis.summaries import contrast
from mia_book.drawing.display import say, show_figure, show_table
from mia_book.drawing.results import bands, by_setting, title_with_scale
from mia_book.drawing.style import COLOURS, GREY, NAMES, panels

AIM = 0.03
runs = {name: run for name, run in paper_runs(results).items() if "reliability" in run.tables}
linear = {n: r for n, r in runs.items() if r.manifest["recipe"].get("model") in ("ridge", "probe")}


def errors(run, variant="audit", target=None):
    table = bands(run, variant, target)
    return table["predicted"] - table["measured"]


def worst(run, variant="audit", target=None):
    return max(errors(run, variant, target), key=abs)


# %% [markdown]
# ## Is the number right?
#
# We sort each target's members into five bands of predicted risk, and compare the mean prediction in
# each with LiRA's success rate. For regression the attack watches the signed residual.
#
# LiRA with finitely many shadows is weaker than the ideal attacker whom we predict, and more so with
# few shadows. That pushes the measured rates down.

# %%
figure, grid = panels(len(linear), 3, 2.7)
for axes, run in zip(grid, linear.values(), strict=True):
    table = bands(run)
    span = pd.Series([0.49, min(1, table[["predicted", "measured"]].max().max() + 0.06)])
    axes.fill_between(span, span - AIM, span + AIM, color=GREY, alpha=0.15, lw=0)
    axes.plot(span, span, "--", color=GREY, lw=1)
    axes.plot(table["predicted"], table["measured"], "o-", color=COLOURS["attack_accuracy"], ms=4)
    axes.set(xlabel="Predicted accuracy", ylabel="LiRA's success")
    title_with_scale(axes, run)
show_figure(
    figure,
    "reliability",
    "One point for each band. On the dashed line the prediction is right, and above it too low. The grey strip is our aim.",
    "A panel for each linear setting, with measured against predicted success for five bands of records.",
)
show_table(
    by_setting(linear, lambda run: errors(run).map("{:+.3f}".format)),
    "band-errors",
    "Predicted less measured success in each band of predicted risk, averaged over targets. A negative number is the dangerous kind.",
)
met = [run for run in linear.values() if abs(worst(run)) <= AIM]
say(
    f"For linear models and probes, predicted attack accuracy is within {AIM} of LiRA's in every band of risk in "
    f"{len(met)} of {len(linear)} settings. The method was developed on those, and none was held out.",
    "accuracy-headline",
)


def rules(run):
    titles = {
        "damping": "Paper's damping",
        "stationary": "Stationary",
        "evidence": "Evidence",
        "audit": "Our rule",
    }
    ridges = {
        **run.manifest["ridge"],
        "audit": run.manifest["ridge"].get("smoothed_auto", run.manifest["ridge"]["auto"]),
    }
    return {
        title: f"{worst(run, rule, 0):+.3f} (λ {ridges[rule]:.2g})"
        for rule, title in titles.items()
    }


show_table(
    by_setting(linear, rules),
    "ridges",
    "The worst band's error on the first target, under each rule for the ridge. With the paper's tiny damping the probes come out too high. Our multiple was chosen on these settings.",
)


def power(run):
    return {
        band: f"{row.predicted_tpr_printed:.3f} / {row.measured_tpr_printed:.3f}"
        for band, row in bands(run).iterrows()
    }


show_table(
    by_setting({n: r for n, r in linear.items() if "measured_tpr_printed" in bands(r)}, power),
    "power",
    f"The true-positive rate, predicted / measured, at a false-positive rate of {PRINTED_FPR:g}. It is measured with a threshold on the signal of each record. Even the top band can be near that rate, which is chance.",
)

# %% [markdown]
# ## Does it rank better?
#
# The strongest rival that needs no shadows is **LT-IQR** ([Pollock et al., 2025](https://arxiv.org/abs/2411.05743)): the interquartile range of a record's loss
# over the epochs of training. It needs those losses to have been kept, so it cannot audit a finished
# model, nor one fitted in closed form. We compare on our measure and on its own. Networks are audited
# in full, with their embeddings and a holdout.

# %%
RIVALS = ["loss", "influence", "newton", "lt_iqr", "attack_accuracy"]


def ranking(run):
    table = recalls(run)
    better = table[["influence", "newton"]].mean().idxmax()
    gain, error = contrast(run, "lira", "attack_accuracy", better)
    return {
        **{NAMES[s]: f"{table[s].mean():.2f}" for s in RIVALS if s in table},
        "Ours less the paper's better": f"{gain:+.3f} ± {error:.3f}",
    }


order = ["Setting", *(NAMES[score] for score in RIVALS)]
show_table(
    by_setting(runs, ranking).reindex(columns=[*order, "Ours less the paper's better"]),
    "ranking",
    "Recall of LiRA's top 1% within each score's top 5%, and our gain with its standard error. The large gain is where embeddings leak. Elsewhere it is a close race.",
)
means = pd.DataFrame({name: recalls(run).mean() for name, run in runs.items()}).T
rival = means[["influence", "newton"]].max(axis=1)
say(
    f"Attack accuracy ranks at least as well as the better of influence and Newton in "
    f"{(means['attack_accuracy'] >= rival).sum()} of {len(runs)} settings, all of them development data. Its mean recall is "
    f"{means['attack_accuracy'].mean():.3f}, against {rival.mean():.3f}."
)


def precision(run):
    table = run.tables["precision"].pivot(index="target", columns="score", values="precision")
    percents = dict.fromkeys(RIVALS, 1) | {"chance": 100}  # of the records, that each is a mean of
    return {
        NAMES[s]: mean_and_spread(table[s], recall_noise(run, percent))
        for s, percent in percents.items()
        if s in table
    }


show_table(
    by_setting({n: r for n, r in runs.items() if "precision" in r.tables}, precision).reindex(
        columns=[*order, "Chance"]
    ),
    "precision",
    "LT-IQR's own measure: the share of a score's top 1% that LiRA flags in that target, at a false-positive rate of 0.1%. All are low, since our models leak little at that rate.",
)
