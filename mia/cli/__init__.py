"""The ``mia`` command. Nothing heavy is imported until a command runs."""

import os
import re
import sys
import warnings
from collections.abc import Sequence
from functools import partial

from mia.cli import commands
from mia.cli.parser import make_parser

_USER_ERRORS = (ValueError, TypeError, OSError, MemoryError, ModuleNotFoundError)
# The package's advice names Python's arguments, and here the reader has flags.
_ARGUMENT = re.compile(r'\b(task|ridge|method|device|label_smoothing|pool|person)=(?:"([\w:]+)")?')


def _as_flag(argument: re.Match[str]) -> str:
    return f"--{argument[1].replace('_', '-')} {argument[2] or ''}"


def _say(command: str, kind: str, message: object) -> None:
    if command in ("audit", "benchmark"):
        message = _ARGUMENT.sub(_as_flag, str(message))
    print(f"mia: {kind}: {' '.join(str(message).split())}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status. ``MIA_DEBUG=1`` shows an error's traceback."""
    options = make_parser().parse_args(arguments)
    say = partial(_say, options.command)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say("warning", message)
            status = getattr(commands, options.command)(options)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader has had enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except _USER_ERRORS as error:
        if os.environ.get("MIA_DEBUG") == "1":
            raise
        if isinstance(error, OSError) and error.filename:
            say("error", f"{error.filename}: {error.strerror}.")
        else:
            say("error", error)
        return 1
    except RuntimeError as error:
        is_memory = "out of memory" in str(error) or "can't allocate memory" in str(error)
        if not is_memory or os.environ.get("MIA_DEBUG") == "1":
            raise
        remedy = (
            "Train fewer models at once, with MIA_GROUP_SIZE=1 or more. Finished ones are kept."
        )
        if options.command != "benchmark":
            remedy = "Free some, or use another device."
        say("error", f"PyTorch ran out of memory. {remedy}")
        return 1
    except KeyboardInterrupt:
        say("interrupted", "finished models and notebooks are kept, so the command will resume.")
        return 130
    return int(status or 0)
