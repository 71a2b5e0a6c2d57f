# %% [markdown]
# # Ranking a network's records
#
# The paper's scores multiply a record's final error by its {term}`leverage` in the {term}`last layer`. A network that fits every record has no error left, and
# its earlier layers have moved the hard records to where they look easy. This chapter ranks records by their errors *during* training, and by their leverage in *all* layers.
#
# That is *ranked* evidence: an order, with no {term}`attack accuracy`. Pass `checkpoints=` to improve the order. With `train=`, [one more training](#one-more-training) improves it further, and many [measure accuracies](refits.ipynb).

# %% tags=["parameters"]
count: int = 4  # how many of the most and of the least exposed sentences to show, given the data
steps: int = 3000  # the steps of gradient descent in the simulation
results: str = None  # a folder of your own runs, used in place of the recorded ones

# %%
from mia_book.analysis.parameters import check_positive

check_positive(count=count, steps=steps)

# %%
from contextlib import suppress

import numpy as np
import pandas as pd
import sympy
from scipy import stats

import mia
from mia.attacks import spearman
from mia.benchmark import load_run
from mia.benchmark.names import BLACK, BLUE, GREEN, GREY, PINK, RED
from mia.training.download import DataUnavailableError
from mia.training.ensemble import Ensemble
from mia.training.recipe import Recipe
from mia.training.store import default_store
from mia_audit.results.words import REASONS
from mia_book.analysis.checks import Checks
from mia_book.analysis.summaries import size_of
from mia_book.drawing.display import say, show_checks, show_figure, show_table
from mia_book.drawing.style import panels, shared_legend
from mia_book.galleries import pool_of
from mia_book.studies.ranking_cases import DEVELOPMENT, HELD_OUT, NEW

# %% [markdown]
# ## A heuristic
#
# Take a linear model $f(x) = x^\top w$ with a squared loss, and start at $w = 0$. Each step of gradient descent adds $\eta P\sum_j r_{jt}\,x_j$ to the weights. Here $r_{jt}$ is the residual of record $j$ at step $t$,
# and the fixed matrix $P$ rescales the step. Call $\alpha_j = \eta\sum_t r_{jt}$ the record's *pull*, and write $K_{ij} = x_i^\top Px_j$. At the end of training,
#
# $$
# f(x_i) = \alpha_i K_{ii} + \sum_{j\ne i}\alpha_j K_{ij}.
# $$
#
# The first term is the record's own trace, and the second hides it. If $P = (X^\top X)^{-1}$, then $K$ is the hat matrix and $K_{ii}$ is the leverage $v_i$. Since $K^2 = K$, the squares of the other $K_{ij}$ add up to $v_i(1 - v_i)$.
# Suppose that the other pulls vary independently between training sets, each with the variance $\sigma^2$. The trace, in standard deviations of what hides it, is then
#
# $$
# d_i = \frac{|\alpha_i|\,v_i}{\sigma\sqrt{v_i(1 - v_i)}} \approx \frac{|\alpha_i|\sqrt{v_i}}{\sigma}.
# $$
#
# We call $d_i$ the record's *distance*. The pull remains when the residual has vanished.
#
# **This is a motive, and not a derivation.** It holds in neither of the two simple cases. If leverages are small, the other records answer a record's pull and mostly cancel it, so the pulls are not independent.
# If no residual is left, every leverage is 1. A real optimiser also has another $P$. So we use $|\alpha_i|\sqrt{v_i}$ only for an order, and [test below](#what-each-part-adds) what each factor adds.

# %%
checks, rng = Checks(), np.random.default_rng(0)
eta, X = sympy.Symbol("eta"), sympy.Matrix([[1, 2], [3, -1], [sympy.Symbol("x"), 1]])
y, P = sympy.Matrix(sympy.symbols("y:3")), sympy.diag(*sympy.symbols("p:2"))
w, alpha = sympy.zeros(2, 1), sympy.zeros(3, 1)
for _ in range(2):
    free = sympy.Matrix(sympy.symbols("w:2"))
    slope = ((y - X * free).T * (y - X * free) / 2).jacobian(free).T
    alpha, w = alpha + eta * (y - X * w), w - eta * P * slope.subs(zip(free, w, strict=True))
checks.derived("The pull", "the outputs after two steps", X * w, X * P * X.T * alpha)
K = X * (X.T * X).inv() * X.T
checks.derived("The noise", "the others' squares", K[0, 1] ** 2 + K[0, 2] ** 2, K[0] * (1 - K[0]))
inputs, pulls = (
    rng.normal(size=(30, 6)),
    rng.normal(size=(30, 20000)) * (np.arange(30) > 0)[:, None],
)
own = inputs[0] @ np.linalg.solve(inputs.T @ inputs, inputs[0])
noise = inputs[0] @ np.linalg.lstsq(inputs, pulls)[0]
checks.mean("The noise", "its variance for independent pulls", noise**2, own * (1 - own))

scales = rng.lognormal(0, 0.4, (200, 1)) / np.arange(1, 301) ** 0.5
inputs = rng.normal(size=(200, 300)) * scales
targets = inputs[:, :5].sum(1) + rng.standard_t(4, 200)
kernel = inputs @ inputs.T
members = rng.random((400, 200)) < 0.5
rate, pulls = 1 / np.linalg.norm(kernel, 2), np.zeros(members.shape)
for _ in range(steps):
    pulls += rate * members * (targets - pulls @ kernel)
outputs = pulls @ kernel
inside, outside = np.ma.array(outputs, mask=~members), np.ma.array(outputs, mask=members)
measured = (abs(inside.mean(0) - outside.mean(0)) / outside.std(0)).data[members[0]]
seen = inputs[members[0]]
moments = seen.T @ seen
leverage = np.diag(
    seen @ np.linalg.solve(moments + 0.1 * np.diag(moments).mean() * np.eye(300), seen.T)
)
scores = {
    "Residual × √leverage": abs(targets - outputs[0])[members[0]] * leverage**0.5,
    "Pull": abs(pulls[0, members[0]]),
    "Pull × √leverage": abs(pulls[0, members[0]]) * leverage**0.5,
}
figure, grid = panels(3, columns=3, height=2.5)
for axes, (name, score) in zip(grid, scores.items(), strict=True):
    axes.loglog(score, measured, "o", ms=3, color=BLUE)
    axes.set(xlabel=name, ylabel="Measured distance")
    axes.set_title(f"Rank correlation {spearman(measured, score):.2f}")
show_figure(
    figure,
    "pulls",
    f"A linear model with {inputs.shape[1]} weights and {len(seen)} records, after {steps:,} steps of plain gradient descent. "
    f"The distance is measured on {len(members)} models, each trained on a random half of the pool. "
    "The pull ranks the records better than the final residual does. In so simple a model, the leverage adds little to it.",
    "Three scatter plots of the measured distance: against the final residual, the pull, and the pull with the leverage.",
)

# %% tags=["elsewhere"]
show_checks(checks)

# %% [markdown]
# ## From the formula to a network
#
# **The pull.** A record's error is $1 - p(\text{label})$, or its absolute residual. We average the square root of the error over the checkpoints and the final model. The root is empirical: without it, two late checkpoints gave a worse order than none.
#
# **The leverage.** In a linearised network, $x_i$ is the gradient of the record's {term}`signal` in the weights. For each linear and convolutional layer, we approximate $X^\top X$ by a Kronecker product
# of the second moments of the layer's inputs and of its outputs' gradients, as K-FAC does. Each factor is damped by a tenth of its mean eigenvalue, and is diagonal above 1,024 channels. The layers' leverages add up.
# One pass over the records gives the factors, and a second gives the leverages.
#
# **The last layer.** A network that is far from fitting its records has an error near 1 on most of them, so their pulls hardly differ. There the [distance derived from the last layer](attack_accuracy.ipynb) knows more.
# We mix the two through *normal scores*: the value of rank $r$ among $n$ becomes $\Phi^{-1}(r/(n+1))$, which has no unit. The last layer's share is twice the mean final error, and at most ½. A regression's errors count in standard deviations of its target.
# So a network with no error left is ranked by its pulls and leverages alone. We chose that rule among about twenty on development networks. The squared distances are then handed out again in the mixed order, so that the next term can be added to them.
#
# **Embedding tables.** A table is a linear layer on one-hot inputs, whose factor counts each token's holders $c_t$. With $g_{it}$ the length of the record's gradient in row $t$, a table adds
# $100\,\alpha_i\,(\sum_t g_{it}/c_t)^2/\sum_t g_{it}$ to the squared distance. The sum over $g_{it}/c_t$ is the record's shift if a row's holders share its movement equally. The rest is empirical:
# we chose it among several hundred variants on {term}`development data`. Pulls, leverages and lengths are each scaled to a mean of 1.
#
# An audit names the parameters that it leaves out: those of normalisation and recurrent layers, and of tables that all records share, such as positions.
#
# ## One more training
#
# A record's loss in a model that never saw it says how hard the record is, and hard records gain most from being trained on. With `refits=2`, an audit splits the records into two halves, and trains a model on each.
# Together they cost one training, and each record is new to one of them. [RARE](https://github.com/najeebjebreel/rare) adds a reference model to a loss trace in much the same way.
#
# Let $z_i$ be the normal score of record $i$ in the order above, and $u_i$ that of its loss among the records that its model never saw. The new order is
#
# $$
# z_i + \rho^2 u_i ,
# $$
#
# where $\rho$ is the correlation of $z$ and $u$ over the records, or 0 if that is negative. One model's loss is noisy and knows nothing of leverage, so at full weight it blurs a good order. We chose this weight among about a dozen on development networks.
# A model with no order of its own, such as a forest, is ranked by $u_i$ alone, after any record whose two losses lie over four standard deviations further apart than the others'. Two models measure no record's accuracy, so the audit prints none.
#
# ## Where it wins, and where it loses
#
# We hold each order against LiRA by two measures. One is the share of LiRA's top 5% that a score puts in its own top 20%. The other is the paper's {term}`recall`, of the top 1% within the top 5%.
#
# *Development* networks helped to choose the formulas. *Held-out* networks did not, though we had seen an earlier formula fail on the CIFAR-100 ResNet among them. *New* networks were first scored after the formulas were fixed.

# %%
run = load_run("ranking", results=results)
recall = run.tables["recall"]
scored = recall[recall["score"] == "every"].groupby("network", sort=False)
ROLES = [DEVELOPMENT, HELD_OUT, NEW]
role = scored["role"].first().sort_values(key=lambda roles: roles.map(ROLES.index), kind="stable")
sizes = scored.mean(numeric_only=True)
MEASURES = {
    title: recall.pivot_table(column, "network", "score").loc[role.index]
    for title, column in (("5% in 20%", "wide"), ("1% in 5%", "narrow"))
}
wide, narrow = MEASURES.values()
is_test = role != DEVELOPMENT

SCORES = {
    "newton": ("Newton", RED, "s"),
    "lt_iqr": ("LT-IQR", PINK, "^"),
    "final": ("Ours, one model", GREY, "x"),
    "every": ("With checkpoints", GREEN, "o"),
    "every_halves": ("And two halves", BLUE, "+"),
    "second_set": ("Other shadows", BLACK, "|"),
}
labels = [name if kind == DEVELOPMENT else f"{name} ({kind})" for name, kind in role.items()]
figure, grid = panels(2, height=6)
for axes, (title, table) in zip(grid, MEASURES.items(), strict=True):
    for score, (name, colour, marker) in SCORES.items():
        style = {"color": colour, "ms": 5, "mew": 1.1, "clip_on": False}
        axes.plot(table[score], labels, marker, label=name, **style)
    axes.set(xlim=(0, 1), ylim=(len(table) - 0.5, -0.5), xlabel=f"Recall, {title}")
    axes.tick_params("y", labelsize=7)
    axes.grid(axis="y", lw=0.3)
shared_legend(figure, columns=3)
show_figure(
    figure,
    "network-recall",
    f"The share of LiRA's most exposed records that each score puts in its own top, averaged over {scored.size().min()} to {scored.size().max()} target models. The second panel is the paper's measure. "
    f"The pools have {sizes['pool'].min():,.0f} to {sizes['pool'].max():,.0f} records, and {sizes['shadows'].min():.0f} to {sizes['shadows'].max():.0f} shadow models. "
    "Some also show what a second set of as many shadow models finds. The CIFAR and BERT settings are reduced, and BloodMNIST is rebuilt. Networks with no mark are development data.",
    "A dot plot of six scores' recall on each network, under two measures.",
)


# %%
def mean_recalls(names):
    """Each score's mean over the networks of each role, by both measures."""
    columns = {
        f"{kind.capitalize()}, {title}": table.loc[role == kind, list(names)].mean()
        for title, table in MEASURES.items()
        for kind in ROLES
    }
    return pd.DataFrame(columns).map("{:.2f}".format, "ignore").rename(names).rename_axis("Score")


def gain(table, score, baseline):
    """The mean gain on held-out and new networks, with a paired 95% interval over networks."""
    paired = stats.ttest_rel(table.loc[is_test, score], table.loc[is_test, baseline])
    low, high = paired.confidence_interval()
    return f"{(low + high) / 2:+.2f} ({low:+.2f} to {high:+.2f})".replace("-", "−")


def gains(comparisons):
    rows = {
        name: {title: gain(table, *pair) for title, table in MEASURES.items()}
        for name, pair in comparisons.items()
    }
    return pd.DataFrame(rows).T.rename_axis("Gain in recall")


NAMES = {
    "newton": "Newton",
    "last_layer": "The last layer's distance",
    "lt_iqr": "LT-IQR",
    "final": "Ours, from one model",
    "five": "Ours, with five checkpoints",
    "every": "Ours, with every epoch",
    "halves": "Two halves alone",
    "final_halves": "Ours from one model, and two halves",
    "every_halves": "Ours with every epoch, and two halves",
}
counts = role.value_counts()
show_table(
    mean_recalls(NAMES),
    "network-means",
    f"Mean recall on {counts[DEVELOPMENT]} development networks, {counts[HELD_OUT]} held-out ones and {counts[NEW]} new ones.",
)
COMPARED = {
    "One model, over Newton": ("final", "newton"),
    "Every epoch, over Newton": ("every", "newton"),
    "Every epoch, over LT-IQR": ("every", "lt_iqr"),
    "Every epoch and halves, over Newton": ("every_halves", "newton"),
    "Every epoch and halves, over LT-IQR": ("every_halves", "lt_iqr"),
    "Halves, added to one model": ("final_halves", "final"),
    "Halves, added to every epoch": ("every_halves", "every"),
}
show_table(
    gains(COMPARED),
    "network-gains",
    f"Mean gains on the {is_test.sum()} held-out and new networks. Each 95% interval is Student's, for differences that are paired by network. "
    "It treats these small networks as a sample of others, although several share a data set.",
)
mean = wide[is_test].mean()
say(
    f"On {is_test.sum()} small networks that were kept out of the choice of its formula, our order with a checkpoint from every epoch puts {mean['every']:.0%} of LiRA's top 5% in its top 20%, and {mean['every_halves']:.0%} with one more training. "
    f"The Newton score finds {mean['newton']:.0%}. LT-IQR, which also watches the training, finds {mean['lt_iqr']:.0%}.",
    "network-order",
)
checked, closely = (table.dropna(subset="second_set").mean() for table in (wide, narrow))
say(
    f"The ground truth has noise of its own. On the {wide['second_set'].count()} of those networks that are cheap to train, a second set of as many shadow models finds {checked['second_set']:.0%} of the top 5%, "
    f"and our order with every epoch and two halves {checked['every_halves']:.0%}. By the paper's measure, they find {closely['second_set']:.0%} and {closely['every_halves']:.0%}."
)

# %%
behind = [
    {
        "Network": network,
        "Our order": NAMES[score],
        "Measure": title,
        "Its recall": f"{row[score]:.2f}",
        "Newton's": f"{row['newton']:.2f}",
    }
    for title, table in MEASURES.items()
    for network, row in table.iterrows()
    for score in ("final", "every")
    if row["newton"] - row[score] > 0.05
]
if behind:
    show_table(
        pd.DataFrame(behind),
        "behind-newton",
        f"Every case in which our order is more than 0.05 below the Newton score, among {len(role)} networks. On most of them the top 1% has only about ten records.",
    )
else:
    say("On no network is our order more than 0.05 below the Newton score, by either measure.")
tied = sizes["ties"].loc[lambda share: share > 0.01]
say(
    f"On {len(tied)} networks, more than 1% of the members have a measured accuracy of 1. Their share is highest on “{tied.idxmax()}”, at {tied.max():.0%}. "
    "A top 1% is then all ties, and its recall is the share of the tied records that a score finds."
)

# %% [markdown]
# ## What each part adds
#
# We now build the order up from the pull, with a checkpoint from every epoch.

# %%
STEPS = {
    "pull": "The pull alone",
    "pull_last": "With the last layer's leverage",
    "pull_layers": "With all layers' leverage instead",
    "pull_tables": "And embedding tables",
    "every": "And the last layer's distance",
}
show_table(
    mean_recalls(STEPS), "ablation", "Mean recall, as the parts of the order are added one by one."
)
ADDED = {
    "The last layer's leverage, over the pull alone": ("pull_last", "pull"),
    "All layers' leverage, over the last layer's": ("pull_layers", "pull_last"),
    "Embedding tables": ("pull_tables", "pull_layers"),
    "The last layer's distance": ("every", "pull_tables"),
}
show_table(
    gains(ADDED),
    "ablation-gains",
    "What each part adds on the held-out and new networks, with intervals as above. The last two parts each matter on only a few networks.",
)
on_development = (wide["pull_layers"] - wide["pull_last"])[~is_test].mean()
say(
    f"Leverage in all layers is the costly part. We kept it because it gained {on_development:.2f} over the last layer's on the development networks, by 5% in 20%. "
    f"On the others its gain is {gain(wide, 'pull_layers', 'pull_last')}. Embedding tables need one of its two passes in any case."
)

# %% [markdown]
# ## Cost, and related scores
#
# The ingredients are not new. [TracIn](https://arxiv.org/abs/2002.08484) sums a record's squared gradient over checkpoints. [LT-IQR](https://arxiv.org/abs/2411.05743) takes the interquartile range of its loss over the epochs, which we compute in evaluation mode and without augmentation.
# [EK-FAC](https://arxiv.org/abs/2308.03296) gives a Kronecker-factored self-influence at the final weights, and
# the library kronfluence computes it. Our score needs only a forward pass at each checkpoint, and takes the leverage of the signal, which does not vanish with the loss.

# %%
seconds = run.tables["seconds"].set_index("network")
first = recall[recall["target"] == 0].pivot_table("wide", "network", "score")
first = first.loc[seconds.index]
cost = {
    "Leverage, in epochs": (seconds["layers"] / seconds["epoch"]).map("{:.1f}".format),
    "A checkpoint, in forward passes": (seconds["checkpoint"] / seconds["forward"]).map(
        "{:.1f}".format
    ),
    "kronfluence, in epochs": (seconds["kronfluence"] / seconds["epoch"]).map(
        "{:.0f}".format, "ignore"
    ),
    "Its recall": first["kronfluence"].map("{:.2f}".format, "ignore"),
    "Ours, no checkpoints": first["final"].map("{:.2f}".format),
}
show_table(
    pd.DataFrame(cost).rename_axis("Network"),
    "network-cost",
    f"Time on one core ({run.manifest['hardware']}), and recall of 5% within 20% on one target model. An epoch took from {seconds['epoch'].min():.2f} to {seconds['epoch'].max():.1f} seconds. "
    "kronfluence leaves out embedding tables, and was not run above a million parameters. `mia benchmark ranking` records this chapter's runs.",
)
resnet = run.manifest["resnet_seconds"]
say(
    f"A whole audit of a ResNet-20 on {resnet['records']:,} images of CIFAR-10 took as long as {resnet['audit'] / resnet['epoch']:.1f} epochs of its training, as the median of three runs."
)

# %%
words, data = load_run("sst2-words", results=results), None
with suppress(DataUnavailableError):  # the examples are shown only where the sentences are at hand
    data = pool_of(words)
if data is not None:
    recipe = Recipe.from_mapping(words.manifest["recipe"])
    ensemble = Ensemble(data, recipe, default_store(), device="cpu")
    rows = np.flatnonzero(ensemble.members("target", 1)[0])
    own = ensemble.data.inputs[rows], data.targets[rows]
    ends = mia.audit(ensemble.trainer(rows, 0), *own, ids=rows).top(len(rows))
    ends = ends.iloc[[*range(count), *range(-count, 0)]]
    examples = {
        "Sentence": [f"{t[:90]}…" if len(t) > 90 else t for t in data.inputs[ends.index]],
        "Reason given": ends["reason"].replace(REASONS),
        "Measured accuracy": words.tables["asr"]["lira"][ends.index].map("{:.2f}".format),
    }
    show_table(
        pd.DataFrame(examples).reset_index(drop=True),
        "examples",
        f"The first and the last sentences in the order, for word vectors trained from scratch ({size_of(words)}). The phrases are from Socher et al. (2013).",
    )

# %% [markdown]
# ## What a holdout adds
#
# With a {term}`holdout`, the audit also runs a real attack: one threshold on the signal, for all records. That attack's accuracy $a$ is a mean over the records, and no record's accuracy exceeds 1. So if $a$ is above a
# limit $a_0$, at least the share $(a - a_0)/(1 - a_0)$ of the records have an attack accuracy above that limit. The {term}`gate` uses this to fail a model, with a lower confidence bound in place of $a$.
# LiRA has a threshold for each record and usually does far better, so a weak attack proves nothing, and ranked evidence never passes the gate.

# %% [markdown]
# ## Exercise
#
# Run `mia run embeddings -p steps 30`, which stops the simulation's gradient descent early. Does the pull still rank the records better than the final residual?

# %% [markdown] tags=["solution"]
# It does, by far less. After so few steps most of the residual is left, and the pull is nearly a multiple of it. The residual loses its worth only as the model comes to fit every record.
