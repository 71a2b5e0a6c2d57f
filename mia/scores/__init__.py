"""Scores per record, from a last layer's features, outputs and targets."""

from mia.scores.api import score

__all__ = ["score"]
