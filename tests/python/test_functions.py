"""Studies of functions in R and in Python, through the command line."""

import os
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

RUN = "simnuts run study.toml --out"


@pytest.fixture
def study(scratch, language):
    """Writes a config of the functions in tests/functions. A method is a name, or its options with F for the file."""
    scratch(f'cp "$REPO"/tests/functions/study.{language} .')

    def write(*methods, generator="F:generate", rest="settings.n = 12", replicates=40):
        listed = ", ".join(f"'F:{method}'" if method.isidentifier() else f"{{{method}}}" for method in methods)
        config = f"generator = '{generator}'\nreplicates = {replicates}\nmethods = [{listed}]\n{rest}\n"
        scratch.write("study.toml", config.replace("F:", f"study.{language}:"))

    return write


def assert_same(one, other):
    pd.testing.assert_frame_equal(one.reset_index(drop=True), other.reset_index(drop=True), check_exact=True)


def processes_in(folder):
    found = []
    for link in Path("/proc").glob("[0-9]*/cwd"):
        try:
            found += [(link.parent / "cmdline").read_text()] if link.readlink() == folder else []
        except OSError:
            continue
    return found


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_model_and_a_table_give_what_an_independent_fit_of_the_same_data_does(scratch, study):
    study("ols", "name = 'shifted', method = 'F:first', shift = 2", "threads", rest="level = 0.9\ngrid.n = [6, 30]")
    scratch(f"OPENBLAS_NUM_THREADS=8 {RUN} out")
    scratch("simnuts simulate study.toml --scenario 1-2 --replicate 1-40 --out data.parquet")
    rows = scratch.estimates("out").set_index(["method", "scenario", "replicate"])
    assert set(rows.parameter) == {"x"} and set(rows.loc["threads"].estimate) == {1}
    for key, data in scratch.table("data").groupby(["scenario", "replicate"]):
        line, ols, first = stats.linregress(data.x, data.y), rows.loc[("ols", *key)], rows.loc[("shifted", *key)]
        expected = [line.slope, line.stderr, line.pvalue, line.slope + line.stderr * stats.t.ppf(0.95, len(data) - 2)]
        assert list(ols[["estimate", "std_error", "p_value", "conf_high"]]) == pytest.approx(expected, rel=1e-8)
        assert first.conf_low == pytest.approx(data.x.iloc[0] + 2 - stats.t.ppf(0.95, 4))
    assert list(scratch.measure("out", "shifted", "mean_size").value) == [6, 30]


def test_threads_shards_batches_kills_and_other_methods_change_nothing(scratch, study):
    study("first", "name = 'second', method = 'F:first'", rest="grid.n = [5, 6]", replicates=1500)
    scratch(f"{RUN} whole && {RUN} single --threads 1 --set first.timeout=60 --set second.timeout=60")
    scratch(f"{RUN} parts --shard 2/2 --methods second && {RUN} parts --shard 1/2 && {RUN} parts")
    for pause in (0.3, 0.9, 1.5):
        child = scratch.start(f"exec {RUN} killed --threads 1 --set first.timeout=60", stdout=subprocess.DEVNULL)
        time.sleep(pause)
        child.kill()
        child.wait()
    scratch(f"{RUN} killed")
    whole = scratch.estimates("whole")
    for folder in ("single", "parts", "killed"):
        assert_same(scratch.estimates(folder), whole)
    assert whole.estimate.nunique() == 3000 and whole.chance.nunique() == 6000


def test_each_kind_of_trouble_costs_one_fit(scratch, study):
    failing = ["error", "quit", "crash", "killed", "memory", "nothing", "garbage"]
    methods = [f"name = '{how}', method = 'F:awkward', how = '{how}'" for how in [*failing, "warning", "harmless"]]
    study(*methods, "first", rest="seed = 2\nsettings.n = 12", replicates=12)
    ended = scratch.run(f"{RUN} out")
    study(
        "name = 'endless', method = 'F:awkward', how = 'endless', timeout = 0.3",
        "first",
        rest="seed = 2\nsettings.n = 12",
        replicates=12,
    )
    scratch(f"{RUN} out")
    rows = scratch.estimates("out").query("parameter == 'x'").set_index(["method", "replicate"])
    is_high = rows.loc["first"].estimate > 1
    assert 0 < is_high.sum() < 12 and "noise" not in ended.stdout + ended.stderr
    for how in [*failing, "endless"]:
        assert list(rows.loc[how].status) == list(np.where(is_high, "failed", "ok")), how
        assert rows.loc[how].estimate[~is_high].equals(rows.loc["first"].estimate[~is_high])
    assert rows.loc["endless"].message[is_high].str.contains("timeout").all()
    assert set(rows.loc[["warning", "harmless"]].status) == {"ok"}
    assert list(rows.loc["warning"].warnings.str.contains("odd value", na=False)) == list(is_high)
    assert scratch.measure("out", "warning", "warnings").value.item() == is_high.mean()
    assert "odd value #" in ended.stdout and "odd value #" in (scratch.folder / "out/report.html").read_text()
    assert not processes_in(scratch.folder)


def test_a_generator_that_fails_counts_against_no_method(scratch, study):
    study("first", rest="settings = {n = 5, failing = true}", replicates=30)
    scratch(f"{RUN} out && {RUN} single --set first.timeout=60")
    rows = scratch.estimates("out")
    assert_same(rows, scratch.estimates("single"))
    assert rows.estimate.abs().max() < 1.5 and rows.query("status == 'no_data'").message.nunique() == 2
    assert scratch.measure("out", "first", "convergence").value.item() == 1
    failed = rows[rows.message.str.contains("no data today", na=False)].replicate.iloc[0]
    ended = scratch.attempt(f"simnuts replay out --scenario 1 --replicate {failed} --out one")
    assert "no data today" in ended.stderr and "Traceback" in ended.stderr


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_no_worker_nor_its_child_outlives_the_run(scratch, study, ending):
    study("name = 'child', method = 'F:awkward', how = 'child'")
    child = scratch.start(f"exec {RUN} out", stderr=subprocess.DEVNULL)
    wait_until(lambda: any("987" in command for command in processes_in(scratch.folder)))
    os.kill(child.pid, ending)
    assert child.wait() != 0
    wait_until(lambda: not processes_in(scratch.folder))


def test_replay_shows_the_traceback_and_saves_the_data(scratch, study, language):
    study("name = 'error', method = 'F:awkward', how = 'error'", "first")
    scratch(f"{RUN} out && mkdir elsewhere && mv out elsewhere && rm study.{language}")
    rows = scratch.estimates("elsewhere/out").query("method == 'first' and estimate > 1")
    replay = f"simnuts replay out --scenario 1 --replicate {rows.replicate.iloc[0]} --out one"
    said = scratch.run(f"cd elsewhere && {replay}").stderr
    for part in ("more noise", "it went wrong", "deeper", f"study.{language}", "first matches the stored result"):
        assert part in said
    assert scratch.table("elsewhere/one/data").x[0] == rows.estimate.iloc[0]
    assert (scratch.folder / "elsewhere/one" / {"R": "data.rds", "py": "data.pickle"}[language]).exists()


def test_mistakes_are_explained_before_anything_is_written(scratch, study, language):
    for methods, options, causes in [
        (["misspelt"], {}, ["`X1`", "`x`, `sigma`", "rename"]),
        (["text"], {}, ["returned text", "`estimate`"]),
        (["olls"], {}, ["no function `olls`", "`ols`"]),
        (["awkward"], {}, ["asks for `how`"]),
        (["method = 'F:first', shfit = 1"], {}, ["did you mean `shift`"]),
        (["first"], {"rest": "settings = {n = 5, faling = true}"}, ["did you mean `failing`"]),
        (["first"], {"generator": "F:noise"}, ["it must return"]),
        (["first"], {"generator": "F:seeded"}, ["sets its own seed"]),
        (["name = 'regression', formula = 'y ~ z'"], {}, ["no column `z`"]),
    ]:
        study(*methods, **options)
        scratch.refuses(f"{RUN} out", *causes)
    scratch.refuses(f"SIMNUTS_RSCRIPT=absent SIMNUTS_PYTHON=absent {RUN} out", "cannot run `absent`")
    assert not (scratch.folder / "out").exists()
    study("half_misspelt", "method = 'F:misspelt', rename = {X1 = 'sigma'}")
    assert "`sigam` has no true value" in scratch.run(f"{RUN} out").stderr
    assert set(scratch.estimates("out").query("method == 'misspelt'").parameter) == {"sigma"}
    scratch(f"echo ')' >> study.{language}")
    scratch.refuses(f"{RUN} out", f"study.{language}")


def test_an_edit_that_matters_is_refused_and_no_other_is(scratch, study, language):
    file, error = f"study.{language}", "name = 'error', method = 'F:awkward', how = 'harmless'"
    study("first", error)
    scratch(f"{RUN} out")
    before = scratch.estimates("out")
    scratch.edit(file, "# Functions for", "\n\n# Some functions for")
    scratch.edit(file, '"done"', '"finished"')
    study("first", error, "threads")
    assert "Computed 40 fits" in scratch.run(f"{RUN} out").stderr
    # No stored fit has come this way.
    scratch.edit(file, "it went wrong", "it went badly")
    scratch.refuses(f"{RUN} out", f"`{file}:awkward` has changed, through `deeper`", "--redo error")
    assert "Computed 40 fits" in scratch.run(f"{RUN} out --redo error").stderr
    assert_same(scratch.estimates("out").query("method != 'threads'"), before)
    scratch.refuses(f"{RUN} out --set failing=true", "`failing` is the default there")
    scratch.edit(file, "0.5", "0.6")
    scratch.refuses(f"{RUN} out --methods first", f"`{file}:generate` has changed, through `slope`")
    scratch.refuses(f"{RUN} out --redo first", "--redo first,error,threads")
    scratch(f"{RUN} out --redo first,error,threads")
    assert set(scratch.estimates("out").truth) == {0.6}


HELPERS = {
    "R": (
        'source("helpers.R")\nvia <- function(data, name) c(x = twice(1) + get(name)() + scan("number", quiet = TRUE))',
        "twice <- function(x) if (x > 5) 7 else 2 * x\nnamed <- function() if (FALSE) 8 else 0",
    ),
    "py": (
        "import helpers\ndef via(data, name):\n"
        "    return {'x': helpers.twice(1) + getattr(helpers, name)() + int(open('number').read())}",
        "def twice(x): return 7 if x > 5 else 2 * x\ndef named(x=0): return 8 if x else 0",
    ),
}


def test_helpers_in_other_files_and_files_that_are_read_are_watched(scratch, study, language):
    scratch.write(f"second.{language}", HELPERS[language][0])
    scratch.write(f"helpers.{language}", HELPERS[language][1])
    scratch.write("number", "1")
    study(f"name = 'via', method = 'second.{language}:via'", rest="settings = {n = 3, name = 'named'}")
    scratch(f"{RUN} out")
    assert set(scratch.estimates("out").estimate) == {3}
    for old, helper in [("7", "twice"), ("8", "named")]:
        scratch.edit(f"helpers.{language}", old, "99")
        scratch.refuses(f"{RUN} out", helper)
        scratch.edit(f"helpers.{language}", "99", old)
    scratch.write("number", "2")
    scratch.refuses(f"{RUN} out", "the code behind `via` has changed")


def test_the_rest_of_the_harness_works(scratch, study):
    study("first", "name = 'regression', formula = 'y ~ x', timeout = 60", rest="settings.n = 60")
    assert "80 fits to compute" in scratch(f"{RUN} out --dry-run")
    scratch(f"{RUN} out --until-mcse coverage=0.02 --replicates 2000")
    coverage = scratch.measure("out", "regression", "coverage")
    assert list(coverage.parameter) == ["sigma", "x"] and coverage.n.max() < 2000
    assert (abs(coverage.value - 0.95) < 4 * np.sqrt(0.95 * 0.05 / coverage.n)).all()
    before = scratch.estimates("out")
    scratch(f"rm -r out/pieces && {RUN} out")
    assert_same(scratch.estimates("out"), before)


def test_a_calibration_passes_the_true_posterior_and_fails_a_wide_one(scratch, study):
    wide = "name = 'wide', method = 'F:conjugate', widen = 1.5"
    study("conjugate", wide, generator="F:from_prior", rest="calibration = true\nsettings.n = 3", replicates=1000)
    verdicts = [line.split()[1:3] for line in scratch(f"{RUN} out").splitlines()[2:4]]
    assert verdicts == [["conjugate", "pass"], ["wide", "FAIL"]]


def test_the_templates_run(scratch, language):
    scratch(f"simnuts init --template {'r' if language == 'R' else 'python'} 'my study.toml'")
    scratch("simnuts run 'my study.toml' --replicates 50 --out out")
    rows = scratch.estimates("out").pivot(index=["scenario", "replicate"], columns="method", values="estimate")
    # The posterior's sd is 0.2, and its ESS at least 400.
    assert (rows.adjusted - rows.bayes).abs().max() < 5 * 0.2 / 20 and rows.unadjusted.notna().all()


def run_pair(scratch, extension, code, methods, rest="settings.n = 6"):
    scratch.write(f"a.{extension}", code)
    listed = [f"a.{extension}:{name}" for name in methods.split()]
    scratch.write("study.toml", f"generator = 'a.{extension}:g'\nreplicates = 8\nmethods = {listed}\n{rest}")
    return scratch.run(f"{RUN} out")


@pytest.mark.usefixtures("r")
def test_what_r_would_get_wrong_in_silence(scratch):
    code = """
        g <- function(n) list(data = list(x = rnorm(n), y = rnorm(n), e = new.env()), truth = c(x = 0))
        dots <- function(data, nboot = 1000, ...) c(x = nboot)
        writes <- function(data) c(x = data$e$k <- 1)
        reads <- function(data) c(x = length(ls(data$e)))
        wald <- function(data) coef(summary(lm(y ~ x, data[1:2])))
        usual <- function(data) c(estimate = 0, std_error = 1, conf_low = -1.96, conf_high = 1.96)
        blind <- function(n) c(x = n)
        """
    said = run_pair(scratch, "R", code, "dots writes reads wald usual blind", "level = 0.8\nsettings.n = 6").stderr
    for warning in ("`wald` has a Wald interval", "`usual` seems to give 95%", "`blind` gets no data"):
        assert warning in said
    estimates = scratch.estimates("out").groupby("method").estimate.mean()
    assert (estimates["dots"], estimates["reads"]) == (1000, 0)
    scratch.edit("a.R", "c(x = nboot)", "{\n  c(x = nboot)\n}\nx <- 1\nprint.x <- function(x) 1")
    assert "Computed 0 fits" in scratch.run(f"{RUN} out").stderr


def test_what_python_would_get_wrong_in_silence(scratch):
    code = """
        import numpy as np
        from scipy import stats
        fixed = np.arange(4.0)
        def g(base, n):
            return {"x": fixed, "y": np.full(n, base) + np.random.normal(size=n)}, {"x": type(base) is float}
        def centres(data):
            before = data["x"].mean()
            data["x"] -= before
            return before
        def test(data): return stats.ttest_1samp(data["y"], 0)
        """
    run_pair(scratch, "py", code, "test centres", "settings.n = 3\ngrid.base = [1.0, 1.5]")
    rows = scratch.estimates("out")
    assert set(rows.truth) == {1} and set(rows.query("method == 'centres'").estimate) == {1.5}
    test = rows.query("method == 'test'")
    assert np.allclose(test.conf_high - test.estimate, stats.t.ppf(0.975, 2) * test.std_error)


def test_a_helper_that_is_edited_during_a_run_stops_it(scratch):
    scratch.write("helpers.py", "K = 0\n")
    scratch.write(
        "a.py",
        """
        import os, random, helpers
        STARTED = os.getpid()
        def g(): return random.random(), {"x": 0}
        def m(data):
            if os.path.exists("out") and helpers.K == 0:
                with open("helpers.py", "w") as file: file.write("K = 100")
                os._exit(STARTED % 2)
            return helpers.K
        """,
    )
    scratch.write("study.toml", "generator = 'a.py:g'\nmethods = ['a.py:m']")
    ended = scratch.attempt(f"{RUN} out --threads 1")
    assert ended.returncode == 1 and ": `helpers.K` was edited while the study ran" in ended.stderr


def test_a_p_value_in_percent_fails_its_fit(scratch):
    code = """
        def g(n, rng): return rng.random(n), {"x": 0}
        def percent(data): return {"estimate": 1, "std_error": 1, "p_value": 32}
        """
    run_pair(scratch, "py", code, "percent")
    assert set(scratch.estimates("out").message) == {"a p-value is not between 0 and 1"}


def test_what_lies_behind_a_missing_value_is_no_edit(scratch):
    scratch.write(
        "a.py",
        """
        import os, numpy as np, pandas as pd
        hidden, mask = np.array([1, int(os.environ["HIDDEN"])]), np.array([False, True])
        column, masked = pd.arrays.IntegerArray(hidden, mask), np.ma.array(hidden, mask=mask)
        def generate(rng):
            return {"y": rng.random()}, {"mu": 0}
        def mean(data):
            return {"mu": data["y"] + int(column.sum() + masked.sum())}
        """,
    )
    scratch.write("study.toml", "generator = 'a.py:generate'\nreplicates = 3\nmethods = ['a.py:mean']")
    scratch(f"HIDDEN=1 {RUN} out")
    hashed = (scratch.folder / "out" / "study.json").read_text()
    scratch(f"HIDDEN=2 {RUN} other")
    assert (scratch.folder / "other" / "study.json").read_text() == hashed
