//! `bench` on targets with exact answers.

use simnuts::{
    bench::{Config, Known, exact, measure},
    sampler::Sampler,
};

use crate::support::{Scratch, filter, number};

#[test]
fn auto_is_right_and_needs_fewer_gradients_than_nuts() {
    let scratch = Scratch::new();
    scratch.write(
        "bench.toml",
        "samplers = ['auto', 'nuts', 'mclmc']\nrepeats = 1\ness = 1000\ntargets = ['gaussian', 'banana', 'heavy_tail']",
    );
    assert!(scratch.run("simnuts bench bench.toml --out bench").out.contains("mclmc (not exact)"));
    let rows = scratch.table("bench/bench");
    let (auto, nuts) = (filter(&rows, &[("sampler", "auto")]), filter(&rows, &[("sampler", "nuts")]));
    // The worst of 200 comparisons exceeds 5 once in 10,000 runs.
    assert!(
        auto.len() == 3 && auto.iter().all(|row| row["status"] == "ok" && number(row, "max_abs_z") < 5.0),
        "{auto:?}"
    );
    assert!(number(auto[0], "ess_per_gradient") > 10.0 * number(nuts[0], "ess_per_gradient"));
    scratch.write("bench.toml", "targets = ['garch']");
    scratch.refuses("simnuts bench bench.toml --out other", "needs `posteriordb`");
}

#[test]
fn a_wrong_answer_shows_as_wrong() {
    let config = Config { samplers: vec![Sampler::Auto], repeats: 1, ..Config::default() };
    let table = measure("mine", &*exact::banana().0, &[Known::exact("x", 0.0, 1.2)], &config, &|| ()).unwrap();
    assert!(table.column("max_abs_z").unwrap().number(0) > 6.0);
}
