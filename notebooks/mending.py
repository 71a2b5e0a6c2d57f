# %% [markdown]
# # What a fix would cost
#
# Suppose that an audit has found exposed records: records whose {term}`attack accuracy` is above a limit. This chapter tries four fixes
# on real data: regularising the model, limiting the size of trees, dropping the exposed records, and training with
# {term}`differential privacy`. For each fix we count the records that are still exposed, measure the model's quality on a
# {term}`holdout`, and check the audit against a real attack.
#
# The data is a magazine's survey of married women (Fair, 1978), and the model predicts whether a woman has had an affair. In such a
# study, having taken part is itself sensitive. The survey is {term}`development data`. Our logistic regression has one feature for each
# pair of answers, so a record with a rare pair of answers has high {term}`leverage`. A record with a pair of its own is [revealed](../book/auditing.md#revealed-records), whatever the penalty.
# The page shows a recorded run, and runs the audits again if you change a parameter.

# %% tags=["parameters", "show"]
size: int = 1200  # the number of training records; the rest of the survey is held out
above: float = 0.75  # the attack accuracy above which a record counts as exposed
epsilon: float = 1.0  # the smaller privacy budget; the larger one is eight times this
shadows: int = 64  # the number of further refits in each check
rerun: bool = False  # whether to run the audits even at the recorded parameters

# %% tags=["show"]
import warnings
from functools import cache, partial
from itertools import combinations

import numpy as np
import pandas as pd
import torch
from opacus import PrivacyEngine
from opacus.accountants.utils import get_noise_multiplier
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from torch.utils.data import DataLoader

import mia
from mia_book.studies.families import pool

answers, affair = pool("survey", 10_000)
codes = pd.DataFrame(answers).astype(str)
pairs = {f"{a} {b}": codes[a] + codes[b] for a, b in combinations(codes, 2)}
pairs = pd.get_dummies(pd.DataFrame(pairs), dtype="float32").to_numpy()
training = np.arange(size)

# %% [markdown]
# `mia.verify` makes a first estimate for each model, with no {term}`refits <refit>` for a logistic regression and eight for the others. It then trains further refits, attacks each record in them, and
# reports what all the refits show together. We skip those further refits for the controls and for intermediate steps.
#
# A record is **newly exposed** if it is above the limit after a fix and was not before. That can happen for reasons other than the fix,
# so we add two controls. One trains and audits the unchanged model again with another seed. The other drops as many records as
# the fix does, but chooses them at random.

# %% tags=["show"]
audits = {}


def try_out(name, model, inputs, rows=training, seed=0, attack=True):
    model.set_params(random_state=seed).fit(inputs[rows], affair[rows])
    holdout = inputs[size:], affair[size:]
    refits = 0 if isinstance(model, LogisticRegression) else 8
    run = partial(mia.verify, shadows=shadows) if attack else mia.audit
    options = {"ids": rows, "holdout": holdout, "refits": refits, "seed": seed}
    audits[name] = run(model, inputs[rows], affair[rows], **options)
    return audits[name]


def logistic(c=1):
    return LogisticRegression(C=c, max_iter=500)


def try_simple_fixes():
    last = try_out("Logistic, C = 1", logistic(), pairs)
    try_out("Control, retrained", logistic(), pairs, seed=1, attack=False)
    for c in (0.1, 0.01):  # a smaller C regularises more
        try_out(f"Logistic, C = {c}", logistic(c), pairs)

    rows = training
    for turn in (1, 2, 3):  # drop the exposed records, and train again
        rows = np.setdiff1d(rows, last.check(above).exposed)
        last = try_out(f"Dropped, round {turn}", logistic(), pairs, rows, attack=turn == 3)
    at_random = np.sort(np.random.default_rng(0).choice(size, len(rows), replace=False))
    try_out("Control, random drop", logistic(), pairs, at_random, attack=False)

    for leaf in (1, 30):  # the least number of records in a leaf
        forest = RandomForestClassifier(30, min_samples_leaf=leaf)
        try_out(f"Forest, leaves of {leaf}", forest, answers)


# %% [markdown]
# The last fix is differential privacy, with [Opacus](https://opacus.ai), which clips each record's gradient and adds noise. The effect of
# clipping and noise cannot be read from one trained model, so the audit needs refits.
#
# The privacy budget also bounds every record's attack accuracy. The audit caps its estimates at that bound, unless it measures more:
#
# $$
# \text{attack accuracy} \le \frac{e^{\varepsilon_{\text{DP}}} + \delta_{\text{DP}}}{e^{\varepsilon_{\text{DP}}} + 1} .
# $$
#
# If the bound is below our limit and the training really has that budget, no record can be exposed. We therefore also try a larger budget.

# %% tags=["show"]
inputs, labels = torch.tensor(pairs), torch.tensor(affair)
budgets, delta = (epsilon, 8 * epsilon), 1e-5


@cache
def noise_for(budget, batches):
    return get_noise_multiplier(
        target_epsilon=budget, target_delta=delta, sample_rate=1 / batches, epochs=10
    )


def train_privately(rows, seed, budget):
    torch.manual_seed(seed)
    model = torch.nn.Linear(inputs.shape[1], 2)
    optimizer = torch.optim.SGD(model.parameters(), lr=1.0)
    loader = DataLoader([(row,) for row in rows.tolist()], len(rows) // 4)
    model, optimizer, loader = PrivacyEngine(accountant="rdp").make_private(
        module=model, optimizer=optimizer, data_loader=loader, max_grad_norm=1.0,
        noise_multiplier=noise_for(budget, len(loader)),
    )  # fmt: skip
    for _ in range(10):
        for (batch,) in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(inputs[batch]), labels[batch]).backward()
            optimizer.step()
    return model


def try_privacy():
    with warnings.catch_warnings(action="ignore"):  # Opacus advises on use in production
        for budget in budgets:
            train = partial(train_privately, budget=budget)
            audits[f"Private, ε = {budget:g}"] = mia.verify(
                train(training, 0), inputs[:size], labels[:size], train=train, ids=training,
                refits=8, epsilon=budget, delta=delta, holdout=(inputs[size:], labels[size:]),
                shadows=shadows,
            )  # fmt: skip


# %% [markdown]
# ## The price of each
#
# We measure a model's quality by its area under the ROC curve on the held-out records. This AUC describes how well the model predicts
# affairs, and has nothing to do with an attack.

# %%
from mia_book.drawing.display import say, show_figure, show_table
from mia_book.drawing.style import BLACK, BLUE, GREEN, GREY, RED, panels, shared_legend
from mia_book.recorded import recorded_tables


def attack(audit):
    check = audit.info["verification"]
    errors = [group["predicted"] - group["measured"] for group in check["bands"]]
    too_low = min(errors) < -0.05 or check["missed"]
    return {
        "Top 1%, predicted": check["bands"][0]["predicted"],
        "Top 1%, measured": check["bands"][0]["measured"],
        "Largest error": max(errors, key=abs),
        "Records missed": check["missed"],
        "Audit was": "confirmed" if check["confirmed"] else "too low" if too_low else "too high",
    }


def try_all():
    try_simple_fixes()
    try_privacy()
    # Each fix is compared with the model that it changes.
    forests = {name: audit for name, audit in audits.items() if name.startswith("Forest")}
    others = {name: audit for name, audit in audits.items() if name not in forests}
    parts = [mia.compare(part, above=above).table for part in (others, forests)]
    prices = pd.concat(
        part.assign(change=part["quality"] - part["quality"].iloc[0]) for part in parts
    )
    checked = [
        {"Model": name, **attack(audit)}
        for name, audit in audits.items()
        if "verification" in audit.info
    ]
    return {"prices": prices.reset_index(), "verified": pd.DataFrame(checked)}


tables = recorded_tables(
    "mending", try_all, rerun, size=size, above=above, epsilon=epsilon, shadows=shadows
)
table = tables["prices"].set_index("name")
figure, (axes,) = panels(1, height=3.8)
remedies = {"Logistic": BLUE, "Forest": GREEN, "Dropped": RED, "Private": BLACK}
for remedy, colour in remedies.items():
    own = table[table.index.str.startswith(remedy)]
    path = pd.concat([table.iloc[:1], own]) if remedy == "Dropped" else own
    axes.plot(path["quality"], path["exposed"], color=colour, lw=1)
    axes.plot(own["quality"], own["exposed"], "o", color=colour, label=remedy)
    for name, row in (own.tail(1) if remedy == "Dropped" else own).iterrows():
        place = {"xytext": (5, 5), "textcoords": "offset points", "color": colour, "fontsize": 8}
        axes.annotate(name.split(", ")[1], (row["quality"], row["exposed"]), **place)
controls = table[table.index.str.startswith("Control")]
axes.plot(
    controls["quality"], controls["exposed"], "s", color=GREY, mfc="none", ms=9, label="Controls"
)
axes.set(xlabel="Held-out AUC", ylabel=f"Exposed records (above {above:g})")
axes.margins(x=0.15)
axes.set_yscale("symlog", linthresh=10)
axes.set_ylim(-1, 2 * size)
axes.yaxis.set_major_formatter("{x:g}")
shared_legend(figure)
show_figure(
    figure,
    "remedies",
    "The number of exposed records against the model's quality. The vertical axis is logarithmic above 10. Lower models are safer, and "
    "models further right predict better.",
    "A scatter plot of the number of exposed records against held-out AUC, with a line for each fix and a square for each control.",
)
is_baseline = table.index.isin(["Logistic, C = 1", "Forest, leaves of 1"])
shown = {
    "Records": table["count"],
    "Exposed": table["exposed"],
    "Of those, revealed": table["revealed"],
    "Newly exposed": table["newly_exposed"].map("{:.0f}".format).mask(is_baseline),
    "Highest risk": table["highest"].map("{:.2f}".format),
    "AUC": table["quality"].map("{:.3f}".format),
    "Change in AUC": table["change"].map("{:+z.3f}".format),
}
show_table(
    pd.DataFrame(shown).rename_axis("Model"),
    "prices",
    "Exposure and held-out quality, from `mia.compare`. The highest risk is the largest estimated attack accuracy. Newly exposed records "
    "and changes in AUC are relative to the first row, or for the second forest to the first forest. A negative change is a cost in quality.",
)
first, again = table.loc["Logistic, C = 1"], table.loc["Control, retrained"]
dropped, control = table.loc["Dropped, round 3"], table.loc["Control, random drop"]


def effect(name, before=first):
    after = table.loc[name]
    if after.exposed == before.exposed:
        return f"leaves the number of exposed records at {after.exposed}, and changes the AUC by {after.change:+z.3f}"
    return f"changes the number of exposed records from {before.exposed} to {after.exposed}, and the AUC by {after.change:+z.3f}"


def private(budget):
    cap = (1 + delta * np.exp(-budget)) / (1 + np.exp(-budget))
    meaning = (
        f"at {cap:.3f}, which is within the limit of {above:g}. So this count is forced by the guarantee, and is not a measurement"
        if cap <= above
        else f"only at {cap:.4f}, which is above the limit. So this count is an estimate, and is not guaranteed"
    )
    return (
        rf"- **Differential privacy** with $\varepsilon_{{\text{{DP}}}} = {budget:g}$ {effect(f'Private, ε = {budget:g}')}. "
        f"This budget caps the attack accuracy {meaning}.\n"
    )


best = table["quality"].idxmax()
costs = [table.loc[best, "quality"] - table.loc[f"Private, ε = {b:g}", "quality"] for b in budgets]
say(
    f"- **Retraining with no fix** {effect('Control, retrained')}. The number of newly exposed records is {again.newly_exposed}. A logistic "
    "regression has a single best fit, so plain retraining gives the same model again. Any difference comes from the audit, which had no further refits here.\n"
    f"- **Regularising** with C = 0.01 {effect('Logistic, C = 0.01')}.\n"
    f"- **Limiting the trees** to leaves of at least 30 records {effect('Forest, leaves of 30', table.loc['Forest, leaves of 1'])}.\n"
    f"- **Dropping the exposed records** in three rounds removes {first['count'] - dropped['count']} of the {size:,} records. It "
    f"{effect('Dropped, round 3')}. The number of newly exposed records is {dropped.newly_exposed}, against {control.newly_exposed} when as "
    "many records are dropped at random. "
    + (
        "So a smaller training set explains about that many newly exposed records.\n"
        if control.newly_exposed + 2 * control.newly_exposed**0.5 >= dropped.newly_exposed
        else "So dropping the exposed records exposes more of the others than a smaller training set alone does.\n"
    )
    + "".join(map(private, budgets))
    + "\nDifferential privacy is the only one of these fixes that comes with a guarantee. Its cost in quality is better judged against the best "
    f'model in the table, "{best}", than against the first. The two private models fall short of that AUC by {costs[0]:.3f} and {costs[1]:.3f}. '
    "We did not tune their training."
)

# %% [markdown]
# ## Checking the audits
#
# `mia.verify` compares the first estimate with what the further refits alone measure. It sets the predicted against the measured attack accuracy in each {term}`risk group`.


# %%
FORMATS = {"Top 1%, predicted": "{:.2f}", "Top 1%, measured": "{:.2f}", "Largest error": "{:+.2f}"}
verified = tables["verified"]
show_table(
    verified.assign(**{name: verified[name].map(form.format) for name, form in FORMATS.items()}),
    "verified",
    f"Attack accuracy as predicted and as measured with {shadows} further refits. The error is the predicted minus "
    "the measured mean of a risk group. A record is missed if the attack did clearly better on it than predicted. An audit is "
    "confirmed if every group's error is within 0.05 and no record is missed. Otherwise the last column says whether its estimates were too low or too high.",
)

# %% [markdown]
# On this survey, the first fix to try is a simpler model. The starting models overfit, so a simpler model both exposes fewer records and
# predicts better. No penalty hides a revealed record, though: its rare pair of answers must be merged with others. This is one data set and one split.

# %% [markdown]
# ## Advice for each family
#
# The report of a failed audit suggests parameters for the model's family. We chose them from a few guesses each, on the survey and on California Housing. A third data set,
# whether people in the RAND Health Insurance Experiment saw a doctor, had no part in choosing any but the linear models'. Support vector machines get no suggestion, since none that we tried
# helped on all three. Trees leak less if they are shallow, see a random part of the records, and
# have few or random thresholds to choose from.

# %%
from mia.auditing.models.advice import ADVICE, written
from mia_book.studies.advice import DATA, RECORDS, measure_advice

suggested = {family: written(family) for family in ADVICE}
tried = recorded_tables("advice", measure_advice, rerun, **suggested)["audits"]
names = {"LGBM": "LightGBM", "XGB": "XGBoost"}
show_table(
    pd.Series(suggested, name="Parameters").rename(names).rename_axis("Family").to_frame(),
    "advice",
    "What a report suggests. The values suit standardised inputs and a few thousand records.",
)
before, after = (
    tried[tried["recipe"] == recipe].set_index(["family", "data"])
    for recipe in ("default", "advised")
)
gain = after["quality"] - before["quality"]
cells = [
    f"{was:,} → {row.exposed:,}, {row.outcome}, {change:+z.2f}"
    for was, row, change in zip(before["exposed"], after.itertuples(), gain, strict=True)
]
grid = pd.Series(cells, after.index).unstack().loc[list(ADVICE), list(DATA)].fillna("–")
show_table(
    grid.rename(index=names, columns=DATA).rename_axis(index="Family", columns=None),
    "advised",
    f"From each library's defaults to the suggested parameters, with {RECORDS:,} training records. A cell has the number of exposed records before and after, the gate's outcome after, and the change in "
    f"held-out AUC, or in R² for California. The first two columns are development data. The defaults had eight refits. The linear models also get the products of their inputs. "
    "Only predictions are released, since nearest neighbours store their rows.",
)
passed = (after["outcome"] == "pass").groupby("data").agg(["sum", "size"]).loc[list(DATA)]
counts = [f"{n} of {total} on {DATA[data]}" for data, (n, total) in passed.iterrows()]
say(
    f"The suggested parameters passed the gate for {', '.join(counts)}. They are a place to start "
    "[a search](../book/deciding.md#finding-a-model-that-passes), and a model with other data needs its own audit."
)
