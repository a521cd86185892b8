"""Finds the user's own objects that a function uses, in a form in which comments and layout do not show."""

from __future__ import annotations

import contextlib
import dis
import functools
import hashlib
import importlib
import inspect
import io
import os
import pickle
import random
import re
import site
import sys
import sysconfig
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

LIBRARY_FOLDERS = tuple(
    os.path.join(os.path.realpath(folder), "")
    for folder in (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
)
GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
MASKED_IN_PANDAS = {"BooleanArray", "IntegerArray", "FloatingArray"}
SEEDING = {"seed", "default_rng", "RandomState", "Random"}
# Functions that find another by its name.
BY_NAME = {"globals", "eval", "exec", "getattr", "vars"}
STARRED = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
# What a formula calls, and what a pandas query takes from outside its table.
MENTIONED = re.compile(r"\w+(?=[(.])|(?<=@)\w+")
# What Python puts in a class, and the user has not written.
INCIDENTAL = {"__doc__", "__module__", "__dict__", "__weakref__", "__firstlineno__", "__slotnames__", "_abc_impl"}


@functools.cache
def is_users_file(path: str) -> bool:
    path = os.path.realpath(path)
    return not path.startswith(LIBRARY_FOLDERS) and not {"site-packages", "dist-packages"} & set(path.split(os.sep))


def is_users_module(name: str | None) -> bool:
    module = sys.modules.get(name or "")
    path = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), None)
    return module is None or name == "__main__" or path is not None and is_users_file(path)


def instructions(code: CodeType) -> Iterator[tuple[str, Any]]:
    """The operations of some code and of the functions inside it, without their lines."""
    steps = [step for step in dis.get_instructions(code) if step.opname not in ("NOP", "EXTENDED_ARG")]
    yield "arguments", (code.co_varnames[: code.co_argcount + code.co_kwonlyargcount], code.co_flags & STARRED)
    for step in steps:
        if isinstance(step.argval, CodeType):
            yield from instructions(step.argval)
        elif step.opcode in dis.hasjrel or step.opcode in dis.hasjabs:
            yield step.opname, sum(other.offset < step.argval for other in steps)
        elif isinstance(step.argval, frozenset):
            yield step.opname, sorted(map(repr, step.argval))
        else:
            yield step.opname, step.argval


def imported(steps: list[tuple[str, Any]]) -> dict[str, ModuleType]:
    """The modules that some code imports. Importing them now also keeps that out of a fit's time limit."""
    modules, package = {}, ""
    for operation, name in steps:
        if operation in ("IMPORT_NAME", "IMPORT_FROM"):
            package = name if operation == "IMPORT_NAME" else package
            path = name if operation == "IMPORT_NAME" else f"{package}.{name}"
            with contextlib.suppress(Exception):
                modules[path] = importlib.import_module(path)
                modules.setdefault(path.partition(".")[0], sys.modules[path.partition(".")[0]])
    return modules


class Reach:
    """Digests of a function and of what it uses."""

    def __init__(self, name: str, function: Any) -> None:
        self.functions: dict[str, bytes] = {}
        self.values: dict[str, bytes] = {}
        self.sets_seed = False
        self.generators: list[Any] = []
        self.lookups: list[dict[str, Any]] = []
        self.seen: dict[int, tuple[str, Any]] = {}
        self.add(name, function)

    def add(self, name: str, value: Any) -> None:
        digest = self.digest(value, name)
        if not isinstance(value, ModuleType) and self.seen.get(id(value), ("",))[0] != name:
            self.record(self.values, name, digest)

    @staticmethod
    def record(table: dict[str, bytes], name: str, digest: bytes) -> None:
        if table.setdefault(name, digest) != digest:
            table[name] += digest

    def digest(self, value: Any, name: str) -> bytes:
        reach, stream = self, io.BytesIO()

        class Pickler(pickle.Pickler):
            def persistent_id(self, part: Any) -> Any:
                return reach.stand_in(part, name if part is value else None)

        # A memo would tell equal objects from identical ones, but a value that holds itself needs it.
        for is_fast in (True, False):
            stream.seek(0)
            stream.truncate()
            pickler = Pickler(stream, protocol=4)
            pickler.fast = is_fast
            with contextlib.suppress(Exception):
                pickler.dump(value)
                return hashlib.sha256(stream.getbuffer()).digest()
        return type(value).__name__.encode()

    def stand_in(self, part: Any, name: str | None) -> str | None:
        """Text for an object that pickle would only name, or would not write the same way twice."""
        if isinstance(part, (str, int, float, bytes, tuple, list, dict)):
            return None
        if isinstance(part, (set, frozenset)):
            return repr(sorted(self.digest(item, "") for item in part))
        if isinstance(part, GENERATORS):
            if all(part is not known for known in self.generators):
                self.generators.append(part)
            return "generator"
        if isinstance(part, ModuleType):
            return part.__name__
        # The memory behind a missing value may hold anything.
        if isinstance(part, np.ma.MaskedArray):
            return self.digest((np.ma.getmaskarray(part), part.compressed()), "").hex()
        if type(part).__name__ in MASKED_IN_PANDAS and type(part).__module__.startswith("pandas."):
            return self.digest((part.isna(), part.dropna().to_numpy()), "").hex()
        if isinstance(part, (staticmethod, classmethod, property, functools.cached_property)):
            return self.digest([getattr(part, key, None) for key in ("__func__", "fget", "fset", "func")], "").hex()
        if not callable(part):
            return None
        if not isinstance(part, (FunctionType, type)):
            # Such as a function that is cached or compiled.
            inner = getattr(part, "__wrapped__", None) or getattr(part, "py_func", None)
            return self.stand_in(inner, name) if isinstance(inner, FunctionType) else None
        if id(part) not in self.seen:
            is_users = is_users_module(part.__module__ if isinstance(part, type) else part.__globals__.get("__name__"))
            if not is_users and "<locals>" not in part.__qualname__ and not hasattr(part, "__wrapped__"):
                return f"{part.__module__}.{part.__qualname__}"
            own = name or part.__qualname__
            self.seen[id(part)] = (own, part)
            described = self.of_class(part) if isinstance(part, type) else self.of_function(part, is_users)
            self.record(self.functions, own, hashlib.sha256(repr(described).encode()).digest())
        return self.seen[id(part)][0]

    def of_class(self, kind: type) -> Any:
        for key, member in sorted(vars(kind).items()):
            if key not in INCIDENTAL:
                self.add(f"{kind.__qualname__}.{key}", member)
        return self.digest(kind.__bases__, "")

    def globals_of(self, scope: dict[str, Any], steps: list[tuple[str, Any]]) -> dict[str, Any]:
        """What some code takes from its module, and from the user's other modules."""
        names = list(dict.fromkeys(value for _, value in steps if isinstance(value, str) and value[:2] != "__"))
        read = [value for operation, value in steps if operation in ("LOAD_GLOBAL", "LOAD_NAME") and value in names]
        read += [name for text in names if "~" in text or "@" in text for name in MENTIONED.findall(text)]
        looks_up = bool(BY_NAME.intersection(read))
        self.sets_seed |= bool(SEEDING.intersection(names))
        used = {key: scope[key] for key in read + (names if looks_up else []) if key in scope} | imported(steps)
        modules = [value for value in used.values() if isinstance(value, ModuleType)]
        scopes = [scope]
        for module in modules:
            if is_users_module(module.__name__) and all(vars(module) is not known for known in scopes):
                scopes.append(vars(module))
                members = {f"{module.__name__}.{key}": vars(module)[key] for key in names if key in vars(module)}
                modules += [value for value in members.values() if isinstance(value, ModuleType)]
                used |= members
        self.lookups += scopes if looks_up else []
        return used

    def of_function(self, function: Any, is_users: bool) -> Any:
        steps = list(instructions(function.__code__))
        used = self.globals_of(function.__globals__, steps) if is_users else {}
        for key, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            with contextlib.suppress(ValueError):
                used[key] = cell.cell_contents
        for key, value in used.items():
            self.add(key, value)
        if function.__defaults__ or function.__kwdefaults__:
            self.add(f"{self.seen[id(function)][0]}'s defaults", (function.__defaults__, function.__kwdefaults__))
        return steps

    def named(self, labels: list[str]) -> dict[str, bytes]:
        """The digests of what else it uses if it looks up any of the `labels`."""
        functions, values = dict(self.functions), dict(self.values)
        for scope in list(self.lookups):
            for label in (label for label in labels if callable(scope.get(label))):
                self.add(label, scope[label])
        found = {**self.functions, **self.values}
        self.functions, self.values = functions, values
        return {name: digest for name, digest in found.items() if name not in functions and name not in values}
