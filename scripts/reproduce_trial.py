#!/usr/bin/env python3
"""Refits every row of the high flow nasal oxygen trial's published.csv, and says whether it matches.

usage: reproduce_trial.py FOLDER, where FOLDER has patients.csv and published.csv
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

SIMNUTS = os.environ.get("SIMNUTS", str(Path(__file__).resolve().parent.parent / "target" / "release" / "simnuts"))
# The authors kept 4,000 draws, which are worth about this many independent ones.
AUTHORS_ESS = 1500


def model(outcome: str, patients: pd.DataFrame) -> list[str]:
    """The family and the priors of the authors' code."""
    if outcome in ("desaturation", "minor_event"):
        family, sd, intercept = ["logistic"], 10, "student_t(3,0,10)"
    elif outcome == "comfort" or outcome.startswith("difficulty"):
        family, sd, intercept = ["ordinal", "--levels=1,2,3,4,5,6"], 10, "normal(0,10)"
    elif outcome == "isas":
        family, sd, intercept = ["student"], 10, "normal(0,10)"
    else:
        family, sd, intercept = ["student"], 25, f"normal({patients[outcome].mean()},25)"
    priors = [f"coefficients=normal(0,{sd})", f"intercept={intercept}"]
    priors += ["sigma=student_t(3,0,10)", "smooth_sd=student_t(3,0,10)"]
    return ["--family", *family, *(f"--prior={prior}" for prior in priors)]


def effect_draws(patients: pd.DataFrame, outcome: str, analysis: str, scale: str, scratch: Path) -> pd.Series:
    """Draws of the effect, on the log scale for an odds ratio."""
    if analysis in ("best_case", "worst_case"):
        is_best = (patients.hfno == 1) == (analysis == "best_case")
        patients = patients.assign(**{outcome: patients[outcome].fillna(is_best.map({True: 6, False: 1}))})
    formula = f"{outcome} ~ hfno + osa + crt"
    formula += " + s(co2_baseline, k=20)" if outcome.startswith("co2") else ""
    formula += " + hfno:osa + hfno:crt" if analysis.startswith("draft") else ""
    patients.to_csv(scratch / "data.csv", index=False)
    command = [SIMNUTS, "-q", "fit", "regression", "data.csv", "--out=fit", "--overwrite", "--ess=20000"]
    command += ["--formula", formula, *model(outcome, patients)]
    subprocess.run(command, cwd=scratch, check=True, stdout=subprocess.DEVNULL)
    draws = pd.read_parquet(scratch / "fit" / "draws.parquet")
    if scale == "back_transformed_difference":
        return np.exp(draws.intercept + draws.hfno) - np.exp(draws.intercept)
    return draws["hfno:" + analysis.rsplit("_", 1)[1]] if scale == "interaction" else draws.hfno


def main() -> int:
    folder, misses = Path(sys.argv[1]), 0
    patients = pd.read_csv(folder / "patients.csv")
    for row in pd.read_csv(folder / "published.csv", dtype=str).itertuples():
        with tempfile.TemporaryDirectory() as scratch:
            draws = effect_draws(patients, row.outcome, row.analysis, row.scale, Path(scratch))
        # Each statistic, then three of the authors' Monte Carlo errors below and above it.
        spread = np.array([0, -3, 3]) / np.sqrt(AUTHORS_ESS)
        ends = [np.quantile(draws, p + spread * np.sqrt(p * (1 - p))) for p in (0.025, 0.975)]
        ours = np.array([draws.mean() + spread * draws.std(), *ends])
        ours = np.exp(ours) if row.scale == "odds_ratio" else ours
        printed = [row.estimate, row.lower, row.upper]
        rounding = np.array([0.5 * 10.0 ** -len(text.partition(".")[2]) for text in printed])
        theirs = np.array(printed, float)
        matches = ((ours[:, 1] - rounding <= theirs) & (theirs <= ours[:, 2] + rounding)).all()
        misses += not matches
        here, there = "{:.2f} ({:.2f}, {:.2f})".format(*ours[:, 0]), "{} ({}, {})".format(*printed)
        print(f"{row.outcome:23} {row.analysis:23} {here:22} published {there:22} {'ok' if matches else 'DIFFERS'}")
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
