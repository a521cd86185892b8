//! `submit`: a shell script that calls sbatch twice, which is run or printed.

use std::{io::Write, path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use simnuts_store::{InputError, lock_folder, read_text, require, write_atomically};
use simnuts_study::Registry;
use xxhash_rust::xxh3::xxh3_64;

use crate::{run::JobArgs, terminal};

#[derive(clap::Args)]
#[command(after_help = "\
Example:
  simnuts submit sim-configs/feno.toml --out results --shards 20 --threads 8 -- --time=30 --partition=short

The folder and this program must be at the same paths on every node. --threads sets the CPUs of each task.")]
pub(crate) struct Args {
    #[command(flatten)]
    job: JobArgs,
    /// The number of tasks in the job array
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    shards: u32,
    /// Print the script, and neither submit nor write anything
    #[arg(long, visible_alias = "dry-run")]
    print: bool,
    /// Options for sbatch, used for both jobs
    #[arg(last = true, value_name = "SBATCH OPTIONS")]
    sbatch: Vec<String>,
}

fn quoted(words: impl IntoIterator<Item = String>) -> Result<String> {
    let words: Vec<String> = words.into_iter().collect();
    Ok(shlex::try_join(words.iter().map(String::as_str))?)
}

fn absolute(path: &Path) -> Result<String> {
    Ok(std::path::absolute(path)?
        .into_os_string()
        .into_string()
        .map_err(|path| InputError(format!("the path {} is not UTF-8", path.display())))?)
}

fn script(args: &Args, config: &Path, threads: Option<u16>) -> Result<String> {
    let (job, program, out) = (&args.job, absolute(&std::env::current_exe()?)?, absolute(&args.job.out)?);
    // sbatch stops expanding %A and %a in a name that has a backslash, and drops the backslash.
    require!(!out.contains('\\'), "Slurm cannot write its logs to a path with a backslash");
    let mut run = vec![program.clone(), "run".into(), absolute(config)?, format!("--out={out}")];
    run.extend(job.replicates.map(|count| format!("--replicates={count}")));
    run.extend(job.scenarios.iter().map(|scenarios| format!("--scenarios={scenarios}")));
    run.extend(job.methods.iter().map(|method| format!("--methods={method}")));
    run.extend(job.set.iter().map(|assignment| format!("--set={assignment}")));
    run.extend(job.until_mcse.map(|precision| format!("--until-mcse={precision}")));
    // Later options win, so the user's come after our defaults.
    let sbatch = |name: &str, log: &str, command: String| {
        let defaults = [
            "sbatch".into(),
            "--parsable".into(),
            format!("--job-name={name}"),
            format!("--output={}/slurm/{log}", out.replace('%', "%%")),
        ];
        let cpus = threads.map(|threads| format!("--cpus-per-task={threads}"));
        quoted(defaults.into_iter().chain(cpus).chain(args.sbatch.clone()).chain([format!("--wrap=exec {command}")]))
    };
    let array = sbatch(
        "simnuts",
        "shard-%A_%a.log",
        format!("{} --shard=\"$SLURM_ARRAY_TASK_ID\"/{}", quoted(run)?, args.shards),
    )?;
    let summary = sbatch("simnuts-summarize", "summarize-%j.log", quoted([program, "summarize".into(), out.clone()])?)?;
    Ok(format!(
        "#!/bin/sh\n\
         set -e\n\
         mkdir -p {logs}\n\
         array=$({array} --array=1-{shards})\n\
         echo \"Submitted the job array ${{array%%;*}}.\"\n\
         summary=$({summary} --dependency=\"afterany:${{array%%;*}}\")\n\
         echo \"Submitted the job ${{summary%%;*}}, which summarizes when the array ends.\"\n",
        logs = quoted([format!("{out}/slurm")])?,
        shards = args.shards,
    ))
}

pub(crate) fn submit(args: &Args, registry: &Registry, threads: Option<u16>) -> Result<()> {
    let is_ours = |option: &String| ["--array", "--wrap", "-a"].iter().any(|ours| option.starts_with(ours));
    require!(!args.sbatch.iter().any(is_ours), "`submit` sets sbatch's --array and --wrap itself");
    let (study, mut folder, job) = args.job.open(registry)?;
    folder.check(&study, &job).with_context(|| args.job.describe())?;
    let printable = script(args, &args.job.config, threads)?;
    if args.print {
        return terminal::print(printable.trim_end());
    }
    Command::new("sbatch").arg("--version").output().context("cannot run sbatch; --print shows the script")?;
    folder.register(&study, &job)?;
    // Tasks may wait for days, so they read a copy that later edits cannot change.
    let (text, logs) = (read_text(&args.job.config)?, args.job.out.join("slurm"));
    let (copy, lock) = (logs.join(format!("config-{:016x}.toml", xxh3_64(text.as_bytes()))), lock_folder(&logs)?);
    write_atomically(&copy, |file| Ok(file.write_all(text.as_bytes())?))?;
    drop(lock);
    let submitted = Command::new("sh")
        .arg("-c")
        .arg(script(args, &copy, threads)?)
        .stderr(std::process::Stdio::inherit())
        .output()?;
    terminal::print(String::from_utf8_lossy(&submitted.stdout).trim_end())?;
    ensure!(submitted.status.success(), "sbatch refused the job");
    Ok(())
}
