# %% [markdown]
# # Fine-tuned language models
#
# A language model that is fine-tuned on private texts makes those texts more probable. An attacker can use that change to tell which texts were in the training set. The paper's scores do not apply here, since
# the model makes a prediction for every token of a text, and fine-tuning changes much more than the {term}`last layer`. So `mia.audit` offers two other audits of a causal language model.
#
# - With the base model and a {term}`holdout`, it runs a real attack. That needs no training, and gives a lower bound on the risk.
# - With a training function, it trains two {term}`refits <refit>`, and predicts each text's {term}`attack accuracy` against {term}`LiRA`.
#
# In both, a text's {term}`signal` is the mean log-probability of its tokens. [The manual](../book/auditing.md#language-models) lists the forms that the data can take.
#
# ## An example
#
# We fine-tune Pythia-14m for one epoch on phrases from the film reviews of SST-2. One of the texts is a made-up secret.

# %% tags=["parameters"]
download: bool = False  # whether to fetch the model and SST-2, and run the example here
results: str | None = None  # a folder of your own runs, used in place of the recorded ones

# %%
from importlib.resources import files

import pandas as pd
from mia.auditing.exposure.constants import UNEVEN_SHIFTS

from mia.attacks import spearman
from mia.auditing.results.gate import ABOVE
from mia.auditing.results.words import TOLERANCE
from mia.benchmark import load_run
from mia_book.drawing.display import say, show_figure, show_table
from mia_book.drawing.style import BLACK, BLUE, GREY, ORANGE, panels, shared_legend
from mia_book.studies.language_accuracy import LOWEST_SHARE, example
from mia_book.studies.language_cases import LONGEST

run = load_run("language", results=results)
printed, tokens = example() if download else (run.manifest["example"], run.tables["tokens"])
code = files("mia_book.studies").joinpath("language_example.py").read_text(encoding="utf-8")
say(f"```python\n{code}```\n\nThe audit and its check print as follows.\n\n```text\n{printed}\n```")

figure, (axes,) = panels(1, height=2.6)
is_marked = tokens["gain"] > max(tokens["gain"].quantile(0.8), 0)
axes.bar(tokens.index, tokens["gain"], color=[ORANGE if each else BLUE for each in is_marked])
axes.set_xticks(tokens.index, tokens["token"], rotation=90)
axes.set_ylabel("Gain in log-probability")
show_figure(
    figure,
    "tokens",
    "What fine-tuning added to the log-probability of each token of the secret. With `show_records=True`, a report prints the most exposed texts and marks the fifth of their tokens that gained most, here in orange.",
    "A bar for each token of one sentence, most of them above zero.",
)
say(
    f"Among the held-out phrases, {tokens['p_value'][0]:.0%} score at least as high as the secret. The attack catches a text only if that share is at most 1%. "
    "Fine-tuning also raises the probability of words that are merely typical of the reviews, and an attack from one model cannot tell that effect from memorisation. So a text that is not caught may still be exposed."
)

# %% [markdown]
# ## An attack from one model
#
# The attack needs one forward pass of the fine-tuned model and one of the base model. A token's *gain* is its log-probability under the fine-tuned model minus that under the base model. We compute two scores for each text.
#
# - **The gain over the base model** is the mean gain of its tokens.
# - **EZ-MIA** (Ilić et al., 2026) uses only the tokens that are not the fine-tuned model's likeliest choice. It divides the sum of their positive gains by the absolute sum of their negative gains.
#   Many short texts have no negative gain, so we rank those by the sum of their positive gains.
#
# The held-out texts show how non-members score, which gives each attack's {term}`AUC` and {term}`true-positive rates <true-positive rate>`. An attack's overall accuracy $a$ is a mean over the texts, and no text's accuracy exceeds 1. So if $a$ is above a
# limit $a_0$, then at least the share $(a - a_0)/(1 - a_0)$ of the texts have an attack accuracy above that limit. The {term}`gate` uses this bound to fail a model, with a lower confidence bound in place of $a$. A weak attack
# proves nothing, so this audit never passes the gate.

# %%
recipes = run.tables["recipes"].set_index("recipe")
recipes["title"] = [
    f"{'DistilGPT2, ' if 'distil' in r.model else ''}{r.tuned[0].upper()}{r.tuned[1:]}, {r.rate:g} × {r.epochs}, {r.data}{' (held out)' if r.held_out else ''}"
    for r in recipes.itertuples()
]
gates = run.tables["gates"].join(recipes, on="recipe")
truth = gates.groupby("title", sort=False)["truth"].mean()
say(f"""
We test both audits on {len(recipes)} fine-tunings, named below by what was trained, the learning rate × the epochs, and the data. The model is Pythia-14m unless we name another. "Last norm" trains only the final layer normalisation.
**The scale is small:** each model has {recipes["records"].min()} to {recipes["records"].max()} texts of at most {LONGEST} tokens. In {recipes["trimmed"].sum()} of the recipes, we saved time by cutting the vocabulary to the tokens that occur in the {{term}}`pool`.
The {{term}}`ground truth` is LiRA with {run.manifest["shadows"]} shadow models of the same size, and each result is a mean over audits of {run.manifest["targets"]} other models. Recipes that are not marked as held out are {{term}}`development data`.
""")
attacks = run.tables["attacks"].join(recipes, on="recipe")
means = attacks.groupby(["title", "attack"], sort=False)[["auc", "tpr"]].mean()
cells = means["auc"].map("{:.2f}".format) + means["tpr"].map(" ({:.0%})".format)
names = {"the gain over the base model": "Gain", "the loss": "Loss"}
show_table(
    cells.unstack(sort=False).rename(columns=names).rename_axis("Fine-tuning"),
    "attacks",
    "Each attack's AUC, and in brackets its true-positive rate at a false-positive rate of 1%. The two baselines need no base model: the text's loss, and "
    f"Min-K%, the mean log-probability of its least likely {LOWEST_SHARE:.0%} of tokens.",
)
timed = load_run("audits", results=results)
cost = timed.tables["language"].iloc[0]
say(
    f"An audit of {cost.texts:.0f} news items with the whole of Pythia-14m took {cost.audit / cost.passes:.1f} times as long as the two bare forward passes, "
    f"in batches sorted by length, on one core of {timed.manifest['hardware']}. That includes loading the tokenizer. Each time is the median of three runs after a warm-up."
)

# %%
say(rf"""
## Each text's risk from two refits

Both refits have the full size. A text appears 0, 1 or 2 times in each, as in [the gate's refits](gate.ipynb), and one refit always has one more copy of it than the other. The difference between the text's two signals
is the shift that one copy causes, plus noise. A single difference cannot separate the two, so we pool the texts.

- **The shift** $\delta$ is the mean difference over the texts that one refit has once and the other lacks.
- **The variance** $v$ of the differences falls with a text's length, since a longer text averages over more tokens. We fit $v$ as a power of the length.
- **The noise** is what remains of $v$ after we allow for shifts that vary between texts. We take their standard deviation as ${UNEVEN_SHIFTS}\,\delta$, a constant that we chose on the development recipes.

The distance $d$ is the shift divided by the standard deviation of one signal's noise:

$$
d = \frac{{\delta}}{{\sqrt{{(v - ({UNEVEN_SHIFTS}\,\delta)^2)/2}}}} .
$$

The predicted attack accuracy is $\Phi(d/2)$. So all texts of the same length get the same estimate. The interval is wide enough to cover most of those texts, but an unusual text can lie above it. If these intervals cannot decide the gate, the audit goes on
with the gate's refits, which measure each text by itself. A person's $d^2$ is the sum over their texts. We have not tested that against an attack on people.
""")
records = run.tables["records"].join(recipes, on="recipe")
records["inside"] = (
    records["truth"].clip(0.5).between(records["accuracy_low"], records["accuracy_high"])
)
bands = run.tables["bands"].join(recipes, on="recipe")
groups = bands.groupby(["title", "band"], sort=False)[["predicted", "measured"]].mean()
figure, grid = panels(2, height=3.2)
for axes, (held_out, own) in zip(grid, records.groupby("held_out"), strict=True):
    dots = {"color": GREY, "ms": 2, "alpha": 0.4, "mew": 0, "rasterized": True}
    axes.plot(own["attack_accuracy"], own["truth"], "o", label="One text", **dots)
    shown = groups.loc[own["title"].unique()]
    axes.plot(shown["predicted"], shown["measured"], "o", color=BLUE, ms=4, label="Risk group")
    axes.plot([0.5, 1], [0.5, 1], "--", color=BLACK, lw=0.8)
    axes.set(title="Held out" if held_out else "Development")
    axes.set(xlabel="Predicted from two refits", ylabel="Measured by LiRA")
shared_legend(figure)
show_figure(
    figure,
    "calibration",
    f"Predicted and measured attack accuracy, for single texts and for the means of each recipe's five risk groups. With {run.manifest['shadows']} shadow models, one text's measurement has a standard error of up to {0.5 / run.manifest['shadows'] ** 0.5:.2f}.",
    "Two scatter plots along the diagonal. Single texts scatter widely, and the means of groups lie nearer to the diagonal.",
)


def largest(errors):
    return errors.groupby("title", sort=False).agg(lambda own: max(own, key=abs))


worst = largest(groups["predicted"] - groups["measured"])
single = largest((bands["predicted"] - bands["measured"]).set_axis(bands["title"]))
by_recipe = records.groupby("title", sort=False)
by_model = records.groupby(["title", "target"], sort=False)[["truth", "attack_accuracy"]]
ranks = by_model.apply(lambda own: spearman(*own.to_numpy().T)).groupby("title", sort=False).mean()
table = {
    "Mean accuracy": truth.map("{:.2f}".format),
    "Largest error": worst.map("{:+.2f}".format),
    "For one model": single.map("{:+.2f}".format),
    "Inside the interval": by_recipe["inside"].mean().map("{:.0%}".format),
    "Spearman's ρ": ranks.map("{:.2f}".format),
}
show_table(
    pd.DataFrame(table).rename_axis("Fine-tuning"),
    "errors",
    "LiRA's mean accuracy, and the audit's errors. An error is the predicted minus the measured mean of a risk group. “Largest error” is taken after averaging over the audited models, and “For one model” before averaging. "
    "The last two columns are about single texts, and the noise of the ground truth lowers both.",
)
is_held_out = recipes.set_index("title")["held_out"]
near = (worst.abs() <= TOLERANCE).groupby(is_held_out).agg(["sum", "size"])
say(
    f"For small fine-tuned language models, two refits predict the mean of every risk group within {TOLERANCE} in {near['sum'][False]} of {near['size'][False]} development recipes and "
    f"{near['sum'][True]} of {near['size'][True]} held-out recipes. The errors range from {(groups['predicted'] - groups['measured']).min():+.2f} to {(groups['predicted'] - groups['measured']).max():+.2f}, where a negative error is an underestimate.",
    "language-headline",
)

# %% [markdown]
# ## The gate
#
# Where a fine-tuning leaks much, the attack from one model shows only part of it. The table compares the accuracy of that attack with LiRA's.


# %%
def outcomes(own):
    return ", ".join(f"{count} {name}" for name, count in own.value_counts().items())


evidence = dict(list(gates.set_index("title").groupby("evidence")))
default = evidence["default"]
table = {
    "LiRA, mean": truth.map("{:.2f}".format),
    "LiRA, worst": default["worst"].map("{:.2f}".format),
    "One model": evidence["one model"]["mean"].groupby("title").mean().map("{:.2f}".format),
    "Gate, one model": evidence["one model"]["outcome"].groupby("title").agg(outcomes),
    "Gate, default": default["outcome"] + default["refits"].map(" ({})".format),
}
show_table(
    pd.DataFrame(table).loc[truth.index].rename_axis("Fine-tuning"),
    "gates",
    "Attack accuracies, and the gate's outcomes. The default audit, with `train=`, was run on one model of each recipe, and its number of refits is in brackets. "
    "It stops before it would take ten minutes, and these runs shared their processor cores, so the undecided ones stopped early. "
    "LiRA's accuracy on the worst text is the largest of many noisy measurements, so it tends to be too high.",
)
exposed = gates[gates["worst"] > ABOVE + 0.1]
checked = gates[gates["evidence"] == "two refits"]
say(
    f"Of the {len(exposed)} audits of models with a text above {ABOVE + 0.1:.2f}, the gate passed {(exposed['outcome'] == 'pass').sum() or 'none'}. "
    f"The check that the refits follow the model's recipe raised a false alarm in {checked['alarm'].sum() or 'none'} of {len(checked)} audits with two refits."
)

# %% [markdown]
# `mia benchmark language` measures this chapter's figures again, in about two hours on one core. It needs the `benchmark` and `families` extras, and downloads two models.
