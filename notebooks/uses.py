# %% [markdown]
# # Canaries and onions
#
# The paper suggests two uses for its scores, but tests neither: choosing records for a privacy audit, and studying what happens
# when exposed records are removed. We try each in a small experiment. The page shows a recorded run, and runs the experiments again if you change a parameter. In both, we choose records
# with {term}`target models <target model>`, and attack those records with {term}`shadow models <shadow model>` that had no part in the
# choice. Every model is trained on a random half of the {term}`pool`. The score is our
# [predicted](attack_accuracy.ipynb) {term}`attack accuracy`.

# %% tags=["parameters"]
setting: str = "digits"  # a built-in setting or a .toml file
shadows: int = 128  # the number of shadow models for each pool
targets: int = 8  # the number of target models for each pool
canaries: int = 20  # the number of canaries of each kind
removed: float = 0.05  # the share of the pool to remove
seed: int = 0  # the random seed of every split and every random choice
rerun: bool = False  # whether to run the experiments even at the recorded parameters

# %%
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pandas as pd

from mia._devices import resolve_device
from mia.attacks import spearman, success_rate, tpr_at_fpr
from mia.benchmark.headline import mean_and_spread
from mia.benchmark.pools import load_pool
from mia.benchmark.shadows import Shadows
from mia.benchmark.targets import open_target
from mia.training.ensemble import Ensemble
from mia.training.store import default_store
from mia_book.drawing.display import escaped, say, show_figure, show_table
from mia_book.drawing.style import BLACK, BLUE, GREEN, GREY, ORANGE, PINK, panels, shared_legend
from mia_book.recorded import recorded_tables

chosen, pool = load_pool(setting, "reduced", shadows=shadows, targets=targets)
if not (1 <= canaries <= len(pool) // 2 and 1 <= removed * len(pool) <= len(pool) / 2):
    raise ValueError(
        "canaries, and the share removed, must come to at least one record and at most half of the pool."
    )
attack = "lira" if pool.class_names else "lira-signed"
device = resolve_device()
shared = {"setting": setting, "shadows": shadows, "targets": targets, "seed": seed}
label = f"{escaped(chosen.title)} (reduced scale): {len(pool):,} records, {shadows} shadow models, {targets} target models"


def study(records):
    """Train on part of the pool. Return its shadow models, and each target model's predictions."""
    part = replace(pool, inputs=pool.inputs[records], targets=pool.targets[records])
    ensemble, predicted = Ensemble(part, chosen.recipe, default_store(), seed), {}
    for number, trained in enumerate(ensemble.models("target", targets)):
        target = open_target(ensemble, number, trained, device)
        predicted[number] = pd.Series(
            target.exposure()[1]["attack_accuracy"], records[target.records]
        )
    return Shadows(ensemble, "shadow", 0, shadows), pd.DataFrame(predicted).reindex(records)


everyone = np.arange(len(pool))
whole_pool = cache(partial(study, everyone))

# %% [markdown]
# ## Choosing canaries
#
# One kind of privacy audit plants a few **canaries**: records that are put into the training set or left out by a coin toss. The
# auditor then counts how often an attack guesses the toss correctly. A high count proves that the training leaks, while a low count proves
# nothing. A good canary is therefore a record that is easy to attack.
#
# We compare canaries chosen by the score with three {term}`baselines <baseline>`, and attack all of them with {term}`LiRA`.
#
# - **Highest score:** the training records of one target model that have the highest predicted attack accuracy.
# - **Highest loss:** the training records on which that model has the highest loss.
# - **Random:** training records drawn at random.
# - **Mislabelled:** random records that we give a wrong label, which is a common way to make canaries. In a regression, each gets the
#   target of a random record. This changes the pool, so we train a new set of shadow models.
#
# Besides the attack accuracy, we report the {term}`true-positive rate` (TPR) at a false-positive rate (FPR) of 1%.

# %%
rates = np.geomspace(1e-3, 1, 40)
MEASURES = {"Attack accuracy": success_rate, "TPR at 1% FPR": partial(tpr_at_fpr, fpr=0.01)}


def mislabelled():
    """Give random records a wrong label. Return new shadow models, and those records."""
    chance, labels = np.random.default_rng([seed, 1]), pool.targets.copy()
    planted = chance.choice(len(pool), canaries, replace=False)
    if classes := len(pool.class_names):
        labels[planted] = (labels[planted] + chance.integers(1, classes, canaries)) % classes
    else:
        labels[planted] = chance.choice(pool.targets, canaries)
    ensemble = Ensemble(replace(pool, targets=labels), chosen.recipe, default_store(), seed)
    return Shadows(ensemble, "shadow", 0, shadows), [planted]


def summary(measure, guesses):
    """Mean ± standard deviation over the picks, with the noise of resampled shadow models."""

    def values(models):
        return pd.Series(
            [measure(ratio[models], member[models]).mean() for ratio, member in guesses]
        )

    resamples = np.random.default_rng(seed).integers(shadows, size=(50, shadows))
    noise = np.std([values(models).mean() for models in resamples])
    found = values(slice(None))
    if len(found) == 1:
        return f"{found[0]:.2f} ± {noise:.2f}"
    return mean_and_spread(found, lambda _: noise)


def attack_canaries():
    (whole, predicted), generator = whole_pool(), np.random.default_rng(seed)
    # The loss falls as this signal rises, so both give the same order.
    signals = pd.DataFrame(Shadows(whole.ensemble, "target", 0, targets).signal("lira").T)
    own = [column.dropna() for _, column in predicted.items()]
    kinds = {
        "Highest score": (whole, [each.nlargest(canaries).index for each in own]),
        "Highest loss": (
            whole,
            [signals.loc[e.index, e.name].nsmallest(canaries).index for e in own],
        ),
        "Random": (whole, [each.sample(canaries, random_state=generator).index for each in own]),
        "Mislabelled": mislabelled(),
    }
    curves, rows = {}, []
    for name, (models, picks) in kinds.items():
        ratios, _ = models.scores(attack)
        guesses = [(ratios[:, pick], models.members[:, pick]) for pick in picks]
        curves[name] = np.mean([tpr_at_fpr(*each, rates) for each in guesses], axis=0)
        cells = {title: summary(measure, guesses) for title, measure in MEASURES.items()}
        rate = np.mean([tpr_at_fpr(*each, 0.01) for each in guesses])
        rows.append({"Canaries": name, **cells, "rate": rate})
    return {"kinds": pd.DataFrame(rows), "roc": pd.DataFrame(curves)}


tables = recorded_tables("canaries", attack_canaries, rerun, **shared, canaries=canaries)
kinds, curves = tables["kinds"].set_index("Canaries"), tables["roc"]
found = kinds.pop("rate")
show_table(
    kinds,
    "canaries",
    f"LiRA's success on {canaries} canaries of each kind. Higher values mean better canaries. The ± is one standard deviation, over "
    "the target model that chose the canaries and over resampled shadow models. There is only one set of mislabelled canaries, so its ± "
    f"covers only the shadow models. {label}.",
)
say(
    f"At a false-positive rate of 1%, LiRA detects {found['Highest score']:.0%} of the canaries chosen by score, "
    f"{found['Highest loss']:.0%} of those chosen by loss, {found['Random']:.0%} of the random ones and "
    f"{found['Mislabelled']:.0%} of the mislabelled ones. "
    + (
        "So mislabelling makes canaries that are at least as good, and needs no score. "
        if found["Mislabelled"] >= found["Highest score"]
        else "So in this experiment the score finds better canaries than mislabelling makes. "
    )
    + "An auditor who may not alter the data must choose among the real records, where the baseline for the score is the loss.",
    "canaries-headline",
)
figure, (axes,) = panels(height=2.7)
for (name, curve), colour in zip(curves.items(), (GREEN, ORANGE, BLUE, PINK), strict=True):
    axes.loglog(rates, curve, ":" if name == "Highest loss" else "-", color=colour, label=name)
axes.plot(rates, rates, "--", color=GREY, lw=1, label="Chance")
axes.set(xlabel="False-positive rate", ylabel="True-positive rate")
shared_legend(figure)
show_figure(
    figure,
    "canary-curves",
    f"ROC curves of the attack on each kind of canary. A curve that is higher at low false-positive rates gives stronger evidence of leakage. {label}.",
    "Four ROC curves on logarithmic axes, for canaries chosen by score, by loss and at random, and for mislabelled canaries.",
)

# %% [markdown]
# ## The onion effect
#
# It is tempting to remove the most exposed records and to call the rest safe. But a record is often safe only because a few similar
# records teach the model the same thing. Once those are removed, the record becomes exposed itself. Carlini et al. (2022) named this the
# onion effect.
#
# We remove the records with the highest predicted attack accuracy, train all models again, and attack the records that remain. As a
# control, we remove the same number of records at random.

# %%
count = round(removed * len(pool))


def peel():
    whole, predicted = whole_pool()
    risk = predicted.mean(axis=1).fillna(0.5)  # the few records in no target's half stay
    peeled, repredicted = study(kept := np.setdiff1d(everyone, risk.nlargest(count).index))
    others = np.sort(np.random.default_rng([seed, 2]).permutation(everyone)[count:])
    columns = {
        "risk": risk,
        "before": pd.Series(whole.success(attack)),
        "after": pd.Series(peeled.success(attack), kept),
        "control": pd.Series(study(others)[0].success(attack), others),
        "predicted_rise": repredicted.mean(axis=1) - predicted.mean(axis=1),
    }
    return {"measured": pd.DataFrame(columns)}


records = recorded_tables("onion", peel, rerun, **shared, removed=removed)["measured"]
risk, before, after, control = (records[n].dropna() for n in ("risk", "before", "after", "control"))
kept, others = after.index, control.index
depth = risk[kept].rank(ascending=False, method="first") / count
layers = pd.cut(depth, [0, 1, 2, 4, 8, np.inf], labels=["1", "2", "3–4", "5–8", "The rest"])
figure, (axes,) = panels(height=2.9)
for shift, (name, rates_after, colour) in zip(
    (-0.19, 0.19),
    (("Most exposed removed", after, GREEN), ("Random records removed", control, GREY)),
    strict=True,
):
    change = (rates_after - before).reindex(kept).groupby(layers, observed=False)
    heights, errors = 100 * change.mean(), 200 * change.sem()
    axes.bar(np.arange(5) + shift, heights, 0.36, yerr=errors, color=colour, label=name)
axes.axhline(0, color=BLACK, lw=0.6)
axes.set_xticks(range(5), layers.cat.categories)
axes.set(
    xlabel="Layer of the remaining records (1 is the most exposed)",
    ylabel="Rise in attack accuracy\n(percentage points)",
)
shared_legend(figure)
show_figure(
    figure,
    "onion",
    "The change in measured attack accuracy after the removal. We sort the remaining records by predicted attack accuracy, and cut them "
    f"into layers of {count}, the number removed. An onion effect shows as a rise in the first layers that the control lacks. "
    f"Error bars are two standard errors. {label}.",
    "Pairs of bars for five groups of records. The bars are highest for the first layers after the most exposed records were removed.",
)
rises = pd.DataFrame({"predicted": records["predicted_rise"], "measured": after - before}).dropna()
HIGH = 0.8
say(
    f"We count the records with a measured attack accuracy of {HIGH} or more. In the whole pool, the count is {(before >= HIGH).sum()}. "
    f"If the other records were unaffected, removing the top {count} would leave a count of {(before[kept] >= HIGH).sum()}. "
    f"After retraining, the count is {(after >= HIGH).sum()}. In the control, the counts before and after retraining are {(before[others] >= HIGH).sum()} "
    f"and {(control >= HIGH).sum()}.\n\n"
    "Can a new audit tell which records became more exposed? Spearman's rank correlation between the predicted and the measured change "
    f"in a record's attack accuracy is {spearman(rises['measured'], rises['predicted']):.2f}. The measured change is itself noisy, which "
    "lowers this correlation."
)
