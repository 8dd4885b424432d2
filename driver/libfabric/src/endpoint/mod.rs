//! `fi_endpoint`: making, binding, naming and closing one.

pub(crate) mod atomics;
pub(crate) mod channel;
mod messages;
mod posting;
mod rma;

use std::any::Any;
use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use uenic::Device;
use uenic_libfabric_sys::*;

use self::channel::{Channel, ROLES, Shape};
use crate::address_vector::AddressVector;
use crate::auth_key;
use crate::boundary::{absent, copy_out, entries, input, output};
use crate::completion_queue::CompletionQueue;
use crate::counter::Counter;
use crate::domain::Domain;
use crate::error::{Errno, Result};
use crate::event_queue::EventQueue;
use crate::format::Format;
use crate::info::offer::{Hints, Offer, RX_FLAGS, TX_FLAGS};
use crate::naming::{Name, free_services};
use crate::object::{Class, Common, body, publish};
use crate::progress::State;
use crate::waiting::Deadline;

/// How long closing waits for injected sends. The application takes those for done.
const LINGER: Duration = Duration::from_secs(2);

/// An endpoint, or an alias of one.
pub(crate) struct Endpoint {
    parts: Arc<Parts>,
    /// The flags of the calls that take none.
    transmit_flags: AtomicU64,
    receive_flags: AtomicU64,
    context: usize,
    is_alias: bool,
}

struct Parts {
    device: Arc<Device>,
    domain: Domain,
    key: usize,
    shape: Shape,
    /// Keeps what it is bound to from being closed.
    bound: Mutex<Vec<Arc<dyn Any + Send + Sync>>>,
}

impl Parts {
    fn with_channel<T>(&self, act: impl FnOnce(&mut Channel) -> T) -> T {
        act(&mut self.domain.engine.lock().channels[self.key])
    }

    /// For what must be settled before `fi_enable`.
    fn configure(&self, act: impl FnOnce(&mut Channel) -> Result<()>) -> Result<()> {
        self.with_channel(|it| if it.is_enabled { Err(Errno::BAD_STATE) } else { act(it) })
    }

    fn bind_queue(&self, queue: &CompletionQueue, flags: u64) -> Result<()> {
        self.domain.expect_same(&queue.0.domain)?;
        let sides = flags & (FI_SEND | FI_RECV);
        if sides == 0 || flags & !(sides | FI_SELECTIVE_COMPLETION) != 0 {
            return Err(Errno::BAD_FLAGS);
        }
        self.configure(|Channel { bindings, .. }| {
            let slots = [&mut bindings.transmit_queue, &mut bindings.receive_queue];
            fill([FI_SEND, FI_RECV].into_iter().zip(slots), sides, queue.0.key)?;
            bindings.selective |= if flags & FI_SELECTIVE_COMPLETION != 0 { sides } else { 0 };
            Ok(())
        })
    }

    fn bind_counter(&self, counter: &Counter, flags: u64) -> Result<()> {
        self.domain.expect_same(&counter.0.domain)?;
        if ROLES.iter().fold(flags, |rest, role| rest & !role) != 0 {
            return Err(Errno::BAD_FLAGS);
        }
        self.configure(|channel| {
            fill(ROLES.into_iter().zip(&mut channel.bindings.counts), flags, counter.0.key)
        })
    }

    fn bind_vector(&self, vector: &AddressVector) -> Result<()> {
        self.domain.expect_same(&vector.0.domain)?;
        self.configure(|it| fill([(1, &mut it.bindings.vector)].into_iter(), 1, vector.0.key))
    }

    fn enable(&self) -> Result<()> {
        let caps = self.shape.caps;
        self.with_channel(|channel| {
            let bindings = &channel.bindings;
            let lacks = |roles, queue: Option<usize>| caps & roles != 0 && queue.is_none();
            let lacks_queue = lacks(FI_SEND | FI_READ | FI_WRITE, bindings.transmit_queue)
                || lacks(FI_RECV, bindings.receive_queue);
            if lacks_queue && bindings.counts.iter().all(Option::is_none) {
                return Err(Errno(FI_ENOCQ));
            }
            bindings.vector.ok_or(Errno(FI_ENOAV))?;
            if !channel.is_enabled {
                self.domain.engine.watch(channel)?;
                channel.is_enabled = true;
            }
            Ok(())
        })
    }
}

/// Puts `key` in the slots that `flags` choose, unless one of them is taken.
fn fill<'a>(
    slots: impl Iterator<Item = (u64, &'a mut Option<usize>)>,
    flags: u64,
    key: usize,
) -> Result<()> {
    let chosen: Vec<_> = slots.filter(|(flag, _)| flags & flag != 0).collect();
    if chosen.iter().any(|(_, slot)| slot.is_some()) {
        return Err(Errno::INVALID.because("the endpoint is bound to another such object already"));
    }
    chosen.into_iter().for_each(|(_, slot)| *slot = Some(key));
    Ok(())
}

impl Drop for Parts {
    fn drop(&mut self) {
        let (engine, key) = (&self.domain.engine, self.key);
        let is_quiet = |state: &mut State| (!state.channels[key].has_silent_sends()).then_some(());
        // If it cannot wait, it closes all the same.
        let _ = engine.wait(Deadline::after(LINGER), |it| &mut it.channels[key].closers, is_quiet);
        let channel = engine.lock().channels.remove(key);
        drop(channel);
    }
}

impl Endpoint {
    /// The default flags of the one side that `flags` name, and those that it may have.
    fn side(&self, flags: u64) -> Result<(&AtomicU64, u64)> {
        match flags & (FI_SEND | FI_RECV) {
            FI_SEND => Ok((&self.transmit_flags, TX_FLAGS)),
            FI_RECV => Ok((&self.receive_flags, RX_FLAGS)),
            _ => Err(Errno::INVALID.because("name one of FI_TRANSMIT and FI_RECV")),
        }
    }

    fn set_default_flags(&self, flags: u64) -> Result<()> {
        let ((side, allowed), flags) = (self.side(flags)?, flags & !(FI_SEND | FI_RECV));
        if flags & !allowed != 0 {
            return Err(Errno::BAD_FLAGS);
        }
        side.store(flags, Relaxed);
        Ok(())
    }

    fn alias(&self, flags: u64) -> Result<Self> {
        let alias = Self {
            parts: Arc::clone(&self.parts),
            transmit_flags: self.transmit_flags.load(Relaxed).into(),
            receive_flags: self.receive_flags.load(Relaxed).into(),
            context: self.context,
            is_alias: true,
        };
        alias.set_default_flags(flags).map(|()| alias)
    }
}

impl Common for Endpoint {
    fn is_busy(&self) -> bool {
        !self.is_alias && Arc::strong_count(&self.parts) > 1
    }

    unsafe fn bind(&self, other: Fid, flags: u64) -> Result<()> {
        let parts = &self.parts;
        // SAFETY: the caller's promise.
        let bound: Arc<dyn Any + Send + Sync> = unsafe {
            if let Ok(queue) = body::<CompletionQueue>(other) {
                parts.bind_queue(queue, flags).map(|()| queue.0.clone())?
            } else if let Ok(counter) = body::<Counter>(other) {
                parts.bind_counter(counter, flags).map(|()| counter.0.clone())?
            } else if let Ok(vector) = body::<AddressVector>(other) {
                parts.bind_vector(vector).map(|()| vector.0.clone())?
            } else {
                body::<EventQueue>(other)?.0.clone()
            }
        };
        parts.bound.lock().push(bound);
        Ok(())
    }

    unsafe fn control(&self, command: c_int, argument: Ptr) -> Result<()> {
        let flags = argument.cast::<u64>();
        // SAFETY: the caller's promise.
        unsafe {
            match command {
                FI_ENABLE => self.parts.enable(),
                FI_GETOPSFLAG => output(flags, self.side(*input(flags)?)?.0.load(Relaxed)),
                FI_SETOPSFLAG => self.set_default_flags(*input(flags)?),
                FI_ALIAS => {
                    let alias = input(argument.cast::<fi_alias>())?;
                    publish(self.alias(alias.flags)?, self.context as Ptr, alias.fid).map(drop)
                }
                _ => Err(Errno::NOT_OFFERED),
            }
        }
    }
}

static OPERATIONS: fi_ops_ep = fi_ops_ep {
    size: size_of::<fi_ops_ep>(),
    cancel,
    getopt,
    setopt,
    tx_ctx: absent,
    rx_ctx: absent,
    rx_size_left: absent,
    tx_size_left: absent,
};

static NAMING: fi_ops_cm = fi_ops_cm {
    size: size_of::<fi_ops_cm>(),
    setname,
    getname,
    getpeer: absent,
    connect: absent,
    listen: absent,
    accept: absent,
    reject: absent,
    shutdown: absent,
    join: absent,
};

static COLLECTIVES: fi_ops_collective = fi_ops_collective {
    size: size_of::<fi_ops_collective>(),
    barrier: absent,
    broadcast: absent,
    alltoall: absent,
    allreduce: absent,
    allgather: absent,
    reduce_scatter: absent,
    reduce: absent,
    scatter: absent,
    gather: absent,
    msg: absent,
    barrier2: absent,
};

impl Class for Endpoint {
    const CLASS: usize = FI_CLASS_EP;
    type Head = fid_ep;

    fn head(&self, fid: fid) -> fid_ep {
        fid_ep {
            fid,
            ops: &OPERATIONS,
            cm: &NAMING,
            msg: &messages::UNTAGGED,
            rma: &rma::OPERATIONS,
            tagged: &messages::TAGGED,
            atomic: &atomics::OPERATIONS,
            collective: &COLLECTIVES,
        }
    }
}

/// For an application that could not write any other address down.
fn as_any_service(device: &Device, shape: Shape) -> Result<Channel> {
    let port = device.port()?;
    let attempt = |service| {
        let address = Some(Name::Parts { ip: port.ip, service }.address(port.udp_port));
        Channel::new(device, Shape { address, ..shape })
    };
    let is_taken = |result: &Result<Channel>| matches!(result, Err(Errno(libc::EADDRINUSE)));
    let first_free = free_services(port.udp_port).map(attempt).find(|result| !is_taken(result));
    first_free.unwrap_or(Err(Errno(libc::ENOSPC)))
}

fn expect_min_multi_recv(level: c_int, name: c_int) -> Result<()> {
    let is_it = (level, name) == (FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV);
    is_it.then_some(()).ok_or(Errno(libc::ENOPROTOOPT))
}

entries!(
    pub(crate) fn open(
        domain: Fid,
        info: *const fi_info,
        out: *mut Fid,
        context: Ptr,
    ) -> Result<c_int> {
        let (domain, hints) = (body::<Domain>(domain)?.clone(), Hints::copy(input(info)?));
        let offer = Offer::new(*domain.fabric.api_version, &hints, true, false)
            .map_err(|_| Errno::INVALID.because("the endpoint's attributes cannot be met"))?;
        let [source, _] = Format::read_both(&hints.info)?;
        auth_key::expect_job(&domain.device(), auth_key::job_of(&hints)?)?;
        let device = domain.device_for(source)?;
        let shape = Shape {
            caps: offer.caps,
            send_depth: offer.tx.size,
            receive_depth: offer.rx.size,
            address: source.map(|name| domain.address_of(name)).filter(|source| source.key != 0),
        };
        let channel = match shape.address {
            None if domain.format != Format::Native => as_any_service(&device, shape)?,
            _ => Channel::new(&device, shape)?,
        };
        let key = domain.engine.lock().channels.insert(channel);
        let endpoint = Endpoint {
            parts: Arc::new(Parts { device, domain, key, shape, bound: Mutex::default() }),
            transmit_flags: offer.tx.op_flags.into(),
            receive_flags: offer.rx.op_flags.into(),
            context: context as usize,
            is_alias: false,
        };
        publish(endpoint, context, out)
    }

    fn getname(endpoint: Fid, to: Ptr, len: *mut usize) -> Result<c_int> {
        let parts = &body::<Endpoint>(endpoint)?.parts;
        let name = parts.domain.format.encode(parts.with_channel(|it| it.endpoint.address()));
        if copy_out(&name, to, len)? { Ok(0) } else { Err(Errno::TOO_SMALL) }
    }

    fn setname(endpoint: Fid, name: Ptr, len: usize) -> Result<c_int> {
        let parts = &body::<Endpoint>(endpoint)?.parts;
        let address =
            parts.domain.format.read(name, len)?.map(|name| parts.domain.address_of(name));
        parts.configure(|channel| {
            if address.ok_or(Errno::INVALID)? != channel.endpoint.address() {
                let mut moved = Channel::new(&parts.device, Shape { address, ..parts.shape })?;
                (moved.bindings, moved.min_multi_recv) = (channel.bindings, channel.min_multi_recv);
                *channel = moved;
            }
            Ok(())
        })?;
        Ok(0)
    }

    /// An operation that cannot be cancelled any more completes as usual, which is no error.
    fn cancel(endpoint: Fid, context: Ptr) -> Result<isize> {
        body::<Endpoint>(endpoint)?.parts.with_channel(|channel| channel.cancel(context as usize));
        Ok(0)
    }

    fn getopt(endpoint: Fid, level: c_int, name: c_int, to: Ptr, len: *mut usize) -> Result<c_int> {
        expect_min_multi_recv(level, name)?;
        let bytes = body::<Endpoint>(endpoint)?.parts.with_channel(|it| it.min_multi_recv);
        if copy_out(&bytes.to_ne_bytes(), to, len)? { Ok(0) } else { Err(Errno::TOO_SMALL) }
    }

    fn setopt(endpoint: Fid, level: c_int, name: c_int, value: Ptr, len: usize) -> Result<c_int> {
        expect_min_multi_recv(level, name)?;
        if len != size_of::<usize>() {
            return Err(Errno::INVALID);
        }
        let bytes = *input(value.cast())?;
        body::<Endpoint>(endpoint)?.parts.with_channel(|channel| channel.min_multi_recv = bytes);
        Ok(0)
    }
);
