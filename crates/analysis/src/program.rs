//! Which program is running.

use std::{fs::File, io, path::PathBuf, sync::LazyLock};

use xxhash_rust::xxh3::{Xxh3, xxh3_64};

/// A path to the running program. Linux's link still leads to it when its file has been replaced.
pub fn running_program() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}

fn hash() -> io::Result<u64> {
    let (file, mut hasher) = (File::open(running_program()?)?, Xxh3::new());
    hasher.update(&file.metadata()?.len().to_le_bytes());
    // Most linkers have hashed the code already, and reading it all takes as long as a small study.
    match buildid::build_id() {
        Some(id) => hasher.update(id),
        None => drop(io::copy(&mut io::BufReader::with_capacity(1 << 17, file), &mut hasher)?),
    }
    Ok(hasher.digest())
}

/// A hash of the running program, which changes with any of its code.
pub fn program_hash() -> &'static str {
    // A program that cannot read itself is like no other.
    static HASH: LazyLock<String> = LazyLock::new(|| {
        format!("{:012x}", hash().unwrap_or_else(|_| xxh3_64(&std::process::id().to_le_bytes())) >> 16)
    });
    &HASH
}
