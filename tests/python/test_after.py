"""Marginal effects, predictions and cross-validation, against calculations from the saved draws alone."""

import numpy as np
import pandas as pd
import pytest
import simnuts
from scipy import interpolate, special, stats

RIGHT = "arm * scale(age) + s(dose, k=5) + (1 + age | site)"
LEFT = {
    "gaussian": "y ~",
    "student": "y ~",
    "logistic": "event ~",
    "binomial": "hits | trials(n) ~",
    "ordinal": "grade ~",
    "poisson": "count ~ offset(log(n)) +",
    "negative-binomial": "count ~ offset(log(n)) +",
    "cox": "Surv(time, event) ~",
}
AT = 0.5


def clinics(rows=180):
    rng = np.random.default_rng(1)
    site, arm, age, dose = np.arange(rows) % 15, rng.integers(0, 2, rows), rng.normal(1, 1, rows), rng.random(rows)
    eta = 0.5 * arm + 0.3 * age + np.sin(4 * dose) + 0.6 * rng.normal(size=15)[site] - 1
    n = rng.integers(1, 5, rows)
    return pd.DataFrame(
        {
            "arm": pd.Categorical.from_codes(arm, ["old", "new"]),
            "site": [f"s{own}" for own in site],
            "sex": rng.choice(["f", "m"], rows),
            "age": age,
            "dose": dose,
            "n": n,
            "y": 5 + eta + rng.normal(size=rows),
            "event": (eta + rng.logistic(size=rows) > -0.5).astype(int),
            "hits": rng.binomial(n, special.expit(eta)),
            "grade": 10 * np.digitize(eta + rng.logistic(size=rows), [-1, 1]),
            "count": rng.poisson(n * np.exp(eta) * rng.gamma(4, 0.25, rows)),
            "time": rng.exponential(np.exp(-eta) / 2),
        }
    )


class Rebuilt:
    """Each result has a row for each draw, and a column for each row of the data."""

    def __init__(self, fit, family, data):
        self.fit, self.family, self.data = fit, family, data

    def __getitem__(self, name):
        draws = self.fit.draws
        return draws[name if name in draws else name.replace("[", "(").replace("]", ")")].to_numpy()[:, None]

    def eta(self, rows, own_groups):
        new, age = (rows.arm == "new").to_numpy(), ((rows.age - self.data.age.mean()) / self.data.age.std()).to_numpy()
        eta = self["arm[new]"] * new + self["scale(age)"] * age + self["arm[new]:scale(age)"] * new * age
        eta += self["intercept"] if "intercept" in self.fit.draws else 0
        eta += np.log(rows.n.to_numpy()) if "offset" in LEFT[self.family] else 0
        for name, own in self.fit.tables["bases"].groupby("coefficient"):
            eta += self.fit.term_draws[[name]].to_numpy() * interpolate.CubicSpline(
                own.x, own.value, bc_type="natural"
            )(rows.dose)
        for term, column in [("intercept", 1), ("age", rows.age.to_numpy())] * own_groups:
            eta += self.fit.term_draws[[f"site[{site}].{term}" for site in rows.site]].to_numpy() * column
        return eta

    def hazards(self):
        return np.exp(np.hstack([self[f"log_hazard[{k}]"] for k in self.fit.tables["baseline"].interval]))

    def cumulative_hazard(self, times):
        starts = self.fit.tables["baseline"].start.to_numpy()[:, None]
        return self.hazards() @ np.clip(times - starts, 0, np.diff(starts, axis=0, append=np.inf))

    def mean(self, eta):
        match self.family:
            case "logistic" | "binomial":
                return special.expit(eta)
            case "ordinal":
                return sum(10 * special.expit(eta - self[f"threshold[{k}]"]) for k in (1, 2))
            case "poisson" | "negative-binomial":
                return np.exp(eta)
            case "cox":
                return np.exp(-np.exp(eta) * self.cumulative_hazard(np.array([AT])))
        return eta

    def marginal(self, rows):
        level, slope, age = self["sd.site.intercept"], self["sd.site.age"], rows.age.to_numpy()
        sd = np.sqrt(level**2 + 2 * level * slope * age * self["cor.site.intercept.age"] + (slope * age) ** 2)
        eta, (nodes, weights) = self.eta(rows, False), special.roots_hermitenorm(40)
        return sum(w * self.mean(eta + sd * z) for z, w in zip(nodes, weights / weights.sum(), strict=True)).mean(1)

    def log_likelihood(self):
        d, eta = {name: own.to_numpy() for name, own in self.data.items()}, self.eta(self.data, True)
        match self.family:
            case "gaussian":
                return stats.norm.logpdf(d["y"], eta, self["sigma"])
            case "student":
                return stats.t.logpdf(d["y"], self["nu"], eta, self["sigma"])
            case "logistic":
                return stats.bernoulli.logpmf(d["event"], special.expit(eta))
            case "binomial":
                return stats.binom.logpmf(d["hits"], d["n"], special.expit(eta))
            case "poisson":
                return stats.poisson.logpmf(d["count"], np.exp(eta))
            case "negative-binomial":
                return stats.nbinom.logpmf(d["count"], self["shape"], self["shape"] / (self["shape"] + np.exp(eta)))
            case "ordinal":
                low, high = (special.expit(self[f"threshold[{k}]"] - eta) for k in (1, 2))
                return np.log(np.choose(d["grade"] // 10, [low, high - low, 1 - high]))
        interval = np.searchsorted(self.fit.tables["baseline"].start, d["time"]) - 1
        return d["event"] * (eta + np.log(self.hazards()[:, interval])) - np.exp(eta) * self.cumulative_hazard(
            d["time"]
        )


@pytest.fixture(scope="module", params=LEFT)
def rebuilt(request):
    data, family = clinics(), request.param
    new = pd.concat([data[:3], data[:3].assign(site=["elsewhere", None, "s0"], arm=["old", "new", None])])
    options = {"effects": "arm", "by": "sex", "predict": new, "loo": True, "at": AT if family == "cox" else None}
    fit = simnuts.fit_regression(f"{LEFT[family]} {RIGHT}", data, family, ess=400, quiet=True, **options)
    assert fit.converged
    return Rebuilt(fit, family, data)


def test_marginal_effects(rebuilt):
    for suffix, rows in [("", rebuilt.data), (":sex[m]", rebuilt.data.query("sex == 'm'"))]:
        old, new = (rebuilt.marginal(rows.assign(arm=arm)) for arm in ("old", "new"))
        expected = {
            "mean.arm[old]": old,
            "mean.arm[new]": new,
            "average.arm[new]": new - old,
            "ratio.arm[new]": new / old,
        }
        for name, draws in expected.items():
            np.testing.assert_allclose(rebuilt[name + suffix][:, 0], draws, rtol=1e-3, atol=1e-3)
    assert repr(rebuilt.fit).splitlines()[2].split()[0] == "average.arm[new]"


def test_predictions(rebuilt):
    found, means = rebuilt.fit.tables["predictions"], rebuilt.mean(rebuilt.eta(rebuilt.data[:3], True))
    np.testing.assert_allclose(found.estimate[:3], means.mean(0), rtol=1e-7)
    np.testing.assert_allclose(found[["conf_low", "conf_high"]][:3].T, np.quantile(means, [0.025, 0.975], 0), rtol=1e-7)
    assert list(found.new_group) == [0, 0, 0, 1, 1, 0] and np.isnan(found.estimate[5])
    assert (found.pred_low <= found.pred_high)[:5].all()
    elsewhere = rebuilt.marginal(rebuilt.data[:1].assign(arm="old"))
    assert abs(found.estimate[3] - elsewhere.mean()) < 4.5 * found.std_error[3] / len(elsewhere) ** 0.5


def test_loo_is_that_of_r(rebuilt, scratch, r):
    if scratch.attempt("Rscript -e 'loadNamespace(\"loo\")'").returncode:
        pytest.skip("R's loo is not installed")
    rebuilt.log_likelihood().tofile(scratch.folder / "terms")
    terms = "matrix(readBin('terms', 'double', 1e7), ncol = 180, byrow = TRUE)"
    scratch.write("peer.R", f"write.csv(loo::loo({terms}, r_eff = 1)$pointwise, 'peer.csv')")
    scratch("Rscript peer.R")
    peer, found = pd.read_csv(scratch.folder / "peer.csv"), rebuilt.fit.tables["loo"]
    np.testing.assert_allclose(
        found[["elpd", "p_loo", "pareto_k"]], peer[["elpd_loo", "p_loo", "influence_pareto_k"]], atol=1e-5
    )


def test_the_restricted_mean_is_the_area_under_survival():
    data = clinics()
    fit = simnuts.fit_regression("Surv(time, event) ~ arm", data, "cox", effects="arm", at=AT, ess=400, quiet=True)
    rebuilt, times = Rebuilt(fit, "cox", data), (np.arange(2000) + 0.5) * AT / 2000
    area = np.exp(-np.exp(rebuilt["arm[new]"]) * rebuilt.cumulative_hazard(times)).mean(1) * AT
    np.testing.assert_allclose(rebuilt["rmst.mean.arm[new]"][:, 0], area, rtol=1e-5)


def test_ml_has_the_delta_method_s_errors():
    import statsmodels.formula.api as smf

    data = clinics().assign(new=lambda own: (own.arm == "new") * 1)
    peer = smf.logit("event ~ new + age", data).fit(disp=0).get_margeff(dummy=True).summary_frame()
    for column in ("new", "age"):
        fit = simnuts.fit_regression("event ~ new + age", data, "logistic", effects=column, ml_only=True, quiet=True)
        found = fit.estimates.set_index("parameter").loc[f"average.{column}", ["estimate", "std_error", "p_value"]]
        assert list(found) == pytest.approx(list(peer.loc[column].iloc[[0, 1, 3]]), rel=1e-3)


def test_compare_puts_the_better_fit_first():
    data = clinics()
    fits = {right: simnuts.fit_regression(f"y ~ {right}", data, loo=True, quiet=True) for right in ("1", "s(dose)")}
    table, gaps = simnuts.compare(fits), fits["1"].tables["loo"].elpd - fits["s(dose)"].tables["loo"].elpd
    assert list(table.fit) == ["s(dose)", "1"]
    assert [table.elpd_diff[1], table.se_diff[1]] == pytest.approx([gaps.sum(), gaps.std() * len(gaps) ** 0.5])
    with pytest.raises(simnuts.InputError, match="not fits of the same outcome"):
        simnuts.compare([fits["1"], simnuts.fit_regression("log(y) ~ 1", data, loo=True, quiet=True)])


def test_hypotheses_serve_other_models_and_tables_come_as_csv(scratch):
    hypothesis = "average.log_caw.x > ca.x & abs(ca.x) < 0.1"
    command = (
        f"simnuts fit feno \"$REPO/tests/data/balanced.csv\" --covariates x --hypothesis '{hypothesis}' --csv --out fit"
    )
    assert scratch(command).splitlines()[2].split()[0] == "average.ca.x"
    draws, found = (pd.read_csv(scratch.folder / f"fit/{name}.csv") for name in ("draws", "hypotheses"))
    expected = ((draws["average.log_caw.x"] > draws["ca.x"]) & (draws["ca.x"].abs() < 0.1)).mean()
    assert 0 < expected < 1 and found.probability.item() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"effects": "sex"}, "not a predictor"),
        ({"effects": "arm=old,newer"}, "no level `newer`"),
        ({"effects": "dose"}, "has steps"),
        ({"by": "sex"}, "needs --effects"),
        ({"effects": "arm", "by": "age"}, "limit on subgroups"),
        ({"effects": "arm", "at": 1}, "for the family `cox`"),
        ({"hypothesis": "arm[newer] > 0"}, r"did you mean `arm\[new\]`"),
        ({"hypothesis": "0 < arm[new] < 1"}, "cannot be chained"),
        ({"predict": {"arm": ["old", "other"], "dose": [0, 1]}}, "row 2.*no level `other`"),
        ({"predict": {"arm": ["old"]}}, "no column `dose`"),
    ],
)
def test_a_question_that_has_no_answer_is_refused(options, cause):
    with pytest.raises(simnuts.InputError, match=cause):
        simnuts.fit_regression("y ~ arm + I(dose > 0.5)", clinics(), quiet=True, **options)


def test_a_marginal_effect_between_groups_has_their_degrees_of_freedom():
    rng, (site, age) = np.random.default_rng(1), np.indices([6, 20]).reshape(2, -1)
    data = {"site": site, "arm": site % 2, "age": 40 + age, "y": 2 * rng.normal(size=6)[site] + rng.normal(size=120)}
    fit = simnuts.fit_regression("y ~ arm * age + (1 | site)", data, effects="arm", ml_only=True, quiet=True)
    means = pd.DataFrame(data).groupby("site").y.mean()
    found = fit.estimates.set_index("parameter").loc["average.arm"]
    exact = stats.ttest_ind(means[1::2], means[::2])
    assert [found.degrees_of_freedom, found.p_value] == pytest.approx([4, exact.pvalue], rel=0.01)


def test_survival_curves_are_those_of_the_draws_and_of_kaplan_and_meier(scratch):
    rng = np.random.default_rng(4)
    data = pd.DataFrame({"age": rng.normal(60, 10, 300), "arm": rng.choice(["new", "old"], 300)})
    data["time"] = np.ceil(rng.exponential(20 * np.exp(-0.05 * (data.age - 60) - 0.5 * (data.arm == "old"))))
    data["died"] = (rng.random(300) < 0.7).astype(int)
    data.to_csv(scratch.folder / "data.csv", index=False)
    scratch("simnuts fit regression data.csv --formula 'Surv(time, died) ~ age + arm' --family cox --out fit")
    draws, starts = scratch.table("fit/draws"), scratch.table("fit/baseline").start.to_numpy()
    hazards = np.exp(draws.filter(like="log_hazard").to_numpy())
    for label, curve in scratch.table("fit/survival").groupby("curve"):
        rows = data[data.arm == label.removeprefix("arm = ")]
        limit = stats.ecdf(stats.CensoredData.right_censored(rows.time, rows.died == 0)).sf
        assert curve.kaplan_meier.to_numpy() == pytest.approx(limit.evaluate(curve.time))
        arm = draws.filter(regex="^arm").to_numpy()
        risks = np.exp(np.outer(draws.age, rows.age) + arm * (label == "arm = old"))
        for point in curve.iloc[[5, 30, 70]].itertuples():
            spent = np.clip(point.time - starts, 0, np.diff(starts, append=np.inf))
            chances = np.exp(-(hazards @ spent)[:, None] * risks).mean(axis=1)
            # The curve is from 400 draws, whose 2.5% quantile has an error of 0.13 sds.
            assert abs(point.estimate - chances.mean()) < 4.5 * chances.std() / 20
            assert abs(point.conf_low - np.quantile(chances, 0.025)) < 4.5 * 0.13 * chances.std()


def test_calibration_sets_each_group_s_share_beside_its_fitted_chance(scratch):
    rng = np.random.default_rng(5)
    data = pd.DataFrame({"x": rng.normal(size=400)})
    data["y"] = (rng.random(400) < special.expit(data.x)).astype(int)
    data.to_csv(scratch.folder / "data.csv", index=False)
    scratch("simnuts fit regression data.csv --formula 'y ~ x' --family logistic --ml --out fit")
    line = scratch.table("fit/estimates").query("method == 'ml'").set_index("parameter").estimate
    data["chance"] = special.expit(line["intercept"] + line["x"] * data.x)
    expected, table = data.groupby(pd.qcut(data.chance, 10)).mean(), scratch.table("fit/calibration")
    found = table.query("method == 'ml'")
    assert found[["predicted", "observed"]].to_numpy() == pytest.approx(expected[["chance", "y"]].to_numpy())
    wilson = [stats.binomtest(round(40 * share), 40).proportion_ci(method="wilson") for share in expected.y]
    assert found[["conf_low", "conf_high"]].to_numpy() == pytest.approx(np.array(wilson))
    scratch("simnuts fit regression data.csv --formula 'y ~ x' --family binomial --ml-only --out trials")
    assert list(scratch.table("trials/calibration").observed) == list(found.observed)
    assert table.query("method == 'logistic'").predicted.to_numpy() == pytest.approx(expected.chance, abs=0.02)
