"""Which of my records does this model expose?

``mia.audit`` answers for a model and its training data, and ``mia.score`` for arrays.
``mia.verify`` checks the answer with a real attack, and ``mia.compare`` sets answers side by side.
"""

from typing import TYPE_CHECKING

from mia._lazy import lazy_names
from mia._version import __version__ as __version__

if TYPE_CHECKING:
    from mia import attacks, theory
    from mia.auditing.api import audit, verify
    from mia.auditing.arrays import score
    from mia.auditing.comparison import compare
    from mia.auditing.results.result import Audit

__all__ = ["Audit", "attacks", "audit", "compare", "score", "theory", "verify"]
__getattr__ = lazy_names(
    __name__,
    {
        "Audit": "auditing.results.result",
        "attacks": "attacks",
        "audit": "auditing.api",
        "compare": "auditing.comparison",
        "score": "auditing.arrays",
        "theory": "theory",
        "verify": "auditing.api",
    },
)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
