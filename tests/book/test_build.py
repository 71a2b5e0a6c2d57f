"""Running notebooks and building, on a toy book."""

import json

import pytest

from mia.cli import main
from mia_book.drawing.display import escaped
from mia_book.site import build as book
from mia_book.site import notebooks, parameters

NOTEBOOK = """# %% [markdown]
# # A page

# %% tags=["parameters"]
size: int = 2  # how many
{extra}

# %%
print("inverse", 1 / size)
"""


@pytest.fixture
def toy(tmp_path, monkeypatch):
    files = {
        "_config.yml": "only_build_toc_files: true\nexecute: {execute_notebooks: 'off'}",
        "_toc.yml": "format: jb-book\nroot: notebooks/one\nchapters:\n- file: notebooks/two\n",
        "notebooks/one.py": NOTEBOOK.format(extra=""),
        "notebooks/two.py": NOTEBOOK.format(extra="results: str | None = None  # runs"),
        "book/results/a/cpu/manifest.json": "{}",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    for module in (book, notebooks):
        monkeypatch.setattr(module, "sources_folder", lambda: tmp_path)
    return tmp_path


def test_only_what_changed_runs_again_and_a_failure_keeps_the_last_book(toy, capsys, monkeypatch):
    def build(*options):
        status, log = main(["book", *options]), capsys.readouterr().err
        return (
            status,
            [line.split()[1] for line in log.splitlines() if line.startswith("Running")],
            log,
        )

    assert build()[:2] == (0, ["one", "two"])
    page = toy / "_build/html/notebooks/one.html"
    assert "inverse 0.5" in (first := page.read_text()) and "how many" in first
    status, _, log = build("-p", "one.size", "0")
    assert status == 1 and "notebook one failed" in log and "ZeroDivisionError" in log
    assert page.read_text() == first

    other = toy / "_build/typesetting/html/_build/.doctrees/notebooks/two.doctree"
    read_at = other.stat().st_mtime_ns
    assert build("-p", "one.size", "4")[:2] == (0, ["one"]) and "inverse 0.25" in page.read_text()
    assert other.stat().st_mtime_ns == read_at
    (toy / "notebooks/one.py").write_text(NOTEBOOK.format(extra="# %% [markdown]\n# [](absent.md)"))
    assert build()[0] == build()[0] == 1  # a warning is not forgotten
    (toy / "notebooks/one.py").write_text(NOTEBOOK.format(extra=""))

    monkeypatch.setattr(book, "_typeset", lambda *_: toy / "notebooks")
    assert build()[:2] == (0, ["one"]) and build()[:2] == (0, [])
    (toy / "book/results/a/cpu/manifest.json").write_text("[]")
    assert build()[1] == ["two"]
    assert build("--results", "book/results")[1] == ["two"]
    (toy / "notebooks/one.py").write_text(NOTEBOOK.format(extra="# changed"))
    assert build("--results", "book/results")[1] == ["one"]
    monkeypatch.setattr(book, "PACKAGE", toy / "_toc.yml")
    assert build("--results", "book/results")[1] == ["one", "two"]


def test_a_table_with_no_rows_does_not_stop_the_book(toy):
    shown = "from mia_book.drawing.display import *\nshow_table(pd.DataFrame(), 'none', 'Empty.')"
    (toy / "notebooks/one.py").write_text(NOTEBOOK.format(extra=f"# %%\n{shown}"))
    assert main(["book"]) == 0
    assert "A table is left out" in (toy / "_build/html/notebooks/one.html").read_text()


def test_a_retired_page_may_still_be_named(toy, capsys):
    with (toy / "_config.yml").open("a") as config:
        config.write("\nmia_retired_pages: {old: mia run one}")
    assert len(book._plan(toy, None, {"old.size": "3"})) == 2
    assert "mia run one" in capsys.readouterr().err
    with pytest.raises(ValueError, match="older.size"):
        book._plan(toy, None, {"older.size": "3"})


def test_a_run_is_kept_with_its_parameters_beside_earlier_ones(toy):
    assert main(["run", "one"]) == main(["run", "one", "-p", "size", "4"]) == 0
    (path,) = toy.glob("runs/notebooks/one-*.ipynb")
    assert json.loads(path.read_text())["metadata"]["papermill"]["parameters"] == {"size": 4}
    assert "inverse 0.25" in path.with_suffix(".html").read_text()
    assert "inverse 0.5" in (toy / "runs/notebooks/one.html").read_text()


@pytest.mark.parametrize(
    "pair", [("sise", "4"), ("size", "four"), ("size", "1.5"), ("size", "true")]
)
def test_a_bad_parameter_is_refused_before_any_work(toy, capsys, pair):
    assert main(["run", "one", "-p", *pair]) == 1
    assert "size (int)" in capsys.readouterr().err and not (toy / "runs").exists()


def test_without_tex_the_pdf_says_what_to_install(toy, capsys, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert main(["book", "--pdf"]) == 1
    assert "texlive-xetex" in capsys.readouterr().err


def test_parameters_take_their_declared_types():
    given = {
        "setting": "12",
        "pool": "None",
        "ridge": "1",
        "recipe": '{"epochs": 3}',
        "save": "false",
    }
    values = parameters.check("", notebooks.read(notebooks.locate("benchmark")), given)
    assert values == {
        "setting": "12",
        "pool": None,
        "ridge": 1.0,
        "recipe": {"epochs": 3},
        "save": False,
    }


def test_a_users_text_stays_text():
    from markdown_it import MarkdownIt

    assert (
        MarkdownIt().renderInline(escaped("<b>*a*</b> [x](y)")) == "&lt;b&gt;*a*&lt;/b&gt; [x](y)"
    )
