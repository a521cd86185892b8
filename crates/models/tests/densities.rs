//! Gradients against finite differences, vector against scalar code, and quadrature against brute force.

use nalgebra::{DMatrix, DVector, Matrix3, Vector3};
use proptest::{prelude::*, test_runner::RngSeed};
use rand::SeedableRng;
use simnuts_analysis::{Generator, options::interpret};
use simnuts_models::{
    design::DesignMatrix,
    fanova::{CurvesTrial, FanovaPosterior, FanovaPriors},
    feno::{
        FenoData, FenoPriors, FenoScenario, Manoeuvre, Truncation,
        hierarchical::{Model, Posterior, Rule},
    },
    prior::Priors,
    regression::{Family, RegressionCalibration, RegressionPosterior},
};
use simnuts_sampler::{LogDensity, Random};

/// A data set from a generator's defaults, changed by the TOML in `settings`.
fn simulate<G: Generator>(settings: &str, seed: u64) -> G::Data {
    let given: simnuts_analysis::options::Settings = toml::from_str(settings).unwrap();
    let defaults = serde_json::to_value(G::default()).unwrap().as_object().unwrap().clone();
    let generator: G = interpret(defaults.into_iter().chain(given).collect()).unwrap();
    generator.generate(&mut Random::seed_from_u64(seed)).0
}

fn gradient(density: &dyn LogDensity, x: &[f64]) -> DVector<f64> {
    let mut gradient = DVector::zeros(x.len());
    density.log_density(x, gradient.as_mut_slice());
    gradient
}

/// The gradient of `function` at `x` by central differences.
fn central_differences(function: impl Fn(&[f64]) -> f64, x: &[f64], step: f64) -> Vec<f64> {
    let shifted = |k: usize, by: f64| {
        let mut x = x.to_vec();
        x[k] += by;
        function(&x)
    };
    (0..x.len()).map(|k| (shifted(k, step) - shifted(k, -step)) / (2.0 * step)).collect()
}

fn assert_gradient(density: &dyn LogDensity, x: &[f64], tolerance: f64) {
    let differences = DVector::from_vec(central_differences(|x| density.value(x), x, 1e-5));
    let error = (gradient(density, x) - &differences).amax() / differences.amax();
    assert!(error < tolerance, "{error}");
}

fn uneven_feno(seed: u64) -> FenoData {
    simulate::<FenoScenario>("participants = 37\ncovariates = 2\neffect = 0.1\nflow_noise = 0.05\nmissing = 0.3", seed)
}

fn near_the_guess(posterior: &mut dyn Posterior, seed: u64) -> Vec<f64> {
    let x = posterior.model().first_guess().draw(&mut Random::seed_from_u64(seed));
    posterior.settle(&x);
    x
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 24, ..Default::default() })]

    #[test]
    fn feno_gradients_are_right_in_scalars_and_in_lanes(seed: u64, is_conditional: bool, prior in "default|paper") {
        let (data, priors) = (&uneven_feno(seed), &FenoPriors::parse(&[prior]).unwrap());
        let truncation = if is_conditional { Truncation::Conditional } else { Truncation::Joint };
        let model = Model { data, design: &data.design, priors, truncation, with_averages: false };
        let (mut scalar, mut vector) = (model.scalar_posterior(), model.posterior());
        let x = near_the_guess(&mut *scalar, seed);
        vector.settle(&x);
        assert_gradient(&*scalar.fixed(Rule { log_daw: 5, ca: 3, log_jaw: 3 }, &x), &x, 1e-6);
        assert_gradient(&*scalar.fixed(Rule { log_daw: 6, ca: 3, log_jaw: 0 }, &x), &x, 1e-6);
        let joint = scalar.joint(&scalar.model().first_guess());
        assert_gradient(&*joint, &joint.start(&mut Random::seed_from_u64(seed)), 1e-6);

        // A block refines its rule as a whole, so the rule must be fine enough for that not to matter.
        let fine = Rule { log_daw: 21, ca: 4, log_jaw: 0 };
        let [scalar_marginal, vector_marginal] = [&scalar, &vector].map(|posterior| posterior.moving(fine));
        prop_assert!((scalar_marginal.value(&x) - vector_marginal.value(&x)).abs() < 5e-3);
        prop_assert!((gradient(&*scalar_marginal, &x) - gradient(&*vector_marginal, &x)).amax() < 5e-2);
        // With every participant at one point, the order of their coordinates does not matter.
        let at = |width: usize| {
            let blocks = (0..37).step_by(width).map(|first| width.min(37 - first));
            x.iter().copied().chain(blocks.flat_map(|count| [6.0, 2.0, 0.3].map(|value| vec![value; count]).concat())).collect::<Vec<_>>()
        };
        let width = if simnuts_lanes::instruction_set() == "scalar" { 1 } else { 16 };
        let [expected, found] = [gradient(&*joint, &at(1)), gradient(&*vector.joint(&vector.model().first_guess()), &at(width))];
        prop_assert!((expected.rows(0, x.len()) - found.rows(0, x.len())).amax() < 1e-4 * expected.amax());
        prop_assert!((expected.sum() - found.sum()).abs() < 1e-4 * expected.amax());
    }

    #[test]
    fn feno_participants_scores_add_up_to_a_weighted_posterior(seed: u64, log_jaw in prop_oneof![Just(0), Just(4)]) {
        let (data, priors) = (&uneven_feno(seed), &FenoPriors::default());
        let model = Model { data, design: &data.design, priors, truncation: Truncation::Joint, with_averages: false };
        let (mut posterior, rule) = (model.scalar_posterior(), Rule { log_daw: 5, ca: 4, log_jaw });
        let (x, weight) = (near_the_guess(&mut *posterior, seed), |who: usize| (who % 4) as f64 * 1.5);
        let whole = |members: &[(usize, f64)]| {
            let weighted = posterior.weighted(members);
            gradient(&*weighted.moving(rule), &x).push(weighted.moving(rule).value(&x))
        };
        let members: Vec<_> = (0..37).map(|who| (who, weight(who))).collect();
        let weights = DVector::from_iterator(37, posterior.members().into_iter().map(weight));
        let (expected, found) = (whole(&members) - whole(&[]), posterior.scores(rule, &x) * weights);
        prop_assert!((&expected - found).amax() < 1e-9 * expected.amax());
    }

    #[test]
    fn regression_gradients_are_right(seed: u64, family in "gaussian|student|logistic|ordinal", terms in r"treatment|treatment \* x \* z|treatment \* z \+ s\(x, k=5\)|treatment \+ s\(x, k=6\) \+ s\(z, k=4\)") {
        let prior = "['coefficients=student_t(4,0,1)', 'intercept=normal(0,1)', 'sigma=gamma(4,4)', 'smooth_sd=gamma(2,2)']";
        let settings = format!("family = '{family}'\nrows = 43\nlevels = 5\nformula = 'y ~ {terms}'\nprior = {prior}");
        let (model, priors) = simulate::<RegressionCalibration>(&settings, seed);
        let posterior = RegressionPosterior::new(&model, &priors).unwrap();
        assert_gradient(&posterior, &posterior.start(&mut Random::seed_from_u64(seed)), 1e-6);
    }

    #[test]
    fn every_family_s_gradient_is_right_with_groups(
        seed: u64,
        family in proptest::sample::select(&Family::ALL[..]),
        groups in r"offset\(o\)|\(1 \| g\)|\(x \| g\)|\(x \+ z \| g\) \+ s\(w, k=4\)|\(x \|\| g\) \+ \(1 \| h\)|\(1 \| h / g\)",
    ) {
        let outcome = match family {
            Family::Binomial => "y | trials(n)",
            Family::Cox => "Surv(time, status)",
            _ => "y",
        };
        let prior = "['coefficients=normal(0,0.5)', 'intercept=normal(0,1)', 'sigma=gamma(4,4)', 'smooth_sd=gamma(2,4)', 'sd=exponential(2)']";
        let settings = format!("family = '{}'\nrows = 83\ngroups = 7\nformula = '{outcome} ~ treatment + x + {groups}'\nprior = {prior}", family.name());
        let (model, priors) = simulate::<RegressionCalibration>(&settings, seed);
        let posterior = RegressionPosterior::new(&model, &priors).unwrap();
        assert_gradient(&posterior, &posterior.start(&mut Random::seed_from_u64(seed)), 1e-6);
    }
}

/// The log-likelihood of one participant, up to a constant, by a plain sum over the standardised θ.
fn brute_force_log_likelihood(manoeuvres: &[Manoeuvre], reported: &[f64]) -> f64 {
    const STEP: f64 = 0.04;
    let [ca, log_caw, log_daw, _, sd_a, sd_b, sd_c, ab, ac, bc, sigma] = reported.try_into().unwrap();
    let sds = Matrix3::from_diagonal(&Vector3::new(sd_a, sd_b, sd_c));
    let root = sds * Matrix3::new(1.0, ab, ac, ab, 1.0, bc, ac, bc, 1.0).cholesky().unwrap().l();
    // Midpoints, starting at the cut. The others are smooth, so far wider steps suit the last of them.
    let axis = |from: f64, step: f64| (0..).map(move |k| from + step * (f64::from(k) + 0.5)).take_while(|&z| z < 6.0);
    let (mut total, mut mass) = (0.0, 0.0);
    for first in axis((-ca / sd_a).max(-6.0), STEP) {
        for (second, third) in axis(-6.0, 2.0 * STEP).flat_map(|z| axis(-6.0, 3.0 * STEP).map(move |own| (z, own))) {
            let z = Vector3::new(first, second, third);
            let (theta, density) = (Vector3::new(ca, log_caw, log_daw) + root * z, (-z.norm_squared() / 2.0).exp());
            let expected = |flow: f64| theta[1].exp() + (theta[0] - theta[1].exp()) * (-theta[2].exp() / flow).exp();
            let squares: f64 = manoeuvres.iter().map(|own| (own.feno / expected(own.flow)).ln().powi(2)).sum();
            (total, mass) = (total + density * (-squares / (2.0 * sigma * sigma)).exp(), mass + density);
        }
    }
    (total / mass).ln()
}

#[test]
fn the_marginal_likelihood_matches_a_brute_force_sum_even_where_the_covariance_is_nearly_singular() {
    let data = &simulate::<FenoScenario>("participants = 20\nflows = [50, 100, 200]\nsigma = 0.2", 1);
    let (design, priors) = (&DesignMatrix::intercept_only(20).unwrap(), &FenoPriors::default());
    let mut posterior = Model { data, design, priors, truncation: Truncation::Joint, with_averages: false }.posterior();
    // The last three before log sigma give log_daw a usual spread, almost none, and almost none of its own.
    let population = |[a, b, c]: [f64; 3]| [2.5, 1.0, 6.0, -0.25, -0.4, 0.0, a, b, c, 0.2_f64.ln()];
    let populations = [[0.9, -0.7, 1.8], [0.1, 0.1, 0.3], [1.0, -1.0, -0.3]].map(population);
    posterior.settle(&populations[0]);
    for rule in [Rule { log_daw: 6, ca: 6, log_jaw: 0 }, Rule { log_daw: 8, ca: 7, log_jaw: 5 }] {
        let (members, density) = (posterior.members(), posterior.moving(rule));
        for place in [0, 9, 19] {
            let errors = populations.map(|x| {
                let mut reported = Vec::new();
                density.report(&x, &mut reported);
                let expected = brute_force_log_likelihood(&data.manoeuvres[members[place]], &reported);
                posterior.scores(rule, &x)[(x.len(), place)] - expected
            });
            assert!(errors.iter().all(|error| (error - errors[0]).abs() < 2e-3), "{rule}: {errors:?}");
        }
    }
}

/// Fixed nodes are checked against these values, so they must not share the closed form's approximations.
#[test]
fn a_fine_rule_s_fixed_nodes_agree_with_its_moving_ones_near_the_mode() {
    let settings = "participants = 200\nsigma = 0.25\nintercepts = [0.5, 3.0, 2.5]";
    let (data, priors) = (&simulate::<FenoScenario>(settings, 1), &FenoPriors::default());
    let (design, rule) = (&DesignMatrix::intercept_only(200).unwrap(), Rule { log_daw: 12, ca: 7, log_jaw: 5 });
    for truncation in [Truncation::Joint, Truncation::Conditional] {
        let mut posterior = Model { data, design, priors, truncation, with_averages: false }.posterior();
        let x = [2.5, 0.5, 5.5, -0.25, -0.4, 0.5, 0.9, -0.7, 1.8, 0.25_f64.ln()];
        posterior.settle(&x);
        for k in 0..x.len() {
            let mut moved = x;
            moved[k] += 0.03;
            let gap = posterior.fixed_values(rule, &x, &[&moved])[0] - posterior.moving(rule).value(&moved);
            assert!(gap.abs() < 0.005, "{truncation:?}, coordinate {k}: {gap}");
        }
    }
}

#[test]
fn participants_posteriors_match_a_brute_force_grid() {
    let mut usual = uneven_feno(3);
    // FeNO that levels off at low flows suggests a high log_daw, and leaves a long shoulder below it.
    let levelling = [(30.0, 25.2), (50.0, 24.0), (100.0, 13.9), (300.0, 6.7)];
    usual.manoeuvres[22] = levelling.map(|(flow, feno)| Manoeuvre { flow, target_flow: flow, feno }).repeat(2);
    let (data, priors) = (&FenoData::new(usual.ids, usual.manoeuvres, usual.design).unwrap(), &FenoPriors::default());
    let mut posterior =
        Model { data, design: &data.design, priors, truncation: Truncation::Joint, with_averages: false }.posterior();
    let (x, mut reported) = (near_the_guess(&mut *posterior, 1), Vec::new());
    posterior.moving(Rule { log_daw: 7, ca: 3, log_jaw: 0 }).report(&x, &mut reported);
    let found = posterior.participants(&vec![&x[..]; 200], 0.95);

    let means = posterior.participant_means(&[&x]);
    assert!(
        means
            .as_flattened()
            .iter()
            .zip(found.as_flattened())
            .all(|(mean, own)| (mean - own.mean).abs() < 0.05 * own.sd)
    );

    let (sds, r, sigma) = (&reported[12..15], &reported[15..18], reported[18]);
    let covariance = Matrix3::new(1.0, r[0], r[1], r[0], 1.0, r[2], r[1], r[2], 1.0)
        .component_mul(&Matrix3::from_fn(|j, k| sds[j] * sds[k]));
    let precision = covariance.try_inverse().unwrap();
    for who in [0, 11, 22] {
        let mean =
            Vector3::from_fn(|k, _| data.design.raw_row(who).zip(&reported[3 * k..]).map(|(x, slope)| x * slope).sum());
        let mut cells = Vec::new();
        for index in 0..120 * 120 * 120 {
            // The grid is in ca, log_daw and log_jaw, over six sds each way.
            let along = |k: usize, step: usize| {
                let (own, floor) = (found[who][k], if k == 0 { 0.0 } else { f64::MIN });
                let low = (own.mean - 6.0 * own.sd).max(floor);
                low + (own.mean + 6.0 * own.sd - low) * (step as f64 + 0.5) / 120.0
            };
            let (ca, log_daw) = (along(0, index % 120), along(2, index / 120 % 120));
            let theta = Vector3::new(ca, along(3, index / 14_400) - log_daw, log_daw);
            let fitted = |flow: f64| theta[1].exp() + (ca - theta[1].exp()) * (-log_daw.exp() / flow).exp();
            let squares: f64 = data.manoeuvres[who].iter().map(|own| (own.feno / fitted(own.flow)).ln().powi(2)).sum();
            cells.push((
                theta,
                (-0.5 * (squares / sigma.powi(2) + (theta - mean).dot(&(precision * (theta - mean))))).exp(),
            ));
        }
        let total: f64 = cells.iter().map(|cell| cell.1).sum();
        for (k, own) in found[who][..3].iter().enumerate() {
            let expect = |function: &dyn Fn(f64) -> f64| {
                cells.iter().map(|(theta, weight)| function(theta[k]) * weight).sum::<f64>() / total
            };
            assert!((expect(&|value| value) - own.mean).abs() < 0.03 * own.sd, "{who} {k} {own:?}");
            assert!(
                (expect(&|value| (value - own.mean).powi(2)).sqrt() / own.sd - 1.0).abs() < 0.03,
                "{who} {k} {own:?}"
            );
            assert!(
                (expect(&|value| f64::from(own.low < value && value < own.high)) - 0.95).abs() < 0.012,
                "{who} {k} {own:?}"
            );
        }
    }
}

#[test]
fn fanova_matches_a_dense_normal_likelihood_in_both_orders_of_elimination() {
    let priors = FanovaPriors::parse(&["paper", "curve_ends=normal(0, 3)"].map(String::from)).unwrap();
    for (patients, times) in [(8, 11), (16, 5), (6, 40), (70, 6)] {
        let mut data =
            simulate::<CurvesTrial>(&format!("participants = {patients}\ntimes = {times}\nstrata = 2\neffect = 1"), 1);
        data.patients[1].readings.drain(1..4);
        data.patients[2].readings.remove(0);
        for (who, patient) in data.patients.iter_mut().enumerate().skip(3) {
            patient.readings.truncate(1 + 7 * who % times);
        }
        let rows: Vec<_> = data
            .patients
            .iter()
            .enumerate()
            .flat_map(|(who, own)| own.readings.iter().map(move |&(time, y)| (who, time, y)))
            .collect();

        let bends =
            DMatrix::from_fn(times - 2, times, |j, k| [1.0, -2.0, 1.0].get(k.wrapping_sub(j)).copied().unwrap_or(0.0));
        let structure = bends.transpose() * bends;
        let scaling = structure.clone().pseudo_inverse(1e-9).unwrap().diagonal().map(f64::ln).mean().exp();
        let pinned = (structure.view((1, 1), (times - 2, times - 2)) * scaling)
            .try_inverse()
            .unwrap()
            .insert_row(0, 0.0)
            .insert_column(0, 0.0)
            .resize(times, times, 0.0);
        let dense = |x: &[f64]| {
            let ([baseline, effect, id, ar1, rho], last) = (FanovaPosterior::scales(x), times as f64 - 1.0);
            let covariance = DMatrix::from_fn(rows.len(), rows.len(), |j, k| {
                let ((a, s, _), (b, t, _)) = (rows[j], rows[k]);
                let curve = |sd: f64| {
                    sd * sd * pinned[(s, t)]
                        + 9.0 * ((s * t) as f64 + (last - s as f64) * (last - t as f64)) / (last * last)
                };
                let stratum = |who: usize| data.design.raw_row(who).last().unwrap();
                curve(baseline)
                    + f64::from(data.patients[a].is_treated && data.patients[b].is_treated) * curve(effect)
                    + 9.0 * stratum(a) * stratum(b)
                    + f64::from(a == b) * (id * id + ar1 * ar1 * rho.powi(s.abs_diff(t) as i32))
            });
            let (y, factor) =
                (DVector::from_iterator(rows.len(), rows.iter().map(|row| row.2)), covariance.cholesky().unwrap());
            let prior: f64 = x[..4].iter().map(|log_sd| -2.0 * log_sd - 5e-5 * (-2.0 * log_sd).exp()).sum();
            prior - x[4] * x[4] / 200.0 - (factor.ln_determinant() + y.dot(&factor.solve(&y))) / 2.0
        };
        let (posterior, first, second) =
            (FanovaPosterior::new(&data, &priors), [0.1, -1.0, -0.5, 0.0, 1.0], [-2.0, 0.7, 0.2, -0.4, -0.6]);
        assert!((posterior.value(&first) - posterior.value(&second) - (dense(&first) - dense(&second))).abs() < 1e-7);
    }
}

/// The prior of a long, nearly straight curve is stiff enough to round the data away, which would show as noise.
#[test]
fn fanova_s_density_is_smooth_on_a_long_grid() {
    let data = simulate::<CurvesTrial>("participants = 4\ntimes = 10000", 1);
    let posterior = FanovaPosterior::new(&data, &FanovaPriors::default());
    for level in [-1.0, -4.0, -8.0] {
        let at = |step: f64| posterior.value(&[level + 1e-4 * step, level + 1e-4 * step, -0.5, -0.2, 1.4]);
        let noise = at(-1.0) - 2.0 * at(0.0) + at(1.0);
        assert!(noise.abs() < 1e-4, "{level}: {noise}");
    }
}
