#!/usr/bin/env python3
"""Tries `u-hb` on random designs: how long it takes, or whether it agrees with long runs of NumPyro."""

import argparse
import json
import math
import random
import sys
from pathlib import Path
from typing import Any

import arviz
import numpy as np
import pandas as pd
from compare import PEERS, SIMNUTS, run

FLOWS = [10, 15, 20, 30, 50, 100, 150, 200, 250, 300, 350]
NO_PARAMETERS = ["ca", "log_caw", "log_daw"]
# In the order of the peer's columns.
PARAMETERS = [
    *(f"{name}.{term}" for name in NO_PARAMETERS for term in ("intercept", "x")),
    *(f"sd.{name}" for name in NO_PARAMETERS),
    *("cor.ca.log_caw", "cor.ca.log_daw", "cor.log_caw.log_daw", "sigma"),
]
# NumPyro takes too long beyond this.
MOST_COMPARED_PARTICIPANTS = 400
# NumPyro's warm-up, draws, priors and target acceptance.
USUAL_RUN = (700, 5000, "default", 0.9)
CAREFUL_RUN = (1000, 6000, "default", 0.99)
# The designs whose posterior reaches an sd so small that NumPyro's usual steps miss it or stick there.
NEED_CARE = {2, 8, 11}


def designs() -> list[dict[str, Any]]:
    rng = random.Random(1)
    return [
        {
            "participants": round(30 * math.exp(rng.uniform(0, math.log(100)))),
            "flows": sorted(rng.sample(FLOWS, rng.randint(3, 8))),
            "sigma": round(rng.uniform(0.05, 0.3), 3),
            "sds": [round(rng.uniform(0.1, 0.9), 2) for _ in NO_PARAMETERS],
        }
        for _ in range(200)
    ]


def write_config(folder: Path) -> Path:
    text = 'generator = "feno"\nseed = 1\nreplicates = 1\nmethods = ["u-hb"]\n[settings]\neffect = 0.1\n'
    for design in designs():
        text += "[[grid]]\n" + "".join(f"{key} = [{json.dumps(value)}]\n" for key, value in design.items())
    (folder / "designs.toml").write_text(text)
    return folder / "designs.toml"


def speed(folder: Path) -> None:
    run(SIMNUTS, "-q", "run", write_config(folder), "--out", folder / "study")
    fits = pd.read_parquet(folder / "study" / "estimates.parquet").groupby("scenario").first()
    print(fits.seconds.describe(percentiles=[0.5, 0.9]), fits.status.value_counts(), sep="\n")


def summaries(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean, the sd and the ends of the 95% interval of four chains, and their Monte Carlo errors."""
    chains, ends = draws.reshape(4, -1), [0.025, 0.975]
    errors = [arviz.mcse(chains, method=method) for method in ("mean", "sd")]
    errors += [arviz.mcse(chains, method="quantile", prob=end) for end in ends]
    return np.array([draws.mean(), draws.std(), *np.quantile(draws, ends)]), np.array(errors).ravel()


def agreement(folder: Path) -> None:
    """Prints each design's largest difference, as a share of the tolerance that the tests against Stan allow."""
    config, numbered = write_config(folder), enumerate(designs(), 1)
    for number, design in [own for own in numbered if own[1]["participants"] <= MOST_COMPARED_PARTICIPANTS][:20]:
        data, peer, fit = folder / f"{number}.csv", folder / f"{number}-numpyro.csv", folder / f"{number}-fit"
        if not peer.exists():
            run(SIMNUTS, "-q", "simulate", config, "--scenario", number, "--replicate", 1, "--out", data, "--overwrite")
            settings = CAREFUL_RUN if number in NEED_CARE else USUAL_RUN
            run(sys.executable, PEERS / "numpyro_uhb.py", data, peer, *settings)
        run(SIMNUTS, "-q", "fit", "feno", data, "--covariates", "x", "--out", fit, "--overwrite")
        ours, theirs = pd.read_parquet(fit / "draws.parquet"), pd.read_csv(peer).set_axis(PARAMETERS, axis=1)
        shares = {}
        for name in PARAMETERS:
            (found, error), (expected, _) = summaries(ours[name].to_numpy()), summaries(theirs[name].to_numpy())
            shares[name] = max(abs(found - expected) / (np.array([0.1, 0.07, 0.2, 0.2]) * expected[1] + 3 * error))
        ess = min(float(arviz.ess(theirs[name].to_numpy().reshape(4, -1))) for name in PARAMETERS)
        worst = max(shares, key=lambda name: shares[name])
        print(f"{number:3} {shares[worst]:.2f} {worst:20} NumPyro's least ESS {ess:5.0f}  {design}", flush=True)


def main() -> None:
    checks = {"speed": speed, "agreement": agreement}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=checks)
    parser.add_argument("folder", type=Path, help="for the results; NumPyro's draws are kept there and used again")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    checks[arguments.check](arguments.folder)


if __name__ == "__main__":
    main()
