//! The admin queue: one command at a time, each with a deadline.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use uenic_firmware_iface::Doorbell;
use uenic_firmware_iface::admin::{
    self, AdminStatus, BODY_BYTES, Command, Opcode, QueryDevice, Reply, Request,
};
use uenic_firmware_iface::queue::phase_at;

use crate::completion::ring::WorkRing;
use crate::completion::signal::Signal;
use crate::dma::RingMemory;
use crate::nic::Nic;
use crate::recovery::{LONGEST_SILENCE, Pulse, WATCH_PERIOD};
use crate::{HostCounters, Result};

/// The deadline is counted in slices, so that time when this process was stopped does not count.
const SLICE: Duration = WATCH_PERIOD;
/// A reply is looked for after this and ever longer pauses, in case its interrupt was lost.
const FIRST_PAUSE: Duration = Duration::from_micros(200);
/// How long a card that can be restarted may show no sign of life, and then ignore a command.
const PATIENCE: Duration = Duration::from_millis(200);
/// On the wall clock the card may be a simulator, which has to compete for a CPU.
const WALL_CLOCK_PATIENCE: Duration = Duration::from_secs(3);
pub(crate) const REPORT_BYTES: usize = admin::REPORT_BYTES;

/// A command's results, or why the firmware refused it.
pub(crate) type Answer = std::result::Result<[u8; BODY_BYTES], AdminStatus>;

pub(crate) struct AdminQueue {
    ring: WorkRing<Request>,
    signal: Signal,
    submitted: u64,
    completed: u64,
    refused: u64,
    pulse: Pulse,
    /// Those of earlier firmware.
    earlier_heartbeats: u64,
}

fn patience_with(nic: &dyn Nic) -> Duration {
    match (nic.can_restart(), nic.clock().is_virtual()) {
        (true, true) => PATIENCE,
        (true, false) => WALL_CLOCK_PATIENCE,
        (false, _) => LONGEST_SILENCE,
    }
}

impl AdminQueue {
    pub(crate) fn start(nic: &Arc<dyn Nic>) -> Result<Self> {
        let memory = RingMemory::new(nic, admin::BLOCK_BYTES)?;
        let signal = Signal::new(&nic.vectors()[usize::from(admin::VECTOR)])?;
        nic.start(memory.iova());
        let ring = WorkRing::new(memory, admin::DEPTH_LOG2, Doorbell::Admin);
        let pulse = Pulse::new(&**nic.clock());
        Ok(Self {
            ring,
            signal,
            submitted: 0,
            completed: 0,
            refused: 0,
            pulse,
            earlier_heartbeats: 0,
        })
    }

    /// Gives the block, as new, to a firmware that has just started.
    pub(crate) fn restart(&mut self, nic: &dyn Nic) {
        self.earlier_heartbeats += u64::from(self.heartbeat());
        (0..admin::BLOCK_BYTES).step_by(64).for_each(|at| self.ring.memory.write(at, [0u8; 64]));
        self.ring.rewrite(0, []);
        self.pulse = Pulse::new(&**nic.clock());
        nic.start(self.ring.memory.iova());
    }

    /// Says what is wrong, if anything. While the heartbeat moves, this reads no register.
    pub(crate) fn watch(&mut self, nic: &dyn Nic) -> Result<(), String> {
        if self.pulse.misses(self.heartbeat(), &**nic.clock()) || !nic.heartbeat_tells_all() {
            nic.check()?;
        }
        let silence = self.pulse.silence();
        if silence < patience_with(nic) {
            return Ok(());
        }
        let cause = format!("the firmware's heartbeat has stood still for {silence:.1?}");
        if !nic.can_restart() {
            return Err(cause);
        }
        // A restart costs what is in flight, so a firmware that is only slow is spared.
        let answer = self.run(nic, &QueryDevice {});
        answer.map(|_| self.pulse.reassure()).map_err(|more| format!("{cause}, and {more}"))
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
        let index = self.ring.written();
        self.ring.push(request);
        self.ring.publish(nic);

        let reply =
            self.await_reply(nic, index).map_err(|cause| format!("{cause}, during {opcode:?}"))?;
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

    fn await_reply(&mut self, nic: &dyn Nic, index: u32) -> Result<Reply, String> {
        let (mut waited, mut pause) = (Duration::ZERO, FIRST_PAUSE);
        while waited < LONGEST_SILENCE && waited.min(self.pulse.silence()) < patience_with(nic) {
            let deadline = nic.clock().now() + SLICE;
            loop {
                self.signal.clear();
                let now = nic.clock().now();
                if let Some(reply) = self.reply_to(index) {
                    return Ok(reply);
                }
                if now >= deadline {
                    break;
                }
                nic.sleep(self.signal.as_fd(), deadline.min(now + pause));
                pause = SLICE.min(pause * 2);
            }
            nic.check()?;
            self.pulse.misses(self.heartbeat(), &**nic.clock());
            waited += SLICE;
        }
        Err(format!("the firmware gave no answer within {waited:?}"))
    }

    fn reply_to(&self, index: u32) -> Option<Reply> {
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

    fn heartbeat(&self) -> u32 {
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
        counters.keep_alive_rcvd = self.earlier_heartbeats + u64::from(self.heartbeat());
    }
}
