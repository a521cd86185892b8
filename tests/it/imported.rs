//! `summarize FILE`.

use itertools::{Itertools, iproduct};

use crate::support::{Scratch, number, only};

#[test]
fn a_studys_own_table_gives_its_own_summary() {
    let scratch = Scratch::with_awkward();
    scratch.write(
        "study.toml",
        "generator = 'point'\nreplicates = 40\nlevel = 0.8\nmethods = ['rich', 'plain']\n[grid]\nsd = [1, 1.5]\n",
    );
    scratch.run("simnuts run study.toml --out study && simnuts summarize study/estimates.parquet --out copy && simnuts report copy");
    for table in ["estimates", "summary", "outcomes"] {
        assert!(scratch.table(&format!("copy/{table}")) == scratch.table(&format!("study/{table}")), "{table}");
    }
    scratch.refuses("simnuts summarize study/estimates.parquet --out study --overwrite", "holds a study");
}

#[test]
fn further_columns_become_axes_or_extra_numbers_unless_that_is_unclear() {
    let scratch = Scratch::new();
    let table = |replicate: fn(usize, usize) -> usize| {
        let row = |(place, (n, shape, rep)): (usize, (usize, &str, usize))| {
            format!("{n};{shape};{};ols;b;1;{};2;{}", replicate(place, rep), rep + n, rep % 3)
        };
        format!(
            "n;shape;rep;method;term;truth;estimate;se;steps\n{}\n",
            iproduct!([10, 20], ["a", "b"], 0..9).enumerate().map(row).join("\n")
        )
    };
    scratch.write("own.csv", table(|_, rep| rep));
    scratch.write("through.csv", table(|place, _| place + 1));
    scratch.refuses("simnuts summarize through.csv --out named", "name the settings with --axes");
    scratch.run("simnuts summarize own.csv --out found && simnuts summarize through.csv --axes n,shape --out named");
    let summary = scratch.table("found/summary");
    let value = |measure| {
        number(only(&summary, &[("setting_n", "20"), ("shape", "b"), ("subset", "own"), ("measure", measure)]), "value")
    };
    assert!(
        (value("bias") - 23.0).abs() + (value("mean_steps") - 1.0).abs() < 1e-12
            && summary == scratch.table("named/summary")
    );
    scratch.refuses(
        "tail -1 own.csv > last && cat last >> own.csv && simnuts summarize own.csv --out twice",
        "appears twice",
    );
}
