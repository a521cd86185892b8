"""A study through real Slurm: run this under scripts/slurm-local.sh."""

import os
import re

import pandas as pd
import pytest

WAIT = """timeout 300 sh -c 'while [ -n "$(squeue -h)" ]; do sleep 0.5; done'"""


@pytest.mark.skipif("SLURM_CONF" not in os.environ, reason="no test cluster; see scripts/slurm-local.sh")
def test_a_cancelled_task_leaves_a_gap_that_submitting_again_fills(shell):
    job = '"$REPO/sim-configs/quick.toml" --replicates 8'
    submit = f"simnuts submit {job} --out 'on slurm' --shards 4 -- --time=5"
    array, summary = re.findall(r"\d+", shell(f"{submit} --hold"))
    shell(f"scancel {array}_3 && scontrol release {array}_1,{array}_2,{array}_4,{summary} && {WAIT}")
    assert re.search(r"\n 1 +5-6 ", shell("simnuts status 'on slurm'"))

    shell(f"{submit} && {WAIT} && simnuts run {job} --out direct")
    assert "Everything asked for is done" in shell("simnuts status 'on slurm'")
    tables = [pd.read_parquet(shell.folder / name / "estimates.parquet") for name in ("on slurm", "direct")]
    pd.testing.assert_frame_equal(*(table.drop(columns="seconds") for table in tables), check_exact=True)


@pytest.mark.skipif("SLURM_CONF" not in os.environ, reason="no test cluster; see scripts/slurm-local.sh")
def test_tasks_run_the_functions_as_they_were_submitted(scratch, language):
    scratch(f'cp "$REPO"/tests/functions/study.{language} .')
    file = f"study.{language}"
    scratch.write("study.toml", f"generator = '{file}:generate'\nmethods = ['{file}:first']\nsettings.n = 5")
    submit = "simnuts submit study.toml --out cluster --shards 2 --"
    scratch(f"simnuts run study.toml --out direct && {submit} --test-only && test ! -e cluster")
    jobs = re.findall(r"\d+", scratch(f"{submit} --hold"))
    scratch(f"cp {file} kept && echo 'half an edit (' > {file} && scontrol release {','.join(jobs)}")
    scratch(WAIT)
    pd.testing.assert_frame_equal(scratch.estimates("cluster"), scratch.estimates("direct"), check_exact=True)
    assert "has summarized" in scratch(f"mv kept {file} && {submit} --wait")
