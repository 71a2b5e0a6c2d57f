"""The paper's experiment: train ensembles, attack them, and compare the scores with the attacks."""

from mia.benchmark.api import run_benchmark
from mia.benchmark.own_score import Target, evaluate_score
from mia.benchmark.runs import Run, load_run

__all__ = ["Run", "Target", "evaluate_score", "load_run", "run_benchmark"]
