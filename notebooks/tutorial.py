# %% [markdown]
# # Audit your own model
#
# We train a small network on handwritten digits, in plain PyTorch, and ask which of its training
# images it gives away. Nothing in the training knows about `mia`.

# %% tags=["parameters"]
width: int = 64  # hidden units
epochs: int = 60  # passes over the training set
seed: int = 0  # of the split and the training

# %% tags=["show"]
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split

torch.manual_seed(seed)
digits = load_digits()
images = torch.tensor(digits.images / 16, dtype=torch.float32)
train, test = random_split(TensorDataset(images, torch.tensor(digits.target)), [0.5, 0.5])
loader = DataLoader(train, batch_size=64, shuffle=True, drop_last=True)

model = nn.Sequential(nn.Flatten(), nn.Linear(64, width), nn.ReLU(), nn.Linear(width, 10))
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
for _ in range(epochs):
    for inputs, labels in loader:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs), labels).backward()
        optimizer.step()

# %% [markdown]
# ## One call
#
# Pass the model and its training data. The loader may shuffle and drop its last batch: every record
# is scored once, and rows come back in the data set's order. `holdout` takes records that the model never saw. It is optional, but without it
# the numbers for a fully trained network are too low.

# %% tags=["show"]
import mia

result = mia.audit(model, loader, holdout=test)

# %% tags=["show", "screen-only"]
result

# %% [markdown]
# `result.table` is a data frame with one row for each record. `attack_accuracy` is how often an
# attacker would guess that record's membership right, from 0.5 (a coin toss) to 1. `reason` says
# whether the record is unusual (it has high leverage), badly fitted (the model gets it wrong), or both.

# %% tags=["show"]
print(result.top(5)[["attack_accuracy", "true_positive_rate", "reason", "label"]].round(2))

# %% [markdown]
# ## The most and the least exposed

# %%
from mia_book.display import show_figure
from mia_book.style import panels

ranked = result.top(len(train))
figure, grid = panels(20, 10, 1.15)
for axes, record in zip(grid, [*ranked.index[:10], *ranked.index[-10:]], strict=True):
    axes.imshow(train[record][0], cmap="gray_r")
    axes.set(
        xticks=[],
        yticks=[],
        frame_on=False,
        xlabel=f"{ranked['label'][record]}: {ranked['attack_accuracy'][record]:.0%}",
    )
grid[0].set_ylabel("Most")
grid[10].set_ylabel("Least")
show_figure(
    figure,
    "digits",
    "The ten most and the ten least exposed training images, each with its label and predicted attack "
    "accuracy. The exposed ones are hard to read. The safe ones look like many others.",
    "Two rows of ten small handwritten digits. The upper ones are irregular and the lower ones typical.",
)

# %% [markdown]
# ## A report for someone else
#
# `result.save("report.html")` writes one self-contained page, for a reader who has not met any of
# this. It names records by id only. Add `show_records=True` to include their pictures or text, and
# then guard the page as you do the data. A name ending in `.csv`, `.parquet` or `.json` saves the table.
#
# Two cautions. A low score is no guarantee, and `mia.verify` runs a real attack. And removing the exposed
# records [exposes others](uses.ipynb), so audit again after every change.
#
# [The next page](../book/auditing.md) covers other models, other kinds of data, and the command line.
