//! One process at a time in a folder, on any file system.
//!
//! `flock` ends with its process, but Lustre and NFS may be mounted without it. There the lock is a lease: a file
//! that only one process can create, and that its holder keeps touching. One left untouched has lost its holder.

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::mpsc::{RecvTimeoutError, Sender, channel},
    thread,
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use anyhow::{Context, Result};

const LEASE: &str = ".lease";
const RENEW_EVERY: Duration = Duration::from_millis(500);
/// Long enough for a busy file server, and for NFS, which caches the times of a changing file for 3 seconds.
const EXPIRES_AFTER: Duration = Duration::from_secs(10);
const POLL_EVERY: Duration = Duration::from_millis(20);

/// A folder's lock, which ends when this is dropped.
pub struct Lock {
    _file: File,
    _lease: Option<Lease>,
}

struct Lease {
    path: PathBuf,
    inode: u64,
    /// Dropping it ends the renewals.
    _renewing: Sender<()>,
}

impl Drop for Lease {
    fn drop(&mut self) {
        // After a long suspension, the lease there may be another process's.
        if fs::metadata(&self.path).is_ok_and(|now| now.ino() == self.inode) {
            fs::remove_file(&self.path).ok();
        }
    }
}

impl Lease {
    fn wait_for(path: PathBuf) -> io::Result<Self> {
        // Machines' clocks differ, so only a change in the file's time counts, and the wait is on our own clock.
        let (mut seen, mut since) = (None, Instant::now());
        loop {
            match File::create_new(&path) {
                Ok(file) => return Self::renewing(path, file),
                Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
                Err(_) => thread::sleep(POLL_EVERY),
            }
            let touched = File::open(&path).and_then(|file| file.metadata()?.modified()).ok();
            if std::mem::replace(&mut seen, touched) != touched {
                since = Instant::now();
            }
            // Of all who wait, only the one who can create this marker removes the expired lease.
            let (time, expiries) = (
                touched.and_then(|time| time.duration_since(UNIX_EPOCH).ok()),
                since.elapsed().div_duration_f64(EXPIRES_AFTER) as u32,
            );
            if let Some(time) = time
                && expiries > 0
                && File::create_new(path.with_extension(format!("expired-{}-{expiries}", time.as_nanos()))).is_ok()
            {
                fs::remove_file(&path).ok();
            }
        }
    }

    fn renewing(path: PathBuf, file: File) -> io::Result<Self> {
        let (inode, (sender, ended)) = (file.metadata()?.ino(), channel());
        thread::spawn(move || {
            while ended.recv_timeout(RENEW_EVERY) == Err(RecvTimeoutError::Timeout) {
                file.set_modified(SystemTime::now()).ok();
            }
        });
        Ok(Self { path, inode, _renewing: sender })
    }
}

/// Creates `folder` if need be, and waits for its lock.
pub fn lock_folder(folder: &Path) -> Result<Lock> {
    let attempt = || {
        fs::create_dir_all(folder)?;
        let file = File::options().create(true).append(true).open(folder.join(".lock"))?;
        let lease = match file.lock() {
            Err(error)
                if error.kind() == ErrorKind::Unsupported
                    || rustix::io::Errno::from_io_error(&error) == Some(rustix::io::Errno::NOLCK) =>
            {
                Some(Lease::wait_for(folder.join(LEASE))?)
            }
            locked => locked.map(|()| None)?,
        };
        io::Result::Ok(Lock { _file: file, _lease: lease })
    };
    attempt().with_context(|| format!("cannot write to the folder {}", folder.display()))
}
