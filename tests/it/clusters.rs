//! Clusters' file systems, imitated, and what `submit` asks of sbatch.

use crate::support::Scratch;

#[test]
fn shards_and_a_reader_share_a_folder_on_each_file_system() {
    let scratch = Scratch::with_example();
    let run = "simnuts run own.toml -q --methods robust --replicates 1500 --scenarios 1";
    scratch.run(&format!("cc -shared -fPIC -o fs.so \"$REPO/tests/programs/cluster_fs.c\" -ldl && {run} --out whole"));
    for mock in ["nfs", "noflock", "dirsync"] {
        scratch.run(&format!(
            "set -e; export LD_PRELOAD=$PWD/fs.so MOCK={mock}
             {run} --out {mock} --shard 1/3
             for shard in 2 3; do ({run} --out {mock} --shard $shard/3; touch {mock}.$shard) & done
             for turn in $(seq 100); do
                 simnuts status {mock}; simnuts summarize {mock}
                 if [ -e {mock}.2 ] && [ -e {mock}.3 ]; then break; fi
             done
             wait; simnuts summarize {mock}"
        ));
        assert!(scratch.estimates(mock) == scratch.estimates("whole"), "{mock}");
    }
    // As if its holder had been killed.
    scratch.run("touch noflock/.lease && LD_PRELOAD=$PWD/fs.so MOCK=noflock simnuts summarize noflock");
}

#[test]
fn submit_follows_what_sbatch_prints() {
    let scratch = Scratch::with_example();
    scratch.write("sbatch", "#!/bin/sh\n[ \"$1\" = --version ] && exit\necho \"cpus=$SLURM_CPUS_PER_TASK $*\" >> calls\necho \"$(wc -l < calls);b\"\n");
    scratch.write("scontrol", "#!/bin/sh\necho 'MaxArraySize            = 1001'\n");
    let submit = |rest: &str| {
        scratch.run(&format!("rm -f calls; chmod +x sbatch scontrol; PATH=$PWD:$PATH SLURM_CPUS_PER_TASK=4 simnuts submit own.toml --out study {rest}"));
        scratch.read("calls").lines().map(String::from).collect::<Vec<_>>()
    };
    assert!(submit("--shards 2 -- --test-only").len() == 1 && !scratch.path("study").exists());
    let [first, second, summary] = &submit("--shards 1500 --at-once 50 -- -Q --wait -M a,b")[..] else {
        panic!("not three calls")
    };
    assert!(
        first.starts_with("cpus= ")
            && first.ends_with("--array=1-1000%50")
            && !first.contains("-Q")
            && !first.contains("--wait"),
        "{first}"
    );
    assert!(
        second.contains("+ 1000))\"/1500") && second.ends_with("--array=1-500%50 --clusters=b --dependency=afterany:1"),
        "{second}"
    );
    assert!(summary.ends_with("--clusters=b --dependency=afterany:1:2 --wait"), "{summary}");
}
