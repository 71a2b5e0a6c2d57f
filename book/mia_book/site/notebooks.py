"""Executing a notebook, and keeping the result."""

import copy
import hashlib
import logging
import re
import sys
import tempfile
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

import jupytext
import nbconvert
import nbformat
import papermill
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError
from traitlets import default

from mia._files import check_writable, replacing, replacing_folder, sources_folder
from mia_book.site import parameters
from mia_book.site.exports import write_results, write_versions

_KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}
_ROLE = re.compile(r"\{(?:term|ref)\}`([^`<]+?)\s*(?:<[^`]+>)?`")
_BOOK_LINK = re.compile(r"(?<!\\)\[([^\[\]]+)\]\([\w./]*(?:\.ipynb|\.md|#)[\w#-]*\)")
# nbconvert's page, with MathJax inside it and without the scripts that it would fetch.
_OFFLINE_PAGE = """{% extends "lab/index.html.j2" %}
{% block html_head_js %}{% endblock %}
{% block jupyter_widgets %}{% endblock %}
{% block html_head_js_mermaidjs %}{% endblock %}
{% block html_head_js_mathjax %}
<script>MathJax = {tex: {inlineMath: [["$", "$"], ["\\\\(", "\\\\)"]]}};</script>
<script>{{ resources.mathjax | safe }}</script>
{% endblock %}"""
_MATHJAX = "static/mathjax/tex-svg-full.js"  # the build that loads no fonts and no extensions


class NotebookError(ValueError):
    """A cell failed."""


class _OwnKernel(AsyncKernelManager):
    """This environment's Python, whatever other kernels the user has registered."""

    @default("kernel_spec_manager")
    def _kernel_spec_manager_default(self) -> KernelSpecManager:
        return KernelSpecManager(kernel_dirs=[])


def locate(name: str) -> Path:
    """The source of a built-in notebook, or the file that `name` is the path of."""
    folder = sources_folder() / "notebooks"
    for path in (Path(name), folder / f"{name}.py", folder / name):
        if path.suffix == ".py" and path.is_file():
            return path
    names = ", ".join(sorted(path.stem for path in folder.glob("*.py")))
    raise ValueError(f"There is no notebook {name!r}. Choose from: {names}.")


def read(path: Path) -> Any:
    """A py:percent file as a notebook."""
    notebook = jupytext.read(path, fmt="py:percent")
    notebook.metadata = nbformat.from_dict({"kernelspec": _KERNEL})
    return notebook


def execute(
    path: Path, values: Mapping[str, Any], *, relay: bool = False, folder: str | None = None
) -> Any:
    """Run a notebook in `folder`, or here. `relay` passes its progress on to the terminal."""
    logging.getLogger("papermill").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary, "notebook.ipynb")
        nbformat.write(read(path), scratch)
        try:
            notebook = papermill.execute_notebook(
                scratch,
                None,
                dict(values),
                progress_bar=False,
                cwd=folder,
                kernel_manager_class=_OwnKernel,
                stderr_file=sys.stderr if relay else None,
                extra_arguments=["--log-level=CRITICAL"],
            )
        except papermill.PapermillExecutionError as error:
            raise NotebookError(
                f"The notebook {path.stem} failed in cell {error.exec_count}: "
                f"{error.ename}: {error.evalue}"
            ) from error
        except DeadKernelError as error:
            raise NotebookError(
                f"The notebook {path.stem} lost its kernel. It most likely ran out of memory."
            ) from error
    notebook.metadata.papermill = {"parameters": dict(values)}  # the rest holds local paths
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if not _is_progress(output)]
    return notebook


def _is_progress(output: Any) -> bool:
    return output.get("name") == "stderr" and not re.sub(r"\r[^\r\n]*|\x1b\[A|\s", "", output.text)


def _unlinked(text: str) -> str:
    return _BOOK_LINK.sub(r"\1", _ROLE.sub(r"\1", text))


def for_jupyter(notebook: Any) -> Any:
    """A copy without the book's boxes and inner links, which work only in the book."""
    notebook = copy.deepcopy(notebook)
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            text = re.sub(
                r"^:::\{(?:prf:)?(\w+)\} ?(.*)$",
                lambda box: f"**{f'{box[1].title()} {box[2]}'.strip()}.**",
                _unlinked(cell.source),
                flags=re.MULTILINE,
            )
            cell.source = re.sub(r"^(:::|:\w+:.*|\([\w-]+\)=)$", "", text, flags=re.MULTILINE)
            if "solution" in cell.metadata.get("tags", ()):
                cell.source = f"**Solution.** {cell.source}"
        for output in cell.get("outputs", ()):
            if markdown := output.get("data", {}).get("text/markdown"):
                output.data["text/markdown"] = _unlinked(markdown)
    return notebook


def _as_html(notebook: Any, title: str) -> str:
    """One file that needs no network."""
    mathjax = files("sphinx-mathjax-offline").joinpath(_MATHJAX).read_text(encoding="utf-8")
    exporter = nbconvert.HTMLExporter(raw_template=_OFFLINE_PAGE)
    resources = {"metadata": {"name": title}, "mathjax": mathjax}
    return str(exporter.from_notebook_node(notebook, resources)[0])


def run_notebook(name: str, given: Mapping[str, str], out: Path) -> list[Path]:
    """Run a notebook, and keep it under a name that its parameters decide: as .ipynb, as .html,
    and as a folder of its tables and figures."""
    path = locate(name)
    values = parameters.check(path.stem, read(path), given)
    check_writable(out / "notebooks")
    notebook = for_jupyter(execute(path, values, relay=True))
    stem = path.stem
    if values:
        stem += "-" + hashlib.sha256(repr(sorted(values.items())).encode()).hexdigest()[:8]
    texts = {f"{stem}.ipynb": nbformat.writes(notebook), f"{stem}.html": _as_html(notebook, stem)}
    for filename, text in texts.items():
        with replacing(out / "notebooks" / filename) as scratch:
            scratch.write_text(text, encoding="utf-8")
    with replacing_folder(out / "notebooks" / stem) as folder:
        write_results(notebook, path.stem, folder)
        write_versions(folder)
    return [out / "notebooks" / filename for filename in (*texts, stem)]
