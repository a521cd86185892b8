"""Fits of the built-in models."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ._command import flags, run
from ._results import Fit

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


def fit(model: str, data: Any, out: Folder, quiet: bool, options: Mapping[str, Any]) -> Fit:
    owner = tempfile.TemporaryDirectory(prefix="simnuts-") if out is None else None
    folder = owner.name if owner else out or ""
    with tempfile.TemporaryDirectory(prefix="simnuts-") as scratch:
        if not isinstance(data, str | os.PathLike):
            write_data(data, data := Path(scratch, "data.parquet"))
        arguments = ["fit", model, *flags({"out": os.fspath(folder), **options}), "--", os.fspath(data)]
        return Fit(folder, run(arguments, quiet, {f"{scratch}/data.parquet": "the data"}), owner)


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
    """Fits a Bayesian regression, such as `fit_regression("y ~ arm + s(age)", data, family="student")`.

    `data` is a data frame, a dict of columns, or a file's path. A categorical keeps its order, so its first level is
    the reference. `prior` is such as `{"coefficients": "normal(0, 1)"}`. Any other flag of `simnuts fit regression` is
    a further argument, with `_` for `-`. Without `out`, the files last as long as the result.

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
