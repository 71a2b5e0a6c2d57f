# %% [markdown]
# # Do the scores find the exposed records?
#
# This is the paper's main experiment. In each setting, an attack on many shadow models says which
# records are most exposed, and we ask whether one target model's scores point at the same ones.
# [The live run](benchmark.ipynb) explains the measures.

# %% tags=["parameters"]
results: str | None = None  # a folder of your own runs, taken in place of the recorded ones

# %%
import numpy as np
import pandas as pd

from mia.benchmark.headline import mean_and_spread, recalls
from mia.benchmark.runs import paper_runs
from mia_book.display import say, show_figure, show_table
from mia_book.results import CHECKS, by_setting, recall_curves, summarised
from mia_book.style import ATTACKS, BLACK, COLOURS, GREY, NAMES, panels, shared_legend
from mia_book.summaries import correlations

runs = paper_runs(results)
DRAWN = ["loss", "gradient_norm", "influence", "newton"]
LISTED = ["loss", "gradient_norm", "entropy", "influence", "newton"]

# %% [markdown]
# ## Against LiRA
#
# Read every recall beside the last column, which is what a second LiRA achieves on disjoint
# shadows. "Halves" means that no second set was trained: the two halves of the shadows are held
# against each other, which understates the full set's reliability.

# %%
show_table(
    by_setting(runs, lambda run: summarised(recalls(run), LISTED)),
    "table-1",
    "**The paper's table 1.** Recall of LiRA's top 1% within each score's top 5%. Chance is 0.05. Mean ± standard deviation over targets.",
)
figure, (axes,) = panels(height=3.7)
for row, run in enumerate(runs.values()):
    table = recalls(run)
    for offset, score, marker in zip(
        (-0.2, 0, 0.2), ("loss", "influence", "newton"), "sDo", strict=True
    ):
        axes.errorbar(
            table[score].mean(),
            row + offset,
            xerr=table[score].std(),
            fmt=marker,
            ms=4,
            lw=0.8,
            color=COLOURS[score],
            label=NAMES[score],
        )
    axes.plot(
        table.filter(CHECKS).mean(),
        row,
        "|",
        ms=15,
        mew=1.5,
        color=BLACK,
        label="LiRA on other shadows",
    )
axes.axvline(0.05, ls="--", color=GREY, lw=1, label="Chance")
axes.set_yticks(
    range(len(runs)),
    [
        f"{run.title}\n({run.short_scale} scale)".replace(
            ", rebuilt data scale", " scale, rebuilt data"
        )
        for run in runs.values()
    ],
    fontsize=7.5,
)
axes.set(
    xlim=(0, 1.02),
    ylim=(len(runs) - 0.5, -0.5),
    xlabel="Share of LiRA's top 1% found in the score's top 5%",
)
shared_legend(figure, 5)
show_figure(
    figure,
    "overview",
    "One model's scores against LiRA, with one standard deviation over target models. The black mark "
    "is what LiRA itself finds with other shadow models. Further right is better.",
    "A dot plot with a row for each setting, showing the recall of the loss, influence and Newton scores, and of a second LiRA.",
)
means = pd.DataFrame({run.title: recalls(run).mean() for run in runs.values()}).T
say(
    f"Over {len(runs)} settings, the top 5% of Newton's score holds {means['newton'].mean():.0%} of LiRA's "
    f"most exposed 1% on average, from {means['newton'].min():.0%} to {means['newton'].max():.0%}. The "
    f"loss finds {means['loss'].mean():.0%}, and chance 5%.",
    "recall-headline",
)


def curves(attack, number, note):
    having = {name: run for name, run in runs.items() if attack in run.tables["asr"]}
    show_figure(
        recall_curves(having, attack, DRAWN),
        f"figure-{number}",
        f"**The paper's figure {number}.** Top-k recall against {ATTACKS[attack]}: the mean over targets, one "
        f"standard deviation around it, and one target (thin). {note}",
        f"A panel for each setting, with curves of recall against k on log-log axes for {ATTACKS[attack]}.",
    )


curves(
    "lira", 2, "The further above the diagonal on the left, the better a score finds the very top."
)

# %%
rows = []
for run in runs.values():
    measures = {f"Top {k:g}%": recalls(run, truth=k, within=k) for k in (0.1, 1, 5)} | {
        "Spearman's ρ": correlations(run)
    }
    for name, table in measures.items():
        rows.append(
            {
                "Setting": f"{run.title} ({run.short_scale})",
                "Measure": name,
                **summarised(table, LISTED),
            }
        )
show_table(
    pd.DataFrame(rows),
    "table-5",
    "**The paper's table 5.** Top-k recall against LiRA, and the rank correlation over all members.",
)

# %% [markdown]
# ## Against the other attacks
#
# **RMIA** (Zarifzadeh et al., 2024) divides a record's probability under the model by its mean
# under the shadows, and ranks that ratio among non-members'. **Shokri's attack** (Shokri et al.,
# 2017) trains a classifier, here a random forest for each class, to tell members' outputs from
# non-members'. It does not know which record it is looking at, so its most exposed records are
# of another kind.
#
# Attacks can be compared only if they are treated alike. **Left out** is our protocol: the attacked
# model has no part in the attack's fit, and every attack's threshold, LiRA's too, is fitted on the
# other models. **In-sample** is that of the paper's release, as we understand it: the fit includes the
# attacked model, whose threshold is picked on its own labels. Offline RMIA's $a$ is tuned on other shadows.

# %%
compared = {name: run for name, run in runs.items() if "attacks" in run.tables}
for protocol, lesson in {
    "left out": "Compare within a row.",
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
if others := [run.title for name, run in runs.items() if name not in compared]:
    say(
        f"These runs did not treat the attacks alike, and their shadows were not kept: {'; '.join(others)}."
    )
curves("rmia", 4, "Compare the gap between the scores and the loss with that for LiRA.")
curves(
    "shokri",
    5,
    "Where the dotted line is high and the scores are not, the attack finds other records than they do.",
)

# %% [markdown]
# ## What users get
#
# The paper's columns damp the Hessian by $10^{-5}$, and use one-hot labels even where training
# smoothed them. `mia.score` infers the ridge by default, and scores the smoothed loss if told of it.


# %%
def variants(run):
    table = recalls(run)
    titles = {
        "": "As the paper",
        "_auto": "Inferred ridge",
        "_smoothed": "Smoothed loss",
        "_smoothed_auto": "Both",
    }
    return {
        title: mean_and_spread(table.get(f"newton{end}")) if f"newton{end}" in table else np.nan
        for end, title in titles.items()
    }


show_table(
    by_setting(runs, variants),
    "variants",
    "Newton's recall of LiRA's top 1% within its top 5%, under each choice.",
)
