"""Showing text, tables and figures in a notebook, with what the book needs to typeset them.

That rides in each output's metadata, under "mia".
"""

import base64
import html
import io
import re
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from IPython.display import display
from matplotlib.figure import Figure

from mia_book.checks import Checks


def escaped(text: object) -> str:
    """Text that Markdown will leave as it is."""
    return re.sub(r"([\\`*_{}\[\]<>#|$&~!])", r"\\\1", " ".join(str(text).split()))


def say(text: str, name: str = "") -> None:
    """Show Markdown. A prose page can include it by its `name`."""
    display({"text/markdown": text}, raw=True, metadata={"mia": {"kind": "text", "name": name}})


def show_formula(left: str, expression: Any) -> None:
    """Show what SymPy arrived at."""
    import sympy

    say(f"$$\n{left} = {sympy.latex(expression)}\n$$")


def _caption(text: str) -> None:
    display({"text/markdown": text}, raw=True, metadata={"mia": {"kind": "caption"}})


def show_table(table: pd.DataFrame, name: str, caption: str) -> None:
    """Show a table of ready-formatted cells. A named index becomes its first columns."""
    if any(table.index.names):
        table = table.reset_index()
    table = table.astype(object).where(table.notna(), "–").map(str).rename(columns=str)
    facts = {"kind": "table", "name": name, "caption": caption, **table.to_dict("split")}
    _caption(caption)
    display({"text/html": table.to_html(index=False, border=0)}, raw=True, metadata={"mia": facts})


def show_figure(figure: Figure, name: str, caption: str, alt: str) -> None:
    """Show a figure. `caption` says what to see, and `alt` describes it to those who cannot."""
    encoded = {}
    for kind, stamp in (("png", {"Software": None}), ("pdf", {"CreationDate": None})):
        figure.savefig(buffer := io.BytesIO(), format=kind, dpi=170, metadata=stamp)
        encoded[kind] = base64.b64encode(buffer.getvalue()).decode()
    plt.close(figure)
    facts = {"kind": "figure", "name": name, "caption": caption, "alt": alt, "pdf": encoded["pdf"]}
    shown = {"alt": html.escape(alt), "width": round(100 * figure.get_figwidth())}
    display({"image/png": encoded["png"]}, raw=True, metadata={"mia": facts, "image/png": shown})
    _caption(caption)


def show_checks(checks: Checks) -> None:
    """Close a chapter with its checks. The book joins every chapter's into one table."""
    rows = [
        (c.result, c.kind, c.what, c.outcome, f"{100 * c.catches:g}%" if c.catches else "over 30%")
        for c in checks
    ]
    show_table(
        pd.DataFrame(rows, columns=["Result", "Kind", "Check", "Passed with", "Catches"]),
        "checks",
        "Every check passed. The last column is the smallest error in the claim, of those tried, "
        "that makes the check fail.",
    )
