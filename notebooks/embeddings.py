# %% [markdown]
# # Ranking a network's records
#
# In a fully trained network, the earlier layers also memorise records, and one model does not show how much. So an audit of one network gives *ranked* evidence: an order of the records, and no
# {term}`attack accuracy` for any of them. To get numbers, pass `train=`, so that the audit can [measure them](refits.ipynb). The order then serves as the measurement's prior.
#
# The order starts from [the last layer's distance](attack_accuracy.ipynb#derivation). This chapter adds what the embedding tables leak.

# %% tags=["parameters"]
count: int = 6  # how many of the most and of the least exposed sentences to show, given the data
results: str | None = None  # a folder of your own runs, used in place of the recorded ones

# %%
from contextlib import suppress

import numpy as np
import pandas as pd

import mia
from mia.auditing.results.words import REASONS
from mia.benchmark import load_run
from mia.benchmark.headline import mean_and_spread, recall_noise, recalls
from mia.training.download import DataUnavailableError
from mia.training.ensemble import Ensemble
from mia.training.recipe import Recipe
from mia.training.store import default_store
from mia_book.analysis.summaries import size_of
from mia_book.drawing.display import say, show_table
from mia_book.drawing.results import by_setting, summarised
from mia_book.galleries import pool_of

NETWORKS = ("sst2-bert-tiny", "sst2-words", "sst2-word-cnn")
runs = {name: load_run(name, results=results) for name in NETWORKS}
runs["sst2-word-cnn"].manifest["title"] += " (held out)"

# %% [markdown]
# ## Why the last layer misses it
#
# A record has a high {term}`leverage` if its features are unusual. But a network learns its own features. If a
# word occurs in only one training sentence, training moves that word's vector until the sentence is classified
# well. At the last layer, the sentence then looks like any easy sentence, with a small loss and ordinary features.
#
# An embedding table is also a linear layer. Its input has one column for each token, which marks the records that contain the token. A record
# that is alone in using a column has leverage 1. So the paper's idea applies to this layer too.
#
# ## Derivation
#
# As for the last layer, we estimate how far a record shifts its own {term}`signal`, and divide that shift by the signal's standard deviation.
# Let $a_{it}$ be the gradient of record $i$'s signal with respect to the vector of token $t$, and let $c_t$ be the number of training records
# that contain the token. Let $u_i$ be the record's prediction error: the probability that the model gives to the wrong classes,
# or in regression the absolute residual.
#
# **The shift.** Only the records that contain a token add curvature to the loss in that token's vector. So we approximate the curvature by $c_t b$ in every
# direction, with one constant $b$ for the whole table. A Newton step that removes record $i$ moves the token's vector by
# $u_i\,a_{it}/(c_t b)$. The record's own signal then shifts by
#
# $$
# \delta_i = \frac{u_i}{b}\sum_t \frac{\|a_{it}\|^2}{c_t} .
# $$
#
# **The standard deviation.** Each of the other $c_t - 1$ records with the token may or may not be in the training set, and moves the vector by a similar
# amount. Training itself is also random, which adds a variance $\nu$ that does not fall with $c_t$. The variance of the signal is therefore
#
# $$
# s_i^2 \propto \frac{1}{b^2}\sum_t \|a_{it}\|^2\left(\frac{c_t - 1}{c_t^2} + \nu\right).
# $$
#
# The record's *distance* for this table is $d_i^{\text{table}} = \delta_i/s_i$, in which the unknown $b$ cancels. We chose $\nu$, and a factor for the table's distance, on {term}`development data`, and make two empirical corrections.
# A memorised record had a larger error during training than it has at the end, so we replace $u_i$ by the geometric mean of $u_i$ and the average error of all records.
# And because the signal is not linear in the vectors, we multiply $s_i^2$ by $1 + A_i/\bar A$, where $A_i = \sum_t\|a_{it}\|^2$ and $\bar A$ is its mean over records.
#
# **Combining the layers.** Let $d_i$ be [the distance for the last layer](attack_accuracy.ipynb#derivation). The combined distance is
# $\sqrt{d_i^2 + \sum (d_i^{\text{table}})^2}$, where the sum runs over all embedding tables. By the Cauchy–Schwarz inequality, this is the largest distance that the layers can give when their shifts and their variances add up.
#
# The computation takes one backward pass, and stores three numbers for each token of each record. It applies equally to embeddings of categories in tabular data.

# %%
run, data = runs["sst2-words"], None
with suppress(DataUnavailableError):  # the examples are shown only where the sentences are at hand
    data = pool_of(run)
if data is not None:
    ensemble = Ensemble(
        data, Recipe.from_mapping(run.manifest["recipe"]), default_store(), device="cpu"
    )
    own, tokens, labels = ensemble.members("target", 1)[0], ensemble.data.inputs, data.targets
    rows = np.flatnonzero(own)
    model = ensemble.trainer(rows, 0)
    result = mia.audit(model, tokens[own], labels[own], ids=rows)
    ends = result.top(len(rows)).iloc[[*range(count), *range(-count, 0)]]
    examples = {
        "Sentence": [
            f"{text[:90]}…" if len(text) > 90 else text for text in data.inputs[ends.index]
        ],
        "Reason given": ends["reason"].replace(REASONS),
        "Distance": ends["separation"].map("{:.2f}".format),
        "Measured accuracy": run.tables["asr"]["lira"][ends.index].map("{:.2f}".format).to_numpy(),
    }
    say("The table shows which sentences this method singles out in a small text model.")
    show_table(
        pd.DataFrame(examples).reset_index(drop=True),
        "examples",
        f"The sentences with the highest and the lowest distance, for word vectors trained from scratch ({size_of(run)}). Those with the highest "
        "are short, and contain a word that is rare in the training set. The phrases are from Socher et al. (2013).",
    )

# %% [markdown]
# ## Does the ranking improve?


# %%
def order(run):
    table, noise = recalls(run), recall_noise(run)
    table = table.rename(columns={"accuracy_no_holdout": "separation"})
    names = {"newton": "Newton", "attack_accuracy": "Last layer", "separation": "With embeddings"}
    cells = {title: mean_and_spread(table[s], noise) for s, title in names.items()}
    return cells | summarised(table, (), noise)


show_table(
    by_setting(runs, order),
    "order",
    "Recall of LiRA's top 1% within each score's top 5%, as a mean ± standard deviation. The last column is the recall of LiRA itself with a separate set of shadow models. "
    "In cells marked “halves”, one half of the shadow models is compared with the other half. The recorded runs blend the layers' accuracies where an audit adds their squared distances, so an audit's order differs slightly.",
)
held_out = order(runs["sst2-word-cnn"])
say(
    f"The gain from the embeddings did not carry over to the held-out text model. There the recall is {held_out['With embeddings']}, and a random ranking has 0.05.",
    "held-out-text",
)

# %% [markdown]
# ## What a holdout adds
#
# With a {term}`holdout`, the audit also runs a real attack: one threshold on the signal, for all records. That attack's accuracy $a$ is a mean over the records, and no record's accuracy exceeds 1. So if $a$ is above a
# limit $a_0$, at least the share $(a - a_0)/(1 - a_0)$ of the records have an attack accuracy above that limit. The {term}`gate` uses this to fail a model, with a lower confidence bound in place of $a$.
# LiRA has a threshold for each record and usually does far better, so a weak attack proves nothing, and ranked evidence never passes the gate.
