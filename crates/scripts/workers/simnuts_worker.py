"""Serves requests from simnuts: it loads the user's files, keeps one data set, and calls functions on it."""

from __future__ import annotations

import copy
import inspect
import json
import linecache
import os
import pickle
import random
import sys
import traceback
import warnings
from collections.abc import Callable, Mapping
from time import perf_counter
from types import ModuleType
from typing import Any

import numpy as np
from simnuts_answers import as_answer
from simnuts_reach import Reach, is_users_file
from simnuts_wire import HEADER, NOTHING, Decoder, Encoded, MistakeError, encode, one

RNG_KEY, NUMPY_KEY, RANDOM_KEY, OWN_KEY = (slice(start, start + 16) for start in range(0, 64, 16))


def explain(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__


def format_traceback(error: BaseException) -> str:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename == __file__:
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))


def read_script(name: str, source: bytes) -> dict[str, Any]:
    path, text = os.path.abspath(name), source.decode()
    module = ModuleType(os.path.splitext(os.path.basename(name))[0])
    module.__file__ = path
    for other in list(sys.modules.values()):
        loaded = getattr(other, "__file__", None) or ""
        own = os.path.join(os.path.dirname(path), f"{getattr(other, '__name__', '')}.py")
        if loaded and own not in (loaded, path) and is_users_file(loaded) and os.path.exists(own):
            raise ImportError(f"{own} would be hidden by {loaded}; rename one of them")
    sys.path.insert(0, os.path.dirname(path))
    # Its own helpers may import it, but it must not hide a module that is loaded.
    if module.__name__ in sys.modules:
        module.__name__ += f"_{len(sys.modules)}"
    sys.modules[module.__name__] = module
    # The file may have been edited since it was read.
    linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
    exec(compile(text, name, "exec", dont_inherit=True), vars(module))
    return vars(module)


def read_bundle(bundle: bytes) -> dict[str, Any]:
    folders, functions = pickle.loads(bundle)
    sys.path[:0] = folders
    functions, mentioned = pickle.loads(functions)
    for function, variables in mentioned:
        function.__globals__.update(variables)
    return functions


def read_arguments(text: str) -> dict[str, Any]:
    def special(table: dict[str, Any]) -> Any:
        if ".infinite" in table:
            return table[".infinite"] * float("inf")
        return np.array(table[".array"]) if isinstance(table.get(".array"), list) else table.get(".array", table)

    return json.loads(text, object_hook=special)


def copied(data: Any) -> Any:
    """A method may change its data in place, which neither the next one nor the generator must see."""
    if isinstance(data, np.ndarray) and data.dtype != object:
        return data.copy("K")
    if type(data).__name__ == "DataFrame" and hasattr(data, "iloc"):
        return data.copy()
    if type(data) is dict:
        return {key: copied(value) for key, value in data.items()}
    return copy.deepcopy(data)


def seed(key: bytes, generators: list[Any]) -> None:
    """Seeds the global generators, and any that a function keeps, each from its own part of the key."""
    np.random.seed(np.frombuffer(key[NUMPY_KEY], np.uint32))
    random.seed(int.from_bytes(key[RANDOM_KEY], "little"))
    for place, generator in enumerate(generators):
        own = np.random.SeedSequence(int.from_bytes(key[OWN_KEY], "little"), spawn_key=(place,))
        if isinstance(generator, random.Random):
            generator.seed(own.generate_state(4).tobytes())
        elif isinstance(generator, np.random.RandomState):
            generator.seed(own.generate_state(4))
        else:
            generator.bit_generator.state = type(generator.bit_generator)(own).state


class Worker:
    def __init__(self) -> None:
        self.functions: list[tuple[Callable[..., Any], list[Any]]] = []
        self.data: Any = None
        self.warnings: list[str] = []

    def describe(self, name: str, function: Callable[..., Any], labels: list[str]) -> dict[str, Any]:
        reach = Reach(name, function)
        named = reach.named(labels)
        self.functions.append((function, reach.generators))
        arguments = inspect.signature(function).parameters.values()
        listed = [own for own in arguments if own.kind not in (own.VAR_POSITIONAL, own.VAR_KEYWORD)]
        return {
            "arguments": [own.name for own in listed],
            "required": [own.name for own in listed if own.default is own.empty],
            "takes_any": any(own.kind == own.VAR_KEYWORD for own in arguments),
            "sets_seed": reach.sets_seed,
            "dialect": "Python {}.{}".format(*sys.version_info),
            "functions": reach.functions,
            "values": reach.values | named,
        }

    def load(self, files: list[Any], functions: list[Any], labels: list[str]) -> dict[str, Any]:
        scopes = {}
        for file in files:
            # Anything random at the top of a file is then the same in every worker.
            seed(bytes(range(64)), [])
            try:
                scopes[file["name"]] = (
                    read_bundle(file["bytes"]) if file["is_bundle"] else read_script(file["name"], file["bytes"])
                )
            except BaseException as error:
                raise MistakeError(f"cannot load {file['name']}:\n{format_traceback(error).rstrip()}") from None
        for own in functions:
            scope = scopes[own["file"]]
            if not callable(scope.get(own["name"])):
                known = ", ".join(f"`{name}`" for name, value in scope.items() if inspect.isfunction(value))
                raise MistakeError(f"{own['file']} has no function `{own['name']}`; it has {known or 'none'}")
        found = [self.describe(own["name"], scopes[own["file"]][own["name"]], labels) for own in functions]
        # By default a warning is shown once in each process, so a fit's would depend on the fits before it.
        warnings.simplefilter("always", append=True)
        warnings.showwarning = lambda message, kind, *_: self.warnings.append(f"{kind.__name__}: {message}")  # type: ignore[assignment,misc]
        return {"functions": found}

    def generated(self, value: Any) -> Any:
        if isinstance(value, Mapping) and "data" in value and "truth" in value:
            value = value["data"], value["truth"]
        if not isinstance(value, (tuple, list)) or len(value) != 2:
            raise MistakeError(f"it returned an object of type `{type(value).__name__}`")
        self.data = value[0]
        return value[1]

    def call_once(self, step: dict[str, Any], key: bytes) -> bytes:
        function, generators = self.functions[int(step["place"])]
        # Reading them again keeps a function from changing a list for the next call.
        arguments = dict(step["flat"]) if "flat" in step else read_arguments(step["arguments"])
        if step["data"]:
            arguments[step["data"]] = copied(self.data)
        if step["rng"]:
            arguments["rng"] = np.random.Generator(np.random.PCG64(np.frombuffer(key[RNG_KEY], np.uint32)))
        seed(key, generators)
        value = function(**arguments)
        return encode(self.generated(value) if step["generates"] else as_answer(value, step["level"]))

    def call(self, steps: list[Any], seeds: list[bytes], seconds: float, traceback: bool) -> list[Any]:
        for step in steps:
            arguments = read_arguments(step["arguments"])
            if not any(isinstance(value, (list, dict, np.ndarray)) for value in arguments.values()):
                step["flat"] = arguments
        values, times, notes = [], [], []
        cycle, now, has_data = len(steps), perf_counter(), True
        deadline = now + seconds
        for k, key in enumerate(seeds):
            step, value = steps[k % cycle], NOTHING
            if k and k % cycle == 0 and now > deadline:
                break
            if step["generates"] or has_data:
                try:
                    value, has_data = self.call_once(step, key), True
                except MistakeError as error:
                    has_data = not step["generates"]
                    notes.append({"call": k, "kind": "mistake", "text": str(error)})
                except BaseException as error:
                    has_data = not step["generates"]
                    notes.append({"call": k, "kind": "error", "text": explain(error)})
                    notes += [{"call": k, "kind": "traceback", "text": format_traceback(error)}] if traceback else []
            if self.warnings:
                notes += [{"call": k, "kind": "warning", "text": text} for text in dict.fromkeys(self.warnings)]
                self.warnings.clear()
            began, now = now, perf_counter()
            values.append(Encoded(value))
            times.append(now - began)
        return [values, np.array(times), notes]

    def put(self, data: Any) -> list[Any]:
        self.data = data
        return []

    def get(self) -> dict[str, Any]:
        return {"data": Encoded(encode(self.data))}

    def save(self) -> dict[str, Any]:
        return {"data": pickle.dumps(self.data)}


def serve() -> None:
    del sys.path[0]
    for descriptor in (3, 4):
        os.set_inheritable(descriptor, False)
    worker = Worker()
    with open(3, "rb") as requests, open(4, "wb") as replies:
        while size := requests.read(4):
            try:
                kind, request = Decoder(requests.read(one.unpack(size)[0])).value()
                reply = encode(worker.put(request) if kind == "put" else getattr(worker, kind)(**request or {}))
            except Exception as error:
                reply = encode({"refusal": str(error) if isinstance(error, MistakeError) else explain(error)})
            replies.writelines([one.pack(len(HEADER) + len(reply)), HEADER, reply])
            replies.flush()


if __name__ == "__main__":
    serve()
