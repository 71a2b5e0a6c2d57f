"""Which of my records does this model expose?

``mia.audit`` answers for a model and its training data, and ``mia.score`` for arrays.
``mia.verify`` checks the answer with a real attack, and ``mia.compare`` sets answers side by side.
"""

import importlib
from typing import TYPE_CHECKING, Any

from mia._version import __version__ as __version__

if TYPE_CHECKING:
    from mia import attacks, theory
    from mia.auditing import Audit, audit, compare, score, verify

__all__ = ["Audit", "attacks", "audit", "compare", "score", "theory", "verify"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `mia --help` does not wait for PyTorch.
    if name in ("attacks", "theory"):
        return importlib.import_module(f"mia.{name}")
    if name in __all__:
        return getattr(importlib.import_module("mia.auditing"), name)
    raise AttributeError(f"module 'mia' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
