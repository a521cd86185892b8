//! `submit`: a shell script that calls sbatch for the shards and for their summary, which is run or printed.

use std::{
    io::Write,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use simnuts_store::{InputError, lock_folder, read_text, require, write_atomically};
use simnuts_study::{Registry, config::Sources};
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
    /// Run at most this many tasks at once
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    at_once: Option<u32>,
    /// Print the script, and neither submit nor write anything
    #[arg(long, visible_alias = "dry-run")]
    print: bool,
    /// Options for sbatch, used for both jobs
    #[arg(last = true, value_name = "SBATCH OPTIONS")]
    sbatch: Vec<String>,
}

/// The script's exit status when the job that it waited for has failed.
const JOB_FAILED: i32 = 75;
/// Slurm's default for `MaxArraySize`, which is one more than the highest task number.
const USUAL_ARRAY_SIZE: u32 = 1001;

/// The user's options for sbatch, with those set apart that change what it prints or when it returns.
#[derive(Default)]
struct Options {
    passed: Vec<String>,
    only_tests: bool,
    waits: bool,
}

impl Options {
    fn new(given: &[String]) -> Result<Self> {
        let mut own = Self { waits: std::env::var_os("SBATCH_WAIT").is_some(), ..Self::default() };
        for option in given {
            let is_ours = ["--array", "--wrap", "-a"].iter().any(|ours| option.starts_with(ours));
            require!(
                !is_ours,
                "`submit` sets sbatch's --array and --wrap itself; --at-once limits the tasks that run together"
            );
            own.only_tests |= option.len() > "--t".len() && "--test-only".starts_with(&**option);
            own.waits |= ["--wait", "-W"].contains(&&**option);
            // Quiet would hide the job's id, and only the last job is waited for.
            own.passed
                .extend(Some(option.clone()).filter(|option| !["--quiet", "-Q", "--wait", "-W"].contains(&&**option)));
        }
        Ok(own)
    }
}

/// The most tasks in one job array, on this cluster if it can be asked.
fn longest_array() -> u32 {
    let config =
        Command::new("scontrol").args(["show", "config"]).output().map(|output| output.stdout).unwrap_or_default();
    let size = |line: &str| line.strip_prefix("MaxArraySize")?.split_once('=')?.1.trim().parse().ok();
    String::from_utf8_lossy(&config).lines().find_map(size).unwrap_or(USUAL_ARRAY_SIZE).max(2) - 1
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

/// Where the tasks find the config and its functions' files.
struct Inputs<'a> {
    config: PathBuf,
    directory: &'a Path,
    files: Vec<(&'a str, PathBuf)>,
}

fn script(args: &Args, options: &Options, inputs: &Inputs, threads: Option<u16>) -> Result<String> {
    let (job, program, out) = (&args.job, absolute(&std::env::current_exe()?)?, absolute(&args.job.out)?);
    // sbatch stops expanding %A and %a in a name that has a backslash, and drops the backslash.
    require!(!out.contains('\\'), "Slurm cannot write its logs to a path with a backslash");
    let mut run = vec![program.clone(), "run".into(), absolute(&inputs.config)?, format!("--out={out}")];
    if !inputs.files.is_empty() {
        run.push(format!("--directory={}", absolute(inputs.directory)?));
    }
    for (name, path) in &inputs.files {
        run.extend(["--source".into(), name.to_string(), absolute(path)?]);
    }
    run.extend(job.replicates.map(|count| format!("--replicates={count}")));
    run.extend(job.scenarios.iter().map(|scenarios| format!("--scenarios={scenarios}")));
    run.extend(job.methods.iter().map(|method| format!("--methods={method}")));
    run.extend(job.source.set.iter().map(|assignment| format!("--set={assignment}")));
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
        quoted(defaults.into_iter().chain(cpus).chain(options.passed.clone()).chain([format!("--wrap=exec {command}")]))
    };
    let mut lines = vec![
        "#!/bin/sh".into(),
        "set -e".into(),
        "# Inside an allocation, a job would inherit these, and Slurm would reset the CPUs of each task to 1.".into(),
        "unset SLURM_CPUS_PER_TASK SLURM_TRES_PER_TASK SBATCH_WAIT".into(),
    ];
    lines.extend((!options.only_tests).then_some(format!("mkdir -p {}", quoted([format!("{out}/slurm")])?)));
    let (run, longest) = (quoted(run)?, longest_array());
    for before in (0..args.shards).step_by(longest as usize) {
        let number =
            if before == 0 { "$SLURM_ARRAY_TASK_ID".into() } else { format!("$((SLURM_ARRAY_TASK_ID + {before}))") };
        let array = sbatch("simnuts", "shard-%A_%a.log", format!("{run} --shard=\"{number}\"/{}", args.shards))?;
        let throttle = args.at_once.map_or(String::new(), |count| format!("%{count}"));
        let array = format!("{array} --array=1-{}{throttle}", longest.min(args.shards - before));
        if options.only_tests {
            return Ok(format!("{}\n{array}\n", lines.join("\n")));
        }
        // A throttle holds for one array, so they take turns. sbatch prints the id, and `;cluster` if it chose one.
        let after = if before > 0 && args.at_once.is_some() { " --dependency=\"afterany$ids\"" } else { "" };
        lines.extend([
            format!("job=$({array}{}{after})", if before > 0 { " $cluster" } else { "" }),
            format!("ids={}:${{job%%;*}}", if before > 0 { "$ids" } else { "" }),
            "case $job in *\\;*) cluster=--clusters=${job#*;} ;; *) cluster= ;; esac".into(),
            "echo \"Submitted the job array ${job%%;*}.\"".into(),
        ]);
    }
    let summary = sbatch("simnuts-summarize", "summarize-%j.log", quoted([program, "summarize".into(), out.clone()])?)?;
    let summary = format!("{summary} $cluster --dependency=\"afterany$ids\"");
    if options.waits {
        lines.push(format!("job=$({summary} --wait) || {{ [ -z \"$job\" ] || exit {JOB_FAILED}; exit 1; }}"));
        lines.push("echo \"The job ${job%%;*} has summarized the study.\"".into());
    } else {
        lines.push(format!("job=$({summary})"));
        lines.push("echo \"Submitted the job ${job%%;*}, which summarizes when the array ends.\"".into());
    }
    Ok(lines.join("\n") + "\n")
}

pub(crate) fn submit(args: &Args, registry: &Registry, threads: Option<u16>) -> Result<()> {
    let options = Options::new(&args.sbatch)?;
    let (study, mut folder, job) = args.job.open(registry)?;
    let Sources { directory, files, .. } = &study.config.sources;
    let given = |name: &str| {
        args.job.source.source.as_chunks().0.iter().find_map(|[own, path]| (own == name).then(|| path.into()))
    };
    let files = files.keys().map(|name| (&**name, given(name).unwrap_or_else(|| directory.join(name)))).collect();
    let mut inputs = Inputs { config: args.job.source.config.clone(), directory, files };
    let mut text = script(args, &options, &inputs, threads)?;
    // One thread, since this runs on a login node.
    if args.print || options.only_tests {
        folder.check(&study, &job, 1).with_context(|| args.job.describe())?.iter().for_each(terminal::warning);
    }
    if args.print {
        require!(job.redo.is_empty(), "a printed script cannot discard fits; `remove` the method first");
        return terminal::print(text.trim_end());
    }
    Command::new("sbatch").arg("--version").output().context("cannot run sbatch; --print shows the script")?;
    if !options.only_tests {
        folder.register(&study, &job, 1).with_context(|| args.job.describe())?.iter().for_each(terminal::warning);
        // Tasks may wait for days, so they read copies that later edits cannot change.
        let (config, logs) = (read_text(&args.job.source.config)?, args.job.out.join("slurm"));
        let (copy, _lock) =
            (logs.join(format!("config-{:016x}.toml", xxh3_64(config.as_bytes()))), lock_folder(&logs)?);
        write_atomically(&copy, |file| Ok(file.write_all(config.as_bytes())?))?;
        inputs.config = copy;
        inputs.files.iter_mut().for_each(|(name, path)| *path = folder.copy_of(name).expect("it has just been kept"));
        text = script(args, &options, &inputs, threads)?;
    }
    // The script can be longer than an argument may be.
    let mut shell = Command::new("sh").stdin(Stdio::piped()).spawn()?;
    shell.stdin.take().expect("it is piped").write_all(format!("{{\n{text}}} < /dev/null\n").as_bytes())?;
    let status = shell.wait()?;
    ensure!(status.code() != Some(JOB_FAILED), "the job that summarizes has failed; its log is in the folder's slurm/");
    ensure!(status.success(), "sbatch refused the job");
    Ok(())
}
