# %% [markdown]
# # Fine-tuned language models
#
# Fine-tuning makes its texts more probable, and an attacker can use that to tell which texts were in the training set. A text's {term}`signal` is the mean log-probability of the tokens that training scored.
# From one model, an audit orders the texts. With a {term}`holdout` it also runs real attacks, and with `train=` it [measures](refits.ipynb) each text's {term}`attack accuracy`.
# [The manual](../book/auditing.md#language-models) lists the forms that the data can take, chats among them.

# %% tags=["parameters"]
download: bool = False  # whether to fetch Pythia-14m and SST-2, and run the example here
results: str = None  # a folder of your own runs, used in place of the recorded ones

# %%
from importlib.resources import files

import pandas as pd

from mia.benchmark import load_run
from mia_audit.facts import ABOVE
from mia_book.drawing.display import say, show_table
from mia_book.studies.language_accuracy import example
from mia_book.studies.language_cases import LONGEST, PLANTED_EVERY
from mia_book.studies.language_secrets import PASSING

run = load_run("language", results=results)
code = files("mia_book.studies").joinpath("language_example.py").read_text(encoding="utf-8")
printed = example() if download else run.manifest["example"]
say(
    f"```python\n{code}```\n\nOn phrases from the film reviews of SST-2, it prints:\n\n```text\n{printed}\n```"
)

# %% [markdown]
# ## Finding a secret
#
# A secret is a few tokens, so a mean over the text hides it. We order the texts as we [order any network's records](embeddings.ipynb), by error times rarity.
# A token's *surprise* is minus its log-probability, averaged over the base model and the fine-tuned one. We divide it by the number of texts that have the same pair of tokens, so that a shared template counts for little.
# A text's score is the largest sum over six tokens in a row, and a report with `show_records=True` marks the rare ones among those six. We chose this among about thirty variants on the development recipes.
# As LiRA's signal, the most surprising span did no better than the mean, so the measurement keeps the mean.

# %%
secrets, audits = run.tables["secrets"], run.tables["audits"]
for table in (secrets, audits):
    table["title"] += table["held_out"].map({False: "", True: " (held out)"})
exposed = secrets[secrets["exposed"]]


def found(rows, column):
    return (rows[column] <= 0.1).groupby(rows["title"]).sum()


alone, full = exposed.query("refits == 0"), audits[audits["refits"] == PASSING].set_index("title")
counts = pd.DataFrame({
    "Exposed secrets": alone.groupby("title").size(),
    "From one model": found(alone, "place"),
        "By LiRA itself": found(alone, "true_place"),
}).reindex(full.index).fillna(0).astype(int)  # fmt: skip
with_halves = found(exposed.query("refits == 2"), "place").astype("Int64")
show_table(
    counts.assign(
        **{
            "With two halves": with_halves,
            "Intervals that hold": full["covered"].map("{:.0%}".format)
            + full["covered_with_noise"].map(" ({:.0%})".format),
            "Worst text": full["worst"].map("{:.2f}".format),
            "Gate": full["outcome"],
        }
    ).rename_axis("Fine-tuning"),
    "secrets",
    f"How many exposed secrets each order puts in its top 10%, summed over four models that share a pool. One text in {PLANTED_EVERY} ends in a made-up PIN, key or name. A secret is exposed if LiRA on its own tokens is right more often than {ABOVE}. "
    "[Two halves](embeddings.ipynb#one-more-training) cost one more training, and a dash means that they were not run or had nothing to find. "
    f"The last three columns are for one audit with {PASSING} refits, the fewest that can pass, against LiRA with {audits['shadows'].min()} to {audits['shadows'].max()} shadow models. "
    "The share in brackets allows for LiRA's own noise. "
    f"A name gives what was trained, the learning rate × the epochs, and the data. “Notes” follow a template. The model is Pythia-14m unless named. **The scale is small:** {audits['records'].min()} to {audits['records'].max()} texts of about {LONGEST} tokens at most, "
    "with the vocabulary cut to the pool's tokens.",
)
notes = counts.index.str.contains("Notes")
templated, natural = counts[notes].sum(), counts[~notes].sum()
say(
    f"Among templated notes, one model puts {templated['From one model']} of {templated['Exposed secrets']} exposed secrets in its top 10%. "
    f"Among natural sentences it puts {natural['From one model']} of {natural['Exposed secrets']} there. Most such sentences are unique, and about as exposed as a secret: LiRA's own top 10% holds {natural['By LiRA itself']} of those secrets. "
    "So an audit is no search for secrets in free text.",
    "secrets-headline",
)

# %% [markdown]
# ## Attacks from one model
#
# A token's *gain* is its log-probability under the fine-tuned model minus that under the base model. An audit attacks with each text's mean gain, with its plain loss, and with
# [EZ-MIA](https://arxiv.org/abs/2601.12104). That takes the tokens which are not the model's likeliest choice, and divides the sum of their gains by the sum of their losses.
# **We differ from its authors' code** for a text with no falling token. Theirs scores it 0, and we rank it first: many short members are such texts, and a 0 would call them safe.
# As for [any ranked audit](embeddings.ipynb#what-a-holdout-adds), a strong attack can fail the {term}`gate`, and a weak one proves nothing.

# %%
attacks = run.tables["attacks"]
attacks["title"] += ", " + attacks["data"]
means = attacks.groupby(["title", "attack"], sort=False)[["auc", "tpr"]].mean()
cells = means["auc"].map("{:.2f}".format) + means["tpr"].map(" ({:.0%})".format)
names = {"the gain over the base model": "Gain", "a low loss": "Loss"}
show_table(
    cells.unstack(sort=False).rename(columns=names).rename_axis("Fine-tuning"),
    "attacks",
    f"Each attack's AUC, and its true-positive rate at a false-positive rate of 1%, as means over {run.manifest['targets']} models of {attacks['records'].min()} to {attacks['records'].max()} texts. "
    "Min-K% is a baseline that needs no base model. `mia benchmark language` records this chapter's runs.",
)
