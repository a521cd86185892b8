//! Kills, shards, damage and a full disk change no result.

use std::{fs, thread::sleep, time::Duration};

use simnuts::{
    Random,
    rand::{RngExt, SeedableRng},
};

use crate::support::Scratch;

const CONFIG: &str =
    "generator = 'feno'\nreplicates = 12\nmethods = ['u-hb', 'u-nlme', 'ts-nls']\n[grid]\neffect = [0, 0.2]\n";

fn pieces(scratch: &Scratch, folder: &str) -> Vec<std::path::PathBuf> {
    let entries =
        fs::read_dir(scratch.path(folder).join("pieces")).into_iter().flatten().map(|entry| entry.unwrap().path());
    entries.filter(|path| path.extension().is_some_and(|extension| extension == "piece")).collect()
}

#[test]
#[ignore = "slow, so .ci/run runs it"]
fn kills_threads_and_shards_give_one_answer() {
    let scratch = Scratch::new();
    scratch.write("study.toml", CONFIG.replace("= 12", "= 60"));
    scratch.run("simnuts run study.toml --out whole");
    let (whole, mut rng) = (scratch.estimates("whole"), Random::seed_from_u64(1));
    for _ in 0..20 {
        let mut child =
            scratch.shell("exec simnuts run study.toml --out killed -q --threads 1 > /dev/null").spawn().unwrap();
        sleep(Duration::from_millis(rng.random_range(0..1400)));
        child.kill().unwrap();
        child.wait().unwrap();
    }
    scratch.run("simnuts run study.toml --out killed && simnuts run study.toml --out single --threads 1");
    scratch.run("simnuts run study.toml --out shards --shard 3/3 && simnuts run study.toml --out shards --shard 1/3");
    let status = scratch.run("simnuts status shards").out;
    assert!(status.contains("21-40") && status.contains("41-60"), "{status}");
    scratch.run("simnuts run study.toml --out shards --shard 2/3 && simnuts summarize shards");
    for folder in ["killed", "single", "shards"] {
        assert!(scratch.estimates(folder) == whole, "{folder}");
        assert!(scratch.table(&format!("{folder}/summary")) == scratch.table("whole/summary"), "{folder}");
    }
}

#[test]
fn a_signal_saves_and_leaves_and_summarize_works_meanwhile() {
    let scratch = Scratch::new();
    scratch.write("study.toml", CONFIG);
    for signal in ["INT", "TERM"] {
        let command = format!("exec simnuts run study.toml --out {signal} --replicates 100000");
        let child = scratch.shell(&command).stderr(std::process::Stdio::piped()).spawn().unwrap();
        while pieces(&scratch, signal).is_empty() {
            sleep(Duration::from_millis(20));
        }
        let summarized = scratch.attempt(&format!("simnuts summarize {signal}"));
        scratch.run(&format!("kill -{signal} {}", child.id()));
        let output = child.wait_with_output().unwrap();
        assert!(summarized.code == 0 && summarized.err.contains("not done yet"), "{summarized:?}");
        assert!(
            output.status.code() == Some(1) && String::from_utf8_lossy(&output.stderr).contains("saved"),
            "{output:?}"
        );
        assert!(!scratch.estimates(signal).is_empty());
    }
}

#[test]
fn damage_is_named_and_mended_and_two_processes_can_share_a_folder() {
    let scratch = Scratch::new();
    scratch.write("study.toml", CONFIG);
    scratch.run("simnuts run study.toml --out whole");
    scratch.run("simnuts run study.toml --out shared & first=$!; simnuts run study.toml --out shared && wait $first");
    let whole = scratch.estimates("whole");
    assert!(scratch.estimates("shared") == whole);
    let damages: [fn(&mut Vec<u8>); 3] = [|bytes| bytes.truncate(bytes.len() / 2), |bytes| bytes[100] ^= 1, Vec::clear];
    for damage in damages {
        let piece = &pieces(&scratch, "whole")[0];
        let (mut bytes, name) = (fs::read(piece).unwrap(), piece.file_name().unwrap().to_str().unwrap());
        damage(&mut bytes);
        fs::write(piece, bytes).unwrap();
        assert!(scratch.run("simnuts status whole").err.contains(name));
        assert!(scratch.run("simnuts run study.toml --out whole").err.contains(name));
        assert!(scratch.estimates("whole") == whole);
    }
}

#[test]
fn a_disk_that_takes_no_more_is_a_clear_error_and_no_loss() {
    let scratch = Scratch::with_example();
    let run = "simnuts run own.toml --methods mean --replicates 30000";
    // A limit on file size fails a write part of the way through, as a full disk does.
    for blocks in [200, 2400] {
        let ended = scratch.attempt(&format!("trap '' XFSZ; ulimit -f {blocks}; {run} --out full"));
        assert!(ended.code == 1 && ended.err.contains("cannot write full/"), "{ended:?}");
        assert!(!scratch.path("full/estimates.parquet").exists());
    }
    scratch.run(&format!("{run} --out full && {run} --out whole"));
    assert!(scratch.estimates("full") == scratch.estimates("whole"));
}
