//! The host and the core, both busy on the BAR's one port.

use oorandom::Rand32;
use uenic_verilator_tests::bus::{AxiLiteMaster, Stalls};
use uenic_verilator_tests::{Design, seed};

/// The host has the words below this, and the core as many above.
const WORDS: u32 = 8;

struct Bench {
    design: Design,
    host: AxiLiteMaster,
    random: Rand32,
    /// What is behind the port.
    memory: [u32; 2 * WORDS as usize],
    /// What the core has written, and how many of its accesses have ended.
    core_view: [u32; WORDS as usize],
    core_accesses: u32,
}

impl Bench {
    fn new(stall_percent: u32) -> Self {
        let mut design = Design::new("bar_port");
        design.reset();
        let host = AxiLiteMaster::new(&design, Stalls::new(seed(), stall_percent));
        let random = Rand32::new(seed());
        let mut bench =
            Self { design, host, random, memory: [0; _], core_view: [0; _], core_accesses: 0 };
        bench.next_core_access();
        bench
    }

    fn get(&self, name: &str) -> u32 {
        self.design.get(self.design.port(name)) as u32
    }

    fn set(&mut self, name: &str, value: u32) {
        self.design.set(self.design.port(name), value.into());
    }

    fn next_core_access(&mut self) {
        let [write, word, value] = [2, WORDS, u32::MAX].map(|end| self.random.rand_range(0..end));
        self.set("core_valid", 1);
        self.set("core_write", write);
        self.set("core_offset", 4 * (WORDS + word));
        self.set("core_wdata", value);
    }

    fn cycle(&mut self) {
        self.host.drive(&mut self.design);
        self.design.settle();
        self.host.sample(&self.design);
        let (word, mut rdata) = (self.get("offset") as usize / 4, self.random.rand_u32());
        if self.get("read") == 1 {
            rdata = self.memory[word];
        } else if self.get("write") == 1 {
            assert_eq!(self.get("from_core") == 1, word >= WORDS as usize);
            self.memory[word] = self.get("wdata");
        }
        let core_is_done = self.get("core_ready") == 1;
        if core_is_done {
            let own = (self.get("core_offset") / 4 - WORDS) as usize;
            match self.get("core_write") {
                0 => assert_eq!(self.get("rdata"), self.core_view[own]),
                _ => self.core_view[own] = self.get("core_wdata"),
            }
            self.core_accesses += 1;
        }
        self.design.tick();
        self.set("rdata", rdata);
        if core_is_done {
            self.next_core_access();
        }
    }

    fn finish(&mut self) -> u32 {
        while !self.host.is_idle() {
            self.cycle();
        }
        self.host.last_read()
    }
}

#[test]
fn neither_side_starves_the_other_or_gets_its_answer() {
    for stall_percent in [0, 30, 70] {
        let mut bench = Bench::new(stall_percent);
        let mut host_view = [0; WORDS as usize];
        for _ in 0..2000 {
            // A read and a write at once, of different words.
            let written = bench.random.rand_range(0..WORDS);
            let (read, value) = ((written + 1) % WORDS, bench.random.rand_u32());
            bench.host.start_write(4 * written, value, 0xF);
            bench.host.start_read(4 * read);
            assert_eq!(bench.finish(), host_view[read as usize]);
            host_view[written as usize] = value;
        }
        assert!(bench.core_accesses >= 1999, "{}", bench.core_accesses);
    }
}

#[test]
fn partial_and_unaligned_accesses_are_answered_and_do_nothing() {
    let mut bench = Bench::new(30);
    let partial = (0..15).map(|strobes| (4, 9, strobes));
    for (offset, value, strobes) in
        [(4, 7, 0xF), (5, 9, 0xF), (6, 9, 0xF)].into_iter().chain(partial)
    {
        bench.host.start_write(offset, value, strobes);
        bench.finish();
    }
    for (offset, value) in [(4, 7), (5, 0), (7, 0)] {
        bench.host.start_read(offset);
        assert_eq!(bench.finish(), value);
    }
}
