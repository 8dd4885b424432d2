//! The fallback's bulk rate on loopback, and that of a bare UDP socket with the same datagrams and
//! batching and no protocol. `cargo xtask bench fallback` runs it; it prints a line for each round.
//! With the argument `encryption`, it compares the fallback with and without keys instead.

use std::error::Error;
use std::io::IoSliceMut;
use std::net::UdpSocket;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use quinn_udp::{RecvMeta, Transmit, UdpSocketState};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use uenic::{Device, EndpointConfig, JobKeys, Options, Transport};

type Outcome<T> = Result<T, Box<dyn Error + Send + Sync>>;

const ROUNDS: usize = 21;
const ROUND: Duration = Duration::from_millis(300);
const MESSAGE_BYTES: usize = 256 << 10;
const MESSAGES_POSTED: usize = 8;
/// The PDS and SES headers and the trailer, which the bare socket carries too but is not credited for.
const HEADER_BYTES: usize = 60;
const GSO_BYTES: usize = 65_000;
const SOCKET_BUFFER_BYTES: usize = 4 << 20;
const RECEIVE_SLOTS: usize = 8;

/// Runs each side on a CPU of its own. `receive` returns the payload bytes of one step.
fn measure(
    mut send: impl FnMut() -> Outcome<()> + Send,
    mut receive: impl FnMut() -> Outcome<usize> + Send,
) -> Outcome<f64> {
    let allowed = sched_getaffinity(None)?;
    let pin = |nth: usize| {
        let mut only = CpuSet::new();
        (0..CpuSet::MAX_CPU)
            .filter(|&cpu| allowed.is_set(cpu))
            .cycle()
            .skip(nth)
            .take(1)
            .for_each(|cpu| only.set(cpu));
        sched_setaffinity(None, &only)
    };
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let sender = scope.spawn(|| -> Outcome<()> {
            pin(0)?;
            while !is_over.load(Relaxed) {
                send()?;
            }
            Ok(())
        });
        let receiver = scope.spawn(|| -> Outcome<f64> {
            pin(1)?;
            let (start, mut bytes) = (Instant::now(), 0);
            while start.elapsed() < ROUND {
                bytes += receive()?;
            }
            Ok(bytes as f64 / start.elapsed().as_secs_f64() / 1e6)
        });
        let mb_per_s = receiver.join();
        is_over.store(true, Relaxed);
        sender.join().map_err(|_| "the sender panicked")??;
        mb_per_s.map_err(|_| "the receiver panicked")?
    })
}

fn bare(payload_mtu: usize) -> Outcome<f64> {
    let open = || -> Outcome<_> {
        let socket = UdpSocket::bind("127.0.0.1:0")?;
        let state = UdpSocketState::new((&socket).into())?;
        state.set_recv_buffer_size((&socket).into(), SOCKET_BUFFER_BYTES)?;
        state.set_send_buffer_size((&socket).into(), SOCKET_BUFFER_BYTES)?;
        Ok((socket, state))
    };
    let ((near, near_state), (far, far_state)) = (open()?, open()?);
    let segment_bytes = payload_mtu + HEADER_BYTES;
    let contents = vec![1; GSO_BYTES / segment_bytes * segment_bytes];
    let transmit = Transmit {
        destination: far.local_addr()?,
        ecn: None,
        contents: &contents,
        segment_size: Some(segment_bytes),
        src_ip: None,
    };
    let mut slots = vec![[0; 1 << 16]; RECEIVE_SLOTS];
    let mut buffers: Vec<_> = slots.iter_mut().map(|slot| IoSliceMut::new(slot)).collect();
    let mut received = [RecvMeta::default(); RECEIVE_SLOTS];
    measure(
        || Ok(near_state.try_send((&near).into(), &transmit)?),
        || {
            let count = far_state.recv((&far).into(), &mut buffers, &mut received).unwrap_or(0);
            Ok(received[..count].iter().map(|run| run.len / segment_bytes * payload_mtu).sum())
        },
    )
}

/// Returns the rate, and the share of packets that were resent.
fn fallback(payload_mtu: usize, keys: Option<&JobKeys>) -> Outcome<(f64, f64)> {
    let options = Options::default().payload_mtu(payload_mtu);
    let open = || -> uenic::Result<_> {
        let device = Device::open_with("udp:127.0.0.1:0", &options)?;
        keys.map_or(Ok(()), |keys| device.set_keys(keys))?;
        Ok(device)
    };
    let (near, far, config) = (open()?, open()?, EndpointConfig::new(Transport::Rud));
    let (mut sent, mut received) =
        (near.completion_queue(MESSAGES_POSTED)?, far.completion_queue(2 * MESSAGES_POSTED)?);
    let (mut sender, mut receiver) =
        (near.endpoint(&sent, &config)?, far.endpoint(&received, &config)?);
    let peer = near.address_handle(receiver.address())?;
    for buffer in far.buffers(2 * MESSAGES_POSTED, MESSAGE_BYTES)? {
        receiver.receive(buffer, 0)?;
    }
    let mut unsent = near.buffers(MESSAGES_POSTED, MESSAGE_BYTES)?;
    // Untouched pages would all be the kernel's one page of zeros, which is always in the cache.
    unsent.iter_mut().for_each(|buffer| buffer.fill(1));
    let mb_per_s = measure(
        || {
            for buffer in unsent.drain(..) {
                sender.send(&peer, buffer, 0)?;
            }
            for completion in sent.poll()? {
                completion.result?;
                unsent.push(completion.buffer);
            }
            Ok(())
        },
        || {
            let mut bytes = 0;
            for completion in received.poll()? {
                completion.result?;
                bytes += completion.buffer.len();
                receiver.receive(completion.buffer, 0)?;
            }
            Ok(bytes)
        },
    )?;
    let counters = near.counters()?;
    Ok((mb_per_s, counters.retrans_pkts as f64 / counters.tx_data_pkts as f64))
}

fn encryption() -> Outcome<()> {
    let keys = JobKeys::parse([0xA7; 32])?;
    for payload_mtu in [4096, 1024] {
        for _ in 0..ROUNDS {
            let (clear, _) = fallback(payload_mtu, None)?;
            let (encrypted, resent) = fallback(payload_mtu, Some(&keys))?;
            println!(
                r#"{{"payload_mtu": {payload_mtu}, "clear": {clear:.0}, "encrypted": {encrypted:.0}, "resent": {resent:.6}}}"#
            );
        }
    }
    Ok(())
}

fn main() -> Outcome<()> {
    if std::env::args().any(|argument| argument == "encryption") {
        return encryption();
    }
    for payload_mtu in [4096, 1024] {
        for _ in 0..ROUNDS {
            let (bare, (fallback, resent)) = (bare(payload_mtu)?, fallback(payload_mtu, None)?);
            println!(
                r#"{{"payload_mtu": {payload_mtu}, "bare": {bare:.0}, "fallback": {fallback:.0}, "resent": {resent:.6}}}"#
            );
        }
    }
    Ok(())
}
