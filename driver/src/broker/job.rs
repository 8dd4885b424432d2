//! A job's descriptor: an open file that only the broker can open, and that names the broker.
#![allow(unsafe_code)]

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::connection::Connection;
use super::name::{BrokerName, TENANT_SOCKET};
use super::protocol::Purpose;
use crate::{Error, Result};

const HEADING: &[u8] = b"uenic job of the broker in ";

/// The right to use one job on one device.
///
/// It is a file descriptor, and whoever is passed that or inherits it may open the device in the
/// job, whatever their user. It outlasts a restart of the broker, and is worthless once the job has
/// been destroyed.
///
/// ```
/// # use uenic::policy::{Admin, JobSpec, Settings};
/// # let folder = tempfile::tempdir()?;
/// # let settings = Settings::new(folder.path().join("state.json"));
/// # let device = uenic::Device::open("udp:127.0.0.1:0")?;
/// # let running = uenic::broker::Broker::start(device, folder.path(), &settings)?;
/// # let broker = running.name();
/// # Admin::open(&broker)?.create_job(JobSpec::new(7))?;
/// // `broker` is "broker:DIR", where `uenic job create 7` has been run.
/// let job = uenic::broker::Job::ask(&broker, 7)?;
/// let device = uenic::Device::open(&job.device_name())?;
/// assert_eq!(device.info().job, 7);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Job {
    file: OwnedFd,
    folder: PathBuf,
}

impl Job {
    /// Asks the broker of `device` for a job that is open to this user. The descriptor is closed
    /// on `exec`, unless that flag is cleared.
    pub fn ask(device: &str, id: u32) -> Result<Self> {
        let connection = Connection::open(&BrokerName::find(device)?, TENANT_SOCKET)?;
        let reply = connection.greet::<()>(Purpose::AskForJob(id), None)?;
        let [file] = Connection::expect_files(reply.files)?;
        file.try_into()
    }

    /// What [`Device::open`](crate::Device::open) takes, in any process that has the descriptor
    /// under the same number. One that has lost it asks by its own credentials instead.
    pub fn device_name(&self) -> String {
        let descriptor = Some(self.file.as_raw_fd());
        BrokerName { descriptor, ..BrokerName::of(&self.folder) }.to_string()
    }

    /// A copy of the job's descriptor that this process has under `number`, if it is one.
    pub(super) fn inherited(number: RawFd) -> Option<Self> {
        // SAFETY: this changes nothing about `number`, and fails if that is not open.
        let copy = unsafe { libc::fcntl(number, libc::F_DUPFD_CLOEXEC, 0) };
        // SAFETY: the copy is new, so nothing else owns it.
        (copy >= 0).then(|| unsafe { OwnedFd::from_raw_fd(copy) })?.try_into().ok()
    }

    pub(super) fn file_content(folder: &Path) -> Vec<u8> {
        [HEADING, folder.as_os_str().as_bytes()].concat()
    }
}

impl TryFrom<OwnedFd> for Job {
    type Error = Error;

    /// Takes up a descriptor that another process has passed.
    fn try_from(file: OwnedFd) -> Result<Self> {
        let (file, mut content) =
            (File::from(file), vec![0; HEADING.len() + libc::PATH_MAX as usize]);
        let is_plain = file.metadata().is_ok_and(|file| file.is_file());
        let len_bytes = if is_plain { file.read_at(&mut content, 0).unwrap_or(0) } else { 0 };
        match content[..len_bytes].strip_prefix(HEADING) {
            Some(folder) => {
                Ok(Self { file: file.into(), folder: OsStr::from_bytes(folder).into() })
            }
            None => Err(Error::InvalidArgument("the descriptor is not a job's".into())),
        }
    }
}

impl From<Job> for OwnedFd {
    fn from(job: Job) -> Self {
        job.file
    }
}

impl AsFd for Job {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    /// A job's processes hold its descriptor while their broker is replaced by a later one.
    #[test]
    fn a_descriptor_of_the_first_release_still_names_its_broker() {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(b"uenic job of the broker in /run/uenic/0000:03:00.0").unwrap();
        let name = Job::try_from(OwnedFd::from(file)).unwrap().device_name();
        assert!(name.starts_with("job:") && name.ends_with(":/run/uenic/0000:03:00.0"), "{name}");
    }
}
