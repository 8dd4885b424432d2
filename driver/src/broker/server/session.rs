//! The conversation with one client, which is dropped as soon as it breaks the protocol.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use zerocopy::IntoBytes;

use super::Core;
use super::books::Applicant;
use super::folder::identify;
use super::seat::Seat;
use super::tenancy::{Tenancy, TenantId};
use crate::broker::Grant;
use crate::broker::protocol::{
    Denial, Hello, MAX_ORDER_BYTES, MAX_REQUEST_BYTES, Purpose, Request, VERSION,
};
use crate::control::channel::Frame;
use crate::dma::{Mapping, in_whole_pages};
use crate::{Error, Result};

/// How long a client may take over one frame, in either direction.
const PATIENCE: Duration = Duration::from_secs(10);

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
    pub(super) fn converse(self: &Arc<Self>, core: &Core) {
        let limit_bytes = if self.is_administrator { MAX_ORDER_BYTES } else { MAX_REQUEST_BYTES };
        if let Ok(hello) = self.channel.receive(limit_bytes, PATIENCE) {
            match purpose_of(&hello.json) {
                Ok(Purpose::Join { job }) => self.serve_tenant(core, job, hello.files),
                Ok(Purpose::AskForJob(job)) => {
                    let file =
                        self.with_books(core, |books| books.descriptor_of(job, self.peer.uid));
                    self.respond(file.map(|file| Reply { files: vec![file], ..Reply::default() }));
                }
                Ok(Purpose::Order(order)) => {
                    let value = self.with_books(core, |books| {
                        books.obey(order, self.peer.uid, self.is_administrator)
                    });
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
        let admitted = self.credentials().and_then(|who| {
            let applicant = Applicant { seat: Arc::clone(self), who, job, descriptor };
            self.with_books(core, |books| books.admit(applicant))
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
                let answer = answer(core, self, tenant, request, &bytes);
                if self.channel.has_unread_bytes() {
                    self.dismiss("the tenant did not wait for the broker's answer");
                }
                self.farewell.get().is_none() && self.respond(answer)
            });
        }
        // A tenant that has given the device up may still read its buffers, so those stay, and stay
        // charged, until it closes the socket.
        let has_given_up = self.farewell.get().is_none() && self.channel.has_hung_up();
        if has_given_up && self.with_books(core, |books| books.retire(tenant)) {
            self.turn_away(Error::DeviceFailed("the device has been closed".into()));
            self.channel.await_close();
        }
        self.with_books(core, |books| books.evict(tenant))
            .into_iter()
            .for_each(Tenancy::discard_memory);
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
    let what = match (version, serde_json::from_slice::<Hello<Purpose>>(json)) {
        (Ok(VERSION), Ok(hello)) => return Ok(hello.purpose),
        (Ok(VERSION) | Err(_), _) => "this".into(),
        (Ok(other), _) => format!("protocol {other}"),
    };
    Err(Error::Unavailable {
        device: String::new(),
        cause: format!(
            "the broker, of uenic {} (protocol {VERSION}), does not understand {what}",
            env!("CARGO_PKG_VERSION")
        ),
        remedy: "use a program that was built with that release".into(),
    })
}

fn grant(core: &Core, tenant: TenantId, job: u32) -> Result<Reply> {
    let (device, pid) = (&core.device, tenant.pid);
    let counts_doorbells = device.shared.nic.counts_doorbells();
    let grant = Grant { job, pid, info: device.info(), port: device.port()?, counts_doorbells };
    Ok(Reply { bytes: device.shared.limits.as_bytes().into(), ..Reply::of(grant) })
}

fn answer(
    core: &Core,
    seat: &Seat,
    tenant: TenantId,
    request: Request,
    bytes: &[u8],
) -> Result<Reply> {
    let uncharge =
        |len_bytes| seat.with_books(core, |books| books.uncharge_mapping(tenant, len_bytes));
    match request {
        Request::Port => core.device.port().map(Reply::of),
        Request::MoveToHost => Ok(Reply::of(core.device.shared.nic.fallback_reason())),
        // Pinning and freeing much memory take long, so the books are not held meanwhile.
        Request::Map { len_bytes } => {
            let len_bytes = in_whole_pages(len_bytes)?;
            seat.with_books(core, |books| books.charge_mapping(tenant, len_bytes))?;
            let shared = Mapping::shared(&core.device.shared.nic, len_bytes);
            let (mapping, file) = shared.inspect_err(|_| uncharge(len_bytes))?;
            let iova = mapping.iova;
            seat.with_books(core, |books| books.tenancy(tenant).map(|it| it.add_mapping(mapping)))?;
            Ok(Reply { files: vec![file], ..Reply::of(iova) })
        }
        Request::Unmap { iova } => {
            let mapping =
                seat.with_books(core, |books| books.tenancy(tenant)?.take_mapping(iova))?;
            let len_bytes = mapping.len_bytes;
            mapping.discard();
            uncharge(len_bytes);
            Ok(Reply::default())
        }
        Request::TakeHandle(kind) => {
            let handle = seat.with_books(core, |books| books.take_handle(tenant, kind))?;
            Ok(Reply::of(handle.as_bytes()))
        }
        Request::ReleaseHandle(kind, bytes) => {
            let handle = zerocopy::transmute!(bytes);
            seat.with_books(core, |books| books.release_handle(tenant, kind, handle)).map(Reply::of)
        }
        Request::Command { opcode } => {
            Ok(match seat.with_books(core, |books| books.vetting(tenant)?.run(opcode, bytes))? {
                Ok(bytes) => Reply { bytes, ..Reply::of(0) },
                Err(status) => Reply::of(status as u8),
            })
        }
        Request::Resume { restarts, opcode } => {
            let answer = seat
                .with_books(core, |books| books.vetting(tenant)?.resume(restarts, opcode, bytes))?;
            Ok(Reply::of(answer.map(|answer| answer.map_or_else(|status| status as u8, |_| 0))))
        }
        Request::Parked(queue) => {
            let queue = zerocopy::transmute!(queue);
            seat.with_books(core, |books| books.vetting(tenant)?.parked(queue)).map(Reply::of)
        }
        Request::Events => {
            seat.with_books(core, |books| Ok(Reply::of(books.tenancy(tenant)?.take_events())))
        }
    }
}
