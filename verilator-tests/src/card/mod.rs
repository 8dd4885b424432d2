//! The whole card, as one of a simulated fabric's. The driver cannot tell it from the others.

mod board;
mod build;
mod profile;

use std::net::IpAddr;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{io, thread};

pub use board::CYCLE_NS;
use board::{Board, Host};
pub use build::{Build, firmware_file};
use profile::Profiler;
pub use profile::{Cause, Profile};
use uenic_hwsim::{Model, Shell};

use crate::bus::Memory;

/// The size of the core's memory.
pub const MEMORY_BYTES: u32 = 256 << 10;
/// PCIe gives a function 100 ms to reset, but the card needs little more than its DMA's delay.
const RESET_LIMIT_NS: u64 = 4_000_000;

/// A Verilated card. Clones are handles on the same one.
#[derive(Clone)]
pub struct Card {
    board: Arc<Mutex<Board>>,
    build: Arc<Build>,
}

impl Card {
    /// All that its flash holds.
    pub fn flash(&self) -> Vec<u8> {
        self.board().chip.bytes.clone()
    }

    /// Puts a frame straight on its receive port, right behind any others that wait there.
    pub fn receive_frame(&self, frame: Vec<u8>, is_damaged: bool) {
        let source = &mut self.board().ports.source;
        if is_damaged { source.send_damaged(frame) } else { source.send(frame) }
    }

    /// While this is on, every access to host memory gets an error response.
    pub fn refuse_dma(&self, is_on: bool) {
        self.board().refuses_dma = is_on;
    }

    /// Whether it has a burst under way on host memory, or a frame on the wire.
    pub fn is_transferring(&self) -> bool {
        let ports = &self.board().ports;
        !ports.memory.is_idle() || !ports.sink.is_idle()
    }

    /// Starts counting, from zero, where its core's cycles go.
    pub fn start_profile(&self) {
        let mut board = self.board();
        board.profiler = Some(Profiler::new(&board.design));
    }

    /// The counts since [`start_profile`](Self::start_profile).
    pub fn profile(&self) -> Profile {
        self.board().profiler.as_ref().map(|profiler| profiler.profile.clone()).unwrap_or_default()
    }

    /// Writes the cycles from now on to a VCD file, less idle time and the firmware's starts.
    pub fn record(&self, path: &Path) -> io::Result<()> {
        self.board().design.record(path)
    }

    fn board(&self) -> MutexGuard<'_, Board> {
        self.board.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The board, brought up to date. After a failure it stands still, for the waveform's sake.
    fn running(&self, shell: &mut Shell<'_>) -> Option<MutexGuard<'_, Board>> {
        let mut board = self.board.lock().ok().filter(|_| !thread::panicking())?;
        board.catch_up(shell.now_ns(), shell);
        board.set_bus_master(shell.is_bus_master());
        let (read_ns, write_ns) = shell.dma_delays_ns();
        board.ports.memory.read_latency_cycles = read_ns / CYCLE_NS;
        board.ports.memory.write_latency_cycles = write_ns / CYCLE_NS;
        Some(board)
    }
}

impl Model for Card {
    fn power_on(&mut self, shell: &mut Shell<'_>) {
        let mut board = self.board();
        let is_as_built = board.chip.bytes == self.build.flash && board.chip.security == [0xFF; _];
        board.power_on(self.build.booted.as_deref().filter(|_| is_as_built));
        (board.now_ns, board.is_held) = (shell.now_ns(), self.build.starts_late);
    }

    fn power_off(&mut self) {}

    fn read32(&mut self, offset: u32, shell: &mut Shell<'_>) -> u32 {
        let Some(mut board) = self.running(shell) else { return u32::MAX };
        if offset >= uenic_regs::BAR_BYTES {
            return 0;
        }
        board.is_held = false;
        board.ports.bar.start_read(offset);
        board.finish_access(shell);
        board.ports.bar.last_read()
    }

    fn write32(&mut self, offset: u32, value: u32, shell: &mut Shell<'_>) {
        if let Some(mut board) = self.running(shell).filter(|_| offset < uenic_regs::BAR_BYTES) {
            board.ports.bar.start_write(offset, value, 0xF);
            board.finish_access(shell);
        }
    }

    fn reset(&mut self, shell: &mut Shell<'_>) {
        let Some(mut board) = self.running(shell) else { return };
        let [flr, resetting] = ["flr", "resetting"].map(|name| board.design.port(name));
        let (read_ns, write_ns) = shell.dma_delays_ns();
        let limit_ns = board.now_ns + read_ns + write_ns + RESET_LIMIT_NS;
        board.design.set(flr, 1);
        board.cycle(shell);
        board.design.set(flr, 0);
        while board.design.is_high(resetting) {
            assert!(board.now_ns < limit_ns, "a function-level reset does not end");
            board.cycle(shell);
        }
        board.is_held = self.build.starts_late;
    }

    fn receive(&mut self, frame: Vec<u8>, shell: &mut Shell<'_>) {
        if let Some(mut board) = self.running(shell) {
            board.is_held = false;
            board.ports.source.send(frame);
        }
    }

    fn next_event_ns(&self) -> Option<u64> {
        let board = self.board.lock().ok().filter(|_| !thread::panicking())?;
        (!board.is_held).then(|| board.next_cycle_ns())
    }

    fn step(&mut self, shell: &mut Shell<'_>) {
        let Some(mut board) = self.running(shell) else { return };
        // It may have been stepped only to hand over its frames.
        if board.now_ns <= shell.now_ns() + CYCLE_NS {
            for _ in 0..self.build.slice_cycles {
                board.cycle(shell);
                if board.is_idle() {
                    break;
                }
            }
        }
    }

    fn addresses(&self) -> ([u8; 6], IpAddr) {
        self.board().addresses()
    }
}

impl Memory for Shell<'_> {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> bool {
        // A read takes a whole beat. That lies within one page, which is all that a real IOMMU
        // checks, whereas the simulated one maps foreign memory to the byte.
        Shell::read(self, address, bytes)
            || (address..)
                .zip(bytes.chunks_mut(1))
                .fold(false, |any, (address, byte)| any | Shell::read(self, address, byte))
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> bool {
        Shell::write(self, address, bytes)
    }
}

impl Host for Shell<'_> {
    fn raise(&mut self, vector: u16) {
        Shell::raise(self, vector);
    }

    fn send(&mut self, frame: Vec<u8>) {
        Shell::send(self, frame);
    }
}
