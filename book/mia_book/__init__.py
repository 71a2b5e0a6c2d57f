"""The code that serves only the book: building it, its figures, its checks and its verdicts."""

from pathlib import Path

# Notebooks from earlier releases import these modules without their folder, as `mia_book.display`.
__path__ += [
    str(Path(__file__).with_name(name)) for name in ("site", "drawing", "analysis", "studies")
]
