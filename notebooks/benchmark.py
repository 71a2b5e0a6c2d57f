# %% [markdown]
# # A live run, from training to figures
#
# A **setting** is a pool of records and a recipe for training on it. This page is the paper's whole experiment in one small
# setting of ours, and it ran when the book was built. For a regression, try `-p setting diabetes`.
#
# 1. Train **shadow models**, each on its own random half of the pool. Attack each with the others,
#    and count every record's success rate. That is the ground truth, and it is the costly part.
# 2. Train a few **target models** in the same way. Each stands for the one model that you have. Score its
#    members from that model alone.
# 3. Ask how many of the truly most exposed members each score puts near its top.

# %% tags=["parameters", "show"]
setting: str = "digits"  # a built-in setting, a .toml file, or a table
scale: str = "reduced"  # reduced or paper
pool: int | None = None  # records, in place of the setting's
shadows: int | None = None  # shadow models, in place of the setting's
targets: int | None = None  # target models, in place of the setting's
seed: int = 0  # decides every split and initialisation
device: str = "auto"  # auto, cpu, cuda or cuda:N
attack: str = "lira"  # or lira-signed, lira-pooled, lira-offline, rmia, rmia-offline, shokri
ridge: float | str | None = None  # λ for the paper's scores, or auto
recipe: dict = {}  # fields to change, such as `-p recipe '{"epochs": 60}'`
target_column: str | None = None  # the column to predict, if the setting is a table
save: bool = True  # whether to keep the run's tables in runs/

# %%
from mia.benchmark.runs import destination

folder = destination("runs", record=False) if save else None  # refused now, not after training

# %% tags=["show"]
from mia.benchmark import run_benchmark

run = run_benchmark(
    setting,
    scale=scale,
    pool=pool,
    shadows=shadows,
    targets=targets,
    seed=seed,
    device=device,
    attacks=[attack],
    ridge=ridge,
    recipe=recipe,
    target_column=target_column,
)

# %%
import pandas as pd

from mia.benchmark.headline import mean_and_spread, recall_noise, recalls
from mia_book.analysis.summaries import correlation_noise, correlations, labelled, size_of
from mia_book.drawing.display import escaped, say, show_figure, show_table
from mia_book.drawing.results import recall_curves, scatter_by_success
from mia_book.drawing.style import ATTACKS, BLUE, GREY, NAMES, panels

if save:
    run.save(folder)
fit, rates, roc = run.manifest["fit"], run.tables["asr"][attack], run.tables["roc"]
say(
    f"**{escaped(labelled(run))}** has {size_of(run)}. The targets' {fit['measure']} is "
    f"{fit['train']:.3f} on their members and {fit['held_out']:.3f} on the other records. "
    f"{ATTACKS[attack]} is right {rates.mean():.1%} of the time on average, and {rates.max():.0%} on "
    f"the most exposed record. "
    + " ".join(escaped(d) for d in run.manifest["departures"] if not d.startswith("Our own"))
)

# %% [markdown]
# ## The ground truth

# %%
figure, (left, right) = panels(2, height=2.7)
left.hist(rates, min(33, rates.nunique()), color=GREY)
left.set(xlabel="Attack success rate", ylabel="Records")
right.loglog(roc["fpr"], roc[attack], color=BLUE, label=ATTACKS[attack])
right.plot([1e-4, 1], [1e-4, 1], "--", color=GREY, lw=1, label="Chance")
right.set(xlabel="False-positive rate", ylabel="True-positive rate", xlim=(1e-4, 1), ylim=(1e-4, 1))
right.legend()
show_figure(
    figure,
    "truth",
    "First panel: each record's success rate. The right tail is what the scores must find. Second panel: the attack "
    "over all records, which leaks as far as it rises above the dashed line.",
    "A histogram of success rates, and a ROC curve on log-log axes.",
)

# %% [markdown]
# ## The scores against it
#
# **Top-k recall** is the share of the truly most exposed $k$ percent that a score also ranks in its
# own top $k$ percent. The tables are kinder, and look for the top 1% within a score's top 5%. The row "Other shadows" ranks
# the records by a second, independent ground truth. Where it is low, [the truth is noisy](ground_truth.ipynb),
# and every recall understates its score.
#
# The paper's baselines are a record's **loss**, the **norm of its gradient**, here in the last layer's weights, and the **entropy** of
# its predicted classes. [LT-IQR](attack_accuracy.ipynb#does-it-rank-better) is a rival, and [attack accuracy](attack_accuracy.ipynb) is our own score.

# %%
found, ranks = recalls(run, attack), correlations(run, attack)
rows = {
    f"{NAMES[score]} (halves)" if score == "other_half" else NAMES[score]: [
        mean_and_spread(found[score], recall_noise(run)),
        mean_and_spread(ranks[score], correlation_noise(run)),
    ]
    for score in found
    if score in NAMES
}
table = pd.DataFrame.from_dict(rows, "index", columns=["Recall", "Spearman's ρ"])
show_table(
    table.rename_axis("Score"),
    "live-recall",
    "Recall of the attack's top 1% within each score's top 5%, where chance is 0.05, and the rank "
    "correlation over all members, as the mean over targets ± [one standard deviation](ground_truth.ipynb#what-an-error-includes). A score earns its place by beating the loss.",
)
if (own := found["attack_accuracy"].mean()) < found["loss"].mean():
    say(
        f"Our attack accuracy finds {own:.2f} here, which is less than the loss. It does worst on "
        "[networks that fit every record](embeddings.ipynb#where-one-model-cannot-tell)."
    )
show_figure(
    recall_curves({setting: run}, attack, ["loss", "gradient_norm", "influence", "newton"]),
    "curves",
    "Top-k recall, averaged over targets. The band is one standard deviation of Newton's, and the circles are its first target. Higher is better.",
    "Curves of recall against k on log-log axes, one for each score, with the diagonal of chance.",
)
figure, (axes,) = panels(height=3.4)
scatter_by_success(axes, run, attack)
show_figure(
    figure,
    "scatter",
    "One target's members. At a given loss, influence still varies, by the leverage. Bright points are the exposed ones.",
    "A scatter plot of influence against loss, coloured by the attack's success rate.",
)
