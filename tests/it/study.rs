//! Running, extending and replaying studies.

use crate::support::{Scratch, filter, number, only, read_csv, repository};

const CONFIG: &str = "generator = 'feno'\nreplicates = 4\nmethods = ['u-hb', 'ts-hma']\n[settings]\nparticipants = 400\n[grid]\neffect = [0.1, 0.2]\n";

#[test]
fn the_papers_scenarios_have_their_numbers_and_their_data() {
    let scratch = Scratch::new();
    scratch.run("simnuts run \"$REPO/sim-configs/feno.toml\" --methods ts-hma --replicates 1 --out study");
    let estimates = scratch.estimates("study");
    assert_eq!(estimates.len(), 71 * 8);
    for (scenario, truths) in [
        ("1", ["0", "0", "0"]),
        ("11", ["0.2", "0.2", "0.2"]),
        ("12", ["0.02", "0", "0"]),
        ("51", ["0", "0.2", "0.2"]),
        ("71", ["0.2", "0.2", "0"]),
    ] {
        assert_eq!(
            ["ca.x", "log_caw.x", "log_daw.x"]
                .map(|name| &*only(&estimates, &[("scenario", scenario), ("parameter", name)])["truth"]),
            truths
        );
    }
    // Simulated data may never change, or stored studies could not be extended.
    scratch.run("simnuts simulate \"$REPO/sim-configs/feno.toml\" --scenario 11 --replicate 7 --out one.csv");
    assert_eq!(scratch.read("one.csv").lines().last().unwrap(), "1000,300,2.8306680235076414,-1.256596834026038");
}

/// Stored studies could not be extended if they did.
#[test]
fn the_bytes_of_simulated_trials_never_change() {
    let scratch = Scratch::new();
    for (generator, setting, checksum) in [
        ("trial", "outcome = 'gaussian'", "3538350088 1689"),
        ("trial", "outcome = 'student'", "3197661082 1694"),
        ("trial", "outcome = 'logistic'", "3769910812 993"),
        ("trial", "outcome = 'ordinal'", "254898404 909"),
        ("trial", "outcome = 'binomial'", "129724178 1155"),
        ("trial", "outcome = 'poisson'", "574267168 961"),
        ("trial", "outcome = 'negative-binomial'", "2528468615 995"),
        ("trial", "outcome = 'cox'", "2091060827 1190"),
        ("trial", "clusters = 10\nicc = 0.1", "979399543 1876"),
        ("trial-curves", "times = 6", "765023025 6649"),
    ] {
        let method = if generator == "trial" { "regression" } else { "fanova" };
        let shared = "participants = 40\neffect = 0.5\nstrata = 2\ndropout = 0.1";
        scratch.write(
            "trial.toml",
            format!("generator = '{generator}'\nmethods = ['{method}']\n[settings]\n{shared}\n{setting}"),
        );
        let simulate = "simnuts -q simulate trial.toml --scenario 1 --replicate 3 --out data.csv";
        assert_eq!(
            scratch.run(&format!("rm -f data.csv; {simulate} && cksum < data.csv")).out.trim(),
            checksum,
            "{setting}"
        );
    }
}

#[test]
fn scenario_eleven_shows_the_known_biases() {
    let scratch = Scratch::new();
    scratch.run("simnuts run \"$REPO/sim-configs/feno.toml\" --scenarios 11 --replicates 120 --out study");
    let summary = scratch.table("study/summary");
    // Relative biases in % from the reference programs, and their Monte Carlo error.
    for (method, biases, error) in [
        ("u-hb", [0.0, 0.0, 0.0], 0.0),
        ("u-nlme", [-41.0, 9.8, -10.7], 1.4),
        ("ts-nlme", [-42.4, 38.8, -48.9], 1.0),
        ("ts-nls", [-51.7, 7.5, -45.5], 0.9),
        ("ts-hma", [-8.1, -67.5, 62.4], 2.8),
    ] {
        for (parameter, bias) in ["ca.x", "log_caw.x", "log_daw.x"].into_iter().zip(biases) {
            let row = only(
                &summary,
                &[("method", method), ("parameter", parameter), ("subset", "own"), ("measure", "relative_bias")],
            );
            assert!(
                (100.0 * number(row, "value") - bias).abs() < 4.0 * (100.0 * number(row, "mcse")).hypot(error),
                "{row:?}"
            );
            assert!(number(row, "n") >= 119.0, "{row:?}");
        }
    }
}

#[test]
fn extending_computes_only_what_is_new_and_keeps_the_numbers() {
    let scratch = Scratch::new();
    scratch.write("study.toml", CONFIG);
    scratch.run("simnuts run study.toml --out study");
    let before = scratch.table("study/estimates");
    scratch.write(
        "more.toml",
        CONFIG
            .replace("[0.1, 0.2]", "[0, 0.1, 0.2]")
            .replace("'u-hb', ", "'oracle', 'u-hb', ")
            .replace("= 4\n", "= 5\n"),
    );
    assert!(scratch.run("simnuts run more.toml --out study --dry-run").out.contains("29 fits to compute"));
    assert!(scratch.run("simnuts run more.toml --out study").err.contains("Computed 29 fits"));
    let after = scratch.table("study/estimates");
    assert!(before.iter().all(|row| after.contains(row)));
    assert_eq!(filter(&after, &[("scenario", "3")])[0]["effect"], "0");
    let key = |row: &crate::support::Row| {
        (
            number(row, "scenario") as u32,
            number(row, "replicate") as u32,
            row["method"].clone(),
            row["parameter"].clone(),
        )
    };
    assert!(after.iter().map(key).is_sorted());

    // A scenario's results follow its settings, not its number.
    scratch.run("simnuts run more.toml --out fresh");
    let values = |folder: &str| {
        filter(&scratch.estimates(folder), &[("effect", "0.2")])
            .iter()
            .map(|row| row["estimate"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(values("fresh"), values("study"));

    let manifest = scratch.read("study/study.json");
    for (change, named) in [
        ("seed=2", "`seed` is 1 there and 2 here"),
        ("participants=300", "`participants` is 400"),
        ("u-hb.prior=paper", "`prior` of the method `u-hb`"),
        ("sigma=0.2", "`sigma`"),
    ] {
        scratch.refuses(&format!("simnuts run more.toml --out study --set {change}"), named);
    }
    assert_eq!((scratch.read("study/study.json"), scratch.table("study/estimates")), (manifest, after));
}

#[test]
fn outside_estimates_reach_their_scenario_when_the_config_has_been_reordered() {
    let scratch = Scratch::new();
    let config = CONFIG.replace("'u-hb', ", "");
    scratch.write("study.toml", &config);
    scratch.write("wider.toml", config.replace("[0.1, 0.2]", "[0, 0.1, 0.2]"));
    scratch.write("outside.csv", "scenario,replicate,method,parameter,estimate\n1,1,mine,ca.x,0.05\n");
    scratch.run("simnuts run study.toml --out study && simnuts run wider.toml --out study");
    scratch.refuses("simnuts summarize study --add outside.csv", "number this scenario differently");
    scratch.run("simnuts summarize study --add outside.csv --numbering config");
    let estimates = scratch.estimates("study");
    let row = only(&estimates, &[("method", "mine")]);
    assert_eq!([&row["scenario"], &row["truth"]], ["3", "0"]);
}

#[test]
fn replay_and_simulate_give_the_studys_own_replicate() {
    let scratch = Scratch::new();
    scratch.write("study.toml", CONFIG);
    scratch.run("simnuts run study.toml --out study && simnuts simulate study.toml --scenario 1-2 --replicate 2-3 --out data.parquet");
    assert!(
        scratch
            .run("simnuts replay study --scenario 2 --replicate 3 --out one")
            .err
            .contains("u-hb matches the stored result bit for bit")
    );
    let (study, wanted) = (scratch.estimates("study"), [("scenario", "2"), ("replicate", "3")]);
    assert!(
        filter(&study, &wanted)
            .iter()
            .map(|row| &row["estimate"])
            .eq(scratch.estimates("one").iter().map(|row| &row["estimate"]))
    );
    assert!(
        filter(&scratch.table("data"), &wanted)
            .iter()
            .map(|row| &row["feno"])
            .eq(scratch.table("one/data").iter().map(|row| &row["feno"]))
    );
    assert_eq!(
        filter(&scratch.table("data.truth"), &[("scenario", "2"), ("parameter", "log_jaw.x")])[1]["truth"],
        "0.4"
    );
    assert!(scratch.table("one/draws").len() >= 800);

    scratch.run("simnuts fit feno one/data.parquet --covariates x --methods ts-hma --out fit");
    for (fitted, replayed) in
        scratch.estimates("fit").iter().zip(filter(&scratch.estimates("one"), &[("method", "ts-hma")]))
    {
        assert_eq!(fitted["estimate"], replayed["estimate"]);
    }
}

#[test]
fn until_mcse_stops_at_the_first_precise_check_in_any_shard() {
    let scratch = Scratch::with_example();
    let run = "simnuts run own.toml --methods mean --until-mcse coverage=0.008 --set 'grid.size=[5,20,50]'";
    scratch.run(&format!(
        "{run} --out whole && {run} --out parts --shard 2/2 && {run} --out parts --shard 1/2 && simnuts summarize parts"
    ));
    let estimates = scratch.estimates("whole");
    assert_eq!(estimates, scratch.estimates("parts"));
    for scenario in ["1", "2", "3"] {
        let rows = filter(&estimates, &[("scenario", scenario)]);
        let is_precise = |&n: &usize| {
            let covered = rows[..n]
                .iter()
                .filter(|row| (number(row, "conf_low")..=number(row, "conf_high")).contains(&0.5))
                .count();
            let share = (covered + 2) as f64 / (n + 4) as f64;
            (share * (1.0 - share) / n as f64).sqrt() <= 0.008
        };
        assert_eq!((200..=rows.len()).step_by(100).find(is_precise), Some(rows.len()));
    }
    assert!(scratch.run(&format!("{run} --out capped --replicates 250")).err.contains("reached the cap"));
    assert_eq!(scratch.estimates("capped").len(), 750);
}

#[test]
fn the_example_finds_the_robust_fit_better_and_survives_a_panic() {
    let scratch = Scratch::with_example();
    let ended = scratch.run("simnuts run own.toml --set size=50 --set 'grid.nu=[3,-1]' --replicates 300 --out study");
    assert!(
        ended.out.contains("the generator failed, panicked, nu must be positive") && !ended.err.contains("panicked at"),
        "{ended:?}"
    );
    let summary = scratch.table("study/summary");
    let value = |scenario, method, measure| {
        number(
            only(&summary, &[("scenario", scenario), ("method", method), ("subset", "own"), ("measure", measure)]),
            "value",
        )
    };
    assert!(value("1", "robust", "rmse") < value("1", "mean", "rmse"));
    assert!((value("1", "robust", "coverage") - 0.95).abs() < 4.0 * (0.95_f64 * 0.05 / 300.0).sqrt());
    assert!(value("2", "mean", "convergence").is_nan());
    assert_eq!(filter(&scratch.estimates("study"), &[("status", "no_data"), ("estimate", "")]).len(), 600);
}

#[test]
fn a_generator_that_fails_counts_against_no_method() {
    let scratch = Scratch::new();
    scratch.write("study.toml", "generator = 'feno'\nreplicates = 200\nmethods = ['oracle', 'ts-hma']\n[settings]\nparticipants = 6\ncovariate_type = 'binary'");
    let ended = scratch.run("simnuts run study.toml --out study && simnuts simulate study.toml --scenario 1 --replicate 1-200 --out all.parquet");
    let (outcomes, summary) = (scratch.table("study/outcomes"), scratch.table("study/summary"));
    let blamed = only(&outcomes, &[("status", "no_data")]);
    assert!(blamed["method"] == "<generator>" && blamed["reason"].contains("`x` is constant"), "{blamed:?}");
    let convergence =
        only(&summary, &[("method", "oracle"), ("parameter", "ca.x"), ("subset", "own"), ("measure", "convergence")]);
    assert_eq!([number(convergence, "value"), number(convergence, "n")], [1.0, 200.0 - number(blamed, "fits")]);
    assert!(ended.err.contains(&format!("left out {} data sets", blamed["fits"])), "{}", ended.err);
}

#[test]
fn a_config_still_runs_after_an_axis_was_added_on_the_command_line() {
    let scratch = Scratch::new();
    scratch.write("study.toml", CONFIG.replace("'u-hb', ", ""));
    scratch.run("simnuts run study.toml --out study --set 'grid.sigma=[0.1,0.2]'");
    let before = scratch.table("study/estimates");
    assert!(scratch.run("simnuts run study.toml --out study").err.contains("Computed 0 fits"));
    assert_eq!(scratch.table("study/estimates"), before);
}

#[test]
fn data_from_a_smooth_are_the_same_on_every_processor() {
    let scratch = Scratch::new();
    scratch.run(
        "simnuts simulate \"$REPO/sim-configs/calibration-regression.toml\" --scenario 2 --replicate 1 --out one.csv",
    );
    // From a processor with fused multiply-adds, and from one without.
    assert_eq!(scratch.run("cksum < one.csv").out.trim(), "1432093534 4158");
}

#[test]
fn every_shipped_config_and_template_runs() {
    let scratch = Scratch::new();
    scratch.run("for kind in feno trial trial-curves; do simnuts init --template $kind $kind.toml || exit 1; done");
    let shipped = std::fs::read_dir(repository("sim-configs")).unwrap().map(|entry| entry.unwrap().path());
    for (index, config) in
        shipped.chain(["feno", "trial", "trial-curves"].map(|kind| scratch.path(&format!("{kind}.toml")))).enumerate()
    {
        scratch.run(&format!(
            "simnuts run '{}' --scenarios 1 --replicates 2 --out {index} && simnuts summarize {index} --csv",
            config.display()
        ));
        assert!(scratch.estimates(&index.to_string()).iter().all(|row| row["status"] == "ok"), "{config:?}");
        assert_eq!(
            read_csv(&scratch.path(&format!("{index}/summary.csv"))).len(),
            scratch.table(&format!("{index}/summary")).len()
        );
    }
}

#[test]
fn a_folder_of_format_one_opens_and_extends() {
    let scratch = Scratch::new();
    scratch.run(
        "cp -R \"$REPO/tests/data/format-1\" old && simnuts summarize old && simnuts run old/study.toml --out new",
    );
    let frequentist = |folder: &str| {
        filter(&scratch.estimates(folder), &[("method", "ts-hma")])
            .iter()
            .map(|row| number(row, "estimate"))
            .collect::<Vec<_>>()
    };
    assert_eq!(frequentist("old").len(), 32);
    assert!(frequentist("old").iter().zip(frequentist("new")).all(|(old, new)| (old - new).abs() < 1e-10));
    assert!(scratch.run("simnuts run old/study.toml --out old --replicates 3").err.contains("Computed 4 fits"));
}
