"""A digest of the user's own code that a function refers to.

Two trainings cannot show a change that acts only now and then, such as a new limit on the gradient.
"""

import dis
import hashlib
import inspect
import os
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import CodeType
from typing import Any

from mia._files import PACKAGE

_NOT_THE_USERS = (sysconfig.get_path("stdlib"), f"{PACKAGE}{os.sep}", "<frozen")
_INSTALLED = {"site-packages", "dist-packages"}  # of any environment
_LONGEST = 100  # a longer list holds data, and no code
# These depend on what else a file or a notebook's cell holds.
_INCIDENTAL = ("EXTENDED_ARG", "NOP", "PUSH_NULL")


def _is_users(file: str | None) -> bool:
    if file is None or file.startswith(_NOT_THE_USERS):
        return False
    return _INSTALLED.isdisjoint(Path(file).parts)


def _is_users_module(value: Any) -> bool:
    return inspect.ismodule(value) and _is_users(vars(value).get("__file__"))


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Yield the instructions of a function and of those inside it."""
    for each in dis.get_instructions(code):
        if isinstance(each.argval, CodeType):
            yield from _instructions(each.argval)
        elif each.opname not in _INCIDENTAL:
            yield each


def _named_in(function: Any) -> dict[str, Any]:
    """Return the globals that a function reads, and what it reads of the user's modules."""
    steps = list(_instructions(function.__code__))
    assigned = {step.argval for step in steps if step.opname == "STORE_GLOBAL"}  # such as a counter
    found = {}
    value = None  # what the last step read, so that package.module.function is followed
    for step in steps:
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval not in assigned:
            name = step.argval
            value = found[name] = function.__globals__.get(name)
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD") and _is_users_module(value):
            name = f"{name}.{step.argval}"
            value = found[name] = vars(value).get(step.argval)
        else:
            value = None
    return found


def _defaults(function: Any) -> list[Any]:
    return [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]


def _referred_to(value: Any) -> list[Any]:
    """Return what using `value` may call in turn."""
    if inspect.isfunction(value):
        found = _defaults(value)
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # a variable that has no value yet
                found.append(cell.cell_contents)
        if _is_users(value.__code__.co_filename):
            found += _named_in(value).values()
        return found
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, dict | list | tuple):
        parts = value.values() if isinstance(value, dict) else value
        return list(parts) if len(value) <= _LONGEST else []
    if isinstance(value, staticmethod | classmethod | property) or inspect.ismethod(value):
        return [getattr(value, name, None) for name in ("__func__", "__self__", "fget")]
    kind = value if inspect.isclass(value) else type(value)
    module = sys.modules.get(kind.__module__)  # a notebook has no file, and a script is not kept
    is_own = module is None or module.__name__ == "__main__" or _is_users_module(module)
    if inspect.isclass(value):
        return [*value.__bases__, *vars(value).values()] if is_own else []
    if is_own or callable(value):  # such as a Dataset, or a composition of transforms
        return [kind, *getattr(value, "__dict__", {}).values()]
    return []


def _described(step: dis.Instruction) -> tuple[str, Any]:
    """Return what an instruction does, without its place or the names of local variables."""
    name = step.opname.replace("LOAD_METHOD", "LOAD_ATTR")
    if step.opcode in dis.hasjrel:
        return name, None
    if step.opcode in dis.haslocal:
        return name, step.arg
    value = step.argval
    return name, sorted(map(repr, value)) if isinstance(value, frozenset) else value


def _numbers(values: Any) -> list[float]:
    return [each for each in values if isinstance(each, int | float)]


def _contents(value: Any) -> Any:
    """Return a user's function's steps, numeric defaults and CONSTANTS, or None for the rest."""
    if isinstance(value, partial):
        return _numbers([*value.args, *value.keywords.values()]) or None
    if not (inspect.isfunction(value) and _is_users(value.__code__.co_filename)):
        return None
    named = sorted(_named_in(value).items(), key=lambda item: item[0])
    constants = [each for name, each in named if name.rpartition(".")[2].isupper()]
    steps = [_described(step) for step in _instructions(value.__code__)]
    return steps, _numbers([*_defaults(value), *constants])


def code_digest(function: Any) -> str:
    """Return Python's version, and a digest that ignores comments, layout and local names."""
    reached: dict[int, Any] = {}
    queue = [function]
    while queue:
        if id(value := queue.pop()) not in reached:
            reached[id(value)] = value
            queue += _referred_to(value)
    parts = sorted({repr(_contents(value)) for value in reached.values()} - {"None"})
    return f"{sys.implementation.cache_tag}:{hashlib.sha256(repr(parts).encode()).hexdigest()[:8]}"
