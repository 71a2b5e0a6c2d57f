"""`run_benchmark`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from mia.benchmark.choices import Choices
from mia.benchmark.own_attack import Attack
from mia.benchmark.rehearsal import rehearse
from mia.benchmark.runs import Run


def run_benchmark(
    setting: str,
    *,
    scale: str = "reduced",
    pool: int | None = None,
    shadows: int | None = None,
    targets: int | None = None,
    check_shadows: int | None = None,
    seed: int = 0,
    device: str = "auto",
    attacks: Sequence[str | Attack] | None = None,
    ridge: float | str | None = None,
    recipe: Mapping[str, Any] | None = None,
    target_column: str | None = None,
    store: str | os.PathLike[str] | None = None,
    client: Any = None,
) -> Run:
    """Train a setting's models, attack the shadows, score the targets, and compare the two.

    Models that are in the store are not trained again, so an interrupted run resumes. Before
    any training, every stage is rehearsed on a tiny pool.

    Parameters
    ----------
    setting : str
        A built-in setting's name, the path of a .toml setting, or the path of a table.
    scale : "reduced" or "paper"
    pool, shadows, targets : int, optional
        In place of the setting's own.
    check_shadows : int, optional
        Further shadows that check the ground truth. With fewer than `shadows`, its two halves
        are compared. If `shadows` is given, the default is none.
    seed : int
    device : str
        For training, features and scores.
    attacks : list of str or callable, optional
        By default all: lira, lira-signed (regression), lira-pooled, lira-offline, lira-in-sample,
        rmia, rmia-offline and shokri. Your own is a function like `mia.attacks.lira`, from
        ``(signals, members)`` to scores, all models × records. The signal is the logit margin, or
        the signed residual. A model's scores must not use its own row of ``members``. Its threshold
        is fitted on the other models, and the tables have it under the function's name.
    ridge : float or "auto", optional
        For the paper's columns. By default 1e-5, plus a ridge regression's own penalty.
    recipe : dict, optional
        Fields of the recipe to change.
    target_column : str, optional
        The column of a table to predict.
    store : path, optional
        The model store. By default it is in the user's cache.
    client : distributed.Client, optional
        Train, and take full-network influence, on this Dask cluster. The rest runs here.

    Returns
    -------
    Run
        Not yet saved. If the scores or full-network influence fail, it holds the rest, and a
        warning and ``manifest["missing"]`` say what failed.
    """
    sizes = {"pool": pool, "shadows": shadows, "targets": targets, "check_shadows": check_shadows}
    choices = Choices(scale, seed, device, attacks, ridge, recipe, target_column, store, sizes)
    experiment = choices.experiment(setting, client)
    rehearse(experiment)
    return experiment.run()
