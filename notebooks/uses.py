# %% [markdown]
# # Canaries and onions
#
# The paper names two uses for its scores and leaves them there. We try each as a small experiment,
# which runs when the book is built. Records are always chosen with target models, and attacked with
# shadow models that had no part in the choice.

# %% tags=["parameters"]
setting: str = "digits"  # a built-in setting or a .toml file
shadows: int = 128  # shadow models for each pool
targets: int = 8  # target models for each pool
canaries: int = 20  # records to watch
removed: float = 0.05  # the share of the pool to take out
seed: int = 0  # decides every split and every random choice

# %%
from dataclasses import replace
from functools import partial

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
from mia_book.drawing.style import BLACK, BLUE, GREEN, GREY, panels, shared_legend

chosen, pool = load_pool(setting, "reduced", shadows=shadows, targets=targets)
if not (1 <= canaries <= len(pool) // 2 and 1 <= removed * len(pool) <= len(pool) / 2):
    raise ValueError(
        "canaries, and the share removed, must come to at least one record and at most half of the pool."
    )
attack = "lira" if pool.class_names else "lira-signed"
generator, device = np.random.default_rng(seed), resolve_device()
label = f"{escaped(chosen.title)}: pool {len(pool):,}, {shadows} shadows, {targets} targets"


def study(records):
    """Train on part of the pool. Returns its shadows, and records × targets of predicted accuracy."""
    part = replace(pool, inputs=pool.inputs[records], targets=pool.targets[records])
    ensemble, predicted = Ensemble(part, chosen.recipe, default_store(), seed), {}
    for number, trained in enumerate(ensemble.models("target", targets)):
        target = open_target(ensemble, number, trained, device)
        predicted[number] = pd.Series(
            target.clues().law().success(0.01)["attack_accuracy"], records[target.records]
        )
    return Shadows(ensemble, "shadow", 0, shadows), pd.DataFrame(predicted).reindex(records)


everyone = np.arange(len(pool))
whole, predicted = study(everyone)
before = pd.Series(whole.success(attack))

# %% [markdown]
# ## Choosing canaries
#
# A privacy audit plants a few **canaries**, records whose membership it decides by coin toss, and
# counts how often an attack finds them. The more it finds, the more leakage it has proved. Canaries
# that the model hides well prove nothing. So we let one model's scores choose them.

# %%
ratios, _ = whole.scores(attack)
rates, curves, rows = np.geomspace(1e-3, 1, 40), {}, {}
MEASURES = {
    "Success rate": success_rate,
    "True positives at 1% false positives": partial(tpr_at_fpr, fpr=0.01),
}


def summary(measure, guesses):
    """Mean ± standard deviation over the picks, with the shadows' noise found by resampling them."""

    def values(models):
        return pd.Series(
            [measure(ratio[models], member[models]).mean() for ratio, member in guesses]
        )

    resamples = np.random.default_rng(seed).integers(shadows, size=(50, shadows))
    noise = np.std([values(models).mean() for models in resamples])
    return mean_and_spread(values(slice(None)), lambda _: noise)


for name in ("By score", "At random"):
    picks = [
        (
            column.nlargest(canaries)
            if name == "By score"
            else column.dropna().sample(canaries, random_state=generator)
        ).index
        for _, column in predicted.items()
    ]
    guesses = [(ratios[:, pick], whole.members[:, pick]) for pick in picks]
    curves[name] = np.mean([tpr_at_fpr(*each, rates) for each in guesses], axis=0)
    rows[name] = {title: summary(measure, guesses) for title, measure in MEASURES.items()}
show_table(
    pd.DataFrame(rows).T.rename_axis("Canaries"),
    "canaries",
    f"LiRA on {canaries} canaries, ± one standard deviation over the model that chose them and the shadows. The gap between the rows is what the choice is worth. {label}.",
)
figure, (axes,) = panels(height=2.7)
for (name, curve), colour in zip(curves.items(), (GREEN, BLUE), strict=True):
    axes.loglog(rates, curve, color=colour, label=name)
axes.plot(rates, rates, "--", color=GREY, lw=1, label="Chance")
axes.set(xlabel="False-positive rate", ylabel="True-positive rate")
axes.legend()
show_figure(
    figure,
    "canary-curves",
    f"The attack on each kind of canary. The higher the curve on the left, the stronger the audit. {label}.",
    "Two ROC curves on log-log axes, for canaries chosen by score and at random.",
)

# %% [markdown]
# ## The onion effect
#
# It is tempting to remove the most exposed records and call the rest safe. But a record is often
# safe only because a few others resemble it, and removing those peels the onion (Carlini et al.,
# 2022). We remove the top records by predicted accuracy, train everything again, and attack those
# that remain. As a control we remove as many at random.

# %%
count = round(removed * len(pool))
risk = predicted.mean(axis=1).fillna(0.5)  # the few records in no target's half stay
peeled, repredicted = study(kept := np.setdiff1d(everyone, risk.nlargest(count).index))
after = pd.Series(peeled.success(attack), kept)
others = np.sort(generator.permutation(everyone)[count:])
control = pd.Series(study(others)[0].success(attack), others)

depth = risk[kept].rank(ascending=False, method="first") / count
layers = pd.cut(depth, [0, 1, 2, 4, 8, np.inf], labels=["1", "2", "3–4", "5–8", "Deeper"])
figure, (axes,) = panels(height=2.9)
for shift, (name, rates_after, colour) in zip(
    (-0.19, 0.19),
    (("Most exposed removed", after, GREEN), ("Random ones removed", control, GREY)),
    strict=True,
):
    change = (rates_after - before).reindex(kept).groupby(layers, observed=False)
    heights, errors = 100 * change.mean(), 200 * change.sem()
    axes.bar(np.arange(5) + shift, heights, 0.36, yerr=errors, color=colour, label=name)
axes.axhline(0, color=BLACK, lw=0.6)
axes.set_xticks(range(5), layers.cat.categories)
axes.set(
    xlabel="Layer of the remaining records, from the top", ylabel="Rise in success rate (points)"
)
shared_legend(figure)
show_figure(
    figure,
    "onion",
    "Who becomes exposed. Removing the top raises the attack's success on the layers just under it, and removing random records does not. "
    f"A layer is as many records as were removed, in order of predicted risk. Lines are two standard errors. {label}.",
    "Pairs of bars for five layers of records, high for the first layers where the most exposed were removed.",
)
rises = pd.DataFrame(
    {"predicted": repredicted.mean(axis=1) - predicted.mean(axis=1), "measured": after - before}
).dropna()
HIGH = 0.8
say(
    f"Before, {(before >= HIGH).sum()} records had a success rate of {HIGH} or more. Had nothing else changed, "
    f"removing the top {count} would have left {(before[kept] >= HIGH).sum()} of them. After training again there are "
    f"{(after >= HIGH).sum()}. In the control, {(before[others] >= HIGH).sum()} became {(control >= HIGH).sum()}. The change that a "
    f"new audit predicts has a rank correlation of {spearman(rises['measured'], rises['predicted']):.2f} with the "
    "measured one, which is itself noisy."
)
