"""Counts in words."""


def plural(noun: str) -> str:
    """Of the few nouns that a report counts."""
    return "people" if noun == "person" else f"{noun}s"


def counted(count: int, noun: str) -> str:
    """Such as "1 person" or "1,200 records"."""
    return f"{count:,} {noun if count == 1 else plural(noun)}"
