//! Where a received file goes. Its name only ever leads to the old file or the whole new one.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags, CWD, Mode, OFlags};
use tempfile::TempPath;

use super::is_standard_stream;

const TEMPORARY_PREFIX: &str = ".uenic-";
/// Before the umask.
const NEW_FILE_MODE: u32 = 0o666;
/// As many as the kernel follows.
const MAX_SYMLINKS: usize = 40;

pub enum Destination {
    Stdout(File),
    Device(File),
    /// Not opened yet, because that waits for its reader.
    Fifo(PathBuf),
    Draft(Draft),
}

impl Destination {
    /// Fails now for whatever would foreseeably fail at the end.
    pub fn prepare(path: &Path) -> io::Result<Self> {
        let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        if is_standard_stream(path) {
            return Ok(Self::Stdout(stdout));
        }
        let existing = match fs::metadata(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Draft::create(path, None).map(Self::Draft);
            }
            existing => existing?,
        };
        if existing.is_dir() {
            return Err(io::Error::other("it is a directory; name a file in it"));
        }
        // Such as /dev/stdout. Renaming over it would undo the shell's redirection.
        let is_device = existing.file_type().is_char_device();
        if !is_device && identity(&existing) == identity(&stdout.metadata()?) {
            return Ok(Self::Stdout(stdout));
        }
        rustix::fs::accessat(CWD, path, Access::WRITE_OK, AtFlags::EACCESS)?;
        if existing.is_file() {
            Draft::create(path, Some(&existing)).map(Self::Draft)
        } else if existing.file_type().is_fifo() {
            Ok(Self::Fifo(path.into()))
        } else {
            File::options().write(true).open(path).map(Self::Device)
        }
    }
}

/// A regular file that has not got its name yet. Dropping it leaves nothing behind.
pub struct Draft {
    pub file: File,
    /// Only on a file system that has no nameless files.
    temporary: Option<TempPath>,
    target: PathBuf,
}

impl Draft {
    fn create(path: &Path, replaces: Option<&Metadata>) -> io::Result<Self> {
        let target = follow_symlinks(path);
        let last_part = target.as_os_str().as_bytes().rsplit(|&byte| byte == b'/').next();
        if matches!(last_part, Some(b"" | b"." | b"..")) {
            return Err(io::Error::other("there is no such directory; name a file"));
        }
        let folder = folder_of(&target);
        let mode = replaces.map_or(NEW_FILE_MODE, |old| old.mode() & 0o777);
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let (file, temporary) = match rustix::fs::open(folder, flags, mode.into()).map(File::from) {
            Ok(file) if path_in_proc(&file).exists() => (file, None),
            _ => {
                let flags = OFlags::CREATE | OFlags::EXCL | OFlags::WRONLY | OFlags::CLOEXEC;
                let create = |path: &Path| Ok(rustix::fs::open(path, flags, Mode::from(mode))?);
                let (file, path) = temporary_names().make_in(folder, create)?.into_parts();
                (file.into(), Some(path))
            }
        };
        if let Some(old) = replaces {
            // Only root may give a file away, and some file systems have no owners or modes.
            let _ = fchown(&file, None, Some(old.gid()));
            let _ = fchown(&file, Some(old.uid()), None);
            let _ = file.set_permissions(Permissions::from_mode(mode));
        }
        Ok(Self { file, temporary, target })
    }

    /// Gives the file its name. Its bytes must be on the disk already.
    pub fn publish(self) -> io::Result<()> {
        let folder = folder_of(&self.target);
        // A link cannot replace a file, so even a nameless one takes a temporary name first.
        let link = |name: &Path| {
            let file = path_in_proc(&self.file);
            Ok(rustix::fs::linkat(CWD, file, CWD, name, AtFlags::SYMLINK_FOLLOW)?)
        };
        let temporary = match self.temporary {
            Some(temporary) => temporary,
            None => temporary_names().make_in(folder, link)?.into_temp_path(),
        };
        temporary.persist(&self.target)?;
        // The file is in place whatever this says, and a folder need not be readable.
        let _ = File::open(folder).and_then(|folder| folder.sync_all());
        Ok(())
    }
}

/// Whether writing to one path would overwrite what the other holds, or is about to hold.
pub fn is_same_file(a: &Path, b: &Path) -> bool {
    let place = |path| {
        let path = follow_symlinks(path);
        Some((identity(&fs::metadata(folder_of(&path)).ok()?), path.file_name()?.to_owned()))
    };
    match (fs::metadata(a), fs::metadata(b)) {
        (Ok(a), Ok(b)) => a.is_file() && identity(&a) == identity(&b),
        _ => place(a).is_some_and(|a| Some(a) == place(b)),
    }
}

fn identity(metadata: &Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}

/// Unlike `canonicalize`, this also follows a link to a file that does not exist yet.
fn follow_symlinks(path: &Path) -> PathBuf {
    let follow = |path: &PathBuf| Some(folder_of(path).join(fs::read_link(path).ok()?));
    std::iter::successors(Some(path.into()), follow)
        .take(MAX_SYMLINKS + 1)
        .last()
        .unwrap_or_default()
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn path_in_proc(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

fn temporary_names() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(TEMPORARY_PREFIX);
    builder
}
