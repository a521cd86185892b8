//! Time limits, changed code, and redoing or removing a method.

use std::{thread::sleep, time::Duration};

use crate::support::{Scratch, filter, number};

const RUN: &str = "simnuts run study.toml --out study";

fn study(methods: &str) -> Scratch {
    let scratch = Scratch::with_awkward();
    scratch.write(
        "study.toml",
        format!("generator = 'point'\nreplicates = 6\nmethods = [{methods}]\n[grid]\nsize = [1, 2]\n"),
    );
    scratch
}

/// The processes that run the scratch folder's program.
fn processes(scratch: &Scratch) -> usize {
    let programs =
        std::fs::read_dir("/proc").unwrap().filter_map(|entry| std::fs::read_link(entry.ok()?.path().join("exe")).ok());
    programs.filter(|program| *program == scratch.path("program")).count()
}

#[test]
fn a_method_that_never_ends_or_ends_its_process_costs_one_fit() {
    let scratch = study("{name = 'endless', timeout = 0.3}, {name = 'crashing', timeout = 60}, 'plain'");
    scratch.run(&format!("{RUN} --dry-run && {RUN} && {RUN}2 --methods plain"));
    let rows = scratch.estimates("study");
    assert!(
        filter(&rows, &[("method", "plain")]).into_iter().eq(&scratch.estimates("study2")) && processes(&scratch) == 0
    );
    for [crashing, endless, plain] in rows.as_chunks().0 {
        if number(plain, "estimate") > 0.0 {
            assert!(
                endless["status"] == "failed"
                    && endless["message"].contains("timeout")
                    && crashing["message"].contains('7')
            );
        } else {
            assert!(endless["estimate"] == plain["estimate"] && crashing["estimate"] == plain["estimate"]);
        }
    }
    let late = filter(&rows, &[("reason", "timeout")])[0];
    let replay =
        format!("simnuts replay study --scenario {} --replicate {} --out one", late["scenario"], late["replicate"]);
    assert!(
        scratch.run(&format!("simnuts remove study --method crashing && {replay}")).err.contains("ran out of time")
    );
    scratch.refuses(&format!("{RUN} --set plain.timeout=0"), "a number of seconds");
}

#[test]
fn a_timeout_is_tried_again_only_when_the_limit_is_raised() {
    let scratch = study("{name = 'slow', timeout = 0.1}");
    scratch.run(RUN);
    let late = filter(&scratch.estimates("study"), &[("status", "failed")]).len();
    assert!(late > 0 && scratch.run(&format!("rm -r study/pieces && {RUN}")).err.contains("Computed 0 fits"));
    assert!(scratch.run(&format!("{RUN} --set slow.timeout=60")).err.contains(&format!("Computed {late} fits")));
    assert!(scratch.run(RUN).err.contains("Computed 0 fits"));
    // Only the piece with the timeouts is left.
    scratch.run("rm \"$(ls -t study/pieces/*.piece | head -n 1)\" && simnuts summarize study");
    assert_eq!(filter(&scratch.estimates("study"), &[("status", "ok")]).len(), 12);
}

#[test]
fn no_worker_outlives_the_run() {
    let scratch = study("{name = 'endless', timeout = 1000}");
    for signal in ["INT", "KILL"] {
        let mut child = scratch.shell(&format!("exec {RUN} --threads 1 2> /dev/null")).spawn().unwrap();
        let wait_for = |count: usize| {
            (0..1000).any(|_| {
                processes(&scratch) == count || {
                    sleep(Duration::from_millis(10));
                    false
                }
            })
        };
        assert!(wait_for(2));
        scratch.run(&format!("kill -{signal} {}", child.id()));
        assert!(!child.wait().unwrap().success() && wait_for(0));
    }
}

#[test]
fn changed_code_and_changed_defaults_are_refused_until_the_method_is_redone() {
    let scratch = study("'plain', 'shrunk'");
    scratch.run(&format!("{RUN} --replicates 9"));
    let (before, edited) =
        (scratch.estimates("study"), |part: &str, rest: &str| format!("echo >> program && EDIT={part} {RUN} {rest}"));
    assert!(scratch.run(&edited("nothing", "")).err.contains("Computed 0 fits"));
    scratch.refuses(&edited("shrunk", ""), "the code behind `shrunk` has changed");
    scratch.refuses(&edited("shrunk", "--set size=3"), "the code behind `shrunk` has changed");
    scratch.refuses(&edited("generator", "--redo plain"), "the generator `point` has changed");
    scratch
        .refuses(&edited("default", ""), "the default of `factor` of the method `shrunk` is 0.5 there and 0.25 here");
    scratch.refuses(&edited("sd", ""), "the default of `sd` is 1 there and 2 here");
    scratch.run(&edited("default", "--set shrunk.factor=0.5"));
    assert!(scratch.estimates("study") == before);

    assert!(scratch.run(&edited("shrunk", "--redo shrunk")).err.contains("Computed 18 fits"));
    let after = scratch.estimates("study");
    assert!(
        after.len() == before.len()
            && after.iter().zip(&before).all(|(new, old)| (new == old) == (old["method"] == "plain"))
    );
    scratch.run(&format!("rm study/study.json study/.study.json && EDIT=shrunk {RUN}"));
    assert!(scratch.estimates("study") == after);
    scratch.run(&edited("generator", "--redo plain,shrunk"));
}

#[test]
fn what_is_removed_is_not_recovered_from_an_older_table() {
    let scratch = study("'plain', 'shrunk'");
    scratch.run(&format!("{RUN} && cp study/estimates.parquet older.parquet"));
    let before = scratch.estimates("study");
    scratch.refuses("simnuts remove study --method shrank", "did you mean `shrunk`");
    scratch.run(
        "simnuts remove study --method shrunk && cp older.parquet study/estimates.parquet && simnuts summarize study",
    );
    assert!(scratch.estimates("study").iter().eq(filter(&before, &[("method", "plain")])));
    assert!(scratch.run(RUN).err.contains("Computed 12 fits") && scratch.estimates("study") == before);
}

#[test]
fn a_benchmark_that_is_stopped_keeps_its_finished_runs() {
    let scratch = Scratch::new();
    scratch.write("bench.toml", "targets = ['banana', 'gaussian']\nsamplers = ['nuts']\nrepeats = 8\n");
    let mut child =
        scratch.shell("exec simnuts bench bench.toml --out bench --threads 1 > /dev/null 2>&1").spawn().unwrap();
    while !scratch.path("bench/bench.parquet").exists() {
        sleep(Duration::from_millis(10));
    }
    scratch.attempt(&format!("kill -INT {}", child.id()));
    child.wait().unwrap();
    let kept = scratch.table("bench/bench");
    scratch.run("simnuts bench bench.toml --out bench");
    let all = scratch.table("bench/bench");
    assert!(all.len() == 16 && !kept.is_empty() && all[..kept.len()] == kept);
}

#[test]
fn redoing_a_method_owes_what_it_had_and_leaves_the_others_alone() {
    let scratch = study("'plain', 'shrunk'");
    scratch.run(&format!("{RUN} && {RUN} --methods shrunk --replicates 20"));
    let err = scratch.run(&format!("{RUN} --redo shrunk --set size=1")).err;
    assert!(err.contains("Computed 20 fits") && err.contains("20 fits not done"), "{err}");
}

#[test]
fn a_table_that_cannot_be_read_is_kept_while_fits_are_missing() {
    let scratch = study("'plain'");
    scratch.run(&format!("{RUN} && rm -r study/pieces && truncate -s -1 study/estimates.parquet"));
    scratch.run("cp study/estimates.parquet cut && simnuts summarize study; cmp cut study/estimates.damaged");
}
