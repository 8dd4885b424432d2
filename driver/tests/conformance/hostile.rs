//! A card that dies, and frames that no honest peer would send.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use oorandom::Rand64;
use uenic::sim::PacketKind;
use uenic::{Counters, Error, Failure};

use crate::SCALE;
use crate::loopback::trailer;
use crate::node::number_of;
use crate::rig::{PATIENCE, Rig, Setup};
use crate::traffic::Traffic;

const IP: usize = 14;
const UDP: usize = IP + 20;
const PDS: usize = UDP + 8;

pub fn a_dead_card_fails_everything_and_returns_the_buffers(setup: Setup) {
    let rig = Rig::new(setup);
    let (mut a, b) = rig.pair();
    let (to_b, spare) = (a.handle_for(&b), a.message(9, 8));
    (0..4).for_each(|number| a.send(&to_b, number, 100));
    (4..8).for_each(|id| a.receive(id, 100));
    rig.until("the sends are being retried", || a.counters().rnr_retries > 0);
    rig.kill(0);

    let mut failed = [(); 8].map(|()| a.next());
    failed.sort_by_key(|completion| completion.id);
    for (id, completion) in (0..).zip(failed) {
        assert_eq!((completion.id, completion.result), (id, Err(Failure::DeviceFailed)));
        assert!(if id < 4 {
            number_of(&completion.buffer) == id
        } else {
            completion.buffer.is_empty()
        });
    }
    assert!(matches!(a.completions.wait(PATIENCE), Err(Error::DeviceFailed(_))));
    assert!(matches!(a.device.region(1), Err(Error::DeviceFailed(_))));
    let refusal = a.endpoint.send(&to_b, spare, 9).unwrap_err();
    assert!(matches!(refusal.error, Error::DeviceFailed(_)));
    assert_eq!(number_of(&refusal.buffer), 9);
}

/// A UET frame without its trailer, to be changed and sealed again.
#[derive(Clone)]
struct Forgery(Vec<u8>);

impl Forgery {
    fn of(frame: &[u8]) -> Self {
        let ip_bytes = usize::from(u16::from_be_bytes([frame[IP + 2], frame[IP + 3]]));
        Self(frame[..IP + ip_bytes - 4].to_vec())
    }

    fn with(mut self, change: impl FnOnce(&mut Vec<u8>)) -> Self {
        change(&mut self.0);
        self
    }

    /// Makes the lengths, the IP checksum and the trailer right.
    fn sealed(self) -> Vec<u8> {
        let mut frame = self.0;
        for (field, start) in [(IP + 2, IP), (UDP + 4, UDP)] {
            let len = (frame.len() + 4 - start) as u16;
            frame[field..field + 2].copy_from_slice(&len.to_be_bytes());
        }
        let word = |frame: &[u8], at: usize| u16::from_be_bytes([frame[at], frame[at + 1]]);
        frame[IP + 10..IP + 12].fill(0);
        let sum: u32 = (IP..UDP).step_by(2).map(|at| u32::from(word(&frame, at))).sum();
        let folded = (sum & 0xFFFF) + (sum >> 16);
        let checksum = !((folded + (folded >> 16)) as u16);
        frame[IP + 10..IP + 12].copy_from_slice(&checksum.to_be_bytes());

        let [from, to] = [(IP + 12, UDP), (IP + 16, UDP + 2)].map(|(ip, port)| {
            SocketAddrV4::new(
                Ipv4Addr::from(*frame[ip..].first_chunk::<4>().unwrap()),
                word(&frame, port),
            )
        });
        frame.extend(trailer(from, to, &frame[PDS..]));
        frame
    }
}

/// Every UET frame from now on.
fn record(rig: &Rig) -> Receiver<Vec<u8>> {
    let (log, frames) = mpsc::channel();
    rig.fabric().drop_if(move |packet| {
        if packet.kind() != PacketKind::Other {
            let _after_the_test = log.send(packet.frame().to_vec());
        }
        false
    });
    frames
}

pub fn each_kind_of_bad_frame_has_its_counter(setup: Setup) {
    let rig = Rig::new(setup);
    let (mut a, mut b) = rig.pair();
    let frames = record(&rig);
    a.deliver(&mut b, 1, 100);
    rig.until("the context has closed", || b.counters().contexts_closed == 1);
    let frame = frames.recv().unwrap();
    let data = Forgery::of(&frame);
    assert_eq!(data.clone().sealed(), frame);
    let changed = |change: fn(&mut Vec<u8>)| data.clone().with(change).sealed();

    let mut corrupt = frame.clone();
    corrupt[PDS + 70] ^= 1;
    type Counter = fn(&Counters) -> u64;
    let bad_frames: [(&str, Vec<u8>, Counter); 8] = [
        ("corrupt", corrupt, |c| c.rx_bad_crc),
        ("cut short", frame[..frame.len() - 9].to_vec(), |c| c.rx_malformed),
        ("half a PDS header", changed(|f| f.truncate(PDS + 6)), |c| c.rx_malformed),
        ("half a SES header", changed(|f| f.truncate(PDS + 30)), |c| c.rx_malformed),
        ("another host's", changed(|f| f[IP + 19] = 200), |c| c.rx_foreign),
        ("another port's", changed(|f| f[UDP + 3] ^= 1), |c| c.rx_foreign),
        ("an undefined type", changed(|f| f[PDS] |= 0xF8), |c| c.rx_foreign),
        ("an unknown context's", changed(|f| f[PDS + 1] &= !0x04), |c| c.rx_stale),
    ];
    b.receive(0, 100);
    for (what, frame, counter) in bad_frames {
        let before = b.counters();
        rig.fabric().inject(&frame);
        rig.pause(Duration::from_millis(1));
        let after = b.counters();
        let counted = (counter(&after) - counter(&before), after.rx_drops - before.rx_drops);
        assert_eq!(counted, (1, 1), "{what}: {after:?}");
    }
    rig.assert_quiet([&mut a, &mut b]);
}

/// Derives a bad frame from a good one. Nothing can tell a well-formed forgery with the right
/// source address from the real thing, so those come from a third address.
fn spoil(frame: &[u8], random: &mut Rand64) -> Vec<u8> {
    let mut below = |limit: usize| random.rand_range(0..limit as u64) as usize;
    let forgery = Forgery::of(frame);
    let len = forgery.0.len();
    match below(7) {
        // A stale copy.
        0 => frame.to_vec(),
        1 => frame[..below(len)].to_vec(),
        2 => forgery.with(|frame| frame.truncate(PDS + below(12))).sealed(),
        3 => (0..len).map(|at| if at < IP { frame[at] } else { below(256) as u8 }).collect(),
        4 => {
            let mut frame = frame.to_vec();
            frame[IP + 12 + below(len - IP - 12)] ^= 1 << below(8);
            frame
        }
        // Another port's.
        5 => forgery.with(|frame| frame[UDP + 3] ^= 1).sealed(),
        _ => {
            let scramble = |frame: &mut Vec<u8>| {
                (frame[11], frame[IP + 15]) = (0xEE, 200 + below(4) as u8);
                for _ in 0..below(4) {
                    frame[PDS + below((len - PDS).min(56))] = below(256) as u8;
                }
                // Another job, so that a request that is still valid takes no receive.
                if let Some(job) = frame.get_mut(PDS + 17..PDS + 24) {
                    job.fill(0x55);
                }
            };
            forgery.with(scramble).sealed()
        }
    }
}

pub fn bad_frames_are_counted_and_disturb_nothing(setup: Setup) {
    let rig = Rig::new(setup);
    let (mut a, mut b) = rig.pair();
    let (frames, mut history) = (record(&rig), Vec::new());
    let (mut random, mut injected) = (Rand64::new(rig.seed.into()), 0);
    Traffic::new(&rig, &a, 500 / SCALE, 16).exchange_while(&rig, &mut a, &mut b, || {
        // Answers to the forgeries are left out: replayed, they would be genuine.
        history.extend(frames.try_iter().filter(|frame| frame[IP + 19] < 200));
        for _ in 0..4 {
            let frame = &history[random.rand_range(0..history.len() as u64) as usize];
            rig.fabric().inject(&spoil(frame, &mut random));
            injected += 1;
        }
    });

    let ends = [a.counters(), b.counters()];
    assert!(ends[0].rx_drops + ends[1].rx_drops > injected / 2, "{injected} made {ends:?}");
    for end in ends {
        let kinds = [end.rx_malformed, end.rx_bad_crc, end.rx_foreign, end.rx_stale];
        assert!(!kinds.contains(&0), "{injected} made {kinds:?}");
        assert_eq!((end.recv_wrs, end.send_errors), (500 / SCALE, 0));
    }
}
