//! `summary.parquet` against a plain calculation from `estimates.parquet`.

use crate::support::{Row, Scratch, filter, number, only};

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

fn sd(values: &[f64]) -> f64 {
    let centre = mean(values);
    if values.len() < 2 {
        f64::NAN
    } else {
        (values.iter().map(|value| (value - centre).powi(2)).sum::<f64>() / (values.len() - 1) as f64).sqrt()
    }
}

/// The value, its Monte Carlo error and the count. `counted` are the rows that converged among `attempted`.
fn calculate(measure: &str, counted: &[&Row], attempted: usize, truth: f64) -> (f64, f64, usize) {
    let column = |value: &dyn Fn(&Row) -> f64| {
        counted.iter().map(|row| value(row)).filter(|value| !value.is_nan()).collect::<Vec<_>>()
    };
    let average = |values: &[f64]| (mean(values), sd(values) / (values.len() as f64).sqrt(), values.len());
    let root = |values: &[f64]| {
        (mean(values).sqrt(), (sd(values).powi(2) / (4.0 * values.len() as f64 * mean(values))).sqrt(), values.len())
    };
    let share =
        |hits: usize, n: usize| (hits as f64 / n as f64, ((hits * (n - hits)) as f64 / (n * n * n) as f64).sqrt(), n);
    let (errors, lengths) = (
        column(&|row| number(row, "estimate") - truth),
        column(&|row| number(row, "conf_high") - number(row, "conf_low")),
    );
    let holding = |value: f64| {
        counted.iter().filter(|row| (number(row, "conf_low")..=number(row, "conf_high")).contains(&value)).count()
    };
    match measure {
        "bias" => average(&errors),
        "relative_bias" => average(&errors.iter().map(|error| error / truth).collect::<Vec<_>>()),
        "empirical_se" => (sd(&errors), sd(&errors) / (2.0 * (errors.len() as f64 - 1.0)).sqrt(), errors.len()),
        "model_se" => root(&column(&|row| number(row, "std_error").powi(2))),
        "rmse" => root(&errors.iter().map(|error| error * error).collect::<Vec<_>>()),
        "coverage" => share(holding(truth), lengths.len()),
        "bias_eliminated_coverage" => share(holding(truth + mean(&errors)), lengths.len()),
        "ci_length" => average(&lengths),
        "power" | "type_1_error" => share(lengths.len() - holding(0.0), lengths.len()),
        "power_with_failures" => share(lengths.len() - holding(0.0), attempted),
        "convergence" => share(counted.len(), attempted),
        "lost" => average(&column(&|row| number(row, "lost"))),
        other => panic!("unknown measure {other}"),
    }
}

#[test]
fn summaries_are_right_with_failures_gaps_and_outside_estimates() {
    let scratch = Scratch::new();
    // With so few participants stage I often leaves too few.
    scratch.write("study.toml", "generator = 'feno'\nreplicates = 40\nmethods = ['ts-nls', 'ts-hma']\n[settings]\npattern = 2\neffect = -0.5\nsigma = 0.3\n[grid]\nparticipants = [6, 7, 8]");
    let mut outside =
        String::from("scenario,replicate,method,parameter,estimate,std_error,conf_low,conf_high,status\n");
    for replicate in 1..=40 {
        let (estimate, error) = (f64::from(replicate % 7) / 4.0 - 1.0, if replicate == 3 { "NA" } else { "0.3" });
        let statuses = [
            if replicate % 5 == 0 { "not_converged" } else { "ok" },
            if replicate == 9 { "ok" } else { "failed" },
            "failed",
        ];
        for (scenario, status) in (1..).zip(statuses) {
            outside += &format!(
                "{scenario},{replicate},mine,ca.x,{estimate},{error},{},{},{status}\n",
                estimate - 0.6,
                estimate + 0.4 + f64::from(replicate) / 99.0
            );
        }
    }
    scratch.write("mine.csv", &outside);
    scratch.run("simnuts run study.toml --out study");
    for (from, to, cause) in [
        ("ca.x", "ca.z", "did you mean `ca.x`?"),
        ("mine", "ts-nls", "its own method"),
        ("\n3,", "\n4,", "from 1 to 3"),
        ("\n1,2,", "\n1,1,", "appears twice"),
    ] {
        scratch.write("bad.csv", outside.replace(from, to));
        scratch.refuses("simnuts summarize study --add bad.csv", cause);
    }
    let ended = scratch.run("simnuts summarize study --add mine.csv && simnuts run study.toml --out study");
    assert!(ended.out.contains("too few participants are left after stage I"), "{}", ended.out);

    let (estimates, summary) = (scratch.estimates("study"), scratch.table("study/summary"));
    for row in &summary {
        let (scenario, truth) = (filter(&estimates, &[("scenario", &row["scenario"])]), number(row, "truth"));
        let own: Vec<&Row> = scenario
            .iter()
            .copied()
            .filter(|own| own["method"] == row["method"] && own["parameter"] == row["parameter"])
            .collect();
        let all_converged =
            |replicate: &str| scenario.iter().all(|other| other["replicate"] != replicate || other["status"] == "ok");
        let counted: Vec<&Row> = own
            .iter()
            .copied()
            .filter(|own| own["status"] == "ok" && (row["subset"] == "own" || all_converged(&own["replicate"])))
            .collect();
        let (value, mcse, n) = calculate(&row["measure"], &counted, own.len(), truth);
        for (column, expected) in
            [("value", value), ("mcse", mcse), ("n", n as f64), ("truth", number(own[0], "truth"))]
        {
            let found = number(row, column);
            assert!(
                found.is_nan() && expected.is_nan() || (found - expected).abs() <= 1e-9 * (1.0 + expected.abs()),
                "{row:?}: {column} should be {expected}"
            );
        }
        assert!(!["power", "relative_bias"].contains(&&*row["measure"]) || truth != 0.0);
        assert!(row["measure"] != "type_1_error" || truth == 0.0);
    }
    let count = |scenario, measure| {
        &only(&summary, &[("scenario", scenario), ("method", "mine"), ("subset", "own"), ("measure", measure)])["n"]
    };
    assert_eq!(
        [count("1", "bias"), count("1", "model_se"), count("2", "bias"), count("3", "bias")],
        ["32", "31", "1", "0"]
    );
}

#[test]
fn a_study_can_set_its_level_and_its_test() {
    let scratch = Scratch::with_example();
    type Rejects = fn(f64, f64) -> bool;
    let tests: [(&str, Rejects, [&str; 2]); 3] = [
        ("equivalence", |low, high| -0.5 < low && high < 0.5, ["power", "type_1_error"]),
        ("greater", |low, _| low > 0.5, ["type_1_error", "type_1_error"]),
        ("less", |_, high| high < 0.5, ["power", "type_1_error"]),
    ];
    for (test, rejects, measures) in tests {
        scratch.run(&format!("simnuts run own.toml --methods mean --set size=50 --set 'grid.location=[0,0.5]' --set level=0.8 --set margin=0.5 --set test={test} --out study"));
        let (estimates, summary) = (scratch.estimates("study"), scratch.table("study/summary"));
        for (scenario, measure) in ["1", "2"].into_iter().zip(measures) {
            let hits = filter(&estimates, &[("scenario", scenario)])
                .iter()
                .filter(|row| rejects(number(row, "conf_low"), number(row, "conf_high")))
                .count();
            let value = |measure| {
                number(only(&summary, &[("scenario", scenario), ("subset", "own"), ("measure", measure)]), "value")
            };
            assert_eq!(value(measure), hits as f64 / 500.0);
            assert!((value("coverage") - 0.8).abs() < 4.0 * (0.16_f64 / 500.0).sqrt());
        }
    }
}

/// A study of `ca.x` = 0.1 with ten replicates, and a file for `--add` with these columns after the keys.
fn add(scratch: &Scratch, method: &str, columns: &str, row: impl Fn(f64) -> String) -> crate::support::Ended {
    scratch.write(
        "study.toml",
        "generator = 'feno'\nreplicates = 10\nmethods = ['oracle']\n[settings]\nparticipants = 9\neffect = 0.1",
    );
    let rows: String = (1..=10).map(|k| format!("1,{k},{method},{}\n", row(f64::from(k) / 10.0))).collect();
    scratch.write("mine.csv", format!("scenario,replicate,method,parameter,{columns}\n{rows}"));
    scratch.attempt("simnuts run study.toml --out study -q && simnuts summarize study --add mine.csv")
}

#[test]
fn outside_estimates_may_have_open_intervals_other_names_or_only_a_standard_error() {
    let scratch = Scratch::new();
    let value = |method: &str, measure: &str| {
        number(
            only(&scratch.table("study/summary"), &[("method", method), ("subset", "own"), ("measure", measure)]),
            "value",
        )
    };
    add(&scratch, "open", "estimate,conf_low,conf_high", |x| format!("ca.x,{x},{},Inf", x - 0.45));
    assert_eq!(["coverage", "power", "ci_length"].map(|measure| value("open", measure)), [0.5, 0.6, f64::INFINITY]);
    add(&scratch, "named", "estimate,se,lower,upper", |x| format!("ca.x,{x},0.3,{},{}", x - 0.25, x + 0.25));
    assert_eq!(["coverage", "power", "model_se"].map(|measure| value("named", measure)), [0.3, 0.8, 0.3]);
    // 1.96 and, with 3 degrees of freedom, 3.18 standard errors.
    assert!(add(&scratch, "wald", "estimate,std_error", |x| format!("ca.x,{x},0.2")).err.contains("Wald interval"));
    add(&scratch, "t", "estimate,std_error,df", |x| format!("ca.x,{x},0.2,3"));
    assert_eq!([value("wald", "coverage"), value("t", "coverage")], [0.4, 0.7]);
    let ended = add(&scratch, "bare", "estimate,sigma", |x| format!("ca.x,{x},0.2"));
    assert!(ended.code == 0 && ended.err.contains("10 estimates have no interval"), "{ended:?}");
}

#[test]
fn a_second_file_can_add_a_parameter_but_not_change_an_estimate() {
    let scratch = Scratch::new();
    add(&scratch, "mine", "estimate", |x| format!("log_daw.x,{x}"));
    let ended = add(&scratch, "mine", "estimate", |x| format!("ca.x,{}", -x));
    assert!(ended.err.contains("Added 10 fits") && !ended.err.contains("another config"), "{ended:?}");
    let estimates = scratch.estimates("study");
    let third = filter(&estimates, &[("method", "mine"), ("replicate", "3")]);
    let cells = third.iter().map(|row| ["parameter", "estimate", "truth"].map(|name| &*row[name]));
    assert!(cells.eq([["ca.x", "-0.3", "0.1"], ["log_daw.x", "0.3", "0.1"]]), "{third:?}");
    assert!(add(&scratch, "mine", "estimate", |x| format!("log_daw.x,{x}")).err.contains("Added 0 fits"));
    assert!(add(&scratch, "mine", "estimate", |x| format!("ca.x,{x}")).err.contains("has other estimates from `mine`"));
    assert_eq!(scratch.estimates("study"), estimates);
}
