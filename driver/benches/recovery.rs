//! How long traffic stands still after a crash and in an update, in simulated time, for
//! `cargo xtask bench recovery`. Given the folder of the RISC-V image, it runs that and its boot ROM.

#[allow(dead_code, reason = "the tests use more of it")]
#[path = "../tests/update/talk.rs"]
mod talk;

use std::ops::ControlFlow;
use std::path::Path;
use std::time::Duration;

use serde_json::{Map, Value};
use uenic::sim::{CardFault, Fabric, Faults, When};
use uenic::update::{Activation, Version};
use uenic::{EndpointConfig, Offload, Options, Transport};
use uenic_boot::{Image, make};

use self::talk::Talk;

const SEEDS: u64 = 5;
const LOSS: f64 = 0.01;
const MESSAGE_BYTES: usize = 4096;

struct Built {
    image: Vec<u8>,
    rom: Vec<u8>,
}

struct Run<'a> {
    built: Option<&'a Built>,
    fabric: Fabric,
    talk: Talk,
}

impl<'a> Run<'a> {
    fn start(built: Option<&'a Built>, offload: Offload, transport: Transport, seed: u64) -> Self {
        let mut builder = Fabric::builder().seed(seed).faults(Faults::new().loss(LOSS));
        if let Some(Built { image, rom }) = built {
            builder = builder.firmware(image).rom(rom);
        }
        let fabric = builder.build().unwrap();
        let near = fabric.open_with(0, &Options::default().offload(offload)).unwrap();
        let devices = [near, fabric.open(1).unwrap()];
        // Each seed meets the driver's watch at another point of its period.
        fabric.run_for(Duration::from_millis(23 * seed));
        let mut talk = Talk::new(devices, &EndpointConfig::new(transport), MESSAGE_BYTES);
        talk.exchange(100);
        Self { built, fabric, talk }
    }

    /// From `upset` until a message that was posted after it has arrived, in each direction.
    fn standstill(&mut self, upset: impl FnOnce(&Self)) -> Duration {
        let start = self.fabric.now();
        upset(self);
        self.talk.exchange(1);
        self.fabric.now() - start
    }

    fn strike(mut self, fault: CardFault) -> Duration {
        let standstill = self.standstill(|run| run.fabric.strike(0, fault, When::Now));
        assert!(self.talk.settle().iter().all(|failure| failure.outcome_is_unknown()));
        standstill
    }

    fn keep_crashing(mut self) -> Duration {
        self.fabric.crash_at_every_start(0, Some(Duration::ZERO));
        let standstill = self.standstill(|run| run.fabric.crash(0));
        assert!(!self.talk.0[0].device.info().offload);
        standstill
    }

    fn update(mut self) -> Duration {
        let version = Version::new(9, 0, 0);
        let image = self.built.map_or(make::native_image(version), |built| {
            let about = make::Options { version: Some(version), ..Default::default() };
            make::image(Image::parse(&built.image).unwrap().program, &about).unwrap()
        });
        let card = self.talk.0[0].device.manager();
        card.flash(&image, |_| ControlFlow::Continue(())).unwrap();
        self.talk.exchange(100);
        let standstill = self.standstill(|_| {
            assert_eq!(card.activate(&Activation::default()).unwrap().version, version);
        });
        self.talk.assert_unharmed();
        standstill
    }
}

fn main() {
    let built = std::env::args().nth(1).filter(|word| word != "--bench").map(|folder| {
        let read = |name| std::fs::read(Path::new(&folder).join(name)).unwrap();
        Built { image: read("uenic.img"), rom: read("rom.bin") }
    });
    type Disturbance = fn(Run) -> Duration;
    let cases: [(&str, Offload, Disturbance); 7] = [
        ("crash", Offload::Auto, |run| run.strike(CardFault::Crash)),
        ("hang", Offload::Auto, |run| run.strike(CardFault::Hang)),
        ("stall", Offload::Auto, |run| run.strike(CardFault::Stall)),
        ("move", Offload::Auto, |run| run.keep_crashing()),
        ("update", Offload::Auto, |run| run.update()),
        ("crash-off", Offload::Off, |run| run.strike(CardFault::Crash)),
        ("update-off", Offload::Off, |run| run.update()),
    ];
    let mut longest_ms = Map::new();
    for (name, offload, case) in cases {
        let transports = [Transport::Rud, Transport::Rod, Transport::Srd];
        let runs = transports.into_iter().flat_map(|it| (0..SEEDS).map(move |seed| (it, seed)));
        let run = |(transport, seed)| case(Run::start(built.as_ref(), offload, transport, seed));
        let longest = runs.map(run).max().unwrap();
        longest_ms.insert(name.into(), (longest.as_secs_f64() * 1e3).into());
    }
    println!("{}", Value::Object(longest_ms));
}
