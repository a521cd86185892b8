//! No fit is `ok` in a minor mode, and all that a fit publishes has been checked.

use itertools::{Itertools, iproduct};
use simnuts::{Random, models::draw, rand::SeedableRng, sampler::diagnostics::mean_and_variance};

use crate::support::{Scratch, assert_mean, number, only, repository};

const STUDENT: &str = "simnuts fit regression --formula 'y ~ x' --family student --out fit --overwrite";

#[test]
fn a_slipped_decimal_point_does_not_leave_any_sampler_at_least_squares() {
    let scratch = Scratch::with_faults();
    for options in ["--seed 1", "--seed 2", "--sampler nuts", "--sampler whitened-nuts"] {
        scratch.run(&format!("{STUDENT} slipped-point.csv {options}"));
        assert_mean(&scratch.estimates("fit"), "x", 0.495, 0.002);
    }
    // Two more places would make the default prior "for one sd" rule out the slope of the other rows.
    scratch.write("data.csv", scratch.read("slipped-point.csv").replace("893.0", "89300"));
    scratch.run(&format!("{STUDENT} data.csv"));
    assert_mean(&scratch.estimates("fit"), "x", 0.5, 0.02);
}

/// The slope's posterior mean and sd by the midpoint rule, for `nu` = 3 and flat priors on the line and log `sigma`.
fn integrate(x: &[f64], y: &[f64]) -> (f64, f64) {
    // The steps in the slope are fine near zero, where the mode that fits the far row is narrow.
    let slopes = (-700..700).map(|k| 0.02 * (f64::from(k) / 130.0).sinh()).collect_vec();
    let mut weights = Vec::new();
    for pair in slopes.windows(2) {
        let slope = (pair[0] + pair[1]) / 2.0;
        let residuals = x.iter().zip(y).map(|(x, y)| y - slope * x).sorted_by(f64::total_cmp).collect_vec();
        let density = |(level, scale): (i32, i32)| {
            let sigma = (f64::from(scale) / 6.0).exp();
            let intercept = residuals[residuals.len() / 2] + sigma * f64::from(level) / 6.0;
            sigma
                * residuals
                    .iter()
                    .map(|r| (1.0 + ((r - intercept) / sigma).powi(2) / 3.0).powi(-2) / sigma)
                    .product::<f64>()
        };
        weights.push((slope, (pair[1] - pair[0]) * iproduct!(-15..=15, -18..=12).map(density).sum::<f64>()));
    }
    let expect = |power: i32| weights.iter().map(|(slope, weight)| slope.powi(power) * weight).sum::<f64>();
    (expect(1) / expect(0), (expect(2) / expect(0) - (expect(1) / expect(0)).powi(2)).sqrt())
}

#[test]
fn rival_modes_and_shoulders_get_the_masses_of_a_grid() {
    let (scratch, mut rng) = (Scratch::new(), Random::seed_from_u64(1));
    let priors =
        ["coefficients=normal(0,1e3)", "intercept=normal(0,1e4)", "sigma=gamma(1e-9,1e-9)", "nu=normal(3,0.01)"];
    let mut weighed = 0;
    for step in 0..12 {
        let mut x = (0..20).map(|_| draw::normal(&mut rng)).collect_vec();
        let y = x.iter().map(|x| 0.1 * f64::from(step) * x + 0.5 * draw::normal(&mut rng)).collect_vec();
        x[0] = 40.0;
        scratch.write("data.csv", format!("x,y\n{}", x.iter().zip(&y).map(|(x, y)| format!("{x},{y}\n")).join("")));
        let ended =
            scratch.run(&format!("{STUDENT} data.csv {}", priors.map(|prior| format!("--prior '{prior}'")).join(" ")));
        weighed += usize::from(ended.err.contains("which the results weigh by their mass"));
        let ((mean, sd), estimates) = (integrate(&x, &y), scratch.estimates("fit"));
        let slopes = scratch.table("fit/draws").iter().map(|draw| number(draw, "x")).collect_vec();
        let errors = [simnuts::sampler::diagnostics::mcse_mean, simnuts::sampler::diagnostics::mcse_sd]
            .map(|mcse| mcse(&slopes, 4));
        let (found, variance) = mean_and_variance(&slopes);
        assert!(
            (found - mean).abs() < 4.5 * errors[0] + 0.01 * sd
                && (variance.sqrt() - sd).abs() < 4.5 * errors[1] + 0.02 * sd,
            "{mean} ({sd}) vs {:?}",
            only(&estimates, &[("parameter", "x")])
        );
    }
    assert!(weighed >= 3, "{weighed}");
}

#[test]
fn ties_that_leave_no_posterior_are_named() {
    let scratch = Scratch::with_faults();
    scratch.refuses(&format!("{STUDENT} ties.csv"), "`y` equals 0 in 78 of 120 rows. With so many ties");
    let unchanged = (0..40).map(|k| format!("{k},{}\n", if k % 3 == 0 { k * k % 31 + 41 } else { k }));
    scratch.write("data.csv", format!("x,y\n{}", unchanged.collect::<String>()));
    scratch.refuses(&format!("{STUDENT} data.csv"), "`y` is fitted exactly in 26 of 40 rows");
}

#[test]
fn separation_is_named_at_a_reference_level_too() {
    let scratch = Scratch::with_faults();
    let fit = "simnuts fit regression separation.csv --family logistic --out fit --overwrite --formula";
    assert!(scratch.run(&format!("{fit} 'better ~ arm + state'")).err.contains("separation by `state[fair]`"));
    assert!(!scratch.run(&format!("{fit} 'better ~ arm * x'")).err.contains("separation"));
}

#[test]
fn a_mistyped_feno_reading_is_named_and_a_minor_mode_is_not_ok() {
    let scratch = Scratch::with_faults();
    let ended = scratch.attempt("simnuts fit feno feno-mistyped.csv --covariates x --ess 400 --out fit --quiet");
    assert!(ended.code == 3 && ended.err.contains("row 9, column `feno`: `1` has 80 ppb"), "{ended:?}");
    assert!(
        ended.err.contains("heavier mode") && scratch.read("fit/report.html").contains("row 9, column"),
        "{ended:?}"
    );

    let clean = std::fs::read_to_string(repository("tests/data/balanced.csv")).unwrap();
    let fit = "simnuts fit feno data.csv --covariates x --methods ts-hma --out other --overwrite";
    for slips in [&[][..], &[(12, 10.0)], &[(402, 0.1)], &[(7007, 0.01), (95, 30.0), (96, 0.1), (3000, 100.0)]] {
        let line = |(k, line): (usize, &str)| match slips.iter().find(|slip| slip.0 == k + 1) {
            Some((_, factor)) => line
                .split(',')
                .enumerate()
                .map(|(j, cell)| if j == 2 { (cell.parse::<f64>().unwrap() * factor).to_string() } else { cell.into() })
                .join(","),
            None => line.into(),
        };
        scratch.write("data.csv", clean.lines().enumerate().map(line).join("\n"));
        let err = scratch.run(fit).err;
        let named = err.lines().filter_map(|line| line.strip_prefix("  row ")?.split(',').next()?.parse().ok());
        assert_eq!(
            named.sorted().collect::<Vec<usize>>(),
            slips.iter().map(|slip| slip.0).sorted().collect_vec(),
            "{err}"
        );
    }
}

#[test]
fn smooths_and_curves_come_with_their_checks() {
    let scratch = Scratch::with_faults();
    scratch.run("simnuts fit regression trial.csv --formula 'y ~ s(x) + s(z, k=5)' --out fit");
    let points = scratch.table("fit/smooths");
    let passes = |row| number(row, "rhat") < 1.01 && number(row, "ess_bulk").min(number(row, "ess_tail")) >= 2000.0;
    assert!(points.len() == 200 && points.iter().all(passes));

    scratch.run(
        "simnuts init --template trial-curves c.toml && simnuts simulate c.toml --scenario 2 --replicate 1 --out c.csv",
    );
    let err = scratch.run("simnuts fit fanova c.csv --response y --time time --group treatment --out curves").err;
    let after = |words: &str| {
        err.split_once(words)
            .unwrap()
            .1
            .split_whitespace()
            .next()
            .unwrap()
            .trim_end_matches('.')
            .parse::<f64>()
            .unwrap()
    };
    assert!(after("with an ESS of") >= 400.0 && after("a Pareto k of") <= 0.7, "{err}");
}

#[test]
fn a_cluster_of_wrong_outcomes_does_not_hold_the_fit() {
    // Six of the last ten rows were recorded in another unit. None has high leverage.
    let scratch = Scratch::new();
    let rows = (0..24).map(|x| {
        let y = 4.0 + f64::from(x) + (f64::from(x * x) * 1.7).sin();
        format!("{x},{}\n", if (14..20).contains(&x) { 8.0 * y } else { y })
    });
    scratch.write("data.csv", format!("x,y\n{}", rows.collect::<String>()));
    scratch.run(&format!("{STUDENT} data.csv"));
    // Least squares on the other 18 rows has a standard error of 0.025.
    assert_mean(&scratch.estimates("fit"), "x", 1.0, 0.075);
}
