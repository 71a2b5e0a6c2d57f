"""One progress bar for all long work."""

import os
import sys
from typing import Any

from tqdm import tqdm


def progress(description: str, total: float | None, unit: str, **options: Any) -> "tqdm[Any]":
    """Return a bar with the time left, hidden for quick work or by ``MIA_PROGRESS=0``."""
    return tqdm(
        desc=description,
        total=total,
        unit=unit,
        delay=2,
        mininterval=0.5 if sys.stderr.isatty() else 10,
        smoothing=0.05,
        disable=os.environ.get("MIA_PROGRESS") == "0",
        **options,
    )
