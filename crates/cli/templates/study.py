from __future__ import annotations

from typing import Any

import numpy as np


def generate(n: int, effect: float, rng: np.random.Generator) -> tuple[dict[str, Any], dict[str, float]]:
    """Returns a data set, such as a data frame or a dict of columns, and the true value of each parameter."""
    arm = np.resize(["control", "treated"], n)
    baseline = rng.normal(size=n)
    y = effect * (arm == "treated") + 0.7 * baseline + rng.normal(size=n)
    return {"arm": arm, "baseline": baseline, "y": y}, {"arm[treated]": effect}


def least_squares(data: dict[str, Any], covariates: list[str]) -> list[dict[str, Any]]:
    x = np.column_stack([data["arm"] == "treated", np.ones(len(data["y"])), *(data[name] for name in covariates)])
    coefficients, squares, rank, _ = np.linalg.lstsq(x, data["y"], rcond=None)
    df = len(x) - rank
    variance = squares[0] / df * np.linalg.inv(x.T @ x)[0, 0]
    return [{"parameter": "arm[treated]", "estimate": coefficients[0], "std_error": variance**0.5, "df": df}]


# A method returns a table, as here, or a statsmodels result: smf.ols("y ~ arm + baseline", data).fit()
def adjusted(data: dict[str, Any]) -> list[dict[str, Any]]:
    return least_squares(data, ["baseline"])


def unadjusted(data: dict[str, Any]) -> list[dict[str, Any]]:
    return least_squares(data, [])
