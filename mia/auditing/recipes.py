"""How to train a job's model again, and read the new model's signals."""

import inspect
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from joblib.func_inspect import get_func_code
from torch import nn

from mia.auditing.exposure.refitter import RefitError, Refitter
from mia.auditing.job import Job
from mia.auditing.models.cloning import Cloning, hidden_from_clones, on_all_columns
from mia.auditing.models.labels import label
from mia.auditing.models.npz import SavedLayer
from mia.auditing.models.tasks import Labelled
from mia.auditing.results.provenance import fingerprint


def obstacle_to_refits(job: Job) -> str:
    """Return why no further model can be trained, and the remedy. Empty if one can."""
    if isinstance(job.model, SavedLayer):
        return "For those, pass the model itself to mia.audit, in Python."
    if job.options.train:
        return ""
    reason = hidden_from_clones(job.model, job.options.fit_params or {})
    return reason and (
        f"{reason} The model's developer can pass train=, a function from (rows, seed) to a "
        "model that is trained afresh on those rows of data."
    )


def signal_reader(job: Job, members: Labelled) -> Callable[[Any], np.ndarray]:
    """Return a function from a model to all that an attack watches of every record."""
    # It is sent to other processes, so it must not hold the job's model or the holdout.
    reader = job.reader.for_others_like(job.model)
    task, classes, records = members.task, members.classes, job.records
    has_trainer = bool(job.options.train)

    def read(model: Any) -> np.ndarray:
        reading = reader.open(model, last_layer=False, has_trainer=has_trainer).read(records)
        order = classes if isinstance(model, nn.Module) else reader.classes
        return label(reading, task, order).watched()

    return read


def _source(function: Any) -> str:
    """Return the source code of a function, a partial one or a callable object."""
    if isinstance(function, partial):
        return _source(function.func)
    return str(get_func_code(function if inspect.isroutine(function) else function.__call__)[0])


def _store_key(job: Job, members: Labelled, train: Any) -> str:
    """Return a digest that changes with the data, the model's outputs, or the recipe."""
    code = [_source(each) for each in (job.options.train, job.reader.signal) if each]
    arguments = None if job.options.train else train.blank.get_params()
    recipe = re.sub(r" at 0x\w+", "", repr((arguments, job.options.fit_params)))
    data = fingerprint(job.records.inputs, members), members.sample_weight
    return str(joblib.hash((data, members.watched(), code, recipe)))


def refitter_of(job: Job, members: Labelled) -> Refitter:
    """Return a refitter that calls the user's `train`, or else clones the model."""
    if obstacle := obstacle_to_refits(job):
        raise RefitError(obstacle)
    options = job.options
    train = options.train or Cloning.of(job.model, job.records, options.fit_params or {})
    read = signal_reader(job, members)
    positions = job.records.positions

    def refit(rows: np.ndarray, seed: int) -> np.ndarray:
        model = train(rows if positions is None else positions[rows], seed)
        return read(on_all_columns(model, rows))

    folder = None if options.store is None else Path(options.store, _store_key(job, members, train))
    # A user's function may hold a GPU, so only clones go to other processes.
    return Refitter(refit, not options.train, folder)
