"""Takes the numbers out of the fitted models that methods return."""

from __future__ import annotations

from typing import Any

import numpy as np
from simnuts_wire import MistakeError


def has_converged(fit: Any) -> bool:
    report = getattr(fit, "mle_retvals", None) or {}
    return bool(getattr(fit, "converged", report.get("converged", True)))


def as_answer(value: Any, level: float) -> Any:
    """A table for a statsmodels result or SciPy's t test, with its own intervals. Anything else stays as it is."""
    if type(value).__name__ == "TtestResult":
        low, high = value.confidence_interval(level)
        ends = {"conf_low": low, "conf_high": high, "p_value": value.pvalue}
        return {"estimate": value._estimate, "std_error": value._standard_error, **ends}
    if not hasattr(type(value), "conf_int") and not hasattr(value, "_results"):
        return value
    # The wrapper would put each array in a pandas object.
    fit = getattr(value, "_results", value)
    if np.ndim(getattr(fit, "params", 0)) != 1:
        raise MistakeError(f"it returned a `{type(fit).__name__}`, which has no vector of `params`")
    # A mixed model's further parameters are variances relative to its scale.
    count = len(getattr(fit, "fe_params", fit.params))
    names = getattr(fit.params, "index", None)
    if names is None:
        names = getattr(fit.model.data, "param_names", None) or fit.model.exog_names
    interval = np.asarray(fit.conf_int(alpha=1 - level))[:count]
    return {
        "parameter": [str(name) for name in names][:count],
        "estimate": np.asarray(fit.params)[:count],
        "std_error": np.asarray(fit.bse)[:count],
        "conf_low": interval[:, 0],
        "conf_high": interval[:, 1],
        "p_value": np.asarray(fit.pvalues)[:count],
        "converged": has_converged(fit),
    }
