//! Finds stanli, which compiles and interprets Stan programs.

use std::{env, path::PathBuf, process::Command, sync::LazyLock};

use anyhow::{Context, Result};
use simnuts_store::{InputError, programs::python};

use crate::bridge::{Library, Thrown};

const VARIABLE: &str = "SIMNUTS_STANLI";
const ADVICE: &str = "Install it with: pip install \"simnuts[stan]\" (or pip install stanli==0.24.0). Or set \
                      SIMNUTS_STANLI to its library, or give a library that BridgeStan has built for the .stan file";
/// Importing the package would load NumPy. The working folder is left out, since the library is run.
const FIND_PACKAGE: &str = "import sys; sys.path[:] = filter(None, sys.path); import importlib.util as u; \
                            print(u.find_spec('stanli').submodule_search_locations[0], end='')";

fn path() -> Result<PathBuf> {
    if let Some(chosen) = env::var_os(VARIABLE) {
        return Ok(chosen.into());
    }
    let found = Command::new(python()).args(["-c", FIND_PACKAGE]).output().ok().filter(|own| own.status.success());
    let folder = String::from_utf8(found.with_context(|| format!("{} does not have it", python().display()))?.stdout)?;
    Ok(PathBuf::from(folder).join("_bin").join(libloading::library_filename("stanli")))
}

fn unusable(why: impl std::fmt::Display) -> InputError {
    InputError(format!("a Stan program needs stanli, but {why:#}. {ADVICE}."))
}

/// A program in stanli's own form.
pub(crate) struct Compiled {
    pub library: Library,
    /// The member that it needs among the data, as JSON.
    pub member: String,
}

/// The inner error is the compiler's.
pub(crate) fn compile(code: &str) -> Result<Thrown<Compiled>> {
    static LIBRARY: LazyLock<Result<Library>> = LazyLock::new(|| {
        path().and_then(|path| Library::load(&path).with_context(|| format!("{} cannot be used", path.display())))
    });
    let library = *LIBRARY.as_ref().map_err(unusable)?;
    let compiled = library.compile(code).context("this version cannot be used").map_err(unusable)?;
    Ok(compiled.map(|(build, mir)| {
        let manifest = serde_json::json!({"build_id": build, "mir": mir, "name": "model"});
        Compiled { library, member: format!("\"__stanli\":{manifest}") }
    }))
}
