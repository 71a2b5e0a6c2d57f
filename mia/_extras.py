"""Importing an optional dependency, or naming the extra that brings it."""

import importlib
from types import ModuleType

DISTRIBUTION = "mia-leverage"


def require(module: str, extra: str) -> ModuleType:
    """Import `module`, which the extra named `extra` installs."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs {error.name}, from the '{extra}' extra of {DISTRIBUTION}. "
            f'In a clone of the project, run: pip install ".[{extra}]"',
            name=error.name,
        ) from error
