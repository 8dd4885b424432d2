//! Every command at once, at random, against a model of what each must do and when it may.

use std::collections::VecDeque;

use uenic_regs::local::datapath::{INTERRUPT_ADDRESS, MIRROR_ADDRESS, TRANSMIT};
use uenic_regs::local::system::EVENTS;

use super::on_every_rig;
use super::rig::{LONGEST_FRAME, MAX_HEAD_BYTES, Rig, Seen, VECTORS};
use crate::frames::{self, MIN_SEALED_BYTES, padded};

const STEPS: usize = 1500;

/// With the address of its host buffer, or its number among the interrupts or the sent frames.
#[derive(Clone, Copy, Debug)]
enum Command {
    Payload(u64),
    Fetch(u64),
    Place(u64),
    Publish(u64),
    Interrupt(usize),
    Reply(usize),
}

#[derive(Default)]
struct Model {
    commands: Vec<Command>,
    sent: Vec<Vec<u8>>,
    vectors: Vec<usize>,
    fetches: VecDeque<Vec<u8>>,
    written: Vec<(u64, Vec<u8>)>,
    /// From the wire, looped back and mirrored. Each keeps its order, and any frame may be dropped.
    arriving: [VecDeque<Vec<u8>>; 3],
    /// Of the first two kinds.
    dropped: usize,
    received: [usize; 3],
}

impl Model {
    fn transmit(&mut self, rig: &mut Rig) {
        let [seal, loop_back, fenced] = [60, 25, 30].map(|percent| rig.dice.chance(percent));
        let flags = TRANSMIT::SEAL.val(seal.into())
            + TRANSMIT::LOOP_BACK.val(loop_back.into())
            + TRANSMIT::FENCED.val(fenced.into());
        let longest = if fenced { MAX_HEAD_BYTES } else { LONGEST_FRAME };
        let len = rig.dice.size(MIN_SEALED_BYTES..=longest);
        let make = if seal { frames::sealed } else { frames::nearly_sealed };
        let frame = make(&mut rig.dice, len);
        let head_bytes = if fenced { MAX_HEAD_BYTES } else { rig.any_head_bytes(flags) };
        self.commands.extend(rig.transmit(&frame, head_bytes, flags).map(Command::Payload));
        if !loop_back {
            self.commands.extend(fenced.then_some(Command::Reply(self.sent.len())));
            self.sent.push(padded(frame.clone()));
        }
        self.arriving[if loop_back { 1 } else { 2 }].push_back(padded(frame));
    }

    fn receive(&mut self, rig: &mut Rig) -> Option<()> {
        let seen = rig.peek()?;
        let (kind, skipped) = (0..3)
            .find_map(|kind| {
                let is_it = |frame: &Vec<u8>| frame.starts_with(&seen.head);
                Some((kind, self.arriving[kind].iter().position(is_it)?))
            })
            .expect("a frame came from nowhere, or out of turn");
        let frame = self.arriving[kind].drain(..=skipped).next_back().unwrap();
        assert_eq!(seen, Seen::of(&frame, kind == 2));
        self.dropped += if kind == 2 { 0 } else { skipped };
        self.received[kind] += 1;
        for _ in 0..rig.dice.within(0..=2) {
            let offset = rig.dice.size(0..=frame.len() - 1);
            let len = frame.len() - offset - rig.dice.size(0..=frame.len() - offset - 1);
            let address = rig.place(offset, len);
            self.commands.push(Command::Place(address));
            self.written.push((address, frame[offset..][..len].to_vec()));
        }
        rig.release();
        Some(())
    }

    fn step(&mut self, rig: &mut Rig) {
        match rig.dice.within(0..=12) {
            0 | 1 => self.transmit(rig),
            2 | 3 => {
                let len = rig.dice.size(MIN_SEALED_BYTES..=LONGEST_FRAME);
                let frame = frames::nearly_sealed(&mut rig.dice, len);
                rig.source.send(frame.clone());
                self.arriving[0].push_back(frame);
            }
            4 => {
                let len = rig.dice.within(1..=64);
                let bytes = rig.dice.bytes(len);
                let address = rig.publish(&bytes);
                self.commands.push(Command::Publish(address));
                self.written.push((address, bytes));
            }
            5 => {
                let vector = rig.dice.within(0..=VECTORS - 1);
                rig.store(INTERRUPT_ADDRESS, vector as u32);
                self.commands.push(Command::Interrupt(self.vectors.len()));
                self.vectors.push(vector);
            }
            6 if self.fetches.len() < 8 => {
                let len = rig.dice.size(1..=1024);
                let bytes = rig.dice.bytes(len);
                self.commands.push(Command::Fetch(rig.fetch(&bytes)));
                self.fetches.push_back(bytes);
            }
            7 if rig.has_event(EVENTS::FETCHED::SET) => self.take_fetched(rig),
            _ => _ = self.receive(rig),
        }
    }

    fn take_fetched(&mut self, rig: &mut Rig) {
        let bytes = self.fetches.pop_front().expect("a fetch came from nowhere");
        assert_eq!(rig.take_fetched(bytes.len()), bytes);
    }

    fn check_order(&self, rig: &Rig) {
        // When the commands so far had finished with host memory, by kind.
        let mut horizons = [0; 4];
        for &command in &self.commands {
            let touched = |address| rig.host.buffer(address).touched.unwrap();
            let fence = horizons.into_iter().max().unwrap();
            let (kind, (first, last), earliest) = match command {
                Command::Payload(address) => (Some(0), touched(address), horizons[0]),
                Command::Place(address) => (Some(1), touched(address), horizons[1]),
                Command::Fetch(address) => {
                    (Some(2), touched(address), horizons[2].max(horizons[3]))
                }
                Command::Publish(address) => (Some(3), touched(address), fence),
                Command::Interrupt(nth) => (None, (rig.interrupts[nth].1, 0), fence),
                Command::Reply(nth) => (None, (rig.sent_cycles[nth], 0), fence),
            };
            assert!(first > earliest, "{command:x?} came at {first}, and not after {earliest}");
            kind.inspect(|&kind| horizons[kind] = last);
        }
    }
}

#[test]
fn random_commands_have_their_effects_in_an_order_that_the_rules_allow() {
    on_every_rig(|rig| {
        let mut model = Model::default();
        for step in 0..STEPS {
            if step % 100 == 0 {
                rig.axi.read_latency_cycles = rig.dice.size(1..=600) as u64;
                rig.axi.write_latency_cycles = rig.dice.size(1..=600) as u64;
                rig.store(MIRROR_ADDRESS, u32::from(step % 300 == 0));
            }
            model.step(rig);
        }
        rig.finish();
        while model.receive(rig).is_some() {
            rig.finish();
        }
        while !model.fetches.is_empty() {
            model.take_fetched(rig);
        }

        assert!(rig.sink.frames == model.sent);
        assert!(rig.interrupts.iter().map(|it| it.0).eq(model.vectors.iter().copied()));
        for (address, bytes) in &model.written {
            assert_eq!(&rig.host.buffer(*address).bytes, bytes);
        }
        let dropped = model.dropped + model.arriving[0].len() + model.arriving[1].len();
        assert_eq!((rig.overruns, rig.discards, rig.faults), (dropped as u64, 0, 0));
        assert!(model.received.iter().all(|&count| count > 0), "{:?}", model.received);
        model.check_order(rig);
    });
}
