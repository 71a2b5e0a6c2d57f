"""Counts and times in words."""


def plural(noun: str) -> str:
    """Return the plural of one of the few nouns that a report counts."""
    return "people" if noun == "person" else f"{noun}s"


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 person" or "1,200 records"."""
    return f"{count:,} {noun if count == 1 else plural(noun)}"


def rounded(value: float) -> str:
    """Format a number with two significant digits, which is all that a timing has."""
    short = float(f"{value:.2g}")
    return f"{short:,.0f}" if short >= 10 else f"{short:g}"


def duration(seconds: float | None) -> str:
    """Format seconds in the unit that reads best."""
    if seconds is None:
        return "–"
    units = (("h", 3600, 7200), ("min", 60, 120), ("s", 1, 0.1), ("ms", 1e-3, 0))
    return next(
        f"{rounded(seconds / size)} {unit}" for unit, size, least in units if seconds >= least
    )
