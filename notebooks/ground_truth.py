# %% [markdown]
# # How good is the ground truth?
#
# The scores will be judged against LiRA's success rates, so we first ask what those are worth. A rate
# from 200 shadows is a mean of 200 coin tosses, with a standard error near 0.035, or more since the
# guesses share their fits. Where few records leak more than that, the "top 1%" is mostly the lucky ones.
# A good score then gets a poor recall, and a deeper truth shows it. This chapter is ours.

# %% tags=["parameters"]
results: str | None = None  # a folder of your own runs, taken in place of the recorded ones

# %%
import pandas as pd

from mia.benchmark.headline import mean_and_spread, recall_noise, recalls
from mia.benchmark.runs import load_run, paper_runs
from mia_book.analysis.summaries import (
    correlation_noise,
    correlations,
    labelled,
    shadows_worth,
    standard_error,
)
from mia_book.drawing.display import say, show_figure, show_table
from mia_book.drawing.results import CHECKS, by_setting, title_with_scale
from mia_book.drawing.style import ATTACKS, BLACK, COLOURS, GREY, NAMES, panels, shared_legend

runs = paper_runs(results)

# %% [markdown]
# ## Two sets of shadows
#
# The simplest test is to run LiRA twice, on disjoint shadows. Later tables call the second run **other
# shadows**. Where no second set was trained, we hold the two **halves** of the first against each other,
# which understates what the full set is worth.


# %%
def agreement(run):
    table = recalls(run)
    check = next(name for name in CHECKS if name in table)
    each = run.manifest["shadows"] // (2 if check == "other_half" else 1)
    return {
        "Shadows in each set": f"{each} (halves)" if check == "other_half" else each,
        "Recall of each other": mean_and_spread(table[check], recall_noise(run)),
        "Spearman's ρ": mean_and_spread(correlations(run)[check], correlation_noise(run)),
    }


show_table(
    by_setting(runs, agreement),
    "agreement",
    "One LiRA's top 1% within another's top 5%. Where this is low, the truth is noisy. It is no ceiling: a "
    "second LiRA adds noise of its own, and a score can do better.",
)

# %% [markdown]
# ## What an error includes
#
# The paper reports the standard deviation over targets. But all targets are judged against the same shadows, so that
# spread leaves out the noise of the ground truth. We ran Energy twice with the same seeds, on a GPU and on a CPU. The two
# draw different dropout masks, and so train different shadows and targets on the same halves.

# %%
rows = {}
for hardware, scale in (("GPU", "paper"), ("CPU", "paper-on-cpu")):
    run = load_run("energy-mlp", scale)
    values = recalls(run)["newton"]
    rows[hardware] = {
        "Newton's recall": f"{values.mean():.2f}",
        "Standard error over targets": f"{values.sem():.2f}",
        "With the ground truth's noise": f"{standard_error(values, recall_noise(run)):.2f}",
    }
show_table(
    pd.DataFrame(rows).T.rename_axis("Trained on"),
    "repeat",
    f"Two runs of Energy, where a target's top 1% is {round(run.manifest['pool'] / 200)} records. Hold the difference between the runs "
    "against each kind of error. The other tables show the GPU's run.",
)

# %% [markdown]
# So **every ± on a result against an attack includes that noise.** Other shadows would put other records among the $k$ most exposed
# of the pool. If they replaced all $k$, a recall $r$ would have the variance $r(1 - r)/k$. We add that to the variance between
# targets. It errs wide, most where two sets of shadows agree well. For a rank correlation $\rho$ over $N$ records we add
# $(1 - \rho^2)^2/N$. For a difference of two recalls, we add the variance that we measure between the top records.
#
# In a table or a shaded band, ± is the **standard deviation** of one target's result if the whole experiment were repeated.
# For a gain of one score over another, and where [a claim is judged](claims.ipynb), it is the **standard error** of the mean over targets. More targets shrink only their own part of it.
#
# ## A deeper truth
#
# For the ridge regression and the two probes we can afford ten times the shadows. Against that **deep truth** we
# hold the scores, and LiRA runs of growing size on other shadows. Those runs rank records in two
# ways: by success rate, as the paper does, and by the distance between the two fitted Gaussians,
# which wastes less of a small run. For the regression they watch the signed residual, which the theory makes Gaussian.

# %%
deep = {  # one of your own runs takes the recorded one's place only if it has a deep truth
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
        label = f"Shadows, by {ranking.replace('_', ' ')}"
        axes.semilogx(curve, style, color=colour, ms=4, label=label)
    for score in ("newton", "loss"):
        level = recalls(run, f"{watched(run)}-deep")[score].mean()
        axes.axhline(level, color=COLOURS[score], lw=2, label=f"One model's {NAMES[score]}")
    axes.set_xticks(curve.index[::2], map("{:,}".format, curve.index[::2]))
    axes.minorticks_off()
    axes.set(xlabel="Shadow models", ylabel="Recall of the deep truth", ylim=(0, 1.04))
    title_with_scale(axes, run)
shared_legend(figure, 2)
show_figure(
    figure,
    "worth",
    "What one scored model is worth. Where a curve reaches a score's line, that many shadows are as good. "
    "Where it stays below, even the most that we tried are not.",
    "For each setting, two rising curves of recall against the number of shadows, and the level lines of two scores.",
)


def worth(run):
    attack = watched(run)
    return {
        f"Recall, {title}": mean_and_spread(recalls(run, truth)["newton"], recall_noise(run))
        for title, truth in (("usual truth", attack), ("deep truth", f"{attack}-deep"))
    } | {
        "Shadows by success rate": shadows_worth(run, attack, "newton", "success_rate"),
        "Shadows by distance": shadows_worth(run, attack, "newton", "distance"),
    }


show_table(
    by_setting(deep, worth),
    "worth-table",
    "Newton's recall against each truth, and how many shadows match it. The scores are the same in the first two columns, "
    "so what they gain is noise that the truth has lost. The signed residual makes the regression's differ a little from the next chapter's.",
)

# %% [markdown]
# ## Which attack?
#
# The paper tries two more. **RMIA** (Zarifzadeh et al., 2024) divides a record's probability under the model by its mean
# under the shadows, and ranks that ratio among non-members'. **Shokri's attack** (Shokri et al.,
# 2017) trains a classifier, here a random forest for each class, to tell members' outputs from
# non-members'. It does not know which record it is looking at. An **offline** attack uses only the shadows that did not
# train on the record, and offline RMIA's constant $a$ is tuned on other shadows.
#
# Attacks can be compared only if they are treated alike. **Left out** is our protocol: the attacked
# model has no part in the attack's fit, and every attack's threshold, LiRA's too, is fitted on the
# other models. **In-sample** is that of the paper's release, as we understand it: the fit includes the
# attacked model, whose threshold is picked on its own labels.

# %%
compared = {name: run for name, run in runs.items() if "attacks" in run.tables}
for protocol, lesson in {
    "left out": "Within a row, LiRA and RMIA are close, and Shokri's attack is behind.",
    "in-sample": "What an attack gains over the last table is what it makes of seeing the answers.",
}.items():

    def success(run, protocol=protocol):
        table = run.tables["attacks"][run.tables["attacks"]["protocol"] == protocol]
        return {ATTACKS[row.attack]: f"{row.success:.3f}" for row in table.itertuples()}

    show_table(
        by_setting(compared, success),
        f"attacks-{protocol.replace(' ', '-')}",
        f"Each attack's mean success rate, {protocol}. A coin toss gives 0.5. {lesson}",
    )


def largest_change(attack):
    having = [run for run in runs.values() if attack in run.tables["asr"]]
    changes = [(recalls(run, attack) - recalls(run))["newton"].mean() for run in having]
    return max(map(abs, changes), default=0)


others = [labelled(run) for name, run in runs.items() if name not in compared]
say(
    (f"These runs did not record this comparison of means: {'; '.join(others)}. " if others else "")
    + f"The protocol hardly moves a recall. Newton's changes by at most {largest_change('lira-in-sample'):.2f} with LiRA in-sample, "
    f"and by at most {largest_change('lira-signed'):.2f} if a regression's signal is the signed residual, and not the paper's squared error."
)
