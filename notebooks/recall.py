# %% [markdown]
# # Do the scores find the exposed records?
#
# This is the paper's main experiment. In each setting, an attack on many shadows says which records are
# most exposed, and we ask whether one target's scores point at the same ones. Read every recall beside
# that of [other shadows](ground_truth.ipynb).

# %% tags=["parameters"]
results: str | None = None  # a folder of your own runs, taken in place of the recorded ones

# %%
import numpy as np
import pandas as pd

from mia.benchmark.headline import mean_and_spread, recall_noise, recalls
from mia.benchmark.runs import load_run, paper_runs
from mia_book.analysis.summaries import correlation_noise, correlations, deepest, labelled
from mia_book.drawing.display import say, show_figure, show_table
from mia_book.drawing.results import by_setting, recall_curves, summarised
from mia_book.drawing.style import ATTACKS, BLACK, COLOURS, GREY, NAMES, panels, shared_legend

runs = paper_runs(results)
DRAWN = ["loss", "gradient_norm", "newton", "influence"]
LISTED = ["loss", "gradient_norm", "entropy", "influence", "newton"]

# %% [markdown]
# ## Against LiRA


# %%
def shadows_of(run, attack):
    return f"{run.manifest['check_shadows' if attack == 'lira-deep' else 'shadows']:,}"


rows = [
    {"Setting": labelled(run), "Shadows": shadows_of(run, a)}
    | summarised(recalls(run, a), LISTED, recall_noise(run))
    for run in runs.values()
    for a in dict.fromkeys(["lira", deepest(run)])
]
show_table(
    pd.DataFrame(rows),
    "table-1",
    "**Our version of the paper's table 1.** Recall of LiRA's top 1% within each score's top 5%, as the mean over targets ± "
    "[one standard deviation](ground_truth.ipynb#what-an-error-includes), which includes the noise of the ground truth. Chance is 0.05. Hold Newton against the loss, and both against the last column. A second row is for the deep truth.",
)

# %% tags=["elsewhere"]
figure, (axes,) = panels(height=4.9)
MARKS = {"second_set": ("|", "LiRA, other shadows"), "other_half": ("x", "LiRA, halves only")}
for row, run in enumerate(runs.values()):
    table = recalls(run, deepest(run))
    axes.axhline(row, color=GREY, lw=0.4, alpha=0.5)
    name = f"{labelled(run)}: {shadows_of(run, deepest(run))} shadows"
    axes.text(
        0.06, row - 0.27, name.replace(", rebuilt data", ", rebuilt"), size=8, parse_math=False
    )
    for score, marker, size in (("loss", "s", 6), ("newton", "o", 8.5), ("influence", "D", 4)):
        axes.plot(table[score].mean(), row, marker, ms=size, c=COLOURS[score], label=NAMES[score])
    for check in MARKS.keys() & set(table):
        marker, label = MARKS[check]
        size = 11 if marker == "|" else 6
        axes.plot(table[check].mean(), row, marker, ms=size, mew=1.6, color=BLACK, label=label)
axes.axvline(0.05, ls="--", color=GREY, lw=1, label="Chance")
axes.spines["left"].set_visible(False)
axes.xaxis.set_major_formatter("{x:.0%}")
axes.set(xlim=(0, 1.03), ylim=(len(runs) - 0.6, -0.7), yticks=[])
axes.set_xlabel("Share of the most exposed 1% found")
shared_legend(figure, 3)
show_figure(
    figure,
    "overview",
    "How much of LiRA's most exposed 1% is in a score's top 5%. Further right is better. Each row names how many shadows made its truth. A bar is a "
    "second LiRA, with the usual number of shadows. A cross is only one half of the shadows against the other, which understates LiRA. "
    "*Reduced* means smaller than in the paper, and *rebuilt* data is not the publisher's file. A *probe* trains only its last layer.",
    "A dot plot with a row for each setting, showing the recall of the loss, influence and Newton scores, and of a second LiRA.",
)
means = pd.DataFrame(recalls(run, deepest(run)).mean() for run in runs.values())
say(
    f"Over the paper's {len(runs)} settings, each with the most shadows that we could train, the top 5% of Newton's score holds "
    f"{means['newton'].mean():.0%} of LiRA's most exposed 1% on average, from {means['newton'].min():.0%} to {means['newton'].max():.0%}. The "
    f"loss finds {means['loss'].mean():.0%}, and chance 5%.",
    "recall-headline",
)


# %%
def curves(attack, number, note):
    having = {n: run if attack in run.tables["asr"] else load_run(n) for n, run in runs.items()}
    show_figure(
        recall_curves(having, attack, DRAWN),
        f"figure-{number}",
        f"**Our version of the paper's figure {number}.** Top-k recall against {ATTACKS[attack]}, averaged over targets. "
        f"The band is one standard deviation of Newton's, with the ground truth's noise, and the circles are its first target. The other shadows are halves where the tables say so. {note}",
        f"A panel for each setting, with curves of recall against k on log-log axes for {ATTACKS[attack]}.",
    )


curves(
    "lira",
    2,
    "The scores part at the left, where the very top is. A curve starts where the top has four records, and breaks off at a recall of 0.",
)

# %% [markdown]
# ### On Energy, influence is the loss

# %%
energy = runs["energy-mlp"]
table, facts = energy.tables["scores"], energy.manifest
least = np.floor(1000 * (1 - table["influence"] / table["newton"]).min()) / 1000
say(
    f"Its last layer has {facts['head']['features']} features for {len(table)} members, and the paper's damping is tiny. So the layer could fit "
    f"any targets, and every leverage of the first target is above {least:.3f}. Influence, $2e^2h$, is then twice the loss. Newton divides "
    "by $1 - h$, which still differs between records."
)

# %% [markdown]
# ### Other measures

# %%
rows = []
for run in runs.values():
    measures = {f"{k:g}%": (recalls(run, "lira", k, k), recall_noise(run, k)) for k in (0.1, 1, 5)}
    measures["All: ρ"] = correlations(run), correlation_noise(run)
    for name, (table, noise) in measures.items():
        rows.append({"Setting": labelled(run), "Top": name, **summarised(table, LISTED, noise)})
show_table(
    pd.DataFrame(rows),
    "table-5",
    "**Our version of the paper's table 5.** Top-k recall against LiRA, and Spearman's ρ over all members. Where a score's ρ is "
    "low, look at the last column: most records leak too little for LiRA itself to put them in order.",
)

# %% [markdown]
# ## Against the other attacks
#
# RMIA calibrates itself on each record, as LiRA does. Shokri's attack has one rule for all records of a class, so its most
# exposed records are of another kind.

# %%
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
        title: mean_and_spread(table[f"newton{end}"], recall_noise(run))
        for end, title in titles.items()
        if f"newton{end}" in table
    }


show_table(
    by_setting(runs, variants),
    "variants",
    "Newton's recall of LiRA's top 1% within its top 5%, under each choice. The inferred ridge, which an audit needs for its level, can cost some recall. Smoothing matters little.",
)
