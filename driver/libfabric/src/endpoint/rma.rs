//! `fi_rma`.

use uenic::Request;
use uenic_libfabric_sys::*;

use super::posting::{Call, Flags, Iov, Memory, NO_CONTEXT, Target, flagged};
use crate::boundary::{array, entries, input};
use crate::error::{Errno, Result};
use crate::info::offer::MAX_MESSAGE_BYTES;
use crate::memory_region::remote_key;

/// # Safety
/// As `fi_rma(3)` has it.
unsafe fn get(ep: Fid, memory: Memory, from: Target, flags: Flags, context: Ptr) -> Result<isize> {
    if memory.len()? > MAX_MESSAGE_BYTES {
        return Err(Errno::TOO_LONG);
    }
    // SAFETY: the caller's promise.
    let call = unsafe { Call::new(ep, FI_SEND, flags, context)? };
    // SAFETY: the same.
    let buffer = unsafe { memory.sink(call.device())? };
    let mut posting = call.begin()?;
    let peer = posting.handle(from.peer)?;
    let request = Request::read(&peer, buffer, remote_key(from.key), from.offset);
    posting.transmit(request, FI_RMA | FI_READ, &peer, None)
}

/// # Safety
/// As `fi_rma(3)` has it.
unsafe fn put(
    ep: Fid,
    memory: Memory,
    to: Target,
    data: Option<u64>,
    flags: Flags,
    context: Ptr,
) -> Result<isize> {
    let mut scratch = Vec::new();
    // SAFETY: the caller's promise.
    let call = unsafe { Call::new(ep, FI_SEND, flags, context)? };
    // SAFETY: the same.
    let payload = unsafe { memory.source(&call, &mut scratch)? };
    let mut posting = call.begin()?;
    let peer = posting.handle(to.peer)?;
    let mut request = Request::write(&peer, payload, remote_key(to.key), to.offset);
    if let Some(data) = data {
        request = request.data(data);
    }
    posting.transmit(request, FI_RMA | FI_WRITE, &peer, None)
}

/// # Safety
/// The arrays in `msg` are valid.
unsafe fn both_sides(msg: &fi_msg_rma) -> Result<(Memory<'_>, Target)> {
    // SAFETY: the caller's promise.
    let (memory, remote) = unsafe {
        (Memory::many(msg.msg_iov, msg.iov_count)?, array(msg.rma_iov, msg.rma_iov_count)?)
    };
    match remote {
        [only] if only.len >= memory.len()? => {
            Ok((memory, Target { peer: msg.addr, offset: only.addr, key: only.key }))
        }
        _ => Err(Errno::INVALID.because("the remote side must be one piece that holds the local")),
    }
}

pub(super) static OPERATIONS: fi_ops_rma = fi_ops_rma {
    size: size_of::<fi_ops_rma>(),
    read,
    readv,
    readmsg,
    write,
    writev,
    writemsg,
    inject,
    writedata,
    injectdata,
};

entries! {
    fn read(
        ep: Fid, buf: Ptr, len: usize, _desc: Ptr, peer: u64, offset: u64, key: u64, context: Ptr,
    ) -> Result<isize> {
        get(ep, Memory::one(buf, len), Target { peer, offset, key }, Flags::Default, context)
    }

    fn readv(
        ep: Fid, iov: Iov, _desc: Ptr, count: usize, peer: u64, offset: u64, key: u64, context: Ptr,
    ) -> Result<isize> {
        get(ep, Memory::many(iov, count)?, Target { peer, offset, key }, Flags::Default, context)
    }

    fn readmsg(ep: Fid, msg: *const fi_msg_rma, flags: u64) -> Result<isize> {
        let msg = input(msg)?;
        let (memory, from) = both_sides(msg)?;
        get(ep, memory, from, Flags::Given(flags), msg.context)
    }

    fn write(
        ep: Fid, buf: Ptr, len: usize, _desc: Ptr, peer: u64, offset: u64, key: u64, context: Ptr,
    ) -> Result<isize> {
        put(ep, Memory::one(buf, len), Target { peer, offset, key }, None, Flags::Default, context)
    }

    fn writev(
        ep: Fid, iov: Iov, _desc: Ptr, count: usize, peer: u64, offset: u64, key: u64, context: Ptr,
    ) -> Result<isize> {
        let to = Target { peer, offset, key };
        put(ep, Memory::many(iov, count)?, to, None, Flags::Default, context)
    }

    fn writemsg(ep: Fid, msg: *const fi_msg_rma, flags: u64) -> Result<isize> {
        let msg = input(msg)?;
        let (memory, to) = both_sides(msg)?;
        put(ep, memory, to, flagged(msg.data, flags), Flags::Given(flags), msg.context)
    }

    fn inject(ep: Fid, buf: Ptr, len: usize, peer: u64, offset: u64, key: u64) -> Result<isize> {
        let to = Target { peer, offset, key };
        put(ep, Memory::one(buf, len), to, None, Flags::Inject, NO_CONTEXT)
    }

    fn writedata(
        ep: Fid, buf: Ptr, len: usize, _desc: Ptr, data: u64,
        peer: u64, offset: u64, key: u64, context: Ptr,
    ) -> Result<isize> {
        let to = Target { peer, offset, key };
        put(ep, Memory::one(buf, len), to, Some(data), Flags::Default, context)
    }

    fn injectdata(
        ep: Fid, buf: Ptr, len: usize, data: u64, peer: u64, offset: u64, key: u64,
    ) -> Result<isize> {
        let to = Target { peer, offset, key };
        put(ep, Memory::one(buf, len), to, Some(data), Flags::Inject, NO_CONTEXT)
    }
}
