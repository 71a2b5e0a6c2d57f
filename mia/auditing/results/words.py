"""An audit's findings as sentences, for someone who has not read the paper."""

from collections.abc import Mapping
from math import ceil, floor
from typing import Any

from mia._wording import counted, plural
from mia.auditing.exposure.estimate import DERIVED, RANKED
from mia.auditing.exposure.holdout_attack import RATES
from mia.auditing.results.units import Units

TOLERANCE = 0.05  # between a predicted and a measured rate, in a band
TIES = "Some of these tie, with each other or with unlisted ones. Their order means nothing."
STORED, LONE = "stored row", "unique value"  # the reasons for which a record is revealed
REASONS = {
    STORED: "revealed: the model stores it",
    LONE: "revealed: the model knows a category or word that only it has",
    "both": "unusual and badly fitted",
    "neither": "no reason was found",
    "surprising label": "its label disagrees with what models without it predict",
    "surprising target": "its target is far from what models without it predict",
    "extreme target": "its target is extreme",
    "unique words": "holds words that no other record has",
    "rare words": "holds words that few other records have",
    "unique phrase": "has a surprising phrase that no other text has",
    "rare phrase": "has a surprising phrase that few other texts have",
    "unique category": "is alone in its category",
    "rare category": "is in a category with few others",
}
_REMEDIES = {
    STORED: "Choose a model that keeps no training rows. Or serve only its outputs, and audit with "
    'release="predictions".',
    LONE: "Merge or drop rare categories, classes and words before fitting. A penalty does not "
    "hide them.",
    "surprising label": "Check the labels that disagree with the refits, and correct wrong ones.",
    "surprising target": "Check the targets that are far from the refits' predictions.",
    "extreme target": "Cap the extreme targets.",
    "badly fitted": "Check the targets of the badly fitted records.",
    "unusual": "Check the inputs of the unusual records.",
    "both": "Check the inputs and targets of records that are unusual and badly fitted.",
    **dict.fromkeys(("unique words", "rare words"), "Replace rare words by a common token."),
    **dict.fromkeys(("unique category", "rare category"), "Merge the rare categories."),
    **dict.fromkeys(("unique phrase", "rare phrase"), "Mask names, numbers and keys."),
}


def reason(row: Mapping[str, Any]) -> str:
    """Return why a record is exposed, from its row of the table."""
    first = REASONS.get(row["reason"], row["reason"])
    if not row.get("rare_in") or row["revealed"]:
        return str(first)
    rare = f"has a rare value in column {row['rare_in']}"
    return rare if row["reason"] in ("rare value", "neither") else f"{first}, and it {rare}"


def advice(rows: list[dict[str, Any]]) -> list[str]:
    """Return what to do about the reasons of these records."""
    remedies = [_REMEDIES[row["reason"]] for row in rows if row.get("reason") in _REMEDIES]
    if columns := list(dict.fromkeys(row["rare_in"] for row in rows if row.get("rare_in"))):
        remedies.append(f"Merge or cap the rare values in these columns: {', '.join(columns)}.")
    return list(dict.fromkeys(remedies))


def revealed(units: Units) -> str:
    """Return how many units are revealed, and the remedy. Empty if none is."""
    if not (count := units.table["revealed"].sum()):
        return ""
    reasons = units.table["reason"][units.table["revealed"]]
    causes = {STORED: "stores training rows", LONE: "knows a category or word that nobody else has"}
    sentences = [f"The model {causes[each]}. {_REMEDIES[each]}" for each in reasons.unique()]
    return " ".join(
        [
            f"{counted(count, units.name)} {'is' if count == 1 else 'are'} revealed for certain.",
            *sentences,
        ]
    )


def memorises(units: Units, above: float) -> bool:
    """Return whether most units are exposed, so that nothing needs to set one apart."""
    return bool(units.table["attack_accuracy"].median() > above)


def attack_rows(info: Mapping[str, Any]) -> list[dict[str, str]]:
    """Return a table of the attacks that were run against a holdout, if any were."""
    rows = []
    for name, attack in info.get("attack", {}).get("each", {}).items():
        row = {"Attack by": name, "AUC": "{:.2f} ({:.2f} to {:.2f})".format(*attack["auc"])}
        for fpr in RATES:
            rates, too_few = attack[f"tpr_{fpr:g}"], f"needs {1 / fpr:,.0f} held out"
            shown = "{:.1%} ({:.1%} to {:.1%})".format(*rates) if rates else too_few
            row[f"Caught at {100 * fpr:g}% false alarms"] = shown
        rows.append(row)
    return (
        rows if len(rows) < 2 or info["task"] != "signal" else [max(rows, key=lambda r: r["AUC"])]
    )


def percent_up(share: float) -> int:
    """Round up, so that an accuracy which is above a limit never looks as if it were on it."""
    return ceil(100 * share - 1e-9)


def _in_100(share: float) -> str:
    return f"about {percent_up(share)}" if share <= 0.99 else "more than 99"


def interval(row: Mapping[str, Any]) -> str:
    """Return a row's interval as text."""
    return f"{floor(100 * row['accuracy_low'])} to {percent_up(row['accuracy_high'])}"


def headline(units: Units, above: float, info: Mapping[str, Any]) -> str:
    """Return the audit's main finding, in a few sentences."""
    text = _only_ranked(units, info) if info["evidence"] == RANKED else _rates(units, above, info)
    if count := units.table["revealed"].sum():
        some = counted(count, units.name)
        return f"The model reveals {some} for certain, whatever else this audit says. {text}"
    return text


def _only_ranked(units: Units, info: Mapping[str, Any]) -> str:
    order = (
        f"No {units.name} has an attack accuracy here, and one that is ranked low may still be "
        f"exposed. {info.get('to_decide', '')}"
    )
    if "attack" not in info:
        return order.strip()
    return (
        f"Asked whether a record was in the training set, a real attack was right "
        f"{_in_100(info['attack']['accuracy'])} times in 100, over all records. A coin toss gives "
        f"50, and an attacker who trains models like yours usually does far better. {order}"
    ).strip()


def _rates(units: Units, above: float, info: Mapping[str, Any]) -> str:
    table, unit = units
    accuracy = table["attack_accuracy"]
    high, possible = ((table[n] > above).sum() for n in (accuracy.name, "accuracy_high"))
    ends = interval(table.iloc[accuracy.argmax()].to_dict())
    more = f", and {possible - high:,}{' more' if high else ''} may be" if possible > high else ""
    everyone = f" The model memorises most {plural(unit)}, and not just unusual ones."
    return (
        f"Asked whether the most exposed {unit} was in the training set, an attacker would be "
        f"right {_in_100(accuracy.max())} times in 100 (likely {ends}); for a "
        f"typical {unit}, {_in_100(accuracy.median())}. A coin toss gives 50. "
        f"Of {counted(len(accuracy), unit)}, {f'{high:,}' if high else 'none'} "
        f"{'is' if high <= 1 else 'are'} estimated to be above {100 * above:g}{more}."
        f"{everyone if memorises(units, above) else ''}"
    )


def evidence(info: Mapping[str, Any]) -> str:
    """Return a sentence on what the audit rests on."""
    if info["evidence"] == DERIVED:
        return "Derived from the model's last layer, which is all that was fitted."
    if info["evidence"] == RANKED:
        return f"Ranked by {info['ranked_by']}, with no accuracy for any record."
    if info["estimator"] == "shadows":
        return f"Measured on your {info['shadows']} shadow models."
    return f"Measured on {info['refits']} refits of the model."


def confirmation(info: Mapping[str, Any]) -> str:
    """Return what further refits said of the first estimate. Empty if none were trained."""
    if not (check := info.get("verification")) or not check["bands"]:
        return ""
    worst = max(check["bands"], key=lambda band: abs(band["predicted"] - band["measured"]))
    gap = worst["predicted"] - worst["measured"]
    attack = f"A real attack on {check['shadows']} further models of the same recipe"
    if check["confirmed"]:
        return f"{attack} confirmed the first estimate, to within {100 * abs(gap):.1f} in 100."
    if missed := check.get("missed"):
        return (
            f"{attack} did not confirm the first estimate: for {missed:,} it was clearly too low."
        )
    return (
        f"{attack} did not confirm the first estimate to within {100 * TOLERANCE:.0f} in 100. At "
        f"worst ({worst['band']}) it was {100 * abs(gap):.1f} too {'high' if gap > 0 else 'low'}, "
        f"give or take {100 * worst['error']:.1f}."
    )


def plain_notes(info: Mapping[str, Any]) -> list[str]:
    """Return the notes that are not caveats."""
    notes = [note for note in info["notes"] if note not in info["caveats"]]
    if "attack" in info:
        notes.append("Held-out records from another source or period would overstate the risk.")
    return notes
