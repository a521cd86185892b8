"""Simulation studies."""

from __future__ import annotations

import json
import os
import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ._command import InputError, flags, run
from ._results import Study

Function = Callable[..., Any]
Method = Function | str | Mapping[str, Any]

# What the config calls the file that the session's functions are saved to, and the generator in it.
BUNDLE, GENERATOR = "session.pickle", "generator"


def toml(value: Any) -> str:
    if hasattr(value, "tolist"):
        # The function gets an array back as one.
        value = {".array": value.tolist()} if getattr(value, "ndim", 0) else value.tolist()
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{toml(str(key))} = {toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple | range):
        return "[" + ", ".join(map(toml, value)) + "]"
    if isinstance(value, str | bool | os.PathLike):
        return json.dumps(value, ensure_ascii=False, default=os.fspath)
    if isinstance(value, int | float):
        return repr(value)
    raise InputError(
        f"a setting or an option cannot be a {type(value).__name__}; use numbers, text, lists and arrays, "
        "and let the function take anything else from a global variable"
    )


def blocks(grid: Any) -> Any:
    """A data frame has a scenario in each row."""
    if hasattr(grid, "columns"):
        return [{axis: [value] for axis, value in row.items()} for row in grid.to_dict("records")]
    if not isinstance(grid, Mapping):
        return [blocks(block) for block in grid]
    return {axis: list(values) if getattr(values, "ndim", 0) else values for axis, values in grid.items()}


def write_config(config: dict[str, Any], generate: Function | str, methods: Any, folder: Path) -> list[str]:
    """Returns the arguments that name what it has written."""
    functions: dict[str, Function] = {}

    def refer(name: str, function: Any) -> Any:
        if not callable(function):
            return function
        if functions.setdefault(name, function) is not function:
            raise InputError(f"two functions are named `{name}`")
        return f"{BUNDLE}:{name}"

    def entry(name: str | None, method: Method) -> dict[str, Any]:
        options: dict[str, Any] = dict(method) if isinstance(method, Mapping) else {"method": method}
        own = options.get("method", name)
        name = options.get("name", name) or getattr(own, "__name__", own)
        return options | {"name": name, "method": refer(str(name), own or name)}

    listed = [methods] if callable(methods) or isinstance(methods, str) else methods or []
    named = listed.items() if isinstance(listed, Mapping) else ((None, method) for method in listed)
    config = config | {"generator": refer(GENERATOR, generate), "methods": [entry(*own) for own in named]}
    lines = [f"{key} = {toml(value)}\n" for key, value in config.items()]
    (folder / "study.toml").write_text("".join(lines), "utf-8")
    arguments = [str(folder / "study.toml"), "--directory=."]
    if functions:
        from ._session import save

        formulas = " ".join(re.findall(r'"[^"]*~[^"]*"', "".join(lines)))
        (folder / BUNDLE).write_bytes(save(functions, formulas))
        arguments += ["--source", BUNDLE, str(folder / BUNDLE)]
    return arguments


def drive(
    command: str,
    generate: Function | str | os.PathLike[str],
    methods: Any,
    settings: Mapping[str, Any] | None,
    grid: Any,
    keys: Mapping[str, Any],
    job: Mapping[str, Any],
    out: str | os.PathLike[str] | None,
    quiet: bool,
) -> Study:
    """Runs a command on a config with these `keys`, with the flags of the `job`."""
    config: dict[str, Any] = {key: value for key, value in keys.items() if value is not None}
    owner = tempfile.TemporaryDirectory(prefix="simnuts-") if out is None else None
    folder = owner.name if owner else out or ""
    if isinstance(generate, os.PathLike):
        generate = os.fspath(generate)
    with tempfile.TemporaryDirectory(prefix="simnuts-") as scratch:
        if isinstance(generate, str) and generate.lower().endswith(".toml"):
            if isinstance(methods, Mapping) or callable(methods) or not isinstance(grid, Mapping | None):
                raise InputError("with a config, `methods` lists the names to run, and `grid` is a dict of axes")
            config |= {f"settings.{key}": value for key, value in (settings or {}).items()}
            config |= {f"grid.{key}": value for key, value in blocks(grid or {}).items()}
            changes = {key: toml(value) for key, value in config.items()}
            arguments = [os.path.join(".", generate), *flags({"set": changes, "methods": methods})]
        else:
            config |= {"settings": settings or {}, "grid": [] if grid is None else blocks(grid)}
            arguments = write_config(config, generate, methods, Path(scratch))
        aliases = {f"{scratch}/study.toml": "the study", f"{BUNDLE}:": ""}
        printed = run([command, *arguments, *flags({"out": os.fspath(folder), **job})], quiet, aliases)
    return Study(folder, printed, owner)


def run_study(
    generate: Function | str | os.PathLike[str],
    methods: Mapping[str, Method] | Sequence[Method] | Function | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
    grid: Any = None,
    replicates: int | None = None,
    out: str | os.PathLike[str] | None = None,
    seed: int | None = None,
    level: float | None = None,
    test: str | None = None,
    margin: float | None = None,
    calibration: bool | None = None,
    until_mcse: Mapping[str, float] | str | None = None,
    redo: Sequence[str] | str | None = None,
    threads: int | None = None,
    quiet: bool = False,
) -> Study:
    """Runs a simulation study on every core, or whatever the folder `out` still lacks of it.

    `generate` is a function that returns `(data, truth)`, a built-in generator's name, or the path of a `.toml` config.
    `methods` maps each name to a function, to a built-in method's name, or to a dict of its `method` and options, such
    as `{"method": "regression", "formula": "y ~ x"}` or `{"method": ols, "timeout": 60}`. With a config, it lists the
    ones to run. A function gets whichever it asks for of the settings, its options, `data`, `level` and `rng`.

    `grid` maps each axis to its values, or is a data frame with a row for each scenario. `until_mcse`, such as
    `{"coverage": 0.005}`, runs each scenario until it is that precise, with `replicates` as the cap. `redo` names
    methods whose fits are discarded first. Without `out`, the files last as long as the result.

    An interrupt saves the finished fits, and the same call carries on.
    """
    keys = {"seed": seed, "level": level, "test": test, "margin": margin, "calibration": calibration}
    count = None if replicates is None else f"{replicates:.15g}"
    job = {"replicates": count, "until_mcse": until_mcse, "redo": redo, "threads": threads}
    return drive("run", generate, methods, settings, grid, keys, job, out, quiet)


def solve_study(
    generate: Function | str | os.PathLike[str],
    methods: Mapping[str, Method] | Sequence[Method] | Function | None = None,
    *,
    setting: str,
    target: Mapping[str, float] | str,
    settings: Mapping[str, Any] | None = None,
    grid: Any = None,
    out: str | os.PathLike[str] | None = None,
    seed: int | None = None,
    level: float | None = None,
    test: str | None = None,
    margin: float | None = None,
    quiet: bool = False,
    **options: Any,
) -> Study:
    """Finds the value of a `setting`, such as "n", at which a measure reaches a `target`, such as `{"power": 0.9}`.

    The search starts from that setting's value in `settings`. The result's `solution` has the answer for each scenario
    and method. Any other flag of `simnuts solve`, such as `parameter`, `precision` or `range`, is a further argument.
    The rest are as for `run_study`.
    """
    keys = {"seed": seed, "level": level, "test": test, "margin": margin}
    job = {"for": setting, "target": target, **options}
    return drive("solve", generate, methods, settings, grid, keys, job, out, quiet)
