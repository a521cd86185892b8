"""Folders of results, as data frames."""

from __future__ import annotations

import os
import weakref
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from ._command import InputError, SimnutsError

if TYPE_CHECKING:
    import pandas as pd

# Starting Arrow's threads takes longer than reading a smaller table.
ROWS_WORTH_THREADS = 100_000
SAMPLER_STATISTICS = {
    "lp__": "lp",
    "accept_stat__": "acceptance_rate",
    "stepsize__": "step_size",
    "treedepth__": "tree_depth",
    "n_leapfrog__": "n_steps",
    "divergent__": "diverging",
    "energy__": "energy",
}


def read(source: Path | BinaryIO) -> pd.DataFrame:
    from pyarrow.parquet import ParquetFile

    file = ParquetFile(source)
    is_large = file.metadata.num_rows > ROWS_WORTH_THREADS
    return file.read(use_threads=is_large).to_pandas(use_threads=is_large)


class Results:
    def __init__(self, path: str | os.PathLike[str], printed: str = "", owner: object = None) -> None:
        self.path = Path(path).absolute()
        """The folder."""
        self.report = self.path / "report.html"
        """The report, for a browser."""
        self._printed = printed
        # A temporary folder lasts as long as its results.
        self._owner = owner


class Study(Results):
    """The results of a simulation study."""

    def __init__(self, path: str | os.PathLike[str], printed: str = "", owner: object = None) -> None:
        super().__init__(path, printed, owner)
        self.summary: pd.DataFrame = read(self.path / "summary.parquet")
        """A row for each scenario, method, parameter, subset and measure, with its value and Monte Carlo error."""
        solved = self.path / "solution.parquet"
        self.solution: pd.DataFrame | None = read(solved) if solved.exists() else None
        """What `solve_study` has found: a row for each scenario and method."""
        # A later run replaces these files, but one that is open stays as it was.
        paths = [self.path / f"{name}.parquet" for name in ("estimates", "outcomes")]
        self._files = {path.stem: path.open("rb") for path in paths if path.exists()}
        for file in self._files.values():
            weakref.finalize(self, file.close)

    def _read(self, name: str) -> pd.DataFrame:
        if name not in self._files:
            raise SimnutsError(f"{self.path} has no {name}.parquet")
        with self._files[name] as file:
            return read(file)

    @cached_property
    def estimates(self) -> pd.DataFrame:
        """A row for each scenario, replicate, method and parameter."""
        return self._read("estimates")

    @cached_property
    def outcomes(self) -> pd.DataFrame:
        """How many fits ended in each way, and their time."""
        return self._read("outcomes")

    def __repr__(self) -> str:
        return self._printed or repr(self.summary)


class Fit(Results):
    """The results of a fit or a replay."""

    def __init__(self, path: str | os.PathLike[str], printed: str = "", owner: object = None) -> None:
        super().__init__(path, printed, owner)
        from pyarrow.parquet import read_metadata

        # The folder may hold other files too.
        listed = (read_metadata(self.path / "estimates.parquet").metadata or {}).get(b"tables", b"draws").decode()
        paths = [self.path / f"{name}.parquet" for name in ["estimates", *listed.splitlines()] if name != "term_draws"]
        self.tables: dict[str, pd.DataFrame] = {path.stem: read(path) for path in paths if path.exists()}
        """Every table but `term_draws`, by the stem of its file's name."""
        self.estimates: pd.DataFrame = self.tables["estimates"]
        """A row for each method and parameter."""
        self.converged: bool = bool((self.estimates["status"] == "ok").all())
        """Whether every method's numbers can be used."""

    @property
    def draws(self) -> pd.DataFrame:
        """The posterior draws of the first Bayesian method."""
        if "draws" not in self.tables:
            raise SimnutsError("none of the fit's methods makes draws")
        return self.tables["draws"]

    @cached_property
    def term_draws(self) -> pd.DataFrame:
        """The draws of the smooths' coefficients and of the groups' effects, which can be many."""
        if not (self.path / "term_draws.parquet").exists():
            raise SimnutsError("the fit has no draws of smooths or group effects")
        return read(self.path / "term_draws.parquet")

    def to_arviz(self) -> Any:
        """The draws and the sampler's statistics, for ArviZ."""
        import arviz

        chains = self.draws[".chain"].nunique()
        # The file has round brackets where R would misread square ones.
        names = {name.replace("[", "(").replace("]", ")"): name for name in self.estimates["parameter"]}
        groups: dict[str, dict[str, Any]] = {"posterior": {}, "sample_stats": {}}
        for name in self.draws.columns.drop([".chain", ".iteration", ".draw"]):
            values = self.draws[name].to_numpy().reshape(chains, -1)
            if name in SAMPLER_STATISTICS:
                groups["sample_stats"][SAMPLER_STATISTICS[name]] = values != 0 if name == "divergent__" else values
            else:
                groups["posterior"][names.get(name, name)] = values
        from_dict: Any = arviz.from_dict
        return from_dict(**groups) if arviz.__version__.startswith("0.") else from_dict(groups)

    def __repr__(self) -> str:
        return self._printed or repr(self.estimates)


def read_results(path: str | os.PathLike[str]) -> Study | Fit:
    """Opens the folder of a study, a fit or a replay."""
    if (Path(path) / "summary.parquet").exists():
        return Study(path)
    if (Path(path) / "estimates.parquet").exists():
        return Fit(path)
    raise InputError(f"{os.fspath(path)} holds no results; for a study that is under way, run `simnuts summarize`")
