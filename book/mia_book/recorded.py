"""A notebook's long experiment: shown from its recorded run, and run again on request."""

from collections.abc import Callable
from typing import Any

import pandas as pd
import torch

from mia._devices import hardware_name
from mia.benchmark.runs import Run, load_run, provenance


def study(name: str, title: str, tables: dict[str, pd.DataFrame], **facts: Any) -> Run:
    """Return a study's tables as a run, with the machine and the code that made them."""
    manifest = {"setting": name, "title": title, "scale": "reduced", **facts}
    machine = {"hardware": hardware_name(torch.device("cpu")), "threads": torch.get_num_threads()}
    return Run(manifest | machine | provenance(), tables)


def recorded_tables(
    name: str, experiment: Callable[[], dict[str, pd.DataFrame]], rerun: bool, **parameters: Any
) -> dict[str, pd.DataFrame]:
    """Return the tables of an `experiment`, which depends on the notebook's `parameters`.

    They come from the recorded run `name` if that had these parameters, unless `rerun` is set.
    Otherwise the experiment runs now, and is saved in runs/.
    """
    if not rerun and (run := load_run(name)).manifest["parameters"] == parameters:
        return run.tables
    run = study(name, name, experiment(), parameters=parameters)
    run.save("runs")
    return run.tables
