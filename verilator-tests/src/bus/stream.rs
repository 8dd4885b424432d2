//! A MAC's two AXI4-Stream ports.

use std::collections::VecDeque;

use super::{Outgoing, Stalls};
use crate::{Design, Port};

/// Gives frames to a design's `s_axis_rx_*` ports. Like a MAC, it cannot be held back.
pub struct StreamSource {
    /// Gaps between beats, inside frames too.
    pub stalls: Stalls,
    /// `valid`, `data`, `keep`, `last` and `user`.
    ports: [Port; 5],
    bus_bytes: usize,
    /// Each with whether it is damaged.
    frames: VecDeque<(Vec<u8>, bool)>,
    sent_bytes: usize,
}

impl StreamSource {
    /// Starts with nothing to send.
    pub fn new(design: &Design, stalls: Stalls) -> Self {
        let ports = ["valid", "data", "keep", "last", "user"]
            .map(|name| design.port(&format!("s_axis_rx_t{name}")));
        let bus_bytes = design.bits(ports[1]) / 8;
        Self { stalls, ports, bus_bytes, frames: VecDeque::new(), sent_bytes: 0 }
    }

    /// Queues a frame, without its FCS. With no stalls it follows the last with no gap.
    pub fn send(&mut self, frame: Vec<u8>) {
        self.frames.push_back((frame, false));
    }

    /// Queues a frame whose FCS was wrong.
    pub fn send_damaged(&mut self, frame: Vec<u8>) {
        self.frames.push_back((frame, true));
    }

    /// Whether every frame has gone.
    pub fn is_idle(&self) -> bool {
        self.frames.is_empty()
    }

    /// Sets the design's inputs for this cycle.
    pub fn drive(&mut self, design: &mut Design) {
        let [valid, data, keep, last, user] = self.ports;
        let Some((frame, is_damaged)) = self.frames.front().filter(|_| self.stalls.allows()) else {
            return design.set(valid, 0);
        };
        let rest = &frame[self.sent_bytes..];
        let (len, is_last) = (rest.len().min(self.bus_bytes), rest.len() <= self.bus_bytes);
        let mut beat = rest[..len].to_vec();
        beat.resize(self.bus_bytes, 0);
        self.stalls.scramble(&mut beat[len..]);
        design.set(valid, 1);
        design.set_bytes(data, &beat);
        design.set(keep, low_bits(len));
        design.set(last, is_last.into());
        design.set(user, (is_last && *is_damaged).into());
        self.sent_bytes += len;
        if is_last {
            self.frames.pop_front();
            self.sent_bytes = 0;
        }
    }
}

/// Takes frames from a design's `m_axis_tx_*` ports. Like a MAC, it allows no gap inside one.
pub struct StreamSink {
    /// When `tready` is low.
    pub stalls: Stalls,
    /// The whole frames so far.
    pub frames: VecDeque<Vec<u8>>,
    /// How many frames ended with `tuser`, and were dropped.
    pub aborted: usize,
    channel: Outgoing,
    partial: Vec<u8>,
}

impl StreamSink {
    /// Starts with no frames.
    pub fn new(design: &Design, stalls: Stalls) -> Self {
        let channel = Outgoing::new(design, "m_axis_tx_t", &["data", "keep", "last", "user"]);
        Self { stalls, frames: VecDeque::new(), aborted: 0, channel, partial: Vec::new() }
    }

    /// Whether it is between frames.
    pub fn is_idle(&self) -> bool {
        self.partial.is_empty()
    }

    /// Sets the design's inputs for this cycle.
    pub fn drive(&mut self, design: &mut Design) {
        self.channel.drive(design, true, &mut self.stalls);
    }

    /// Takes this cycle's beat, once the design has settled.
    pub fn sample(&mut self, design: &Design) {
        assert!(self.is_idle() || self.channel.is_offered(design), "a frame ran dry on the wire");
        if !self.channel.sample(design) {
            return;
        }
        let data = design.bytes(self.channel.payload[0]);
        let (keep, is_last) = (self.channel.get(design, 1), self.channel.get(design, 2) != 0);
        if self.channel.get(design, 3) != 0 {
            assert!(is_last, "m_axis_tx_tuser without tlast");
            self.aborted += 1;
            return self.partial.clear();
        }
        let len = if is_last { keep.count_ones().max(1) as usize } else { data.len() };
        assert_eq!(keep, low_bits(len), "m_axis_tx_tkeep has a hole");
        self.partial.extend_from_slice(&data[..len]);
        if is_last {
            self.frames.push_back(std::mem::take(&mut self.partial));
        }
    }
}

fn low_bits(count: usize) -> u64 {
    ((1u128 << count) - 1) as u64
}
