"""Training further models and watching each, on all cores where that pays."""

import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import joblib
import numpy as np
from joblib.parallel import get_active_backend
from sklearn.utils.parallel import Parallel, delayed

from mia._progress import progress
from mia.auditing.notes import Kind, Note, caveat
from mia.training.store import read_arrays, write_arrays

_WORTH_PROCESSES = 15  # seconds of work. Each process takes a few to import its libraries.
Attempt = tuple[np.ndarray | Exception, float]  # a model's signals or its error, and its seconds


class RefitError(ValueError):
    """Further models could not be trained, or tell nothing."""


class Watched(NamedTuple):
    """Some further models."""

    signals: np.ndarray  # models × records × signals, of those that did not fail
    done: np.ndarray  # which did not fail
    notes: list[Note]  # a caveat if any did
    seconds: float  # that each more would add to the wait


def _attempt(
    watch: Callable[[np.ndarray, int], np.ndarray], rows: np.ndarray, seed: int
) -> Attempt:
    began = time.monotonic()
    try:
        return watch(rows, seed), time.monotonic() - began
    except Exception as error:  # whatever a user's training raises is reported, with its count
        return error, time.monotonic() - began


def failures(errors: list[Exception], total: int, name: str) -> list[Note]:
    """Return a caveat if some of `total` models failed. More than one in eight are an error."""
    if not errors:
        return []
    # An error's text may quote a record, so only someone who asks for the log gets it.
    logging.getLogger("mia").debug("One of the %s failed.", name, exc_info=errors[0])
    failure = (
        f"{len(errors)} of the {total} {name} failed, the first with {type(errors[0]).__name__}. "
        'Its text may quote a record, and logging.basicConfig(level="DEBUG") shows it.'
    )
    if len(errors) > total / 8:
        remedy = (
            "Pass the arguments of its fit as fit_params=, or a function that fits it as train=."
        )
        raise RefitError(f"{failure} {remedy}") from errors[0]
    return [caveat(Kind.REFITS, f"{failure} The numbers rest on the others.")]


@dataclass(frozen=True)
class Refitter:
    """Trains more models of the user's recipe, and returns their signals."""

    watch: Callable[[np.ndarray, int], np.ndarray]  # (rows, seed) to a new model's signals
    parallel: bool  # whether other processes may train them, unless joblib was told otherwise
    folder: Path | None = None  # that keeps the signals of this recipe and data

    def within(self, rows: np.ndarray) -> "Refitter":
        """Return a refitter whose data is only the records at `rows`."""
        folder = self.folder and self.folder / joblib.hash(rows)
        return Refitter(
            lambda some, seed: self.watch(rows[some], seed)[rows], self.parallel, folder
        )

    def _attempts(
        self, counts: np.ndarray, seeds: list[int], cores: int | None
    ) -> Iterator[Attempt]:
        """Yield each model's attempt, from the folder if it is there."""
        keys = map(joblib.hash, zip(counts, seeds, strict=True))
        paths = [self.folder and self.folder / f"{next(keys)}.npz" for _ in seeds]
        kept = [read_arrays(path) if path else None for path in paths]
        jobs = (
            delayed(_attempt)(self.watch, np.repeat(np.arange(len(row)), row), seed)
            for row, seed, found in zip(counts, seeds, kept, strict=True)
            if not found
        )
        fresh = Parallel(cores, return_as="generator")(jobs)
        for path, found in zip(paths, kept, strict=True):
            signals, seconds = (found[0]["signals"], found[1]["seconds"]) if found else next(fresh)
            if path and not found and not isinstance(signals, Exception):
                write_arrays(path, {"signals": signals}, {"seconds": seconds})
            yield signals, seconds
        next(fresh, None)  # or joblib warns of an unfinished run

    def train(
        self,
        counts: np.ndarray,
        generator: np.random.Generator,
        name: str,
        deadline: float = np.inf,
    ) -> Watched:
        """Train a model on each row of `counts`, which says how often it has each record.

        If the first shows that the others would end after the `deadline`, on `time.monotonic`'s
        clock, raise a `TimeoutError` with the seconds that each takes.
        """
        seeds = generator.integers(2**31, size=len(counts)).tolist()
        cores = get_active_backend()[1]
        with progress(f"Training {name}", len(seeds), "model") as bar:
            attempts = list(self._attempts(counts[:1], seeds[:1], cores))
            bar.update()
            work = attempts[0][1] * (len(seeds) - 1)
            cores = -1 if cores is None and self.parallel and work > _WORTH_PROCESSES else cores
            workers = joblib.effective_n_jobs(cores)
            if time.monotonic() + work / workers > deadline:
                raise TimeoutError(attempts[0][1] / workers)
            for attempt in self._attempts(counts[1:], seeds[1:], cores):
                attempts.append(attempt)
                bar.update()
        results, seconds = zip(*attempts, strict=True)
        done = np.array([not isinstance(result, Exception) for result in results])
        notes = failures([results[i] for i in np.flatnonzero(~done)], len(done), name)
        signals = np.array([results[i] for i in np.flatnonzero(done)])
        return Watched(signals, done, notes, float(np.median(seconds)) / workers)
