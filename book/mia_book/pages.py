"""Turning executed notebooks into the book's pages, with real tables and captioned figures."""

import base64
import copy
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nbformat
import pandas as pd
from nbformat.v4 import new_markdown_cell

from mia_book import parameters
from mia_book.display import escaped
from mia_book.notebooks import for_jupyter

_LONGEST_COLUMN = 34  # characters, past which a column wraps in print


@dataclass
class Page:
    """One notebook, run with one set of parameters."""

    name: str
    source: Path
    values: dict[str, Any]
    title: str = ""
    executed: Any = None

    def outputs(self) -> Iterator[tuple[Mapping[str, Any], Any]]:
        """What `mia_book.display` showed, each with its facts."""
        for cell in self.executed.cells:
            for output in cell.get("outputs", ()):
                if facts := output.get("metadata", {}).get("mia"):
                    yield facts, output


def _table(caption: str, columns: list[str], rows: list[list[str]]) -> str:
    lines = [
        [escaped(cell).replace(" ± ", "\xa0±\xa0") for cell in row] for row in (columns, *rows)
    ]
    lines.insert(1, ["---"] * len(columns))
    # LaTeX is told the widths, since it would let a long cell run off the page.
    widths = [
        3 + max(min(max(map(len, cells)), _LONGEST_COLUMN), *map(len, ["", *head.split()]))
        for head, *cells in zip(columns, *rows, strict=True)
    ]
    options = f":widths: {' '.join(map(str, widths))}\n" + ":class: longtable\n" * (len(rows) > 18)
    body = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return f":::{{table}} {caption}\n{options}\n{body}\n:::"


def _markdown(facts: Mapping[str, Any], output: Any, page: Page) -> str:
    if facts["kind"] == "figure":
        path, alt = f"/figures/{page.name}-{facts['name']}.*", json.dumps(facts["alt"])
        return f":::{{figure}} {path}\n:alt: {alt}\n\n{facts['caption']}\n:::"
    if facts["kind"] == "table":
        return _table(facts["caption"], facts["columns"], facts["data"])
    return str(output.data["text/markdown"]) if facts["kind"] == "text" else ""


def _rerun_section(page: Page, for_print: bool) -> str:
    declared = parameters.declared(page.executed)
    values = {name: page.values.get(name, each.default) for name, each in declared.items()}
    rows = [[name, repr(values[name]), each.meaning] for name, each in declared.items()]
    caption = "Change a parameter by adding `-p NAME VALUE` to the command."
    parts = [
        "## Rerun this page",
        f"```console\n$ {parameters.command(page.source.stem, page.values)}\n```",
        _table(caption, ["Parameter", "Value here", "Meaning"], rows),
    ]
    download = f"Or {{download}}`download the executed notebook </downloads/{page.name}.ipynb>`."
    return "\n\n".join(parts + [download] * (not for_print))


def _typeset(page: Page, for_print: bool) -> Any:
    """Code is folded away, or left out of print, unless its cell is tagged "show"."""
    notebook, cells = copy.deepcopy(page.executed), []
    for cell in notebook.cells:
        tags = set(cell.metadata.get("tags", ()))
        if cell.cell_type != "code":
            cells.append(cell)
        elif not tags & {"parameters", "injected-parameters", *["screen-only"] * for_print}:
            ours = [o for o in cell.outputs if "mia" in o.get("metadata", {})]
            cell.outputs = [output for output in cell.outputs if output not in ours]
            hidden = "remove-input" if for_print else "hide-input"
            cell.metadata = {"tags": [] if "show" in tags else [hidden]}
            texts = (_markdown(output.metadata.mia, output, page) for output in ours)
            cells += [cell, *(new_markdown_cell(text) for text in texts if text)]
    if page.title:
        cells[0].source = f"# {page.title}\n" + cells[0].source.partition("\n")[2]
    notebook.cells = [*cells, new_markdown_cell(_rerun_section(page, for_print))]
    return notebook


def _write(path: Path, content: str | bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def export(pages: list[Page], folder: Path) -> None:
    """Write downloads/ (the notebooks), figures/ (PNG and PDF) and tables/ (CSV and LaTeX)."""
    for page in pages:
        text = nbformat.writes(for_jupyter(page.executed))
        _write(folder / "downloads" / f"{page.name}.ipynb", text)
        for facts, output in page.outputs():
            stem = f"{page.name}-{facts.get('name')}"
            if facts["kind"] == "figure":
                for kind, data in (("png", output.data["image/png"]), ("pdf", facts["pdf"])):
                    _write(folder / "figures" / f"{stem}.{kind}", base64.b64decode(data))
            elif facts["kind"] == "table":
                table = pd.DataFrame(facts["data"], columns=facts["columns"])
                _write(folder / "tables" / f"{stem}.csv", table.to_csv(index=False))
                _write(folder / "tables" / f"{stem}.tex", table.to_latex(index=False, escape=True))


def write_pages(pages: list[Page], folder: Path, *, for_print: bool) -> None:
    """Write notebooks/ for Sphinx, and generated/NAME.md for prose pages to include.

    Tables of one name and the same columns are joined across pages.
    """
    snippets: dict[str, str] = {}
    rows: dict[tuple[str, ...], list[list[str]]] = {}
    for page in pages:
        text = nbformat.writes(_typeset(page, for_print))
        _write(folder / "notebooks" / f"{page.name}.ipynb", text)
        for facts, output in page.outputs():
            if facts["kind"] == "table":
                joined = rows.setdefault((facts["name"], *facts["columns"]), [])
                joined += facts["data"]
                facts = {**facts, "data": joined}
            if facts.get("name"):
                snippets[facts["name"]] = _markdown(facts, output, page)
    for name, text in snippets.items():
        _write(folder / "generated" / f"{name}.md", text + "\n")
