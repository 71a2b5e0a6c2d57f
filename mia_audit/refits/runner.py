"""Running refits: on all cores where that pays, from the store, and past the few that fail."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path

import joblib
import numpy as np
from joblib.parallel import get_active_backend
from sklearn.utils.parallel import Parallel, delayed

from mia._progress import progress
from mia.training.store import read_arrays, write_arrays
from mia_audit.notes import Kind, Note, caveat

_LEAST_PARALLEL_SECONDS = 15  # of work. Each process takes a few to import its libraries.
_MOST_FAILED = 1 / 8  # of all refits

Refit = Callable[[np.ndarray, int], np.ndarray]  # from (rows, seed) to a new model's signals


class RefitError(ValueError):
    """Further models could not be trained, or tell nothing."""


def check_different(signals: Sequence[np.ndarray]) -> None:
    """Refuse refits that had different rows, and yet all gave the same signals."""
    if all(np.array_equal(each, signals[0]) for each in signals):
        raise RefitError(
            "All refits gave the very same signals, so they measure nothing. Each must be "
            "trained afresh, on its own rows only: pass such a function as train=."
        )


def _attempt(
    refit: Refit, folder: Path | None, rows: np.ndarray, seed: int
) -> tuple[np.ndarray | Exception, float]:
    """Return a model's signals or its error, and its seconds. Those in the folder are reused."""
    path = None
    if folder is not None:
        path = folder / f"{joblib.hash((rows, seed))}.npz"
        if (kept := read_arrays(path)) is not None:
            arrays, details = kept
            return arrays["signals"], details["seconds"]
    began = time.monotonic()
    try:
        signals = refit(rows, seed)
    except Exception as error:  # whatever a user's training raises is reported, with its count
        return error, time.monotonic() - began
    seconds = time.monotonic() - began
    if path is not None:
        write_arrays(path, {"signals": signals}, {"seconds": seconds})
    return signals, seconds


@dataclass
class Runner:
    """Trains more models like the user's, and keeps count of their time and their errors."""

    refit: Refit
    _: KW_ONLY
    parallel: bool  # whether other processes may train them, unless joblib was told otherwise
    folder: Path | None = None  # that keeps the signals of this recipe and data
    times: list[float] = field(default_factory=list)
    errors: list[Exception] = field(default_factory=list)

    def _cores(self, count: int) -> int | None:
        """Return joblib's ``n_jobs`` for `count` more models."""
        _, configured = get_active_backend()
        if configured is not None:
            return configured
        if not self.parallel or count <= 1 or not self.times:
            return None
        is_long = count * np.median(self.times) > _LEAST_PARALLEL_SECONDS
        return -1 if is_long else None

    def seconds(self, count: int) -> float:
        """Return how long `count` more models would take."""
        return float(count * np.median(self.times) / joblib.effective_n_jobs(self._cores(count)))

    def train(self, samples: Sequence[np.ndarray], seeds: Sequence[int]) -> dict[int, np.ndarray]:
        """Train a model on each sample of rows, and return their signals by the sample's place.

        A model that fails is left out. If too many of all have failed, raise a `RefitError`.
        """
        jobs = (
            delayed(_attempt)(self.refit, self.folder, rows, seed)
            for rows, seed in zip(samples, seeds, strict=True)
        )
        attempts = Parallel(n_jobs=self._cores(len(seeds)), return_as="generator")(jobs)
        signals = {}
        with progress("Training refits", len(seeds), "model") as bar:
            for place, (result, seconds) in enumerate(attempts):
                self.times.append(seconds)
                if isinstance(result, Exception):
                    # Its text may quote a record, so only someone who asks for the log gets it.
                    logging.getLogger("mia").debug("A refit failed.", exc_info=result)
                    self.errors.append(result)
                else:
                    signals[place] = result
                bar.update()
        if len(self.errors) > _MOST_FAILED * len(self.times):
            raise RefitError(
                f"{self.failures()} Pass the arguments of its fit as fit_params=, or a function "
                "that fits it as train=."
            )  # and not from that error, whose text a traceback would show
        return signals

    def notes(self) -> list[Note]:
        """Return a caveat if any model failed."""
        if not self.errors:
            return []
        return [caveat(Kind.REFITS_FAILED, self.failures(), "The numbers rest on the others.")]

    def failures(self) -> str:
        """Say how many models failed, and how to see why."""
        return (
            f"{len(self.errors)} of the {len(self.times)} refits failed, the first with "
            f"{type(self.errors[0]).__name__}. Its text may quote a record, and "
            'logging.basicConfig(level="DEBUG") shows it.'
        )
