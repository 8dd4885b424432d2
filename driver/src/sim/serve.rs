//! Exports a simulated card to other processes.

use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::{UnixDatagram, UnixListener};
use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use uenic_hwsim::VfioUserServer;

use super::Fabric;
use super::fabric::Claim;
use crate::{Error, Result};

/// A card that is being served over vfio-user. Dropping it disconnects the card's client, resets
/// the card and removes the socket.
#[must_use = "the card is served only until this is dropped"]
pub struct Server {
    // In the order in which they must go.
    socket: SocketFile,
    _server: VfioUserServer,
    _claim: Claim,
}

/// # Other processes
impl Fabric {
    /// Serves a card of a [live](super::FabricBuilder::live) fabric on a Unix socket, where the
    /// driver opens it as `vfio-user:SOCKET` and QEMU as a `vfio-user-pci` device.
    ///
    /// The card has one client at a time, and is reset when that client leaves or dies. A socket
    /// that a dead server left is replaced; anything else at that path is an error.
    pub fn serve(&self, card: usize, socket: impl AsRef<Path>) -> Result<Server> {
        let (live, claim) = (self.live()?, self.claim(card)?);
        let (listener, socket) = listen(socket.as_ref())?;
        let server = VfioUserServer::start(live, claim.card, listener)
            .map_err(Error::os("start a vfio-user server"))?;
        Ok(Server { socket, _server: server, _claim: claim })
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("socket", &self.socket.path).finish()
    }
}

/// Removes the socket when dropped, unless something else has taken its name.
struct SocketFile {
    path: PathBuf,
    identity: (u64, u64),
}

impl SocketFile {
    fn at(path: &Path) -> io::Result<Self> {
        Ok(Self { path: std::path::absolute(path)?, identity: identity(path)? })
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if identity(&self.path).is_ok_and(|now| now == self.identity) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn identity(path: &Path) -> io::Result<(u64, u64)> {
    fs::symlink_metadata(path).map(|file| (file.dev(), file.ino()))
}

fn listen(path: &Path) -> Result<(UnixListener, SocketFile)> {
    remove_stale_socket(path)?;
    let listener = UnixListener::bind(path).map_err(|cause| match cause.kind() {
        io::ErrorKind::InvalidInput => Error::InvalidArgument(format!(
            "{}: a socket's path can have at most 107 bytes; use a shorter or a relative one",
            path.display()
        )),
        _ => Error::os(format!("listen on {}", path.display()))(cause),
    })?;
    let file = SocketFile::at(path).map_err(Error::os(format!("find {}", path.display())))?;
    Ok((listener, file))
}

fn remove_stale_socket(path: &Path) -> Result<()> {
    let in_the_way = |cause: &str, remedy: &str| Error::Unavailable {
        device: path.display().to_string(),
        cause: cause.into(),
        remedy: remedy.into(),
    };
    let Ok(file) = fs::symlink_metadata(path) else { return Ok(()) };
    if !file.file_type().is_socket() {
        return Err(in_the_way("it exists and is not a socket", "move it, or use another path"));
    }
    // A live server's socket turns away a datagram for its type, so it never sees this as a client.
    match UnixDatagram::unbound().and_then(|probe| probe.connect(path)) {
        Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => fs::remove_file(path)
            .map_err(Error::os(format!("remove the stale socket {}", path.display()))),
        Err(error) if error.raw_os_error() != Some(libc::EPROTOTYPE) => {
            Err(Error::os(format!("check the socket {}", path.display()))(error))
        }
        _ => Err(in_the_way("a server is listening there", "stop it, or use another path")),
    }
}
