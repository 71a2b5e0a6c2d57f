"""The signal's law one layer down: a row of an embedding table is fitted to the few who use it.

Let g be the gradient of a record's signal in its token's row, and c the number of records that hold
that token. The row's curvature grows as c, so a record with the pull p moves its own signal by

    shift ∝ √p Σ ‖g‖² / c,

and the c − 1 others, and the noise of training, by

    spread² ∝ Σ ‖g‖² ((c − 1) / c² + noise).

The chapter on ranked evidence derives both, and says what is empirical in them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from torch import nn

from mia.auditing.models.lookups import embedding_tables
from mia.auditing.models.model import Lookups
from mia.auditing.models.tasks import Labelled
from mia.auditing.notes import Note

_WEIGHT = 3.4  # of a table's distance beside the last layer's. It only sets an order.
_NOISE = 0.1  # the variance that training's randomness adds to a row
_FEW = 5  # records that hold a token which is called rare
_CLEAR = 10  # times the longest unused row, from which a row has surely been trained


@dataclass(frozen=True)
class TableLaw:
    """One table's part in each record's law, up to a factor that all records share."""

    lookups: Lookups
    holders: np.ndarray  # of each entry's token: records, or people where there are any
    shift: np.ndarray
    others: np.ndarray  # the variance from the other holders of its tokens
    total: np.ndarray  # Σ ‖g‖²
    unit: float  # the mean of p ‖g‖², which makes the distance free of the vectors' scale

    def distance(self) -> np.ndarray:
        """Return shift / spread.

        The variance is multiplied by 1 + total / mean(total), since a signal with a large gradient
        saturates.
        """
        variance = (self.others + _NOISE * self.total) * (1 + self.total / self.total.mean())
        spread = np.sqrt(self.unit * variance)
        return np.asarray(
            np.divide(_WEIGHT * self.shift, spread, np.zeros_like(spread), where=spread > 0)
        )


def table_laws(members: Labelled) -> tuple[list[TableLaw], list[Note]]:
    """Return a law for each table that may have been trained, and notes on them.

    It takes a pass back through the model.
    """
    if not ((layer := members.reading.layer) and layer.look_up):
        return [], []
    directions, pulls = members.signal_gradient()
    pulls = pulls * (1 if (weights := members.weights()) is None else weights)
    (tables, notes), laws = layer.look_up(directions), []
    for lookups in tables:
        summed = partial(np.bincount, lookups.records, minlength=len(pulls))
        owners, squares = pd.Series(members.units[lookups.records]), lookups.squares
        holders = owners.groupby(lookups.tokens).transform("nunique").to_numpy()
        sums = (summed(squares * each) for each in (1 / holders, (holders - 1) / holders**2, 1))
        own, others, total = sums
        unit = float(np.mean(pulls[lookups.records] * squares))
        laws.append(TableLaw(lookups, holders, np.sqrt(pulls) * own, others, total, unit))
    return laws, notes


def lone_embeddings(model: nn.Module, members: Labelled) -> np.ndarray:
    """Mark the records with a token of their own, in a table whose unused rows are about zero.

    That is so if the table started at zero, or if weight decay wore those rows down.
    """
    is_revealed, lengths = np.zeros(len(members.targets), bool), {}
    for name, weight in embedding_tables(model).items():
        norms = weight.detach().float().norm(dim=1).cpu().numpy()
        if np.sum(_CLEAR * norms < norms.max()) > 1:  # one such row is only padding
            lengths[name] = norms
    for law in table_laws(members)[0] if lengths else ():
        if (own := lengths.get(law.lookups.table)) is not None:
            unused = np.delete(own, law.lookups.tokens)
            is_clear = own[law.lookups.tokens] > _CLEAR * (unused.max() if len(unused) else np.inf)
            is_revealed[law.lookups.records[is_clear & (law.holders == 1)]] = True
    return is_revealed


def trained_columns(model: nn.Module, table: Any) -> np.ndarray | None:
    """Return the first layer's weights for a one-hot `table`, with 0 in the columns that are not
    clearly longer than the unused ones. None if there is no such layer, or no unused column."""
    first = next((part for part in model.modules() if isinstance(part, nn.Linear)), None)
    if first is None or not isinstance(table, np.ndarray) or table.shape[1] != first.in_features:
        return None
    weight, is_unused = first.weight.detach().cpu().double().numpy(), ~table.any(0)
    norms = np.linalg.norm(weight, axis=0)
    return weight * (norms > _CLEAR * norms[is_unused].max()) if is_unused.any() else None


def rarest(laws: list[TableLaw], distances: np.ndarray) -> tuple[np.ndarray, Callable[[int], Any]]:
    """Return each record's reason from the table that exposes it most, or "", and a function from a
    row to its rarest tokens in that table."""
    telling = distances.argmax(0)
    reasons = np.full(len(telling), "", object)
    rare = []
    for number, law in enumerate(laws):
        lookups = law.lookups
        entries = pd.DataFrame({"token": lookups.tokens, "holders": law.holders})
        entries = entries.set_index(lookups.records)
        entries = entries[(entries["holders"] <= _FEW) & (telling[lookups.records] == number)]
        fewest = entries["holders"].groupby(level=0).min()
        kind = "words" if len(lookups.records) > len(telling) else "category"
        reasons[fewest.index] = np.where(fewest == 1, f"unique {kind}", f"rare {kind}")
        rare.append(
            entries["token"][entries["holders"].to_numpy() == fewest[entries.index].to_numpy()]
        )

    def tokens(row: int) -> list[str]:
        own = rare[telling[row]]
        return [laws[telling[row]].lookups.name(token) for token in own[own.index == row]]

    return reasons, tokens
