//! What the fallback costs while it does nothing. `cargo xtask bench footprint` runs it in a network
//! namespace; it prints one line of JSON.

use std::error::Error;
use std::io::{BufRead, BufReader};
use std::net::Ipv4Addr;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};
use uenic::{Address, CompletionQueue, Device, Endpoint, EndpointConfig, Transport};

type Outcome<T> = Result<T, Box<dyn Error>>;

/// As many as the fallback's tables have room for, since those are allocated whole.
const PEERS: u32 = 16_384;
const OPENINGS: usize = 21;
/// Longer than an idle context stays open.
const SETTLING: Duration = Duration::from_secs(2);
const IDLING: Duration = Duration::from_secs(3);
const PATIENCE: Duration = Duration::from_secs(30);

fn open(name: &str) -> Outcome<(Device, CompletionQueue, Endpoint)> {
    let device = Device::open(name)?;
    let queue = device.completion_queue(64)?;
    let endpoint = device.endpoint(&queue, &EndpointConfig::new(Transport::Rud))?;
    Ok((device, queue, endpoint))
}

fn resident_bytes() -> Outcome<f64> {
    let memory = std::fs::read_to_string("/proc/self/smaps_rollup")?;
    let line = memory.lines().find_map(|line| line.strip_prefix("Anonymous:"));
    let kib = line.and_then(|line| line.split_whitespace().next()).ok_or("no figure for memory")?;
    Ok(kib.parse::<f64>()? * 1024.0)
}

/// The share of a core that all threads take during `idle`, in per cent.
fn load_during(idle: impl FnOnce() -> Outcome<()>) -> Outcome<f64> {
    let cpu_time = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime));
    let (start, before) = (Instant::now(), cpu_time()?);
    idle()?;
    Ok(100.0 * (cpu_time()? - before).div_duration_f64(start.elapsed()))
}

/// Takes a message at every loopback address, so that it is as many peers.
fn serve() -> Outcome<()> {
    let (device, mut queue, mut endpoint) = open("udp:0.0.0.0:0")?;
    println!("{}", endpoint.address());
    let mut buffer = device.buffer(8)?;
    for _ in 0..PEERS {
        endpoint.receive(buffer, 0)?;
        buffer = queue.wait(PATIENCE)?.next().ok_or("no message came")?.buffer;
    }
    Ok(())
}

fn main() -> Outcome<()> {
    if std::env::args().any(|argument| argument == "serve") {
        return serve();
    }
    let before = resident_bytes()?;
    let (device, mut queue, mut endpoint) = open("udp:127.0.0.1:0")?;
    let open_kib = (resident_bytes()? - before) / 1024.0;

    let mut server = Command::new(std::env::current_exe()?);
    let mut server = server.arg("serve").stdout(Stdio::piped()).spawn()?;
    let line = BufReader::new(server.stdout.take().ok_or("no pipe")?).lines().next();
    let mut address: Address = line.ok_or("the server has ended")??.parse()?;
    let (mut buffer, mut peers) = (device.buffer(8)?, Vec::new());
    for nth in 0..PEERS {
        address.ip = Ipv4Addr::from_bits(Ipv4Addr::new(127, 1, 0, 0).to_bits() + nth).into();
        let peer = device.address_handle(address)?;
        endpoint.send(&peer, buffer, 0)?;
        let completion = queue.wait(PATIENCE)?.next().ok_or("a send did not complete")?;
        completion.result?;
        buffer = completion.buffer;
        peers.push(peer);
    }
    server.wait()?;
    std::thread::sleep(SETTLING);
    let peer_bytes = (resident_bytes()? - before) / f64::from(PEERS);
    let sleeping = load_during(|| {
        std::thread::sleep(IDLING);
        Ok(())
    })?;
    let waiting = load_during(|| Ok(queue.wait(IDLING).map(drop)?))?;

    let time_opening = |_| {
        let start = Instant::now();
        open("udp:127.0.0.1:0").map(|_open| start.elapsed())
    };
    let mut openings = (0..OPENINGS).map(time_opening).collect::<Outcome<Vec<_>>>()?;
    openings.sort();
    let open_ms = openings[OPENINGS / 2].as_secs_f64() * 1e3;
    println!(
        r#"{{"open_ms": {open_ms}, "open_kib": {open_kib}, "peer_bytes": {peer_bytes}, "sleeping": {sleeping}, "waiting": {waiting}}}"#
    );
    Ok(())
}
