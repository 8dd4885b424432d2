//! One manager's requests, and what it holds until it goes.

use std::collections::BTreeMap;
use std::sync::Arc;

use uenic_firmware_iface::admin::Opcode;

use super::Owner;
use super::protocol::{MAX_WRITE_WORDS, Refusal, Reply, Request};
use super::tap::{MAX_RINGS, TapRing};
use crate::device::shared::Kind;
use crate::manage::Usage;
use crate::{Device, Error, Result};

/// The admin commands that make and destroy nothing, and name no memory.
const INSPECTIONS: [Opcode; 5] = [
    Opcode::QueryDevice,
    Opcode::ReadCounters,
    Opcode::QueryParameters,
    Opcode::SetParameters,
    Opcode::ReadTable,
];

pub(crate) struct Visit {
    id: u64,
    pid: u32,
    has_lease: bool,
    /// By the tap's code.
    taps: BTreeMap<u8, TapRing>,
    owner: Arc<Owner>,
}

impl Visit {
    pub(crate) fn new(owner: Arc<Owner>, pid: u32) -> Self {
        Self { id: owner.claims.next_visit(), pid, has_lease: false, taps: BTreeMap::new(), owner }
    }

    pub(super) fn holds_something(&self) -> bool {
        self.has_lease || !self.taps.is_empty()
    }

    pub(crate) fn answer(&mut self, request: &Request) -> Result<Reply, Refusal> {
        let owner = &*self.owner;
        owner.claims.attend(self.id)?;
        Ok(match *request {
            Request::Info => Reply::of(owner.with_device(|device| Ok(device.info()))?),
            Request::Usage => Reply::of(owner.with_device(|device| Ok(usage(owner, device)))?),
            Request::Failure => Reply::of(owner.in_turn(|device| {
                device.filter(|_| owner.is_application)?.shared.failure().map(str::to_owned)
            })),
            Request::MoveToHost => {
                Reply::of(owner.in_turn(|device| device?.shared.nic.fallback_reason()))
            }
            Request::HostCounters => Reply::of(owner.with_device(|d| Ok(d.host_counters()))?),
            Request::Counters => {
                let counters = owner.with_device(Device::counters)?;
                Reply::of(counters.iter().map(|(_, value)| value).collect::<Vec<_>>())
            }
            Request::Port => Reply::of(owner.port()?),
            Request::SetPort(ref port) => Reply::of(owner.set_port(port)?),
            Request::Read { offset, words } => {
                Reply::with_bytes((), bytes_of(&owner.read(offset, words as usize)?))
            }
            Request::Write { ref words, .. } if words.len() > MAX_WRITE_WORDS => {
                return Err(invalid(format!("a write has at most {MAX_WRITE_WORDS} words")));
            }
            Request::Write { offset, ref words, force } => {
                Reply::of(owner.write(self.id, offset, words, force)?)
            }
            Request::HostRetained => match owner.in_turn(|device| device?.shared.nic.retained()) {
                Some(memory) => Reply::with_bytes(true, bytes_of(&*memory)),
                None => Reply::of(false),
            },
            Request::Ask { opcode, ref body } => {
                let opcode = Opcode::from_code(opcode).filter(|code| INSPECTIONS.contains(code));
                let opcode = opcode.ok_or_else(|| invalid("that command is the owner's alone"))?;
                match owner.with_device(|device| device.shared.inspect(opcode, body))? {
                    Ok(bytes) => Reply::with_bytes(0, bytes),
                    Err(status) => Reply::of(status as u8),
                }
            }
            Request::Reboot(order) => Reply::of(owner.reboot(self.id, order)?),
            Request::TakeLease { ref purpose } => {
                owner.claims.take_lease(self.id, format!("process {} ({purpose})", self.pid))?;
                self.has_lease = true;
                Reply::default()
            }
            Request::ReturnLease => {
                self.has_lease = false;
                owner.claims.return_lease(self.id);
                Reply::default()
            }
            Request::StartTap { tap, .. } if self.taps.contains_key(&tap) => {
                return Err(TapRing::taken(owner.name()).into());
            }
            Request::StartTap { tap, slot_bytes, slots_log2 } => {
                let ring = owner.with_device(|device| {
                    if owner.claims.tap_count() >= MAX_RINGS {
                        return Err(TapRing::taken(owner.name()));
                    }
                    TapRing::start(device, owner.name(), tap, slot_bytes, slots_log2)
                        .inspect(|_| owner.claims.add_tap(self.id, tap))
                })?;
                self.taps.insert(tap, ring);
                Reply::default()
            }
            Request::DrainTap { tap } => {
                let ring = self.taps.get_mut(&tap).ok_or_else(no_tap)?;
                let closings = owner.claims.closings();
                let (progress, slots) = owner.in_turn(|_| ring.drain())?;
                if ring.is_drained() {
                    owner.claims.note_drained(self.id, tap, closings);
                }
                Reply::with_bytes(progress, slots)
            }
            Request::StopTap { tap } => {
                let ring = self.taps.get_mut(&tap).ok_or_else(no_tap)?;
                Reply::of(owner.in_turn(|_| ring.stop())?)
            }
            Request::FreeTap { tap } => {
                drop(self.taps.remove(&tap).ok_or_else(no_tap)?);
                owner.claims.remove_tap(self.id, tap);
                Reply::default()
            }
            Request::Leave => Reply::of(owner.claims.hand_over()?),
        })
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        for (tap, ring) in std::mem::take(&mut self.taps) {
            drop(ring);
            self.owner.claims.remove_tap(self.id, tap);
        }
        self.owner.claims.return_lease(self.id);
    }
}

fn usage(owner: &Owner, device: &Device) -> Usage {
    let count = |kind| device.shared.in_use(kind);
    Usage {
        job: device.info().job,
        endpoints: count(Kind::Endpoint),
        completion_queues: count(Kind::CompletionQueue),
        regions: count(Kind::Region),
        address_handles: count(Kind::AddressHandle),
        pinned_bytes: owner.card().map_or(0, |card| card.pinned_bytes()),
    }
}

fn bytes_of(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn invalid(text: impl Into<String>) -> Refusal {
    Error::InvalidArgument(text.into()).into()
}

fn no_tap() -> Refusal {
    invalid("this visit has no such tap")
}
