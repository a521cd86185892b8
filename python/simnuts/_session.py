"""Saves the functions of a script or a notebook for the workers."""

from __future__ import annotations

import functools
import io
import os
import pickle
import re
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType
from typing import Any

import cloudpickle

# What a formula calls, and what a pandas query takes from outside its table.
MENTIONED = re.compile(r"\w+(?=[(.])|(?<=@)\w+")
CACHED = type(functools.cache(len))


def cached(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    return functools.lru_cache(**options)(function)


def texts(code: CodeType) -> Iterator[str]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from texts(constant)
        elif isinstance(constant, str):
            yield constant


class Pickler(cloudpickle.Pickler):
    """Also notes the session's functions that it meets, and saves a cached one whole and not by its name."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.functions: list[FunctionType] = []

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, FunctionType) and value.__globals__.get("__name__") == "__main__":
            self.functions.append(value)
        if isinstance(value, CACHED) and value.__module__ == "__main__":
            return cached, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


def mentioned(function: FunctionType, config: str) -> dict[str, Any]:
    """The globals that its formulas name, or the config's, which cloudpickle does not see."""
    formulas = [text for text in (*texts(function.__code__), config) if "~" in text or "@" in text]
    names = {name for formula in formulas for name in MENTIONED.findall(formula)}
    return {name: function.__globals__[name] for name in sorted(names & function.__globals__.keys())}


def save(functions: dict[str, Callable[..., Any]], config: str) -> bytes:
    further: list[tuple[FunctionType, dict[str, Any]]] = []
    while True:
        pickler = Pickler(stream := io.BytesIO())
        pickler.dump((functions, further))
        found = [(own, variables) for own in pickler.functions if (variables := mentioned(own, config))]
        if len(found) == len(further):
            return pickle.dumps(([os.path.abspath(path) for path in sys.path], stream.getvalue()))
        further = found
