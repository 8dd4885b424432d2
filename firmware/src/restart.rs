//! The commands with which one firmware [takes the place](uenic_firmware_iface::restart) of another.

use uenic_firmware_iface::admin::{self, AdminStatus};
use uenic_firmware_iface::restart::{EndpointReport, Progress, SUSPICION_MS, Stage};
use uenic_firmware_iface::{Doorbell, Handle, Slot};
use uenic_transport::Instant;
use uenic_transport::receiver::SUSPICION_NS;
use uenic_transport::storage::Storage;

use crate::admin::{Outcome, require};
use crate::{Datapath, Firmware};

const MILLISECOND_NS: u32 = 1_000_000;
const _: () = assert!(SUSPICION_MS as u64 * MILLISECOND_NS as u64 == SUSPICION_NS);

/// Rounded up, without a 64-bit division. For no more than [`SUSPICION_NS`].
fn milliseconds(duration_ns: u64) -> u16 {
    (((duration_ns + u64::from(MILLISECOND_NS - 1)) / 64) as u32 / (MILLISECOND_NS / 64)) as u16
}

impl<S: Storage> Firmware<S> {
    pub(crate) fn take_over(&mut self, now: Instant, command: &admin::Configure) {
        let suspicion_ms = command.suspicion_ms.get().min(SUSPICION_MS);
        self.receiver.hold(if command.is_rebuild == 0 { Instant::AT_ONCE } else { Instant::NEVER });
        self.receiver.suspect(now + u64::from(suspicion_ms) * u64::from(MILLISECOND_NS));
    }

    pub(crate) fn quiesce(&mut self, now: Instant, datapath: &mut impl Datapath) -> Progress {
        self.sender.quiesce(now);
        let (sending, mut peer) = self.sender.open_contexts();
        let is_sending = peer.is_some() || self.reserved_messages > 0;
        if !is_sending {
            self.receiver.quiesce(now);
        }
        let (receiving, initiator) = self.receiver.open_contexts();
        let stage = if is_sending {
            Stage::Sending
        } else if initiator.is_some() {
            peer = initiator;
            Stage::Receiving
        } else if now < self.receiver.quiet_at() {
            Stage::Waiting
        } else {
            Stage::Done
        };
        let progress = Progress {
            ip: peer.map_or([0; _], |peer| peer.octets()),
            port: peer.map_or(0, |peer| peer.port).into(),
            suspicion_ms: milliseconds(self.receiver.bequeathed_suspicion().ns_since(now)).into(),
            contexts: ((sending + receiving) as u32).into(),
            stage: stage as u8,
            reserved: 0,
        };
        if stage == Stage::Done {
            self.has_handed_back = true;
            self.sender.hand_back();
            self.complete_sends(datapath);
            self.retain_counters(datapath);
        }
        progress
    }

    pub(crate) fn resume(&mut self, now: Instant) -> Outcome {
        // What is still in an ordered flow's queue would pass what has been handed back.
        require(!self.has_handed_back)?;
        self.receiver.resume();
        self.sender.resume(now);
        for id in self.station.objects.endpoints.ids() {
            self.station.attention.add(Doorbell::Send(id.index() as Slot));
        }
        Ok(())
    }

    pub(crate) fn report_endpoint(
        &mut self,
        handle: Handle,
    ) -> Result<EndpointReport, AdminStatus> {
        let id = self.find_endpoint(handle)?;
        let endpoint = &self.station.objects.endpoints[id];
        let send_index = endpoint.sends.taken().wrapping_sub(endpoint.is_extended.into()).into();
        Ok(EndpointReport { state: endpoint.state as u8, reserved: [0; _], send_index })
    }

    pub(crate) fn resume_completion_queue(
        &mut self,
        command: &admin::ResumeCompletionQueue,
    ) -> Outcome {
        let queue = self.station.objects.completion_queues.get_mut(command.handle);
        queue.map(|(_, queue)| queue.resume(command)).ok_or(AdminStatus::IllegalParameter)
    }

    pub(crate) fn resume_endpoint(&mut self, command: &admin::ResumeEndpoint) -> Outcome {
        let id = self.find_endpoint(command.handle)?;
        let endpoint = &mut self.station.objects.endpoints[id];
        require(endpoint.flags.is_parked())?;
        endpoint.flags.set_is_parked(false);
        endpoint.sends.resume_at(command.send_index.get());
        endpoint.receives.resume_at(command.receive_index.get());
        endpoint.remote_counts = [command.remote_writes.get(), command.remote_reads.get()];
        endpoint.awaited_reservations = command.reservations.get();
        self.station.attention.add(Doorbell::Send(id.index() as Slot));
        self.station.attention.add(Doorbell::Receive(id.index() as Slot));
        Ok(())
    }
}
