# %% [markdown]
# # Audit your own model
#
# A hospital has trained a classifier of tumours, and wants to release it. We do the whole job: audit it, read the
# result, verify that, mend the model, and put a gate in front of the next release. The code runs as shown, and saves
# its files in the current folder.

# %% tags=["parameters", "show"]
width: int = 64  # hidden units
epochs: int = 60  # passes over the training set
seed: int = 0  # of the split and the training

# %% [markdown]
# The model is a small network in plain PyTorch. We write its training as a function of some rows and a seed, so
# that `mia` can train more like it.

# %% tags=["show"]
import numpy as np
import torch
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split
from torch import nn

inputs, labels = load_breast_cancer(return_X_y=True)
inputs = torch.tensor((inputs - inputs.mean(0)) / inputs.std(0), dtype=torch.float32)
X, X_test, y, y_test = train_test_split(
    inputs, torch.tensor(labels), test_size=0.4, random_state=seed
)


def train(rows, seed, decay=0.0):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(30, width), nn.ReLU(), nn.Linear(width, 2))
    optimizer = torch.optim.Adam(model.parameters(), 0.01, weight_decay=decay)
    for _ in range(epochs):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(X[rows]), y[rows]).backward()
        optimizer.step()
    return model


everyone = np.arange(len(y))
model = train(everyone, seed)

# %% [markdown]
# ## Audit
#
# Pass the model and all of its training records. A network also needs `train`, or records that it never saw as
# `holdout`, or its numbers are too low. A scikit-learn model needs neither. If a patient had several rows, we would add
# [`person=`](people.ipynb).

# %% tags=["show"]
import mia

result = mia.audit(model, X, y, train=train, holdout=(X_test, y_test))
print(result)

# %% [markdown]
# ## Read
#
# `attack_accuracy` is how often an attacker would guess a record's membership right, from 0.5 (a coin toss) to 1.
# Only the top of the order means much: records near 0.5 are all but tied, and an attack would rank them otherwise.
# A line that begins with `!` is a caveat: read those first. `result.table` has a row for each record.
#
# ## Verify
#
# The audit is an estimate. `mia.verify` trains 64 more models and attacks them, to see how far such estimates hold for your recipe.
# Each has half of the records, so the numbers below are for those models, and not for yours.

# %% tags=["show"]
verified = mia.verify(model, X, y, train=train, holdout=(X_test, y_test))
for band in verified.info["verification"]["bands"]:
    print("{band:>8}: predicted {predicted:.2f}, measured {measured:.2f}".format(**band))

# %% [markdown]
# ## Mend
#
# A simpler model remembers less. We add weight decay, and compare. `quality` is the AUC on the held-out records, and
# `confirmed` says whether the attack agreed with the audits in every band.

# %% tags=["show"]
from functools import partial

train_simpler = partial(train, decay=0.1)
mended = mia.verify(
    train_simpler(everyone, seed), X, y, train=train_simpler, holdout=(X_test, y_test)
)
compared = mia.compare({"first": verified, "mended": mended})
compared.save("comparison.html")
print(compared.table[["exposed", "highest", "quality", "confirmed"]].round(3))

# %% [markdown]
# [The chapter on fixes](mending.ipynb) prices other remedies.
#
# ## Gate
#
# A policy says how many records may be above which accuracy. An audit that may be too low does not pass.

# %% tags=["show"]
for audit in (verified, mended):
    print(audit.check(above=0.75, allow=0))

# %% [markdown]
# Where the attack beat the audit, the decision is yours. Here we accept the caveat only if the highest risk stays under the limit
# with the attack's excess added, and the report says that we did. The excess is a mean over a band, and one record can be further off. So
# if a real release passes narrowly, mend further.

# %% tags=["show"]
excess = max(band["measured"] - band["predicted"] for band in mended.info["verification"]["bands"])
highest = float(mended.table["attack_accuracy"].max() + excess)
print(f"With the excess, the highest risk is {highest:.3f}")
verdict = mended.check(above=0.75, allow=0, accept_too_low=highest < 0.75)
print(verdict.passed)
mended.save("report.html", verdict=verdict)
mended.save("audit.json")

# %% tags=["screen-only"]
from mia_book.drawing.display import offer

offer("report.html", "The report that this page wrote")

# %% [markdown]
# The report is one page for a committee, and names records by id only. The saved audit is what
# [`mia check` reads in CI](../book/deciding.md). [The next page](../book/auditing.md) covers other models and data.
