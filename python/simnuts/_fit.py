"""Fits of the built-in models, and of Stan programs."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ._command import flags, run
from ._results import Fit, read

if TYPE_CHECKING:
    import pandas as pd

Folder = str | os.PathLike[str] | None


def write_data(data: Any, path: Path) -> None:
    import pandas as pd
    import pyarrow as pa
    from pyarrow.parquet import write_table

    frame = data.to_pandas() if hasattr(data, "to_pandas") else pd.DataFrame(data)
    frame = frame.reset_index([name for name in frame.index.names if name is not None and name not in frame])
    columns = []
    for _, column in frame.items():
        # Parquet keeps the order of a factor's levels only if they are text.
        if isinstance(column.dtype, pd.CategoricalDtype):
            column = column.cat.rename_categories(str)
        try:
            columns.append(pa.array(column, from_pandas=True))
        except pa.ArrowException:
            # Of mixed types, as in a spreadsheet. It is refused by its row only if the model uses it.
            columns.append(pa.array(column.map(str, na_action="ignore"), from_pandas=True))
    write_table(pa.table(columns, names=[str(name) for name in frame.columns]), path, compression="none")


def as_json(value: Any) -> Any:
    """An array as nested lists, and a categorical as its levels and their numbers."""
    categorical = getattr(value, "cat", value)
    if hasattr(categorical, "categories"):
        codes = [code + 1 if code >= 0 else "NaN" for code in categorical.codes.tolist()]
        return {".levels": list(map(str, categorical.categories)), ".codes": codes}
    if hasattr(value, "to_numpy"):
        value = value.to_numpy()
    if isinstance(value, range):
        return list(value)
    return value.tolist() if hasattr(value, "tolist") else str(value)


def fit(model: str, data: Any, out: Folder, quiet: bool, options: Mapping[str, Any], program: str | None = None) -> Fit:
    owner = tempfile.TemporaryDirectory(prefix="simnuts-") if out is None else None
    folder = owner.name if owner else out or ""
    with tempfile.TemporaryDirectory(prefix="simnuts-") as scratch:
        if program and isinstance(data, Mapping):
            text, data = json.dumps(dict(data), default=as_json), Path(scratch, "data.json")
            data.write_text(text)
        elif not isinstance(data, str | os.PathLike):
            write_data(data, data := Path(scratch, "data.parquet"))
        if isinstance(options.get("init"), Mapping | list | tuple):
            Path(scratch, "init.json").write_text(json.dumps(options["init"], default=as_json))
            options = {**options, "init": f"{scratch}/init.json"}
        if not isinstance(options.get("predict"), str | os.PathLike | None):
            write_data(options["predict"], Path(scratch, "new.parquet"))
            options = {**options, "predict": f"{scratch}/new.parquet"}
        given = {"out": os.fspath(folder), **options, **({"data": os.fspath(data)} if program else {})}
        arguments = ["fit", model, *flags(given), "--", program or os.fspath(data)]
        aliases = {f"{scratch}/data.{kind}": "the data" for kind in ("parquet", "json")}
        aliases[f"{scratch}/new.parquet"] = "the rows to predict"
        return Fit(folder, run(arguments, quiet, aliases), owner)


def fit_regression(
    formula: str,
    data: Any,
    family: str = "gaussian",
    *,
    prior: Mapping[str, str] | Sequence[str] | None = None,
    reference: Mapping[str, str] | None = None,
    level: float = 0.95,
    seed: int = 1,
    out: Folder = None,
    quiet: bool = False,
    **options: Any,
) -> Fit:
    """Fits a Bayesian regression, such as `fit_regression("y ~ arm + s(age) + (1 | site)", data, family="poisson")`.

    The families are gaussian, student, logistic, ordinal, binomial, poisson, negative-binomial and cox. `ml=True` adds
    the frequentist fit, and `weights` names a column of frequencies.

    `data` is a data frame, a dict of columns, or a file's path. A categorical keeps its order, so its first level is
    the reference. `prior` is such as `{"coefficients": "normal(0, 1)"}`. Any other flag of `simnuts fit regression` is
    a further argument, with `_` for `-`. Without `out`, the files last as long as the result.

    `effects="arm"` adds marginal means, differences and ratios to the estimates, and `by="sex"` does so in subgroups.
    `hypothesis="average.arm[new] < 0"`, `predict=new_data` and `loo=True` add `hypotheses`, `predictions` and `loo` to
    the `tables`.

    A fit that has not converged gives a `SimnutsWarning`, and its `converged` is false.
    """
    own = {"formula": formula, "family": family, "prior": prior, "reference": reference, "level": level, "seed": seed}
    return fit("regression", data, out, quiet, own | options)


def fit_feno(
    data: Any,
    covariates: str | Sequence[str] | None = None,
    *,
    formula: str | None = None,
    methods: str | Sequence[str] = "u-hb",
    level: float = 0.95,
    seed: int = 1,
    out: Folder = None,
    quiet: bool = False,
    **options: Any,
) -> Fit:
    """Relates covariates to the NO parameters, from FeNO at several flows.

    `data` has the columns `id`, `flow` and `feno`, or a column for each flow. The other arguments are as for
    `fit_regression`, with the flags of `simnuts fit feno`.
    """
    own = {"covariates": covariates, "formula": formula, "methods": methods, "level": level, "seed": seed}
    return fit("feno", data, out, quiet, own | options)


def fit_fanova(data: Any, *, out: Folder = None, quiet: bool = False, **options: Any) -> Fit:
    """Compares two groups' curves over time, by functional ANOVA.

    Name the columns with `response`, `time`, `id`, `group` and `covariates`. The other arguments are as for
    `fit_regression`, with the flags of `simnuts fit fanova`.
    """
    return fit("fanova", data, out, quiet, options)


def fit_stan(
    model: str | os.PathLike[str],
    data: Any = None,
    *,
    keep: str | Sequence[str] | None = None,
    init: Any = None,
    level: float = 0.95,
    seed: int = 1,
    out: Folder = None,
    quiet: bool = False,
    **options: Any,
) -> Fit:
    """Samples the Stan program in the file `model`. It needs `pip install "simnuts[stan]"`.

    `data` is a dict of numbers and arrays, a data frame, or a file's path. `keep` names the variables to report. `init`
    is a dict of initial values, a list of such dicts, or the range of random ones. The other arguments are as for
    `fit_regression`, with the flags of `simnuts fit stan`.
    """
    if isinstance(options.get("set"), Mapping):
        options["set"] = {name: json.dumps(value, default=as_json) for name, value in options["set"].items()}
    own = {"keep": keep, "init": init, "level": level, "seed": seed}
    return fit("stan", {} if data is None else data, out, quiet, own | options, os.fspath(model))


def compare(fits: Mapping[str, Fit | str | os.PathLike[str]] | Sequence[Fit | str | os.PathLike[str]]) -> pd.DataFrame:
    """Compares regressions that were fitted with `loo=True` by how well they predict, the best first.

    `fits` is a dict of fits or their folders by name, or a list of them, which are then numbered from 1.
    """
    named = fits.items() if isinstance(fits, Mapping) else enumerate(fits, 1)
    pairs = [(os.fspath(own.path if isinstance(own, Fit) else own), str(name)) for name, own in named]
    with tempfile.TemporaryDirectory(prefix="simnuts-") as scratch:
        path = Path(scratch, "comparison.parquet")
        names = flags({"name": [name for _, name in pairs], "out": path})
        run(["compare", *names, "--", *(folder for folder, _ in pairs)], True, {})
        return read(path)
