# %% [markdown]
# # Bring your own score or attack
#
# A recorded run keeps every record's measured {term}`attack accuracy`, so you can judge a new score without training
# any {term}`shadow models <shadow model>`. Only the few {term}`target models <target model>` are trained again, from the same seeds. If your copy of the data
# differs from the run's copy, the evaluation refuses it.
#
# A score is a function from a `mia.benchmark.Target` to one number per member. Put yours in a file,
# and name it in the parameter `function`, as in `mine.py:score`.
# [The manual](../book/own_settings.md#your-own-score-on-your-own-table) does this on a table of your own.

# %% tags=["parameters", "show"]
setting: str = "digits"  # a setting that has a run, or the table or .toml file of your own run
function: str | None = None  # FILE.py:NAME of your score, in place of the example
targets: int | None = None  # target models, if fewer than the run's
damping: float = 1.0  # the example's ridge, in units of the kernel's mean diagonal
device: str = "auto"  # auto, cpu, cuda or cuda:N
results: str | None = None  # a folder of your own runs, taken in place of the recorded ones

# %% [markdown]
# ## An example: leverage over all layers
#
# We linearise the whole network, so that a record's features are the gradient of its {term}`signal` in *all* parameters, and apply the {term}`Newton score` to their kernel.
# Its time grows with the cube of the number of records, which is why an audit uses [an approximation](embeddings.ipynb).

# %% tags=["show"]
import torch
from torch.func import functional_call, grad_and_value, vmap


def tangent_newton(target):
    model, is_classifier = target.model.cpu(), target.outputs.shape[1] > 1
    classes = torch.arange(target.outputs.shape[1])

    def signal(weights, x, y):
        z = functional_call(model, weights, x[None])[0]
        if not is_classifier:
            return z[0] - y
        return (z * (classes == y)).sum() - (z - 1e9 * (classes == y)).logsumexp(0)

    weights = {name: value.detach() for name, value in model.named_parameters()}
    records = torch.tensor(target.inputs), torch.tensor(target.targets)
    gradients, phi = vmap(grad_and_value(signal), (None, 0, 0))(weights, *records)
    error = torch.sigmoid(-phi) if is_classifier else phi
    curvature = error * (1 - error) if is_classifier else torch.ones_like(phi)
    rows = torch.cat([g.flatten(1) for g in gradients.values()], 1) * curvature.sqrt()[:, None]
    kernel = (rows @ rows.T).double()
    ridge = damping * kernel.diagonal().mean()
    kernel.diagonal().add_(ridge)
    slack = ridge * torch.cholesky_inverse(torch.linalg.cholesky(kernel)).diagonal()  # 1 − h
    return error**2 / curvature * (1 - slack) / slack


# %% tags=["show"]
import runpy

from mia.benchmark import evaluate_score, load_run

score = tangent_newton
if function:
    path, _, name = function.rpartition(":")
    score = runpy.run_path(path)[name]
run = load_run(setting, results=results)
yours = evaluate_score(score, run, targets=targets, device=device)

# %%
from dataclasses import replace

import numpy as np
import pandas as pd

from mia.benchmark.headline import recall_noise, recalls
from mia_book.analysis.summaries import size_of, standard_error
from mia_book.drawing.display import escaped, say, show_table
from mia_book.drawing.results import summarised
from mia_book.drawing.style import ATTACKS

recorded = run.tables["recall"][run.tables["recall"]["target"].isin(yours["target"])]
facts = run.manifest | {"targets": yours["target"].nunique()}
both = replace(run, manifest=facts, tables={"recall": pd.concat([recorded, yours])})
attacks = [name for name in run.tables["asr"] if name != "record"]
rows = {
    ATTACKS.get(name, name): summarised(
        recalls(both, name),
        ["yours", "loss", "influence", "newton", "attack_accuracy"],
        recall_noise(run),
    )
    for name in attacks
}
show_table(
    pd.DataFrame(rows).T.rename_axis("Attack"),
    "yours",
    f"The share of each attack's most exposed 1% that a score ranks in its top 5%. {escaped(run.title)}: {size_of(both)}. Compare the column “Your score” with the column “Newton”.",
)
found, noise = recalls(both, attacks[0])[["yours", "newton"]], recall_noise(run)
gain = found["yours"] - found["newton"]
error = standard_error(gain, lambda _: np.hypot(*map(noise, found.mean())))
say(
    f"Against {escaped(next(iter(rows)))}, this score's recall minus the Newton score's is {gain.mean():+.2f} ± {error:.2f}. The second number is one "
    "standard error. It treats the noise of the ground truth as independent for the two scores, so it is somewhat too large."
)

# %% [markdown]
# ## Your own attack
#
# `run_benchmark` also takes a function among its `attacks`. The function gets two arrays of
# models × records: the shadow models' signals, and whether each record was a member. It returns a score for each model and record. A higher score means "member". The benchmark fits each model's threshold on the other
# models, as it does for RMIA. It refuses a function whose scores on a model depend on that model's own members, since a real attacker does not know them.
#
# This example is for regression. It scores a record by its mean absolute error in the other models that lack it, minus its absolute error in the attacked model.

# %% tags=["show"]
import numpy as np

from mia.benchmark import run_benchmark


def calibrated(signals, members):
    errors = np.abs(signals)
    outside = errors * ~members
    usual = (outside.sum(0) - outside) / ((~members).sum(0) - ~members)  # without the model itself
    return usual - errors


small = run_benchmark(
    "diabetes", attacks=["lira", calibrated], shadows=64, targets=2, device=device
)
print(small.tables["asr"][["lira", "calibrated"]].agg(["mean", "max"]).round(3))
