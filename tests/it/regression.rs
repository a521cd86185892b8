//! `fit regression` and `fit fanova` on data with known answers, and trials as studies.

use simnuts::{Random, models::draw, rand::SeedableRng};

use crate::support::{Scratch, filter, number, only};

/// Columns x, arm, dose, y, event and grade. `unit` multiplies x and y.
fn data(unit: f64) -> String {
    let mut rng = Random::seed_from_u64(1);
    let row = |k: usize| {
        let (x, arm, dose) = (draw::normal(&mut rng), k % 2, k % 3);
        let eta = (2.0 * x).sin() + arm as f64 + 0.5 * (arm * dose) as f64;
        let (y, latent) = (10.0 + eta + 0.3 * draw::normal(&mut rng), eta + draw::logistic(&mut rng));
        let grade = ["mild", "moderate", "severe"][usize::from(latent > 0.0) + usize::from(latent > 1.5)];
        format!(
            "{},{},{},{},{},{grade}\n",
            unit * x,
            ["control", "Drug"][arm],
            ["high", "low", "mid"][dose],
            unit * y,
            ["no", "yes"][usize::from(latent > 0.0)]
        )
    };
    format!("x,arm,dose,y,event,grade\n{}NA,control,low,1,no,mild\n", (0..600).map(row).collect::<String>())
}

#[test]
fn smooths_and_interactions_recover_the_truth_in_any_units() {
    let scratch = Scratch::new();
    for (unit, folder) in [(1.0, "plain"), (1e4, "scaled")] {
        scratch.write("data.csv", data(unit));
        let ended = scratch.run(&format!(
            "simnuts fit regression data.csv --formula 'y ~ s(x, k=15) + arm * dose' --family student --out {folder}"
        ));
        assert!(ended.err.contains("Dropped 1 row with"), "{}", ended.err);
    }
    let (plain, scaled) = (scratch.estimates("plain"), scratch.estimates("scaled"));
    for (name, truth) in [
        ("arm[Drug]", 1.0),
        ("dose[mid]", 0.0),
        ("arm[Drug]:dose[low]", 0.5),
        ("arm[Drug]:dose[mid]", 1.0),
        ("sigma", 0.3),
    ] {
        let row = only(&plain, &[("parameter", name)]);
        assert!((number(row, "estimate") - truth).abs() < 4.0 * number(row, "std_error"), "{row:?}");
    }
    for (plain, scaled) in plain.iter().zip(&scaled) {
        let difference =
            number(plain, "estimate") - number(scaled, "estimate") / if plain["parameter"] == "nu" { 1.0 } else { 1e4 };
        assert!(
            difference.abs() < 4.5 * number(plain, "std_error") * (2.0 / number(plain, "ess_bulk")).sqrt(),
            "{plain:?} vs {scaled:?}"
        );
    }
    for row in scratch.table("plain/smooths").iter().filter(|row| number(row, "x").abs() < 2.0) {
        assert!(
            (number(row, "estimate") - (2.0 * number(row, "x")).sin()).abs() < 0.06 + 4.0 * number(row, "std_error"),
            "{row:?}"
        );
    }
}

#[test]
fn a_gaussian_fit_with_flat_priors_is_least_squares() {
    let scratch = Scratch::new();
    scratch.write("data.csv", "x,y\n1,2\n2,1\n3,5\n4,4\n5,8\n6,6\n7,9\n8,9\n9,12\n10,9\n");
    let priors =
        "--prior 'coefficients=normal(0,1e4)' --prior 'intercept=normal(0,1e4)' --prior 'sigma=gamma(1e-9,1e-9)'";
    scratch.run(&format!("simnuts fit regression data.csv --formula 'y ~ x' {priors} --ess 40000 --out fit"));
    // Sxy = 86.5, Sxx = 82.5 and Syy = 110.5. The posterior is t with 8 degrees of freedom, whose variance is 8/6.
    let (slope, estimates) = (86.5 / 82.5, scratch.estimates("fit"));
    let (found, sd) = (only(&estimates, &[("parameter", "x")]), ((110.5 - slope * 86.5) / 82.5 / 6.0_f64).sqrt());
    assert!(
        (number(found, "estimate") - slope).abs() < 4.5 * sd / 200.0
            && (number(found, "std_error") / sd - 1.0).abs() < 4.5 * 1.5 / 200.0,
        "{found:?}"
    );
}

#[test]
fn discrete_outcomes_take_labels_and_name_their_troubles() {
    let scratch = Scratch::new();
    scratch.write("data.csv", data(1.0));
    let fit = "simnuts fit regression data.csv --out fit --overwrite --formula";
    assert!(
        scratch
            .run(&format!("{fit} 'grade ~ arm * dose + s(x)' --family ordinal --levels none,mild,moderate,severe"))
            .out
            .contains("odds ratio")
    );
    let estimates = scratch.estimates("fit");
    let [first, second, third] =
        [1, 2, 3].map(|k| number(only(&estimates, &[("parameter", &format!("threshold[{k}]"))]), "estimate"));
    assert!(first < -4.0 && (third - second - 1.5).abs() < 0.45, "{first} {second} {third}");
    scratch.run(&format!("{fit} 'event ~ arm' --family logistic --reference arm=drug"));
    assert!(number(only(&scratch.estimates("fit"), &[("parameter", "arm[control]")]), "conf_high") < 0.0);
    assert!(scratch.run(&format!("{fit} 'event ~ grade' --family logistic")).err.contains("separation by"));
    scratch.refuses(&format!("{fit} 'grade ~ arm' --family ordinal"), "--levels");
    scratch.refuses(&format!("{fit} 'grade ~ arm' --family logistic"), "has 3");
    scratch.refuses(&format!("{fit} 'y ~ x + s(x)'"), "collinear");
    scratch.write("data.csv", "x,y,z\n1,2,3\n2,2,5\n3,2,7\n4,2,9\n");
    scratch.refuses(&format!("{fit} 'y ~ x'"), "`y` is constant");
    scratch.refuses(&format!("{fit} 'z ~ x'"), "exactly");
}

#[test]
fn fanova_bands_hold_the_true_curve() {
    let scratch = Scratch::new();
    scratch.write("study.toml", "generator = 'trial-curves'\nmethods = ['fanova']\n[settings]\neffect = 2\neffect_shape = 'peak'\ndropout = 0.3\ntimes = 21");
    scratch.run("simnuts simulate study.toml --scenario 1 --replicate 1 --out data.csv");
    let fit = "simnuts fit fanova data.csv --response y --time time --id id --group treatment --out fit";
    scratch.run(fit);
    let curves = scratch.table("fit/curves");
    assert_eq!(curves.len(), 42);
    for row in filter(&curves, &[("curve", "effect")]) {
        let truth = 2.0 * (std::f64::consts::PI * number(row, "time") / 20.0).sin();
        assert!((number(row, "estimate") - truth).abs() < 4.0 * number(row, "std_error"), "{row:?}");
        let widening =
            (number(row, "band_high") - number(row, "band_low")) / (number(row, "conf_high") - number(row, "conf_low"));
        // Between one comparison and Bonferroni's bound for 21.
        assert!(widening > 1.05 && widening < 3.04 / 1.96, "{row:?}");
    }
    scratch.write("data.csv", scratch.read("data.csv") + "1,1,0,5\n");
    scratch.refuses(&format!("{fit} --overwrite"), "already has a reading at this time");
}

#[test]
fn trials_have_nominal_coverage_and_type_one_error() {
    let scratch = Scratch::new();
    for family in ["gaussian", "student", "logistic", "ordinal"] {
        let settings = "participants = 300\nallocation = 0.6\nstrata = 3\nstratum_effect = 1\nbaseline_correlation = 0.4\ndropout = 0.1\ncontrol_risk = 0.4";
        scratch.write("study.toml", format!("generator = 'trial'\nreplicates = 200\nmethods = ['{family}']\n[settings]\noutcome = '{family}'\n{settings}\n[grid]\neffect = [0, 0.6]"));
        scratch.run(&format!("simnuts run study.toml --out {family}"));
        let summary = scratch.table(&format!("{family}/summary"));
        let row =
            |scenario, measure| only(&summary, &[("scenario", scenario), ("subset", "own"), ("measure", measure)]);
        for (row, nominal) in [(row("1", "type_1_error"), 0.05), (row("2", "coverage"), 0.95)] {
            assert!(
                (number(row, "value") - nominal).abs() < 4.0 * (0.0475_f64 / 200.0).sqrt() && number(row, "n") >= 198.0,
                "{row:?}"
            );
        }
        assert!(number(row("2", "bias"), "value").abs() < 4.0 * number(row("2", "bias"), "mcse") + 0.03, "{family}");
    }
}
