"""Data that cross between R, Python and the built-in models, and the fitted models that R returns."""

import numpy as np
import pytest

pytestmark = pytest.mark.usefixtures("r")

R = """
table <- data.frame(
  real = c(0.1, NA, -Inf), whole = c(1L, NA, 3L), count = 1:3, flag = c(TRUE, NA, FALSE), sure = c(TRUE, TRUE, FALSE),
  text = c("é漢😀", NA, ""), arm = factor(c("z", NA, "ñ"), c("z", "unused", "ñ")),
  grade = factor(c("hi", "lo", "lo"), c("lo", "hi"), ordered = TRUE), day = as.Date(c("2024-02-29", NA, "1960-01-01"))
)
names(table)[[1]] <- "réel"
generate <- function() list(data = list(table = table, m = matrix(1:6 / 2, 2), k = runif(1)), truth = list(b = 1:2))
check <- function(data) {
  expected <- transform(table, whole = as.numeric(whole))
  stopifnot(identical(data$table, expected), identical(data$m, matrix(1:6 / 2, 2)))
  c("b[2]" = data$k)
}
"""
PYTHON = """
import numpy as np, pandas as pd
table = pd.DataFrame({
    "réel": [0.1, np.nan, -np.inf], "whole": [1, np.nan, 3], "count": [1, 2, 3],
    "flag": pd.array([True, None, False]), "sure": [True, True, False], "text": ["é漢😀", None, ""],
    "arm": pd.Categorical(["z", None, "ñ"], ["z", "unused", "ñ"]),
    "grade": pd.Categorical(["hi", "lo", "lo"], ["lo", "hi"], ordered=True),
    "day": np.array(["2024-02-29", "NaT", "1960-01-01"], "M8[us]"),
})
matrix = np.array([[0.5, 1.5, 2.5], [1, 2, 3]])
def generate(rng):
    return {"table": table, "m": matrix, "k": rng.random()}, {"b": [1, 2]}
def check(data):
    pd.testing.assert_frame_equal(data["table"], table)
    assert (data["m"] == matrix).all()
    return {"b[2]": data["k"]}
"""


@pytest.mark.parametrize("source, target", [("R", "py"), ("py", "R")])
@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
def test_factors_missing_values_and_unicode_arrive_intact(scratch, source, target, locale):
    scratch.write("a.R", R)
    scratch.write("a.py", PYTHON)
    scratch.write("study.toml", f"generator = 'a.{source}:generate'\nreplicates = 3\nmethods = ['a.{target}:check']")
    scratch(f"LC_ALL={locale} simnuts run study.toml --out out")
    rows = scratch.estimates("out")
    assert set(rows.status) == {"ok"} and set(rows.truth) == {2} and rows.estimate.nunique() == 3, rows.message[0]


def test_regression_keeps_a_factors_reference_and_leaves_out_a_dropout(scratch):
    scratch.write(
        "a.R",
        """
        generate <- function() {
          arm <- factor(rep(c("placebo", "drug"), 200), c("placebo", "drug"))
          old <- runif(400) < 0.5
          y <- 2 * (arm == "drug") - old + rnorm(400)
          y[1:200] <- NA
          list(data = data.frame(arm, old, y), truth = c(armdrug = 2, oldTRUE = -1))
        }
        ols <- function(data) lm(y ~ arm + old, data)
        """,
    )
    methods = "['a.R:ols', {name = 'regression', formula = 'y ~ arm + old'}]"
    scratch.write("study.toml", f"generator = 'a.R:generate'\nreplicates = 10\nmethods = {methods}")
    scratch("simnuts run study.toml --out out")
    ols, bayes = (scratch.estimates("out").query("method == @name").reset_index() for name in ("ols", "regression"))
    assert len(ols) == 20 and (abs(ols.estimate - bayes.estimate) < 5 * ols.std_error / 20).all()
    assert np.allclose(ols.std_error, bayes.std_error, rtol=5 / np.sqrt(2 * 400))


def test_built_in_generators_and_feno_methods_mix_with_functions(scratch):
    scratch.write(
        "a.R",
        """
        ols <- function(data, participants) {
          stopifnot(nrow(data) == participants)
          lm(y ~ treatment, data)
        }
        cohort <- read.csv(file.path(Sys.getenv("REPO"), "tests/data/balanced.csv"))
        generate <- function() list(data = cohort, truth = c(ca.x = NA, log_caw.x = 0.1))
        """,
    )
    methods = "['a.R:ols', {name = 'gaussian', formula = 'y ~ treatment'}]"
    scratch.write("trial.toml", f"generator = 'trial'\nreplicates = 10\nmethods = {methods}")
    scratch("simnuts run trial.toml --out trial")
    ols, bayes = (scratch.estimates("trial").query("method == @name").reset_index() for name in ("ols", "gaussian"))
    assert (abs(ols.estimate - bayes.estimate) < 5 * ols.std_error / 20).all()

    scratch.write("feno.toml", "generator = 'a.R:generate'\nmethods = [{name = 'ts-nls', covariates = ['x']}]")
    scratch("simnuts run feno.toml --replicates 1 --out feno")
    scratch('simnuts fit feno "$REPO/tests/data/balanced.csv" --covariates x --methods ts-nls --out fit')
    rows = scratch.estimates("feno").merge(scratch.estimates("fit"), on="parameter")
    assert len(rows) == 2 and np.allclose(rows.estimate_x, rows.estimate_y, rtol=1e-9)


MODELS = {
    "glm(y > 0 ~ x, binomial, data)": "confint.default(fit)['x', ]",
    "glm(y ~ x, gaussian, data)": "confint(lm(y ~ x, data))['x', ]",
    "aov(y ~ x, data)": "confint(fit)['x', ]",
    "lme4::lmer(y ~ x + (1 | g), data)": "confint(fit, 'x', method = 'Wald')",
    "lme4::glmer(y > 0 ~ x + (1 | g), data, binomial)": "confint(fit, 'x', method = 'Wald')",
    "nlme::lme(y ~ x, data, ~ 1 | g)": "nlme::intervals(fit, which = 'fixed')$fixed['x', -2]",
    "coxph(Surv(exp(y)) ~ x, data)": "confint(fit)['x', ]",
    "coxph(Surv(exp(y)) ~ x, data, cluster = g)": "confint(fit)['x', ]",
    "survreg(Surv(exp(y)) ~ x, data)": "confint(fit)['x', ]",
    "coxph(Surv(exp(y)) ~ x + frailty(g), data)": "confint(fit)['x', ]",
    "nlme::gls(y ~ x, data)": "confint(lm(y ~ x, data))['x', ]",
    "coef(summary(coxph(Surv(exp(y)) ~ x, data, cluster = g)))": "fit[1] + qnorm(0.975) * c(-1, 1) * fit[4]",
    "c(estimate = coef(lm(y ~ x, data))[2], std.error = c(a = 1))": "fit[1] + qnorm(0.975) * c(-1, 1)",
    "t.test(y ~ x > 0, data)": "fit$conf.int",
    "arima(data$y, xreg = data['x'])": "confint(fit)['x', ]",
}


def test_each_kind_of_model_has_the_interval_that_r_gives(scratch):
    lines = [
        "library(survival)",
        "generate <- function() {",
        "  x <- rnorm(60)",
        "  list(data = data.frame(x, g = gl(6, 10), y = x + rep(rnorm(6), each = 10) + rnorm(60)), truth = c(x = 1))",
        "}",
    ]
    for k, (model, interval) in enumerate(MODELS.items()):
        lines.append(f"model{k} <- function(data) {model}")
        lines.append(f"by_hand{k} <- function(data) {{ fit <- model{k}(data); ends <- {interval}")
        lines.append("  list(estimate = mean(ends), conf_low = ends[[1]], conf_high = ends[[2]]) }")
    scratch.write("a.R", "\n".join(lines))
    methods = [f"a.R:{kind}{k}" for kind in ("model", "by_hand") for k in range(len(MODELS))]
    scratch.write("study.toml", f"generator = 'a.R:generate'\nreplicates = 3\nmethods = {methods}")
    scratch("simnuts run study.toml --out out --threads 1")
    rows = scratch.estimates("out").set_index("method")[["estimate", "conf_low", "conf_high"]]
    for k, model in enumerate(MODELS):
        assert np.allclose(rows.loc[f"model{k}"], rows.loc[f"by_hand{k}"], rtol=1e-7), model
