"""The Python package, as it is installed."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
import simnuts
from conftest import ROOT


def test_functions_from_a_prompt_give_what_their_file_does_and_resume(scratch):
    scratch('cp "$REPO"/tests/functions/study.py .')
    scratch.write("study.toml", "generator = 'study.py:generate'\nmethods = ['study.py:first']\ngrid.n = [5, 9]")
    call = "simnuts.run_study(generate, {'first': first}, grid={'n': np.array([5, 9])}, replicates=%d, out='prompt')"
    prompt = f'(cat study.py; echo "import simnuts; print({call})") | {sys.executable} -'
    assert "Performance of converged fits" in scratch(prompt % 20)
    assert "Computed 20 fits" in scratch.run(prompt % 30).stderr
    study = simnuts.run_study(scratch.folder / "study.toml", replicates=30, out=scratch.folder / "file", quiet=True)
    simnuts.run_study(scratch.folder / "study.toml", replicates=40, out=scratch.folder / "file", quiet=True)
    pd.testing.assert_frame_equal(study.estimates.drop(columns="seconds"), scratch.estimates("prompt"))
    assert len(simnuts.read_results(scratch.folder / "file").estimates) == 80
    assert "bit for bit" in scratch.run("simnuts replay prompt --scenario 2 --replicate 3 --out one").stderr
    scratch.edit("study.py", "own_rng.normal(size=n)", "own_rng.normal(0, 2, size=n)")
    assert "InputError" in (said := scratch.attempt(prompt % 30).stderr) and "through `noise`" in said


def test_closures_options_and_a_design_of_rows():
    def shifted(by):
        return lambda data, scale: {"mean": scale * data.mean() + by}

    def generate(label, sizes):
        return np.full(sizes[1], len(label)), {"mean": 0}

    design = pd.DataFrame({"label": ['a "b"\\', "é😀"], "sizes": [[1, 2], [3, 4]]})
    with pytest.warns(simnuts.SimnutsWarning, match="the same data"):
        study = simnuts.run_study(generate, {"m": {"method": shifted(100), "scale": 2}}, grid=design, replicates=2)
    assert list(study.estimates.estimate) == [112, 112, 104, 104] and study.report.exists()
    with pytest.raises(simnuts.InputError, match="did you mean `label`"):
        simnuts.run_study(generate, {"m": shifted(0)}, settings={"labl": "a"})


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_it_shows_progress_and_stops_with_its_caller(scratch, ending):
    scratch.write(
        "long.py",
        """
        import simnuts, time
        def slow(data): return time.sleep(0.01) or data
        simnuts.run_study(lambda rng: (rng.random(), {"u": 0.5}), slow, replicates=10**6, out="out")
        """,
    )
    child = scratch.start(f"exec {sys.executable} long.py", stderr=subprocess.PIPE)
    assert "/1000000" in child.stderr.read(150)
    os.kill(child.pid, ending)
    assert ("KeyboardInterrupt" in child.stderr.read()) == (ending == signal.SIGINT) and child.wait() != 0
    time.sleep(0.5)
    status = scratch("simnuts status out")
    time.sleep(1.2)
    assert " slow       0 " not in status and scratch("simnuts status out") == status


def test_a_fit_keeps_categories_and_goes_into_arviz():
    import arviz

    rng = np.random.default_rng(1)
    data = pd.DataFrame({"dose": pd.Categorical(np.resize([20, 5, 10], 90), [20, 5, 10]), "x": rng.normal(size=90)})
    data = data.assign(y=data.x + (data.dose == 5) + rng.normal(size=90), notes=[1, "a", None] * 30)
    data.loc[3, "y"] = np.nan
    fit = simnuts.fit_regression("y ~ dose * x", data, prior={"coefficients": "normal(0, 50)"}, ess=1000)
    estimates = fit.estimates.set_index("parameter")
    assert fit.converged and {"dose[5]", "dose[10]:x"} < set(estimates.index)
    found = arviz.summary(fit.to_arviz(), round_to="none").loc[estimates.index]
    assert np.allclose(found["mean"], estimates.estimate) and np.allclose(found.ess_bulk, estimates.ess_bulk, rtol=0.01)
    with pytest.raises(simnuts.InputError, match="the data: there is no column `doze`; did you mean `dose`"):
        simnuts.fit_regression("y ~ doze", data)
    with pytest.raises(simnuts.InputError, match="--colour"):
        simnuts.fit_regression("y ~ x", data, colour="red")


def test_a_data_frame_gives_the_fit_that_its_file_does(tmp_path):
    path = ROOT / "tests/data/cohort.csv"
    frame = pd.read_csv(path)
    fits = [simnuts.fit_feno(data, ["age", "sex"], methods=["ts-hma"], quiet=True) for data in (path, frame)]
    assert np.allclose(*(fit.estimates.estimate for fit in fits)) and "participants" in fits[0].tables
    assert simnuts.read_results(fits[0].path).estimates.equals(fits[0].estimates)


def test_a_formula_takes_along_what_it_names_and_settings_keep_their_types(scratch):
    scratch.write(
        "script.py",
        """
        import functools, numpy as np, pandas as pd, simnuts, statsmodels.formula.api as smf
        @functools.cache
        def power(k): return k if k < 3 else power(k - 1)
        def square(x): return x ** power(5)
        def generate(beta, sd, rng):
            assert (2 * beta).shape == (2,) and type(sd) is float
            return pd.DataFrame({"x": range(1, 10), "y": rng.normal(size=9)}), {"square(np.log(x))": 0}
        ols = lambda data: smf.ols("y ~ square(np.log(x))", data).fit()
        study = simnuts.run_study(generate, {"ols": ols}, settings={"beta": np.ones(2)}, grid={"sd": np.ones(1)},
                                  replicates=1)
        print(*study.estimates.status)
        """,
    )
    assert scratch(f"{sys.executable} script.py") == "ok\n"
