//! What the peer does with requests: its messages and its memory.

use std::collections::HashMap;

use crate::bench::{INDEX, JOB, PID, pattern};
use crate::wire::*;

/// The key of the peer's memory, with bits that no key of ours has.
pub const KEY: u64 = IDEMPOTENT | 0x00AB_1234_5678_9ABC;
const MEMORY_BYTES: usize = 1 << 21;

pub enum Effect {
    /// Its message is not whole yet.
    Partial,
    Whole,
    Data(Data),
}

#[derive(Default)]
pub struct Host {
    pub memory: Vec<u8>,
    pub messages: Vec<Vec<u8>>,
    /// The first packet of each request, in the order that they were carried out.
    pub requests: Vec<Request>,
    /// By context and message id, with how many bytes have come.
    partial: HashMap<(u16, u16), (Vec<u8>, usize)>,
}

impl Host {
    pub fn new() -> Self {
        Self { memory: pattern(0, MEMORY_BYTES), ..Self::default() }
    }

    pub fn execute(&mut self, context: u16, request: &Request, mtu: usize) -> Effect {
        if request.flags & FIRST != 0 {
            self.requests.push(request.clone());
        }
        let at = (request.buffer_offset as usize).wrapping_add(request.offset_bytes());
        let data = |bytes| {
            Effect::Data(Data {
                code: code::OK,
                job: request.job,
                request: request.message_id.into(),
                accepted_bytes: request.message_bytes,
                offset_bytes: request.offset_bytes() as u32,
                bytes,
            })
        };
        match request.opcode {
            opcode::READ => return data(self.memory[at..][..request.share_bytes(mtu)].to_vec()),
            opcode::FETCHING_ATOMIC => return data(self.apply(at, request)),
            opcode::ATOMIC => drop(self.apply(at, request)),
            opcode::WRITE => {
                self.memory[at..][..request.payload.len()].copy_from_slice(&request.payload);
            }
            opcode::NO_OP | opcode::READY_TO_RESTART => {}
            _ => return self.place(context, request),
        }
        Effect::Whole
    }

    fn place(&mut self, context: u16, request: &Request) -> Effect {
        let (id, new) = ((context, request.message_id), || vec![0; request.message_bytes as usize]);
        let (bytes, placed) = self.partial.entry(id).or_insert_with(|| (new(), 0));
        bytes[request.offset_bytes()..][..request.payload.len()].copy_from_slice(&request.payload);
        *placed += request.payload.len();
        if *placed < bytes.len() {
            return Effect::Partial;
        }
        self.messages.push(self.partial.remove(&id).unwrap().0);
        Effect::Whole
    }

    /// Returns the old values, in network order.
    fn apply(&mut self, at: usize, request: &Request) -> Vec<u8> {
        let Request { extension, payload, .. } = request;
        let size = match extension[1] {
            atomic::U32 => 4,
            atomic::U64 => 8,
            other => panic!("this peer lacks data type {other}"),
        };
        let mut fetched = Vec::new();
        let elements = self.memory[at..].chunks_mut(size).take((payload.len() / size).max(1));
        for (nth, element) in elements.enumerate() {
            element.reverse();
            fetched.extend(&*element);
            let old = field(element, 0, size);
            let new = match extension[0] {
                atomic::SUM => old.wrapping_add(field(payload, nth * size, size)),
                atomic::COMPARE_AND_SWAP if old == field(extension, 20 - size, size) => {
                    field(extension, 36 - size, size)
                }
                atomic::COMPARE_AND_SWAP => old,
                other => panic!("this peer lacks atomic operation {other}"),
            };
            element.copy_from_slice(&new.to_le_bytes()[..size]);
        }
        fetched
    }
}

/// Checks all that can be checked of one request by itself. None may show a convention of ours.
pub fn check_request(request: &Request, mtu: usize) {
    use opcode::*;
    let header = request.clone().with(|header| header.payload.clear());
    let (offset, share) = (request.offset_bytes(), request.share_bytes(mtu));
    assert_eq!((request.job, request.pid, request.index), (JOB, PID, INDEX));
    assert_eq!(request.initiator, u32::from(PID) << 12 | u32::from(INDEX));
    let free_flags = DELIVERY_COMPLETE | RELATIVE | HEADER_DATA | FIRST | LAST;
    assert_eq!(request.flags & !free_flags, 0, "{header:x?}");

    let (bits, place) = (request.match_bits, request.buffer_offset);
    let is_addressed = match request.opcode {
        NO_OP | SEND | DATAGRAM_SEND => (bits, place) == (0, 0),
        TAGGED_SEND => place as u32 == 0,
        DEFERRABLE_SEND => bits == 0,
        DEFERRABLE_TAGGED_SEND | READY_TO_RESTART => true,
        WRITE | READ | ATOMIC | FETCHING_ATOMIC => bits == KEY,
        _ => false,
    };
    assert!(is_addressed, "{header:x?}");

    let (is_first, is_last) = (request.flags & FIRST != 0, request.flags & LAST != 0);
    let (len, operand_bytes) = (request.payload.len(), request.extension.len().saturating_sub(4));
    let is_sized = match request.opcode {
        READY_TO_RESTART => is_first && is_last && len == 0,
        // A send that was deferred ends early.
        DEFERRABLE_SEND | DEFERRABLE_TAGGED_SEND if is_last && !is_first && len == 0 => true,
        opcode => {
            let brought = if opcode == READ { 0 } else { share };
            len + operand_bytes == brought
                && is_last == (offset + share == request.message_bytes as usize)
        }
    };
    assert!(is_sized && offset % mtu == 0 && is_first == (offset == 0), "{header:x?} has {len}");
    if !is_first {
        let stated = if request.opcode == READ { share } else { len };
        assert_eq!(request.position >> 32, stated as u64, "{header:x?}");
    } else if request.flags & HEADER_DATA == 0 {
        assert_eq!(request.position, 0, "{header:x?}");
    }
}
