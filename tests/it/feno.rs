//! `fit feno` against CmdStan, R and the exact statements of the methods, on simulated data.

use crate::support::{Row, Scratch, assert_posterior, filter, number, only, read_csv, repository};

const DATA_SETS: [(&str, &str); 3] = [("balanced", "x"), ("cohort", "trap,age,sex,asthma"), ("small", "x")];
const FREQUENTIST: &str = "ts-hma,ts-nls,ts-nlme,u-nlme,ts-nls-constrained,ts-nls-weighted";

fn expected(name: &str) -> Vec<Row> {
    read_csv(&repository(&format!("tests/data/{name}.expected.csv")))
}

fn fit(name: &str, covariates: &str, options: &str) -> String {
    format!(
        "simnuts fit feno \"$REPO/tests/data/{name}.csv\" --covariates {covariates} --out fit --overwrite {options}"
    )
}

#[test]
fn bayesian_methods_match_stan() {
    let scratch = Scratch::new();
    for (name, covariates) in DATA_SETS {
        let expected = expected(name);
        for group in
            expected.chunk_by(|a, b| a["method"] == b["method"]).filter(|group| group[0]["method"].starts_with("u-hb"))
        {
            let ended = scratch.run(&fit(
                name,
                covariates,
                &format!("--methods {} --prior {}", group[0]["method"], group[0]["prior"]),
            ));
            assert!(ended.err.contains("Took the marginal form"), "{}", ended.err);
            assert_posterior(&scratch, "fit", &group.iter().collect::<Vec<_>>(), true);
        }
    }
}

#[test]
fn the_joint_form_matches_stan_and_the_marginal_forms_participants() {
    let scratch = Scratch::new();
    assert!(scratch.run(&fit("balanced", "x", "--prior paper")).err.contains("a polynomial for the rest"));
    let marginal = scratch.table("fit/participants");
    assert!(
        scratch.run(&fit("balanced", "x", "--prior paper --form joint --ess 400")).err.contains("Took the joint form")
    );
    assert_posterior(&scratch, "fit", &filter(&expected("balanced"), &[("method", "u-hb")]), true);
    assert_eq!(marginal.len(), 4000);
    let distances = marginal.iter().zip(scratch.table("fit/participants")).flat_map(|(marginal, joint)| {
        ["estimate", "conf_low", "conf_high"]
            .map(|column| ((number(marginal, column) - number(&joint, column)) / number(marginal, "std_error")).abs())
    });
    assert!(distances.sum::<f64>() / 12_000.0 < 0.07);
}

/// Its first stage is the posterior with no covariates, which the joint form gives exactly.
#[test]
fn ts_hb_regresses_the_posterior_means_on_the_covariates() {
    let scratch = Scratch::new();
    scratch.run(&fit("small", "x", "--methods ts-hb"));
    scratch.run("simnuts fit feno \"$REPO/tests/data/small.csv\" --form joint --ess 400 --out first");
    let (data, means) = (read_csv(&repository("tests/data/small.csv")), scratch.table("first/participants"));
    // The sd over seeds of the difference between the two slopes, in standard errors. It comes from the population's draws.
    for (name, noise) in [("ca", 0.06), ("log_caw", 0.06), ("log_daw", 0.2)] {
        let point = |row: &&Row| (number(filter(&data, &[("id", &row["id"])])[0], "x"), number(row, "estimate"));
        let points: Vec<_> = filter(&means, &[("parameter", name)]).iter().map(point).collect();
        let sum = |term: &dyn Fn(f64, f64) -> f64| points.iter().map(|&(x, y)| term(x, y)).sum::<f64>();
        let count = points.len() as f64;
        let (mean_x, mean_y) = (sum(&|x, _| x) / count, sum(&|_, y| y) / count);
        let spread = sum(&|x, _| (x - mean_x).powi(2));
        let slope = sum(&|x, y| (x - mean_x) * y) / spread;
        let error = (sum(&|x, y| (y - mean_y - slope * (x - mean_x)).powi(2)) / (count - 2.0) / spread).sqrt();
        let estimates = scratch.table("fit/estimates");
        let found = only(&estimates, &[("parameter", &format!("{name}.x"))]);
        assert!((number(found, "estimate") - slope).abs() < 4.5 * noise * error, "{found:?} vs {slope}");
        assert!((number(found, "std_error") / error - 1.0).abs() < 1.5 * noise, "{found:?} vs {error}");
    }
}

/// Three flows say little about `log_daw`, so the posterior reaches an sd of zero and fixed nodes cannot serve.
#[test]
fn a_coreset_gives_the_joint_form_s_posterior() {
    let scratch = Scratch::new();
    scratch.run("simnuts simulate \"$REPO/sim-configs/feno.toml\" --scenario 6 --replicate 1 --set 'flows=[50,100,200]' --set participants=400 --out data.csv");
    let [coreset, joint] = [("auto", "for a coreset of"), ("joint", "Took the joint form")].map(|(form, remark)| {
        let ended =
            scratch.run(&format!("simnuts fit feno data.csv --covariates x --ess 400 --form {form} --out {form}"));
        assert!(ended.err.contains(remark), "{}", ended.err);
        scratch.table(&format!("{form}/estimates"))
    });
    for (own, exact) in coreset.iter().zip(&joint) {
        let variance = |row: &Row| number(row, "std_error").powi(2) / number(row, "ess_bulk");
        let distance = (number(own, "estimate") - number(exact, "estimate")).abs();
        assert!(distance < 4.0 * (variance(own) + variance(exact)).sqrt(), "{own:?} {exact:?}");
    }
}

#[test]
fn vague_priors_on_a_small_study_are_not_passed_off_as_converged() {
    let scratch = Scratch::new();
    for seed in 1..=3 {
        let ended = scratch.attempt(&fit("small", "x", &format!("--prior paper --seed {seed}")));
        assert!(ended.code == 3 && ended.out.contains("NOT CONVERGED") && ended.err.contains("ridge"), "{ended:?}");
    }
}

#[test]
fn frequentist_methods_match_their_references() {
    let scratch = Scratch::new();
    for (name, covariates) in DATA_SETS {
        scratch.run(&fit(name, covariates, &format!("--methods {FREQUENTIST}")));
        let estimates = scratch.estimates("fit");
        for row in expected(name).iter().filter(|row| !row["method"].starts_with("u-hb")) {
            let (found, se) = (
                only(&estimates, &[("method", &row["method"]), ("parameter", &row["parameter"])]),
                number(row, "std_error"),
            );
            let tolerance = match &*row["method"] {
                "ts-nls" => 0.15 * se,
                "ts-hma" => 1e-4,
                _ if se.is_nan() => 1e-4,
                _ => 0.02 * se,
            };
            for (own, theirs) in [("estimate", "estimate"), ("conf_low", "lower"), ("conf_high", "upper")]
                .into_iter()
                .filter(|pair| !row[pair.1].is_empty())
            {
                assert!((number(found, own) - number(row, theirs)).abs() < tolerance, "{found:?} vs {row:?}");
            }
            assert!(se.is_nan() || (number(found, "std_error") / se - 1.0).abs() < 0.01, "{found:?} vs {row:?}");
        }
    }
}

#[test]
fn stage_one_loses_the_right_participants_and_the_variants_follow_their_definitions() {
    let scratch = Scratch::new();
    scratch.run(&fit("balanced", "x", &format!("--methods {FREQUENTIST}")));
    let (participants, reference) =
        (scratch.table("fit/participants"), read_csv(&repository("tests/data/balanced.stage1.csv")));
    let ca = |method| filter(&participants, &[("method", method), ("parameter", "ca")]);
    let (plain, constrained) = (ca("ts-nls"), ca("ts-nls-constrained"));
    let agreeing = plain
        .iter()
        .zip(filter(&reference, &[("method", "ts-nls")]))
        .filter(|(own, theirs)| own["id"] == theirs["id"] && own["estimate"].is_empty() == theirs["ca"].is_empty());
    assert!(agreeing.count() >= 995);

    let pairs = || {
        plain
            .iter()
            .zip(&constrained)
            .map(|(plain, constrained)| (number(plain, "estimate"), number(constrained, "estimate")))
            .filter(|(a, b)| !(a + b).is_nan())
    };
    assert!(pairs().all(|(plain, constrained)| (plain.max(0.001) - constrained).abs() < 1e-3));
    assert!(pairs().filter(|pair| pair.1 == 0.001).count() > 20);

    let x: Vec<f64> =
        read_csv(&repository("tests/data/balanced.csv")).iter().step_by(8).map(|row| number(row, "x")).collect();
    let kept = || {
        plain
            .iter()
            .zip(&x)
            .filter(|(row, _)| !row["estimate"].is_empty())
            .map(|(row, &x)| (number(row, "std_error").powi(-2), x, number(row, "estimate")))
    };
    let mean = kept().map(|(w, x, _)| w * x).sum::<f64>() / kept().map(|(w, ..)| w).sum::<f64>();
    let slope = kept().map(|(w, x, y)| w * (x - mean) * y).sum::<f64>()
        / kept().map(|(w, x, _)| w * (x - mean).powi(2)).sum::<f64>();
    let estimates = scratch.estimates("fit");
    let found = only(&estimates, &[("method", "ts-nls-weighted"), ("parameter", "ca.x")]);
    assert!((number(found, "estimate") - slope).abs() < 1e-9);
    assert_eq!(number(found, "lost"), 1000.0 - kept().count() as f64);
}

#[test]
fn row_order_ids_layout_and_units_change_nothing() {
    let scratch = Scratch::new();
    let rows = read_csv(&repository("tests/data/balanced.csv"));
    let shuffled = (0..rows.len()).map(|k| &rows[k * 2741 % rows.len()]);
    let renamed: String = shuffled
        .map(|row| {
            format!(
                "P{};{};{};{}\r\n",
                number(row, "id") * 37.0 % 1009.0,
                number(row, "flow") * 0.06,
                row["feno"],
                row["x"]
            )
        })
        .collect();
    scratch
        .write("long.csv", format!("Exported data\r\n\r\n ID ;Flow (L/min);FeNO;X\r\n{}", renamed.replace('.', ",")));
    let wide = rows.chunks(8).map(|own| {
        format!(
            "{}\t{}\t60\t0.2\t9\t{}\n",
            own[0]["id"],
            own[0]["x"],
            own.iter().map(|row| &*row["feno"]).collect::<Vec<_>>().join("\t")
        )
    });
    scratch.write(
        "wide.tsv",
        format!(
            "id\tx\t25OHD\tfeno_100_sd\tfeno_t12\tfeno_at_30\tfeno_at_30.1\tFeNO 50 a\tFeNO 50 b\tfeno100_1\tfeno100_2\t300\t300\n{}",
            wide.collect::<String>()
        ),
    );
    scratch.run(&fit("balanced", "x", &format!("--methods {FREQUENTIST}")));
    for file in ["long.csv", "wide.tsv"] {
        scratch.run(&format!("simnuts fit feno {file} --covariates x --methods {FREQUENTIST} --out other --overwrite"));
        for (clean, other) in scratch.estimates("fit").iter().zip(scratch.estimates("other")) {
            assert!((number(clean, "estimate") - number(&other, "estimate")).abs() < 1e-8, "{clean:?} vs {other:?}");
        }
    }
}

#[test]
fn incomplete_rows_are_counted_and_a_method_that_cannot_apply_leaves_the_others() {
    let scratch = Scratch::new();
    let text = std::fs::read_to_string(repository("tests/data/small.csv")).unwrap().replace(",300,", ",200,");
    scratch.write("data.csv", format!("{text}1,30,NA,0.1891\n1,,5,0.1891\n99,30,10,\n99,50,8,\n"));
    let ended = scratch.run("simnuts fit feno data.csv --covariates x --methods ts-hma,u-nlme --out fit");
    for remark in ["Dropped 2 manoeuvres", "Dropped 1 participant with", "choose from 30, 50, 100, 200"] {
        assert!(ended.err.contains(remark), "{}", ended.err);
    }
    let estimates = scratch.estimates("fit");
    assert_eq!(only(&estimates, &[("method", "ts-hma"), ("parameter", "ca.x")])["status"], "failed");
    assert_eq!(only(&estimates, &[("method", "u-nlme"), ("parameter", "ca.x")])["status"], "ok");
    scratch.run("simnuts fit feno data.csv --covariates x --methods ts-hma --hma-flows 30,100,200 --out chosen");
}

#[test]
fn intervals_cover_the_true_theta_and_average_effects_match_the_oracle() {
    let scratch = Scratch::new();
    scratch.run(r#"c="$REPO/sim-configs/feno-secondary.toml"; s="--set participants=6000"
        simnuts simulate "$c" $s --scenario 11 --replicate 1 --out data.csv && simnuts fit feno data.csv --covariates x --ess 400 --out fit &&
        simnuts run "$c" $s --scenarios 11 --replicates 1 --methods oracle --out study && simnuts replay study --scenario 11 --replicate 1 --out truth"#);
    let (found, truth) = (scratch.table("fit/participants"), scratch.table("truth/participants"));
    let covered = found.iter().zip(&truth).filter(|(own, truth)| {
        (number(own, "conf_low")..number(own, "conf_high")).contains(&number(truth, "estimate"))
    });
    // Four binomial errors, counting each participant once.
    assert!((covered.count() as f64 / 24_000.0 - 0.95).abs() < 4.0 * (0.95_f64 * 0.05 / 6000.0).sqrt());
    let (estimates, oracle) = (scratch.estimates("fit"), scratch.estimates("truth"));
    for name in ["ca.x", "log_caw.x", "log_daw.x", "log_jaw.x"] {
        let (average, oracle) =
            (only(&estimates, &[("parameter", &format!("average.{name}"))]), only(&oracle, &[("parameter", name)]));
        // The oracle is efficient, so the difference has the difference of the variances.
        let sd = (number(average, "std_error").powi(2) - 0.9 * number(oracle, "std_error").powi(2)).sqrt();
        assert!(
            (number(average, "estimate") - number(oracle, "estimate")).abs() < 4.0 * sd,
            "{average:?} vs {oracle:?}"
        );
    }
}
