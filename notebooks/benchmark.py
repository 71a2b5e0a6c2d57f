# %% [markdown]
# # A live run, from training to figures
#
# This chapter runs the paper's whole experiment on one small {term}`setting` that we added. Its results were computed when the book was built.
# By default the setting is a classifier of handwritten digits. For a regression, rerun the chapter with `-p setting diabetes`.
#
# The experiment has three steps.
#
# 1. **Measure which records are exposed.** Train many {term}`shadow models <shadow model>`, each on its own random half of a {term}`pool` of records.
#    Attack each shadow model with an attack that is fitted on the others, by default {term}`LiRA`. A record's {term}`success rate <attack accuracy>` is the share of
#    models for which the attack guesses its membership correctly. These rates are the {term}`ground truth`, and measuring them is the expensive step.
# 2. **Score the records from one model.** Train a few {term}`target models <target model>` in the same way. Each plays the role of the single model that you would have
#    in practice. Compute the paper's two scores, {term}`influence` and the {term}`Newton score`, for its {term}`members <member>`.
# 3. **Compare.** Count how many of the most exposed members each score ranks near its top.

# %% tags=["parameters", "show"]
setting: str = "digits"  # a built-in setting's name, a .toml file, or a data table
scale: str = "reduced"  # the size of the run: reduced or paper
pool: int | None = None  # overrides the number of records
shadows: int | None = None  # overrides the number of shadow models
targets: int | None = None  # overrides the number of target models
seed: int = 0  # the random seed for every split and initialisation
device: str = "auto"  # where to train: auto, cpu, cuda or cuda:N
attack: str = "lira"  # lira, lira-signed, lira-pooled, lira-offline, rmia, rmia-offline or shokri
ridge: float | str | None = None  # the ridge penalty λ in the paper's scores, or auto
recipe: dict = {}  # recipe fields to change, such as `-p recipe '{"epochs": 60}'`
target_column: str | None = None  # the column to predict, if the setting is a table
save: bool = True  # whether to save the run's tables in runs/

# %%
from mia.benchmark.runs import destination

folder = destination("runs", record=False) if save else None  # fails early if it is not writable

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
changes = [escaped(d).rstrip(".") for d in run.manifest["departures"] if "Our own" not in d]
say(
    f"**{escaped(labelled(run))}** has {size_of(run)}. The median target model's {fit['measure']} is "
    f"{fit['train']:.3f} on its members and {fit['held_out']:.3f} on held-out records. "
    f"The attack ({ATTACKS[attack]}) guesses membership correctly {rates.mean():.1%} of the time on average, and {rates.max():.0%} of the time for "
    f"the most exposed record. "
    + (
        f"This run departs from the standard setting as follows: {'; '.join(changes)}."
        if changes
        else ""
    )
)

# %% [markdown]
# ## The ground truth

# %%
figure, (left, right) = panels(2, height=2.7)
left.hist(rates, min(33, rates.nunique()), color=GREY)
left.set(xlabel="Attack success rate", ylabel="Number of records")
right.loglog(roc["fpr"], roc[attack], color=BLUE, label=ATTACKS[attack])
right.plot([1e-4, 1], [1e-4, 1], "--", color=GREY, lw=1, label="Chance")
right.set(xlabel="False-positive rate", ylabel="True-positive rate", xlim=(1e-4, 1), ylim=(1e-4, 1))
right.legend()
show_figure(
    figure,
    "truth",
    "First panel: the distribution of the records' success rates. The scores should find the records in the right tail. Second panel: the attack's "
    "ROC curve over all records. The further the curve lies above the dashed line of random guessing, the more the model leaks.",
    "A histogram of success rates, and a ROC curve on log-log axes.",
)

# %% [markdown]
# ## The scores against the ground truth
#
# {term}`Recall <recall>` is the share of the most exposed 1% of members that a score ranks in its own top 5%. Spearman's rank correlation $\rho$ compares the rankings of all members.
#
# The paper has three {term}`baselines <baseline>`: a record's loss, its {term}`gradient norm`, and the entropy of its predicted class probabilities. [LT-IQR](embeddings.ipynb#cost-and-related-scores) comes from another paper, and
# [attack accuracy](attack_accuracy.ipynb) is this book's own prediction. "Other shadow models" is the attack itself, repeated with other models or on two halves of them. If its recall is low, [the ground truth is noisy](ground_truth.ipynb),
# and the table understates every score.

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
    "Recall of the attack's most exposed 1% within each score's top 5%, and the rank correlation over all members. A random score has a recall of 0.05. "
    "Each cell is the mean over target models ± [one standard deviation](ground_truth.ipynb#what-an-error-includes). A score is useful only if it beats the loss.",
)
show_figure(
    recall_curves({setting: run}, attack, ["loss", "gradient_norm", "influence", "newton"]),
    "curves",
    "Top-k recall as the two lists grow longer, averaged over target models. Higher is better. For the Newton score, the shaded area is ± one standard deviation, and the circles show the first target model alone.",
    "Curves of recall against the size of the top on log-log axes, one for each score, with a diagonal line for chance.",
)
figure, (axes,) = panels(height=3.4)
scatter_by_success(axes, run, attack)
show_figure(
    figure,
    "scatter",
    "Each point is a member of one target model, and brighter points are more exposed. Records with the same loss can differ in influence, because they differ in leverage.",
    "A scatter plot of influence against loss, coloured by the attack's success rate.",
)
