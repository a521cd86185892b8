//! Generators, methods and models serve each other, and results say how they came about.

use crate::support::{Scratch, filter, number, only};

#[test]
fn p_values_extra_numbers_and_reasons_are_kept_summarised_and_recovered() {
    let scratch = Scratch::with_awkward();
    scratch
        .write("study.toml", "generator = 'point'\nreplicates = 50\nmethods = ['rich', 'plain']\n[grid]\nsize = [3]\n");
    scratch.run("simnuts run study.toml --out study");
    let (rows, summary) = (scratch.table("study/estimates"), scratch.table("study/summary"));
    let own = filter(&rows, &[("method", "rich"), ("status", "ok")]);
    let mean = |of: fn(f64) -> f64| own.iter().map(|row| of(number(row, "estimate"))).sum::<f64>() / own.len() as f64;
    let measure =
        |name: &str| number(only(&summary, &[("method", "rich"), ("subset", "own"), ("measure", name)]), "value");
    assert!(own.iter().all(|row| row["size"] == "3" && number(row, "fit_size") == number(row, "estimate").powi(2)));
    assert!((measure("mean_size") - mean(|y| y * y)).abs() + (measure("mean_twice") - mean(|y| 2.0 * y)).abs() < 1e-12);
    assert_eq!(measure("type_1_error"), mean(|y| f64::from(y > 0.0)));
    assert_eq!(
        only(&scratch.table("study/outcomes"), &[("status", "not_converged")])["reason"],
        "too low: far too low"
    );
    scratch.run("rm -r study/pieces && simnuts summarize study");
    assert!(scratch.table("study/estimates") == rows && scratch.table("study/summary") == summary);
}

#[test]
fn a_model_serves_a_generator_that_is_made_at_run_time() {
    let scratch = Scratch::with_awkward();
    scratch.write(
        "study.toml",
        "generator = 'line'\nreplicates = 300\nmethods = [{name = 'regression', formula = 'y ~ x'}]\n[settings]\neffect = 0.5\n[grid]\nn = [40]\n",
    );
    scratch.run("simnuts run study.toml --out study");
    let summary = scratch.table("study/summary");
    for (measure, ideal) in [("bias", 0.0), ("coverage", 0.95)] {
        let row = only(&summary, &[("setting_n", "40"), ("subset", "own"), ("measure", measure)]);
        assert!(
            (number(row, "value") - ideal).abs() < 4.0 * number(row, "mcse") && number(row, "n") < 300.0,
            "{row:?}"
        );
    }
    scratch.refuses("simnuts run study.toml --out other --set 'regression.formula=y ~ z'", "no column `z`");
    scratch.refuses("simnuts run study.toml --out other --set 'regression.formula=x ~ y'", "has a true value");
}

#[test]
fn a_users_method_analyses_a_file() {
    let scratch = Scratch::with_awkward();
    scratch.write("data.csv", "id,y\na,-3\n");
    let ended = scratch.attempt("simnuts fit point data.csv --methods shrunk,rich --set factor=2 --out fit");
    assert!(
        ended.code == 3 && ended.err.contains("Aim higher.") && scratch.read("fit/report.html").contains("Aim higher."),
        "{ended:?}"
    );
    assert_eq!(only(&scratch.estimates("fit"), &[("method", "shrunk")])["estimate"], "-6");
    scratch.refuses("simnuts fit point data.csv --methods plain --set factor=2 --out other", "unknown key `factor`");
}

#[test]
fn a_fit_records_its_command_and_its_attempts_and_its_draws_suit_r() {
    let scratch = Scratch::with_faults();
    let command = "simnuts fit regression trial.csv --formula 'y ~ arm * sex' --sampler nuts --out fit";
    scratch.run(command);
    let record = scratch.read("fit/command.txt");
    for part in [
        env!("CARGO_PKG_VERSION"),
        command,
        "Data: trial.csv, with 120 rows",
        "Model: regression",
        "sigma student_t(3, 0,",
    ] {
        assert!(record.contains(part), "{part}: {record}");
    }
    let draws = scratch.table("fit/draws");
    assert_eq!(number(scratch.table("fit/attempts").last().unwrap(), "draws"), draws.len() as f64);
    assert!(draws.iter().all(|draw| number(draw, "n_leapfrog__") < (number(draw, "treedepth__") + 1.0).exp2()));
    assert_eq!(draws[0].keys().filter(|name| name.contains("):sex(")).count(), 1);
    let names = ["t[1]", "t[2]", "e[2]", "e[3]", "a[b]", "a[b]:x", "d[0.5]", "o[1,1]", "o[2,1]"].map(String::from);
    assert_eq!(
        simnuts::analysis::draws::column_names(&names).join(" "),
        "t[1] t[2] e(2) e(3) a[b] a[b]:x d(0.5) o[1,1] o[2,1]"
    );
}
