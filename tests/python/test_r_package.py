"""The R package: its own check, and what needs a second process."""

import os
import signal
import subprocess
import time

import pytest
from conftest import R

pytestmark = pytest.mark.usefixtures("r_library")


def test_the_check_is_clean_and_has_run_the_tests(scratch):
    # An empty repository keeps the check off the network.
    scratch("mkdir -p empty/src/contrib && touch empty/src/contrib/PACKAGES")
    scratch.write("profile", f"options(repos = c(CRAN = 'file://{scratch.folder}/empty'))\n")
    said = scratch(f'{R} CMD build "$REPO/r/simnuts" && R_PROFILE_USER=$PWD/profile {R} CMD check --no-manual *.tar.gz')
    assert "Status: OK" in said, said
    assert "as_draws_df" in (scratch.folder / "simnuts.Rcheck/tests/package.Rout").read_text()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_it_shows_progress_and_stops_with_its_caller(scratch, r_library, ending):
    scratch.write(
        "long.R",
        """
        slow <- function(data) { Sys.sleep(0.01); data }
        generate <- function() list(data = runif(1), truth = c(u = 0.5))
        stopped <- function(interrupt) cat("stopped")
        tryCatch(simnuts::run_study(generate, slow, replicates = 1e6, out = "out"), interrupt = stopped)
        """,
    )
    child = scratch.start(f"R_LIBS={r_library} exec Rscript long.R", stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    assert "%" in iter(lambda: child.stderr.read(1), "")
    time.sleep(0.5)
    os.kill(child.pid, ending)
    assert child.stdout.read() == ("stopped" if ending == signal.SIGINT else "")
    child.wait()
    time.sleep(0.5)
    status = scratch("simnuts status out")
    time.sleep(1.2)
    assert " slow       0 " not in status and scratch("simnuts status out") == status
