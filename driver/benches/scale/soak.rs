//! A hub serves peers that come and go, under loss, at a steady pace by the wall clock.
//!
//! Each visit makes and drops queues, endpoints, windows, buffers and address handles, and checks
//! every byte that it moves. The hub's device and its matching endpoint last throughout.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use oorandom::Rand32;
use serde_json::{Value, json};
use uenic::sim::{Fabric, Faults};
use uenic::{
    Access, Address, AtomicOp, Completion, CompletionQueue, Device, Endpoint, EndpointConfig,
    Matching, Request, Selector, Transport,
};

use crate::relay::{Door, HUB, PEER, Relay};
use crate::{Outcome, PATIENCE, meter};

const LOSS: f32 = 0.01;
const PEERS: usize = 4;
const VISIT_PERIOD: Duration = Duration::from_millis(100);
const VISITS_PER_NEWCOMER: usize = 5;
const SHORT_MESSAGES: u64 = 32;
/// Above the eager limit, so it is announced.
const LONG_BYTES: usize = 40 << 10;
const TENTHS: u32 = 10;

enum Site {
    Cards(Fabric),
    Sockets(Arc<Relay>),
}

struct Peer {
    end: End,
    /// After the device, which lingers.
    door: Option<Door>,
}

impl Site {
    /// On cards a newcomer has its predecessor's address, and on sockets a new one.
    fn admit(&self, nth: usize) -> Outcome<Peer> {
        let device = match self {
            Self::Cards(fabric) => fabric.open(1 + nth)?,
            Self::Sockets(_) => Device::open(PEER)?,
        };
        let end = End::new(&device, &matching())?;
        let door = match self {
            Self::Cards(_) => None,
            Self::Sockets(relay) => Some(relay.door(end.endpoint.address())?),
        };
        Ok(Peer { end, door })
    }

    fn lost(&self) -> u64 {
        match self {
            Self::Cards(fabric) => fabric.stats().lost,
            Self::Sockets(relay) => relay.lost.load(Relaxed),
        }
    }
}

struct End {
    endpoint: Endpoint,
    queue: CompletionQueue,
    device: Device,
}

impl End {
    fn new(device: &Device, config: &EndpointConfig) -> Outcome<Self> {
        let queue = device.completion_queue(64)?;
        Ok(Self { endpoint: device.endpoint(&queue, config)?, queue, device: device.clone() })
    }
}

fn matching() -> EndpointConfig {
    let matching = Matching::default().eager_limit(1024).overflow_buffers(16);
    EndpointConfig::new(Transport::Rud).depth(64, 64).matching(matching)
}

/// Returns the next `counts` completions of each end, which have all succeeded.
fn finish(ends: [&mut End; 2], counts: [usize; 2]) -> Outcome<[Vec<Completion>; 2]> {
    let (mut done, started) = ([Vec::new(), Vec::new()], Instant::now());
    while done.each_ref().map(Vec::len) != counts {
        if started.elapsed() > PATIENCE {
            return Err(format!("{:?} of {counts:?} ended", done.map(|it| it.len())).into());
        }
        for side in 0..2 {
            done[side].extend(ends[side].queue.wait(Duration::from_micros(100))?);
        }
    }
    done.iter().flatten().try_for_each(|completion| completion.result)?;
    Ok(done)
}

/// Sends a message of each length, and only then posts their receives.
fn send(
    from: &mut End,
    to: &mut End,
    address: Address,
    lens: &[usize],
    tagged: bool,
) -> Outcome<()> {
    let handle = from.device.address_handle(address)?;
    let longest = *lens.iter().max().ok_or("nothing to send")?;
    let mut sources = from.device.buffers(lens.len(), longest)?;
    for ((tag, &len), mut buffer) in (0..).zip(lens).zip(sources.drain(..)) {
        buffer.set_len(len);
        buffer.fill(len as u8);
        let request = Request::send(&handle, buffer);
        from.endpoint.post(if tagged { request.tag(tag) } else { request }, 0)?;
    }
    for (tag, buffer) in (0..).zip(to.device.buffers(lens.len(), longest)?) {
        if tagged {
            to.endpoint.post(Request::receive_matching(buffer, Selector::tag(tag)), 0)?;
        } else {
            to.endpoint.receive(buffer, 0)?;
        }
    }
    let [_, received] = finish([from, to], [lens.len(); 2])?;
    let is_whole = |it: &Completion| it.buffer.iter().all(|&byte| byte == it.buffer.len() as u8);
    let (mut came, mut went) =
        (Vec::from_iter(received.iter().map(|it| it.buffer.len())), lens.to_vec());
    came.sort_unstable();
    went.sort_unstable();
    assert!(received.iter().all(is_whole) && came == went, "a message was changed");
    Ok(())
}

/// Returns how many operations it took.
fn use_window(from: &mut End, to: &mut End, address: Address, value: u64) -> Outcome<usize> {
    let window = to.device.window(8, Access::new().read().write().atomic())?;
    let (handle, key, bytes) =
        (from.device.address_handle(address)?, window.key(), value.to_ne_bytes());
    let read = Request::read(&handle, from.device.buffer(8)?, key, 0);
    let mut run = |request| -> Outcome<Completion> {
        from.endpoint.post(request, 0)?;
        let [mut done, _] = finish([from, to], [1, 0])?;
        Ok(done.remove(0))
    };
    run(Request::write(&handle, &bytes[..], key, 0))?;
    assert_eq!(
        run(Request::fetch_atomic(&handle, AtomicOp::Sum, &1u64, key, 0))?.fetched(),
        Some(value)
    );
    assert_eq!(run(read)?.buffer[..], (value + 1).to_ne_bytes());
    Ok(3)
}

/// Returns how many messages it moved.
fn visit(
    hub: &mut End,
    Peer { end: peer, door }: &mut Peer,
    random: &mut Rand32,
) -> Outcome<usize> {
    let reach = |end: &End| {
        let address = end.endpoint.address();
        door.as_ref().map_or(address, |door| door.to(address))
    };
    let mut lens = Vec::from_iter((0..SHORT_MESSAGES).map(|_| random.rand_range(1..1024) as usize));
    let transport =
        [Transport::Rud, Transport::Rod, Transport::Srd][random.rand_range(0..3) as usize];
    let direct = EndpointConfig::new(transport).depth(64, 64);
    let (mut near, mut far) = (End::new(&hub.device, &direct)?, End::new(&peer.device, &direct)?);
    let to_far = reach(&far);
    send(&mut near, &mut far, to_far, &lens, false)?;

    lens.push(LONG_BYTES);
    let (to_hub, to_peer) = (reach(hub), reach(peer));
    send(peer, hub, to_hub, &lens, true)?;
    send(hub, peer, to_peer, &lens, true)?;
    Ok(3 * lens.len() - 1 + use_window(peer, hub, to_hub, random.rand_u32().into())?)
}

/// `site` is `cards` or `sockets`. Returns what each tenth of the run cost, and what was held after it.
pub fn run(site: &str, length: Duration) -> Outcome<Value> {
    let (site, mut hub) = if site == "cards" {
        let faults = Faults::new().loss(LOSS.into());
        let fabric = Fabric::builder().cards(1 + PEERS).faults(faults).build()?;
        let hub = End::new(&fabric.open(0)?, &matching())?;
        (Site::Cards(fabric), hub)
    } else {
        let hub = End::new(&Device::open(HUB)?, &matching())?;
        (Site::Sockets(Relay::start(hub.endpoint.address(), LOSS)?), hub)
    };
    let (mut peers, mut random) = ([const { None }; PEERS], Rand32::new(1));
    let (started, mut visits, mut tenths) = (Instant::now(), 0, Vec::new());
    for tenth in 1..=TENTHS {
        let (before, mut messages) = (meter::cpu_time(), 0);
        while messages == 0 || started.elapsed() < length * tenth / TENTHS {
            let (due, nth) = (Instant::now() + VISIT_PERIOD, visits % PEERS);
            let stayer = peers[nth].take().filter(|_| visits % VISITS_PER_NEWCOMER != 0);
            let peer = peers[nth].insert(stayer.map_or_else(|| site.admit(nth), Ok)?);
            messages += visit(&mut hub, peer, &mut random)?;
            visits += 1;
            if let Site::Cards(fabric) = &site {
                fabric.run_for(VISIT_PERIOD);
            }
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
        }
        let mut figures = meter::holdings()?;
        figures["micros"] =
            ((meter::cpu_time() - before).as_secs_f64() * 1e6 / messages as f64).into();
        figures["messages"] = messages.into();
        tenths.push(figures);
    }
    Ok(json!({
        "tenths": tenths,
        "peers": visits / VISITS_PER_NEWCOMER,
        "lost": site.lost(),
        "load": 100.0 * meter::cpu_time().div_duration_f64(started.elapsed()),
    }))
}
