//! An endpoint that peers find knowing only the host's address.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Error, Result, anyhow, ensure};
use uenic::{
    Address, Buffer, CompletionQueue, Device, Endpoint, EndpointConfig, Failure, Hindrance,
    Transport,
};

use crate::{BadUsage, output};

/// As long as the device bears the silence of a peer that has answered before.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
/// While a send is outstanding the device gets this much longer than the timeout, so that it is
/// the first to give up: its error says more.
pub const DEVICE_HEAD_START: Duration = Duration::from_secs(2);

/// What both ends must agree on, and how patient this one is.
#[derive(Clone, Copy)]
pub struct Service {
    pub transport: Transport,
    pub pid: u16,
    pub index: u16,
    pub timeout: Option<Duration>,
}

impl Service {
    /// This service on another host.
    pub fn at(&self, peer: SocketAddr) -> Address {
        let mut address = Address::new(peer.ip());
        (address.port, address.pid, address.index) = (peer.port(), self.pid, self.index);
        address
    }

    /// How long a peer may be silent.
    pub fn patience(&self) -> Duration {
        self.timeout.unwrap_or(DEFAULT_TIMEOUT)
    }

    /// Fails if a server has `waited` too long for its first peer.
    pub fn check_wait_for_caller(&self, waited: Duration) -> Result<()> {
        match self.timeout {
            Some(timeout) if waited >= timeout => Err(anyhow!(
                "timed out: no peer called within {timeout:?}; start it sooner, or raise --timeout"
            )),
            _ => Ok(()),
        }
    }

    /// Fails unless `device` can send `bytes` as one message.
    pub fn check_message_size(&self, device: &Device, bytes: usize) -> Result<()> {
        let mtu = device.info().payload_mtu;
        ensure!(
            self.transport != Transport::Srd || bytes <= mtu,
            BadUsage(format!(
                "an SRD message holds at most the payload MTU, {mtu} bytes, not {bytes}; lower \
                 --size, raise --mtu or use --transport rud"
            ))
        );
        Ok(())
    }
}

pub struct Station {
    pub endpoint: Endpoint,
    pub completions: CompletionQueue,
    pub device: Device,
    pub service: Service,
}

impl Station {
    /// Makes room for `depth` sends and as many receives.
    pub fn new(device: &Device, service: Service, depth: usize) -> Result<Self> {
        let completions = device.completion_queue(2 * depth)?;
        let config = EndpointConfig::new(service.transport).at(service.pid, service.index).key(0);
        let endpoint = device.endpoint(&completions, &config.depth(depth, depth))?;
        Ok(Self { endpoint, completions, device: device.clone(), service })
    }

    /// Tells scripts that the server is ready, so call it once the receives are posted.
    pub fn announce(&self) {
        let Service { transport, pid, index, .. } = self.service;
        let (socket, job) = (socket_of(self.endpoint.address()), self.device.info().job);
        output::note(format_args!(
            "listening on {socket} ({transport}, job {job}, PID {pid}, index {index})"
        ));
    }
}

/// Posts `buffers` as receives, in one batch.
pub fn post_receives(
    endpoint: &mut Endpoint,
    buffers: impl IntoIterator<Item = Buffer>,
    id: u64,
) -> uenic::Result<()> {
    let mut batch = endpoint.batch();
    Ok(buffers.into_iter().try_for_each(|buffer| batch.receive(buffer, id))?)
}

pub fn socket_of(address: Address) -> SocketAddr {
    SocketAddr::new(address.ip, address.port)
}

pub fn send_failed(device: &Device, peer: SocketAddr, failure: Failure) -> Error {
    let is_cause = |it: &Hindrance| matches!(it, Hindrance::SendsRefused { to, .. } if *to == peer);
    match device.info().hindrances.into_iter().find(is_cause) {
        Some(refusal) => anyhow!("could not send to {peer}: {refusal}"),
        None => anyhow!("could not send to {peer}: {failure}"),
    }
}
