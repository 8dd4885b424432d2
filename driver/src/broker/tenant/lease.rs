//! A tenant's commands, handles and events, all of which it has from the broker.

use std::sync::Arc;

use uenic_firmware_iface::Handle;
use uenic_firmware_iface::admin::{AdminStatus, BODY_BYTES, Opcode};

use super::Tenant;
use crate::broker::protocol::Request;
use crate::device::admin::{Answer, REPORT_BYTES};
use crate::device::authority::{Authority, Kind};
use crate::device::event_ring::RawEvent;
use crate::recovery::{LONGEST_SILENCE, Parked, Pulse};
use crate::{Error, HostCounters, Result};

pub(super) struct Lease {
    tenant: Arc<Tenant>,
    report: Vec<u8>,
    /// Indexed by `Kind`.
    handles: [usize; 4],
    submitted: u64,
    completed: u64,
    refused: u64,
    pulse: Pulse,
}

impl Lease {
    pub(super) fn new(tenant: Arc<Tenant>) -> Self {
        let pulse = Pulse::new(&*tenant.clock);
        Self {
            tenant,
            report: Vec::new(),
            handles: [0; 4],
            submitted: 0,
            completed: 0,
            refused: 0,
            pulse,
        }
    }

    fn ask(&mut self, opcode: Opcode, arguments: &[u8]) -> Result<Answer> {
        let reply = self.tenant.call(&Request::Command { opcode: opcode as u8 }, arguments)?;
        match (AdminStatus::from_code(reply.value), reply.bytes.split_first_chunk::<BODY_BYTES>()) {
            (Some(AdminStatus::Ok), Some((&body, report))) => {
                self.report = report.into();
                Ok(Ok(body))
            }
            (Some(AdminStatus::Ok) | None, _) => Err(self.tenant.connection.nonsense()),
            (Some(refusal), _) => Ok(Err(refusal)),
        }
    }
}

impl Authority for Lease {
    fn submit(&mut self, opcode: Opcode, arguments: &[u8]) -> Result<Answer> {
        let answer = self.ask(opcode, arguments);
        self.submitted += 1;
        if !matches!(answer, Err(Error::DeviceFailed(_))) {
            self.completed += 1;
            self.refused += u64::from(!matches!(answer, Ok(Ok(_))));
        }
        answer
    }

    fn submit_since(
        &mut self,
        restarts: u32,
        opcode: Opcode,
        arguments: &[u8],
    ) -> Result<Option<Answer>> {
        let request = Request::Resume { restarts, opcode: opcode as u8 };
        let status: Option<u8> = self.tenant.call(&request, arguments)?.value;
        match status.map(AdminStatus::from_code) {
            None => Ok(None),
            Some(Some(AdminStatus::Ok)) => Ok(Some(Ok([0; BODY_BYTES]))),
            Some(Some(refusal)) => Ok(Some(Err(refusal))),
            Some(None) => Err(self.tenant.connection.nonsense()),
        }
    }

    fn parked(&mut self, queue: Handle) -> Result<Option<Parked>> {
        Ok(self.tenant.call(&Request::Parked(zerocopy::transmute!(queue)), &[])?.value)
    }

    fn report(&mut self) -> [u8; REPORT_BYTES] {
        std::array::from_fn(|index| self.report.get(index).copied().unwrap_or(0))
    }

    fn take_handle(&mut self, kind: Kind) -> Result<Handle> {
        let bytes: [u8; 4] = self.tenant.call(&Request::TakeHandle(kind), &[])?.value;
        self.handles[kind as usize] += 1;
        Ok(zerocopy::transmute!(bytes))
    }

    fn release_handle(&mut self, kind: Kind, handle: Handle) {
        self.handles[kind as usize] -= 1;
        // It fails only once the tenancy has ended, and its handles with it.
        let _ = self
            .tenant
            .call::<()>(&Request::ReleaseHandle(kind, zerocopy::transmute!(handle)), &[]);
    }

    fn in_use(&self, kind: Kind) -> usize {
        self.handles[kind as usize]
    }

    fn check(&mut self) -> Result<(), String> {
        self.tenant.connection.check()
    }

    fn watch(&mut self) -> Result<(), String> {
        self.pulse.misses(self.tenant.page.heartbeat(), &*self.tenant.clock);
        self.check()?;
        match self.pulse.silence() {
            silence if silence < LONGEST_SILENCE => Ok(()),
            _ => Err(format!("the broker's heartbeat has stood still for {LONGEST_SILENCE:?}")),
        }
    }

    fn take_events(&mut self) -> Vec<RawEvent> {
        self.tenant.call(&Request::Events, &[]).map_or_else(|_| Vec::new(), |reply| reply.value)
    }

    fn count_commands(&self, counters: &mut HostCounters) {
        counters.submitted_cmds = self.submitted;
        counters.completed_cmds = self.completed;
        counters.cmds_err = self.refused;
        counters.no_completion_cmds = self.submitted - self.completed;
        counters.keep_alive_rcvd = self.tenant.page.heartbeat().into();
        counters.recoveries = self.tenant.page.recoveries().into();
    }
}
