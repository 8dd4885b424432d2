//! The sending side of a file transfer.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use uenic::{Buffer, Device, Transport};

use super::{GREETING, Source, Tally, Window};
use crate::dialogue::{
    CONTROL_BYTES, CONTROL_DEPTH, Capacity, Dialogue, Event, HEADER_BYTES, Kind,
};
use crate::station::Service;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Sending,
    /// The source has no bytes for us just now.
    Starved,
    AwaitingVerdict,
    Stored,
}

pub struct Sender {
    pub dialogue: Dialogue,
    source: Source,
    state: State,
    window: Window,
    /// The receiver has written all the pieces before this one.
    window_start: u64,
    next_number: u64,
    free: Vec<Buffer>,
    filled: Vec<(u64, Buffer)>,
    tally: Tally,
}

impl Sender {
    /// Nothing is sent before the first step.
    pub fn new(
        device: &Device,
        service: Service,
        receiver: SocketAddr,
        tag: u32,
        source: Source,
    ) -> Result<Self> {
        let window = Window::of(service.transport);
        let piece_bytes = match service.transport {
            Transport::Srd => device.info().payload_mtu,
            _ => window.largest_piece_bytes,
        };
        let free = device.buffers(window.pieces, piece_bytes)?;
        let capacity = Capacity {
            receives: CONTROL_DEPTH,
            receive_bytes: CONTROL_BYTES,
            caller_depth: window.pieces,
        };
        let mut dialogue = Dialogue::new(device, service, GREETING, capacity)?;
        dialogue.call(receiver, tag, &[])?;
        Ok(Self {
            dialogue,
            source,
            state: State::Sending,
            window,
            window_start: 0,
            next_number: 0,
            free,
            filled: Vec::new(),
            tally: Tally::new(),
        })
    }

    /// How many of the file's bytes have been posted.
    pub fn bytes(&self) -> u64 {
        self.tally.bytes
    }

    /// Does what can be done, after waiting at most `patience` for something to do. Returns true
    /// once the receiver has stored the file and there is no more to say.
    pub fn step(&mut self, patience: Duration) -> Result<bool> {
        match self.state {
            State::Stored => return Ok(self.dialogue.part(patience)),
            State::Starved if self.dialogue.wait(Duration::ZERO)? => {}
            State::Starved => drop(self.source.wait(patience)?),
            _ => {
                // Only the first step finds anything here: the hello.
                self.dialogue.flush()?;
                self.dialogue.wait(patience)?;
            }
        }
        while let Some(event) = self.dialogue.next()? {
            self.handle(event);
            if self.state == State::Stored {
                return Ok(false);
            }
        }
        if self.dialogue.peer().is_some() && self.state != State::AwaitingVerdict {
            self.send_pieces()?;
        }
        self.dialogue.flush()?;
        Ok(false)
    }

    fn handle(&mut self, event: Event) {
        let message = match event {
            Event::Completed(completion) => return self.free.push(completion.buffer),
            Event::Message(message) => message,
        };
        match message.header.kind {
            Kind::Ready => {
                // One that was overtaken by a later one lies outside the span.
                let span = (self.next_number - self.window_start) as usize + 1;
                let start = message.header.number_within(self.window_start, span);
                self.window_start = start.unwrap_or(self.window_start);
            }
            Kind::Done if self.state == State::AwaitingVerdict => self.state = State::Stored,
            _ => {}
        }
        self.dialogue.recycle(message);
    }

    fn send_pieces(&mut self) -> Result<()> {
        self.state = State::Sending;
        while self.state == State::Sending
            && self.next_number < self.window_start + self.window.pieces as u64
            && let Some(mut buffer) = self.free.pop()
        {
            buffer.set_len(buffer.capacity());
            let len = self.source.read(&mut buffer[HEADER_BYTES..])?;
            if len > 0 {
                buffer.set_len(HEADER_BYTES + len);
                self.tally.add(&buffer[HEADER_BYTES..]);
                self.filled.push((self.next_number, buffer));
                self.next_number += 1;
                continue;
            }
            self.free.push(buffer);
            self.state =
                if self.source.has_ended() { State::AwaitingVerdict } else { State::Starved };
        }
        self.dialogue.send_pieces(self.filled.drain(..))?;
        match self.state {
            State::Starved => self.dialogue.keep_alive(),
            State::AwaitingVerdict => {
                self.dialogue.say(Kind::End, self.next_number, &self.tally.summary());
            }
            _ => {}
        }
        Ok(())
    }
}
