import os
import shutil
import subprocess
import textwrap
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).resolve().parents[2]
R = '"$(Rscript -e "cat(R.home())")/bin/R"'
ENVIRONMENT = {**os.environ, "REPO": str(ROOT), "PATH": f"{ROOT}/target/release:{os.environ['PATH']}"}


class Scratch:
    """Runs commands in a folder, with the release binary on the path."""

    def __init__(self, folder):
        self.folder = folder

    def start(self, command, **options):
        return subprocess.Popen(command, shell=True, cwd=self.folder, env=ENVIRONMENT, text=True, **options)

    def attempt(self, command):
        return subprocess.run(command, shell=True, cwd=self.folder, env=ENVIRONMENT, capture_output=True, text=True)

    def run(self, command):
        ended = self.attempt(command)
        assert ended.returncode == 0, ended.stdout + ended.stderr
        return ended

    def __call__(self, command):
        return self.run(command).stdout

    def refuses(self, command, *causes):
        ended = self.attempt(command)
        assert ended.returncode == 2 and all(cause in ended.stderr for cause in causes), ended.stderr

    def write(self, name, text):
        (self.folder / name).write_text(textwrap.dedent(text).lstrip("\n"))

    def edit(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        (self.folder / name).write_text(text.replace(old, new))

    def table(self, name):
        return pd.read_parquet(self.folder / f"{name}.parquet")

    def estimates(self, folder):
        return self.table(f"{folder}/estimates").drop(columns="seconds")

    def measure(self, folder, method, measure):
        return self.table(f"{folder}/summary").query("method == @method and measure == @measure and subset == 'own'")


@pytest.fixture(scope="session")
def shell(tmp_path_factory):
    return Scratch(tmp_path_factory.mktemp("results"))


@pytest.fixture
def scratch(tmp_path):
    return Scratch(tmp_path)


@pytest.fixture(scope="session")
def r():
    if not shutil.which("Rscript"):
        pytest.skip("R is not installed")


@pytest.fixture(scope="session")
def r_library(r, shell):
    """A folder that the R package is installed in."""
    if shell.attempt("Rscript -e 'library(nanoparquet)'").returncode:
        pytest.skip("R's nanoparquet is not installed")
    shell(f'mkdir library && {R} CMD INSTALL --library=library "$REPO/r/simnuts"')
    return shell.folder / "library"


@pytest.fixture(params=["R", "py"])
def language(request):
    """The extension of a file of functions."""
    if request.param == "R":
        request.getfixturevalue("r")
    return request.param
