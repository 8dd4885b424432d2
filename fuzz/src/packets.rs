//! Forged packets among the traffic of two drivers and their cards.
//!
//! After two bytes of options, the input is a row of steps. A forgery starts from a frame that a card
//! has really sent, so it knows the contexts and PSNs, and it gets a right CRC.
//!
//! A forger can fail any operation, and deliver what it likes. It must not crash a card, make it
//! write where peers have no right to, complete anything twice or never, or leave a context open.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use uenic::inband::{Agent, AgentConfig, Delivery, Event, Message, Sweep};
use uenic::inspect::{Lifetime, Parameter};
use uenic::sim::{Fabric, Faults};
use uenic::{JobKeys, Offload, Result};

use crate::frames;
use crate::host::{self, ENDPOINTS, Host, VERBS};
use crate::input::{Input, piece};

const POST: u8 = 0;
const RUN: u8 = 1;
/// Changes a recent frame, which its receiver has had too.
const FORGE: u8 = 2;
/// Changes the next frame on its way.
const INTERCEPT: u8 = 3;
/// Sends bytes of the input as a frame.
const INJECT: u8 = 4;
/// Asks the other card for its counters, or an agent on its host.
const MANAGE: u8 = 5;
const CLASS: u8 = 0x30;
const TRIMMED_DSCPS: [u8; 2] = [11, 15];
const MOST_STEPS: usize = 64;
const PAUSES_US: [u64; 6] = [30, 1, 5, 200, 2_000, 30_000];
const PATIENCE: Duration = Duration::from_secs(600);

#[derive(Default)]
struct Wire {
    /// Oldest first.
    frames: Vec<Vec<u8>>,
    is_recording: bool,
    holds_next: bool,
}

struct Scene {
    sweep: Option<Sweep>,
    /// A client, and its server.
    agents: Option<[Agent; 2]>,
    hosts: [Host; 2],
    fabric: Fabric,
    wire: Arc<Mutex<Wire>>,
}

/// Returns whether an operation succeeded.
pub fn run(bytes: &[u8]) -> bool {
    play(&mut Input(bytes)).expect("a packet has failed a device")
}

fn play(input: &mut Input) -> Result<bool> {
    let mut scene = Scene::new(input.flags(), input.byte())?;
    for _ in 0..MOST_STEPS {
        if !input.is_empty() {
            scene.step(input)?;
        }
    }
    scene.finish()
}

impl Scene {
    fn new(
        [is_ipv6, is_on_host, is_lossy, is_keyed, is_crowded, ..]: [bool; 8],
        control: u8,
    ) -> Result<Self> {
        let loss = if is_lossy { 0.1 } else { 0.0 };
        let builder = Fabric::builder().small_tables(if is_crowded { 2 } else { 8 });
        let builder = builder.faults(Faults::new().loss(loss).reorder(loss));
        let fabric = if is_ipv6 { builder.ipv6() } else { builder }.build()?;
        let wire = Arc::new(Mutex::new(Wire { is_recording: true, ..Wire::default() }));
        let theirs = Arc::clone(&wire);
        fabric.drop_if(move |packet| {
            let mut wire = theirs.lock().unwrap();
            if wire.is_recording {
                wire.frames.push(packet.frame().to_vec());
            }
            std::mem::take(&mut wire.holds_next)
        });
        let open = |card, offload| {
            let device = fabric.open_with(card, &host::options().offload(offload))?;
            if is_keyed {
                device.set_keys(&JobKeys::parse([0x80; 32])?)?;
            }
            let set = |name, value: u8| {
                device.manager().set_parameter(name, value.into(), Lifetime::Temporary)
            };
            if control != 0 {
                set(Parameter::CongestionControl, control % 3)?;
                set(Parameter::PathSelection, control / 3 % 4)?;
            }
            Host::new(device)
        };
        let far = if is_on_host { Offload::Off } else { Offload::On };
        let hosts = Host::pair(open(0, Offload::On)?, open(1, far)?)?;
        Ok(Self { sweep: None, agents: None, hosts, fabric, wire })
    }

    fn pass(&mut self, duration: Duration) -> Result<()> {
        self.fabric.run_for(duration);
        self.sweep.as_mut().map(|sweep| sweep.wait(Duration::ZERO)).transpose()?;
        for agent in self.agents.iter_mut().flatten() {
            if let Some(Event::Request(request)) = agent.wait(Duration::ZERO)? {
                // A forged sender may be one that cannot be answered.
                let _ = agent.answer(&request, 0, &request.message.payload);
            }
        }
        self.hosts.iter_mut().try_for_each(Host::collect)
    }

    /// The cards have room for one agent each, and a job with keys may have none.
    fn manage(&mut self, sweeps: bool) -> Result<()> {
        (self.sweep, self.agents) = (None, None);
        let [near, far] = self.hosts.each_ref().map(|host| &host.device);
        let peer = SocketAddr::new(far.port()?.ip, far.port()?.udp_port);
        if sweeps {
            self.sweep
                .insert(Sweep::new(near, [peer], &Delivery::default())?)
                .wait(Duration::ZERO)?;
        } else {
            let mut client = Agent::register(near, &AgentConfig::client(CLASS))?;
            let server = Agent::register(far, &AgentConfig::server(CLASS))?;
            client.ask(peer, Message::new(0, 0, [1; 8]), &Delivery::default())?;
            self.agents = Some([client, server]);
        }
        Ok(())
    }

    fn step(&mut self, input: &mut Input) -> Result<()> {
        match input.below(6) as u8 {
            POST => self.hosts[input.below(2)].post(input),
            RUN => self.pass(Duration::from_micros(input.pick(&PAUSES_US)))?,
            FORGE => self.forge(input.below(16), input),
            MANAGE => _ = self.manage(input.flags()[0]),
            INTERCEPT => {
                self.wire.lock().unwrap().holds_next = true;
                for _ in 0..40 {
                    if self.wire.lock().unwrap().holds_next {
                        self.fabric.run_for(Duration::from_nanos(500));
                    }
                }
                self.forge(0, input);
            }
            _ => {
                let mut frame = input.piece().to_vec();
                frames::mend(&mut frame, false);
                self.fabric.inject(&frame);
            }
        }
        Ok(())
    }

    /// Takes flags, a length if they say so, and up to seven changes of one byte.
    fn forge(&mut self, age: usize, input: &mut Input) {
        let frame = self.wire.lock().unwrap().frames.iter().rev().nth(age).cloned();
        let mut frame = frame.unwrap_or_default();
        let [is_resized, is_trimmed, is_from_start, adds, is_marked, is_last_hop, is_lost, _] =
            input.flags();
        let payload = frames::payload_offset(&frame);
        if is_resized {
            frame.resize(payload + usize::from(input.half()) % (2 * host::MTU), 0);
        }
        for _ in 0..input.below(8) {
            let (at, value) = (input.below(128), input.byte());
            if let Some(byte) = frame.get_mut(at + if is_from_start { 0 } else { payload }) {
                *byte = if adds { byte.wrapping_add(value) } else { *byte ^ value };
            }
        }
        let dscp = if is_trimmed { TRIMMED_DSCPS[usize::from(is_last_hop)] } else { 0 };
        frames::mark(&mut frame, dscp << 2 | if is_marked { 3 } else { 0 });
        frames::mend(&mut frame, is_trimmed);
        if !is_lost {
            self.fabric.inject(&frame);
        }
    }

    fn run_until(&mut self, what: &str, mut is_done: impl FnMut(&Host) -> bool) -> Result<()> {
        let start = self.fabric.now();
        while !self.hosts.iter().all(&mut is_done) {
            let elapsed = self.fabric.now() - start;
            let contexts = || self.hosts.each_ref().map(|host| host.device.manager().contexts());
            assert!(elapsed < PATIENCE, "{what}: {:#?}", contexts());
            self.pass(elapsed.max(Duration::from_micros(50)))?;
        }
        Ok(())
    }

    fn finish(mut self) -> Result<bool> {
        *self.wire.lock().unwrap() = Wire::default();
        (self.sweep, self.agents) = (None, None);
        self.run_until("an operation never ends", |host| !host.awaits_device())?;
        self.hosts.iter_mut().for_each(|host| host.endpoints.clear());
        self.run_until("a dropped endpoint keeps a buffer", |host| host.outstanding() == 0)?;
        self.run_until("a context stays open", |host| {
            let contexts = host.device.manager().contexts().expect("the device works");
            contexts.initiators.is_empty() && contexts.targets.is_empty()
        })?;
        assert_eq!(self.fabric.stats().stray_dma, 0);
        for host in &self.hosts {
            host.check_memory();
            assert_eq!(host.device.manager().health()?.stops(), 0, "the firmware has crashed");
        }
        Ok(self.hosts.iter().any(|host| host.successes > 0))
    }
}

/// The frames by which the first card finds the second, and pings of it.
fn link_frames(is_ipv6: bool) -> Result<Vec<Vec<u8>>> {
    let mut scene = Scene::new([is_ipv6, false, false, false, false, false, false, false], 0)?;
    scene.hosts[0].post(&mut Input(&[0, 1, 0]));
    scene.pass(Duration::from_micros(100))?;
    let mut frames = std::mem::take(&mut scene.wire.lock().unwrap().frames);
    let is_udp = |frame: &Vec<u8>| frame[12] != 8 && frame[20] == 17 || frame[12..14] == [8, 0];
    let mut ping = frames.iter().find(|frame| is_udp(frame)).expect("it has sent").clone();
    let (protocol_at, protocol, kind) = if is_ipv6 { (20, 58, 128) } else { (23, 1, 8) };
    let start = frames::payload_offset(&ping) - 8;
    (ping[protocol_at], ping[start], ping[start + 1]) = (protocol, kind, 0);
    frames.retain(|frame| !is_udp(frame));
    frames.push(ping);
    Ok(frames)
}

/// Each verb on each kind of endpoint, with forgeries that change nothing yet.
pub fn seeds() -> Vec<Vec<u8>> {
    let first = [POST, 1, 0, 0, 0, POST, 0, 0, 1, 0, RUN, 0, RUN, 3];
    let mut seeds = Vec::new();
    for (nth, verb) in
        (0..ENDPOINTS as u8).flat_map(|nth| (1..VERBS as u8).map(move |it| (nth, it)))
    {
        let options = [0, 0, 0, 0, 1, 4, 0, 0, 2, 0, 8][seeds.len() % 11];
        let receives = [POST, 1, nth, 0, 0, POST, 1, nth, 2, 0];
        let intercept = [INTERCEPT, [0, 0, 0, 0x10, 0, 2, 0][seeds.len() % 7], 1, 4, 0];
        let forge = [FORGE, 0, 0, 2, 1, 0, 7, 0];
        let post = |len| [POST, 0, nth, verb, len];
        let steps: [&[u8]; _] = [
            &[options, [0, 0, 2, 0, 4][seeds.len() % 5]],
            &first,
            &receives,
            &post(if verb % 2 == 0 { 0 } else { 4 }),
            &intercept,
            &intercept,
            &forge,
            &[RUN, 0],
            &post(if verb % 2 == 0 { 4 } else { 0 }),
            &intercept,
            &[RUN, 0],
            &forge,
        ];
        seeds.push(steps.concat());
    }
    let loss = [INTERCEPT, 0x40, 0];
    for (options, nth) in [(0, 0), (0, 1), (0x10, 0), (0x14, 5), (2, 0), (2, 6)] {
        let all_at_once: Vec<_> =
            (0..5).flat_map(|more| [POST, 0, (nth + more) % 7, 4, 5]).collect();
        let lone = [&[POST, 0, nth, 4, 0][..], &loss, &[RUN, 4, POST, 0, nth, 6, 5]].concat();
        let steps: [&[u8]; _] =
            [&[options, 0], &first, &lone, &loss, &loss, &all_at_once, &loss, &[RUN, 0], &loss];
        seeds.push(steps.concat());
    }
    for sweeps in [0, 1] {
        let exchange = [INTERCEPT, 0, 1, 30, 0, INTERCEPT, 0, 1, 30, 0, RUN, 0];
        seeds.push(
            [&[0, 0][..], &first, &[MANAGE, sweeps], &exchange, &exchange, &[RUN, 3]].concat(),
        );
    }
    for is_ipv6 in [false, true] {
        for frame in link_frames(is_ipv6).expect("a simulated fabric works") {
            seeds.push([&[u8::from(is_ipv6), 0, INJECT][..], &piece(&frame), &first].concat());
        }
    }
    seeds
}
