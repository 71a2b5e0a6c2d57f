# %% [markdown]
# # Measuring any model with refits
#
# A random forest has no {term}`last layer`, and a network learns in more layers than its last. To audit such a model, `mia.audit` trains the same {term}`recipe` again on resamples of the records.
# We call those models {term}`refits <refit>`, and the result *measured* evidence. One estimator serves any number of refits from eight up, people, language models, and {term}`shadow models <shadow model>` that you already have.
# Fewer refits [only improve an order](embeddings.ipynb#one-more-training).

# %% tags=["parameters", "show"]
trees: int = 30  # in the forest of the first example
results: str = None  # a folder of your own runs, taken in place of the recorded ones

# %%
from mia_book.analysis.parameters import check_positive

check_positive(trees=trees)

# %% tags=["show"]
from sklearn.datasets import load_diabetes
from sklearn.ensemble import RandomForestRegressor

import mia

X, y = load_diabetes(return_X_y=True)
forest = RandomForestRegressor(trees, random_state=0).fit(X, y)
for refits in (8, 16, 32):
    table = mia.audit(forest, X, y, refits=refits).table
    print(refits, "refits:", table.filter(like="accuracy").median().round(2).to_dict())

# %% [markdown]
# ## The method
#
# We want each record's distance $d$, at which an attacker is right with the chance $\Phi(d/2)$. A few refits measure it with much noise, and the records that look most exposed are then mostly those with the largest errors.
# So we combine each record's measurement with what the other records show, by empirical Bayes.
#
# **Resampling.** Shadow models are trained on halves of a {term}`pool` of $2n$ records, and you have only $n$. We imitate the pool with two copies of each record.
# A refit then has a record 0, 1 or 2 times, with the chances ¼, ½ and ¼. We draw the records in pairs whose counts add up to 2. So all refits have the same size and number of steps, whose changes would hide the records. A refit varies as much as a model on half of a real pool. Your own model counts as one more.
#
# **The measurement.** The *out* models have the fewest copies of the record, and the *in* models are the others. As LiRA does, we fit a Gaussian to the {term}`signal` on each side.
# Variances are shrunk toward those of records with a similar mean signal, an idea from BaVarIA (Brännvall, 2026). Training can move the mean and narrow the spread, and we hold both effects in one complex number,
#
# $$
# z = \frac{m_{\text{in}} - m_{\text{out}}}{\sqrt{(s_{\text{in}}^2 + s_{\text{out}}^2)/2}} + \frac{i}{\sqrt2}\log\frac{s_{\text{out}}^2}{s_{\text{in}}^2} .
# $$
#
# Heavy tails can make $|z|$ large while the attack is rarely right, so we shorten $z$ to what LiRA's own likelihood ratios support.
# At the true distance $d$, we take $z$ to be Gaussian around a point at the length $cd$, where $c$ is the mean number of copies by which the sides differ. Each part has the variance $(1/n_{\text{in}} + 1/n_{\text{out}})(1 + c^2d^2/8)$.
#
# **The prior.** A ridge regression over all records predicts $z/c$ from three things that do not depend on which models had the record: the signal's mean, its spread, and [the order from one model](embeddings.ipynb).
# A *usual* record's distance is log-normal around that prediction. A share $w$ of the records are *outliers*, whose accuracy is uniform from ½ to 1.
# A few models can be split into two sides in only a few ways, so a usual record may also be separated by a fluke. We fit $w$ and the log-normal's width by maximum likelihood, and report the posterior mean of the accuracy.
# The constants stand with their reasons in `mia_audit/evidence/`.
#
# **The interval.** The lower end must not fail a safe model because one of many noisy measurements is high. It is the 5% quantile with the fitted $w$, and allows generously for flukes. The upper end must not clear a single exposed record among safe ones.
# It is the 95% quantile with a $w$ of at least 0.003 and $3/n$. A tree's signal has few values and is far from Gaussian, so there the interval also takes in a binomial one.
# Last, a real pool has other records than yours, which copies cannot imitate. We widen each interval for that by a fixed rule.

# %%
import pandas as pd

from mia._wording import duration
from mia.benchmark import load_run
from mia_audit.refits.measurement import RESAMPLING
from mia_book.drawing.display import say, show_table

say(
    "The lower end $d$ becomes ${}d - {}$, and the upper end at least ${}d + {}$. Each moves by at least {} times the mean distance, taken as 2 at most. ".format(
        *RESAMPLING
    )
    + "We chose these numbers on the development cases of [the chapter on the gate](gate.ipynb), which measures how often the intervals hold the truth."
)

# %% [markdown]
# ### How many refits?

# %%
audits = load_run("gate", results=results).tables["runs"].query("evidence == 'measured'")
errors = audits["top_predicted"] - audits["top_measured"]
few, many = errors[audits["refits"] == 8], errors[audits["refits"] >= 32]
say(
    f"With eight refits, the mean estimate of the top 5% was over 0.07 too high in {(few > 0.07).sum()} of the {len(few)} audits in [the study of the gate](gate.ipynb), by up to {few.max():.2f}. "
    f"With 32 or more, it was in {(many > 0.07).sum()} of {len(many)}. It was never more than {-errors.min():.2f} too low. So eight refits are for a screen. Fewer are further off, and give no accuracies."
)

# %% [markdown]
# ### Several signals
#
# A person has a signal for each row, and a model may have several outputs. We keep the best of three attacks: on each signal alone, on their standardised sum, and on a sum whose weights come from separate refits.
# An attack that also learns the signals' correlations can be stronger. A [derived estimate](attack_accuracy.ipynb) has no sampling noise, so it stands wherever the measured interval holds it.
#
# ## Are the refits your recipe?
#
# A clone of a scikit-learn model lacks the arguments that were passed to `fit`, and a training function can be out of date. So the audit first refits on all your records, up to six times.
# Your model must be about as close to one of those refits as they are to each other. Otherwise the records are only ranked. The check cannot see a difference that is smaller than the recipe's own randomness, even if it exposes a few records.
#
# A random recipe can hide from that check that you passed the wrong records, such as your test data. So once there are enough refits to pass, the audit also asks whether your model lies amid them, and fits the records as they do.
# If it is more of a stranger than 39 refits in 40, a caveat stops the pass. That catches most such mistakes, but not all. It also stops up to one honest audit in 40, where the seed matters more than the records.
#
# A model may also split its own rows, for a target encoder, for early stopping or to choose a penalty. A repeated row on both sides of such a split would make the refits leak more than the model.
# So the audit keeps a row's repeats in one fold. Where no parameter sets the split, it passes each row once, with its count as a weight.
#
# ## Cost
#
# SACRO-ML audits such models too. We time its LiRA attack with 64 shadow models beside our default audit.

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
    f"Default audits of {cost['records'][0]:,} records of a survey, with only predictions released, on one core of {timed.manifest['hardware']}. Each library has its default parameters, or [those that a report advises](mending.ipynb#advice-for-each-family). "
    "Each time is the median of three runs after a warm-up.",
)
small, large = growth.iloc[0], growth.iloc[-1]
say(f"""
With eight refits of naive Bayes, an audit of {small.records:,.0f} records took {duration(small.seconds)} and {small.megabytes:.0f} MB, and one of {large.records:,.0f} took {duration(large.seconds)} and {large.megabytes:.0f} MB.
`mia benchmark audits` measures these times again. The comparison needs `pip install sacroml`.
""")
