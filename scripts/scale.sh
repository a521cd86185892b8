#!/bin/bash
# Times the harness and each kind of fit on small and large inputs. It needs GNU time and 6 GB of disk.
# usage: scripts/scale.sh [harness|feno|regression]...
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
simnuts=${SIMNUTS:-$root/target/release/simnuts}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
timed() { command time -f "%e s, %U s of CPU, %M kB: $1" "${@:2}" -q > /dev/null; }

harness() {
    local own=$root/target/release/examples/own_study
    timed "a million replicates on one thread" "$own" run "$root/examples/own_study.toml" \
        --methods mean --set size=10 --replicates 1000000 --threads 1 --out million
    # 71 scenarios of 15 + 15 + 15 + 8 + 8 rows, ten times over.
    "$own" -q run "$root/examples/own_study.toml" --methods mean --set "grid.size=[$(seq -s, 3 73)]" \
        --replicates 610000 --shard 1/1 --out large
    timed "summarizing 43 million rows" "$own" summarize large
    rm -r million large
}

feno() {
    for size in "30 1" "200 1" "400 2" "1000 10" "10000 3" "100000 3"; do
        read -r participants covariates <<< "$size"
        "$simnuts" -q simulate "$root/sim-configs/feno.toml" --scenario 6 --replicate 1 --out data.csv --overwrite \
            --set "participants=$participants" --set "covariates=$covariates" --set flow_noise=0.05 --set missing=0.15 \
            --set 'intercepts=[1.8, 3.9, 2.8]' --set sigma=0.12
        for methods in u-hb u-nlme,ts-nlme,ts-nls,ts-hma; do
            timed "$methods, $participants participants, $covariates covariates" "$simnuts" fit feno data.csv \
                --covariates "$(head -n 1 data.csv | cut -d, -f5-)" --methods "$methods" --out fit --overwrite
        done
    done
}

regression() {
    for rows in 1000 10000 100000; do
        for family in gaussian student logistic ordinal; do
            formula="y ~ $(seq -s + -f x%g 29)"
            "$simnuts" -q simulate "$root/sim-configs/calibration-regression.toml" --scenario 1 --replicate 1 \
                --set "rows=$rows" --set "family=$family" --set "formula=$formula" --out data.csv --overwrite
            timed "$family, $rows rows, 30 coefficients" "$simnuts" fit regression data.csv \
                --formula "$formula" --family "$family" --out fit --overwrite
        done
    done
}

for part in ${*:-harness feno regression}; do "$part"; done
