"""The paper's experiment: train ensembles, attack them, and compare the scores with the attacks."""

from typing import TYPE_CHECKING

from mia._lazy import lazy_names
from mia.benchmark.runs import Run, load_run

if TYPE_CHECKING:
    from mia.benchmark.api import run_benchmark
    from mia.benchmark.own_score import Target, evaluate_score

__all__ = ["Run", "Target", "evaluate_score", "load_run", "run_benchmark"]
__getattr__ = lazy_names(
    __name__, {"Target": "own_score", "evaluate_score": "own_score", "run_benchmark": "api"}
)
