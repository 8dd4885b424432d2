//! The receiving side of a file transfer.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use uenic::Device;

use super::{GREETING, Sink, Tally, Window};
use crate::dialogue::{Capacity, Dialogue, Event, Kind, Message};
use crate::station::Service;

/// Receives beyond the window's, for the sender's other messages and for strays.
const SPARE_RECEIVES: usize = 8;
const MOVES_PER_WINDOW: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Receiving,
    /// The sink has no room for the next piece.
    Blocked,
    /// Every byte is here and correct, and on its way to the disk.
    Storing,
    Stored,
}

pub struct Receiver {
    pub dialogue: Dialogue,
    sink: Sink,
    state: State,
    window: Window,
    next_number: u64,
    /// Pieces that wait for earlier ones, or for the sink.
    held: BTreeMap<u64, Message>,
    tally: Tally,
    last_delivery_at: Duration,
}

impl Receiver {
    pub fn new(device: &Device, service: Service, sink: Sink) -> Result<Self> {
        let window = Window::of(service.transport);
        let capacity = Capacity {
            receives: window.pieces + SPARE_RECEIVES,
            receive_bytes: window.largest_piece_bytes,
            caller_depth: 0,
        };
        Ok(Self {
            dialogue: Dialogue::new(device, service, GREETING, capacity)?,
            sink,
            state: State::Receiving,
            window,
            next_number: 0,
            held: BTreeMap::new(),
            tally: Tally::new(),
            last_delivery_at: Duration::ZERO,
        })
    }

    /// How many of the file's bytes have been written.
    pub fn bytes(&self) -> u64 {
        self.tally.bytes
    }

    /// The device's time when bytes of the file last arrived.
    pub fn last_delivery_at(&self) -> Duration {
        self.last_delivery_at
    }

    /// Does what can be done, after waiting at most `patience` for something to do. Returns true
    /// once the file is stored and the sender has been told.
    pub fn step(&mut self, patience: Duration) -> Result<bool> {
        match self.state {
            State::Stored => return Ok(self.dialogue.part(patience)),
            State::Receiving => drop(self.dialogue.wait(patience)?),
            _ if self.dialogue.wait(Duration::ZERO)? => {}
            _ => drop(self.sink.wait(patience)?),
        }
        while let Some(event) = self.dialogue.next()? {
            if let Event::Message(message) = event {
                self.hold(message)?;
            }
        }
        if self.state != State::Storing {
            self.write_in_order()?;
        }
        if self.state == State::Storing && self.sink.finish()? {
            self.state = State::Stored;
            self.dialogue.say(Kind::Done, 0, &[]);
            return Ok(self.dialogue.part(Duration::ZERO));
        }
        self.sink.flush()?;
        if self.state != State::Receiving {
            self.dialogue.keep_alive();
        }
        self.dialogue.flush()?;
        Ok(false)
    }

    fn hold(&mut self, message: Message) -> Result<()> {
        match message.header.kind {
            Kind::Data => self.last_delivery_at = self.dialogue.now(),
            Kind::End => {}
            _ => {
                self.dialogue.recycle(message);
                return Ok(());
            }
        }
        let Some(number) = message.header.number_within(self.next_number, self.window.pieces)
        else {
            bail!("the sender sent a piece outside its window; nothing was stored");
        };
        let is_new = self.held.insert(number, message).is_none();
        ensure!(is_new, "the sender sent piece {number} twice; nothing was stored");
        Ok(())
    }

    fn write_in_order(&mut self) -> Result<()> {
        self.state = State::Receiving;
        while let Some(next) = self.held.first_entry().filter(|e| *e.key() == self.next_number) {
            let body = next.get().body();
            if next.get().header.kind == Kind::End {
                ensure!(
                    body == self.tally.summary(),
                    "the {} bytes that arrived differ in length or checksum from those sent; \
                     nothing was stored",
                    self.tally.bytes
                );
                self.state = State::Storing;
                break;
            }
            if !self.sink.write(body)? {
                self.state = State::Blocked;
                break;
            }
            self.tally.add(body);
            self.dialogue.recycle(next.remove());
            self.next_number += 1;
            if self.next_number.is_multiple_of((self.window.pieces / MOVES_PER_WINDOW) as u64) {
                self.dialogue.say(Kind::Ready, self.next_number, &[]);
            }
        }
        Ok(())
    }
}
