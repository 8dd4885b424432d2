//! `ping --listen`: sends each message back from the buffer it arrived in.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use uenic::{AddressHandle, Buffer, Completion, Device, Failure, Operation, Transport};

use super::receive_bytes;
use crate::interrupt::{self, CHECK_PERIOD};
use crate::station::{DEVICE_HEAD_START, Service, Station, post_receives, socket_of};
use crate::{Global, output};

const RUD_BUFFERS: usize = 32;
const SRD_BUFFERS: usize = 256;
const MAX_PEERS: usize = 256;
/// How long a peer that takes no echo may hold buffers when others need them.
const PATIENCE_WHEN_SHORT: Duration = Duration::from_secs(1);

struct Peer {
    /// The id of its echoes. It is never reused, so a late completion finds no other peer.
    id: u64,
    socket: SocketAddr,
    handle: AddressHandle,
    in_flight: usize,
    progressed_at: Duration,
}

struct Listener {
    station: Station,
    buffers: usize,
    peers: Vec<Peer>,
    max_peers: usize,
    peers_met: u64,
    echoed: u64,
    failed: u64,
}

pub fn serve(global: &Global, device: &Device, service: Service) -> Result<()> {
    let buffers = if service.transport == Transport::Srd { SRD_BUFFERS } else { RUD_BUFFERS };
    let mut station = Station::new(device, service, buffers)?;
    let receives = device.buffers(buffers, receive_bytes(service.transport))?;
    post_receives(&mut station.endpoint, receives, 0)?;
    station.announce();

    let max_peers = MAX_PEERS.min(device.info().max_address_handles);
    let mut listener =
        Listener { station, buffers, peers: vec![], max_peers, peers_met: 0, echoed: 0, failed: 0 };
    let started_at = device.now();
    let mut completions = Vec::new();
    while !interrupt::requested() {
        completions.extend(listener.station.completions.wait(CHECK_PERIOD)?);
        let now = device.now();
        completions.drain(..).try_for_each(|completion| listener.handle(completion, now))?;
        listener.give_up_on_stuck_peers(now);
        if listener.peers_met == 0 {
            service.check_wait_for_caller(now - started_at)?;
        }
    }
    let Listener { echoed, failed, .. } = listener;
    global.report(
        &json!({ "echoes": echoed, "failed": failed }),
        &[format!("{echoed} echoed, {failed} failed")],
    )
}

impl Listener {
    fn handle(&mut self, completion: Completion, now: Duration) -> uenic::Result<()> {
        match completion.source {
            Some(source) => return self.echo(socket_of(source), completion.buffer, now),
            None if completion.operation == Operation::Send => {
                self.count_echo(completion.id, completion.result, now);
            }
            None => {}
        }
        post_receives(&mut self.station.endpoint, [completion.buffer], 0)
    }

    fn echo(&mut self, to: SocketAddr, buffer: Buffer, now: Duration) -> uenic::Result<()> {
        let known = self.peers.iter().position(|peer| peer.socket == to);
        let peer = match known.map_or_else(|| self.meet(to, now), Ok) {
            Ok(index) => &mut self.peers[index],
            Err(error) => {
                self.failed += 1;
                output::note(format_args!("could not echo to {to}: {error}"));
                return post_receives(&mut self.station.endpoint, [buffer], 0);
            }
        };
        if peer.in_flight == 0 {
            peer.progressed_at = now;
        }
        peer.in_flight += 1;
        Ok(self.station.endpoint.send(&peer.handle, buffer, peer.id)?)
    }

    /// Adds a peer, in place of the one idle for longest if need be, and returns its index.
    fn meet(&mut self, socket: SocketAddr, now: Duration) -> uenic::Result<usize> {
        if self.peers.len() >= self.max_peers {
            let idle = self.peers.iter().filter(|peer| peer.in_flight == 0);
            let oldest = idle.min_by_key(|peer| peer.progressed_at).map(|peer| peer.id);
            self.peers.retain(|peer| Some(peer.id) != oldest);
        }
        let handle = self.station.device.address_handle(self.station.service.at(socket))?;
        self.peers_met += 1;
        let id = self.peers_met;
        self.peers.push(Peer { id, socket, handle, in_flight: 0, progressed_at: now });
        Ok(self.peers.len() - 1)
    }

    fn count_echo(&mut self, id: u64, result: Result<(), Failure>, now: Duration) {
        *(if result.is_ok() { &mut self.echoed } else { &mut self.failed }) += 1;
        let Some(peer) = self.peers.iter_mut().find(|peer| peer.id == id) else { return };
        peer.in_flight -= 1;
        peer.progressed_at = now;
        if let Err(failure) = result {
            output::note(format_args!("could not echo to {}: {failure}", peer.socket));
        }
    }

    /// Dropping a peer's handle flushes its echoes, which brings their buffers back.
    fn give_up_on_stuck_peers(&mut self, now: Duration) {
        let held: usize = self.peers.iter().map(|peer| peer.in_flight).sum();
        let patience = if held > self.buffers * 3 / 4 {
            PATIENCE_WHEN_SHORT
        } else {
            // The device never gives up on a peer that answers but posts no receive.
            self.station.service.patience() + DEVICE_HEAD_START
        };
        self.peers.retain(|Peer { socket, in_flight, progressed_at, .. }| {
            let is_stuck = *in_flight > 0 && now - *progressed_at >= patience;
            if is_stuck {
                output::note(format_args!(
                    "could not echo to {socket}: it has taken nothing for {patience:?}; gave up \
                     {in_flight} of its echoes"
                ));
            }
            !is_stuck
        });
    }
}
