# %% [markdown]
# # Bring your own score
#
# A recorded run keeps every record's success rate, so a new score can be judged without training
# any shadows. Only the few targets are trained again, from the same seeds. If your copy of the data
# is not the run's, it is refused.
#
# A score is a function from a `mia.benchmark.Target` to one number per member. Put yours in a file,
# and name it in the parameter `function`, as in `mine.py:score`.

# %% tags=["parameters", "show"]
setting: str = "digits"  # a setting that has a run
function: str | None = None  # FILE.py:NAME of your score, in place of the example
targets: int | None = None  # target models, if fewer than the run's
damping: float = 1.0  # the example's ridge, in units of the kernel's mean diagonal
device: str = "auto"  # auto, cpu, cuda or cuda:N
results: str | None = None  # a folder of your own runs, taken in place of the recorded ones

# %% [markdown]
# ## An example: leverage over all layers
#
# The paper leaves open whether earlier layers would help. Linearise the whole network around its
# trained weights. Each record's features are then the gradient of its signal with respect to *all*
# parameters, and their inner products are the tangent kernel. The one-logit Newton score applies as
# it stands. The kernel has a row for each record, so this is for small problems only.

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
from mia_book.drawing.display import say, show_table
from mia_book.drawing.results import summarised
from mia_book.drawing.style import ATTACKS

recorded = run.tables["recall"][run.tables["recall"]["target"].isin(yours["target"])]
both = replace(run, tables={"recall": pd.concat([recorded, yours])})
attacks = [name for name in ("lira", "lira-signed", "rmia", "shokri") if name in run.tables["asr"]]
rows = {
    ATTACKS[name]: summarised(
        recalls(both, name),
        ["yours", "loss", "influence", "newton", "attack_accuracy"],
        recall_noise(run),
    )
    for name in attacks
}
show_table(
    pd.DataFrame(rows).T.rename_axis("Attack"),
    "yours",
    f"Recall of each attack's top 1% within a score's top 5%. {run.title}: {size_of(run)}. Hold the first column against Newton.",
)
found, noise = recalls(both, attacks[0])[["yours", "newton"]], recall_noise(run)
gain = found["yours"] - found["newton"]
error = standard_error(gain, lambda _: np.hypot(*map(noise, found.mean())))
say(
    f"Against {ATTACKS[attacks[0]]}, this score's recall differs from Newton's by {gain.mean():+.2f} ± {error:.2f}. That is one "
    "standard error. It takes the ground truth's noise as independent for the two scores, so it errs wide."
)

# %% [markdown]
# Where it gains, the earlier layers do hold something that the last one misses. Still, `mia.audit`
# does not offer this score. Its time grows with the cube of the number of records, its
# memory with records times parameters, and it has a damping to choose.
