#!/usr/bin/env python3
"""Times simnuts beside a peer, one after the other on one core. docs/performance.md has the set-up."""

import argparse
import itertools
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

ROOT = Path(__file__).resolve().parent.parent
PEERS = ROOT / "scripts" / "peers"
BALANCED = ROOT / "tests" / "data" / "balanced.csv"
SIMNUTS = os.environ.get("SIMNUTS", str(ROOT / "target" / "release" / "simnuts"))


def run(*command: object) -> tuple[str, float]:
    """A command's output and its CPU seconds."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    output = subprocess.run([str(word) for word in command], check=True, stdout=subprocess.PIPE, text=True).stdout
    return output, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def run_r(script: str, argument: Path) -> dict[str, float]:
    """The name and number on each line that an R script prints."""
    lines = [line.split() for line in run("Rscript", PEERS / script, argument)[0].splitlines()]
    return {line[0]: float(line[1]) for line in lines if len(line) == 2}


def least_ess(draws: Path) -> list[float]:
    """Bulk, then tail."""
    return [float(word) for word in run("Rscript", PEERS / "ess.R", draws)[0].split()]


def show(what: str, unit: str, ours: float, theirs: float) -> None:
    ratio = ours / theirs if unit.endswith("/s") else theirs / ours
    print(f"{what:32} simnuts {ours:10.4g}  peer {theirs:10.4g} {unit:6} {ratio:8.1f} times as fast", flush=True)


def study(out: Path, methods: str) -> float:
    """CPU seconds for a replicate of the paper's study, from start to exit."""
    config = ROOT / "sim-configs" / "feno.toml"
    return run(SIMNUTS, "-q", "run", config, "--replicates", 4, "--methods", methods, "--out", out)[1] / (4 * 71)


def bench(scratch: Path, settings: str) -> pd.Series:
    """The median ESS per second of `auto` on each target."""
    (scratch / "bench.toml").write_text(f"samplers = ['auto']\n{settings}")
    run(SIMNUTS, "-q", "bench", scratch / "bench.toml", "--out", scratch / "bench")
    return pd.read_parquet(scratch / "bench" / "bench.parquet").groupby("target").ess_per_second.median()


def numpyro(scratch: Path, _: Path) -> None:
    peer = [PEERS / "numpyro_uhb.py", BALANCED, scratch / "draws.csv", 500, 3000, "paper", 0.8]
    seconds = float(run(sys.executable, *peer)[0])
    rate = least_ess(scratch / "draws.csv")[0] / seconds
    show("u-hb replicate", "s", study(scratch / "one", "u-hb"), 400 / rate)
    show("replicate with five methods", "s", study(scratch / "all", "u-hb,u-nlme,ts-nlme,ts-nls,ts-hma"), 400 / rate)
    options = ["--covariates", "x", "--prior", "paper", "--form", "joint"]
    seconds = run(SIMNUTS, "-q", "fit", "feno", BALANCED, *options, "--out", scratch / "joint")[1]
    ess = pd.read_parquet(scratch / "joint" / "estimates.parquet").ess_bulk.min()
    show("joint form", "ESS/s", ess / seconds, rate)


def frequentist(scratch: Path, _: Path) -> None:
    theirs = run_r("frequentist.R", BALANCED)
    study(scratch / "study", ",".join(theirs))
    ours = pd.read_parquet(scratch / "study" / "outcomes.parquet").groupby("method")[["seconds", "fits"]].sum()
    for method, seconds in theirs.items():
        show(method, "s", ours.seconds[method] / ours.fits[method], seconds)


def brms(scratch: Path, folder: Path) -> None:
    theirs = run_r("brms.R", folder / "patients.csv")
    ours = bench(scratch, f"trial = '{folder}'\ntargets = {list(theirs)}")
    for outcome, rate in theirs.items():
        show(outcome, "ESS/s", ours[outcome], rate)


def rstanarm(scratch: Path, folder: Path) -> None:
    """Both with their own default priors. Ours is timed from start to exit, with its results and its report."""
    ratios = []
    for spec in sorted(folder.glob("*.json")):
        model, data = json.loads(spec.read_text()), spec.with_suffix(".csv")
        if model["family"] == "ordinal":
            continue
        rate, ml_seconds = map(float, run("Rscript", PEERS / "rstanarm.R", folder, spec.stem)[0].split()[1:])
        options = ["--formula", model["formula"], "--family", model["family"], "--out", scratch / "fit", "--overwrite"]
        rates, ml_times = [], []
        for seed in range(1, 6):
            seconds = run(SIMNUTS, "-q", "fit", "regression", data, *options, "--seed", seed)[1]
            found = pd.read_parquet(scratch / "fit" / "estimates.parquet")
            rates.append(min(found.ess_bulk.min(), found.ess_tail.min()) / seconds)
            run(SIMNUTS, "-q", "fit", "regression", data, *options, "--ml-only")
            ml_times.append(pd.read_parquet(scratch / "fit" / "estimates.parquet").seconds[0])
        show(spec.stem, "ESS/s", statistics.median(rates), rate)
        show(f"{spec.stem}, ml beside lme4", "s", statistics.median(ml_times), ml_seconds)
        ratios.append(statistics.median(rates) / rate)
    print(f"geometric mean: {statistics.geometric_mean(ratios):.0f}")


def cmdstan(scratch: Path, folder: Path) -> None:
    """To ESS 400. CmdStan is charged its warm-up, and only as much of its sampling as that ESS would need."""
    programs, ratios = sorted(folder.rglob("*.stan")), []
    built = Path(os.environ.get("CMDSTAN_MODELS", scratch))
    for program in programs:
        name, data, times = program.stem, program.with_suffix(".data.json"), []
        if not (built / name).exists():
            shutil.copy(program, built)
            run("make", "-s", "-C", os.environ["CMDSTAN"], "STANCFLAGS=--O1", built / name)
        for seed in range(1, int(os.environ.get("SEEDS", 10)) + 1):
            options = ["--data", data, "--ess", 400, "--seed", seed, "--out", scratch / "fit", "--overwrite"]
            ours, warmup, sampling, chains = run(SIMNUTS, "-q", "fit", "stan", program, *options)[1], 0.0, 0.0, []
            for chain in range(1, 5):
                files = ["data", f"file={data}", "output", f"file={scratch}/chain.csv", "refresh=0"]
                printed, seconds = run(built / name, "sample", f"id={chain}", "random", f"seed={seed}", *files)
                own = min(float(printed.split("seconds (Sampling)")[0].split()[-1]), seconds)
                warmup, sampling = warmup + seconds - own, sampling + own
                chains.append(pd.read_csv(scratch / "chain.csv", comment="#").filter(regex="[^_]$"))
            draws = pd.concat(chains)
            # Its slowest quantities are among the first, which are the parameters.
            draws.loc[:, draws.nunique() > 100].iloc[:, :100].to_csv(scratch / "draws.csv", index=False)
            ess = min(least_ess(scratch / "draws.csv"))
            times.append((ours, warmup + sampling * 400 / ess, (warmup + sampling) * 400 / ess))
        ours, theirs, pro_rata = pd.DataFrame(times).median()
        show(name, "s", ours, theirs)
        ratios.append((theirs / ours, pro_rata / ours))
    means = [statistics.geometric_mean(own) for own in zip(*ratios, strict=True)]
    print("geometric mean: {:.1f}; with CmdStan's warm-up also charged pro rata: {:.1f}".format(*means))


def simdesign(scratch: Path, _: Path) -> None:
    folder, turns = PEERS / "simdesign", itertools.count()

    def ours(generator: str, method: str, replicates: int) -> tuple[float, pd.DataFrame]:
        """With the program's start, R's, and the report."""
        config, out = scratch / "study.toml", scratch / str(next(turns))
        config.write_text(f"generator = 'studies.R:{generator}'\nmethods = [{method}]\nsettings.n = 100")
        seconds = run(SIMNUTS, "-q", "run", config, "--directory", folder, "--replicates", replicates, "--out", out)[1]
        return 1e6 * seconds / replicates, pd.read_parquet(out / "summary.parquet")

    def theirs(peer: str, generator: str, method: str, replicates: int) -> tuple[float, str]:
        seconds, result = run("Rscript", folder / "time.R", peer, generator, method, replicates)[0].split()
        return 1e6 * float(seconds) / replicates, result

    for generator, method, replicates in [("sample_of", "sample_mean", 100_000), ("line_of", "slope", 10_000)]:
        times = pd.DataFrame(
            {peer: theirs(peer, generator, method, replicates)[0] for peer in ("bare", "simdesign")}
            | {"simnuts": ours(generator, f"'studies.R:{method}'", replicates)[0]}
            for _ in range(5)
        ).median()
        for peer in ("bare", "simdesign"):
            show(f"{method}, beside {peer}", "µs", times["simnuts"], times[peer])
    own, summary = ours("line_of", "{name = 'regression', formula = 'y ~ x'}", 10_000)
    peer_time, coverage = theirs("simdesign", "line_of", "covers", 200)
    show("regression, beside rstanarm", "µs", own, peer_time)
    print("coverage:", summary.query("measure == 'coverage'").value.iloc[0], "and", coverage)


def main() -> None:
    peers = {own.__name__: own for own in (numpyro, brms, rstanarm, cmdstan, simdesign)} | {"r": frequentist}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=peers)
    parser.add_argument(
        "folder", nargs="?", default=".", type=Path, help="the data for brms or rstanarm, or the programs for cmdstan"
    )
    arguments = parser.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    with tempfile.TemporaryDirectory() as scratch:
        peers[arguments.peer](Path(scratch), arguments.folder.resolve())


if __name__ == "__main__":
    main()
