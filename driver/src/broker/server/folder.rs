//! The broker's folder: its lock, its sockets, and a file for each job.
//!
//! Nobody else can open a job's file, so to have it open proves that it was handed out.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use rustix::net::SocketFlags;

use crate::broker::{BrokerName, Job};
use crate::control::place::{ROOT, own_uid, socket, with_address};
use crate::device::fork::Withheld;
use crate::{Error, Result};

const LOCK_FILE: &str = "lock";
const JOBS_FOLDER: &str = "jobs";
const BACKLOG: i32 = 1024;
const WRITABLE_BY_ALL: u32 = 0o002;

/// A file's device and inode.
pub(super) type FileId = (u64, u64);

pub(super) struct Folder {
    pub(super) path: PathBuf,
    _lock: Withheld<File>,
}

impl Folder {
    pub(super) fn claim(path: &Path) -> Result<Self> {
        let failed = |action: &str| Error::os(format!("{action} {}", path.display()));
        let device = BrokerName::of(path).to_string();
        if !path.exists() {
            // Whatever the umask, tenants must get in.
            let made = DirBuilder::new().recursive(true).mode(0o755).create(path);
            made.and_then(|()| set_mode(path, 0o755)).map_err(failed("make"))?;
        }
        let path = path.canonicalize().map_err(failed("find"))?;
        let found = path.metadata().map_err(failed("find"))?;
        if ![own_uid(), ROOT].contains(&found.uid()) || found.mode() & WRITABLE_BY_ALL != 0 {
            return Err(Error::Forbidden {
                device,
                cause: "other users could replace the broker's files in that folder".into(),
                remedy: "name a new one, or one that only the broker's user can write to".into(),
            });
        }
        let mut options = File::options();
        let options = options.write(true).create(true).truncate(false).mode(0o600);
        let lock = options.open(path.join(LOCK_FILE)).map_err(failed("make a lock file under"))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::InUse {
                device,
                cause: "another broker serves that folder".into(),
                remedy: "stop it, or name another folder".into(),
            },
            TryLockError::Error(cause) => failed("lock")(cause),
        })?;
        let jobs = path.join(JOBS_FOLDER);
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&jobs);
        made.and_then(|()| set_mode(&jobs, 0o700)).map_err(failed("write in"))?;
        Ok(Self { path, _lock: Withheld::new(lock) })
    }

    /// Nobody can connect before the socket has its `mode`.
    pub(super) fn listen(&self, name: &str, mode: u32) -> Result<UnixListener> {
        let path = self.path.join(name);
        let listen = || {
            // The lock is ours, so it is a dead broker's.
            let _ = fs::remove_file(&path);
            let socket = socket(SocketFlags::NONBLOCK)?;
            with_address(&path, |address| rustix::net::bind(&socket, address))?;
            set_mode(&path, mode)?;
            rustix::net::listen(&socket, BACKLOG)?;
            io::Result::Ok(socket.into())
        };
        listen().map_err(Error::os(format!("listen on {}", path.display())))
    }

    fn job_path(&self, job: u32) -> PathBuf {
        self.path.join(JOBS_FOLDER).join(job.to_string())
    }

    /// Makes the job's file, or keeps the one that it had under an earlier broker.
    pub(super) fn keep_job(&self, job: u32) -> Result<FileId> {
        let (path, content) = (self.job_path(job), Job::file_content(&self.path));
        let keep = || {
            if !fs::read(&path).is_ok_and(|found| found == content) {
                self.remove_job(job);
                fs::write(&path, content)?;
            }
            // Or a holder could open it anew, for writing, through /proc.
            set_mode(&path, 0o400)?;
            path.metadata().map(|file| (file.dev(), file.ino()))
        };
        keep().map_err(Error::os(format!("write {}", path.display())))
    }

    pub(super) fn open_job(&self, job: u32) -> Result<OwnedFd> {
        let file = File::open(self.job_path(job));
        file.map(OwnedFd::from).map_err(Error::os(format!("open the file of job {job}")))
    }

    pub(super) fn remove_job(&self, job: u32) {
        let _ = fs::remove_file(self.job_path(job));
    }

    /// Removes the files of jobs that have gone, so that none counts for a new job of its id.
    pub(super) fn remove_jobs_but(&self, exists: impl Fn(u32) -> bool) {
        let entries = fs::read_dir(self.path.join(JOBS_FOLDER)).into_iter().flatten().flatten();
        let jobs = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        jobs.filter(|&job| !exists(job)).for_each(|job| self.remove_job(job));
    }
}

/// Which file a client has open. A descriptor that only names a path proves nothing.
pub(super) fn identify(file: OwnedFd) -> Option<FileId> {
    let is_open = !rustix::fs::fcntl_getfl(&file).ok()?.contains(OFlags::PATH);
    File::from(file).metadata().ok().filter(|_| is_open).map(|file| (file.dev(), file.ino()))
}

fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))
}
