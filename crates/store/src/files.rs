//! Small text files in, and writing that survives a kill, a power cut and a full disk.

use std::{
    fs::{self, File},
    io::{BufWriter, Read},
    path::Path,
};

use anyhow::{Context, Result};

use crate::{InputError, require};

const MAX_TEXT_BYTES: u64 = 16 << 20;

/// Reads a user's config or another small text file.
pub fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| InputError(format!("{}: {error}", path.display())))?;
    require!(bytes.len() as u64 <= MAX_TEXT_BYTES, "{}: it is larger than the limit of 16 MiB", path.display());
    Ok(encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n").replace('\r', "\n"))
}

/// Writes a file under a hidden name, and renames it once it is on the disk.
///
/// Two processes must not write one path at once: hold [`lock_folder`], or use a name of your own.
pub fn write_atomically(path: &Path, write: impl FnOnce(&mut BufWriter<File>) -> Result<()>) -> Result<()> {
    let partial = path.with_file_name(format!(".{}.partial", path.file_name().unwrap_or_default().display()));
    let attempt = || {
        let mut file = BufWriter::with_capacity(1 << 16, File::create(&partial)?);
        write(&mut file)?;
        file.into_inner().map_err(|error| error.into_error())?.sync_all()?;
        anyhow::Ok(fs::rename(&partial, path)?)
    };
    attempt()
        .inspect_err(|_| drop(fs::remove_file(&partial)))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// Creates `folder` if need be, and waits for its lock. The lock ends with the returned file or the process.
pub fn lock_folder(folder: &Path) -> Result<File> {
    let attempt = || {
        fs::create_dir_all(folder)?;
        let file = File::options().create(true).append(true).open(folder.join(".lock"))?;
        file.lock().map(|()| file)
    };
    attempt().with_context(|| format!("cannot write to the folder {}", folder.display()))
}
