//! The conversation with one client, which is dropped as soon as it breaks the protocol.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde::Serialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use zerocopy::IntoBytes;

use super::Core;
use super::books::Applicant;
use super::folder::identify;
use super::tenancy::TenantId;
use crate::broker::Grant;
use crate::broker::protocol::{
    Denial, Hello, MAX_ORDER_BYTES, MAX_REQUEST_BYTES, Purpose, Request, VERSION,
};
use crate::control::channel::{Channel, Frame};
use crate::control::place::{Peer, ROOT, own_uid, peer_of};
use crate::dma::{Mapping, in_whole_pages};
use crate::policy::Credentials;
use crate::{Error, Result};

/// How long a client may take over one frame, in either direction.
const PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Seat {
    channel: Channel,
    pub(super) peer: Peer,
    /// It came by the administrators' socket.
    is_administrator: bool,
    /// Why the broker has ended the conversation.
    farewell: OnceLock<String>,
}

#[derive(Default)]
struct Reply {
    value: Value,
    bytes: Vec<u8>,
    files: Vec<OwnedFd>,
}

impl Reply {
    fn of(value: impl Serialize) -> Self {
        Self { value: serde_json::to_value(value).unwrap_or_default(), ..Self::default() }
    }
}

impl Seat {
    pub(super) fn new(socket: UnixStream, is_administrator: bool) -> Option<Self> {
        let (peer, farewell) = (peer_of(&socket)?, OnceLock::new());
        Some(Self { channel: Channel::new(socket), peer, is_administrator, farewell })
    }

    /// Root and the broker's own user could take the device anyway.
    pub(super) fn is_privileged(&self) -> bool {
        [ROOT, own_uid()].contains(&self.peer.uid)
    }

    /// Has its thread end the conversation.
    pub(super) fn dismiss(&self, cause: &str) {
        let _ = self.farewell.set(cause.into());
        self.channel.end();
    }

    pub(super) fn turn_away(&self, error: Error) {
        let _ = self.channel.send(&Err::<(), Denial>(error.into()), &[], Duration::ZERO);
    }

    pub(super) fn converse(self: &Arc<Self>, core: &Core) {
        let limit_bytes = if self.is_administrator { MAX_ORDER_BYTES } else { MAX_REQUEST_BYTES };
        if let Ok(hello) = self.channel.receive(limit_bytes, PATIENCE) {
            match purpose_of(&hello.json) {
                Ok(Purpose::Join { job }) => self.serve_tenant(core, job, hello.files),
                Ok(Purpose::AskForJob(job)) => {
                    let file = core.books.lock().descriptor_of(job, self.peer.uid);
                    self.respond(file.map(|file| Reply { files: vec![file], ..Reply::default() }));
                }
                Ok(Purpose::Order(order)) => {
                    let value = core.books.lock().obey(order, self.peer.uid, self.is_administrator);
                    self.respond(value.map(Reply::of));
                }
                Err(error) => self.turn_away(error),
            }
        }
        if let Some(cause) = self.farewell.get() {
            self.turn_away(Error::DeviceFailed(cause.clone()));
        }
        self.channel.hang_up();
    }

    /// Returns whether the client has taken it.
    fn respond(&self, answer: Result<Reply>) -> bool {
        let sent = match answer {
            Ok(Reply { value, bytes, files }) => {
                let files: Vec<_> = files.iter().map(OwnedFd::as_fd).collect();
                self.channel.send_with(&Ok::<_, Denial>(value), &bytes, &files, PATIENCE)
            }
            Err(error) => self.channel.send(&Err::<(), Denial>(error.into()), &[], PATIENCE),
        };
        sent.is_ok()
    }

    fn serve_tenant(self: &Arc<Self>, core: &Core, job: Option<u32>, files: Vec<OwnedFd>) {
        // Looked at before the books are, since a file of the client's choosing may be slow.
        let descriptor = files.into_iter().next().map(identify);
        let admitted = Credentials::of_process(self.peer.uid, self.peer.pid).and_then(|who| {
            core.books.lock().admit(Applicant { seat: Arc::clone(self), who, job, descriptor })
        });
        let (tenant, job, files) = match admitted {
            Ok(admitted) => admitted,
            Err(error) => return self.turn_away(error),
        };
        let welcome = grant(core, tenant, job).map(|reply| Reply { files, ..reply });
        let is_welcome = welcome.is_ok();
        let mut goes_on = self.respond(welcome) && is_welcome;
        while goes_on {
            goes_on = self.next_request().is_some_and(|(request, bytes)| {
                let answer = answer(core, tenant, request, &bytes);
                if self.channel.has_unread_bytes() {
                    self.dismiss("the tenant did not wait for the broker's answer");
                }
                self.farewell.get().is_none() && self.respond(answer)
            });
        }
        let tenancy = core.books.lock().evict(tenant);
        // Its memory is freed without the books.
        drop(tenancy);
    }

    fn next_request(&self) -> Option<(Request, Vec<u8>)> {
        self.channel.await_frame();
        let Frame { json, bytes, .. } = self.channel.receive(MAX_REQUEST_BYTES, PATIENCE).ok()?;
        let request = serde_json::from_slice(&json);
        request
            .inspect_err(|_| self.dismiss("the broker did not understand a request"))
            .ok()
            .zip(Some(bytes))
    }
}

fn purpose_of(json: &[u8]) -> Result<Purpose> {
    let version = serde_json::from_slice::<Hello<IgnoredAny>>(json).map(|hello| hello.version);
    match (version, serde_json::from_slice::<Hello<Purpose>>(json)) {
        (Ok(VERSION), Ok(hello)) => Ok(hello.purpose),
        _ => Err(Error::Unavailable {
            device: String::new(),
            cause: format!(
                "the broker, of uenic {} (protocol {VERSION}), does not understand this",
                env!("CARGO_PKG_VERSION")
            ),
            remedy: "use a program that was built with that release".into(),
        }),
    }
}

fn grant(core: &Core, tenant: TenantId, job: u32) -> Result<Reply> {
    let (device, pid) = (&core.device, tenant.pid);
    let counts_doorbells = device.shared.nic.counts_doorbells();
    let grant = Grant { job, pid, info: device.info(), port: device.port()?, counts_doorbells };
    Ok(Reply { bytes: device.shared.limits.as_bytes().into(), ..Reply::of(grant) })
}

fn answer(core: &Core, tenant: TenantId, request: Request, bytes: &[u8]) -> Result<Reply> {
    let books = || core.books.lock();
    Ok(match request {
        Request::Port => Reply::of(core.device.port()?),
        // Pinning and freeing much memory take long, so the books are not held meanwhile.
        Request::Map { len_bytes } => {
            let len_bytes = in_whole_pages(len_bytes)?;
            books().charge_mapping(tenant, len_bytes)?;
            let (mapping, file) = Mapping::shared(&core.device.shared.nic, len_bytes)
                .inspect_err(|_| books().uncharge_mapping(tenant, len_bytes))?;
            let iova = mapping.iova;
            books().tenancy(tenant)?.add_mapping(mapping);
            Reply { files: vec![file], ..Reply::of(iova) }
        }
        Request::Unmap { iova } => {
            let mapping = books().tenancy(tenant)?.take_mapping(iova)?;
            let len_bytes = mapping.len_bytes;
            drop(mapping);
            books().uncharge_mapping(tenant, len_bytes);
            Reply::default()
        }
        Request::TakeHandle(kind) => Reply::of(books().take_handle(tenant, kind)?.as_bytes()),
        Request::ReleaseHandle(kind, handle) => {
            Reply::of(books().release_handle(tenant, kind, zerocopy::transmute!(handle))?)
        }
        Request::Command { opcode } => match books().command(tenant, opcode, bytes)? {
            Ok(bytes) => Reply { bytes, ..Reply::of(0) },
            Err(status) => Reply::of(status as u8),
        },
        Request::Events => Reply::of(books().tenancy(tenant)?.take_events()),
    })
}
