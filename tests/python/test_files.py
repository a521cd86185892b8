"""Other programs' files go in, and ours open in other programs with no options."""

import shutil
import subprocess

import duckdb
import pandas as pd
import polars as pl
import pytest
from conftest import ROOT


def test_pandas_polars_and_duckdb_agree(shell):
    shell('simnuts run "$REPO/sim-configs/feno-design.toml" --scenarios 3,15 --replicates 3 --out readers')
    shell("simnuts replay readers --scenario 3 --replicate 1 --out readers/one")
    files = list((shell.folder / "readers").rglob("*.parquet"))
    assert len(files) == 10
    for file in files:
        table = pd.read_parquet(file)
        assert len(table) > 0
        assert list(table.isna().sum()) == list(pl.read_parquet(file).null_count().row(0))
        assert duckdb.sql(f"select * from '{file}'").df().shape == table.shape


def test_workbooks_and_parquet_give_the_result_of_csv(shell):
    data = pd.read_csv(ROOT / "tests/data/cohort.csv")
    data.to_csv(shell.folder / "data.csv", index=False)
    data.astype({"sex": "category"}).to_parquet(shell.folder / "data.parquet", compression="zstd")
    with pd.ExcelWriter(shell.folder / "data.xlsx") as workbook:
        pd.DataFrame({"About": ["Exported from the analyser"]}).to_excel(workbook, sheet_name="Notes")
        data.rename(columns=str.upper).to_excel(workbook, sheet_name="Data", startrow=3, startcol=1, index=False)
        workbook.sheets["Data"]["A1"] = "FeNO at four flows"
    fit = "simnuts fit feno data.{0} --covariates age,sex --methods ts-hma,u-nlme --out from-{0}"
    assert shell(fit.format("csv")) == shell(fit.format("parquet")) == shell(fit.format("xlsx"))


def test_r_reads_the_draws_and_adds_a_method(shell):
    needs = ["Rscript", "-e", "library(arrow); library(posterior)"]
    if not shutil.which("Rscript") or subprocess.run(needs, capture_output=True).returncode:
        pytest.skip("R with arrow and posterior is not installed")
    shell('simnuts fit feno "$REPO/tests/data/balanced.csv" --covariates x --out for-r')
    shell("""Rscript -e 'draws <- posterior::as_draws_df(arrow::read_parquet("for-r/draws.parquet"))
        ours <- arrow::read_parquet("for-r/estimates.parquet")
        theirs <- posterior::summarise_draws(posterior::subset_draws(draws, ours$parameter))
        for (name in c("rhat", "ess_bulk", "ess_tail"))
            stopifnot(all.equal(ours[[name]], as.numeric(theirs[[name]]), tolerance = 1e-6))'""")
    shell("""config="$REPO/sim-configs/quick.toml" && simnuts run "$config" --replicates 5 --out with-r &&
        simnuts simulate "$config" --scenario 1-3 --replicate 1-5 --out data.parquet --overwrite &&
        Rscript "$REPO/examples/outside_method.R" && simnuts summarize with-r --add from-r.parquet""")
    estimates = pd.read_parquet(shell.folder / "with-r/estimates.parquet").query("method == 'slow-flow'")
    assert list(estimates.truth) == [0] * 5 + [0.2] * 5 + [0.4] * 5


def test_factors_from_pandas_and_polars_keep_an_order_that_someone_chose(shell):
    arms, y = ["low", "high", "placebo"] * 10, [k * k % 7 for k in range(30)]
    order = ["placebo", "unused", "low", "high"]
    fit = "simnuts fit regression factor.parquet --formula 'y ~ arm' --out factor --overwrite 2>&1"
    file = shell.folder / "factor.parquet"
    pd.DataFrame({"y": y, "arm": pd.Categorical(arms, order)}).to_parquet(file, row_group_size=7)
    assert "reference level is `placebo`, beside `low`, `high`" in shell(fit)
    pl.DataFrame({"y": y, "arm": pl.Series(arms, dtype=pl.Enum(order))}).write_parquet(file)
    assert "reference level is `placebo`, beside `low`, `high`" in shell(fit)
    pl.DataFrame({"y": y, "arm": pl.Series(arms, dtype=pl.Categorical)}).write_parquet(file)
    assert "reference level is `high`, beside `low`, `placebo`" in shell(fit)
    pd.DataFrame({"y": y, "arm": pd.Categorical([10, 2, 1] * 10)}).to_parquet(file)
    assert "reference level is `1`, beside `2`, `10`" in shell(fit)
