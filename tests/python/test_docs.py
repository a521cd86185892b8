"""The docs' examples run, and print what the docs show."""

import re
import sys

import pytest
from conftest import ROOT


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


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
