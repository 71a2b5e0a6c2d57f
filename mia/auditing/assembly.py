"""From a model on its training records, and an estimator, to an audit's table and facts."""

from typing import Any

import numpy as np
import pandas as pd

from mia._arrays import slices
from mia.auditing.report import STANDING_OUT
from mia.auditing.result import Audit
from mia.exposure.law import Estimator
from mia.models.data import per_record
from mia.models.labels import Labelled


def _predicted(outputs: np.ndarray) -> np.ndarray:
    parts = (outputs[rows] for rows in slices(len(outputs), 4096))
    return np.concatenate([p.argmax(1) if p.shape[1] > 1 else 1 * (p[:, 0] > 0) for p in parts])


def _reasons(novelty: np.ndarray, loss: np.ndarray) -> np.ndarray:
    unusual, misfit = (values > np.quantile(values, STANDING_OUT) for values in (novelty, loss))
    names = np.array(["neither", "unusual", "badly fitted", "both"])
    return np.asarray(names[unusual + 2 * misfit])


def assemble(
    members: Labelled, estimator: Estimator, fpr: float, groups: Any = None, by: str = "group"
) -> Audit:
    """One row per record, and the facts that a report states. `by` says what `groups` are."""
    reading, count = members.reading, len(members.targets)
    grouping = {} if groups is None else {"group": per_record("groups", groups, count)}
    estimate = estimator(members)
    scores, notes = dict(estimate.columns), members.notes + estimate.notes
    columns: dict[str, Any] = estimate.law.success(fpr)
    columns["reason"] = _reasons(scores.pop("novelty"), scores["loss"])
    if members.labels is not None and members.classes:
        predicted, names = _predicted(reading.outputs), pd.Index(members.classes)
        columns |= {"label": names[members.labels], "prediction": names[predicted]}
        if (right := np.mean(predicted == members.labels)) <= 1 / len(names):
            notes.append(
                f"The model predicts {right:.1%} of these labels, no better than chance. Check the "
                "order of the classes, and that these are its training records."
            )
    index = pd.RangeIndex(count, name="record") if reading.ids is None else reading.ids
    info = {
        "model": reading.description,
        "task": members.task,
        "gain": estimate.law.gain,
        "gain_source": None,
        **estimate.facts,
        "fpr": float(fpr),
        "learned_features": bool(reading.layer and reading.layer.learned_features),
        "notes": notes,
        **({"groups": by} if grouping else {}),
    }
    return Audit(pd.DataFrame(columns | scores | grouping, index), info, reading.record)
