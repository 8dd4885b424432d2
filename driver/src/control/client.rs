//! A manager's side of a control socket.

use std::time::Duration;

use rustix::io::Errno;
use serde::Serialize;
use serde_json::Value;

use super::channel::{Broken, Channel};
use super::place::{self, Place};
use super::protocol::{Hello, MAX_REPLY_BYTES, Refusal, Reply, Request, VERSION, Welcome};
use super::server::another_users;
use crate::device::target::Target;
use crate::{Error, Result};

const HELLO_PATIENCE: Duration = Duration::from_secs(5);
/// An application gives its firmware 10 s to answer.
const APPLICATION_PATIENCE: Duration = Duration::from_secs(15);
/// For an owner that may have to wait for the card to boot, as a manager may at any request.
const BOOT_PATIENCE: Duration = Duration::from_secs(60);

/// Why a request got no answer. The client is of no use afterwards.
#[derive(Clone, Copy)]
pub(crate) enum Lost {
    /// The owner had gone before the request was sent.
    Gone,
    /// It went away, and may have carried the request out.
    Died,
    Stalled(Duration),
    Nonsense,
}

impl Lost {
    pub(crate) fn into_error(self, device: &str) -> Error {
        let (cause, remedy) = match self {
            Self::Gone | Self::Died => {
                ("the program that had it open has gone".into(), "run the command again")
            }
            Self::Stalled(patience) => (
                format!("the program that has it open did not answer within {patience:?}"),
                "if that is suspended or in a debugger, let it go on",
            ),
            Self::Nonsense => (
                "the answer of the program that has it open makes no sense".into(),
                "use the tool of the release that it was built with",
            ),
        };
        Error::Unavailable { device: device.into(), cause, remedy: remedy.into() }
    }
}

pub(crate) struct Client {
    channel: Channel,
    pub(crate) welcome: Welcome,
    pub(crate) pid: u32,
}

impl Client {
    /// Connects to the device's owner, if it has one that serves.
    pub(crate) fn find(target: &Target) -> Result<Option<Self>> {
        let Some(place) = Place::of(target) else { return Ok(None) };
        let name = target.name();
        // Reported only if no other socket turns out to be the owner's.
        let mut obstacle = None;
        for connection in place.connections() {
            let socket = match connection {
                Ok(socket) => socket,
                Err(Errno::CONNREFUSED | Errno::NOENT) => continue,
                Err(errno) => {
                    obstacle = Some(match errno {
                        Errno::ACCESS | Errno::PERM => another_users().into_error(&name),
                        Errno::AGAIN => Error::InUse {
                            device: name.clone(),
                            cause: "the program that has it open takes no connections".into(),
                            remedy: "if that is suspended or in a debugger, let it go on".into(),
                        },
                        _ => Error::os(format!("reach the owner of {name}"))(errno),
                    });
                    continue;
                }
            };
            let peer = place::peer_of(&socket);
            let Some(peer) = peer.filter(|&peer| place.is_credible(peer, place::own_uid())) else {
                obstacle = Some(another_users().into_error(&name));
                continue;
            };
            let channel = Channel::new(socket);
            match exchange(&channel, &Hello { version: VERSION }, HELLO_PATIENCE) {
                Ok(Ok(reply)) => {
                    let welcome = reply.value().ok_or_else(|| Lost::Nonsense.into_error(&name))?;
                    return Ok(Some(Self { channel, welcome, pid: peer.pid }));
                }
                Ok(Err(Refusal::Leaving { .. })) | Err(Lost::Gone | Lost::Died) => {}
                Ok(Err(refusal)) => return Err(refusal.into_error(&name)),
                Err(lost) => return Err(lost.into_error(&name)),
            }
        }
        obstacle.map_or(Ok(None), Err)
    }

    pub(crate) fn call(&mut self, request: &Request) -> Result<Result<Reply, Refusal>, Lost> {
        let may_await_boot = !self.welcome.is_application || matches!(request, Request::Reboot(_));
        let patience = if may_await_boot { BOOT_PATIENCE } else { APPLICATION_PATIENCE };
        // A late answer must not be taken for the next request's.
        exchange(&self.channel, request, patience).inspect_err(|_| self.channel.hang_up())
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.channel.hang_up();
    }
}

fn exchange(
    channel: &Channel,
    message: &impl Serialize,
    patience: Duration,
) -> Result<Result<Reply, Refusal>, Lost> {
    // An owner that has closed may have said why first.
    let was_sent = match channel.send(message, &[], patience) {
        Err(Broken::Stalled) => return Err(Lost::Stalled(patience)),
        sent => sent.is_ok(),
    };
    let frame = channel.receive(MAX_REPLY_BYTES, patience).map_err(|broken| match broken {
        Broken::Closed if was_sent => Lost::Died,
        Broken::Closed => Lost::Gone,
        Broken::Stalled => Lost::Stalled(patience),
        Broken::Oversized => Lost::Nonsense,
    })?;
    let answer: Result<Value, Refusal> =
        serde_json::from_slice(&frame.json).map_err(|_| Lost::Nonsense)?;
    Ok(answer.map(|value| Reply { value, bytes: frame.bytes }))
}
