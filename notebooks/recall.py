# %% [markdown]
# # Do the scores find the exposed records?
#
# This is the paper's main experiment. In each {term}`setting`, an attack on many {term}`shadow models <shadow model>` measures which records are
# most exposed. That measurement is the {term}`ground truth`. We then ask whether the paper's two scores, {term}`influence` and the {term}`Newton score`, find the same
# records from a single {term}`target model`. We compare them with three {term}`baselines <baseline>`: the loss, the gradient norm and the entropy of the prediction.
#
# The main measure is {term}`recall`: the share of the most exposed 1% of {term}`members <member>` that a score ranks in its own top 5%.
# A noisy ground truth lowers every recall. The tables therefore also show the recall of the same attack repeated with [other shadow models](ground_truth.ipynb).
# "Halves" marks a run in which we could only compare one half of the shadow models with the other.

# %% tags=["parameters"]
results: str | None = None  # a folder of your own runs, to use instead of the recorded runs

# %%
import numpy as np
import pandas as pd

from mia._wording import counted
from mia.benchmark import load_run
from mia.benchmark.headline import mean_and_spread, recall_noise, recalls
from mia_book.analysis.summaries import (
    contrast,
    correlation_noise,
    correlations,
    deepest,
    is_reduced,
    labelled,
    shadow_count,
)
from mia_book.drawing.display import say, show_figure, show_table
from mia_book.drawing.results import by_setting, recall_curves, summarised
from mia_book.drawing.style import ATTACKS, BLACK, COLOURS, GREY, NAMES, panels, shared_legend
from mia_book.recorded import paper_runs

runs = paper_runs(results)
DRAWN = ["loss", "gradient_norm", "newton", "influence"]
LISTED = ["loss", "gradient_norm", "entropy", "influence", "newton"]

# %% [markdown]
# ## Against LiRA
#
# The paper's main ground truth comes from the attack {term}`LiRA`.


# %%
def shadows_of(run, attack):
    return f"{shadow_count(run, attack):,}"


rows = [
    {"Setting": labelled(run), "Shadow models": shadows_of(run, a)}
    | summarised(recalls(run, a), LISTED, recall_noise(run))
    for run in runs.values()
    for a in dict.fromkeys(["lira", deepest(run)])
]
show_table(
    pd.DataFrame(rows),
    "table-1",
    "**Our version of the paper's table 1.** Recall of LiRA's most exposed 1% within each score's top 5%. A random score has a recall of 0.05. Each cell is the mean over target models ± "
    "[one standard deviation](ground_truth.ipynb#what-an-error-includes), which includes the noise of the ground truth. A setting has a second row if we also built a ground truth with more shadow models. "
    "In a second row, only the ground truth is larger: the repeated attack in the last column still has the ordinary number of shadow models.",
)


def on_the_average():
    usual = pd.DataFrame(recalls(run).mean() for run in runs.values())
    reduced = sum(map(is_reduced, runs.values()))
    fewer = [count for run in runs.values() if (count := shadow_count(run)) < 200]
    text = (
        f"Averaged over the paper's {len(runs)} settings, the top 5% of records by Newton score contains **{usual['newton'].mean():.0%}** of the records that LiRA "
        f"ranks as the most exposed 1%. Ranking by the loss finds {usual['loss'].mean():.0%}, and a random ranking finds 5%. "
        "In these averages LiRA has the paper's 200 shadow models"
        + (
            f", except in {counted(len(fewer), 'setting')} with only {either(fewer)}. "
            if fewer
            else ". "
        )
        + (f"We ran {counted(reduced, 'setting')} at reduced scale. " if reduced else "")
    )
    larger = [shadow_count(run, deepest(run)) for run in runs.values() if deepest(run) != "lira"]
    best = pd.DataFrame(recalls(run, deepest(run)).mean() for run in runs.values())
    if larger:
        text += (
            f"In {counted(len(larger), 'setting')} we also built a less noisy ground truth from {either(larger)} shadow models. With that ground truth in those settings, "
            f"the averages become **{best['newton'].mean():.0%}** for the Newton score and {best['loss'].mean():.0%} for the loss. "
        )
    return f"{text}The Newton score{' then' if larger else ''} finds between {best['newton'].min():.0%} and {best['newton'].max():.0%}, depending on the setting."


def either(counts):
    return " or ".join(f"{count:,}" for count in sorted(set(counts)))


def on_the_word_models():
    words = [load_run(name) for name in ("sst2-words", "sst2-word-cnn")]
    found = " and ".join(f"{recalls(run)['newton'].mean():.0%}" for run in words)
    gains = [contrast(run, "lira", "newton", "chance") for run in words]
    fails = all(gain <= 2 * error for gain, error in gains)
    return (
        ("**The Newton score can also fail completely.** " if fails else "")
        + "We added two [text models that learn their word embeddings from scratch](../notebooks/embeddings.ipynb), which are not in these averages. "
        f"On those two models the Newton score finds {found}{', which is no better than chance' if fails else ''}."
    )


say(f"{on_the_average()}\n\n{on_the_word_models()}", "recall-headline")

# %% tags=["elsewhere"]
figure, (axes,) = panels(height=4.9)
MARKS = {"second_set": ("|", "LiRA, repeated"), "other_half": ("x", "LiRA, two halves")}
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
axes.set_xlabel("Recall: share of the most exposed 1% found")
shared_legend(figure, 3)
repeats = [shadow_count(run) for run in runs.values() if "second_set" in recalls(run)]
show_figure(
    figure,
    "overview",
    'The share of LiRA\'s most exposed 1% of records that each score ranks in its top 5%. Further right is better. Each row is one setting, and gives the number of shadow models ("shadows") in its ground truth, which is the largest that we recorded. '
    f"For comparison, a vertical bar shows LiRA itself, repeated with a separate set of {either(repeats or [200])} shadow models. That repeat is noisy, so a score can beat it. Where we trained no second set, a cross compares two halves of the shadow models, which understates LiRA. "
    "*Reduced* means smaller than in the paper, and *rebuilt* means that the data set was reconstructed from its sources. A *probe* is a model in which only the last layer is trained.",
    "A dot plot with a row for each setting, showing the recall of the loss, influence and Newton scores, and of a second LiRA.",
)

# %% [markdown]
# ### Tops of other sizes
#
# The paper's figures use **top-k recall**, which compares two lists of the same length. For example, top-1% recall is the share of the most exposed 1%
# that is in the score's top 1%. It is stricter than the recall in the table above.


# %%
def curves(attack, number, note):
    having = {n: run if attack in run.tables["asr"] else load_run(n) for n, run in runs.items()}
    show_figure(
        recall_curves(having, attack, DRAWN),
        f"figure-{number}",
        f"**Our version of the paper's figure {number}.** Top-k recall against {ATTACKS[attack]}, averaged over target models. "
        f"For the Newton score, the shaded area is ± one standard deviation, including the ground truth's noise, and the circles show the first target model alone. The dotted line shows the attack repeated with other shadow models. In settings marked *halves* in the tables, it compares two halves of the shadow models. {note}",
        f"A panel for each setting, with curves of recall against the size of the top on log-log axes for {ATTACKS[attack]}.",
    )


curves(
    "lira",
    2,
    "The scores differ most on the left, among the most exposed records. A curve starts where each list holds at least four records, and has a gap where the recall is 0.",
)

# %% [markdown]
# ### On Energy, influence is the loss

# %%
energy = runs["energy-mlp"]
table, facts = energy.tables["scores"], energy.manifest
least = np.floor(1000 * (1 - table["influence"] / table["newton"]).min()) / 1000
say(
    f"On Energy, influence and the loss rank the records almost identically. The network's {{term}}`last layer` has {facts['head']['features']} features for only {len(table)} members, "
    "and the paper adds only a tiny constant, the damping, to the Hessian's diagonal. The layer could therefore fit "
    f"any target values, and every member of the first target model has a {{term}}`leverage` $h$ above {least:.3f}. Influence is $2e^2h$, where $e$ is the residual, so with $h$ near 1 it is twice the loss $e^2$. "
    "The Newton score also divides by $1 - h$. That factor still differs between records, so the Newton score gives a different ranking."
)

# %% [markdown]
# ### Other measures
#
# The next table gives the top-k recall for three lengths of list, and Spearman's rank correlation $\rho$ over all members.

# %%
rows = []
for run in runs.values():
    measures = {
        f"Top {k:g}%": (recalls(run, "lira", k, k), recall_noise(run, k)) for k in (0.1, 1, 5)
    }
    measures["ρ"] = correlations(run), correlation_noise(run)
    for name, (table, noise) in measures.items():
        rows.append({"Setting": labelled(run), "Measure": name, **summarised(table, LISTED, noise)})
show_table(
    pd.DataFrame(rows),
    "table-5",
    "**Our version of the paper's table 5.** Top-k recall against LiRA, and Spearman's ρ over all members, with each run's ordinary ground truth. Where a score's ρ is "
    "low, check the last column. A low value there means that most records leak too little for LiRA itself to rank them reliably.",
)

# %% [markdown]
# ## Against the other attacks
#
# The paper repeats the experiment with two other attacks as the ground truth. Like LiRA, {term}`RMIA` adapts its test to each record.
# [Shokri's attack](ground_truth.ipynb#which-attack) applies one rule to all records of a class, so it exposes a different kind of record.

# %%
curves("rmia", 4, "Compare the scores' lead over the loss with their lead in the figure for LiRA.")
curves(
    "shokri",
    5,
    "Where the dotted line is high and the scores are low, this attack reliably exposes records that the scores miss.",
)

# %% [markdown]
# ## The package's defaults
#
# The results above follow the paper in two details. We add a fixed damping of $10^{-5}$ to the Hessian, and we compute the loss with one-hot labels even if the model was trained with
# label smoothing. The function `mia.score` differs in both. By default it infers the ridge penalty from the model and uses that in place of the fixed damping. If you pass the label smoothing, it computes the loss with smoothed labels.
# The table shows how each choice changes the recall.


# %%
def variants(run):
    table = recalls(run)
    titles = {
        "": "As in the paper",
        "_auto": "Inferred penalty",
        "_smoothed": "Smoothed loss",
        "_smoothed_auto": "Both changes",
    }
    return {
        title: mean_and_spread(table[f"newton{end}"], recall_noise(run))
        for end, title in titles.items()
        if f"newton{end}" in table
    }


show_table(
    by_setting(runs, variants),
    "variants",
    "The Newton score's recall of LiRA's most exposed 1% within its top 5%, under each choice. An audit needs the inferred penalty to predict calibrated attack accuracies, but that penalty can lower the recall. Label smoothing matters little.",
)
