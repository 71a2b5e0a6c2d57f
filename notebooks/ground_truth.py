# %% [markdown]
# # How good is the ground truth?
#
# The paper judges its scores against a {term}`ground truth`: for each record, the {term}`success rate <attack accuracy>` of the attack {term}`LiRA` over 200
# {term}`shadow models <shadow model>`. That ground truth is itself an estimate. A rate from 200 guesses has a standard error of about 0.035 if the guesses are independent.
# The error can be larger, because the guesses use the same fitted distributions.
#
# If few records have a true success rate that exceeds 0.5 by more than this error, the measured "most exposed 1%" consists mostly of records that the attack got right by luck.
# Even a good score then has a poor {term}`recall`. This chapter measures that noise, shows what changes with more shadow models, and compares the attacks.
# The checks of the noise are our addition to the paper.

# %% tags=["parameters"]
results: str | None = None  # a folder of your own runs, to use instead of the recorded runs

# %%
import pandas as pd

from mia.benchmark import load_run
from mia.benchmark.headline import mean_and_spread, recall_noise, recalls
from mia_book.analysis.summaries import (
    correlation_noise,
    correlations,
    labelled,
    listed,
    shadows_worth,
    standard_error,
    true_positive_rate,
)
from mia_book.drawing.display import say, show_figure, show_table
from mia_book.drawing.results import CHECKS, by_setting, title_with_scale
from mia_book.drawing.style import ATTACKS, BLACK, COLOURS, GREY, NAMES, panels, shared_legend
from mia_book.recorded import paper_runs

runs = paper_runs(results)

# %% [markdown]
# ## Two sets of shadow models
#
# The simplest check is to run LiRA twice in each {term}`setting`, on two separate sets of shadow models, and to treat the second result as if it were a score.
# Later tables show this check in a column called **other shadow models**. Where we trained no second set, we split the only set into two **halves** and compare them.
# Each half is noisier than the full set, so that comparison understates the quality of the ground truth.


# %%
def agreement(run):
    table = recalls(run)
    check = next(name for name in CHECKS if name in table)
    each = run.manifest["shadows"] // (2 if check == "other_half" else 1)
    return {
        "Shadow models in each set": f"{each} (halves)" if check == "other_half" else each,
        "Recall": mean_and_spread(table[check], recall_noise(run)),
        "Spearman's ρ": mean_and_spread(correlations(run)[check], correlation_noise(run)),
    }


show_table(
    by_setting(runs, agreement),
    "agreement",
    "Agreement between two independent runs of LiRA. Recall is the share of one run's most exposed 1% that is in the other's top 5%, and ρ is their rank correlation. Low values mean a noisy ground truth. "
    "They are not an upper limit for a score, because the second run adds noise of its own.",
)

# %% [markdown]
# ## What an error includes
#
# The paper reports the standard deviation of each result over {term}`target models <target model>`. All target models are judged against the same shadow models, so that
# standard deviation leaves out the noise of the ground truth.
#
# To see how much this matters, we ran the Energy setting twice with the same seeds, once on a GPU and once on a CPU. The two
# devices draw different dropout masks, so they train different models on the same subsets of the data. The table compares the recall of the {term}`Newton score` in the two runs.

# %%
rows = {}
for hardware, scale in (("GPU", "paper"), ("CPU", "paper-on-cpu")):
    run = load_run("energy-mlp", scale)
    values = recalls(run)["newton"]
    rows[hardware] = {
        "Recall of the Newton score": f"{values.mean():.2f}",
        "Standard error over target models": f"{values.sem():.2f}",
        "Standard error with the ground truth's noise": f"{standard_error(values, recall_noise(run)):.2f}",
    }
show_table(
    pd.DataFrame(rows).T.rename_axis("Trained on"),
    "repeat",
    f"Two runs of Energy, where the top 1% of a target model's members is {round(run.manifest['pool'] / 200)} records. Compare the difference between the two recalls "
    "with each standard error. All other tables use the GPU run.",
)

# %% [markdown]
# The standard error over target models understates how much a result can change between runs. For this reason, **every ± on a comparison with an attack includes the noise of the ground truth.** We estimate that noise as follows.
#
# - **For a recall.** A new set of shadow models would put different records among the $m$ most exposed records of the {term}`pool`. If it replaced all $m$, a recall $R$ would have
#   the variance $R(1 - R)/m$. We add that to the variance between target models. This overstates the noise, most of all where two sets of shadow models agree well.
# - **For a rank correlation** $\rho$ over $N$ records, we add $(1 - \rho^2)^2/N$.
# - **For a difference between two recalls,** we measure how much that difference varies from one of the most exposed records to another, and add the resulting variance.
#
# The sign ± has two uses. In a table of results or a shaded area, it is the **standard deviation** that one target model's result would have if the whole experiment were repeated.
# For the gain of one score over another, and where [we judge a claim](claims.ipynb), it is the **standard error** of the mean over target models.
# More target models reduce the part of that error that comes from the target models, but not the part from the ground truth.
#
# ## A ground truth with more shadow models
#
# The ridge regression and the two {term}`probes <last layer>` are cheap to train, so for them we also built a ground truth from 2,000 shadow models, ten times the paper's number.
# We call it the **larger** ground truth, and call the one from the run's usual shadow models the **ordinary** ground truth.
# The larger one is less noisy, so we use it to ask how many shadow models LiRA needs to match the recall of a score from one model.
#
# We run LiRA with a growing number of shadow models, none of which is among the 2,000. Each such run ranks the records in two
# ways. The first is by success rate, as in the paper. The second is by the distance between the two Gaussians that LiRA fits for a record,
# which makes better use of a few models. For the regression, the {term}`signal` in this section is the residual with its sign, which is Gaussian according to the theory.

# %%
deep = {  # one of your own runs takes the recorded one's place only if it has the larger ground truth
    name: run
    for each in (paper_runs(), runs)
    for name, run in each.items()
    if "worth" in run.tables
}


def watched(run):
    return "lira-signed" if "lira-signed-deep" in run.tables["asr"] else "lira"


figure, grid = panels(len(deep), 3, 3.3)
for axes, run in zip(grid, deep.values(), strict=True):
    table = run.tables["worth"][run.tables["worth"]["attack"] == watched(run)]
    for ranking, style, colour in (("success_rate", "o-", BLACK), ("distance", "s:", GREY)):
        curve = table[table["ranking"] == ranking].groupby("shadows")["recall"].mean()
        label = f"LiRA, by {ranking.replace('_', ' ')}"
        axes.semilogx(curve, style, color=colour, ms=4, label=label)
    for score in ("newton", "loss"):
        level = recalls(run, f"{watched(run)}-deep")[score].mean()
        axes.axhline(level, color=COLOURS[score], lw=2, label=f"{NAMES[score]}, from one model")
    axes.set_xticks(curve.index[::2], map("{:,}".format, curve.index[::2]))
    axes.minorticks_off()
    axes.set(xlabel="Shadow models", ylabel="Recall", ylim=(0, 1.04))
    title_with_scale(axes, run)
shared_legend(figure, 2)
show_figure(
    figure,
    "worth",
    "Recall of the most exposed 1% in the larger ground truth. The curves show LiRA with a growing number of shadow models, and the horizontal lines show two scores from one model. "
    "Where a curve crosses a line, that many shadow models do as well as the score. A curve that stays below a line did not match the score with any number that we tried.",
    "For each setting, two rising curves of recall against the number of shadow models, and a horizontal line for each of two scores.",
)


def worth(run):
    attack = watched(run)
    return {
        f"Recall, {title}": mean_and_spread(recalls(run, truth)["newton"], recall_noise(run))
        for title, truth in (
            ("ordinary ground truth", attack),
            ("larger ground truth", f"{attack}-deep"),
        )
    } | {
        "Shadow models to match, by success rate": shadows_worth(
            run, attack, "newton", "success_rate"
        ),
        "Shadow models to match, by distance": shadows_worth(run, attack, "newton", "distance"),
    }


show_table(
    by_setting(deep, worth),
    "worth-table",
    "The Newton score's recall against the ordinary and the larger ground truth, and the number of shadow models that LiRA needs to match the score. The score is the same in both columns of recall, "
    "so the difference comes from noise in the ground truth. The regression's values differ a little from those in the next chapter, which uses the squared error as the signal.",
)

# %% [markdown]
# ## Which attack?
#
# The paper uses two attacks besides LiRA.
#
# - {term}`RMIA` (Zarifzadeh et al., 2024) divides a record's probability under the attacked model by its mean probability
#   under the shadow models. It then ranks that ratio among the ratios of non-members.
# - **Shokri's attack** (Shokri et al., 2017) trains a classifier to tell a model's outputs on {term}`members <member>` from its outputs on
#   non-members. We use one random forest for each class. Unlike the other two attacks, it does not adapt to the individual record.
#
# LiRA and RMIA also have **offline** versions, which use only the shadow models that were not trained on the record. Offline RMIA has one free parameter, which we tune on other shadow models.
#
# A comparison between attacks is fair only if all of them follow the same protocol. We show two protocols.
#
# - **Left out** is this book's protocol. The attacked model takes no part in fitting the attack. Every attack's decision threshold, including LiRA's, is fitted on the other models.
# - **In-sample** is the protocol of the authors' released code, which we know only at second hand and have not run. The attack is fitted on all models, including the
#   attacked one, and the threshold is chosen with that model's true memberships. A real attacker would not have that information.

# %%
compared = {name: run for name, run in runs.items() if "attacks" in run.tables}
for protocol, lesson in {
    "left out": "In each setting LiRA and RMIA are close, and Shokri's attack is weaker.",
    "in-sample": "Any gain over the previous table comes from using the attacked model's true memberships.",
}.items():

    def success(run, protocol=protocol):
        table = run.tables["attacks"][run.tables["attacks"]["protocol"] == protocol]
        return {ATTACKS[row.attack]: f"{row.success:.3f}" for row in table.itertuples()}

    show_table(
        by_setting(compared, success),
        f"attacks-{protocol.replace(' ', '-')}",
        f"Each attack's accuracy, or mean success rate over all records, under the {protocol.replace(' ', '-')} protocol. Random guessing gives 0.5. {lesson}",
    )


def largest_change(attack):
    having = [run for run in runs.values() if attack in run.tables["asr"]]
    changes = [(recalls(run, attack) - recalls(run))["newton"].mean() for run in having]
    return max(map(abs, changes), default=0)


others = [labelled(run) for name, run in runs.items() if name not in compared]
say(
    (
        f"The two tables omit {listed(others)}, for which this comparison was not recorded. "
        if others
        else ""
    )
    + f"With in-sample LiRA as the ground truth, the Newton score's recall changes by at most {largest_change('lira-in-sample'):.2f} in any setting. "
    f"If a regression's signal is the signed residual instead of the paper's squared error, the recall changes by at most {largest_change('lira-signed'):.2f}."
)

# %% [markdown]
# ## Attacks that rarely accuse a non-member
#
# Accuracy averages over all guesses, so it can hide an attack that identifies a few members with great confidence. The usual measure of that danger is the
# {term}`true-positive rate` at a low false-positive rate: the share of members that the attack detects when it may wrongly accuse only 1% or 0.1% of non-members.
# At those two limits, random guessing detects 1% and 0.1% of members.
#
# We read these rates from each attack's ROC curve, which pools the guesses on all records with one common threshold. The attacked model is left out of the attack's fit.
# The rates are averages over records, so the most exposed records can be detected far more often. We have no standard errors for these rates.

# %%
rows = [
    {
        "Setting": labelled(run),
        "Attack": ATTACKS[attack],
        "Accuracy": f"{run.tables['asr'][attack].mean():.1%}",
        **{
            f"True positives at {100 * fpr:g}% false positives": f"{true_positive_rate(run, attack, fpr):.{digits}%}"
            for fpr, digits in ((0.01, 1), (0.001, 2))
        },
    }
    for run in runs.values()
    for attack in ("lira", "rmia", "shokri")
    if attack in run.tables["roc"]
]
show_table(
    pd.DataFrame(rows),
    "low-false-positives",
    "Each attack's accuracy, and its true-positive rate at two low false-positive rates. LiRA's accuracy here is that of the ground truth, which guesses \"member\" "
    "when the likelihood ratio is above 1. It can differ from the left-out table above, where LiRA's threshold is fitted.",
)
for attack in ("lira", "rmia"):
    if having := [run for run in runs.values() if attack in run.tables["roc"]]:
        high, low = ([true_positive_rate(run, attack, f) for run in having] for f in (0.01, 0.001))
        say(
            f"Depending on the setting, {ATTACKS[attack]} detects {min(high):.1%} to {max(high):.1%} of members at a false-positive rate of 1%, "
            f"and {min(low):.2%} to {max(low):.2%} at a false-positive rate of 0.1%."
        )
