"""Training further models and watching each, on all cores where that pays."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from joblib.parallel import get_active_backend
from sklearn.utils.parallel import Parallel, delayed

from mia._progress import progress
from mia.auditing.notes import Kind, Note, caveat

_WORTH_PROCESSES = 15  # seconds of work. Each process takes a few to import its libraries.


class RefitError(ValueError):
    """Further models could not be trained, or tell nothing."""


def _attempt(
    watch: Callable[[np.ndarray, int], np.ndarray], rows: np.ndarray, seed: int
) -> np.ndarray | Exception:
    try:
        return watch(rows, seed)
    except Exception as error:  # whatever a user's training raises is reported, with its count
        return error


@dataclass(frozen=True)
class Refitter:
    """Trains more models of the user's recipe, and returns their signals."""

    watch: Callable[[np.ndarray, int], np.ndarray]  # (rows, seed) to a new model's signals
    parallel: bool  # whether other processes may train them, unless joblib was told otherwise

    def within(self, rows: np.ndarray) -> "Refitter":
        """Return a refitter whose data is only the records at `rows`."""
        return Refitter(lambda some, seed: self.watch(rows[some], seed)[rows], self.parallel)

    def train(
        self, members: np.ndarray, generator: np.random.Generator, name: str
    ) -> tuple[np.ndarray, np.ndarray, list[Note]]:
        """Train a model on each row of `members`.

        Return the signals as models × records × signals, a mask of the rows that did not fail, and
        a caveat if any did.
        """
        seeds = generator.integers(2**31, size=len(members)).tolist()
        jobs = [(self.watch, np.flatnonzero(m), s) for m, s in zip(members, seeds, strict=True)]
        results, (_, cores) = [], get_active_backend()
        with progress(f"Training {name}", len(jobs), "model") as bar:
            if cores is None:
                began = time.perf_counter()
                results.append(_attempt(*jobs.pop(0)))
                bar.update()
                is_slow = (time.perf_counter() - began) * len(jobs) > _WORTH_PROCESSES
                cores = -1 if self.parallel and is_slow else None
            for result in Parallel(cores, return_as="generator")(
                delayed(_attempt)(*job) for job in jobs
            ):
                results.append(result)
                bar.update()
        done = np.array([not isinstance(result, Exception) for result in results])
        signals = np.array([result for result in results if not isinstance(result, Exception)])
        if done.all():
            return signals, done, []
        error = next(result for result in results if isinstance(result, Exception))
        failure = (
            f"{(~done).sum()} of the {len(done)} {name} failed, the first on "
            f"{members[~done][0].sum():,} records with {type(error).__name__}: {error}"
        ).rstrip(".")
        if (~done).sum() > len(done) / 8:
            remedy = "Pass train=, a function that can fit the model on half of the records."
            raise RefitError(f"{failure}. {remedy}") from error
        return signals, done, [caveat(Kind.REFITS, f"{failure}. The numbers rest on the others.")]
