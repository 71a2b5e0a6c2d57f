"""The command line's arguments."""

import argparse
import re
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from mia._version import __version__


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"mia: error: {message}. See `{self.prog} --help`.\n")


def ridge(text: str) -> float | str:
    """Parse a number, or "auto"."""
    return text if text == "auto" else float(text)


def refits(text: str) -> int | str:
    """Parse a whole number, or "auto"."""
    return text if text == "auto" else int(text)


def limit(text: str) -> float:
    """Parse an attack accuracy."""
    if not 0.5 <= float(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a fraction from 0.5 to below 1, like 0.75")
    return float(text)


def allowance(text: str) -> int | str:
    """Parse a count, or a share such as 1%."""
    if not re.fullmatch(r"\d+|(100(\.0+)?|\d?\d|\d{0,2}\.\d+) ?%", text):
        raise argparse.ArgumentTypeError(f"{text} is neither a count nor a share up to 100%")
    return int(text) if text.isdecimal() else text


def _above(parser: argparse.ArgumentParser, default: float | None = 0.75) -> None:
    parser.add_argument("--above", type=limit, default=default, metavar="ACCURACY",
        help="the attack accuracy above which a record is exposed "
        f"({default or 'as in the audit'})")  # fmt: skip


def _policy(parser: argparse.ArgumentParser) -> None:
    _above(parser, None)
    parser.add_argument("--allow", type=allowance, default=0, metavar="N",
        help="how many may be exposed, as a count or a share such as 1%% (0)")  # fmt: skip


def _audit(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, help="a table, or an .npz of a last layer or of shadows' signals")
    add("--out", type=Path, action="append", default=[], metavar="FILE",
        help="save as .html, .csv, .parquet or .json; may be repeated")  # fmt: skip
    add("--show-records", action="store_true", help="put the top records and labels in the page")
    add("--holdout", type=Path, metavar="FILE",
        help="a file of the same kind, with records that were not trained on")  # fmt: skip
    add("--task", choices=("auto", "regression", "classification"), default="auto",
        help="what kind of target it is; by default told from its values")  # fmt: skip
    add("--ridge", type=ridge, default="auto", help="the penalty, or auto (the default)")
    add("--label-smoothing", type=float, default=0.0, metavar="SHARE", help="as in training")
    _above(parser)
    add("--release", choices=("model", "predictions"), default="model",
        help="what an attacker gets: the model itself (the default), or its outputs")  # fmt: skip
    add("--fpr", type=float, default=0.01, help="the false-positive rate to report (0.01)")
    add("--epsilon", type=float, help="of differential privacy in training, which caps the rates")
    add("--delta", type=float, help="the delta of that guarantee")
    add("--method", choices=("auto", "exact", "kronecker"), default="auto",
        help="for the Hessian; by default exact, unless the head is very large")  # fmt: skip
    add("--device", default="auto", help="auto, cpu, cuda or cuda:N")
    add = parser.add_argument_group("for a table (CSV, TSV, xlsx or Parquet)").add_argument
    add("--target", metavar="COLUMN", help="what the model predicts")
    add("--id", metavar="COLUMN", help="what identifies a record; by default found by its name")
    add("--person", metavar="COLUMN", help="whose record each is; the audit then counts people")
    add("--by", metavar="COLUMN", help="also report the risk by this column")
    for name, meaning in (
        ("ignore", "not an input"),
        ("category", "an input whose values are categories, though they look like numbers or ids"),
        ("number", "an input whose values are quantities, though they look like codes or ids"),
    ):
        add(
            f"--{name}",
            metavar="COLUMN",
            action="append",
            default=[],
            help=f"{meaning}; repeatable",
        )
    add("--header", action=argparse.BooleanOptionalAction,
        help="whether the first line names the columns; if not, they are 1, 2, ...")  # fmt: skip
    add("--decimal", choices=".,", metavar="MARK", help=". or , where the file leaves it open")
    add("--encoding", help="of a text file that is not in UTF-8, UTF-16 or Windows-1252")
    add("--estimator", choices=("linear", "forest", "boosting"), default="linear",
        help="the model to fit (linear); trees usually leak far more")  # fmt: skip
    add("--refits", type=refits, default="auto", metavar="N",
        help="further fits; by default until --above is decided")  # fmt: skip
    add("--seed", type=int, default=0, help="of the refits (0)")
    add(
        "--store",
        type=Path,
        metavar="FOLDER",
        help="keep the refits' signals, and resume from them",
    )
    add("--verify", action="store_true", help="check the audit with a real attack on 64 models")
    add("--model", help="a Hugging Face text classifier, in place of fitting a model")
    add("--text", metavar="COLUMN", help="the texts for --model")


def _check(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("audit", type=Path, help="an audit saved as .json or .parquet")
    _policy(parser)
    add("--accept-too-low", action="store_true",
        help="pass if the estimates meet the policy, though they may be too low")  # fmt: skip
    add("--out", type=Path, action="append", default=[], metavar="FILE",
        help="save the report with this verdict, as .html")  # fmt: skip


def _compare(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("audits", type=Path, nargs="+", help="saved audits; the others are held against the first")
    _policy(parser)
    add("--quality", nargs=2, action="append", default=[], metavar=("NAME", "VALUE"),
        help="a held-out score, by the file's name without its ending; repeatable")  # fmt: skip
    add("--out", type=Path, action="append", default=[], metavar="FILE",
        help="save as .html or .csv; may be repeated")  # fmt: skip


def _benchmark(parser: argparse.ArgumentParser) -> None:
    which = parser.add_mutually_exclusive_group(required=True).add_argument
    which("setting", nargs="?",
        help="a setting, a .toml file, a table, or one of the book's measurements: "
        "speed, cost, audits, people, sketch, gate, language, ranking")  # fmt: skip
    which("--all", action="store_true", help="plan and run the paper's eight settings")
    add = parser.add_argument
    add("--scale", choices=("reduced", "paper"), default="reduced",
        help="the size to run at (reduced)")  # fmt: skip
    for name, meaning in (
        ("pool", "records in the pool"),
        ("shadows", "shadow models"),
        ("targets", "target models"),
        ("check-shadows", "further shadows that check the ground truth"),
    ):
        add(f"--{name}", type=int, metavar="N", help=meaning)
    add("--seed", type=int, default=0, help="of the splits and the training (0)")
    add("--device", default="auto", help="auto, cpu, cuda or cuda:N")
    add("--attack", action="append", help="run only this attack; may be repeated")
    add("--ridge", type=ridge, help="for the paper's scores: a number or auto")
    add("--recipe", nargs=2, action="append", default=[], metavar=("FIELD", "VALUE"),
        help="change a field of the recipe; may be repeated")  # fmt: skip
    add("--target", metavar="COLUMN", help="the column of a table to predict")
    add("--store", type=Path, metavar="FOLDER", help="the model store (in the user's cache)")
    add("--scheduler", metavar="ADDRESS", help="train on this Dask cluster")
    add("--rescore", action="store_true",
        help="keep the ground truth of the run in --out, or else of the recorded one")  # fmt: skip
    where = parser.add_mutually_exclusive_group().add_argument
    where("--out", type=Path, default=Path("runs"), metavar="FOLDER", help="for results (runs)")
    where("--record", action="store_true", help="replace the book's recorded run")
    add(
        "--check", type=float, metavar="TOLERANCE", help="fail if further than this from the record"
    )


def _run(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("notebook", help="a notebook's name, or the path of a py:percent file")
    add("-p", "--parameter", nargs=2, action="append", default=[], metavar=("NAME", "VALUE"),
        help="change a parameter; may be repeated")  # fmt: skip
    add("--out", type=Path, default=Path("runs"), metavar="FOLDER", help="for results (runs)")


def _book(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", type=Path, default=Path("_build"), metavar="FOLDER", help="to build in (_build)")
    add("--results", type=Path, metavar="FOLDER", help="take these runs in place of recorded ones")
    add("--pdf", action="store_true", help="also build the PDF, which needs TeX")
    pair = ("NOTEBOOK.NAME", "VALUE")
    add("-p", "--parameter", nargs=2, action="append", default=[], metavar=pair,
        help="change a notebook's parameter; may be repeated")  # fmt: skip


COMMANDS = {
    "audit": (_audit, "Find the records that a model exposes."),
    "check": (
        _check,
        "Check an audit against a policy: status 0 for a pass, 3 for fail or undecided.",
    ),
    "compare": (_compare, "Put audits side by side."),
    "benchmark": (_benchmark, "Compare the scores with real attacks, in one setting."),
    "run": (_run, "Run a notebook with new parameters."),
    "book": (_book, "Build the book."),
}


def command_help(name: str) -> str:
    """Return one command's help text, 80 characters wide, for the manual."""
    (configure, summary), formatter = COMMANDS[name], partial(argparse.HelpFormatter, width=80)
    configure(parser := _Parser(prog=f"mia {name}", description=summary, formatter_class=formatter))
    return parser.format_help()


def make_parser() -> argparse.ArgumentParser:
    """Return the parser of ``mia``."""
    parser = _Parser(prog="mia", description="Which of my records does this model expose?")
    parser.add_argument("--version", action="version", version=f"mia {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, (configure, summary) in COMMANDS.items():
        configure(commands.add_parser(name, help=summary, description=summary))
    return parser
