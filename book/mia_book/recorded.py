"""A notebook's long experiment: shown from its recorded run, and run again on request."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from mia.benchmark.runs import Run, load_run, provenance


def recorded_tables(
    name: str, experiment: Callable[[], dict[str, pd.DataFrame]], rerun: bool, **parameters: Any
) -> dict[str, pd.DataFrame]:
    """Return the tables of an `experiment`, which depends on the notebook's `parameters`.

    They come from the recorded run `name` if that had these parameters, unless `rerun` is set.
    Otherwise the experiment runs now, and is saved in runs/.
    """
    if not rerun and (run := load_run(name)).manifest["parameters"] == parameters:
        return run.tables
    manifest = {"setting": name, "title": name, "scale": "reduced", "parameters": parameters}
    run = Run(manifest | provenance(), experiment())
    run.save("runs")
    return run.tables
