# %% [markdown]
# # People, not rows
#
# A patient often has several rows in a data set, one for each visit, and an attacker who knows the patient may know all of those
# rows. Each visit can look safe by itself, because without it the model would learn much the same from the patient's other visits.
# But the attacker wants to know whether the *patient* took part. With `person=`, an audit estimates the {term}`attack accuracy` of an
# attacker who uses all of a person's rows together.

# %% tags=["parameters", "show"]
count: int = 400  # the number of simulated patients in the example
rerun: bool = (
    False  # whether to run the attacks again, which takes minutes and needs the California data
)
results: str | None = None  # a folder of your own runs, used in place of the recorded ones

# %% tags=["show"]
from sklearn.linear_model import LogisticRegression

import mia
from mia_book.studies.people_accuracy import patients

visits, outcome, patient = patients(count)
model = LogisticRegression().fit(visits, outcome > 0)
people = mia.audit(model, visits, outcome > 0, person=patient, refits=0).people
top = people.nlargest(3, "attack_accuracy")
print(top[["records", "attack_accuracy", "highest_record"]].round(2))

# %% [markdown]
# The output lists the three most exposed of these simulated patients: the number of visits, the patient's attack accuracy, and the
# highest attack accuracy of any one visit. Each of these patients is more exposed than any of their visits.
#
# ## Derivation
#
# We first estimate how the model would change if a person were left out, and then compare that change with the random variation
# between models.
#
# Choose coordinates in which the Hessian of the {term}`last layer` is the identity $I$. Let the matrix $Z$ hold the features of one
# person's rows. Let $g$ and $W$ be the first and second derivatives of those rows' losses with respect to the model's outputs. The person
# contributes $M = Z^\top W Z$ to the Hessian, so one Newton step without the person moves the weights by
#
# $$
# \begin{aligned}
# s &= (I - M)^{-1} Z^\top g \\
# &= Z^\top (I - WZZ^\top)^{-1} g .
# \end{aligned}
# $$
#
# The second form follows from Woodbury's identity, and is cheaper when the person has few rows. For least squares the step is exact. Let
# the rows of $B$ be the gradients of the person's {term}`signals <signal>` with respect to the weights. Leaving the person out then
# shifts those signals by $Bs$.
#
# Each of the other people is in the training set or not, independently of the rest. The weights therefore have the covariance
# $C = \sum \omega\, ss^\top$, where the sum is over the other people and $\omega \approx 1/2$ [as for single rows](attack_accuracy.ipynb).
# When the person is a {term}`member`, and when not, the person's signals have the covariances
#
# $$
# \begin{aligned}
# \Sigma_{\text{in}} &= BCB^\top, \\
# \Sigma_{\text{out}} &= B(I - M)^{-1}C\,(I - M)^{-1}B^\top .
# \end{aligned}
# $$
#
# There is a basis in which both covariances are diagonal. In that basis the signals are independent, and we combine them in the same
# way as the several outputs of one model. If the two covariances are similar, the attack accuracy is $\Phi(d/2)$, where $d$ is the
# Mahalanobis length of the shift $Bs$. A person with one row gets the same estimate as that row, and identical rows count as one row with
# a larger weight.
#
# **With {term}`refits <refit>`,** each refit includes either all of a person's rows or none, and [the estimator](refits.ipynb#several-signals) treats the rows' signals as several signals of one unit.
#
# ## Against a real attack
#
# To test the estimates, we train {term}`shadow models <shadow model>` on random halves of the people. For each person, the attack
# combines the signals into one number with Fisher's linear discriminant, and runs {term}`LiRA` on that number. Both steps are fitted without
# the model that is being attacked.
#
# We use five kinds of model and two data sets: simulated patients, and real California housing districts. In the second, all districts
# in one square of the map count as one person. Both are {term}`development data`. We first check {term}`calibration`: we sort the people into
# {term}`risk groups <risk group>`, and compare each group's predicted and measured mean. As a {term}`baseline`, we audit single rows and give
# each person the attack accuracy of their *worst row*, the most exposed one. We also report {term}`recall`, which in this chapter is
# the share of the most exposed 5% of people that a ranking puts in its top 20%.

# %%
from mia.benchmark import load_run
from mia_book.drawing.display import say, show_figure, show_table
from mia_book.drawing.style import GREEN, GREY, panels, shared_legend
from mia_book.studies.people_accuracy import measure_people

AIM = 0.03
tables = (measure_people() if rerun else load_run("people", results=results)).tables
means = tables["bands"].groupby(["data", "model", "band"], sort=False).mean()
figure, grid = panels(2)
for axes, (data, own) in zip(grid, means.groupby("data", sort=False), strict=True):
    axes.plot([0.5, 1], [0.5, 1], "--", color=GREY, lw=1)
    axes.plot(own["row"], own["measured"], "o", color=GREY, mfc="white", ms=4, label="Worst row")
    axes.plot(own["predicted"], own["measured"], "o", color=GREEN, ms=4, label="Audit of people")
    axes.set(title=data, xlabel="Predicted attack accuracy", ylabel="Measured attack accuracy")
shared_legend(figure)
show_figure(
    figure,
    "reliability",
    "Calibration on development data. Each point is one risk group of people for one kind of model, averaged over three target models. "
    "A point above the diagonal means that the prediction underestimates the risk, as the worst row does.",
    "Two scatter plots of measured against predicted attack accuracy. The audits of people lie near the diagonal, and the worst rows lie above it.",
)
cases = tables["recall"].groupby(["data", "model"], sort=False).mean()
cases["worst"] = (
    means.eval("predicted - measured").groupby(["data", "model"]).agg(lambda e: max(e, key=abs))
)
columns = {"shadows": ("Shadow models", ".0f"), "worst": ("Largest error", "+.3f")}
columns |= {"person": ("Recall, audit", ".2f"), "row": ("Recall, worst row", ".2f")}
shown = cases.assign(**{t: cases[c].map(f"{{:{f}}}".format) for c, (t, f) in columns.items()})
show_table(
    shown[[title for title, _ in columns.values()]].rename_axis(["Data", "Model"]),
    "accuracy",
    "Calibration and recall on development data, averaged over three target models. The error is a risk group's predicted minus its measured "
    "attack accuracy, and we show the largest in size. The audits of the forest and of boosting use eight refits, and the others use none.",
)

# %% [markdown]
# ## Against counting rows
#
# A person with many rows has more effect on the model. So an even simpler baseline ranks people by their number of rows, and needs no
# model at all.

# %%
RANKINGS = {"person": "Audit of people", "count": "Number of rows", "row": "Worst row"}
ranked = tables["recall"]
recalls = ranked.groupby(["data", "model"], sort=False)[list(RANKINGS)].mean()
show_table(
    recalls.rename(columns=RANKINGS).map("{:.2f}".format).rename_axis(["Data", "Model"]),
    "counting",
    "The recall of three rankings of people on development data, against the same attack, averaged over "
    "three target models. Ties are broken at random. A random ranking has a recall of 0.20.",
)
DATA = {
    "Simulated patients": "simulated patients",
    "California by map square": "real housing districts, where a square of the map counts as a person",
}
near = (cases["worst"].abs() <= AIM).groupby("data", sort=False).agg(["sum", "size"])
counts = ", and for ".join(f"{a} of {b} kinds on {DATA[data]}" for data, (a, b) in near.iterrows())
understated = max(0, -means.eval("predicted - measured").min())
simulated, real = (recalls.loc[data].mean() for data in DATA)
say(
    f"We compared audits of people with a real attack, for several kinds of model. Every risk group's "
    f"mean was predicted to within {AIM} for {counts}. The largest underestimate of a group's mean was {understated:.2f}. "
    "We also compared the audit's ranking with simply counting each person's rows. "
    f"Of the most exposed 5% of the patients, the audit puts {simulated['person']:.0%} in its top 20%, counting visits puts "
    f"{simulated['count']:.0%} there, and ranking by each patient's most exposed visit {simulated['row']:.0%}. "
    f"On the districts, the same three shares are {real['person']:.0%}, {real['count']:.0%} and {real['row']:.0%}. "
    "All of these cases are development data.",
    "people-headline",
)
