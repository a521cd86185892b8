#!/bin/bash
# Installs simnuts in each way that users do, outside the checkout, and runs a study with each installation.
# It takes what is committed, and needs Python, and R with nanoparquet and remotes.
# usage: scripts/check-release.sh [crates|wheel|r|git]...
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
git clone -q "$root" clone
# The builds share their libraries.
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$scratch/target}

study() {
    rm -rf out study.toml
    "$1" -q init --template trial study.toml
    "$1" -q run study.toml --replicates 20 --out out | grep coverage > /dev/null
    test -s out/report.html
}

python_study() {
    "$1/bin/python" -c 'import simnuts
study = simnuts.run_study("trial", ["ml"], settings={"effect": 0.5}, replicates=20)
assert set(study.estimates.status) == {"ok"}'
}

r_study() {
    SIMNUTS=$2 R_LIBS=$1 Rscript -e 'generate <- function(size) list(data = data.frame(y = rnorm(size)), truth = c(intercept = 0))
study <- simnuts::run_study(generate, list(mean = function(data) lm(y ~ 1, data)), settings = list(size = 10), replicates = 20)
stopifnot(all(study$estimates$status == "ok"))'
}

# Each crate is built from its own archive, so a file that one leaves out shows.
crates() {
    (cd clone && cargo package -q --workspace --no-verify --target-dir "$scratch/packaged")
    mkdir unpacked
    for archive in packaged/package/*.crate; do tar -xzf "$archive" -C unpacked; done
    local patches=() folder
    for folder in unpacked/simnuts-[a-z]*; do
        local name=${folder#unpacked/}
        patches+=(--config "patch.crates-io.${name%-*}.path='$scratch/$folder'")
    done
    cargo build -q --release --manifest-path unpacked/simnuts-[0-9]*/Cargo.toml "${patches[@]}"
    install -D "$CARGO_TARGET_DIR/release/simnuts" from-crates/simnuts
    study from-crates/simnuts
}

wheel() {
    [ -d from-wheel ] && return
    python3 -m venv from-wheel
    from-wheel/bin/pip wheel -q --no-deps --wheel-dir wheels ./clone
    from-wheel/bin/pip install -q wheels/simnuts-*.whl
    study from-wheel/bin/simnuts
    python_study from-wheel
}

r() {
    wheel
    mkdir library
    R CMD build clone/r/simnuts > /dev/null
    R CMD INSTALL --library=library simnuts_*.tar.gz 2> /dev/null
    r_study library "$scratch/from-wheel/bin/simnuts"
}

git_urls() {
    cargo install -q --locked --git "file://$scratch/clone" --root from-cargo simnuts
    study from-cargo/bin/simnuts
    python3 -m venv from-pip
    from-pip/bin/pip install -q "git+file://$scratch/clone"
    python_study from-pip
    mkdir git-library
    Rscript -e "remotes::install_git('file://$scratch/clone', subdir = 'r/simnuts', lib = 'git-library', git = 'external',
        dependencies = FALSE, quiet = TRUE)"
    r_study git-library "$scratch/from-cargo/bin/simnuts"
}

for way in ${*:-crates wheel r git}; do
    "${way/git/git_urls}"
    echo "$way: installed, and ran a study"
done
