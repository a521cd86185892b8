//! Which R and which Python are the user's.

use std::{env, ffi::OsString, path::Path};

/// The environment variable that names R's program.
pub const RSCRIPT_VARIABLE: &str = "SIMNUTS_RSCRIPT";
/// The one that names Python's.
pub const PYTHON_VARIABLE: &str = "SIMNUTS_PYTHON";

fn chosen(variable: &str) -> Option<OsString> {
    let chosen = env::var_os(variable)?;
    // It may be started in another folder.
    let is_path = Path::new(&chosen).components().count() > 1;
    Some(std::path::absolute(&chosen).ok().filter(|_| is_path).map_or(chosen, Into::into))
}

/// The program that runs R.
pub fn rscript() -> OsString {
    chosen(RSCRIPT_VARIABLE).unwrap_or_else(|| "Rscript".into())
}

/// The program that runs Python.
pub fn python() -> OsString {
    // pip puts this program beside the Python that has the user's packages.
    let beside = || Some(env::current_exe().ok()?.with_file_name("python3")).filter(|path| path.is_file());
    chosen(PYTHON_VARIABLE).or_else(|| beside().map(Into::into)).unwrap_or_else(|| "python3".into())
}
