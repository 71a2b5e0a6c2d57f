"""What each command does. Each imports what it needs, so that the others do not pay for it."""

import errno
import json
import os
from argparse import Namespace
from contextlib import ExitStack
from typing import Any

from mia._extras import require


def audit(options: Namespace) -> None:
    if not options.file.exists():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(options.file))
    from mia.auditing.files import audit_arrays, audit_table
    from mia.auditing.result import check_destination
    from mia.auditing.scoring import Options
    from mia.auditing.tables import read_table

    for path in options.out:
        check_destination(path)
        if path.resolve() == options.file.resolve():
            raise ValueError(f"--out {path} would overwrite the input. Choose another name.")
    pages = [path for path in options.out if path.suffix.lower() == ".html"]
    if options.show_records and not pages:
        raise ValueError("--show-records needs a page to show them in. Add --out report.html.")
    names = ("task", "ridge", "label_smoothing", "fpr", "method", "device")
    chosen = Options(**{name: getattr(options, name) for name in names})
    if options.file.suffix.lower() == ".npz":
        for name in ("target", "id", "by", "ignore", "decimal", "model", "text"):
            if getattr(options, name):
                raise ValueError(
                    f"--{name} is for tables. An .npz holds its ids and groups as arrays."
                )
        result = audit_arrays(options.file, chosen)
    else:
        if not options.target and not options.model:
            raise ValueError("A table needs --target COLUMN, the column that the model predicts.")
        if options.text and not options.model:
            raise ValueError("--text needs --model, the Hugging Face classifier to audit.")
        table = read_table(
            options.file,
            options.target or "label",
            task=options.task,
            id_column=options.id,
            ignore=options.ignore,
            decimal=options.decimal,
        )
        result = audit_table(table, chosen, model=options.model, text=options.text, by=options.by)
    print(result)
    for path in options.out:
        result.save(path, show_records=options.show_records and path in pages)
        print(f"Saved {path}")


def _json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError:
        return text


def benchmark(options: Namespace) -> None:
    from mia.benchmark import load_run, run_benchmark
    from mia.benchmark.runs import destination, differences
    from mia.benchmark.settings import paper_settings
    from mia.benchmark.speed import measure_speed
    from mia.benchmark.summaries import headline

    root = destination(options.out, options.record)
    if options.setting == "speed":
        print(f"Saved {measure_speed(options.device).save(root)}")
        return
    names = (
        "scale",
        "pool",
        "shadows",
        "targets",
        "check_shadows",
        "seed",
        "device",
        "ridge",
        "store",
    )
    with ExitStack() as stack:
        client = None
        if options.scheduler:
            client = stack.enter_context(
                require("distributed", "cluster").Client(options.scheduler)
            )
        for setting in paper_settings() if options.all else [options.setting]:
            run = run_benchmark(
                setting,
                **{name: getattr(options, name) for name in names},
                attacks=options.attack,
                recipe={field: _json_or_text(value) for field, value in options.recipe},
                target_column=options.target,
                client=client,
            )
            print(headline(run))
            if options.check is not None:
                recorded = load_run(run.manifest["setting"], run.manifest["scale"])
                if found := differences(run, recorded, options.check):
                    raise ValueError(
                        f"{setting} departs from its recorded run: {'; '.join(found)}."
                    )
                print(f"Within {options.check:g} of the recorded run.")
            print(f"Saved {run.save(root)}")


def _need_book_extra() -> None:
    for module in ("jupytext", "papermill", "nbconvert", "jupyter_book"):
        require(module, "book")


def run(options: Namespace) -> None:
    _need_book_extra()
    from mia.publishing.notebooks import run_notebook

    for path in run_notebook(options.notebook, dict(options.parameter), options.out):
        print(f"Saved {path}")


def book(options: Namespace) -> None:
    _need_book_extra()
    from mia.publishing.book import build_book

    for path in build_book(options.out, options.results, dict(options.parameter), pdf=options.pdf):
        print(f"Built {path}")
