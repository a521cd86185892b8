"""Bayesian fits with group effects, counts and survival."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

CASES = ["sleepstudy", "dyestuff2", "penicillin", "cbpp", "epil", "salamanders", "toenail", "wine"]


@pytest.mark.parametrize("case", CASES)
def test_real_data_give_cmdstan_s_answer(scratch, case):
    stem = Path(os.environ.get("SIMNUTS_REFERENCE", "none"), "mixed", case)
    if not stem.parent.exists():
        pytest.skip("SIMNUTS_REFERENCE has no mixed models")
    model = json.loads(stem.with_suffix(".json").read_text())
    priors = " ".join(f"--prior '{prior}'" for prior in model["priors"])
    options = f"--formula '{model['formula']}' --family {model['family']} {priors}"
    scratch(f"simnuts fit regression {stem}.csv {options} --ess 10000 --out fit")
    expected = pd.read_csv(f"{stem}.expected.csv", index_col="parameter")
    found = scratch.table("fit/estimates").set_index("parameter").loc[expected.index]
    error = 3 * ((expected.mcse / expected.std_error) ** 2 + 1 / found.ess_bulk) ** 0.5
    assert ((found.estimate - expected.estimate).abs() / expected.std_error < 0.1 + error).all()
    assert ((found.std_error / expected.std_error - 1).abs() < 0.07 + error).all()


TRIALS = {
    "veteran": ("veteran", "Surv(time, status) ~ trt + karno + celltype"),
    "colon": ("subset(colon, etype == 2)", "Surv(time, status) ~ rx + node4 + age"),
    "pbc": ("subset(pbc, !is.na(trt))", "Surv(time, status == 2) ~ trt + log(bili) + age"),
}


@pytest.mark.parametrize("trial", TRIALS)
def test_cox_agrees_with_the_partial_likelihood(scratch, r, trial):
    data, formula = TRIALS[trial]
    scratch.write("data.R", f'library(survival)\nwrite.csv({data}, "data.csv", row.names = FALSE)')
    scratch("Rscript data.R")
    scratch(f"simnuts fit regression data.csv --formula '{formula}' --family cox --ml --ess 10000 --out fit")
    found = scratch.table("fit/estimates").set_index(["method", "parameter"])
    ml, bayes = found.loc["ml"], found.loc["cox"].loc[found.loc["ml"].index]
    assert ((bayes.estimate - ml.estimate) / ml.std_error).abs().max() < 0.2
    assert (bayes.std_error / ml.std_error - 1).abs().max() < 0.07


@pytest.fixture
def clinics(scratch):
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"site": np.repeat(list("abcdef"), 20), "x": rng.normal(size=120), "n": 5, "one": "a"})
    data = data.assign(count=rng.poisson(2, 120), time=rng.exponential(size=120), status=rng.integers(0, 2, 120))
    data = data.assign(y=data.x + rng.normal(size=120) + np.repeat(rng.normal(size=6), 20), row=range(120), none=0)
    data.to_csv(scratch.folder / "data.csv", index=False)
    return data


def fit(formula, family="gaussian", options="", data="data", out="fit"):
    return f"simnuts fit regression {data}.csv --formula '{formula}' --family {family} {options} --out {out}"


@pytest.mark.parametrize(
    ("formula", "family", "cause"),
    [
        ("I(count - 1) ~ x", "poisson", "a count must be a whole number"),
        ("y ~ x", "negative-binomial", "a count must be a whole number"),
        ("count | trials(status) ~ x", "binomial", "it cannot exceed status"),
        ("Surv(time, none) ~ x", "cox", "there are no events"),
        ("Surv(time, count) ~ x", "cox", "a status is 0 and 1, or 1 and 2"),
        ("Surv(x, status) ~ y", "cox", "a time cannot be negative"),
        ("Surv(time, status) ~ x", "gaussian", "needs --family cox"),
        ("y ~ x + (1 | one)", "gaussian", "only one group"),
        ("y ~ x + (1 | row)", "gaussian", "cannot be told from the errors"),
        ("y ~ x + (1 | site) + (1 | site:one)", "gaussian", "two effects"),
        ("y ~ poly(x, 2)", "gaussian", "not supported"),
    ],
)
def test_bad_input_is_refused_by_name(scratch, clinics, formula, family, cause):
    scratch.refuses(fit(formula, family), cause)


def test_weights_repeat_rows(scratch, clinics):
    clinics.loc[clinics.index.repeat(clinics["count"])].to_csv(scratch.folder / "long.csv", index=False)
    scratch(fit("y ~ x + (1 | site)", options="--ml --weights count"))
    scratch(fit("y ~ x + (1 | site)", options="--ml", data="long", out="long"))
    pd.testing.assert_frame_equal(scratch.estimates("fit"), scratch.estimates("long"))


def test_default_priors_ignore_units_and_origins(scratch, clinics):
    clinics.assign(x=2000 + clinics.x * 10, y=clinics.y * 1000).to_csv(scratch.folder / "other.csv", index=False)
    for data in ("data", "other"):
        scratch(fit("y ~ x + (x | site)", options="--ess 10000", data=data, out=f"fit-{data}"))
    one, other = (scratch.table(f"fit-{data}/estimates").set_index("parameter") for data in ("data", "other"))
    for name, unit in [("x", 100), ("sd.site.x", 100), ("sigma", 1000)]:
        assert abs(other.estimate[name] / unit - one.estimate[name]) < 4.5 * one.std_error[name] * (2 / 10000) ** 0.5


def test_a_prior_for_one_coefficient_leaves_the_others(scratch, clinics):
    scratch(fit("y ~ x + time", options="--prior 'x=normal(3, 0.001)' --ml"))
    found = scratch.table("fit/estimates").set_index(["method", "parameter"])
    assert found.estimate["gaussian", "x"] == pytest.approx(3, abs=0.001)
    assert found.std_error["gaussian", "time"] > found.std_error["ml", "time"]
    scratch.refuses(fit("y ~ x", options="--prior 'z=normal(0, 1)'", out="other"), "no coefficient has that name")


def test_ml_says_when_data_are_separated(scratch, clinics):
    ended = scratch.attempt(fit("I(x > 0) ~ x", "logistic", "--ml-only"))
    assert ended.returncode == 3 and "separation" in ended.stderr


def test_a_study_sets_ml_beside_bayes(scratch):
    scratch.write(
        "study.py",
        """
        import numpy as np
        import pandas as pd

        def generate(rng):
            site = np.repeat(range(12), 5)
            y = 0.5 * (site % 2) + rng.normal(size=12)[site] + rng.normal(size=60)
            return pd.DataFrame({"y": y, "arm": site % 2, "site": site}), {"arm": 0.5}
        """,
    )
    methods = ", ".join(f"{{name = '{name}', formula = 'y ~ arm + (1 | site)'}}" for name in ("ml", "regression"))
    scratch.write("study.toml", f"generator = 'study.py:generate'\nreplicates = 500\nmethods = [{methods}]")
    scratch("simnuts run study.toml --out results")
    # The design is balanced, so the t test is exact but for singular fits.
    assert scratch.measure("results", "ml", "coverage").value.item() == pytest.approx(0.95, abs=0.04)
    assert scratch.measure("results", "ml", "mean_degrees_of_freedom").value.item() == pytest.approx(10, abs=1)
    assert scratch.measure("results", "regression", "coverage").value.item() > 0.91


def test_three_nested_levels_are_no_harder_than_two(scratch, r):
    if scratch.attempt("Rscript -e 'write.csv(lme4::grouseticks, \"data.csv\")'").returncode:
        pytest.skip("R's lme4 is not installed")
    scratch(fit("TICKS ~ factor(YEAR) + HEIGHT + (1 | LOCATION / BROOD / INDEX)", "poisson", "--ess 400"))
    assert len(scratch.table("fit/attempts")) == 1 and scratch.table("fit/draws").n_leapfrog__.mean() < 30
