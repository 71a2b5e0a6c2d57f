"""From a user's model and data to scores and a report."""

from mia.auditing.api import audit
from mia.auditing.result import Audit

__all__ = ["Audit", "audit"]
