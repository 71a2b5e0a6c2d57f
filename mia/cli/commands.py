"""What each command does. Each imports what it needs, so that the others do not pay for it."""

import errno
import json
import os
from argparse import Namespace
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from mia._extras import require
from mia.cli.parser import COMMANDS, command_help

NOT_PASSED = 3


def _check_outputs(paths: list[Path], inputs: list[Path], *suffixes: str) -> None:
    from mia.auditing.results.result import SUFFIXES, check_destination

    for path in paths:
        check_destination(path, suffixes or SUFFIXES)
        if path.resolve() in {each.resolve() for each in inputs}:
            raise ValueError(f"--out {path} would overwrite the input. Choose another name.")


def audit(options: Namespace) -> None:
    inputs = [path for path in (options.file, options.holdout) if path]
    for path in inputs:
        if not path.exists():
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    from mia._devices import resolve_device
    from mia.auditing import pipeline
    from mia.auditing.exposure.last_layer import LastLayerEstimator
    from mia.auditing.exposure.law import Rates
    from mia.auditing.files import TableAudit, arrays_job, signals_audit
    from mia.auditing.holdout import naming
    from mia.auditing.models.npz import read_npz
    from mia.auditing.notes import Note
    from mia.auditing.options import Options
    from mia.auditing.tables.sheets import find_column
    from mia.auditing.tables.table import read_table
    from mia.auditing.verification import DEFAULT_SHADOWS

    _check_outputs(options.out, inputs)
    pages = [path for path in options.out if path.suffix.lower() == ".html"]
    if options.show_records and not pages:
        raise ValueError("--show-records needs a page to show them in. Add --out report.html.")
    rates = Rates(options.fpr, options.epsilon, options.delta)
    device = resolve_device(options.device)
    estimator = LastLayerEstimator(device, options.ridge, options.label_smoothing, options.method)
    reading = ("ignore", "category", "number", "header", "decimal", "encoding")
    is_arrays = options.file.suffix.lower() == ".npz"
    trains = options.estimator != "linear" or options.verify or options.refits not in ("auto", 0)
    if trains and (is_arrays or options.model):
        raise ValueError(
            "--estimator, --refits and --verify train models on a table. For your own model, "
            "pass train= to mia.audit or mia.verify, in Python."
        )
    if options.estimator != "linear" and options.ridge != "auto":
        raise ValueError("--ridge is for --estimator linear. Leave it out.")
    if options.holdout and is_arrays != (options.holdout.suffix.lower() == ".npz"):
        raise ValueError("--holdout must be like the audited file: both .npz, or both tables.")
    given = {name: getattr(options, name) for name in ("above", "seed", "store", "release")}
    wanted = Options(options.refits, **given)
    if is_arrays:
        for name in ("target", "id", "by", "person", "model", "text", *reading):
            if getattr(options, name) not in (None, []):
                raise ValueError(f"--{name} is for tables. An .npz holds ids, groups and person.")
        if "signals" in (arrays := read_npz(options.file)):
            if options.holdout:
                raise ValueError(
                    "Shadows' signals have their own non-members. Leave out --holdout."
                )
            return _saved(signals_audit(options.file, arrays, rates, options.above), options)
        job, metadata = arrays_job(
            options.file, arrays, options.holdout, options.task, wanted, estimator, rates
        )
    else:
        if not options.target and not options.model:
            raise ValueError("A table needs --target COLUMN, the column that the model predicts.")
        if options.text and not options.model:
            raise ValueError("--text needs --model, the Hugging Face classifier to audit.")
        choices = {name: getattr(options, name) for name in ("task", *reading)}
        target, ids = options.target or "label", {"id_column": options.id, "person": options.person}
        table = read_table(options.file, target, **ids, **choices)
        holdout, choices["task"] = None, table.task
        if options.holdout:
            wanted = replace(wanted, holdout_name=f"the holdout {options.holdout.name}")
            with naming(wanted.holdout_name):
                holdout = read_table(options.holdout, target, **choices)
                for name in [options.text] if options.text else table.inputs:
                    find_column(holdout.cells, name)
        of_table = TableAudit(
            options.file, table, holdout, options.by, options.person, wanted, estimator, rates
        )
        if options.model:
            job, metadata = of_table.with_classifier(options.model, options.text)
        else:
            job, metadata = of_table.with_stand_in(options.estimator)
            if options.epsilon is not None:
                unused = "--epsilon was not used, since the model that was fitted has no privacy."
                metadata.notes.append(Note(unused))
                job = replace(job, rates=Rates(options.fpr))
    shadows = DEFAULT_SHADOWS if options.verify else 0
    return _saved(pipeline.run(job, metadata, shadows), options)


def _saved(result: Any, options: Namespace) -> None:
    for path in options.out:  # first, since whoever reads the output may stop at any line
        result.save(path, show_records=options.show_records and path.suffix.lower() == ".html")
    print(result, *(f"Saved {path}" for path in options.out), sep="\n")


def check(options: Namespace) -> int:
    from mia.auditing.results.result import Audit

    _check_outputs(options.out, [options.audit], ".html")
    result = Audit.load(options.audit)
    verdict = result.check(options.above, options.allow, accept_too_low=options.accept_too_low)
    for path in options.out:
        result.save(path, verdict=verdict)
    lines = [verdict, *(f"Saved {path}" for path in options.out)]
    if not verdict and result.check(options.above, options.allow, accept_too_low=True):
        lines.append("To take that risk on yourself, pass --accept-too-low.")
    print(*lines, sep="\n")
    return 0 if verdict else NOT_PASSED


def compare(options: Namespace) -> None:
    from mia.auditing import comparison
    from mia.auditing.results.result import Audit

    _check_outputs(options.out, options.audits, *comparison.SUFFIXES)
    names = [path.stem for path in options.audits]
    names = names if len(set(names)) == len(names) else list(map(str, options.audits))
    audits = dict(zip(names, map(Audit.load, options.audits), strict=True))
    quality = {name: _json_or_text(value) for name, value in options.quality}
    result = comparison.compare(audits, above=options.above, allow=options.allow, quality=quality)
    for path in options.out:
        result.save(path)
    print(result, *(f"Saved {path}" for path in options.out), sep="\n")


def _json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError:
        return text


def benchmark(options: Namespace) -> None:
    from mia.benchmark.choices import Choices
    from mia.benchmark.runs import destination
    from mia.cli.benchmarking import prepared, run_all, run_one
    from mia_book.studies import STUDIES, measure

    root = destination(options.out, options.record)
    if options.setting in STUDIES:
        print(f"Saved {measure(options).save(root)}")
        return
    choices = Choices(
        scale=options.scale,
        seed=options.seed,
        device=options.device,
        attacks=options.attack,
        ridge=options.ridge,
        recipe={field: _json_or_text(value) for field, value in options.recipe},
        target_column=options.target,
        store=options.store,
        sizes={n: getattr(options, n) for n in ("pool", "shadows", "targets", "check_shadows")},
    )
    address = options.scheduler
    with require("distributed", "cluster").Client(address) if address else nullcontext() as client:
        if options.all:
            run_all(choices, client, options, root)
        else:
            experiment = prepared(options.setting, choices, client, root, options.rescore)
            run_one(experiment, options, root)


def _prepare_notebooks() -> None:
    # The kernels inherit this. Threads that spin for each other crawl when a core is taken.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    for module in ("jupytext", "papermill", "nbconvert", "jupyter_book"):
        require(module, "book")


def run(options: Namespace) -> None:
    _prepare_notebooks()
    from mia_book.site.notebooks import run_notebook

    for path in run_notebook(options.notebook, dict(options.parameter), options.out):
        print(f"Saved {path}")


def book(options: Namespace) -> None:
    _prepare_notebooks()
    from mia_book.site.build import build_book

    given, helps = dict(options.parameter), {name: command_help(name) for name in COMMANDS}
    for path in build_book(options.out, options.results, given, helps, pdf=options.pdf):
        print(f"Built {path}")
