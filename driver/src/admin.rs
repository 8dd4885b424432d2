//! The admin queue: one command at a time, each with a deadline.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use uenic_firmware_iface::Doorbell;
use uenic_firmware_iface::admin::{self, AdminStatus, BODY_BYTES, Command, Opcode, Reply, Request};
use uenic_firmware_iface::queue::phase_at;

use crate::dma::RingMemory;
use crate::nic::Nic;
use crate::ring::WorkRing;
use crate::signal::Signal;
use crate::{HostCounters, Result};

/// The deadline is counted in slices, so that time when this process was stopped does not count.
const SLICE: Duration = Duration::from_millis(100);
const SLICES: u32 = 100;
pub(crate) const REPORT_BYTES: usize = admin::REPORT_BYTES;

/// A command's results, or why the firmware refused it.
pub(crate) type Answer = std::result::Result<[u8; BODY_BYTES], AdminStatus>;

pub(crate) struct AdminQueue {
    ring: WorkRing<Request>,
    signal: Signal,
    submitted: u64,
    completed: u64,
    refused: u64,
}

impl AdminQueue {
    pub(crate) fn start(nic: &Arc<dyn Nic>) -> Result<Self> {
        let memory = RingMemory::new(nic, admin::BLOCK_BYTES)?;
        let signal = Signal::new(&nic.vectors()[usize::from(admin::VECTOR)])?;
        nic.start(memory.iova());
        let ring = WorkRing::new(memory, admin::DEPTH_LOG2, Doorbell::Admin);
        Ok(Self { ring, signal, submitted: 0, completed: 0, refused: 0 })
    }

    /// The outer error says why the device can no longer be trusted.
    pub(crate) fn run<C: Command>(&mut self, nic: &dyn Nic, command: &C) -> Result<Answer, String> {
        self.submit(nic, C::OPCODE, command.as_bytes())
    }

    pub(crate) fn submit(
        &mut self,
        nic: &dyn Nic,
        opcode: Opcode,
        arguments: &[u8],
    ) -> Result<Answer, String> {
        let id = self.submitted as u16;
        let mut request =
            Request { opcode: opcode as u8, reserved: 0, id: id.into(), body: [0; BODY_BYTES] };
        request.body[..arguments.len()].copy_from_slice(arguments);
        self.submitted += 1;
        self.ring.push(request);
        self.ring.publish(nic);

        let reply = self.await_reply(nic).map_err(|cause| format!("{cause}, during {opcode:?}"))?;
        self.completed += 1;
        match AdminStatus::from_code(reply.status).filter(|_| reply.id.get() == id) {
            Some(AdminStatus::Ok) => Ok(Ok(reply.body)),
            Some(refusal) => {
                // Busy is how `Drain` says "not yet".
                self.refused += u64::from(opcode != Opcode::Drain);
                Ok(Err(refusal))
            }
            None => Err(format!(
                "the firmware answered command {id} ({opcode:?}) with id {} and status {}",
                reply.id, reply.status
            )),
        }
    }

    fn await_reply(&self, nic: &dyn Nic) -> Result<Reply, String> {
        for _ in 0..SLICES {
            let deadline = nic.clock().now() + SLICE;
            loop {
                self.signal.clear();
                let expired = nic.clock().now() >= deadline;
                if let Some(reply) = self.next_reply() {
                    return Ok(reply);
                }
                if expired {
                    break;
                }
                nic.sleep(self.signal.as_fd(), deadline);
            }
            nic.check()?;
        }
        Err(format!("the firmware gave no answer within {:?}", SLICE * SLICES))
    }

    fn next_reply(&self) -> Option<Reply> {
        let index = self.completed as u32;
        let offset = admin::REPLIES_OFFSET
            + (index % (1 << admin::DEPTH_LOG2)) as usize * size_of::<Reply>();
        let [.., phase] =
            self.ring.memory.load(offset + size_of::<Reply>() - size_of::<u32>()).to_le_bytes();
        (phase == u8::from(phase_at(index, admin::DEPTH_LOG2)))
            .then(|| self.ring.memory.read(offset))
    }

    /// The admin block, for the rings that share it.
    pub(crate) fn memory(&self) -> &RingMemory {
        &self.ring.memory
    }

    pub(crate) fn heartbeat(&self) -> u32 {
        self.ring.memory.load(admin::HEARTBEAT_OFFSET)
    }

    /// What the last command left in the report area.
    pub(crate) fn report(&self) -> [u8; REPORT_BYTES] {
        self.ring.memory.read(admin::COUNTERS_OFFSET)
    }

    pub(crate) fn count_commands(&self, counters: &mut HostCounters) {
        counters.submitted_cmds = self.submitted;
        counters.completed_cmds = self.completed;
        counters.cmds_err = self.refused;
        counters.no_completion_cmds = self.submitted - self.completed;
        counters.keep_alive_rcvd = self.heartbeat().into();
    }
}
