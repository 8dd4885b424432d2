//! `fi_atomic`. A plain atomic takes a vector; one that fetches takes one element.

use std::ffi::c_int;

use uenic::{AtomicOp, ElementType, Operands, Request};
use uenic_libfabric_sys::*;

use super::posting::{Call, Flags, NO_CONTEXT, Target};
use crate::boundary::{array, entries, input, output};
use crate::error::{Errno, Result};
use crate::info::offer::IOV_LIMIT;
use crate::memory_region::remote_key;

/// Fits one packet at every payload MTU.
const MAX_VECTOR_BYTES: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
enum Family {
    Plain,
    Fetch,
    Compare,
}

/// An operation on a type, which the device has.
struct Atomic {
    op: AtomicOp,
    element: ElementType,
    max_count: usize,
}

impl Atomic {
    fn new(family: Family, datatype: u32, op: u32) -> Result<Self> {
        use {AtomicOp::*, ElementType::*};
        const NONE: Errno = Errno(libc::EOPNOTSUPP);
        let element = match datatype {
            FI_INT8 => I8,
            FI_UINT8 => U8,
            FI_INT16 => I16,
            FI_UINT16 => U16,
            FI_INT32 => I32,
            FI_UINT32 => U32,
            FI_INT64 => I64,
            FI_UINT64 => U64,
            FI_FLOAT => F32,
            FI_DOUBLE => F64,
            _ => return Err(NONE),
        };
        let is_integer = !matches!(element, F32 | F64);
        let op = match (family, op) {
            (Family::Compare, FI_CSWAP) => SwapIfEqual,
            (Family::Compare, FI_CSWAP_NE) => SwapIfNotEqual,
            (Family::Compare, FI_CSWAP_LE) => SwapIfLessOrEqual,
            (Family::Compare, FI_CSWAP_LT) => SwapIfLess,
            (Family::Compare, FI_CSWAP_GE) => SwapIfGreaterOrEqual,
            (Family::Compare, FI_CSWAP_GT) => SwapIfGreater,
            (Family::Compare, FI_MSWAP) if is_integer => MaskedSwap,
            (Family::Compare, _) => return Err(NONE),
            (Family::Fetch, FI_ATOMIC_READ) => Read,
            (_, FI_ATOMIC_WRITE) => Write,
            (_, FI_MIN) => Min,
            (_, FI_MAX) => Max,
            (_, FI_SUM) => Sum,
            (_, FI_PROD) => Product,
            (_, FI_LOR) => LogicalOr,
            (_, FI_LAND) => LogicalAnd,
            (_, FI_LXOR) => LogicalXor,
            (_, FI_BOR) if is_integer => BitOr,
            (_, FI_BAND) if is_integer => BitAnd,
            (_, FI_BXOR) if is_integer => BitXor,
            _ => return Err(NONE),
        };
        let max_count = if family == Family::Plain { MAX_VECTOR_BYTES / element.size() } else { 1 };
        Ok(Self { op, element, max_count })
    }

    /// How many elements the pieces hold: at least one, and no more than the device takes.
    fn count(&self, pieces: &[fi_ioc]) -> Result<usize> {
        match pieces.iter().fold(0usize, |total, piece| total.saturating_add(piece.count)) {
            0 => Err(Errno::INVALID),
            _ if pieces.len() > IOV_LIMIT => Err(Errno::INVALID),
            count if count > self.max_count => Err(Errno::TOO_LONG),
            count => Ok(count),
        }
    }

    /// # Safety
    /// The pieces can be read.
    unsafe fn gather(&self, pieces: &[fi_ioc]) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(self.count(pieces)? * self.element.size());
        for piece in pieces {
            // SAFETY: the caller's promise.
            bytes.extend(unsafe {
                array(piece.addr.cast::<u8>(), piece.count * self.element.size())?
            });
        }
        Ok(bytes)
    }
}

/// Where the application wants an atomic's old value.
pub(super) struct Fetch {
    address: usize,
    len: usize,
}

impl Fetch {
    pub(super) fn deliver(&self, bits: u64) {
        let bytes = bits.to_ne_bytes();
        let start = if cfg!(target_endian = "big") { bytes.len() - self.len } else { 0 };
        // SAFETY: `apply` was promised this memory until the operation completes, which is now.
        unsafe { (self.address as *mut u8).copy_from(bytes[start..].as_ptr(), self.len) };
    }
}

/// The application's side of an atomic.
struct Local<'a> {
    operands: &'a [fi_ioc],
    compare: Option<&'a [fi_ioc]>,
    result: Option<&'a [fi_ioc]>,
}

impl<'a> Local<'a> {
    fn plain(operands: &'a [fi_ioc]) -> Self {
        Self { operands, compare: None, result: None }
    }

    fn fetch(operands: &'a [fi_ioc], result: &'a [fi_ioc]) -> Self {
        Self { operands, compare: None, result: Some(result) }
    }

    fn compare(operands: &'a [fi_ioc], compare: &'a [fi_ioc], result: &'a [fi_ioc]) -> Self {
        Self { operands, compare: Some(compare), result: Some(result) }
    }
}

/// # Safety
/// As `fi_atomic(3)` has it.
unsafe fn apply(
    ep: Fid,
    local: Local,
    to: Target,
    (datatype, op): (u32, u32),
    flags: Flags,
    context: Ptr,
) -> Result<isize> {
    let family = match local {
        Local { compare: Some(_), .. } => Family::Compare,
        Local { result: Some(_), .. } => Family::Fetch,
        _ => Family::Plain,
    };
    let atomic = Atomic::new(family, datatype, op)?;
    let (op, element) = (atomic.op, atomic.element);
    // SAFETY: the caller's promise.
    let (call, operands, compare) = unsafe {
        let is_read = matches!(op, AtomicOp::Read);
        (
            Call::new(ep, FI_SEND, flags, context)?,
            if is_read { vec![0; element.size()] } else { atomic.gather(local.operands)? },
            local.compare.map(|pieces| atomic.gather(pieces)).transpose()?,
        )
    };
    if call.flags & FI_REMOTE_CQ_DATA != 0 {
        return Err(Errno::BAD_FLAGS);
    }
    let fetch = local.result.map(|pieces| -> Result<Fetch> {
        atomic.count(pieces)?;
        let piece = pieces.iter().find(|piece| piece.count > 0 && !piece.addr.is_null());
        Ok(Fetch { address: piece.ok_or(Errno::INVALID)?.addr as usize, len: element.size() })
    });
    let fetch = fetch.transpose()?;
    let mut posting = call.begin()?;
    let (peer, key) = (posting.handle(to.peer)?, remote_key(to.key));
    let operands = Operands::from_bytes(element, &operands);
    let request = match &compare {
        Some(compare) => {
            let compare = Operands::from_bytes(element, compare);
            Request::compare_atomic(&peer, op, compare, operands, key, to.offset)
        }
        None if fetch.is_some() => Request::fetch_atomic(&peer, op, operands, key, to.offset),
        None => Request::atomic(&peer, op, operands, key, to.offset),
    };
    let role = if fetch.is_some() { FI_READ } else { FI_WRITE };
    posting.transmit(request, FI_ATOMIC | role, &peer, fetch)
}

/// # Safety
/// As `fi_atomic(3)` has it.
unsafe fn apply_message(
    ep: Fid,
    msg: *const fi_msg_atomic,
    compare: Option<&[fi_ioc]>,
    result: Option<&[fi_ioc]>,
    flags: u64,
) -> Result<isize> {
    // SAFETY: the caller's promise.
    unsafe {
        let msg = input(msg)?;
        let [remote] = array(msg.rma_iov, msg.rma_iov_count)? else { return Err(Errno::INVALID) };
        let count = if msg.op == FI_ATOMIC_READ { 0 } else { msg.iov_count };
        let local = Local { operands: array(msg.msg_iov, count)?, compare, result };
        let to = Target { peer: msg.addr, offset: remote.addr, key: remote.key };
        apply(ep, local, to, (msg.datatype, msg.op), Flags::Given(flags), msg.context)
    }
}

pub(super) static OPERATIONS: fi_ops_atomic = fi_ops_atomic {
    size: size_of::<fi_ops_atomic>(),
    write,
    writev,
    writemsg,
    inject,
    readwrite,
    readwritev,
    readwritemsg,
    compwrite,
    compwritev,
    compwritemsg,
    writevalid,
    readwritevalid,
    compwritevalid,
};

type Ioc = *const fi_ioc;
type Message = *const fi_msg_atomic;

entries! {
    fn write(
        ep: Fid, addr: Ptr, count: usize, _desc: Ptr,
        peer: u64, offset: u64, key: u64, datatype: u32, op: u32, context: Ptr,
    ) -> Result<isize> {
        let piece = fi_ioc { addr, count };
        Ok(writev(ep, &piece, _desc, 1, peer, offset, key, datatype, op, context))
    }

    fn writev(
        ep: Fid, iov: Ioc, _desc: Ptr, count: usize,
        peer: u64, offset: u64, key: u64, datatype: u32, op: u32, context: Ptr,
    ) -> Result<isize> {
        let local = Local::plain(array(iov, count)?);
        apply(ep, local, Target { peer, offset, key }, (datatype, op), Flags::Default, context)
    }

    fn writemsg(ep: Fid, msg: Message, flags: u64) -> Result<isize> {
        apply_message(ep, msg, None, None, flags)
    }

    fn inject(
        ep: Fid, addr: Ptr, count: usize, peer: u64, offset: u64, key: u64, datatype: u32, op: u32,
    ) -> Result<isize> {
        let (pieces, to) = ([fi_ioc { addr, count }], Target { peer, offset, key });
        apply(ep, Local::plain(&pieces), to, (datatype, op), Flags::Inject, NO_CONTEXT)
    }

    fn readwrite(
        ep: Fid, buf: Ptr, count: usize, _desc: Ptr, result: Ptr, _result_desc: Ptr,
        peer: u64, offset: u64, key: u64, datatype: u32, op: u32, context: Ptr,
    ) -> Result<isize> {
        let [operands, result] = [buf, result].map(|addr| [fi_ioc { addr, count }]);
        let local = Local::fetch(&operands, &result);
        apply(ep, local, Target { peer, offset, key }, (datatype, op), Flags::Default, context)
    }

    fn readwritev(
        ep: Fid, iov: Ioc, _desc: Ptr, count: usize, result: Ioc, _result_desc: Ptr, results: usize,
        peer: u64, offset: u64, key: u64, datatype: u32, op: u32, context: Ptr,
    ) -> Result<isize> {
        let count = if op == FI_ATOMIC_READ { 0 } else { count };
        let local = Local::fetch(array(iov, count)?, array(result, results)?);
        apply(ep, local, Target { peer, offset, key }, (datatype, op), Flags::Default, context)
    }

    fn readwritemsg(
        ep: Fid, msg: Message, result: Ioc, _result_desc: Ptr, results: usize, flags: u64,
    ) -> Result<isize> {
        apply_message(ep, msg, None, Some(array(result, results)?), flags)
    }

    fn compwrite(
        ep: Fid, buf: Ptr, count: usize, _desc: Ptr,
        compare: Ptr, _compare_desc: Ptr, result: Ptr, _result_desc: Ptr,
        peer: u64, offset: u64, key: u64, datatype: u32, op: u32, context: Ptr,
    ) -> Result<isize> {
        let pieces = [buf, compare, result].map(|addr| [fi_ioc { addr, count }]);
        let local = Local::compare(&pieces[0], &pieces[1], &pieces[2]);
        apply(ep, local, Target { peer, offset, key }, (datatype, op), Flags::Default, context)
    }

    fn compwritev(
        ep: Fid, iov: Ioc, _desc: Ptr, count: usize,
        compare: Ioc, _compare_desc: Ptr, compares: usize,
        result: Ioc, _result_desc: Ptr, results: usize,
        peer: u64, offset: u64, key: u64, datatype: u32, op: u32, context: Ptr,
    ) -> Result<isize> {
        let (compare, result) = (array(compare, compares)?, array(result, results)?);
        let local = Local::compare(array(iov, count)?, compare, result);
        apply(ep, local, Target { peer, offset, key }, (datatype, op), Flags::Default, context)
    }

    fn compwritemsg(
        ep: Fid, msg: Message, compare: Ioc, _compare_desc: Ptr, compares: usize,
        result: Ioc, _result_desc: Ptr, results: usize, flags: u64,
    ) -> Result<isize> {
        let (compare, result) = (array(compare, compares)?, array(result, results)?);
        apply_message(ep, msg, Some(compare), Some(result), flags)
    }

    fn writevalid(_ep: Fid, datatype: u32, op: u32, count: *mut usize) -> Result<c_int> {
        output(count, Atomic::new(Family::Plain, datatype, op)?.max_count).map(|()| 0)
    }

    fn readwritevalid(_ep: Fid, datatype: u32, op: u32, count: *mut usize) -> Result<c_int> {
        output(count, Atomic::new(Family::Fetch, datatype, op)?.max_count).map(|()| 0)
    }

    fn compwritevalid(_ep: Fid, datatype: u32, op: u32, count: *mut usize) -> Result<c_int> {
        output(count, Atomic::new(Family::Compare, datatype, op)?.max_count).map(|()| 0)
    }

    pub(crate) fn query(
        _domain: Fid, datatype: u32, op: u32, attr: *mut fi_atomic_attr, flags: u64,
    ) -> Result<c_int> {
        let family = match flags {
            0 => Family::Plain,
            FI_FETCH_ATOMIC => Family::Fetch,
            FI_COMPARE_ATOMIC => Family::Compare,
            FI_TAGGED => return Err(Errno(libc::EOPNOTSUPP)),
            _ => return Err(Errno::BAD_FLAGS),
        };
        let Atomic { element, max_count, .. } = Atomic::new(family, datatype, op)?;
        output(attr, fi_atomic_attr { count: max_count, size: element.size() }).map(|()| 0)
    }
}
