//! Default priors ignore a covariate's origin and unit, and a user's priors mean what the docs say.

use itertools::Itertools;
use proptest::{prelude::*, test_runner::RngSeed};
use simnuts::{
    Random,
    models::{draw, regression::Smooth},
    rand::SeedableRng,
};

use crate::support::{Row, Scratch, assert_mean, mean_error, number, only, read_csv};

const FIT: &str = "simnuts fit regression --out fit --overwrite";

#[test]
fn an_interaction_with_a_calendar_year_is_found() {
    let scratch = Scratch::with_faults();
    let fit = |formula: &str, options: &str| {
        scratch.run(&format!("{FIT} years.csv --formula '{formula}' {options}"));
        scratch.estimates("fit")
    };
    assert_mean(&fit("y ~ arm * year", ""), "arm[new]:year", 0.281, 0.002);
    let [year, since] = ["year", "since"].map(|x| fit(&format!("event ~ arm * {x}"), "--family logistic"));
    assert_same(only(&year, &[("parameter", "arm[new]:year")]), only(&since, &[("parameter", "arm[new]:since")]), 1.0);
    // No main effect makes up for the origin here, so only the allowance for collinearity saves it. R's lm gives 0.2385.
    assert_mean(&fit("y ~ arm:year", ""), "arm[new]:year", 0.2385, 0.005);

    scratch.run("simnuts fit feno feno-years.csv --formula '~ year * asthma' --out feno");
    assert_mean(&scratch.estimates("feno"), "log_jaw.year:asthma", 0.139, 0.003);
}

#[test]
fn a_slope_within_levels_of_two_categories_has_the_coefficients_of_r() {
    let scratch = Scratch::with_faults();
    scratch.run(&format!("{FIT} trial.csv --formula 'y ~ x:arm + x:sex'"));
    for (name, from_r) in [("intercept", 2.230), ("x:arm[drug]", 0.926), ("x:arm[placebo]", 0.686), ("x:sex[m]", 0.249)]
    {
        assert_mean(&scratch.estimates("fit"), name, from_r, 0.005);
    }
}

#[test]
fn a_users_prior_acts_on_the_plain_coefficients() {
    let scratch = Scratch::with_faults();
    // So tight that the data do not matter. Each coefficient is then a draw from it.
    scratch.run(&format!("{FIT} trial.csv --formula 'y ~ factor(site) + factor(site):x + arm * z * sex' --prior 'coefficients=normal(0.5, 1e-4)'"));
    let estimates = scratch.estimates("fit");
    let slopes = estimates.iter().filter(|row| !["intercept", "sigma"].contains(&&*row["parameter"])).collect_vec();
    assert_eq!(slopes.len(), 12);
    for row in slopes {
        assert_mean(&estimates, &row["parameter"], 0.5, 1e-6);
        assert!((number(row, "std_error") / 1e-4 - 1.0).abs() < 4.5 / number(row, "ess_tail").sqrt(), "{row:?}");
    }
}

#[test]
fn the_smallest_smooth_has_the_scaling_of_mgcv() {
    let rows = read_csv(&Scratch::with_faults().path("trial.csv"));
    let smooth = Smooth::new("x", &rows.iter().map(|row| number(row, "x")).collect_vec(), 3).unwrap();
    assert!((smooth.linear_sd - 1.004193).abs() < 1e-6, "{}", smooth.linear_sd);
}

/// `other` times `factor` has the same mean and sd, within Monte Carlo error.
#[track_caller]
fn assert_same(own: &Row, other: &Row, factor: f64) {
    let error = mean_error(own).hypot(factor * mean_error(other));
    let difference = number(own, "estimate") - factor * number(other, "estimate");
    let ratio = factor.abs() * number(other, "std_error") / number(own, "std_error");
    assert!(difference.abs() < 4.5 * error && ratio.ln().abs() < 0.2, "{own:?} vs {other:?}");
}

/// Fits the data with `x` and with `moved`, which is (x + shift) × unit. Each of `unchanged` must agree, after
/// multiplying by the unit if it is a slope of x.
fn compare(scratch: &Scratch, command: &str, unit: f64, unchanged: &[&str]) {
    let [plain, moved] = ["x", "moved"].map(|x| {
        scratch.run(&format!("{} --out {x}", command.replace('X', x)));
        scratch.estimates(x)
    });
    for name in unchanged {
        let [own, other] =
            [(&plain, "x"), (&moved, "moved")].map(|(rows, x)| only(rows, &[("parameter", &name.replace('X', x))]));
        assert_same(own, other, if name.contains('X') && !name.contains("s(") { unit } else { 1.0 });
    }
}

/// Adds the column `moved` to a CSV file whose last column is x.
fn with_moved(text: &str, shift: f64, unit: f64) -> String {
    let moved = |line: &str| {
        line.rsplit(',').next().unwrap().parse().map_or("moved".into(), |x: f64| ((x + shift) * unit).to_string())
    };
    text.lines().map(|line| format!("{line},{}\n", moved(line))).collect()
}

fn shifts() -> impl Strategy<Value = f64> {
    (0.0..7.0_f64, any::<bool>()).prop_map(|(power, negative)| 10_f64.powf(power) * if negative { -1.0 } else { 1.0 })
}

fn units() -> impl Strategy<Value = f64> {
    shifts().prop_map(|size| size / 3000.0)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 5, ..Default::default() })]

    #[test]
    #[ignore = "slow, so .ci/run runs it"]
    fn origin_and_unit_change_no_regression(seed: u64, shift in shifts(), unit in units()) {
        let mut rng = Random::seed_from_u64(seed);
        let row = |k: usize| {
            let (x, z, arm) = (draw::normal(&mut rng), draw::normal(&mut rng), k % 3);
            let eta = 0.5 * x + 0.4 * x * arm as f64 + 0.3 * x * z;
            let latent = eta + draw::logistic(&mut rng);
            let outcomes = [eta + draw::normal(&mut rng), eta + draw::student_t(4.0, &mut rng), f64::from(latent > 0.0), latent.round().clamp(-1.0, 2.0)];
            format!("{},{},{z},{x}\n", outcomes.iter().join(","), ["a", "b", "c"][arm])
        };
        let text = format!("gaussian,student,logistic,ordinal,arm,z,x\n{}", (0..150).map(row).join(""));
        for family in ["gaussian", "student", "logistic", "ordinal"] {
            for (terms, unchanged) in [
                ("arm * X * z", &["X", "arm[c]:X", "X:z", "arm[b]:X:z"][..]),
                ("arm + arm:X", &["arm[a]:X", "arm[c]:X"]),
                ("s(X, k=6) + arm", &["arm[b]", "sd.s(X)"]),
            ] {
                let scratch = Scratch::new();
                scratch.write("data.csv", with_moved(&text, shift, unit));
                compare(&scratch, &format!("simnuts fit regression data.csv --formula '{family} ~ {terms}' --family {family}"), unit, unchanged);
            }
        }
    }

    #[test]
    fn origin_and_unit_change_no_feno_fit(seed: u32, shift in shifts(), unit in units()) {
        let scratch = Scratch::new();
        scratch.write("study.toml", format!("generator = 'feno'\nseed = {seed}\nmethods = ['u-hb']\n[settings]\nparticipants = 500\neffect = 0.1"));
        scratch.run("simnuts simulate study.toml --scenario 1 --replicate 1 --out data.csv");
        let text = scratch.read("data.csv");
        let sex = |k: usize| if k == 0 { "sex" } else { ["f", "m"][(k - 1) / 8 % 2] };
        let text = text.lines().enumerate().map(|(k, line)| format!("{},{line}", sex(k))).join("\n");
        scratch.write("data.csv", with_moved(&text, shift, unit));
        let unchanged = ["ca.X", "log_caw.X:sex[m]", "log_daw.X:sex[m]", "average.ca.X", "average.log_jaw.sex[m]", "sd.ca"];
        compare(&scratch, "simnuts fit feno data.csv --formula '~ X * sex'", unit, &unchanged);
    }

    #[test]
    fn origin_and_unit_change_no_functional_anova(seed: u64, shift in shifts(), unit in units()) {
        let (scratch, mut rng) = (Scratch::new(), Random::seed_from_u64(seed));
        let mut text = String::from("id,arm,time,y,x\n");
        for who in 0..24 {
            let (x, level) = (draw::normal(&mut rng), draw::normal(&mut rng));
            for time in 0..8 {
                text += &format!("{who},{},{time},{},{x}\n", who % 2, level + x + f64::from(who % 2) + draw::normal(&mut rng));
            }
        }
        scratch.write("data.csv", with_moved(&text, shift, unit));
        compare(&scratch, "simnuts fit fanova data.csv --response y --time time --group arm --covariates X", unit, &["X", "mean_effect", "sd.id"]);
    }
}
