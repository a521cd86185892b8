//! A scratch folder to run commands in, and tables to compare.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use parquet::{file::reader::SerializedFileReader, record::Field};

/// A row, as text by column. A null is empty.
pub type Row = BTreeMap<String, String>;

pub fn number(row: &Row, column: &str) -> f64 {
    if row[column].is_empty() { f64::NAN } else { row[column].parse().unwrap() }
}

/// The rows in which each column has the given text.
pub fn filter<'a>(rows: &'a [Row], wanted: &[(&str, &str)]) -> Vec<&'a Row> {
    rows.iter().filter(|row| wanted.iter().all(|&(column, text)| row[column] == text)).collect()
}

pub fn only<'a>(rows: &'a [Row], wanted: &[(&str, &str)]) -> &'a Row {
    let found = filter(rows, wanted);
    assert_eq!(found.len(), 1, "{wanted:?}");
    found[0]
}

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn read_csv(path: &Path) -> Vec<Row> {
    csv::Reader::from_path(path).unwrap().deserialize().map(Result::unwrap).collect()
}

fn cell(field: Field) -> String {
    match field {
        Field::Null => String::new(),
        Field::Double(number) => number.to_string(),
        Field::Int(number) => number.to_string(),
        Field::Str(text) => text,
        other => panic!("{other:?} is not of a plain type"),
    }
}

/// How a command ended.
#[derive(Debug)]
pub struct Ended {
    pub code: i32,
    pub out: String,
    pub err: String,
}

pub struct Scratch {
    folder: tempfile::TempDir,
    program: PathBuf,
}

impl Scratch {
    pub fn new() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), program: env!("CARGO_BIN_EXE_simnuts").into() }
    }

    /// For the program in `examples/own_study.rs`, with its config as `own.toml`.
    pub fn with_example() -> Self {
        let scratch = Self::new();
        fs::copy(repository("examples/own_study.toml"), scratch.path("own.toml")).unwrap();
        Self { program: scratch.program.with_file_name("examples").join("own_study"), ..scratch }
    }

    /// For a copy of the program in `tests/programs/awkward.rs`, called `program`.
    pub fn with_awkward() -> Self {
        let scratch = Self::new();
        scratch.run("cp \"$(dirname \"$PROGRAM\")/examples/awkward\" program");
        Self { program: scratch.path("program"), ..scratch }
    }

    /// With a copy of the files in `tests/data/faults`, each of which once gave a wrong answer.
    pub fn with_faults() -> Self {
        let scratch = Self::new();
        scratch.run("cp \"$REPO\"/tests/data/faults/* .");
        scratch
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        fs::write(self.path(name), text).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// A shell command in which `simnuts` is the program and `$REPO` the repository.
    pub fn shell(&self, script: &str) -> Command {
        let mut command = Command::new("sh");
        command.arg("-c").arg(script.replace("simnuts ", "\"$PROGRAM\" "));
        command.current_dir(&self.folder).env("PROGRAM", &self.program).env("REPO", repository(""));
        command
    }

    pub fn attempt(&self, script: &str) -> Ended {
        let output = self.shell(script).output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Ended { code: output.status.code().unwrap_or(-1), out, err }
    }

    #[track_caller]
    pub fn run(&self, script: &str) -> Ended {
        let ended = self.attempt(script);
        assert_eq!(ended.code, 0, "{script}: {}", ended.err);
        ended
    }

    /// The command must exit 2 with a message that holds `cause`.
    #[track_caller]
    pub fn refuses(&self, script: &str, cause: &str) {
        let ended = self.attempt(script);
        assert!(ended.code == 2 && ended.err.contains(cause), "{script}: expected `{cause}`, got {ended:?}");
    }

    pub fn table(&self, name: &str) -> Vec<Row> {
        let file = fs::File::open(self.path(&format!("{name}.parquet"))).unwrap();
        let rows = SerializedFileReader::new(file).unwrap().into_iter().map(|row| row.unwrap().into_columns());
        rows.map(|row| row.into_iter().map(|(name, field)| (name, cell(field))).collect()).collect()
    }

    /// A folder's estimates without their times.
    pub fn estimates(&self, folder: &str) -> Vec<Row> {
        let mut rows = self.table(&format!("{folder}/estimates"));
        rows.iter_mut().for_each(|row| drop(row.remove("seconds")));
        rows
    }
}

/// The Monte Carlo error of a posterior mean.
pub fn mean_error(row: &Row) -> f64 {
    number(row, "std_error") / number(row, "ess_bulk").min(number(row, "ess_tail")).sqrt()
}

/// The fit has converged, with its mean within 4.5 Monte Carlo errors of a value that is itself good to `precision`.
#[track_caller]
pub fn assert_mean(estimates: &[Row], parameter: &str, expected: f64, precision: f64) {
    let row = only(estimates, &[("parameter", parameter)]);
    let error = (number(row, "estimate") - expected).abs();
    assert!(row["status"] == "ok" && error < 4.5 * mean_error(row) + precision, "{row:?} vs {expected}");
}

/// The mean is within 0.1 sd, the sd within 7% and the ends within 0.2 sd, each plus three Monte Carlo errors.
#[track_caller]
pub fn assert_posterior(scratch: &Scratch, folder: &str, expected: &[&Row], with_ends: bool) {
    let (estimates, draws) = (scratch.estimates(folder), scratch.table(&format!("{folder}/draws")));
    assert!(!expected.is_empty());
    for &expected in expected {
        let (name, sd) = (&expected["parameter"], number(expected, "std_error"));
        let found = only(&estimates, &[("parameter", name)]);
        let mut column: Vec<f64> = draws.iter().map(|draw| number(draw, name)).collect();
        let [mean_error, sd_error] = [simnuts::sampler::diagnostics::mcse_mean, simnuts::sampler::diagnostics::mcse_sd]
            .map(|mcse| mcse(&column, 4));
        let close = |own: &str, theirs: &str, tolerance: f64| {
            assert!(
                (number(found, own) - number(expected, theirs)).abs() <= tolerance,
                "{own}: {found:?} vs {expected:?}"
            );
        };
        close("estimate", "estimate", 0.1 * sd + 3.0 * mean_error);
        close("std_error", "std_error", 0.07 * sd + 3.0 * sd_error);
        column.sort_by(f64::total_cmp);
        let spread = (0.025 * 0.975 / number(found, "ess_tail")).sqrt();
        for (own, theirs, probability) in
            [("conf_low", "lower", 0.025), ("conf_high", "upper", 0.975)].into_iter().filter(|_| with_ends)
        {
            let at = |probability: f64| column[(probability * column.len() as f64) as usize];
            close(own, theirs, 0.2 * sd + 3.0 * (at(probability + spread) - at(probability - spread)) / 2.0);
        }
    }
}
