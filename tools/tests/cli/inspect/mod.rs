//! `port`, `param`, `stats`, `res`, `trace` and `capture`, from a second process.

mod settings;
mod stats;
mod taps;

use uenic::manage::Manager;
use uenic::sim::{Fabric, Server};

use crate::harness::{Finished, Folder, Running, loopback};

/// Two served cards, whose fabric the test can still reach.
struct Cards {
    folder: Folder,
    fabric: Fabric,
    _servers: [Server; 2],
}

const CARDS: [&str; 2] = ["vfio-user:card0.sock", "vfio-user:card1.sock"];

impl Cards {
    fn new() -> Self {
        let (folder, fabric) = (Folder::new(), Fabric::builder().live().build().unwrap());
        let serve = |card| fabric.serve(card, folder.path(&format!("card{card}.sock"))).unwrap();
        Self { _servers: [0, 1].map(serve), folder, fabric }
    }

    fn run(&self, card: usize, args: &str) -> Finished {
        self.folder.run(&format!("{args} -d {}", CARDS[card]))
    }

    fn serve(&self, card: usize, args: &str) -> Running {
        self.folder.serve(&format!("{args} -d {}", CARDS[card]))
    }

    fn write_register(&self, card: usize, offset: u32, value: u32) {
        let socket = self.folder.path(&format!("card{card}.sock"));
        let manager = Manager::open(&format!("vfio-user:{}", socket.display())).unwrap();
        manager.write_register(offset, value, false).unwrap();
    }

    /// Card 0 has card 1 echo three messages of 100 bytes.
    fn ping(&self) {
        self.run(0, "ping 192.0.2.2 -c 3 -i 0 -s 100").succeeds();
    }
}

/// An application that echoes on `device`, and a `peer` to ping it from.
struct Echo {
    cards: Cards,
    device: String,
    ip: String,
    peer: String,
    peer_ip: String,
    application: Running,
}

impl Echo {
    /// On a card with offload on, on one with it off, and over UDP.
    fn on_each_path() -> impl Iterator<Item = Self> {
        [Some("on"), Some("off"), None].into_iter().map(|offload| {
            let (ip, peer_ip) = match offload {
                Some(_) => ("192.0.2.2".into(), "192.0.2.1".into()),
                None => (loopback(), loopback()),
            };
            let (device, peer) = match offload {
                Some(_) => (CARDS[1].into(), CARDS[0].into()),
                None => (format!("udp:{ip}"), format!("udp:{peer_ip}")),
            };
            let (cards, offload) = (Cards::new(), offload.unwrap_or("off"));
            let listen = format!("ping --listen --job 7 --offload {offload} -d {device}");
            Self { application: cards.folder.serve(&listen), cards, device, ip, peer, peer_ip }
        })
    }

    fn run(&self, args: &str) -> Finished {
        self.cards.folder.run(&format!("{args} -d {}", self.device))
    }

    fn serve(&self, args: &str) -> Running {
        self.cards.folder.serve(&format!("{args} -d {}", self.device))
    }

    /// Messages of 100 bytes.
    fn start_pinging(&self, count: usize) -> Running {
        let Self { ip, peer, .. } = self;
        self.cards.folder.start(&format!("ping {ip} --job 7 -c {count} -i 20ms -s 100 -d {peer}"))
    }

    fn ping(&self, count: usize) {
        self.start_pinging(count).finish().succeeds();
    }
}

fn json_lines(finished: &Finished) -> Vec<serde_json::Value> {
    finished.text().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}
