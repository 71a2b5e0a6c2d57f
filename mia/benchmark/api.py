"""`run_benchmark`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from mia.benchmark.experiment import Experiment
from mia.benchmark.runs import Run


def run_benchmark(
    setting: str,
    *,
    scale: str = "cpu",
    pool: int | None = None,
    shadows: int | None = None,
    targets: int | None = None,
    check_shadows: int | None = None,
    seed: int = 0,
    device: str = "auto",
    attacks: Sequence[str] | None = None,
    ridge: float | str | None = None,
    recipe: Mapping[str, Any] | None = None,
    target_column: str | None = None,
    store: str | os.PathLike[str] | None = None,
    client: Any = None,
) -> Run:
    """Train a setting's models, attack the shadows, score the targets, and compare the two.

    Models that are in the store are not trained again, so an interrupted run resumes.

    Parameters
    ----------
    setting : str
        A built-in setting's name, the path of a .toml setting, or the path of a table.
    scale : "cpu" or "paper"
    pool, shadows, targets : int, optional
        In place of the setting's own.
    check_shadows : int, optional
        Further shadows that check the ground truth. With fewer than `shadows`, its two halves
        are compared. If `shadows` is given, the default is none.
    seed : int
    device : str
        For training, features and scores.
    attacks : list of str, optional
        By default all: lira, lira-signed (regression), lira-pooled, lira-offline, lira-in-sample,
        rmia, rmia-offline and shokri.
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
        Not yet saved.
    """
    choices = scale, seed, device, attacks, ridge, recipe, target_column, store, client
    return Experiment(setting, *choices, pool, shadows, targets, check_shadows).run()
