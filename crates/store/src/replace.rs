//! Replaces a set of files in a folder with another, so that one whole set survives a kill or a full disk.
//!
//! The new files are written to a hidden folder. Renaming that folder commits them, and whoever
//! finds it under the new name moves its files into place.

use std::{
    fs,
    io::{ErrorKind, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use crate::{lock_folder, write_atomically};

const STAGING: &str = ".writing";
const COMMITTED: &str = ".written";
/// In that folder, the names of the files that go.
const REMOVED: &str = ".removed";

fn unless_absent(result: std::io::Result<()>) -> std::io::Result<()> {
    result.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// Replaces the files `old` in `folder` with those that `write` puts in the folder it is given. Hold [`lock_folder`].
pub fn replace_files(folder: &Path, old: &[PathBuf], write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let staging = folder.join(STAGING);
    let stage = || {
        move_into_place(folder)?;
        unless_absent(fs::remove_dir_all(&staging))?;
        fs::create_dir(&staging)?;
        write(&staging)?;
        let mut removed = old.iter().filter_map(|path| path.file_name()).filter(|name| !staging.join(name).exists());
        write_atomically(&staging.join(REMOVED), |file| {
            Ok(removed.try_for_each(|name| writeln!(file, "{}", name.display()))?)
        })?;
        anyhow::Ok(fs::rename(&staging, folder.join(COMMITTED))?)
    };
    stage()
        .inspect_err(|_| drop(fs::remove_dir_all(&staging)))
        .with_context(|| format!("{} is left as it was", folder.display()))?;
    move_into_place(folder)
}

/// Completes a replacement that was interrupted after its files were whole.
pub fn finish_replacing(folder: &Path) -> Result<()> {
    if folder.join(COMMITTED).exists() {
        let _lock = lock_folder(folder)?;
        move_into_place(folder)?;
    }
    Ok(())
}

fn move_into_place(folder: &Path) -> Result<()> {
    let committed = folder.join(COMMITTED);
    let attempt = || {
        for entry in fs::read_dir(&committed)?.collect::<Result<Vec<_>, _>>()? {
            if !entry.file_name().as_encoded_bytes().starts_with(b".") {
                fs::rename(entry.path(), folder.join(entry.file_name()))?;
            }
        }
        let removed = fs::read_to_string(committed.join(REMOVED)).unwrap_or_default();
        for name in removed.lines().filter_map(|name| Path::new(name).file_name()) {
            unless_absent(fs::remove_file(folder.join(name)))?;
        }
        fs::remove_dir_all(&committed)
    };
    if committed.exists() {
        attempt().with_context(|| format!("cannot write to the folder {}", folder.display()))
    } else {
        Ok(())
    }
}
