//! Where a device's control socket is, worked out from the device alone.
//!
//! The UDP fallback's is abstract, since that belongs to a network namespace as its port does. A
//! card's is a file whose name ends in a random number: nobody can take the name beforehand, and
//! a client tries each file that starts right.

use std::fs::{self, File, Permissions};
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use crate::device::target::Target;
use crate::pci::random_seed;

/// An owner takes the first that it can write to.
const SHARED_FOLDERS: [&str; 3] = ["/run/uenic", "/dev/shm", "/tmp"];
const BACKLOG: i32 = 64;
pub(crate) const ROOT: u32 = 0;

#[derive(Clone, Copy)]
pub(crate) struct Peer {
    pub(crate) uid: u32,
    pub(crate) pid: u32,
}

pub(crate) enum Place {
    Abstract(SocketAddr),
    Files {
        folders: Vec<PathBuf>,
        prefix: String,
        /// The file through which the device itself is opened.
        node: PathBuf,
    },
}

impl Place {
    /// `None` for a device that does not exist, or that no other process can name.
    pub(super) fn of(target: &Target) -> Option<Self> {
        let files = |nearby: Option<&Path>, key: String, node| {
            let folders = nearby.into_iter().chain(SHARED_FOLDERS.map(Path::new));
            let folders = folders.map(Path::to_owned).collect();
            Some(Self::Files { folders, prefix: format!(".uenic-control-{key}-"), node })
        };
        // However the path is spelled, the file is the same.
        let identity = |path: &Path| {
            path.metadata().ok().map(|file| format!("{:x}.{:x}", file.dev(), file.ino()))
        };
        match target {
            Target::Pci(address) => {
                let link = format!("/sys/bus/pci/devices/{address}/iommu_group");
                let node = Path::new("/dev/vfio").join(fs::read_link(link).ok()?.file_name()?);
                files(None, address.to_string(), node)
            }
            Target::VfioUser(socket) => {
                let socket = socket.canonicalize().ok()?;
                files(socket.parent(), identity(&socket)?, socket.clone())
            }
            Target::Simulator(folder) => {
                let folder = folder.as_ref()?.canonicalize().ok()?;
                files(Some(&folder), identity(&folder)?, folder.clone())
            }
            Target::Broker(name) => Some(Self::of_broker(&name.folder)),
            Target::Udp { local, .. } => (local.port() != 0).then_some(Self::Abstract(*local)),
        }
    }

    pub(crate) fn of_broker(folder: &Path) -> Self {
        Self::Files { folders: vec![folder.into()], prefix: "control-".into(), node: folder.into() }
    }

    /// The place of a device that has just been opened, and has turned out to be called `name`.
    pub(crate) fn of_open(target: &Target, name: &str) -> Option<Self> {
        match target {
            Target::Udp { .. } => Self::of(&Target::parse(name).ok()?),
            card => Self::of(card),
        }
    }

    /// Returns the socket, and the file to remove afterwards. The caller must hold the device.
    pub(super) fn listen(&self) -> io::Result<(UnixListener, Option<PathBuf>)> {
        let (folders, prefix) = match self {
            Self::Abstract(local) => return Ok((listen_at(&abstract_address(*local)?)?, None)),
            Self::Files { folders, prefix, .. } => (folders, prefix),
        };
        // A device has one owner, so these are a dead one's.
        for stale in sockets_in(folders, prefix) {
            let _ = fs::remove_file(stale);
        }
        let in_folder = |folder: &PathBuf| {
            let path = folder.join(format!("{prefix}{:016x}", random_seed()));
            let listener = with_address(&path, listen_at).ok()?;
            // Credentials are checked in any case.
            let _ = fs::set_permissions(&path, Permissions::from_mode(0o600));
            Some((listener, Some(path)))
        };
        folders.iter().find_map(in_folder).ok_or(io::ErrorKind::PermissionDenied.into())
    }

    /// Tries each socket that may be the owner's, as the caller asks for the next.
    pub(super) fn connections(&self) -> Box<dyn Iterator<Item = Result<UnixStream, Errno>>> {
        match self {
            &Self::Abstract(local) => {
                // Whoever has the port on all addresses has it on this one.
                let everywhere = match local {
                    SocketAddr::V4(_) => (Ipv4Addr::UNSPECIFIED, local.port()).into(),
                    SocketAddr::V6(_) => (Ipv6Addr::UNSPECIFIED, local.port()).into(),
                };
                let both = [local].into_iter().chain((local != everywhere).then_some(everywhere));
                Box::new(both.map(|local| connect_to(&abstract_address(local)?)))
            }
            Self::Files { folders, prefix, .. } => {
                let paths = sockets_in(folders, prefix).into_iter();
                Box::new(paths.map(|path| with_address(&path, connect_to)))
            }
        }
    }

    /// Whether a client that runs as `user` may take `peer` for the device's owner.
    pub(super) fn is_credible(&self, peer: Peer, user: u32) -> bool {
        if peer.uid == user || peer.uid == ROOT {
            return true;
        }
        // Root manages other users' devices, but any user can make a socket.
        user == ROOT
            && match self {
                // Any user may own a UDP port, too.
                Self::Abstract(_) => true,
                Self::Files { node, .. } => has_claim_on(peer, node).unwrap_or(false),
            }
    }
}

/// Whether `peer` owns the file, or has it open for writing.
fn has_claim_on(peer: Peer, node: &Path) -> io::Result<bool> {
    let node = node.metadata()?;
    if node.uid() == peer.uid {
        return Ok(true);
    }
    let is_node = |link: PathBuf| {
        let is_writable = link.symlink_metadata().is_ok_and(|link| link.mode() & 0o200 != 0);
        is_writable && link.metadata().is_ok_and(|f| (f.dev(), f.ino()) == (node.dev(), node.ino()))
    };
    let descriptors = fs::read_dir(format!("/proc/{}/fd", peer.pid))?;
    Ok(descriptors.flatten().any(|entry| is_node(entry.path())))
}

fn abstract_address(local: SocketAddr) -> Result<SocketAddrUnix, Errno> {
    // An IPv6 scope is no part of a device's name.
    let local = SocketAddr::new(local.ip(), local.port());
    SocketAddrUnix::new_abstract_name(format!("uenic-control/udp:{local}").as_bytes())
}

/// Links are passed over: they could lead a client to some other service.
fn sockets_in(folders: &[PathBuf], prefix: &str) -> Vec<PathBuf> {
    let entries = folders.iter().flat_map(fs::read_dir).flatten().flatten();
    entries
        .filter(|entry| entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()))
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_socket()))
        .map(|entry| entry.path())
        .collect()
}

/// A socket's address holds 107 bytes, so a longer path goes through its folder's descriptor.
pub(crate) fn with_address<T>(
    path: &Path,
    act: impl FnOnce(&SocketAddrUnix) -> Result<T, Errno>,
) -> Result<T, Errno> {
    if let Ok(address) = SocketAddrUnix::new(path) {
        return act(&address);
    }
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
    let folder = File::open(folder).map_err(|_| Errno::NOENT)?;
    act(&SocketAddrUnix::new(
        Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string()).join(name),
    )?)
}

pub(crate) fn socket(flags: SocketFlags) -> Result<OwnedFd, Errno> {
    let flags = flags | SocketFlags::CLOEXEC;
    rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)
}

fn listen_at(address: &SocketAddrUnix) -> Result<UnixListener, Errno> {
    let socket = socket(SocketFlags::NONBLOCK)?;
    rustix::net::bind(&socket, address)?;
    rustix::net::listen(&socket, BACKLOG)?;
    Ok(socket.into())
}

pub(crate) fn connect_to(address: &SocketAddrUnix) -> Result<UnixStream, Errno> {
    // A blocking connect would wait for ever on an owner that has stopped accepting.
    let socket = socket(SocketFlags::NONBLOCK)?;
    rustix::net::connect(&socket, address)?;
    Ok(socket.into())
}

/// Who is at the other end. A process in another PID namespace has number 0.
pub(crate) fn peer_of(socket: &UnixStream) -> Option<Peer> {
    let peer = nix::sys::socket::getsockopt(socket, nix::sys::socket::sockopt::PeerCredentials);
    peer.ok().map(|peer| Peer { uid: peer.uid(), pid: peer.pid() as u32 })
}

pub(crate) fn own_uid() -> u32 {
    rustix::process::geteuid().as_raw()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_root_believes_another_user_and_only_one_with_a_claim_on_the_device() {
        let (folder, pid) = (tempfile::tempdir().unwrap(), std::process::id());
        let node = folder.path().join("node");
        fs::write(&node, "").unwrap();
        let place = Place::Files { folders: Vec::new(), prefix: String::new(), node: node.clone() };
        let (stranger, user) = (Peer { uid: own_uid() + 1, pid }, own_uid() + 2);

        assert!(place.is_credible(Peer { uid: user, pid }, user));
        assert!(place.is_credible(Peer { uid: ROOT, pid }, user));
        assert!(place.is_credible(Peer { uid: own_uid(), pid }, ROOT));
        let _reading = File::open(&node).unwrap();
        assert!(!place.is_credible(stranger, ROOT));
        let _writing = File::options().write(true).open(&node).unwrap();
        assert!(place.is_credible(stranger, ROOT));
        assert!(!place.is_credible(stranger, user));
    }
}
