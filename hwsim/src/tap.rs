//! A TAP interface, which joins the fabric to the kernel's network stack.
// Attaching takes one ioctl that has no safe wrapper.
#![allow(unsafe_code)]

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;

const CLONE_DEVICE: &str = "/dev/net/tun";

/// Why a TAP was not attached.
#[derive(Debug, thiserror::Error)]
#[error("TAP {name}: {cause}; {remedy}")]
pub struct TapError {
    /// The interface.
    pub name: String,
    /// `InvalidInput`, `NotFound`, `PermissionDenied`, or another if the interface is unavailable.
    pub kind: io::ErrorKind,
    /// What is in the way.
    pub cause: String,
    /// What to do.
    pub remedy: String,
}

impl TapError {
    pub(crate) fn new(name: &str, kind: io::ErrorKind, cause: &str, remedy: &str) -> Self {
        Self { name: name.into(), kind, cause: cause.into(), remedy: remedy.into() }
    }
}

/// Attaches to the TAP called `name`, making it if there is none. The file never blocks.
pub(crate) fn open(name: &str) -> Result<File, TapError> {
    let mut request = request_for(name)?;
    let tap = OpenOptions::new()
        .read(true)
        .write(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(CLONE_DEVICE)
        .map_err(|error| {
            let remedy = match error.kind() {
                io::ErrorKind::PermissionDenied => "run as root, or let this user open it",
                _ => "load the driver with `modprobe tun`, or pass the device into the container",
            };
            TapError::new(
                name,
                error.kind(),
                &format!("cannot open {CLONE_DEVICE}: {error}"),
                remedy,
            )
        })?;
    // SAFETY: TUNSETIFF reads and writes one `ifreq`, and `request` is one.
    if unsafe { libc::ioctl(tap.as_raw_fd(), libc::TUNSETIFF, &raw mut request) } < 0 {
        return Err(explain_refusal(name, &io::Error::last_os_error()));
    }
    Ok(tap)
}

fn request_for(name: &str) -> Result<libc::ifreq, TapError> {
    // The kernel would take `%` as a pattern and choose a name of its own.
    let is_allowed = |byte: u8| byte.is_ascii_graphic() && !b"/:%".contains(&byte);
    if !(1..libc::IFNAMSIZ).contains(&name.len())
        || !name.bytes().all(is_allowed)
        || matches!(name, "." | "..")
    {
        return Err(TapError::new(
            name,
            io::ErrorKind::InvalidInput,
            "that is not an interface name",
            "use 1 to 15 characters, without spaces, `/`, `:` or `%`",
        ));
    }
    // SAFETY: `ifreq` is plain data, for which all zeros is a value.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    for (to, byte) in request.ifr_name.iter_mut().zip(name.bytes()) {
        *to = byte as libc::c_char;
    }
    request.ifr_ifru.ifru_flags = (libc::IFF_TAP | libc::IFF_NO_PI) as libc::c_short;
    Ok(request)
}

fn explain_refusal(name: &str, error: &io::Error) -> TapError {
    match error.raw_os_error() {
        Some(libc::EPERM) => TapError::new(
            name,
            io::ErrorKind::PermissionDenied,
            "this user may not create it or attach to it",
            &format!("make it first, with `sudo ip tuntap add {name} mode tap user $USER`"),
        ),
        Some(libc::EBUSY) => TapError::new(
            name,
            io::ErrorKind::ResourceBusy,
            "another process is attached to it",
            "stop that process, or choose another name",
        ),
        Some(libc::EINVAL) => TapError::new(
            name,
            io::ErrorKind::AlreadyExists,
            "an interface of another kind has that name",
            "choose another name",
        ),
        _ => TapError::new(name, error.kind(), &error.to_string(), "see the kernel's log"),
    }
}
