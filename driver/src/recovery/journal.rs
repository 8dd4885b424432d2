//! All that the firmware has been told and still holds, as the commands that would make it again.

use std::collections::BTreeMap;

use uenic_firmware::wire::envelope::HostAddress;
use uenic_firmware::wire::ses::MAX_PID_OR_INDEX;
use uenic_firmware_iface::Handle;
use uenic_firmware_iface::admin::{
    BODY_BYTES, CommitRules, Configure, CreateAddressHandle, CreateCompletionQueue, CreateEndpoint,
    DestroyJob, DestroyProcess, EndpointFlags, EndpointState, Hold, HoldBack, ModifyEndpoint,
    Opcode, RegisterRegion, Service, SetJob, SetParameters, StageRule, StartTap, StopTap,
};
use uenic_firmware_iface::jobs::Commit;
use zerocopy::FromBytes;
use zerocopy::little_endian::{U16, U32};

/// A command's arguments, padded with zeros, or its results.
pub(super) type Body = [u8; BODY_BYTES];

pub(super) fn read<T: FromBytes>(body: &Body) -> T {
    const { assert!(size_of::<T>() <= BODY_BYTES) };
    T::read_from_prefix(body).expect("it fits").0
}

/// A sender's IP address, port and rank: just what the firmware tells senders apart by.
type Sender = ([u8; 16], u16, u32);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    Running,
    /// With the index from which no send has begun, if that is known.
    Parked(Option<u32>),
}

pub(super) struct Endpoint {
    pub(super) command: CreateEndpoint,
    pub(super) state: EndpointState,
    pub(super) holds: BTreeMap<Sender, HoldBack>,
    pub(super) standing: Standing,
}

pub(super) struct Queue {
    pub(super) command: CreateCompletionQueue,
    pub(super) is_parked: bool,
}

/// Objects are listed by slot. No table here can outgrow the firmware's.
#[derive(Default)]
pub(super) struct Journal {
    pub(super) configuration: Option<Configure>,
    pub(super) parameters: Option<SetParameters>,
    pub(super) jobs: BTreeMap<u32, SetJob>,
    /// `None` while every peer is admitted.
    pub(super) rules: Option<Vec<StageRule>>,
    pub(super) staged_rules: Vec<StageRule>,
    pub(super) queues: BTreeMap<u16, Queue>,
    pub(super) regions: BTreeMap<u16, RegisterRegion>,
    pub(super) address_handles: BTreeMap<u16, CreateAddressHandle>,
    pub(super) endpoints: BTreeMap<u16, Endpoint>,
    pub(super) taps: BTreeMap<u8, StartTap>,
}

impl Endpoint {
    fn new(command: CreateEndpoint) -> Self {
        let is_parked = EndpointFlags(command.flags).is_parked();
        let standing = if is_parked { Standing::Parked(Some(0)) } else { Standing::Running };
        Self { command, state: first_state(&command), holds: BTreeMap::new(), standing }
    }

    /// The moves that bring a new endpoint into its state.
    pub(super) fn moves(&self) -> &'static [EndpointState] {
        use EndpointState::*;
        const UP: &[EndpointState] = &[Reset, Init, ReadyToReceive, ReadyToSend, SendsDrained];
        match UP.iter().position(|&state| state == self.state) {
            _ if self.state == first_state(&self.command) => &[],
            Some(last) => &UP[..=last],
            None => &[Reset, Init, Error],
        }
    }
}

fn first_state(command: &CreateEndpoint) -> EndpointState {
    let is_srd = command.service == Service::Srd as u8;
    if is_srd { EndpointState::Reset } else { EndpointState::ReadyToSend }
}

impl Journal {
    /// Notes a command that the firmware has carried out.
    pub(super) fn record(&mut self, opcode: Opcode, body: &Body) {
        // Every command that is about one object starts with its handle.
        let slot = read::<Handle>(body).index();
        match opcode {
            Opcode::Configure => self.configuration = Some(read(body)),
            Opcode::SetParameters => self.parameters = Some(read(body)),
            Opcode::CreateCompletionQueue => {
                self.queues.insert(slot, Queue { command: read(body), is_parked: false });
            }
            Opcode::DestroyCompletionQueue => _ = self.queues.remove(&slot),
            Opcode::RegisterRegion => _ = self.regions.insert(slot, read(body)),
            Opcode::DeregisterRegion => _ = self.regions.remove(&slot),
            Opcode::CreateAddressHandle => _ = self.address_handles.insert(slot, read(body)),
            Opcode::DestroyAddressHandle => _ = self.address_handles.remove(&slot),
            Opcode::CreateEndpoint => _ = self.endpoints.insert(slot, Endpoint::new(read(body))),
            Opcode::DestroyEndpoint => _ = self.endpoints.remove(&slot),
            Opcode::ModifyEndpoint => self.modify(read(body)),
            Opcode::HoldBack => self.hold_back(read(body)),
            Opcode::StartTap => _ = self.taps.insert(read::<StartTap>(body).tap, read(body)),
            Opcode::StopTap => _ = self.taps.remove(&read::<StopTap>(body).tap),
            Opcode::SetJob => _ = self.jobs.insert(read::<SetJob>(body).job.get(), read(body)),
            Opcode::DestroyJob => {
                let DestroyJob { job } = read(body);
                self.evict(|its_job, process| its_job == job && process != 0);
                self.jobs.remove(&job.get());
            }
            Opcode::DestroyProcess => {
                let DestroyProcess { job, process } = read(body);
                self.evict(|its_job, its_process| (its_job, its_process) == (job, process));
            }
            Opcode::StageRule => self.staged_rules.push(read(body)),
            Opcode::CommitRules => {
                let staged = std::mem::take(&mut self.staged_rules);
                match Commit::from_code(read::<CommitRules>(body).commit) {
                    Some(Commit::Enforce) => self.rules = Some(staged),
                    Some(Commit::AdmitAll) => self.rules = None,
                    Some(Commit::Discard) | None => {}
                }
            }
            // The others leave nothing behind.
            _ => {}
        }
    }

    fn modify(&mut self, command: ModifyEndpoint) {
        if let Some(endpoint) = self.endpoints.get_mut(&command.handle.index()) {
            endpoint.state = EndpointState::from_code(command.state).unwrap_or(endpoint.state);
        }
    }

    fn hold_back(&mut self, command: HoldBack) {
        let Some(endpoint) = self.endpoints.get_mut(&command.handle.index()) else { return };
        let host = HostAddress::from_octets(command.ip, command.port.get());
        let rank = u32::from(command.pid.get()) << MAX_PID_OR_INDEX.count_ones()
            | u32::from(command.index.get());
        let sender = (host.octets(), host.port, rank);
        if command.hold == Hold::Nothing as u16 {
            endpoint.holds.remove(&sender);
        } else {
            endpoint.holds.insert(sender, command);
        }
    }

    fn evict(&mut self, leaves: impl Fn(U32, U16) -> bool) {
        self.endpoints.retain(|_, it| !leaves(it.command.job, it.command.process));
        self.queues.retain(|_, it| !leaves(it.command.job, it.command.process));
        self.regions.retain(|_, it| !leaves(it.job, it.process));
        self.address_handles.retain(|_, it| !leaves(it.job, it.process));
    }

    pub(super) fn has_address_handle(&self, handle: Handle) -> bool {
        self.address_handles.get(&handle.index()).is_some_and(|it| it.handle == handle)
    }

    pub(super) fn has_raw_endpoint(&self) -> bool {
        self.endpoints.values().any(|it| it.command.service == Service::Raw as u8)
    }
}

/// # Parking
impl Journal {
    /// `unbegun` has, by slot, the index from which no send has begun. What is parked already has
    /// begun nothing since.
    pub(super) fn park(&mut self, unbegun: &BTreeMap<u16, u32>) {
        self.queues.values_mut().for_each(|queue| queue.is_parked = true);
        for (slot, endpoint) in &mut self.endpoints {
            if endpoint.standing == Standing::Running {
                endpoint.standing = Standing::Parked(unbegun.get(slot).copied());
            }
        }
    }

    pub(super) fn is_parked(&self, queue: Handle) -> bool {
        self.queues.get(&queue.index()).is_some_and(|it| it.is_parked && it.command.handle == queue)
    }

    /// The parked endpoints of a queue; `None` if neither they nor the queue wait.
    pub(super) fn parked_on(&self, queue: Handle) -> Option<Vec<(u16, Option<u32>)>> {
        let own = self.endpoints.iter().filter(|(_, it)| it.command.completion_queue == queue);
        let parked = own.filter_map(|(&slot, it)| match it.standing {
            Standing::Parked(unbegun) => Some((slot, unbegun)),
            Standing::Running => None,
        });
        Some(parked.collect::<Vec<_>>()).filter(|all| !all.is_empty() || self.is_parked(queue))
    }

    /// Returns whether the queue was parked, or has no endpoint that could be using it.
    pub(super) fn unpark_queue(&mut self, handle: Handle) -> bool {
        let is_unused = || self.endpoints.values().all(|it| it.command.completion_queue != handle);
        let queue = self.queues.get_mut(&handle.index()).filter(|it| it.command.handle == handle);
        queue.is_some_and(|queue| std::mem::take(&mut queue.is_parked) || is_unused())
    }

    /// Returns whether the endpoint was parked, and its queue was not.
    pub(super) fn unpark_endpoint(&mut self, handle: Handle) -> bool {
        let Some(endpoint) = self.endpoints.get_mut(&handle.index()) else { return false };
        let queue = self.queues.get(&endpoint.command.completion_queue.index());
        endpoint.command.handle == handle
            && queue.is_some_and(|queue| !queue.is_parked)
            && std::mem::replace(&mut endpoint.standing, Standing::Running) != Standing::Running
    }
}

#[cfg(test)]
mod tests {
    use zerocopy::FromZeros;

    use super::*;

    #[test]
    fn a_hold_ends_under_any_name_that_the_firmware_takes_for_its_sender() {
        let mut journal = Journal::default();
        journal.endpoints.insert(0, Endpoint::new(FromZeros::new_zeroed()));
        for (pid, index, hold, left) in [(1, 0, Hold::All, 1), (0, 4096, Hold::Nothing, 0)] {
            let (pid, index, hold) = (pid.into(), index.into(), (hold as u16).into());
            journal.hold_back(HoldBack { pid, index, hold, ..FromZeros::new_zeroed() });
            assert_eq!(journal.endpoints[&0].holds.len(), left);
        }
    }
}
