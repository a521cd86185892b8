//! Checks against data that are not ours to ship, so they are ignored unless asked for. `SIMNUTS_REFERENCE` names the
//! folder that holds `feno`, `hfno` and `posteriordb`.

use std::path::PathBuf;

use simnuts::models::regression::Smooth;

use crate::support::{Scratch, assert_posterior, filter, number, only, read_csv, repository};

fn reference(name: &str) -> PathBuf {
    let folder = std::env::var_os("SIMNUTS_REFERENCE").expect("SIMNUTS_REFERENCE names the outside data");
    repository("").join(folder).join(name).canonicalize().expect("the outside data have this folder")
}

#[test]
#[ignore = "needs outside data"]
fn the_authors_feno_data_match_stan() {
    let (folder, scratch) = (reference("feno"), Scratch::new());
    let expected = read_csv(&folder.join("authors-100.expected.csv"));
    for (method, prior) in [("u-hb", "default"), ("u-hb-conditional", "paper")] {
        scratch.run(&format!(
            "simnuts fit feno '{}/authors-100.csv' --covariates x --methods {method} --prior {prior} --out {method}",
            folder.display()
        ));
        assert_posterior(&scratch, method, &filter(&expected, &[("method", method)]), true);
    }
}

#[test]
#[ignore = "needs outside data"]
fn the_trials_regressions_match_brms() {
    let (folder, scratch) = (reference("hfno"), Scratch::new());
    let (patients, expected) = (read_csv(&folder.join("patients.csv")), read_csv(&folder.join("expected.csv")));
    for rows in expected.chunk_by(|a, b| a["outcome"] == b["outcome"]) {
        let outcome = &*rows[0]["outcome"];
        let values: Vec<f64> =
            patients.iter().map(|row| number(row, outcome)).filter(|value| !value.is_nan()).collect();
        let mean = values.iter().sum::<f64>() / values.len() as f64;
        let (family, sd, intercept) = match outcome {
            "desaturation" | "minor_event" => ("logistic", 10, "student_t(3,0,10)".into()),
            "isas" => ("student", 10, "normal(0,10)".into()),
            "co2_peak" | "co2_mean" | "log_spo2_auc" => ("student", 25, format!("normal({mean},25)")),
            _ => ("ordinal --levels 1,2,3,4,5,6", 10, "normal(0,10)".into()),
        };
        let smooth = if outcome.starts_with("co2") { "+ s(co2_baseline, k=20)" } else { "" };
        scratch.run(&format!(
            "simnuts fit regression '{}/patients.csv' --formula '{outcome} ~ hfno + osa + crt {smooth}' --family {family} --out {outcome} \
             --prior 'coefficients=normal(0,{sd})' --prior 'intercept={intercept}' --prior 'sigma=student_t(3,0,10)' --prior 'smooth_sd=student_t(3,0,10)'",
            folder.display()
        ));
        assert_posterior(&scratch, outcome, &rows.iter().collect::<Vec<_>>(), false);
    }
}

#[test]
#[ignore = "needs outside data"]
fn the_smooth_has_the_basis_of_brms() {
    let folder = reference("hfno");
    let rows = read_csv(&folder.join("smooth_basis.csv"));
    let smooth = Smooth::new("x", &rows.iter().map(|row| number(row, "co2_baseline")).collect::<Vec<_>>(), 20).unwrap();
    // The columns' order and signs are free, but the prior covariance that they imply is not.
    for (j, k) in (0..rows.len()).flat_map(|j| (0..=j).map(move |k| (j, k))) {
        let theirs: f64 = (1..=18)
            .map(|column| format!("Zs{column}"))
            .map(|name| number(&rows[j], &name) * number(&rows[k], &name))
            .sum();
        let ours: f64 = (1..=18).map(|column| smooth.basis[(j, column)] * smooth.basis[(k, column)]).sum();
        assert!((ours - theirs).abs() < 1e-5, "{ours} vs {theirs}");
        assert!(((smooth.basis[(j, 0)] * smooth.linear_sd).abs() - number(&rows[j], "Xs").abs()).abs() < 1e-6);
    }
}

#[test]
#[ignore = "needs outside data"]
fn the_trials_curves_have_both_modes() {
    let (folder, scratch) = (reference("hfno"), Scratch::new());
    let columns = "--response co2 --time time --id id --group hfno --covariates osa,crt";
    assert!(
        scratch
            .run(&format!("simnuts fit fanova '{}/tcco2.csv' {columns} --prior paper --out fit", folder.display()))
            .err
            .contains("2 modes")
    );
    assert!((0.035..0.06).contains(&number(filter(&scratch.table("fit/modes"), &[("mode", "2")])[0], "mass")));
    let (expected, estimates) = (read_csv(&folder.join("fanova.expected.csv")), scratch.estimates("fit"));
    let (heavy, light): (Vec<_>, Vec<_>) =
        expected.iter().partition(|row| ["sd.id", "sd.effect_curve"].contains(&&*row["parameter"]));
    assert_posterior(&scratch, "fit", &light, true);
    for row in heavy {
        let found = only(&estimates, &[("parameter", &row["parameter"])]);
        assert!(
            [("conf_low", "lower"), ("conf_high", "upper")].iter().all(|(own, theirs)| (number(found, own)
                / number(row, theirs)
                - 1.0)
                .abs()
                < 0.25),
            "{found:?}"
        );
    }
    let curves = scratch.table("fit/curves");
    for curve in ["baseline", "effect"] {
        for (found, row) in
            filter(&curves, &[("curve", curve)]).into_iter().zip(read_csv(&folder.join("fanova.curves.csv")))
        {
            let [mean, low, high] = ["mean", "lower", "upper"].map(|part| number(&row, &format!("{curve}_{part}")));
            for (column, expected) in [("estimate", mean), ("conf_low", low), ("conf_high", high)] {
                assert!((number(found, column) - expected).abs() < 0.05 * (high - low), "{found:?} vs {row:?}");
            }
        }
    }
}

#[test]
#[ignore = "needs outside data"]
fn auto_matches_posteriordb() {
    let (folder, scratch) = (reference("posteriordb"), Scratch::new());
    let targets = "['eight_schools', 'arK', 'garch', 'gp_pois_regr', 'kilpisjarvi_mod', 'low_dim_gauss_mix']";
    scratch.write(
        "bench.toml",
        format!("samplers = ['auto']\nrepeats = 1\ntargets = {targets}\nposteriordb = '{}'", folder.display()),
    );
    scratch.run("simnuts bench bench.toml --out bench");
    let rows = scratch.table("bench/bench");
    assert!(
        rows.len() == 6 && rows.iter().all(|row| row["status"] == "ok" && number(row, "max_abs_z") < 4.5),
        "{rows:?}"
    );
}
