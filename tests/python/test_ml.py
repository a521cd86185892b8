"""`ml` against R's own fits of R's own data sets."""

import pandas as pd
import pytest

EXACT, LAPLACE = 0.001, 0.02
# The data, our family, the formula, and R's call.
CASES = {
    "lm": ("mtcars", "gaussian", "log(mpg) ~ (wt + hp)^2 + I(disp / 100) + scale(qsec)", "lm(f, d)"),
    "cell means": ("warpbreaks", "gaussian", "breaks ~ 0 + tension + wool", "lm(f, d)"),
    "logistic": ("MASS::birthwt", "logistic", "low ~ age + lwt + factor(race) + smoke", "glm(f, binomial, d)"),
    "binomial": ("MASS::menarche", "binomial", "cbind(Menarche, Total - Menarche) ~ Age", "glm(f, binomial, d)"),
    "poisson": ("MASS::Insurance", "poisson", "Claims ~ District + offset(log(Holders))", "glm(f, poisson, d)"),
    "glm.nb": ("MASS::quine", "negative-binomial", "Days ~ Sex + Age + Eth", "MASS::glm.nb(f, d)"),
    "polr": (
        "MASS::housing[rep(1:72, MASS::housing$Freq), ]",
        "ordinal",
        "Sat ~ Infl + Type + Cont",
        "MASS::polr(f, d, Hess = TRUE, control = list(reltol = 1e-14))",
    ),
    "coxph": ("survival::veteran", "cox", "Surv(time, status) ~ trt + karno + celltype", "coxph(f, d)"),
    "status 1 and 2": ("survival::lung", "cox", "Surv(time, status) ~ age + sex + ph.ecog", "coxph(f, d)"),
    "slopes": ("lme4::sleepstudy[-(1:25 * 7), ]", "gaussian", "Reaction ~ Days + (Days | Subject)", "lmer(f, d)"),
    "independent": ("lme4::sleepstudy", "gaussian", "Reaction ~ Days + (Days || Subject)", "lmer(f, d)"),
    "crossed": ("lme4::Penicillin", "gaussian", "diameter ~ 1 + (1 | plate) + (1 | sample)", "lmer(f, d)"),
    "nested": ("MASS::oats", "gaussian", "Y ~ N + V + (1 | B / V)", "lmer(f, d)"),
    "two maxima": ("nlme::Orthodont", "gaussian", "distance ~ 0 + age + (1 | Subject)", "lmer(f, d)"),
    "comparison": ("airquality", "gaussian", "Temp ~ I(Wind > 10) / Day", "lm(f, d)"),
    "singular": ("lme4::Dyestuff2", "gaussian", "Yield ~ (1 | Batch)", "lmer(f, d)"),
    "herds": (
        "lme4::cbpp",
        "binomial",
        "cbind(incidence, size - incidence) ~ period + (1 | herd)",
        "lme4::glmer(f, d, binomial)",
    ),
    "seizures": ("MASS::epil", "poisson", "y ~ trt + lbase + V4 + (1 | subject)", "lme4::glmer(f, d, poisson)"),
}


def letters_and_digits(name):
    return "".join(filter(str.isalnum, name.replace("factor(", ""))).lower()


@pytest.mark.parametrize("case", CASES)
def test_ml_gives_r_s_answer(scratch, r, case):
    data, family, formula, call = CASES[case]
    if scratch.attempt("Rscript -e 'library(lmerTest); library(nanoparquet)'").returncode:
        pytest.skip("R's lmerTest or nanoparquet is not installed")
    scratch.write(
        "peer.R",
        f"""
        library(survival)
        library(lmerTest)
        d <- as.data.frame({data})
        nanoparquet::write_parquet(d, "data.parquet")
        f <- {formula}
        write.csv(coef(summary({call})), "peer.csv")
        """,
    )
    scratch("Rscript peer.R")
    scratch(f"simnuts fit regression data.parquet --formula '{formula}' --family {family} --ml-only --out fit")
    peer = pd.read_csv(scratch.folder / "peer.csv", index_col=0).drop(columns="exp(coef)", errors="ignore")
    peer = peer.rename({"Low|Medium": "threshold1", "Medium|High": "threshold2"}).rename(letters_and_digits)
    ours = scratch.table("fit/estimates").set_index("parameter").rename(letters_and_digits).loc[peer.index]
    (estimate, std_error), tolerance = peer.to_numpy().T[:2], LAPLACE if "glmer" in call else EXACT
    assert ((ours.estimate - estimate) / std_error).abs().max() < tolerance
    assert (ours.std_error / std_error - 1).abs().max() < tolerance
    if "df" in peer:
        assert list(ours.degrees_of_freedom) == pytest.approx(list(peer.df), rel=0.01)
        assert set(ours.singular) == {case == "singular"}
