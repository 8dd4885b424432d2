//! The datapath's blocks: some alone, and all of them through the datapath's ports.

mod burst_splitter;
mod datapath;
mod dice;
mod doorbells;
mod fifo;
mod frames;
mod seal_checker;

use uenic_verilator_tests::Design;

/// Ports by name, for benches that need no speed.
trait Named {
    fn drive(&mut self, name: &str, value: impl Into<u64>);
    fn read(&self, name: &str) -> u64;

    fn is(&self, name: &str) -> bool {
        self.read(name) != 0
    }
}

impl Named for Design {
    #[track_caller]
    fn drive(&mut self, name: &str, value: impl Into<u64>) {
        self.set(self.port(name), value.into());
    }

    #[track_caller]
    fn read(&self, name: &str) -> u64 {
        self.get(self.port(name))
    }
}

/// Makes a block that has `clear` for its reset.
fn cleared(name: &str) -> Design {
    let mut design = Design::new(name);
    design.drive("clear", true);
    design.tick();
    design.drive("clear", false);
    design
}
