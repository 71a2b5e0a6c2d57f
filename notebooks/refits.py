# %% [markdown]
# # Measuring any model with refits
#
# A random forest has no {term}`last layer`, and a network learns in more layers than its last. To audit such a model, `mia.audit` trains the same {term}`recipe` again on resamples of the records.
# We call those models {term}`refits <refit>`, and the result *measured* evidence. One estimator serves any number of refits from two up, people, language models, and {term}`shadow models <shadow model>` that you already have.

# %% tags=["parameters", "show"]
trees: int = 30  # in the forest of the first example
results: str | None = None  # a folder of your own runs, taken in place of the recorded ones

# %% tags=["show"]
from sklearn.datasets import load_diabetes
from sklearn.ensemble import RandomForestRegressor

import mia

X, y = load_diabetes(return_X_y=True)
forest = RandomForestRegressor(trees, random_state=0).fit(X, y)
for refits in (2, 8, 32):
    table = mia.audit(forest, X, y, refits=refits).table
    print(refits, "refits:", table.filter(like="accuracy").median().round(2).to_dict())

# %% [markdown]
# ## The method
#
# We want each record's distance $d$, at which an attacker is right with the chance $\Phi(d/2)$. A few refits measure it with much noise, and the records that look most exposed are then mostly those with the largest errors.
# So we combine each record's measurement with what the other records show, by empirical Bayes.
#
# ### Resampling
#
# The attacker's shadow models are trained on random halves of a {term}`pool` of $2n$ records. You have only $n$, and a model of half the size leaks differently. So we imitate the pool with two copies of each record.
# A refit then has a record 0, 1 or 2 times, with the chances ¼, ½ and ¼. That count has mean 1, so a refit has the full size. It has variance ½, so refits vary as much as models on halves of a real pool do.
# The shares are exact within short blocks of refits, and the first two refits differ by one copy of every record. Your own model counts as one more, which has each record once.
#
# ### Each record's measurement
#
# The *out* models are those with the fewest copies of the record, and the *in* models are the others. As LiRA does, we fit a Gaussian to the {term}`signal` on each side. Each count has its own mean when we compute variances, since a second copy's effect is no noise.
# The variance within the sides is shrunk toward that of the $2\sqrt n$ records with the nearest mean signal, and each side's variance toward that result. Each of these two steps gives its target the weight of four models. The idea of such a prior comes from BaVarIA (Brännvall, 2026).
#
# Training can move the signal's mean, and it can narrow its spread. We hold both effects in one complex number,
#
# $$
# z = \frac{m_{\text{in}} - m_{\text{out}}}{\sqrt{(s_{\text{in}}^2 + s_{\text{out}}^2)/2}} + \frac{i}{\sqrt2}\log\frac{s_{\text{out}}^2}{s_{\text{in}}^2} ,
# $$
#
# with the signal's sign chosen so that training raises it on average. If training has no effect, each part has the variance $e^2 = 1/n_{\text{in}} + 1/n_{\text{out}}$.
# Heavy tails can make $|z|$ large while the attack is rarely right. So we also compute LiRA's log-likelihood ratio $L$ in every model, and take half the difference between the two sides' means of $\tanh(L/2)$.
# If unit Gaussians would give that value at a smaller distance, we shorten $z$ to that distance.
#
# At the true distance $d$, we take $z$ to be Gaussian around a point at the length $cd$, with the variance $e^2(1 + c^2d^2/8)$ in each part. Here $c$ is the mean number of copies by which the sides differ.
# A second copy counts as its mean effect over all records divided by the first copy's, kept between 0.2 and 1.
#
# ### The prior
#
# A ridge regression over all records predicts $z/c$ from three things that do not depend on which models had the record: the signal's mean, its spread, and [the order from one model](embeddings.ipynb) if there is one.
# Each enters as the normal score of its rank, with squares and products. The spread of $m$ models is noisy, so its score is multiplied by $\max(1 - 4/m, 0)$.
# The prediction starts at the mean of $z/c$ times $e^{q/2 - 1/8}$, where $q$ is the normal score of the order. The regression fits only what that leaves, so the order stays where the refits show little. Call the prediction $\hat z$. The prior is a mixture:
#
# - A *usual* record has a log-normal $d + 0.1$ with the mean $|\hat z| + 0.1$. Its direction follows von Mises's law around that of $\hat z$, with concentration 6.
# - A share $w$ of the records are *outliers*, with any direction and an accuracy that is uniform from ½ to 1.
#
# A few models can be split into two sides in only a few ways, so a usual record may be separated by a fluke. We give that the chance of three of those splits, times $\Phi(5 - |z|)$, since a fluke cannot be arbitrarily large.
# A fluke's measurement says nothing of its distance.
#
# We fit $w$ and the width of the log-normal by maximum likelihood, where only a $|z|$ above $3e$ can be a fluke, and compute each posterior on a grid. The estimate is the posterior mean of the accuracy.
#
# ### The interval
#
# The two ends guard against different errors. The **lower end** must not fail a safe model because one of many noisy measurements is high. It is the 5% quantile with the fitted $w$, which can be as small as $1/n$.
# It also allows for flukes of any size in ten of the splits. The **upper end** must not clear a single exposed record among safe ones.
# It is the 95% quantile with a $w$ of at least 0.003 and $3/n$, and assumes that a second copy adds nothing for an outlier.
#
# A tree's signal has few values, and is far from Gaussian. At worst, a model without the record gives a member's value with the chance $2\Phi(-d/2)$, and otherwise shows itself for certain.
# For such signals the interval also takes in Jeffreys's binomial interval for that chance.
#
# Last, a real pool has other records than yours. One of them may resemble a rare record and hide it, or move a tree's split away from a record that lies beside it in your sample. Copies cannot imitate that, so we widen each interval by a fixed rule.

# %%
import pandas as pd

from mia._wording import duration
from mia.auditing.refits import RESAMPLING
from mia.benchmark import load_run
from mia_book.drawing.display import say, show_table

say(
    "The lower end $d$ becomes ${}d - {}$, and the upper end becomes ${}d + {}$ if that is higher. "
    "Each end moves by at least {} times the mean distance, taken as 2 at most, since the other records matter more where a model memorises much. ".format(
        *RESAMPLING
    )
    + "We chose these numbers on the development cases of [the next chapter](gate.ipynb), which measures how often the intervals hold the truth."
)

# %% [markdown]
# ### Several signals
#
# A person has a signal for each row, and a model with several outputs has one for each output. We measure three attacks, and keep the best: on each signal alone, on the sum of the standardised signals, and on a weighted sum.
# The weights come from the refits that have the unit twice, and those refits take no other part in that attack. An attack that also learns the correlations between the signals can be stronger.
#
# ### With a derived estimate
#
# If [one model gives the accuracy](attack_accuracy.ipynb) and its interval is too wide to decide, refits narrow the interval. The derived estimate has no sampling noise, so it stands wherever the measured interval holds it.
#
# ## Are the refits your recipe?
#
# A clone of a scikit-learn model lacks the arguments that were passed to `fit`, and a training function can be out of date. So the audit first
# trains a refit on all of your records, and compares its signals with your model's. If they differ, a second refit, with another seed and order, shows how much two
# refits differ. Your model must be about that close to one of the refits, in the root mean square difference, the mean difference and the largest difference. If it is unlike each of six, the refits
# only rank the records. The check cannot see a difference that is smaller than the recipe's own randomness, even if it exposes a few records.
#
# ## Cost
#
# SACRO-ML audits such models too. We time its LiRA attack, which also scores each record, in the same run as our default audit.
# It uses 64 shadow models and writes no report.

# %%
timed = load_run("audits", results=results)
cost, growth = timed.tables["refits"], timed.tables["growth"]
names = {"RandomForest": "Forest", "XGB": "XGBoost", "LGBM": "LightGBM"}
table = pd.DataFrame(
    {
        "Model": cost["family"].map(names) + cost["advised"].map({False: "", True: ", as advised"}),
        "Outcome": cost["outcome"],
        "Refits": cost["refits"],
        "One fit": cost["fit"].map(duration),
        "Audit": cost["audit"].map(duration),
    }
)
if "sacroml" in cost:
    peer = f"Share of SACRO-ML {cost['sacroml_version'][0]}"
    table[peer] = (cost["audit"] / cost["sacroml"]).map("{:.0%}".format)
show_table(
    table,
    "cost",
    f"Default audits of {cost['records'][0]:,} records of a survey, on one core of {timed.manifest['hardware']}. Each library has its default parameters, or [those that a report advises](mending.ipynb#advice-for-each-family). "
    "Each time is the median of three runs after a warm-up.",
)
small, large = growth.iloc[0], growth.iloc[-1]
say(f"""
The audit's own computation grows linearly with the number of records. With eight refits of naive Bayes, whose fits take little time, an audit of
{small.records:,.0f} records took {duration(small.seconds)} and allocated {small.megabytes:.0f} MB. One of {large.records:,.0f} took {duration(large.seconds)} and {large.megabytes:.0f} MB.
`mia benchmark audits` measures these times again. It needs the `families` extra, and `pip install sacroml` for the comparison.
""")

# %% [markdown]
# ## Check it on your own model
#
# `mia.verify` takes the arguments of `mia.audit`. It keeps the first estimate, from one model or from eight refits, and compares it with 64 further refits that had no part in it.
# In the output, a `band` is a {term}`risk group`, and `error` is the standard error of the measurement.

# %% tags=["show"]
import pandas as pd

checked = mia.verify(forest, X, y, refits=8)
print(pd.DataFrame(checked.info["verification"]["bands"]).round(3).to_string(index=False))
