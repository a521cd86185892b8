"""Stan programs: in a fit, in a study, in a benchmark, and from both packages."""

import importlib.util
import json
import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT
from scipy import stats

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("stanli"), reason="stanli is not installed")

FIT = "simnuts fit stan m.stan --out fit --overwrite"
RUN = "simnuts run line.toml --out out"
MEANS = """
data {
  int N;
  int J;
  array[N] int<lower=1, upper=J> group;
  vector[N] y;
}
parameters {
  vector[J] mu;
  cholesky_factor_corr[2] L;
}
transformed parameters {
  real gap = mu[2] - mu[1];
}
model {
#include prior.stan
  y ~ normal(mu[group], 1);
  L ~ lkj_corr_cholesky(2);
}
generated quantities {
  int is_above = gap > 0;
  real y_new = normal_rng(mu[1], 1);
  matrix[2, 2] M = [[1, 2], [3, 4]];
  real unset;
}
"""
SCHOOLS = """
data { int J; vector[J] y; vector[J] s; }
parameters { real mu; real<lower=0> tau; vector[J] theta; }
model { mu ~ normal(0, 5); tau ~ normal(0, 5); theta ~ normal(mu, tau); y ~ normal(theta, s); }
"""


@pytest.fixture
def means(scratch):
    scratch.write("m.stan", MEANS)
    scratch.write("prior.stan", "mu ~ normal(0, 1);")
    scratch.write("d.json", json.dumps({"N": 4, "J": 2, "group": [1, 1, 1, 2], "y": [0, 1, 2, 3.0], "note": "a"}))


@pytest.fixture
def line(scratch):
    scratch('cp "$REPO"/examples/line.* .')


def results(scratch):
    return scratch.estimates("fit").set_index("parameter")


def assert_near(row, mean, sd):
    """Within five Monte Carlo errors."""
    assert abs(row.estimate - mean) < 5 * sd / np.sqrt(row.ess_bulk), row
    assert abs(row.std_error / sd - 1) < 5 / np.sqrt(row.ess_tail), row


def test_every_block_has_its_exact_answer_from_json_or_a_table(scratch, means):
    said = scratch.run(f"{FIT} --data d.json").stderr
    found = results(scratch)
    assert set(found.status) == {"ok"} and "`unset`" in said and "unset" not in found.index
    chance = stats.norm.cdf(0.75 / 0.75**0.5)
    exact = {"mu[1]": (0.75, 0.5), "gap": (0.75, 0.75**0.5), "y_new": (0.75, 1.25**0.5)}
    for name, moments in (exact | {"L[2,1]": (0, 0.2**0.5)}).items():
        assert_near(found.loc[name], *moments)
    assert abs(found.estimate["is_above"] - chance) < 5 * (chance * (1 - chance) / found.ess_bulk["is_above"]) ** 0.5
    assert list(found.estimate[["L[1,1]", "M[1,2]", "M[2,1]"]]) == [1, 2, 3]

    scratch.write("d.csv", "Group;Y\nb;0\nB;1,0\nb;2\nc;3\n")
    assert "1 = b, 2 = c" in scratch.run(f"{FIT} --data d.csv --set J=2 --threads 1").stderr
    pd.testing.assert_frame_equal(results(scratch), found)
    scratch(f"{FIT} --data d.json --keep gap,mu")
    assert set(results(scratch).index) == {"gap", "mu[1]", "mu[2]"} == set(scratch.table("fit/draws").columns[3:6])
    scratch.edit("prior.stan", "0, 1", "0, 2")
    scratch.refuses("simnuts fit stan m.stan --out fit --data d.json --keep gap,mu", "holds different results")


@pytest.mark.parametrize(
    "file, old, new, causes",
    [
        ("m.stan", "mu[group]", "nu[group]", ["'m.stan', line 16", "16:    y ~", "not in scope"]),
        ("prior.stan", "mu ~", "\nmu ~ ~", ["'prior.stan', line 2"]),
        ("m.stan", "prior.stan", "none.stan", ["m.stan, line 15", "none.stan"]),
        ("prior.stan", "mu ~", "#include prior.stan\n", ["includes itself"]),
        ("d.json", '"y"', '"Y"', ["d.json", "m.stan, line 5", "variable name=y", "did you mean `Y`"]),
        ("d.json", '"N": 4', '"N": 5', ["m.stan, line 4", "mismatch in dimension"]),
        ("d.json", "1, 2]", "1, 3]", ["m.stan, line 4", "must be less than or equal"]),
        ("d.json", "1, 2]", "1, 1.5]", ["m.stan, line 4", "value 4 is 1.5"]),
        ("d.json", "3.0", "null", ["m.stan, line 5", "null as value 4"]),
        ("d.json", "3.0", "NaN", ["m.stan, line 16", "Random variable[4] is nan", "missing values in `y`"]),
        ("d.json", "}", "", ["d.json", "not JSON"]),
        ("prior.stan", "mu ~", 'reject("never ", 1);\nmu ~', ["rejected", "prior.stan, line 1: never 1"]),
        ("m.stan", "  L ~", "  target += log(0);\n  L ~", ["m.stan, line 17", "-inf"]),
        ("m.stan", "real gap", "real<lower=99> gap", ["m.stan, line 12", "gap is"]),
    ],
)
def test_a_mistake_is_shown_with_its_file_and_line(scratch, means, file, old, new, causes):
    scratch.edit(file, old, new)
    scratch.refuses(f"{FIT} --data d.json", *causes)
    assert not (scratch.folder / "fit").exists()


def test_what_would_be_misread_is_refused(scratch, means):
    scratch.write("d.csv", "group,y\n1,0\n2,\n")
    scratch.refuses(f"{FIT} --data d.csv --set J=2", "row 3, column `y`")
    scratch.write("d.csv", "group,y\n1,a\n2,b\n")
    scratch.refuses(f"{FIT} --data d.csv --set J=2", "`y` holds labels")
    for option, cause in [("--set K=2", "no use for `K`"), ("--set J=3", "already"), ("--keep gaps", "`gap`")]:
        scratch.refuses(f"{FIT} --data d.json {option}", cause)
    scratch.write(
        "m.stan", "data { int N; array[2] int y; } parameters { real m; } model { y ~ binomial_logit(N, m); }"
    )
    scratch.write("d.csv", "n,y\n50,1\n50,2\n")
    scratch.refuses(f"{FIT} --data d.csv", "variable name=N")
    pd.DataFrame({"y": pd.Categorical([False, True])}).to_parquet(scratch.folder / "d.parquet")
    scratch(f"{FIT} --data d.parquet --set N=3")
    assert_near(results(scratch).loc["m"], -25 / 12, (np.pi**2 / 3 - 205 / 144) ** 0.5)
    scratch.write("m.stan", "data { int K;\nmatrix[K, 3] X; } parameters { real m; } model { m ~ normal(X[1, 2], 1); }")
    scratch.refuses(f"{FIT} --set K=2 --set X=[[1,2],[3,4],[5,6]]", "line 2", "dimension 1 of `X` has size 3")
    scratch.refuses(f"{FIT} --set K=2 --set X=[1,2,3,4,5,6]", "line 2", "2 dimension")
    scratch(f"{FIT} --set K=2 --set X=[[1,20,3],[4,5,6]]")
    assert_near(results(scratch).loc["m"], 20, 1)


def test_initial_values_and_an_error_in_some_draws(scratch):
    program = """parameters { matrix[2, 2] m; real s; }
        model { if (m[1, 2] < 50) reject("too low"); m[1, 2] ~ normal(100, 1); s ~ normal(3, 1);
          m[2] ~ std_normal(); m[1, 1] ~ std_normal(); }"""
    scratch.write("m.stan", program)
    scratch.refuses(FIT, "line 2: too low")
    scratch.write("init.json", '{"m": [0, 99, 0, 0]}')
    scratch.refuses(f"{FIT} --init init.json", "--init", "`m`")
    scratch.write("init.json", '{"m": [[0, 99], [0, 0]]}')
    scratch(f"{FIT} --init init.json")
    assert_near(results(scratch).loc["m[1,2]"], 100, 1)
    scratch.write("m.stan", program + "\ngenerated quantities { int k = poisson_rng(s - 1); }")
    ended = scratch.attempt(f"{FIT} --init init.json")
    assert ended.returncode == 3 and "m.stan, line 4: poisson_rng" in ended.stderr
    scratch(f"{FIT} --init init.json --keep s")


def test_a_spike_beside_a_funnel_does_not_swallow_the_other_chains(scratch):
    scratch.write(
        "m.stan",
        """parameters { vector[40] x; real v; vector[20] u; }
        model { target += log_mix(0.01, normal_lpdf(x | 1, 0.001), std_normal_lpdf(x));
          v ~ std_normal(); u ~ normal(0, exp(v)); }""",
    )
    scratch.write("init.json", json.dumps([{"x": [x] * 40} for x in (0, 1.0001, 0.1, -0.1)]))
    ended = scratch.attempt(f"{FIT} --init init.json --ess 400 --keep x")
    assert ended.returncode == 3 or results(scratch).std_error.min() > 0.8


def test_a_library_serves_without_stanli(scratch, means):
    bare = "SIMNUTS_PYTHON=false simnuts fit stan --out fit"
    scratch.refuses(f"{bare} m.stan", 'pip install "simnuts[stan]"')
    scratch('cc -shared -fPIC -o m_model.so "$REPO/tests/programs/bridge.c"')
    scratch.refuses(f"{bare} m_model.so", "variable name=shift")
    scratch(f"{bare} m_model.so --set shift=7 --threads 2")
    assert_near(results(scratch).loc["x"], 7, 1)


def test_a_calibration_passes_and_catches_a_planted_error(scratch, line):
    scratch(RUN)
    assert set(scratch.estimates("out").status) == {"ok"}
    assert scratch.measure("out", "line.stan", "rank_uniformity").value.min() > 0.01 / 3
    scratch.edit("line.stan", "model {", "model { // The priors.")
    scratch(RUN)
    scratch.edit("line.stan", "x, sigma)", "x, square(sigma))")
    scratch.refuses(RUN, "the program `line.stan` has changed")
    scratch(f"{RUN} --redo line.stan")
    assert scratch.measure("out", "line.stan", "rank_uniformity").value.min() < 1e-6
    assert "rank" in (scratch.folder / "out/report.html").read_text().lower()


def test_an_error_costs_one_fit_and_a_mistake_stops_the_study(scratch, line):
    scratch.edit("line.stan", "parameters {", 'transformed data { if (x[1] > 1) reject("odd"); }\nparameters {')
    scratch.edit("line.stan", "model {", 'model { print("noise"); if (x[2] > 1) reject("never");')
    scratch.edit("line.toml", '"line.stan"', '{method = "line.stan", timeout = 60}')
    said = scratch.run(f"{RUN} --replicates 60")
    fits = scratch.estimates("out").drop_duplicates("replicate")
    assert "noise" not in said.stdout + said.stderr and (fits.status == "ok").sum() > 30
    assert {message.split("line.stan, ")[-1] for message in fits.message[fits.status == "failed"]} == {
        "line 7: odd",
        "line 13: never",
    }
    scratch.edit("line.toml", "timeout = 60", "prior = 1")
    scratch.refuses("simnuts run line.toml --out other", "no use for `prior`")
    scratch.edit("line.toml", "prior = 1", "prior_sd = 1")
    scratch.edit("line.py", '"x": x', '"z": x')
    scratch.refuses("simnuts run line.toml --out other", "line.stan, line 3", "variable name=x")


@pytest.mark.usefixtures("r")
def test_r_and_python_give_arrays_and_factors_alike(scratch, r_library):
    scratch.write(
        "m.stan",
        """data { int N; matrix[N, 3] X; array[2, 3, 2] real A; array[N] int g; vector[1] one; real k; }
        parameters { real m; } model { m ~ std_normal(); }
        generated quantities { vector[5] seen = [X[1, 2], A[1, 3, 2], g[1], one[1], k]'; }""",
    )
    made_in_r = "list(X = matrix(1:6, 2), A = array(1:12, c(2, 3, 2)), g = factor(c('b', 'a')), one = 0.1)"
    made_in_python = (
        "dict(X=np.arange(1, 7).reshape(3, 2).T, A=np.arange(1, 13).reshape(2, 3, 2).T, "
        "g=pd.Categorical(['b', 'a']), one=[0.1])"
    )
    scratch.write("a.R", f"data <- {made_in_r}\ngenerate <- function() list(data = data, truth = list(seen = 1:5))")
    scratch.write(
        "a.py",
        f"import numpy as np, pandas as pd\ndata = {made_in_python}\n"
        "def generate(): return data, {'seen': [1, 2, 3, 4, 5]}\n",
    )
    for language in ["R", "py"]:
        config = f"generator = 'a.{language}:generate'\nreplicates = 1\nmethods = ['m.stan']\nsettings.k = 9"
        scratch.write("study.toml", config)
        scratch(f"simnuts run study.toml --out {language}")
    scratch.write("b.R", "source('a.R'); simnuts::fit_stan('m.stan', c(data, N = 2), set = list(k = 9), out = 'b')")
    scratch.write("b.py", "import simnuts, a; simnuts.fit_stan('m.stan', a.data | {'N': 2}, set={'k': 9}, out='c')")
    scratch(f"R_LIBS={r_library} Rscript b.R && {sys.executable} b.py")
    for folder in ["R", "py", "b", "c"]:
        assert list(scratch.estimates(folder).query("parameter != 'm'").estimate) == [3, 11, 2, 0.1, 9], folder


def schools_reference(y, s):
    """By quadrature over tau, given which all is normal."""
    tau = np.linspace(0, 40, 8001)[1:, None] - 0.0025
    variance = s**2 + tau**2
    precision = 1 / 25 + (1 / variance).sum(1)
    mu = (y / variance).sum(1) / precision
    log_weight = (
        precision * mu**2 - (y**2 / variance + np.log(variance)).sum(1) - np.log(precision) - tau[:, 0] ** 2 / 25
    )
    weight = np.exp((log_weight - log_weight.max()) / 2)
    pooling = (s**2 / variance)[:, 0]
    given_tau = {
        "mu": (mu, 1 / precision),
        "tau": (tau[:, 0], 0),
        "theta[1]": (pooling * mu + (1 - pooling) * y[0], pooling**2 / precision + (1 - pooling) * s[0] ** 2),
    }
    for name, (mean, spread) in given_tau.items():
        centre = np.average(mean, weights=weight)
        yield name, centre, np.average((mean - centre) ** 2 + spread, weights=weight) ** 0.5, 0, 0


def test_a_benchmark_of_centred_hierarchies_ranks_samplers_and_takes_outside_draws(scratch):
    (scratch.folder / "stan").mkdir()
    rng = np.random.default_rng(1)
    for groups in [3, 12, 800]:
        s = rng.uniform(5, 15, groups)
        y = rng.normal(2, np.hypot(1, s))
        scratch.write(f"stan/j{groups}.stan", SCHOOLS)
        scratch.write(f"stan/j{groups}.data.json", json.dumps({"J": groups, "y": list(y), "s": list(s)}))
        reference = pd.DataFrame(schools_reference(y, s), columns=["parameter", "mean", "sd", "mcse_mean", "mcse_sd"])
        reference.to_csv(scratch.folder / f"stan/j{groups}.reference.csv", index=False)
    scratch.write("bench.toml", "stan = 'stan'\nsamplers = ['auto']\nrepeats = 2\ness = 1000\n")
    scratch("simnuts bench bench.toml --out bench")
    runs = scratch.table("bench/bench")
    assert len(runs) == 6 and set(runs.status) == {"ok"} and runs.max_abs_z.max() < 4.5, runs

    scratch("simnuts fit stan stan/j3.stan --data stan/j3.data.json --out fit")
    draws = scratch.table("fit/draws").rename(columns=lambda name: name.replace("[", ".").rstrip("]"))
    for chain, rows in draws.assign(mu=draws.mu + 3).groupby(".chain"):
        scratch.write(f"{chain}.csv", "# model = j3\n" + rows.iloc[:, 3:].to_csv(index=False) + "# Elapsed Time\n")
    outside = "[[outside]]\ntarget = 'j3'\nseconds = 1e-6\nsampler = '{}'\ndraws = {}\n"
    with (scratch.folder / "bench.toml").open("a") as config:
        config.write(
            outside.format("right", ["fit/draws.parquet"]) + outside.format("off", ["1.csv", "2.csv", "3.csv"])
        )
    ranking = scratch("simnuts bench bench.toml --out bench").partition("Ranking")[2].strip().splitlines()[-3:]
    assert [line.split()[:4] + line.split()[-1:] for line in ranking] == [
        ["auto", "3", "of", "3", "0"],
        ["right", "1", "of", "1", "0"],
        ["off", "0", "of", "1", "1"],
    ]
    both = scratch.table("bench/bench")
    pd.testing.assert_frame_equal(both[:6], runs)
    assert both.ess_per_second[6] == pytest.approx(results(scratch)[["ess_bulk", "ess_tail"]].min().min() * 1e6)


def test_estimates_are_added_where_only_a_program_takes_a_setting(scratch):
    scratch('cp "$REPO"/examples/line.* .')
    scratch.edit("line.py", "prior_sd: float, ", "")
    scratch.edit("line.py", "prior_sd", "2")
    scratch("simnuts run line.toml --replicates 2 --out out")
    scratch.write("more.csv", "scenario,replicate,method,parameter,estimate\n1,1,other,beta,0.1\n1,2,other,beta,0.2\n")
    scratch("simnuts summarize out --add more.csv")
    assert list(scratch.estimates("out").query("method == 'other' and parameter == 'beta'").estimate) == [0.1, 0.2]


def test_the_page_on_stan(scratch):
    page = (ROOT / "docs/stan.md").read_text()
    assert all((ROOT / f"examples/line.{end}").read_text() in page for end in ["stan", "py", "toml"])
    commands = "".join(block.partition("```")[0] for block in page.split("```sh\n")[2:])
    printed = scratch(f'set -e\ncp -r "$REPO/examples" .\n{commands}')
    assert ["line.stan", "pass"] in [line.split()[1:3] for line in printed.splitlines()]


def test_posteriordb_s_minor_modes_mislead_no_seed(scratch):
    folder = Path(os.environ.get("SIMNUTS_REFERENCE", "none"), "stan/plain")
    if not folder.exists():
        pytest.skip("SIMNUTS_REFERENCE has no Stan programs")
    config = f"stan = '{folder}'\ntargets = ['lotka_volterra', 'arma11']\nsamplers = ['auto']\nrepeats = 20\ness = 400"
    scratch.write("bench.toml", config)
    scratch("simnuts bench bench.toml --out bench")
    runs = scratch.table("bench/bench")
    assert set(runs.status) == {"ok"} and runs.max_abs_z.max() < 5, runs
