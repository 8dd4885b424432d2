//! A client's side of a broker's socket.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::name::{ADMIN_SOCKET, BrokerName, TENANT_SOCKET};
use super::protocol::{Denial, Hello, MAX_REPLY_BYTES, Purpose, VERSION};
use crate::control::RETRY_PAUSE;
use crate::control::channel::{Broken, Channel, Frame};
use crate::control::place::{connect_to, with_address};
use crate::policy::Order;
use crate::{Error, Result, lock};

/// A broker gives its firmware 10 s to answer.
const PATIENCE: Duration = Duration::from_secs(15);
/// More than the longest recovery, for a broker whose heartbeat shows that it is at work.
const LONGEST_WORK: Duration = Duration::from_secs(300);
/// How long it may take to clear up after a tenant.
const CLOSING_PATIENCE: Duration = Duration::from_secs(5);
/// How long a broker's queue of connections may stay full.
const CONNECT_PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Connection {
    pub(super) name: String,
    pub(super) channel: Channel,
    /// Held from a request to its answer.
    turn: Mutex<()>,
    /// Why it is of no use any more.
    end: OnceLock<String>,
}

pub(super) struct Reply<T> {
    pub(super) value: T,
    pub(super) bytes: Vec<u8>,
    pub(super) files: Vec<OwnedFd>,
}

impl Connection {
    pub(super) fn open(broker: &BrokerName, socket: &str) -> Result<Self> {
        let (name, start) = (BrokerName::of(&broker.folder).to_string(), Instant::now());
        let socket = loop {
            match with_address(&broker.folder.join(socket), connect_to) {
                Err(Errno::AGAIN) if start.elapsed() < CONNECT_PATIENCE => {}
                outcome => break outcome.map_err(|errno| connect_error(&name, errno))?,
            }
            std::thread::sleep(RETRY_PAUSE);
        };
        let (turn, end) = Default::default();
        Ok(Self { name, channel: Channel::new(socket), turn, end })
    }

    pub(super) fn greet<T: DeserializeOwned>(
        &self,
        purpose: Purpose<&Order>,
        job: Option<BorrowedFd<'_>>,
    ) -> Result<Reply<T>> {
        let hello = Hello { version: VERSION, purpose };
        self.exchange(&hello, &[], job.as_slice(), || 0).map_err(|error| match error {
            Error::DeviceFailed(cause) => Error::Unavailable {
                device: self.name.clone(),
                cause,
                remedy: "see that `uenic serve` is running, and try again".into(),
            },
            other => other,
        })
    }

    /// [`Error::DeviceFailed`] means that the connection has ended.
    pub(super) fn exchange<T: DeserializeOwned>(
        &self,
        message: &impl Serialize,
        bytes: &[u8],
        files: &[BorrowedFd<'_>],
        heartbeat: impl Fn() -> u32,
    ) -> Result<Reply<T>> {
        let _turn = lock(&self.turn);
        if let Some(cause) = self.end.get() {
            return Err(Error::DeviceFailed(cause.clone()));
        }
        match self.channel.send_with(message, bytes, files, PATIENCE) {
            // A broker that has closed may have said why first.
            Ok(()) | Err(Broken::Closed) => {}
            Err(broken) => return Err(self.break_off(broken)),
        }
        if !awaits_answer(self.as_fd(), heartbeat, PATIENCE) {
            return Err(self.break_off(Broken::Stalled));
        }
        self.receive()
    }

    fn receive<T: DeserializeOwned>(&self) -> Result<Reply<T>> {
        let frame = self.channel.receive(MAX_REPLY_BYTES, PATIENCE);
        let Frame { json, bytes, files } = frame.map_err(|broken| self.break_off(broken))?;
        match serde_json::from_slice(&json).map_err(|_| self.nonsense())? {
            Ok(value) => Ok(Reply { value, bytes, files }),
            Err(Denial::Ended(cause)) => Err(self.end_with(cause)),
            Err(denial) => Err(denial.into_error(&self.name)),
        }
    }

    /// The descriptors that came with a reply. The kernel leaves out those that find no room.
    pub(super) fn expect_files<const N: usize>(files: Vec<OwnedFd>) -> Result<[OwnedFd; N]> {
        files.try_into().map_err(|_| Error::os("take a descriptor from the broker")(Errno::MFILE))
    }

    pub(super) fn nonsense(&self) -> Error {
        self.end_with("the broker's answer makes no sense".into())
    }

    fn break_off(&self, broken: Broken) -> Error {
        match broken {
            Broken::Closed => self.end_with("the broker has gone".into()),
            Broken::Stalled => {
                self.end_with(format!("the broker gave no answer within {PATIENCE:?}"))
            }
            Broken::Oversized => self.nonsense(),
        }
    }

    fn end_with(&self, cause: String) -> Error {
        Error::DeviceFailed(self.end.get_or_init(|| cause).clone())
    }

    /// Says why the connection has ended, if it has.
    pub(super) fn check(&self) -> Result<(), String> {
        if self.end.get().is_none() && self.channel.has_hung_up() {
            let _turn = lock(&self.turn);
            if self.end.get().is_none() && self.receive::<Value>().is_ok() {
                self.nonsense();
            }
        }
        self.end.get().cloned().map_or(Ok(()), Err)
    }

    /// Ends the connection, and waits until the device has let go of this process's memory.
    pub(super) fn close(&self) {
        let _turn = lock(&self.turn);
        self.end_with("the device has been closed".into());
        self.channel.finish();
        // At most a late answer comes before the farewell.
        for _ in 0..2 {
            let frame = self.channel.receive(MAX_REPLY_BYTES, CLOSING_PATIENCE);
            let answer = frame.map(|frame| serde_json::from_slice::<Result<Value, _>>(&frame.json));
            if matches!(answer, Err(_) | Ok(Ok(Err(Denial::Ended(_))))) {
                break;
            }
        }
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}

/// False once the broker has been silent for `patience`, or has worked for too long. It is counted in
/// slices, since this process may be stopped together with the broker.
fn awaits_answer(socket: BorrowedFd<'_>, heartbeat: impl Fn() -> u32, patience: Duration) -> bool {
    const SLICES: u32 = 10;
    let (slice, mut beats, mut silent_slices) = (patience / SLICES, heartbeat(), 0);
    let timeout = Timespec::try_from(slice).ok();
    for _ in 0..LONGEST_WORK.div_duration_f64(slice) as u64 {
        let (start, mut watched) = (Instant::now(), [PollFd::new(&socket, PollFlags::IN)]);
        loop {
            match poll(&mut watched, timeout.as_ref()) {
                Err(Errno::INTR) if start.elapsed() < slice => {}
                Ok(0) | Err(Errno::INTR) => break,
                _ => return true,
            }
        }
        let before = std::mem::replace(&mut beats, heartbeat());
        silent_slices = if beats == before { silent_slices + 1 } else { 0 };
        if silent_slices == SLICES {
            break;
        }
    }
    false
}

fn connect_error(name: &str, errno: Errno) -> Error {
    let device = name.into();
    match errno {
        Errno::NOENT | Errno::NOTDIR | Errno::CONNREFUSED => Error::NotFound {
            device,
            cause: "no broker serves that folder".into(),
            remedy: "start one with `uenic serve DIR`".into(),
        },
        Errno::ACCESS | Errno::PERM => Error::Forbidden {
            device,
            cause: "this user may not connect to the broker".into(),
            remedy: "have the permissions of its folder changed".into(),
        },
        Errno::AGAIN => Error::Unavailable {
            device,
            cause: "the broker takes no connections".into(),
            remedy: "if it is suspended or in a debugger, let it go on".into(),
        },
        _ => Error::os(format!("connect to {name}"))(errno),
    }
}

/// Has the broker of `device` carry out an order. A user who may not reach its administrators'
/// socket can only look, and at what is that user's own.
pub(crate) fn order(device: &str, order: &Order) -> Result<Value> {
    let broker = BrokerName::find(device)?;
    let (connection, is_administrator) = match Connection::open(&broker, ADMIN_SOCKET) {
        Err(Error::Forbidden { .. }) => (Connection::open(&broker, TENANT_SOCKET)?, false),
        opened => (opened?, true),
    };
    if !is_administrator && !matches!(order, Order::Jobs | Order::Limits | Order::Partitions) {
        return Err(Error::Forbidden {
            device: connection.name,
            cause: "this user may not change the broker's rules".into(),
            remedy: format!("that needs write permission on its {ADMIN_SOCKET}"),
        });
    }
    Ok(connection.greet(Purpose::Order(order), None)?.value)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::io::Write;
    use std::os::unix::net::UnixStream;

    use super::*;

    #[test]
    fn an_answer_is_awaited_for_as_long_as_the_heartbeat_moves() {
        let (tenant, broker) = UnixStream::pair().unwrap();
        let (patience, beats) = (Duration::from_millis(10), Cell::new(0));
        assert!(!awaits_answer(tenant.as_fd(), || 0, patience));
        let beat = || {
            beats.set(beats.get() + 1);
            if beats.get() == 50 {
                (&broker).write_all(b"late").unwrap();
            }
            beats.get()
        };
        assert!(awaits_answer(tenant.as_fd(), beat, patience));
    }
}
