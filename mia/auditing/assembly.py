"""From a model on its training records, and an estimator, to an audit's table and facts."""

from typing import Any

import numpy as np
import pandas as pd

from mia.auditing.report import LARGE_ERROR, UNUSUAL, unseen_caveat
from mia.auditing.result import Audit
from mia.exposure.law import Estimate, Estimator, Law, Privacy
from mia.models.data import per_record
from mia.models.labels import Labelled, predicted_classes
from mia.models.model import Caveat


def _labels(members: Labelled) -> dict[str, Any]:
    if members.labels is None or not members.classes:
        return {}
    reading, names = members.reading, pd.Index(members.classes)
    if reading.predict and reading.classes:  # a tuned threshold need not pick the likeliest
        predicted = pd.Index(reading.classes).get_indexer(np.ravel(reading.predict()))
    else:
        predicted = predicted_classes(reading.outputs)
    return {"label": names[members.labels], "prediction": names[predicted]}


def _reasons(members: Labelled, columns: dict[str, Any]) -> dict[str, np.ndarray]:
    if "leverage" not in columns:
        return {}
    if "label" in columns:
        badly_fitted = np.asarray(columns["label"] != columns["prediction"])
    elif members.task == "multilabel":
        badly_fitted = members.signals().min(1) < 0
    else:
        badly_fitted = columns["loss"] > LARGE_ERROR**2 * columns["loss"].mean()
    names = np.array(["neither", "unusual", "badly fitted", "both"])
    unusual = columns["leverage"] > UNUSUAL * columns["leverage"].mean()
    in_tables = columns.pop("reason", "")
    return {"reason": np.where(in_tables != "", in_tables, names[unusual + 2 * badly_fitted])}


def _notes(members: Labelled, estimate: Estimate[Law], privacy: Privacy) -> list[str]:
    """All that was assumed or looked wrong, with the caveats first."""
    notes, layer = estimate.notes + members.notes, members.reading.layer
    layer = None if estimate.facts.get("refits") else layer  # refits see every step
    if layer and layer.learned_by and "gain_source" not in estimate.facts:
        notes.append(Caveat(unseen_caveat(layer.learned_by, bool(estimate.facts.get("tables")))))
    elif layer and layer.learned_by and layer.solved:  # the contrast was developed on networks
        rough = f"What {layer.learned_by} leaks is measured only on average, so single records"
        notes.append(Caveat(f"{rough} may be far more exposed than these numbers say."))
    ignored = "The estimate ignores the clipping and noise of training with differential privacy"
    if privacy.epsilon is not None:
        bound = f"ε = {privacy.epsilon:g} and δ = {privacy.delta or 0:g}"
        notes.append(f"{ignored}, and both rates are capped at what {bound} allow.")
    elif members.reading.private:
        notes.append(
            Caveat(f"{ignored}, so it may be too high. Pass epsilon= and delta= to cap it.")
        )
    return sorted(notes, key=lambda note: not isinstance(note, Caveat))


def assemble(
    members: Labelled,
    estimator: Estimator,
    fpr: float,
    privacy: Privacy,
    groups: Any = None,
    by: str = "group",
) -> Audit:
    """One row per record, and the facts that a report states. `by` says what `groups` are."""
    reading, count = members.reading, len(members.targets)
    grouping = {} if groups is None else {"group": per_record("groups", groups, count)}
    estimate = estimator(members)
    rates, columns = privacy.capped(estimate.law.success(fpr), fpr), _labels(members)
    reasons = _reasons(members, columns := columns | estimate.columns)
    index = pd.RangeIndex(count, name="record") if reading.ids is None else reading.ids
    table = pd.DataFrame({**rates, **reasons, **columns, **grouping}, index)
    notes = _notes(members, estimate, privacy)
    info = {
        "model": reading.description,
        "task": members.task,
        "estimator": "last layer",
        "refits": 0,
        "gain": 1.0,
        "gain_source": None,
        **estimate.facts,
        "fpr": float(fpr),
        **{name: value and float(value) for name, value in vars(privacy).items()},
        "learned_features": bool(reading.layer and reading.layer.learned_by),
        "caveats": [str(note) for note in notes if isinstance(note, Caveat)],
        "notes": list(map(str, notes)),
        **({"groups": by} if grouping else {}),
    }
    return Audit(table, info, reading.record, estimate.tokens)
