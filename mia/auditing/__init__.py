"""The audit itself: from a user's model or arrays to a result, its files and its report."""

from mia.auditing.api import audit, verify
from mia.auditing.arrays import score
from mia.auditing.comparison import compare
from mia.auditing.results.result import Audit

__all__ = ["Audit", "audit", "compare", "score", "verify"]
