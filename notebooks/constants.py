# %% [markdown]
# # Constants of the predictions
#
# The predicted {term}`attack accuracy` depends on empirical constants: ten for [fully trained networks](embeddings.ipynb), and two for
# [the ridge penalty](attack_accuracy.ipynb#the-ridge). This appendix lists them and says how we chose them. It also gives the detailed results for
# networks that are audited with refits.
#
# The tables cover the recorded {term}`settings <setting>`, and further small cases with 200 {term}`shadow models <shadow model>` each.
# "Thumbnails" are CIFAR-10 images reduced to 8 × 8 pixels. In the "map squares" cases, a square of the map of California is a category with its own embedding.
# Every case that is not marked as held out is {term}`development data`, so its results are optimistic.

# %% tags=["parameters"]
results: str | None = None  # a folder of your own runs, used in place of the recorded ones

# %%
from dataclasses import asdict

import pandas as pd
from mia.auditing.exposure.constants import TUNING

from mia.benchmark import load_run
from mia.scores.ridge import EARLY_STOPPING, STATIONARY
from mia_book.drawing.display import say, show_table
from mia_book.studies.network_cases import HELD_OUT
from mia_book.studies.network_tuning import RATE_WEIGHT, RECORD_WEIGHT, SETTING_WEIGHT

tables = load_run("networks", results=results).tables

# %% [markdown]
# ## The constants
#
# The command `mia benchmark networks` fits eight of the ten constants for networks to the {term}`ground truth` of the development cases. It minimises the sum of the
# fourth powers of the errors, so that the largest errors count most.

# %%
say(
    "The sum has three kinds of error, whose weights we chose. The error in the mean attack accuracy of a {term}`risk group` has the weight 1. "
    f"The root mean square error of single records has the weight {RECORD_WEIGHT}, and the error in a group's {{term}}`true-positive rate` has the weight {RATE_WEIGHT}. "
    f"All errors of a setting with a recorded run are then multiplied by {SETTING_WEIGHT}. So the fit favours the settings whose results the chapter on networks reports. "
    "For Energy and California, the fit and the table of refits below used CPU runs, and not the GPU runs that other chapters show."
)
MEANINGS = {
    "by_thresholds": "Weight of the shared-threshold attack's distance in the mean distance",
    "by_gain": "Weight of √γ times the last layer's distance in the mean distance",
    "shared": "Part of the distance that all records share, relative to the part that varies",
    "clarity": "Gap between members and holdout, in standard errors, at which their quantiles get half the weight",
    "fading": "Exponent f in the weight of the prediction made without a holdout",
    "narrowing": "Factor c in the assumed ratio of standard deviations, r = 1 / (1 + c d)",
    "doubt": "Standard deviation of the logarithm of a record's distance",
    "tables": "Factor on the distance from an embedding table",
    "noise": "Variance ν that random training adds to a token's vector",
    "worth": "Number of refits that the audited model's own ranking counts as",
}
fitted = tables["constants"].set_index("constant")["fitted"].map("{:.2f}".format, "ignore")
constants = pd.DataFrame({"Used": asdict(TUNING), "Fitted": fitted}).loc[list(MEANINGS)]
show_table(
    constants.set_axis(pd.Index(MEANINGS.values(), name="Constant")),
    "constants",
    "The constants that an audit uses, and the values that the command fits. The values in use were fitted to slightly less data, and were fixed before "
    "the held-out settings were scored. We chose the last two constants without a fit. The chapter on networks defines the distance d and the gain γ.",
)
trials = tables["trials"][~tables["trials"]["setting"].isin(HELD_OUT)]
trials = trials.pivot(index="case", columns="trial", values="recall")
noises = (
    trials.filter(like="noise").mean().sort_index(key=lambda names: names.str[6:].astype(float))
)
say(
    "The constant ν mainly affects the ranking, so we measured the {term}`recall` of the ground truth's top 5% within the prediction's top 20%. Its mean over the development cases with embeddings is "
    + ", ".join(f"{v:.2f} at ν = {k[6:]}" for k, v in noises.items())
    + "."
)

# %% [markdown]
# ## The constants of the ridge penalty

# %%
say(
    "An audit tests whether training converged by measuring the Newton decrement, which says how much one more Newton step would lower the loss. It does so with the penalty that brings the weights closest to a stationary point. "
    f"If the remaining decrement per parameter is below {STATIONARY}, the audit uses that penalty. "
    f"Otherwise it uses {EARLY_STOPPING} times the penalty that maximises the evidence. The table shows how the error depends on this multiple."
)
ridges = tables["ridges"].pivot(index=["case", "left"], columns="multiple", values="worst")
ridges = ridges.map("{:+.3f}".format, "ignore").rename(columns="× {:g}".format)
ridges = ridges.rename(index="{:.2g}".format, level=1)
show_table(
    ridges.rename_axis(index=["Case", "Remaining decrement"], columns=None),
    "ridges",
    "Predicted minus measured attack accuracy in the risk group with the largest error, for one target model, at five multiples of the penalty that maximises the evidence. "
    "Where training did not converge, a larger penalty lowers the prediction. BloodMNIST is at reduced scale, on rebuilt data.",
)

# %% [markdown]
# ## Networks with refits
#
# A network's audit can [add refits](embeddings.ipynb#where-one-model-cannot-tell) to its {term}`holdout`. The table shows what each number of {term}`refits <refit>` changes.
# It leaves out the two CIFAR networks, which were too slow to refit.

# %%
held = tables["refits"]["setting"].isin(HELD_OUT).map({True: " (held out)", False: ""})
means = tables["refits"].assign(case=tables["refits"]["case"] + held)
means = means.groupby(["case", "refits"], sort=False).agg(
    {"recall": "mean", "worst": lambda each: max(each, key=abs)}
)
cells = means.apply(lambda row: f"{row.recall:.2f}, {row.worst:+.2f}", axis=1).unstack(sort=False)
show_table(
    cells.rename(columns="{} refits".format).rename_axis(index="Case", columns=None),
    "refits",
    "Each cell has two numbers, from one or two target models. The first is the recall of LiRA's top 5% within the prediction's top 20%. "
    "The second is predicted minus measured attack accuracy in the risk group with the largest error. Refits help most where a network fits all its training records.",
)
