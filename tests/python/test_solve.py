"""`solve`, against exact sizes."""

import numpy as np
import pytest
import simnuts
from scipy import optimize, stats


def t_power(participants, effect, units=None):
    freedom = (units or participants) - 2
    return stats.nct.sf(stats.t.isf(0.025, freedom), freedom, effect * participants**0.5 / 2)


def root(function, low, high):
    return optimize.brentq(lambda own: function(own) - 0.9, low, high)


def solve(setting, settings, formula, target=None, **options):
    methods, target = [{"name": "ml", "formula": formula}], target or {"power": 0.9}
    return simnuts.solve_study(
        "trial", methods, setting=setting, target=target, settings=settings, quiet=True, **options
    )


def assert_near(row, exact, step=1):
    """Within 4.5 of the standard errors that its own interval implies."""
    assert row.status == "ok" and row.low <= row.value <= row.high and row.high - row.low < 0.06 * abs(exact) + 2 * step
    assert abs(row.value - exact) < 4.5 * (row.high - row.low) / 3.92 + step


def test_a_t_test_in_each_scenario_of_a_grid_and_resuming(scratch):
    def run():
        return solve("participants", {}, "y ~ treatment", grid={"effect": [0.4, 1]}, out=scratch.folder / "out")

    first = run()
    for row in first.solution.itertuples():
        assert_near(row, root(lambda size, row=row: t_power(size, row.effect), 10, 1000))
        assert f"participants = {row.value:g}" in row.paragraph and row.paragraph[:40] in first.report.read_text()
    curve = scratch.table("out/curve").query("scenario == 1 and n > 1000")
    assert len(curve) and np.allclose(curve.smoothed, t_power(curve.value, 0.4), atol=0.015)
    assert first.solution.fits.max() < 25_000
    stored = sorted((scratch.folder / "out/pieces").iterdir())
    assert run().solution.equals(first.solution) and sorted((scratch.folder / "out/pieces").iterdir()) == stored


def test_a_cluster_trial():
    settings = {"effect": 0.3, "clusters": 10, "cluster_size": 10, "icc": 0.2}
    row = solve("clusters", settings, "y ~ treatment + (1 | cluster)", precision=0.03).solution.iloc[0]
    assert_near(row, root(lambda count: t_power(10 * count, 0.3 / 2.8**0.5, count), 10, 1000), step=2)


@pytest.mark.parametrize(("test", "level", "sign"), [("two-sided", 0.95, 1), ("less", 0.95, -1)])
def test_the_least_detectable_effect(test, level, sign):
    row = solve("effect", {"participants": 60}, "y ~ treatment", test=test, level=level).solution.iloc[0]
    assert_near(row, sign * root(lambda effect: t_power(60, effect), 0.1, 2), step=0)


def test_a_size_for_an_interval_s_length():
    row = solve("participants", {}, "y ~ treatment", {"ci_length": 0.25}).solution.iloc[0]
    assert_near(row, (4 * stats.t.isf(0.025, 980) / 0.25) ** 2)
    assert row.fits < 2000


def test_a_setting_within_a_table():
    settings = {"formula": "y ~ x", "rows": 80, "covariates": {"x": {"prevalence": 0.5, "balanced": True}}}
    settings["truth"] = {"intercept": 0, "x": 1, "sigma": 1}
    row = simnuts.solve_study(
        "regression", "ml", setting="truth.sigma", target="power=0.9", settings=settings, quiet=True
    ).solution.iloc[0]
    assert_near(row, 1 / root(lambda effect: t_power(80, effect), 0.1, 2), step=0)


def test_a_function():
    def generate(n, rng):
        assert n % 2 == 0
        return rng.normal(0.25, size=n), {"mean": 0.25}

    def z_test(data):
        return [{"parameter": "mean", "estimate": data.mean(), "std_error": len(data) ** -0.5}]

    found = simnuts.solve_study(generate, z_test, setting="n", target={"power": 0.9}, settings={"n": 1000}, quiet=True)
    assert_near(found.solution.iloc[0], (stats.norm.isf([0.025, 0.1]).sum() / 0.25) ** 2, step=2)
    assert found.solution.value.item() % 2 == 0


def test_too_few_clusters_put_the_target_out_of_reach():
    settings = {"effect": 0.3, "clusters": 8, "icc": 0.1}
    with pytest.warns(simnuts.SimnutsWarning, match="out of reach"):
        row = solve("participants", settings, "y ~ treatment + (1 | cluster)", range=[16, 2000]).solution.iloc[0]
    assert row.status == "out_of_reach" and np.isnan(row.value) and row.fits < 1000


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--for participant --target power=0.9 --parameter age", "must be a number under"),
        ("--for dropout --target power=90", "such as 0.9"),
        ("--for dropout --target power=0.9", "say which parameter"),
        ("--for dropout --target power=0.9 --parameter ages", "did you mean `age`"),
        ("--for dropout --target power=0.9 --range -1,1", "not cross 0"),
    ],
)
def test_a_goal_that_makes_no_sense_is_refused(scratch, options, cause):
    scratch("simnuts init --template regression")
    scratch.refuses(f"simnuts solve study.toml {options} --out out", cause)
    assert not (scratch.folder / "out").exists()
