# Functions for the tests. study.R has the same.
import os
import random
import signal
import sys
import warnings

import numpy as np
import pandas as pd

slope = 0.5
# Left to itself, this would give each worker the same numbers.
own_rng = np.random.default_rng(1)


def noise(n):
    return own_rng.normal(size=n)


def generate(n, failing=False):
    x = noise(n)
    if failing and x[0] > 1.5:
        raise ValueError("no data today")
    if failing and x[0] < -1.5:
        os._exit(0)
    return pd.DataFrame({"x": x, "y": slope * x + np.random.normal(size=n)}), {"x": slope, "sigma": 1}


def ols(data):
    from statsmodels.regression.linear_model import OLS

    return OLS(data.y, data[["x"]].assign(const=1.0)).fit()


def first(data, rng, shift=0):
    estimate, chance = data.x[0] + shift, rng.random() + random.random()
    # No other method may see this.
    data.loc[0, "x"] = 99
    return [{"parameter": "x", "estimate": estimate, "std.error": 1, "df": 4, "size": len(data), "chance": chance}]


def awkward(data, how):
    """Misbehaves where the first x is above 1."""
    print("noise")
    os.write(2, b"more noise\n")
    if data.x[0] > 1:
        while how == "endless":
            pass
        if how in ("nothing", "garbage"):
            return None if how == "nothing" else {"estimate": len}
        {
            "error": deeper,
            "quit": sys.exit,
            "crash": lambda: os.kill(os.getpid(), signal.SIGSEGV),
            "killed": lambda: os.kill(os.getpid(), signal.SIGKILL),
            "memory": lambda: np.ones(10**14),
            "child": lambda: os.system("exec sleep 987"),
            "warning": lambda: warnings.warn(f"odd value {data.x[0]:.2f}", stacklevel=1),
            "harmless": sys.stdin.read,
        }[how]()
    return {"x": data.x[0]}


def deeper():
    raise ValueError("it went wrong")


def threads(data):
    return {"x": int(os.environ["OPENBLAS_NUM_THREADS"])}


def misspelt(data):
    return pd.DataFrame({"parameter": ["X1"], "estimate": [1]})


def half_misspelt(data):
    return {"x": 1, "sigam": 1}


def text(data):
    return "done"


def seeded(n):
    return np.random.default_rng(1).normal(size=n), {"x": 0}


def from_prior(n, rng):
    mu = rng.normal()
    return rng.normal(mu, size=n), {"mu": mu}


def conjugate(y, rng, widen=1):
    return {"draws": {"mu": rng.normal(y.sum() / (len(y) + 1), widen / np.sqrt(len(y) + 1), 400)}}
