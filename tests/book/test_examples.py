"""The Python and console examples of the README and the manual, run in order."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest

from mia._files import sources_folder
from mia.cli import main

BLOCK = re.compile(r"(?<!-->\n)^```(python|console|toml)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [sources_folder() / "README.md", *sorted(sources_folder().glob("book/*.md"))]
PAGES = [page for page in PAGES if BLOCK.search(page.read_text())]


def run_command(line):
    program, *words = shlex.split(line.removeprefix("$ "))
    if program == "mia":
        return main(words)
    assert program in ("jupytext", "papermill")
    return subprocess.run([sys.executable, "-m", program, *words]).returncode


@pytest.mark.filterwarnings("default:.*held a different run")
@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_examples_run(path, tmp_path, monkeypatch):
    (folder := tmp_path / "work").mkdir()
    monkeypatch.chdir(folder)
    shutil.copytree(sources_folder() / "notebooks", folder / "notebooks")  # as in a clone
    scope = {}
    for language, code in BLOCK.findall(path.read_text()):
        if language == "python":
            exec(code, scope)
        elif language == "toml":
            (folder / f"{code[1 : code.index(']')]}.toml").write_text(code)
        else:
            for line in code.splitlines():
                assert run_command(line) == 0, line
    assert len(list(folder.iterdir())) > 1
