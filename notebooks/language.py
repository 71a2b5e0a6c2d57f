# %% [markdown]
# # Fine-tuned language models
#
# A language model that is fine-tuned on private texts makes those texts more probable. An attacker can use that change to tell which texts were in the training set. The paper's scores do not apply here, since
# the model makes a prediction for every token of a text, and fine-tuning changes much more than the {term}`last layer`. So `mia.audit` offers two other audits of a causal language model.
#
# - With the base model and a {term}`holdout`, it runs a real attack. That needs no training, and gives a lower bound on the risk.
# - With a training function, it trains {term}`refits <refit>`, and [measures](refits.ipynb) each text's {term}`attack accuracy` as for any other model. [The study of audits](gate.ipynb) includes such models.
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

from mia.benchmark import load_run
from mia_book.drawing.display import say, show_figure, show_table
from mia_book.drawing.style import BLUE, ORANGE, panels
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
# The held-out texts show how non-members score, which gives each attack's {term}`AUC` and {term}`true-positive rates <true-positive rate>`. As [for any ranked audit](embeddings.ipynb#what-a-holdout-adds), a strong attack can fail the {term}`gate`, and a weak one proves nothing.

# %%
attacks = run.tables["attacks"]
attacks["title"] += ", " + attacks["data"]
recipes = attacks.drop_duplicates("title")
say(f"""
We test the attacks on {len(recipes)} fine-tunings, named below by what was trained, the learning rate × the epochs, and the data. The model is Pythia-14m unless we name another. "Last norm" trains only the final layer normalisation.
**The scale is small:** each model has {recipes["records"].min()} to {recipes["records"].max()} texts of at most {LONGEST} tokens. In {recipes["trimmed"].sum()} of the recipes, we saved time by cutting the vocabulary to the tokens that occur in the {{term}}`pool`.
Each result is a mean over {run.manifest["targets"]} models.
""")
means = attacks.groupby(["title", "attack"], sort=False)[["auc", "tpr"]].mean()
cells = means["auc"].map("{:.2f}".format) + means["tpr"].map(" ({:.0%})".format)
names = {"the gain over the base model": "Gain", "the loss": "Loss"}
show_table(
    cells.unstack(sort=False).rename(columns=names).rename_axis("Fine-tuning"),
    "attacks",
    "Each attack's AUC, and in brackets its true-positive rate at a false-positive rate of 1%. The two baselines need no base model: the text's loss, and "
    f"Min-K%, the mean log-probability of its least likely {LOWEST_SHARE:.0%} of tokens.",
)

# %% [markdown]
# `mia benchmark language` measures this chapter's figures again, in minutes on one core. It needs the `benchmark` and `families` extras, and downloads two models.
