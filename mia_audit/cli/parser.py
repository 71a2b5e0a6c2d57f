"""The arguments of the audit's commands."""

import argparse
import re
from pathlib import Path

from mia.cli.command import Command, ridge
from mia_audit.cli import commands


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
    _above(parser, default=None)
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
        help="further fits; under 8 only rank; by default until --above is decided")  # fmt: skip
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


COMMANDS = {
    "audit": Command(
        "Find the records that a model exposes.",
        _audit,
        commands.audit,
        commands.what_an_audit_kept,
    ),
    "check": Command(
        "Check an audit against a policy: status 0 for a pass, 3 for fail or undecided.",
        _check,
        commands.check,
    ),
    "compare": Command("Put audits side by side.", _compare, commands.compare),
}
