"""What `make dist` built: the site in a browser, the PDF, and the package installed elsewhere."""

import hashlib
import importlib.metadata
import os
import re
import shutil
import site
import subprocess
import sys
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from packaging.requirements import Requirement

from mia import theory
from mia._files import sources_folder

pytestmark = pytest.mark.built
ROOT = sources_folder()
SITE, DIST = ROOT / "_build" / "html", ROOT / "dist"
PAGES = [*SITE.glob("book/*.html"), *SITE.glob("notebooks/*.html")]


@pytest.fixture(scope="module")
def address():
    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=SITE)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def test_every_page_was_built():
    assert len(PAGES) == len(re.findall(r"(?:root|file): ", (ROOT / "_toc.yml").read_text()))


@pytest.mark.parametrize("path", sorted(PAGES), ids=lambda path: path.stem)
def test_a_page_is_whole_offline_and_on_a_phone(page, address, path):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(address + path.relative_to(SITE).as_posix())
    if formulas := page.locator("article .math").count():
        page.wait_for_function(
            f"document.querySelectorAll('.math mjx-container').length >= {formulas}"
        )
    assert not page.query_selector("mjx-merror, .stderr, .traceback")
    assert page.evaluate("[...document.images].every(i => i.naturalWidth && i.alt.length > 20)")
    for link in page.evaluate("[...document.links].map(link => link.href)"):
        if link.startswith(address):
            parts = urlsplit(link)
            content = (SITE / unquote(parts.path[1:])).read_bytes()
            assert not parts.fragment or f'id="{unquote(parts.fragment)}"'.encode() in content, link
    text = page.inner_text("article")
    assert not re.search(r"\bnan\b|\$\$|:::|\d%\|", text)
    assert str(ROOT) not in path.read_text() and "/tmp/" not in path.read_text()
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert not page.problems


def test_search_finds_leverage(page, address):
    page.goto(address + "search.html?q=leverage")
    page.wait_for_selector("ul.search li a[href*='residuals']")
    assert not page.problems


@pytest.mark.parametrize("values", [(100, 3.5, 100), (7, 0, 2000), (400, 8, 10), (3, 8, 500)])
def test_the_sliders_agree_with_the_package(page, address, values):
    page.goto(address + "notebooks/tradeoff.html")
    before = page.get_attribute("polyline.optimal", "points")
    record = dict(zip(("leverage", "error", "dof"), values, strict=True))
    for name, value in record.items():
        page.fill(f"input[name={name}]", str(value))
    assert page.get_attribute("polyline.optimal", "points") != before
    wanted = {
        t: theory.true_positive_rate(0.01, **record, noise=1, test=t)
        for t in ("threshold", "optimal")
    }
    for name, value in {**wanted, "gap": theory.expected_gap(**record, noise=1)}.items():
        assert float(page.inner_text(f"output[name={name}]")) == pytest.approx(value, rel=1e-3)


def test_the_checksums_cover_every_artifact():
    sums = dict(line.split()[::-1] for line in (DIST / "SHA256SUMS").read_text().splitlines())
    files = [path for path in DIST.rglob("*") if path.is_file() and path.name != "SHA256SUMS"]
    assert sums == {
        str(f.relative_to(DIST)): hashlib.sha256(f.read_bytes()).hexdigest() for f in files
    }
    assert {f.suffix for f in files} == {".zip", ".pdf", ".ipynb", ".csv", ".tex", ".whl", ".gz"}
    assert "html/index.html" in zipfile.ZipFile(DIST / "site.zip").namelist()


def test_the_pdf_has_its_boxes_tables_and_glyphs():
    text = subprocess.check_output(["pdftotext", DIST / "book.pdf", "-"], text=True)
    assert "Lemma (3.1)" in text and "table 5" in text and "dataframe" not in text
    assert "Missing character" not in (ROOT / "_build" / "typesetting.log").read_text(
        errors="replace"
    )


def required_by(name, found):
    """The installed distributions that `name` needs, with no extras of its own."""
    wanted = Requirement(name)
    for line in importlib.metadata.requires(wanted.name) or ():
        need = Requirement(line)
        key, extras = f"{need.name}[{','.join(sorted(need.extras))}]", ("", *wanted.extras)
        applies = not need.marker or any(need.marker.evaluate({"extra": e}) for e in extras)
        if applies and key not in found:
            found[key] = importlib.metadata.distribution(need.name)
            required_by(key, found)
    return found


def installed(source, folder, *, core_only):
    """A new environment with the package, which borrows its dependencies from this one."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "env"], check=True)
    (packages,) = folder.glob("env/lib/*/site-packages")
    pip = [
        sys.executable,
        "-m",
        "pip",
        "--python",
        folder / "env/bin/python",
        "install",
        "--no-deps",
    ]
    subprocess.run([*pip, "--quiet", source], check=True)
    if core_only:
        for each in required_by("mia-leverage", {}).values():
            for top in {file.parts[0] for file in each.files} - {"..", "__pycache__"}:
                if not (packages / top).exists():
                    (packages / top).symlink_to(each.locate_file(top))
    else:
        (packages / "borrowed.pth").write_text(site.getsitepackages()[0])
        (folder / "env/share").symlink_to(Path(sys.prefix, "share"))  # nbconvert's templates
    (work := folder / "work").mkdir()
    (work / "t.csv").write_text("x,y\n" + "".join(f"{i},{i * i % 7}.5\n" for i in range(30)))
    env = {"PATH": str(Path(shutil.which("git")).parent), "HOME": str(work), "MIA_PROGRESS": "0"}
    env |= {name: value for name, value in os.environ.items() if name.endswith("_NUM_THREADS")}

    def mia(arguments):
        command = [folder / "env/bin/mia", *arguments.split()]
        return subprocess.run(command, cwd=work, env=env, capture_output=True, text=True)

    return mia, work


def test_with_core_dependencies_from_git_auditing_works_and_the_rest_name_their_extra(tmp_path):
    mia, work = installed(f"git+{ROOT.as_uri()}", tmp_path, core_only=True)
    assert mia("audit t.csv --target y --out report.html").stderr == ""
    assert mia("benchmark diabetes --attack lira --targets 1").stderr == ""
    assert (work / "report.html").exists() and list(tmp_path.glob("env/**/_sources/_toc.yml"))
    assert "'book' extra" in mia("book").stderr and "'book' extra" in mia("run gap").stderr
    assert "'transformers' extra" in mia("audit t.csv --target y --model any --text x").stderr


def test_from_the_wheel_every_command_works_in_an_empty_folder(tmp_path):
    mia, work = installed(next(DIST.glob("*.whl")), tmp_path, core_only=False)
    commands = [
        "audit t.csv --target y",
        "benchmark diabetes --attack lira",
        "run membership",
        "book",
    ]
    for command in commands:
        assert (done := mia(command)).returncode == 0, done.stderr
    notebook = ["--execute", "--to", "html", "_build/exports/downloads/membership.ipynb"]
    convert = [tmp_path / "env/bin/python", "-m", "nbconvert", *notebook]
    subprocess.run(convert, cwd=work, env={"PATH": str(tmp_path / "env/bin")}, check=True)
    assert "MIA_DATA" in (work / "_build/html/notebooks/records.html").read_text()
