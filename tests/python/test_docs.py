"""The docs' examples run, and print what the docs show."""

import os
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT

PAGES = ["../README.md", *sorted(page.name for page in (ROOT / "docs").glob("*.md"))]
# How many blocks of code the tests below run of each page. A new block must be given a test.
COVERED = {
    "../README.md": 3,
    "after-a-fit.md": 1,
    "feno.md": 1,
    "files.md": 2,
    "first-fit.md": 3,
    "functions.md": 4,
    "own-study.md": 4,
    "packages.md": 2,
    "results.md": 1,
    "sample-size.md": 3,
    "samplers.md": 4,
    "simulating.md": 1,
    "stan.md": 6,  # in test_stan.py
    "studies.md": 5,
    "trial.md": 3,
    "tutorial.md": 6,
}


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


@pytest.fixture
def clone(scratch):
    """Runs commands as in a clone of the repository, after some replacements that shorten them."""
    scratch('cp -R "$REPO/examples" "$REPO/sim-configs" "$REPO/docs" . && ln -s "$REPO/tests" "$REPO/scripts" .')

    def run(commands, replacements=None):
        for old, new in (replacements or {}).items():
            assert old in commands
            commands = commands.replace(old, new)
        return scratch(f"set -e\n{commands}")

    return run


def reference(name):
    folder = Path(os.environ.get("SIMNUTS_REFERENCE", "none"), name).resolve()
    if not folder.exists():
        pytest.skip(f"SIMNUTS_REFERENCE has no {name}")
    return folder


def test_every_block_of_code_has_a_test_and_every_link_a_target():
    counts = {page: len(blocks(page, "(?:sh|r|python|toml|stan)")) for page in PAGES}
    assert {page: count for page, count in counts.items() if count} == COVERED
    for page in [ROOT / "CHANGELOG.md", *(ROOT / "docs" / name for name in PAGES)]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / (file or page.name)
            headings = re.findall("^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
            anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
            assert target.exists() and anchor in ["", *anchors], (page, file, anchor)


def test_the_readme(scratch, clone):
    scratch.write("study.py", blocks("../README.md", "python")[0])
    assert scratch(f"{sys.executable} study.py").split() == blocks("../README.md", "text")[0].split()
    # .ci/run itself has passed the tests and installed the packages.
    study, tests = blocks("../README.md", "sh")[0].splitlines()
    assert tests.partition("#")[0].strip() in (ROOT / ".ci/run").read_text()
    clone(study, {"cargo run --release --": "simnuts"})
    assert "Coverage" in (scratch.folder / "results/quick/report.html").read_text()


def test_the_tutorial_on_a_fit(clone):
    def rows(text):
        """The first number of each row of a table, by its label."""
        return {label: float(number) for label, number in re.findall(r"^ (\S+) +(-?[\d.]+) ", text, re.MULTILINE)}

    printed, shown = [clone(block) for block in blocks("first-fit.md", "sh")], blocks("first-fit.md", "text")
    assert printed[0] == shown[0]
    errors = dict(re.findall(r"^ (\S+) +-?[\d.]+ +([\d.]+) ", shown[1], re.MULTILINE))
    for own, expected in zip(map(rows, printed[1:]), map(rows, shown[1:]), strict=True):
        assert list(own) == list(expected) and len(own) >= 9
        # Two means of 2,000 draws differ by 0.032 sds, and the page rounds them.
        assert all(abs(own[name] - expected[name]) < 0.25 * float(errors.get(name, 0.25)) for name in own)


@pytest.mark.parametrize(
    ("page", "replacements"),
    [
        ("feno.md", {}),
        ("results.md", {"--out": "--replicates 1 --out"}),
    ],
)
def test_the_pages_on_feno(scratch, clone, page, replacements):
    clone(blocks(page, "sh")[0], replacements)
    assert len(list(scratch.folder.glob("results/*/report.html"))) == 2


def test_the_page_on_trials(clone):
    regression, curves, _ = blocks("trial.md", "sh")
    assert "odds" not in clone(curves) and "treatment:stratum" in clone(regression)


def test_the_published_trial(clone):
    clone(blocks("trial.md", "sh")[2], {"python": sys.executable, "FOLDER": str(reference("hfno"))})


def test_the_page_on_studies(scratch, clone):
    (first, changes, submit), (config, limit) = blocks("studies.md", "sh"), blocks("studies.md", "toml")
    clone(first, {"--out results": "--replicates 1 --out first"})
    scratch.write("study.toml", config.replace('[[methods]]\nname = "u-hb"\n', limit).replace("= 1000", "= 1"))
    clone(f"simnuts run study.toml --out results\n{changes}")
    assert set(scratch.estimates("results").method) == {"u-hb"}
    # test_slurm.py sends such jobs to a cluster.
    assert "--array=1-20" in clone(submit, {" -- ": " --print -- "})


def test_the_pages_on_other_programs_and_files(scratch, clone, r_library):
    own, fit, outside, imported = blocks("own-study.md", "sh")
    clone(own + fit, {"cargo run --release --example own_study --": '"$REPO/target/release/examples/own_study"'})
    clone(outside, {"1-100": "1-3", "--out results/quick": "--replicates 3 --out results/quick"})
    assert "slow-flow" in set(scratch.estimates("results/quick").method)
    scratch.write("estimates.csv", blocks("own-study.md", "text")[0])
    assert "mean_iterations" in clone(imported)

    scratch.write("open.py", blocks("files.md", "python")[0])
    scratch.write("open.R", blocks("files.md", "r")[0])
    clone(f"cp results/quick/*.parquet results && cp -R results/fit fit && {sys.executable} open.py && Rscript open.R")


def test_the_page_on_samplers(scratch, clone):
    bench, _, calibration = blocks("samplers.md", "sh")
    scratch.write("short.toml", "repeats = 1\ness = 400\ntargets = ['heavy_tail']")
    assert "auto" in clone(bench, {"simnuts bench": "simnuts bench short.toml"})
    assert "too few" in clone(calibration, {"--out": "--replicates 2 --out"})
    scratch("mkdir programs && echo {} > programs/schools.data.json")
    scratch.write("programs/schools.stan", "parameters { real theta; } model { theta ~ normal(0, 1); }")
    for chain in range(1, 5):
        draws = pd.DataFrame({"theta": np.random.default_rng(chain).normal(size=300)})
        draws.to_csv(scratch.folder / f"chain{chain}.csv", index=False)
    scratch.write("outside.toml", f"stan = 'programs'\nsamplers = ['auto']\n{blocks('samplers.md', 'toml')[0]}")
    assert "cmdstan" in scratch("simnuts bench outside.toml --out outside")


def test_the_benchmark_of_posteriordb(clone):
    shorter = f'repeats = 1\\nsamplers = ["auto"]\\nposteriordb = "{reference("posteriordb")}"'
    assert "garch" in clone(blocks("samplers.md", "sh")[1], {'repeats = 3\\nposteriordb = "posteriordb"': shorter})


def test_the_tutorial(scratch, r_library):
    *functions, prompt = blocks("tutorial.md", "r")
    assert all(block in (ROOT / "examples/missing_data.R").read_text() for block in functions)
    assert blocks("tutorial.md", "toml") == [(ROOT / "examples/missing_data.toml").read_text()]
    (first, further), shown = blocks("tutorial.md", "sh"), blocks("tutorial.md", "text")
    scratch('cp -r "$REPO/examples" .')
    assert scratch(first).strip() == shown[0].strip()
    assert "bit for bit" in scratch.run(f"set -e\n{further}").stderr
    scratch.write("prompt.R", prompt)
    # The built-in method's draws depend on the instruction set.
    own, expected = (
        [line.split() for line in text.splitlines() if "bayes" not in line]
        for text in (scratch(f"R_LIBS={r_library} Rscript prompt.R"), shown[1])
    )
    assert own == expected


@pytest.mark.usefixtures("r")
def test_the_page_on_functions(scratch):
    scratch(f"set -e\n{blocks('functions.md', 'sh')[0]}")
    for name, language in [("study.toml", "toml"), ("study.R", "r"), ("study.py", "python")]:
        scratch.write(name, blocks("functions.md", language)[0])
    scratch("simnuts run study.toml --out mixed --replicates 20")
    assert list(scratch.estimates("mixed").status) == ["ok"] * 80


def test_the_page_on_packages(scratch, r_library):
    scratch.write("page.py", blocks("packages.md", "python")[0])
    scratch.write("page.R", blocks("packages.md", "r")[0])
    assert "posterior" in scratch(f"{sys.executable} page.py")
    assert "supp[VC]" in scratch(f"R_LIBS={r_library} Rscript page.R")


@pytest.mark.parametrize("page", ["after-a-fit.md", "simulating.md"])
def test_the_pages_on_regression(scratch, page):
    if page == "simulating.md":
        scratch.write("study.toml", blocks(page, "toml")[0])
        scratch("simnuts run study.toml --out results --replicates 2")
        assert set(scratch.estimates("results").status) == {"ok"}
    else:
        assert "elpd_diff" in scratch(f"set -e\n{blocks(page, 'sh')[0]}")


def test_the_page_on_sample_size(scratch):
    (clinics, feno), shown = blocks("sample-size.md", "sh"), blocks("sample-size.md", "text")
    scratch.write("clinics.toml", blocks("sample-size.md", "toml")[0])
    scratch(f'ln -s "$REPO/tests" . && set -e\n{clinics}{feno.strip()} --precision 0.5')
    for folder, text in zip(["size", "feno-size"], shown, strict=True):
        found, value = scratch.table(f"{folder}/solution").iloc[0], float(text.splitlines()[2].split()[6])
        assert abs(found.value - value) < found.high - found.low
