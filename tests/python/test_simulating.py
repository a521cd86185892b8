"""The generators `regression`, `trial` and `feno`, and configs from a pilot."""

import numpy as np
import pandas as pd
import pytest
import simnuts
import tomllib


def simulate(scratch, config, options=""):
    scratch.write("study.toml", config)
    scratch(f"simnuts simulate study.toml --scenario 1 --replicate 1 --out data.parquet --overwrite {options}")
    return scratch.table("data")


def test_covariates_are_as_they_are_described(scratch):
    pd.DataFrame({"a": [1, 2, 3], "b": ["p", "q", "q"]}).to_csv(scratch.folder / "pilot.csv", index=False)
    data = simulate(
        scratch,
        """
        generator = "regression"
        methods = ["ml"]
        [settings]
        formula = "y ~ a + b + (1 | site / id)"
        resample = "pilot.csv"
        groups = { site = { count = 100 }, id = { count = 20000, size = 4 }, rater = { count = 7, crossed = true } }
        truth = { intercept = 0, a = 0, "b[q]" = 0, sigma = 1, sd.site.intercept = 0, "sd.site:id.intercept" = 2 }
        [settings.covariates]
        arm = { levels = ["old", "new"], balanced = true, between = "site" }
        visit = { values = [0, 1, 3, 6], within = "id" }
        age = { mean = 50, sd = 10, between = "id" }
        smoker = { prevalence = 0.2, between = "id", correlations = { age = 0.4 } }
        pack = { quantiles = [0, 1, 10], between = "id", correlations = { smoker = 0.3 } }
        """,
    )
    people, error = data.groupby("id").first(), 4.5 / 20000**0.5
    assert data.groupby("site").arm.agg(lambda own: "".join(set(own))).value_counts().to_dict() == {
        "old": 50,
        "new": 50,
    }
    assert (data.groupby("id")[["site", "age"]].nunique() == 1).all(axis=None) and data.rater.nunique() == 7
    assert list(data.visit[:8]) == [0, 1, 3, 6] * 2 and set(zip(data.a, data.b, strict=True)) == {
        (1, "p"),
        (2, "q"),
        (3, "q"),
    }
    found = [people.age.mean() / 10, people.age.std() / 10, people.smoker.mean(), (people.pack < 1).mean()]
    assert found == pytest.approx([5, 1, 0.2, 0.5], abs=error)
    assert [people.smoker.corr(people[other]) for other in ("age", "pack")] == pytest.approx([0.4, 0.3], abs=error)
    assert data.groupby("id").y.mean().std() == pytest.approx(4.25**0.5, rel=error)
    scratch("simnuts run study.toml --out results --replicates 1")
    scratch("cd / && simnuts replay $OLDPWD/results --scenario 1 --replicate 1 --out $OLDPWD/one")
    scratch.edit("pilot.csv", "3,q", "4,q")
    scratch.refuses("simnuts run study.toml --out results --replicates 1", "`resample_hash`")


def test_censoring_and_dropout(scratch):
    data = simulate(
        scratch,
        """
        generator = "regression"
        methods = ["ml"]
        [settings]
        formula = "Surv(time, died) ~ 1"
        family = "cox"
        rows = 40000
        knots = [0, 1]
        truth = { "log_hazard[1]" = -1, "log_hazard[2]" = 0 }
        follow_up = 3
        accrual = 2
        censoring = 0.1
        dropout = 0.25
        """,
    )
    survivors = np.exp(-np.exp(-1) - 0.5) * np.exp(-0.15) * 0.75
    assert [len(data) / 40000, (data.time > 1.5).mean()] == pytest.approx([0.75, survivors], abs=0.012)
    assert data.died[data.time > 1].sum() / (data.time - 1).clip(0).sum() == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("outcome", ["gaussian", "logistic", "ordinal", "poisson", "negative-binomial", "cox"])
def test_a_cluster_trial_has_its_icc_and_its_risk(scratch, outcome):
    mean = {"logistic": 0.3, "cox": 0.3, "poisson": 2, "negative-binomial": 2}.get(outcome)
    data = simulate(
        scratch,
        f"""
        generator = "trial"
        methods = ["ml"]
        [settings]
        outcome = "{outcome}"
        participants = 400000
        clusters = 40000
        icc = 0.1
        sd = 3
        baseline_correlation = 0.3
        control_rate = 2
        {"actual_control_risk = 0.3" if mean == 0.3 else ""}
        """,
    )
    y = data.get("y", data.get("status"))
    assert (data.groupby("cluster").treatment.nunique() == 1).all() and data.treatment.mean() == 0.5
    assert (10 * y.groupby(data.cluster).mean().var() / y.var() - 1) / 9 == pytest.approx(0.1, abs=0.01)
    assert y.mean() == pytest.approx(mean or y.mean(), abs=4.5 * y.std() * (1.9 / len(y)) ** 0.5)
    assert outcome != "gaussian" or y.std() == pytest.approx(3, rel=0.01)


def test_the_actual_risk_is_shown(scratch):
    config = "generator = 'trial'\nmethods = ['logistic']\n[settings]\noutcome = 'logistic'\ncontrol_risk = 0.3\n"
    risk = simulate(scratch, config + "baseline_correlation = 0.7", "--set participants=1000000").y.mean()
    said = scratch.run("simnuts run study.toml --out results --replicates 2").stderr
    shown = said.split("actual risk is ")[1].split("%")[0]
    assert float(shown) / 100 == pytest.approx(risk, abs=0.003) and risk > 0.35
    assert f"actual risk is {shown}%" in (scratch.folder / "results/report.html").read_text()


def coverage(study, prefix):
    return study.summary.query("measure == 'coverage' and subset == 'own' and parameter.str.contains(@prefix)")


@pytest.mark.parametrize(("outcome", "at"), [("logistic", {}), ("cox", {"at": 0.8}), ("poisson", {})])
def test_marginal_effects_are_estimands(outcome, at):
    settings = {
        "outcome": outcome,
        "participants": 300,
        "effect": 0.5,
        "baseline_correlation": 0.4,
        "control_risk": 0.4,
    }
    methods = [{"name": name, "effects": "treatment", **at} for name in ("ml", outcome)]
    study = simnuts.run_study("trial", methods, settings=settings, replicates=300, quiet=True)
    found = coverage(study, "average|ratio|mean")
    assert len(found) >= 8 and (abs(found.value - 0.95) < 4 * (0.95 * 0.05 / 300) ** 0.5).all()
    assert len(study.summary.query("measure == 'power' and parameter == 'average.treatment'")) == 4


def test_feno_s_average_effects_have_the_truth_that_the_participants_show():
    covariates = {"smoker": {"prevalence": 0.3}, "age": {"mean": 10, "sd": 2}}
    settings = {"covariates": covariates, "truth": {"ca.smoker": 0.5, "log_daw.age": 0.05}, "participants": 2000}
    methods = [{"name": "u-hb", "effects": True}, "oracle"]
    rows = simnuts.run_study("feno", methods, settings=settings, replicates=40, quiet=True).estimates
    for name in ("ca.smoker", "log_caw.smoker", "log_daw.age"):
        oracle, own = rows.query("method == 'oracle' and parameter == @name"), rows[rows.parameter == f"average.{name}"]
        for found in (oracle, own):
            assert abs(found.estimate.mean() - own.truth.mean()) < 4.5 * found.estimate.std() / 40**0.5
    assert rows.query("parameter == 'average.ca.smoker'").truth.max() < 0.45


@pytest.mark.parametrize(
    ("data", "family", "formula"),
    [
        ("lme4::sleepstudy", "gaussian", "Reaction ~ Days + (Days | Subject)"),
        ("lme4::cbpp", "binomial", "cbind(incidence, size - incidence) ~ factor(period) + (1 | herd)"),
        ("MASS::epil", "poisson", "y ~ trt + log(base) + V4 + (1 | subject)"),
        ("nlme::Orthodont[-7, ]", "gaussian", "distance ~ age * Sex + (1 | Subject)"),
        ("mtcars", "gaussian", "mpg ~ wt + hp + am + qsec"),
        ("lme4::Pastes", "gaussian", "strength ~ (1 | batch / cask)"),
        ("survival::veteran", "cox", "Surv(time, status) ~ trt + karno + celltype"),
    ],
)
def test_data_like_a_pilot_s_give_back_its_estimates(scratch, r, data, family, formula):
    if scratch.attempt(f"Rscript -e 'write.csv({data}, \"pilot.csv\")'").returncode:
        pytest.skip(f"R has no {data}")
    scratch(f"simnuts fit regression pilot.csv --formula '{formula}' --family {family} --ml --out pilot")
    scratch("simnuts init --from pilot study.toml && simnuts run study.toml --out results --replicates 300")
    pilot = scratch.table("pilot/estimates").set_index(["method", "parameter"])
    found = (
        scratch.table("results/estimates")
        .query("status == 'ok'")
        .groupby("parameter")[["estimate", "std_error"]]
        .median()
    )
    bayes, ml = pilot.loc[family].loc[found.index], pilot.loc["ml"].loc[found.index]
    assert len(found) >= 4 and (abs(found.estimate - bayes.estimate) < 0.5 * bayes.std_error).all()
    assert (found.std_error / ml.std_error).dropna().between(0.7, 1.4).all()


def test_a_stepped_wedge_keeps_its_design_and_grows_by_whole_clusters(scratch):
    rng, (cluster, person, period) = np.random.default_rng(1), np.indices([12, 6, 5]).reshape(3, -1)
    data = pd.DataFrame({"cluster": cluster, "person": person, "period": period, "new": 1 * (period > cluster % 4)})
    data["y"] = rng.normal(size=360) + rng.normal(size=12)[cluster] + rng.normal(size=72)[6 * cluster + person]
    data.drop([3, 100]).to_csv(scratch.folder / "pilot.csv", index=False)
    formula = "y ~ new + factor(period) + (1 | cluster / person)"
    scratch(f"simnuts fit regression pilot.csv --formula '{formula}' --ml-only --out pilot")
    assert "warning" not in scratch.run("simnuts init --from pilot study.toml").stderr
    config = (scratch.folder / "study.toml").read_text()
    larger = simulate(scratch, config, "--set groups.cluster.count=24 --set groups.person.size=5")
    steps = larger.groupby(["cluster", "period"]).new.mean().unstack()
    assert "--for 'groups.cluster.count'" in config and len(larger) == 720
    assert steps.sum(axis=1).value_counts().to_dict() == dict.fromkeys([1, 2, 3, 4], 6)


def test_a_feno_pilot_gives_back_its_estimates(scratch):
    fit = "simnuts fit feno {} --covariates trap,age,sex,asthma --out {}"
    scratch(fit.format('"$REPO/tests/data/cohort.csv"', "pilot") + " && simnuts init --from pilot study.toml")
    settings = tomllib.loads((scratch.folder / "study.toml").read_text())["settings"]
    assert set(settings["flows"]) == {30, 50, 100, 300} and settings["participants"] == 1635
    scratch("simnuts simulate study.toml --scenario 1 --replicate 1 --set participants=16350 --out data.parquet")
    scratch(fit.format("data.parquet", "again"))
    pilot, again = (scratch.table(f"{own}/estimates").set_index("parameter") for own in ("pilot", "again"))
    assert (abs(again.estimate - pilot.estimate) < 4.5 * again.std_error).all()
    assert (again.std_error / pilot.std_error * 10**0.5).between(0.7, 1.4).all()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("truth.arms=1", "not a parameter of the model"),
        ("truth.sigma=0", "must be positive"),
        ("'formula=y ~ arm * visit + age + weight + (1 + visit | id)'", "describe `weight`"),
        ("'formula=y ~ arm * visit + age * arm + (1 + visit | id)'", "`truth` lacks `arm[new]:age`"),
        ("'formula=log(y) ~ arm'", "must name the columns"),
        ("rows=100", "disagree"),
        ("covariates.age.prevalence=0.5", "give only one"),
        ("covariates.age.sdd=1", "did you mean `sd`"),
        ("'covariates.age.correlations={arm = 0.9}'", "must be from -0.80 to 0.80"),
        ("truth.cor.id.intercept.visit=2", "cannot all hold"),
        ("censoring=1", "for the family `cox`"),
    ],
)
def test_a_model_that_cannot_be_simulated_is_refused(scratch, change, cause):
    scratch("simnuts init --template regression")
    scratch.refuses(f"simnuts run study.toml --out results --set {change}", cause)
