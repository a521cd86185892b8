"""Fast Bayesian fits and simulation studies.

These functions drive the `simnuts` program and read its results, so they give the same numbers as the command line.
"""

from ._command import InputError, SimnutsError, SimnutsWarning
from ._fit import compare, fit_fanova, fit_feno, fit_regression, fit_stan
from ._results import Fit, Study, read_results
from ._study import run_study, solve_study

__all__ = [
    "Fit",
    "InputError",
    "SimnutsError",
    "SimnutsWarning",
    "Study",
    "compare",
    "fit_fanova",
    "fit_feno",
    "fit_regression",
    "fit_stan",
    "read_results",
    "run_study",
    "solve_study",
]
