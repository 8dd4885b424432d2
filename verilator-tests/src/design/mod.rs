//! A Verilated module, clocked by its `clk`.
//!
//! Tracing is slow, so nothing is traced while a test runs. Instead the design keeps a recent
//! state and its inputs since then. If it is dropped by a panic, it replays them into a waveform.

mod native;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fs, io, mem, thread};

use native::Native;

const CHECKPOINT_CYCLES: u64 = 1 << 17;
/// How many cycles before a failure its waveform shows.
const WAVEFORM_CYCLES: u64 = 20_000;
/// A cycle lasts twice this in a waveform.
const HALF_CYCLE_NS: u64 = 2;

/// One of a design's ports, or a signal inside it that cpp/probes.vlt names.
#[derive(Clone, Copy, Debug)]
pub struct Port(usize);

/// All of a design's state.
#[derive(Clone)]
pub struct Snapshot {
    state: Vec<u8>,
    cycle: u64,
}

impl Snapshot {
    /// For a file.
    pub fn to_bytes(&self) -> Vec<u8> {
        [&self.cycle.to_le_bytes(), &self.state[..]].concat()
    }

    /// From what [`to_bytes`](Self::to_bytes) gave.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (&cycle, state) = bytes.split_first_chunk()?;
        Some(Self { state: state.into(), cycle: u64::from_le_bytes(cycle) })
    }
}

/// A new value for eight bytes of an input.
struct Change {
    cycle: u64,
    port: Port,
    word: usize,
    value: u64,
}

struct Checkpoint {
    start: Snapshot,
    changes: Vec<Change>,
}

/// One of the models that build.rs lists. Its inputs start at zero, and its registers at random.
pub struct Design {
    name: String,
    native: Native,
    clk: Port,
    cycle: u64,
    is_settled: bool,
    history: [Checkpoint; 2],
}

impl Design {
    /// Makes the model of this name, before its first cycle.
    pub fn new(name: &str) -> Self {
        let mut native = Native::new(name, crate::seed())
            .unwrap_or_else(|| panic!("no model {name} was built; see build.rs and UENIC_MODELS"));
        for signal in 0..native.signals().len() {
            if native.signals()[signal].is_input && !native.name(signal).contains('.') {
                native.storage_mut(signal).fill(0);
            }
        }
        native.eval(0);
        let history = Checkpoint::pair(&Snapshot { state: native.save(), cycle: 0 });
        let mut design =
            Self { name: name.into(), native, clk: Port(0), cycle: 0, is_settled: false, history };
        design.clk = design.port("clk");
        design
    }

    /// The port of this name, if there is one.
    pub fn find(&self, name: &str) -> Option<Port> {
        (0..self.native.signals().len()).find(|&signal| self.native.name(signal) == name).map(Port)
    }

    /// The port of this name.
    #[track_caller]
    pub fn port(&self, name: &str) -> Port {
        self.find(name).unwrap_or_else(|| panic!("{} has no port {name}", self.name))
    }

    /// How wide a port is.
    pub fn bits(&self, port: Port) -> usize {
        self.native.signals()[port.0].bits as usize
    }

    /// How many cycles have passed.
    pub fn cycle(&self) -> u64 {
        self.cycle
    }

    /// The low 64 bits of a port. An output follows new inputs only at [`settle`](Self::settle).
    #[inline]
    pub fn get(&self, port: Port) -> u64 {
        load(self.native.storage(port.0))
    }

    /// Whether a port is not zero.
    #[inline]
    pub fn is_high(&self, port: Port) -> bool {
        self.get(port) != 0
    }

    /// A port of any width, least significant byte first.
    pub fn bytes(&self, port: Port) -> &[u8] {
        &self.native.storage(port.0)[..self.bits(port).div_ceil(8)]
    }

    /// Drives the low 64 bits of an input.
    #[inline]
    #[track_caller]
    pub fn set(&mut self, port: Port, value: u64) {
        if self.get(port) != value {
            self.change(port, 0, value);
        }
    }

    /// Drives an input of any width, least significant byte first.
    #[track_caller]
    pub fn set_bytes(&mut self, port: Port, bytes: &[u8]) {
        assert_eq!(bytes.len(), self.bits(port).div_ceil(8), "{}", self.native.name(port.0));
        for (word, chunk) in bytes.chunks(8).enumerate() {
            self.change(port, word, load(chunk));
        }
    }

    #[track_caller]
    fn change(&mut self, port: Port, word: usize, value: u64) {
        let bits = (self.bits(port) - 64 * word) as u32;
        let fits = value.checked_shr(bits).is_none_or(|excess| excess == 0);
        let is_input = self.native.signals()[port.0].is_input;
        assert!(is_input && fits, "cannot drive {} with {value:#x}", self.native.name(port.0));
        let change = Change { cycle: self.cycle, port, word, value };
        change.apply(&mut self.native);
        self.history[1].changes.push(change);
        self.is_settled = false;
    }

    /// Lets the outputs follow the inputs, as they stand just before the clock rises.
    pub fn settle(&mut self) {
        if !mem::replace(&mut self.is_settled, true) {
            self.eval(0);
        }
    }

    /// Ends the cycle with a rising edge of the clock.
    pub fn tick(&mut self) {
        self.settle();
        self.eval(1);
        self.cycle += 1;
        self.is_settled = false;
        if self.cycle - self.history[1].start.cycle >= CHECKPOINT_CYCLES {
            self.history.swap(0, 1);
            self.history[1] = Checkpoint { start: self.save(), changes: Vec::new() };
        }
    }

    /// Holds `rst` for a few cycles.
    pub fn reset(&mut self) {
        let rst = self.port("rst");
        self.set(rst, 1);
        (0..4).for_each(|_| self.tick());
        self.set(rst, 0);
    }

    fn eval(&mut self, level: u8) {
        let is_sound = half_cycle(&mut self.native, self.clk, self.cycle, level);
        assert!(is_sound, "an assertion in {} failed at cycle {}", self.name, self.cycle);
    }

    /// Copies the whole state, inputs included.
    pub fn save(&mut self) -> Snapshot {
        Snapshot { state: self.native.save(), cycle: self.cycle }
    }

    /// Takes the state that a design of the same name saved.
    pub fn restore(&mut self, snapshot: &Snapshot) {
        self.native.restore(&snapshot.state);
        (self.cycle, self.is_settled) = (snapshot.cycle, false);
        self.history = Checkpoint::pair(snapshot);
    }

    /// Writes every cycle from now on to a VCD file.
    pub fn record(&mut self, path: &Path) -> io::Result<()> {
        // Verilator does not say why it cannot open a file.
        fs::File::create(path)?;
        self.native.open_waves(path).then_some(()).ok_or(io::ErrorKind::Other.into())
    }

    /// Leaves the cycles that follow out of the [recording](Self::record), or takes them in again.
    pub fn omit_from_record(&mut self, omits: bool) {
        self.native.omits_waves = omits;
    }

    /// Writes the latest cycles to a VCD file named after the test, and returns its path.
    pub fn write_waveform(&self) -> io::Result<PathBuf> {
        static WRITTEN: AtomicUsize = AtomicUsize::new(0);
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/waves");
        fs::create_dir_all(&folder)?;
        let test = thread::current().name().unwrap_or("thread").replace("::", "-");
        let number = WRITTEN.fetch_add(1, Ordering::Relaxed);
        let path = folder.join(format!("{test}-{}-{number}.vcd", self.name));

        let first = self.cycle.saturating_sub(WAVEFORM_CYCLES);
        let checkpoints = &self.history[usize::from(self.history[1].start.cycle <= first)..];
        let start = &checkpoints[0].start;
        let mut replay = Native::new(&self.name, 0).ok_or(io::ErrorKind::NotFound)?;
        replay.restore(&start.state);
        let mut changes = checkpoints.iter().flat_map(|checkpoint| &checkpoint.changes).peekable();
        for cycle in start.cycle..=self.cycle {
            if cycle == first.max(start.cycle) && !replay.open_waves(&path) {
                return Err(io::Error::other(format!("cannot create {}", path.display())));
            }
            while let Some(change) = changes.next_if(|change| change.cycle == cycle) {
                change.apply(&mut replay);
            }
            half_cycle(&mut replay, self.clk, cycle, 0);
            half_cycle(&mut replay, self.clk, cycle, 1);
        }
        Ok(path)
    }
}

impl Drop for Design {
    fn drop(&mut self) {
        if thread::panicking() {
            let (name, cycle, seed) = (&self.name, self.cycle, crate::seed());
            eprintln!("{name} was at cycle {cycle}, with UENIC_TEST_SEED={seed}");
            match self.write_waveform() {
                Ok(path) => eprintln!("its waveform is {}", path.display()),
                Err(error) => eprintln!("its waveform could not be written: {error}"),
            }
        }
    }
}

impl Checkpoint {
    fn pair(start: &Snapshot) -> [Self; 2] {
        [(); 2].map(|()| Self { start: start.clone(), changes: Vec::new() })
    }
}

impl Change {
    fn apply(&self, native: &mut Native) {
        let storage = &mut native.storage_mut(self.port.0)[8 * self.word..];
        storage.iter_mut().zip(self.value.to_le_bytes()).for_each(|(byte, new)| *byte = new);
    }
}

fn half_cycle(native: &mut Native, clk: Port, cycle: u64, level: u8) -> bool {
    native.storage_mut(clk.0)[0] = level;
    native.eval((2 * cycle + u64::from(level)) * HALF_CYCLE_NS)
}

#[inline]
fn load(bytes: &[u8]) -> u64 {
    match *bytes {
        [a] => a.into(),
        [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
        _ => match bytes.first_chunk() {
            Some(&word) => u64::from_le_bytes(word),
            None => bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)),
        },
    }
}
