//! Copies of the frames that were sent, or came encrypted, which the firmware receives while it captures.

use std::collections::VecDeque;

use uenic_firmware::datapath::{Egress, Frame, HEAD_BYTES};
use uenic_firmware::hosted::seal_frame;
use uenic_firmware::wire::TRAILER_BYTES;

use super::Wire;

/// Data waits while this many copies do, so that none is lost.
const BACKLOG_FRAMES: usize = 256;
/// Replies cannot wait. This leaves room for one on every context.
const MAX_FRAMES: usize = BACKLOG_FRAMES + 4096;
/// A card's port pads each frame to this.
const SHORTEST_FRAME_BYTES: usize = 60;

pub(super) struct Mirror {
    /// Each with the secure domain that it came in; 0 if it was sent.
    copies: VecDeque<(Vec<u8>, u8)>,
    oldest: Oldest,
}

/// Whose frame the firmware has seen and not released. Copies never overtake it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Oldest {
    /// The mirror is new, and the firmware may be holding one of the wire's.
    Unknown,
    Undecided,
    FromWire,
    Copy,
}

impl Mirror {
    pub(super) fn new() -> Self {
        Self { copies: VecDeque::new(), oldest: Oldest::Unknown }
    }

    pub(super) fn has_frames(&self) -> bool {
        !self.copies.is_empty() && self.oldest != Oldest::FromWire
    }

    pub(super) fn has_room_for_data(&self) -> bool {
        self.copies.len() < BACKLOG_FRAMES
    }

    /// Keeps a copy of the frame that `wire` has just been given.
    #[cold]
    pub(super) fn add<W: Wire>(&mut self, wire: &mut W, head: &[u8], rest: &[u8], egress: Egress) {
        if egress.loop_back {
            return;
        }
        let trailer: &[u8] = if egress.seal { &[0; TRAILER_BYTES] } else { &[] };
        let mut frame = [head, rest, trailer].concat();
        wire.address_as_sent(&mut frame);
        if egress.seal {
            seal_frame(&mut frame);
        }
        if !W::ROUTED {
            frame.resize(frame.len().max(SHORTEST_FRAME_BYTES), 0);
        }
        self.keep(frame, 0);
    }

    #[cold]
    pub(super) fn keep(&mut self, frame: Vec<u8>, domain: u8) {
        if self.copies.len() < MAX_FRAMES {
            self.copies.push_back((frame, domain));
        }
    }

    #[cold]
    pub(super) fn peek_frame(
        &mut self,
        wire: &mut impl Wire,
        head: &mut [u8; HEAD_BYTES],
    ) -> Option<Frame> {
        if (matches!(self.oldest, Oldest::Unknown | Oldest::FromWire) || self.copies.is_empty())
            && let Some(frame) = wire.peek_frame(head)
        {
            self.oldest = Oldest::FromWire;
            return Some(frame);
        }
        let &(ref copy, domain) = self.copies.front().filter(|_| self.has_frames())?;
        self.oldest = Oldest::Copy;
        let visible = copy.len().min(HEAD_BYTES);
        head[..visible].copy_from_slice(&copy[..visible]);
        Some(Frame {
            len_bytes: copy.len(),
            crc_ok: true,
            is_mirrored: true,
            domain,
            refusal: None,
        })
    }

    /// The oldest frame, if it is a copy.
    pub(super) fn oldest_copy(&self) -> Option<&[u8]> {
        self.copies.front().filter(|_| self.oldest == Oldest::Copy).map(|(copy, _)| &copy[..])
    }

    #[cold]
    pub(super) fn release_frame(&mut self, wire: &mut impl Wire) {
        match std::mem::replace(&mut self.oldest, Oldest::Undecided) {
            Oldest::Copy => drop(self.copies.pop_front()),
            _ => wire.release_frame(),
        }
    }
}
