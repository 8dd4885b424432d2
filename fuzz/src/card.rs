//! A card that lies to its driver, in its registers and in what it writes to memory.
//!
//! The card is a simulated one, with an honest peer. After a byte of options, the input has the lies,
//! and then the application's steps. Any call may fail, but none may panic or hang, and each
//! operation completes once and gives its buffer back.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use uenic::fuzzing::{self, Liar};
use uenic::sim::Fabric;
use uenic::{Offload, Result};

use crate::host::{self, ENDPOINTS, Host, VERBS};
use crate::input::{Input, piece};

const POST: u8 = 0;
const RUN: u8 = 1;
const WAIT: u8 = 2;
const ASK: u8 = 3;
/// Lies are told from the first such step on, or from the start if an option says so.
const BEGIN: u8 = 4;
const CRASH: u8 = 5;
const QUESTIONS: u8 = 12;
const MOST_STEPS: usize = 48;
/// Longer writes are payload.
const ENTRY_BYTES: usize = 64;

/// Told after `truths` more reads or writes.
#[derive(Clone, Copy)]
struct Lie {
    truths: u8,
    kind: u8,
    at: u8,
    bits: u32,
}

#[derive(Default)]
struct Script {
    has_begun: bool,
    about_memory: VecDeque<Lie>,
    about_registers: VecDeque<Lie>,
    /// Registers that are wrong for good, with their wrong bits.
    stuck: BTreeMap<u32, u32>,
    /// By address in this process.
    memory: BTreeMap<usize, File>,
    due: Vec<(Range<usize>, Lie)>,
}

struct Card(Mutex<Script>);

fn next_due(lies: &mut VecDeque<Lie>) -> Option<Lie> {
    let truths = &mut lies.front_mut()?.truths;
    match truths.checked_sub(1) {
        Some(left) => *truths = left,
        None => return lies.pop_front(),
    }
    None
}

impl Script {
    /// What falls outside the mapping is refused, as the IOMMU would refuse it.
    fn tell(&self, written: Range<usize>, Lie { kind, at, bits, .. }: Lie) -> Option<()> {
        let (start, file) = self.memory.range(..=written.start).next_back()?;
        let (mut offset, mut bytes) = ((written.start - start) as u64, vec![0; written.len()]);
        file.read_exact_at(&mut bytes, offset).ok()?;
        let at = usize::from(at);
        let word = bytes.iter_mut().skip(at % written.len()).zip(bits.to_le_bytes());
        match kind % 5 {
            0 => word.for_each(|(byte, bits)| *byte ^= bits),
            1 => word.for_each(|(byte, bits)| *byte = bits),
            // Once more, in a later entry.
            2 => {
                word.for_each(|(byte, bits)| *byte ^= bits);
                offset += u64::from(kind / 5 % 4 + 1) * ENTRY_BYTES as u64;
            }
            3 => bytes.fill(bits as u8),
            // Over any word of the page, also one that is the host's.
            _ => {
                (offset, bytes) = (offset / 4096 * 4096 + 4 * at as u64, bits.to_le_bytes().into())
            }
        }
        file.write_all_at(&bytes, offset).ok()
    }
}

impl Liar for Card {
    fn mapped(&self, address: usize, file: File) {
        self.0.lock().unwrap().memory.insert(address, file);
    }

    fn register(&self, offset: u32, truth: u32) -> u32 {
        let script = &mut *self.0.lock().unwrap();
        let lie = script.has_begun.then(|| next_due(&mut script.about_registers)).flatten();
        match lie {
            Some(Lie { kind: ..=191, bits, .. }) => return truth ^ bits,
            Some(Lie { bits, .. }) => _ = script.stuck.insert(offset, bits),
            None => {}
        }
        truth ^ script.stuck.get(&offset).unwrap_or(&0)
    }

    fn driver_wakes(&self) {
        let script = &mut *self.0.lock().unwrap();
        for (written, lie) in std::mem::take(&mut script.due) {
            script.tell(written, lie);
        }
    }
}

fn lies(bytes: &[u8]) -> VecDeque<Lie> {
    let lie = |&[truths, kind, at, bits @ ..]: &[u8; 7]| Lie {
        truths,
        kind,
        at,
        bits: u32::from_le_bytes(bits),
    };
    bytes.as_chunks().0.iter().map(lie).collect()
}

/// Returns whether the device opened, and an operation on it succeeded.
pub fn run(bytes: &[u8]) -> bool {
    let mut input = Input(bytes);
    let [has_begun, is_on_host, ..] = input.flags();
    let (about_memory, about_registers) = (lies(input.piece()), lies(input.piece()));
    let script = Script { has_begun, about_memory, about_registers, ..Script::default() };
    let card = Arc::new(Card(script.into()));
    let fabric = Fabric::builder().small_tables(8).build().expect("a simulated fabric works");
    let watcher = Arc::clone(&card);
    fabric.watch_dma(0, move |access| {
        let script = &mut *watcher.0.lock().unwrap();
        let is_entry = access.is_write && (1..=ENTRY_BYTES).contains(&access.addresses.len());
        if let Some(lie) =
            (is_entry && script.has_begun).then(|| next_due(&mut script.about_memory)).flatten()
        {
            script.due.push((access.addresses, lie));
        }
    });
    let options = host::options().offload(if is_on_host { Offload::Off } else { Offload::Auto });
    let open = || {
        let near = Host::new(fuzzing::open_lying(&fabric, 0, &options, card.clone())?)?;
        Host::pair(near, Host::new(fabric.open_with(1, &host::options())?)?)
    };
    let Ok(mut hosts) = open() else { return false };
    for _ in 0..MOST_STEPS {
        if !input.is_empty() {
            let _ = step(&mut input, &mut hosts, &fabric, &card);
        }
    }
    let [mut near, _far] = hosts;
    near.endpoints.clear();
    for _ in 0..100 {
        if near.outstanding() > 0 {
            let _ = wait(&mut near, &fabric, 1);
        }
    }
    assert_eq!(near.outstanding(), 0, "a dropped endpoint keeps a buffer");
    near.successes > 0
}

/// Mostly away from the queue: a card that interrupts without end would fill the time with rounds
/// of a microsecond.
fn wait(host: &mut Host, fabric: &Fabric, tenths_of_a_second: usize) -> Result<()> {
    (0..tenths_of_a_second).try_for_each(|_| {
        fabric.run_for(Duration::from_millis(100));
        host.wait(Duration::from_micros(20))
    })
}

fn step(input: &mut Input, hosts: &mut [Host; 2], fabric: &Fabric, card: &Card) -> Result<()> {
    match input.below(6) as u8 {
        POST => hosts[input.below(2)].post(input),
        RUN => {
            fabric.run_for(Duration::from_micros(100));
            card.driver_wakes();
            hosts[1].collect()?;
            hosts[0].collect()?;
        }
        WAIT => wait(&mut hosts[0], fabric, input.pick(&[1, 4, 15]))?,
        ASK => ask(input.byte() % QUESTIONS, &mut hosts[0], fabric)?,
        BEGIN => card.0.lock().unwrap().has_begun = true,
        _ => fabric.crash(0),
    }
    Ok(())
}

/// The answers are printed, since a tool would.
fn ask(question: u8, host: &mut Host, fabric: &Fabric) -> Result<()> {
    fn show(answer: impl std::fmt::Debug) {
        std::hint::black_box(format!("{answer:?}"));
    }
    let (device, manager) = (host.device.clone(), host.device.manager());
    let mut traffic = || {
        host.post(&mut Input(&[0, 4, 0]));
        fabric.run_for(Duration::from_micros(50));
    };
    match question {
        0 => show(device.events(Duration::ZERO)?),
        1 => show((device.port()?, device.info(), device.host_counters())),
        2 => show((manager.stats()?, manager.port_drops()?, manager.jobs()?)),
        3 => show((manager.contexts()?, manager.neighbours()?)),
        4 => show(manager.parameters()?),
        5 => show(manager.health().map(|health| (health.crash(), health.firmware_state()))?),
        6 => show(manager.firmware()?),
        7 => show(manager.trace().inspect(|_| traffic())?.read()?),
        8 => show(manager.capture(Some(128)).inspect(|_| traffic())?.read()?),
        9 => show((host.endpoints[4].state()?, host.endpoints[4].restart()?)),
        10 => show(host.endpoints[0].drain().and_then(|()| host.endpoints[0].resume())?),
        _ => show(device.buffer(1 << 16)?.len()),
    }
    Ok(())
}

/// Traffic both ways on each kind of endpoint, each question and a crash, with lies that change
/// nothing yet.
pub fn seeds() -> Vec<Vec<u8>> {
    let exchange = |nth, verb, len| {
        let receives = [0, 1].map(|host| [POST, host, nth, 0, 0, POST, host, nth, 2, 0]).concat();
        [&receives[..], &[POST, 0, nth, verb, len, POST, 1, nth, verb, len, RUN, RUN, RUN]].concat()
    };
    let verbs = (0..ENDPOINTS as u8).flat_map(|nth| {
        [1, 3 + nth % (VERBS as u8 - 3), 3 + 2 * (nth % 3)].map(|verb| exchange(nth, verb, nth % 5))
    });
    let questions = (0..QUESTIONS).map(|question| vec![ASK, question, WAIT, 0]);
    let crash = [exchange(5, 3, 4), vec![CRASH, WAIT, 2, ASK, 0], exchange(0, 1, 0)].concat();
    let lies = |truths: u8| piece(&[[truths, 0, 0, 0, 0, 0, 0], [1, 0, 12, 0, 0, 0, 0]].concat());
    let seed = |(number, steps): (u8, Vec<u8>)| {
        let options = [0, 0, 0, 1, 0, 2, 0][usize::from(number) % 7];
        let lies = lies(number % 5);
        [&[options][..], &lies, &lies, &exchange(0, 1, 0), &[BEGIN], &steps].concat()
    };
    (0..).zip(verbs.chain(questions).chain([crash])).map(seed).collect()
}
