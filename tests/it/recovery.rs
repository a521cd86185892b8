//! No command replaces results with fewer, or leaves them stale.

use crate::support::{Scratch, filter};

const CONFIG: &str = "generator = 'feno'\nreplicates = 6\nmethods = ['ts-nls', 'ts-hma']\n[settings]\nparticipants = 7\nsigma = 0.3\n[grid]\neffect = [0, 0.2]\n";
const OUTSIDE: &str =
    "scenario,replicate,method,parameter,estimate,std_error\n1,2,mine,ca.x,0.5,0.1\n2,5,mine,ca.x,0.25,0.1\n";

/// A finished study with failed fits and outside estimates, in `whole`.
fn finished() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("study.toml", CONFIG);
    scratch.write("mine.csv", OUTSIDE);
    scratch.run("simnuts run study.toml --out whole --shard 1/2 && simnuts run study.toml --out whole && simnuts summarize whole --add mine.csv");
    assert!(!filter(&scratch.estimates("whole"), &[("status", "failed")]).is_empty());
    scratch
}

#[test]
fn what_is_removed_comes_back_with_every_row_unchanged() {
    let scratch = finished();
    let (one_piece, run) = ("rm $(ls copy/pieces/* | head -1)", "simnuts run study.toml --out copy");
    for (loss, command) in [
        ("rm -r copy/pieces", "simnuts summarize copy"),
        ("rm -r copy/pieces", "simnuts report copy && rm copy/*.parquet && simnuts report copy"),
        ("rm -r copy/pieces", run),
        (one_piece, "simnuts summarize copy"),
        ("rm copy/study.json", run),
        ("rm copy/study.json", "simnuts summarize copy"),
        ("rm -r copy/study.json copy/pieces", run),
        // A folder from before the spare manifest.
        ("rm copy/study.json copy/.study.json", run),
    ] {
        let ended = scratch.run(&format!("rm -rf copy && cp -a whole copy && {loss} && {command}"));
        assert!(command != run || ended.err.contains("Computed 0 fits"), "{loss}: {}", ended.err);
        for table in ["estimates", "summary", "outcomes"] {
            assert!(
                scratch.table(&format!("copy/{table}")) == scratch.table(&format!("whole/{table}")),
                "{loss}: {table}"
            );
        }
    }
}

#[test]
fn a_large_table_is_recovered_across_its_batches() {
    let scratch = Scratch::new();
    scratch.write("study.toml", "generator = 'feno'\nreplicates = 3000\nmethods = ['ts-hma', 'oracle']\n[settings]\nparticipants = 7\ncovariates = 2\n");
    scratch.run("simnuts run study.toml --out study");
    let before = scratch.table("study/estimates");
    scratch.run("rm -r study/pieces && simnuts summarize study");
    assert!(before.len() > 1 << 16 && scratch.table("study/estimates") == before);
}

#[test]
fn tables_that_cannot_be_accounted_for_are_left_alone() {
    let scratch = finished();
    let before = scratch.table("whole/estimates");
    scratch.run("simnuts run study.toml --out small --methods ts-hma --replicates 1 && cp -a whole older && cp small/study.json older/");
    scratch.refuses("simnuts summarize older", "which study.json does not list");
    scratch.refuses(
        "rm whole/study.json whole/.study.json && simnuts run study.toml --set seed=2 --out whole",
        "use another --out",
    );
    assert!(scratch.table("older/estimates") == before && scratch.table("whole/estimates") == before);
    scratch.run("rm -r small/* && simnuts run study.toml --set seed=2 --out small");
}

#[test]
fn pieces_copied_from_another_folder_are_seen_whatever_their_times() {
    let scratch = finished();
    let whole = scratch.estimates("whole");
    let own = whole.iter().filter(|row| row["method"] != "mine");
    for [first, second] in
        [["--shard 1/2", "--shard 2/2"], ["--methods ts-nls", "--methods ts-hma"], ["--scenarios 1", "--scenarios 2"]]
    {
        scratch.run(&format!(
            "rm -rf a b && simnuts run study.toml --out a {first} && simnuts run study.toml --out b {second} &&
             simnuts summarize a && cp -a b/pieces a/ && simnuts report a"
        ));
        assert!(scratch.estimates("a").iter().eq(own.clone()), "{first}");
    }
    let ended = scratch.run("simnuts run study.toml --set seed=2 --out c && cp -a c/pieces a/ && simnuts summarize a");
    assert!(ended.err.contains("24 fits of another config"), "{}", ended.err);
}

#[test]
fn a_manifest_that_was_edited_is_an_error_and_not_a_panic() {
    let scratch = finished();
    let manifest = scratch.read("whole/study.json");
    let (head, tail) = manifest.split_once("\"parameter_lists\": [").unwrap();
    let emptied =
        format!("{head}\"parameter_lists\": [],\n  \"scenarios\"{}", tail.split_once("\"scenarios\"").unwrap().1);
    for text in [emptied, manifest.replacen("\"ca.intercept\",", "", 1), "{".into()] {
        scratch.write("whole/study.json", text);
        for command in ["status whole", "summarize whole", "report whole", "run study.toml --out whole"] {
            scratch.refuses(&format!("simnuts {command}"), "study.json is damaged");
        }
    }
}

#[test]
fn a_fit_is_replaced_whole_or_not_at_all() {
    let scratch = Scratch::with_faults();
    let fit = "simnuts fit regression trial.csv --out fit --overwrite --formula";
    scratch.run(&format!("{fit} 'y ~ s(x)'"));
    let listing = || scratch.run("cd fit && ls -A && cksum *").out;
    let before = listing();
    // A limit on file size fails a write part of the way through, as a full disk does.
    let ended = scratch.attempt(&format!("trap '' XFSZ; ulimit -f 100; {fit} 'y ~ z'"));
    assert!(ended.code == 1 && ended.err.contains("fit is left as it was") && listing() == before, "{ended:?}");

    // As if the process were killed while it moved the new files into place.
    scratch.run(
        "simnuts fit regression trial.csv --formula 'y ~ z' --out new && cp -a new fit/.written &&
         echo smooths.parquet > fit/.written/.removed && mv fit/.written/draws.parquet fit/ && simnuts report fit",
    );
    assert!(
        scratch.table("fit/estimates") == scratch.table("new/estimates")
            && !scratch.path("fit/smooths.parquet").exists()
    );
}

#[test]
fn shards_and_added_estimates_of_format_one_keep_every_row() {
    let scratch = Scratch::new();
    for loss in ["true", "rm -r old/pieces", "rm old/study.json"] {
        scratch.run(&format!("rm -rf old && cp -R \"$REPO/tests/data/format-1-shards\" old && {loss}"));
        let before = scratch.table("old/estimates");
        assert!(scratch.run("simnuts run old/study.toml --out old --replicates 5").err.contains("Computed 4 fits"));
        let after =
            scratch.table("old/estimates").into_iter().filter(|row| row["replicate"] != "5").collect::<Vec<_>>();
        assert_eq!((after.len(), filter(&after, &[("method", "mine")]).len()), (before.len(), 2), "{loss}");
        assert!(before.iter().zip(&after).all(|(old, new)| old.iter().all(|(column, cell)| new[column] == *cell)));
        assert!(scratch.read("old/study.json").contains("\"format\": 2"));
    }
}

#[test]
fn a_fit_of_format_one_keeps_its_figures() {
    let scratch = Scratch::new();
    scratch.run("cp -R \"$REPO/tests/data/format-1-fit\" old && simnuts report old");
    assert!(["Effects", "Smooths", "Effect on y"].iter().all(|text| scratch.read("old/report.html").contains(text)));
}
