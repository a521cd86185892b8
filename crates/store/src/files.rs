//! Small text files in, and writing that survives a kill, a power cut and a full disk.

use std::{
    fs::{self, File},
    io::{self, BufWriter, ErrorKind, Read},
    path::Path,
};

use anyhow::{Context, Result};

use crate::{InputError, require};

const MAX_TEXT_BYTES: u64 = 16 << 20;
/// A file is replaced far more slowly than it is read, so a few tries are plenty.
const MOST_READS: usize = 10;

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
/// Two processes must not write one path at once: hold [`lock_folder`](crate::lock_folder), or use a name of your own.
pub fn write_atomically(path: &Path, write: impl FnOnce(&mut BufWriter<File>) -> Result<()>) -> Result<()> {
    let partial = path.with_file_name(format!(".{}.partial", path.file_name().unwrap_or_default().display()));
    let attempt = || {
        // A writer that has lost its lock may still have the earlier file open.
        fs::remove_file(&partial).ok();
        let mut file = BufWriter::with_capacity(1 << 16, File::create(&partial)?);
        write(&mut file)?;
        file.into_inner().map_err(|error| error.into_error())?.sync_all()?;
        anyhow::Ok(fs::rename(&partial, path)?)
    };
    attempt()
        .inspect_err(|_| drop(fs::remove_file(&partial)))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// Reads a file that another machine may replace meanwhile. Under NFS the old one then cannot be read on.
pub fn read_shared(path: &Path) -> io::Result<Vec<u8>> {
    let is_stale =
        |read: &io::Result<_>| read.as_ref().is_err_and(|error| error.kind() == ErrorKind::StaleNetworkFileHandle);
    (1..MOST_READS).map(|_| fs::read(path)).find(|read| !is_stale(read)).unwrap_or_else(|| fs::read(path))
}

/// Puts a folder's new names on the disk, if its file system can be asked to.
pub fn sync_folder(folder: &Path) -> io::Result<()> {
    match File::open(folder)?.sync_all() {
        Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Unsupported) => Ok(()),
        synced => synced,
    }
}
