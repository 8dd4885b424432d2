//! `fi_msg` and `fi_tagged`.

use uenic::{Request, Selector};
use uenic_libfabric_sys::*;

use super::posting::{Call, Flags, Iov, Memory, NO_CONTEXT, Posting, flagged};
use crate::boundary::{entries, input};
use crate::completion_queue::Entry;
use crate::error::{Errno, Fault, Result};
use crate::progress::{Engine, State};

/// Whom a message is for, and what its header says.
struct Header {
    to: u64,
    tag: Option<u64>,
    data: Option<u64>,
}

/// Which messages a receive takes.
struct Wanted {
    from: u64,
    /// With the bits to ignore.
    tag: Option<(u64, u64)>,
}

fn kind(is_tagged: bool) -> u64 {
    if is_tagged { FI_TAGGED } else { FI_MSG }
}

/// # Safety
/// As `fi_msg(3)` has it.
#[inline]
unsafe fn transmit(
    ep: Fid,
    memory: Memory,
    header: Header,
    flags: Flags,
    context: Ptr,
) -> Result<isize> {
    let mut scratch = Vec::new();
    // SAFETY: the caller's promise.
    let call = unsafe { Call::new(ep, FI_SEND, flags, context)? };
    // SAFETY: the same.
    let payload = unsafe { memory.source(&call, &mut scratch)? };
    let mut posting = call.begin()?;
    let peer = posting.handle(header.to)?;
    let mut request = Request::send(&peer, payload);
    if let Some(tag) = header.tag {
        request = request.tag(tag);
    }
    if let Some(data) = header.data {
        // What is beyond `cq_data_size` is not sent.
        request = request.data((data as u32).into());
    }
    posting.transmit(request, FI_SEND | kind(header.tag.is_some()), &peer, None)
}

impl Wanted {
    #[inline]
    fn selector(&self, call: &Call, posting: &mut Posting) -> Result<Selector> {
        let any =
            self.tag.map_or(Selector::untagged(), |(tag, bits)| Selector::tag(tag).ignoring(bits));
        if self.from == FI_ADDR_UNSPEC || call.caps() & FI_DIRECTED_RECV == 0 {
            return Ok(any);
        }
        Ok(any.sent_by(posting.state.bindable.vectors[posting.vector].address(self.from)?))
    }
}

/// # Safety
/// As `fi_msg(3)` has it.
#[inline]
unsafe fn receive(
    ep: Fid,
    memory: Memory,
    wanted: Wanted,
    flags: Flags,
    context: Ptr,
) -> Result<isize> {
    // SAFETY: the caller's promise.
    let call = unsafe { Call::new(ep, FI_RECV, flags, context)? };
    let flags = FI_RECV | kind(wanted.tag.is_some());
    let probe =
        if wanted.tag.is_some() { call.flags & (FI_PEEK | FI_CLAIM | FI_DISCARD) } else { 0 };
    if probe & FI_PEEK != 0 {
        return peek(&call, &wanted);
    }
    if probe & FI_DISCARD != 0 {
        return discard_claimed(&call);
    }
    // SAFETY: the caller's promise.
    let (buffer, start) = (unsafe { memory.sink(call.device())? }, memory.pieces()[0].iov_base);
    let mut posting = call.begin()?;
    if probe == FI_CLAIM {
        // By its context alone: Open MPI gives no true address with it.
        let claims = &posting.state.channels[posting.key].claims;
        let claimed = *claims.get(&call.context).ok_or_else(unclaimed)?;
        posting.receive(Request::receive_claimed(buffer, claimed), flags, start)?;
        posting.state.channels[posting.key].claims.remove(&call.context);
        return Ok(0);
    }
    let selector = wanted.selector(&call, &mut posting)?;
    if call.flags & FI_MULTI_RECV == 0 || wanted.tag.is_some() {
        return posting.receive(Request::receive_matching(buffer, selector), flags, start);
    }
    if memory.pieces().len() > 1 {
        return Err(Errno::INVALID.because("a multi-receive buffer has one piece"));
    }
    let min_free = posting.state.channels[posting.key].min_multi_recv;
    posting.receive(Request::receive_many(buffer, selector, min_free), flags | FI_MULTI_RECV, start)
}

fn unclaimed() -> Errno {
    Errno::INVALID.because("no FI_PEEK | FI_CLAIM has reserved a message under this context")
}

/// `FI_PEEK`, alone or with `FI_CLAIM` or `FI_DISCARD`.
fn peek(call: &Call, wanted: &Wanted) -> Result<isize> {
    let mut posting = call.begin()?;
    Engine::poll(&mut posting.state);
    let selector = wanted.selector(call, &mut posting)?;
    let State { channels, bindable, .. } = &mut *posting.state;
    let channel = &mut channels[posting.key];
    if channel.is_held_up(bindable) {
        return Err(Errno::AGAIN);
    }
    let found = match call.flags & (FI_CLAIM | FI_DISCARD) {
        0 => channel.endpoint.peek(selector),
        FI_CLAIM => channel.endpoint.claim(selector).map(|claimed| {
            channel.claims.insert(call.context, claimed);
            claimed.envelope
        }),
        _ => match channel.endpoint.claim(selector) {
            Some(claimed) => channel.endpoint.discard(claimed).map(|()| Some(claimed.envelope))?,
            None => None,
        },
    };
    let entry = Entry::new(call.context, FI_RECV | FI_TAGGED);
    match found {
        Some(envelope) => channel.bindings.report_envelope(bindable, entry, &envelope),
        None => {
            let (tag, fault) = (wanted.tag.unwrap_or_default().0, Some(Fault::NO_MESSAGE));
            channel.bindings.report(bindable, Entry { tag, fault, ..entry });
        }
    }
    Ok(0)
}

/// `FI_CLAIM | FI_DISCARD`.
fn discard_claimed(call: &Call) -> Result<isize> {
    if call.flags & FI_CLAIM == 0 {
        return Err(Errno::BAD_FLAGS);
    }
    let mut posting = call.begin()?;
    let State { channels, bindable, .. } = &mut *posting.state;
    let channel = &mut channels[posting.key];
    let claimed = *channel.claims.get(&call.context).ok_or_else(unclaimed)?;
    channel.endpoint.discard(claimed)?;
    channel.claims.remove(&call.context);
    let entry = Entry::new(call.context, FI_RECV | FI_TAGGED);
    channel.bindings.report_envelope(bindable, entry, &claimed.envelope);
    Ok(0)
}

pub(super) static UNTAGGED: fi_ops_msg = fi_ops_msg {
    size: size_of::<fi_ops_msg>(),
    recv,
    recvv,
    recvmsg,
    send,
    sendv,
    sendmsg,
    inject,
    senddata,
    injectdata,
};

pub(super) static TAGGED: fi_ops_tagged = fi_ops_tagged {
    size: size_of::<fi_ops_tagged>(),
    recv: trecv,
    recvv: trecvv,
    recvmsg: trecvmsg,
    send: tsend,
    sendv: tsendv,
    sendmsg: tsendmsg,
    inject: tinject,
    senddata: tsenddata,
    injectdata: tinjectdata,
};

entries! {
    fn recv(ep: Fid, buf: Ptr, len: usize, _desc: Ptr, from: u64, context: Ptr) -> Result<isize> {
        receive(ep, Memory::one(buf, len), Wanted { from, tag: None }, Flags::Default, context)
    }

    fn recvv(ep: Fid, iov: Iov, _desc: Ptr, count: usize, from: u64, context: Ptr) -> Result<isize> {
        receive(ep, Memory::many(iov, count)?, Wanted { from, tag: None }, Flags::Default, context)
    }

    fn recvmsg(ep: Fid, msg: *const fi_msg, flags: u64) -> Result<isize> {
        let &fi_msg { msg_iov, iov_count, addr, context, .. } = input(msg)?;
        let wanted = Wanted { from: addr, tag: None };
        receive(ep, Memory::many(msg_iov, iov_count)?, wanted, Flags::Given(flags), context)
    }

    fn send(ep: Fid, buf: Ptr, len: usize, _desc: Ptr, to: u64, context: Ptr) -> Result<isize> {
        let header = Header { to, tag: None, data: None };
        transmit(ep, Memory::one(buf, len), header, Flags::Default, context)
    }

    fn sendv(ep: Fid, iov: Iov, _desc: Ptr, count: usize, to: u64, context: Ptr) -> Result<isize> {
        let header = Header { to, tag: None, data: None };
        transmit(ep, Memory::many(iov, count)?, header, Flags::Default, context)
    }

    fn sendmsg(ep: Fid, msg: *const fi_msg, flags: u64) -> Result<isize> {
        let &fi_msg { msg_iov, iov_count, addr, context, data, .. } = input(msg)?;
        let header = Header { to: addr, tag: None, data: flagged(data, flags) };
        transmit(ep, Memory::many(msg_iov, iov_count)?, header, Flags::Given(flags), context)
    }

    fn inject(ep: Fid, buf: Ptr, len: usize, to: u64) -> Result<isize> {
        let header = Header { to, tag: None, data: None };
        transmit(ep, Memory::one(buf, len), header, Flags::Inject, NO_CONTEXT)
    }

    fn senddata(
        ep: Fid, buf: Ptr, len: usize, _desc: Ptr, data: u64, to: u64, context: Ptr,
    ) -> Result<isize> {
        let header = Header { to, tag: None, data: Some(data) };
        transmit(ep, Memory::one(buf, len), header, Flags::Default, context)
    }

    fn injectdata(ep: Fid, buf: Ptr, len: usize, data: u64, to: u64) -> Result<isize> {
        let header = Header { to, tag: None, data: Some(data) };
        transmit(ep, Memory::one(buf, len), header, Flags::Inject, NO_CONTEXT)
    }

    fn trecv(
        ep: Fid, buf: Ptr, len: usize, _desc: Ptr, from: u64, tag: u64, ignore: u64, context: Ptr,
    ) -> Result<isize> {
        let wanted = Wanted { from, tag: Some((tag, ignore)) };
        receive(ep, Memory::one(buf, len), wanted, Flags::Default, context)
    }

    fn trecvv(
        ep: Fid, iov: Iov, _desc: Ptr, count: usize, from: u64, tag: u64, ignore: u64, context: Ptr,
    ) -> Result<isize> {
        let wanted = Wanted { from, tag: Some((tag, ignore)) };
        receive(ep, Memory::many(iov, count)?, wanted, Flags::Default, context)
    }

    fn trecvmsg(ep: Fid, msg: *const fi_msg_tagged, flags: u64) -> Result<isize> {
        let &fi_msg_tagged { msg_iov, iov_count, addr, tag, ignore, context, .. } = input(msg)?;
        let wanted = Wanted { from: addr, tag: Some((tag, ignore)) };
        let count = if flags & (FI_PEEK | FI_DISCARD) == 0 { iov_count } else { 0 };
        receive(ep, Memory::many(msg_iov, count)?, wanted, Flags::Given(flags), context)
    }

    fn tsend(
        ep: Fid, buf: Ptr, len: usize, _desc: Ptr, to: u64, tag: u64, context: Ptr,
    ) -> Result<isize> {
        let header = Header { to, tag: Some(tag), data: None };
        transmit(ep, Memory::one(buf, len), header, Flags::Default, context)
    }

    fn tsendv(
        ep: Fid, iov: Iov, _desc: Ptr, count: usize, to: u64, tag: u64, context: Ptr,
    ) -> Result<isize> {
        let header = Header { to, tag: Some(tag), data: None };
        transmit(ep, Memory::many(iov, count)?, header, Flags::Default, context)
    }

    fn tsendmsg(ep: Fid, msg: *const fi_msg_tagged, flags: u64) -> Result<isize> {
        let &fi_msg_tagged { msg_iov, iov_count, addr, tag, context, data, .. } = input(msg)?;
        let header = Header { to: addr, tag: Some(tag), data: flagged(data, flags) };
        transmit(ep, Memory::many(msg_iov, iov_count)?, header, Flags::Given(flags), context)
    }

    fn tinject(ep: Fid, buf: Ptr, len: usize, to: u64, tag: u64) -> Result<isize> {
        let header = Header { to, tag: Some(tag), data: None };
        transmit(ep, Memory::one(buf, len), header, Flags::Inject, NO_CONTEXT)
    }

    fn tsenddata(
        ep: Fid, buf: Ptr, len: usize, _desc: Ptr, data: u64, to: u64, tag: u64, context: Ptr,
    ) -> Result<isize> {
        let header = Header { to, tag: Some(tag), data: Some(data) };
        transmit(ep, Memory::one(buf, len), header, Flags::Default, context)
    }

    fn tinjectdata(ep: Fid, buf: Ptr, len: usize, data: u64, to: u64, tag: u64) -> Result<isize> {
        let header = Header { to, tag: Some(tag), data: Some(data) };
        transmit(ep, Memory::one(buf, len), header, Flags::Inject, NO_CONTEXT)
    }
}
