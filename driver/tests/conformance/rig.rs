//! Devices of one back end, and the network between them, which a test can break and watch.

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use tempfile::TempDir;
use uenic::broker::Broker;
use uenic::policy::{Admin, JobSpec, Settings};
use uenic::sim::{Fabric, FabricBuilder, Faults, PacketKind, Server};
use uenic::{Device, EndpointConfig, JobKeys, Offload, Options, Transport};

use crate::node::Node;
use crate::onlooker::{Onlooker, keys};
use crate::relay::{Relay, describe};

/// How long anything that must happen may take, on a machine that is busy with other work.
pub const PATIENCE: Duration = Duration::from_secs(30);
pub const FAULTY: Faults = Faults::new().loss(0.10).duplicate(0.05).corrupt(0.01).reorder(0.10);
pub const HOSTS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    Sim,
    SimOffloadOff,
    /// Host 0, which sends in most cases, has offload on. The others have it off.
    SimCardToHost,
    /// The reverse.
    SimHostToCard,
    /// Like `Sim`, over IPv6.
    SimIpv6,
    /// Like `SimOffloadOff`, over IPv6.
    SimIpv6OffloadOff,
    /// Like `Image`, over IPv6.
    ImageIpv6,
    /// Each card executes the RISC-V image.
    Image,
    /// The same, in the least memory that the image runs in.
    SmallImage,
    /// Like `SimCardToHost`, on the image.
    ImageToHost,
    LiveOffloadOff,
    VfioUser,
    UdpStandard,
    UdpPerProcess,
    UdpIpv6Standard,
    UdpIpv6PerProcess,
    /// Each host is a tenant of a broker, which holds a card of a live fabric.
    BrokerSim,
    /// The same for a broker on `LiveOffloadOff`, on `VfioUser` and on `UdpStandard`.
    BrokerOffloadOff,
    BrokerVfioUser,
    BrokerUdp,
    /// These are the same as without `Keyed`, with every job in a secure domain.
    KeyedSim,
    KeyedSimCardToHost,
    KeyedSimHostToCard,
    KeyedSimIpv6,
    KeyedImage,
    KeyedUdpStandard,
    KeyedUdpPerProcess,
}

impl Backend {
    pub fn in_clear(self) -> Self {
        match self {
            Self::KeyedSim => Self::Sim,
            Self::KeyedSimCardToHost => Self::SimCardToHost,
            Self::KeyedSimHostToCard => Self::SimHostToCard,
            Self::KeyedSimIpv6 => Self::SimIpv6,
            Self::KeyedImage => Self::Image,
            Self::KeyedUdpStandard => Self::UdpStandard,
            Self::KeyedUdpPerProcess => Self::UdpPerProcess,
            clear => clear,
        }
    }

    pub fn has_brokers(self) -> bool {
        matches!(
            self,
            Self::BrokerSim | Self::BrokerOffloadOff | Self::BrokerVfioUser | Self::BrokerUdp
        )
    }

    pub fn has_virtual_time(self) -> bool {
        !self.has_brokers()
            && !matches!(
                self.in_clear(),
                Self::LiveOffloadOff
                    | Self::VfioUser
                    | Self::UdpStandard
                    | Self::UdpPerProcess
                    | Self::UdpIpv6Standard
                    | Self::UdpIpv6PerProcess
            )
    }

    fn offload(self, host: usize) -> Offload {
        match (self, host) {
            (Self::Sim | Self::Image | Self::SmallImage | Self::VfioUser, _) => Offload::On,
            (Self::SimIpv6 | Self::ImageIpv6 | Self::BrokerSim | Self::BrokerVfioUser, _) => {
                Offload::On
            }
            (Self::SimCardToHost | Self::ImageToHost, 0) | (Self::SimHostToCard, 1..) => {
                Offload::On
            }
            _ => Offload::Off,
        }
    }
}

/// What a case runs on.
#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub backend: Backend,
    pub transport: Transport,
}

/// A packet as its sender sent it.
pub struct Seen<'a> {
    pub kind: PacketKind,
    pub is_resend: bool,
    pub payload: &'a [u8],
    /// Give or take the headers below UDP.
    pub frame_bytes: usize,
    pub time: Duration,
}

/// What chance has done to the packets.
#[derive(Clone, Copy, Debug, Default)]
pub struct Damage {
    pub lost: u64,
    pub duplicated: u64,
    pub corrupted: u64,
    pub reordered: u64,
}

/// A count that a filter shares with its test.
#[derive(Clone, Default)]
pub struct Tally(Arc<AtomicU64>);

impl Tally {
    /// Counts one if `condition` holds, and returns it.
    pub fn count_if(&self, condition: bool) -> bool {
        self.0.fetch_add(condition.into(), Ordering::Relaxed);
        condition
    }

    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

enum Network {
    Fabric(Fabric),
    Served { _servers: Vec<Server>, sockets: TempDir, fabric: Fabric },
    Relay(Relay),
}

fn stepped(builder: FabricBuilder) -> Network {
    let fabric = builder.build().unwrap();
    crate::prepare(&fabric);
    Network::Fabric(fabric)
}

fn image() -> Vec<u8> {
    let directory = std::env::var("UENIC_FIRMWARE_DIR").expect("UENIC_FIRMWARE_DIR is not set");
    std::fs::read(format!("{directory}/uenic.img")).unwrap()
}

pub struct Rig {
    pub setup: Setup,
    pub seed: u64,
    brokers: [RefCell<Option<(Broker, TempDir)>>; HOSTS],
    network: Network,
    /// A host with per-process ports keeps them when it is opened again.
    ports: [Cell<u16>; HOSTS],
    started: Instant,
    onlooker: Option<Onlooker>,
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.onlooker.iter().filter(|_| !thread::panicking()).for_each(Onlooker::assert_content);
    }
}

impl Rig {
    pub fn new(setup: Setup) -> Self {
        let seed = std::env::var("UENIC_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
        println!("{setup:?}, seed {seed}");
        let onlooker = (setup.backend != setup.backend.in_clear()).then(Onlooker::default);
        let setup = Setup { backend: setup.backend.in_clear(), ..setup };
        let builder = Fabric::builder().seed(seed).cards(HOSTS);
        let network = match setup.backend {
            Backend::UdpStandard | Backend::UdpPerProcess | Backend::BrokerUdp => {
                Network::Relay(Relay::start(seed, false))
            }
            Backend::UdpIpv6Standard | Backend::UdpIpv6PerProcess => {
                Network::Relay(Relay::start(seed, true))
            }
            Backend::VfioUser | Backend::BrokerVfioUser => {
                let (fabric, sockets) = (builder.live().build().unwrap(), TempDir::new().unwrap());
                let serve = |card| fabric.serve(card, sockets.path().join(format!("{card}")));
                let _servers = (0..HOSTS).map(|card| serve(card).unwrap()).collect();
                Network::Served { _servers, sockets, fabric }
            }
            Backend::LiveOffloadOff | Backend::BrokerSim | Backend::BrokerOffloadOff => {
                Network::Fabric(builder.live().build().unwrap())
            }
            Backend::Image | Backend::ImageToHost => stepped(builder.firmware(image())),
            Backend::SmallImage => stepped(builder.firmware(image()).memory_bytes(256 << 10)),
            Backend::SimIpv6 | Backend::SimIpv6OffloadOff => stepped(builder.ipv6()),
            Backend::ImageIpv6 => stepped(builder.firmware(image()).ipv6()),
            _ => stepped(builder),
        };
        let ((brokers, ports), started) = (Default::default(), Instant::now());
        let rig = Self { setup, seed, brokers, network, ports, started, onlooker };
        match &rig.network {
            _ if rig.onlooker.is_none() => {}
            Network::Relay(relay) => relay.state().onlooker = rig.onlooker.clone(),
            _ => rig.drop_if(|_| false),
        }
        rig
    }

    /// For the cases that run only with keys.
    pub fn onlooker(&self) -> &Onlooker {
        self.onlooker.as_ref().expect("this case needs a keyed back end")
    }

    pub fn config(&self) -> EndpointConfig {
        EndpointConfig::new(self.setup.transport)
    }

    /// Hosts 0 and 1.
    pub fn pair(&self) -> (Node, Node) {
        (self.node(0), self.node(1))
    }

    pub fn node(&self, host: usize) -> Node {
        self.node_with(host, Options::default(), &self.config())
    }

    pub fn node_with(&self, host: usize, options: Options, config: &EndpointConfig) -> Node {
        self.node_with_keys(host, options, config, self.onlooker.as_ref().map(|_| keys("OLD")))
    }

    pub fn node_with_keys(
        &self,
        host: usize,
        options: Options,
        config: &EndpointConfig,
        keys: Option<JobKeys>,
    ) -> Node {
        let offload = self.setup.backend.offload(host);
        let options = options.offload(offload);
        let device = match self.setup.backend.has_brokers() {
            true => self.open_as_tenant(host, &options).unwrap(),
            false => self.open(host, &options).unwrap(),
        };
        assert_eq!(device.info().offload, offload == Offload::On);
        keys.inspect(|keys| device.set_keys(keys).unwrap());
        let public_ip = match &self.network {
            Network::Relay(relay) => {
                self.ports[host].set(device.port().unwrap().udp_port);
                relay.stand_in_for(host, self.ports[host].get())
            }
            _ => self.fabric().ip(host),
        };
        Node::new(device, public_ip, config)
    }

    /// The host gets a new broker each time, since most options are the broker's.
    fn open_as_tenant(&self, host: usize, options: &Options) -> uenic::Result<Device> {
        drop(self.brokers[host].take());
        let (device, folder) = (self.open(host, options)?, TempDir::new().unwrap());
        let (job, settings) = (device.info().job, Settings::new(folder.path().join("state.json")));
        let broker = Broker::start(device, folder.path(), &settings)?;
        Admin::open(&broker.name())?.create_job(JobSpec::new(job))?;
        let tenant = Device::open_with(&broker.name(), options);
        self.brokers[host].replace(Some((broker, folder)));
        tenant
    }

    fn open(&self, host: usize, options: &Options) -> uenic::Result<Device> {
        let name = match &self.network {
            Network::Fabric(fabric) => return fabric.open_with(host, options),
            Network::Served { sockets, .. } => {
                format!("vfio-user:{}/{host}", sockets.path().display())
            }
            Network::Relay(relay)
                if matches!(
                    self.setup.backend,
                    Backend::UdpStandard | Backend::UdpIpv6Standard | Backend::BrokerUdp
                ) =>
            {
                format!("udp:{}", relay.real_ip(host))
            }
            Network::Relay(relay) => {
                format!("udp:{}", SocketAddr::new(relay.real_ip(host), self.ports[host].get()))
            }
        };
        Device::open_with(&name, options)
    }

    /// For the cases that run only on cards.
    pub fn fabric(&self) -> &Fabric {
        match &self.network {
            Network::Fabric(fabric) | Network::Served { fabric, .. } => fabric,
            Network::Relay(_) => panic!("this case needs simulated cards"),
        }
    }

    pub fn set_faults(&self, faults: Faults) {
        match &self.network {
            Network::Relay(relay) => relay.state().faults = faults,
            _ => self.fabric().set_faults(faults).unwrap(),
        }
    }

    pub fn damage(&self) -> Damage {
        if let Network::Relay(relay) = &self.network {
            return relay.state().damage;
        }
        let uenic::sim::FabricStats { lost, duplicated, corrupted, reordered, .. } =
            self.fabric().stats();
        Damage { lost, duplicated, corrupted, reordered }
    }

    /// Shows `filter` every packet, and drops those that it picks. It replaces the former filter.
    pub fn drop_if(&self, mut filter: impl FnMut(&Seen<'_>) -> bool + Send + 'static) {
        let onlooker = self.onlooker.clone();
        match &self.network {
            Network::Relay(relay) => relay.state().filter = Box::new(filter),
            _ => self.fabric().drop_if(move |packet| {
                if let Some(opened) = onlooker.as_ref().and_then(|it| it.open_frame(packet.frame()))
                {
                    return filter(&describe(&opened.body, packet.time()));
                }
                filter(&Seen {
                    kind: packet.kind(),
                    is_resend: packet.is_resend(),
                    payload: packet.payload(),
                    frame_bytes: packet.frame().len(),
                    time: packet.time(),
                })
            }),
        }
    }

    /// Counts the packets that `filter` picks, and drops none. It replaces the former filter.
    pub fn count(&self, mut filter: impl FnMut(&Seen<'_>) -> bool + Send + 'static) -> Tally {
        let (tally, shared) = shared_tally();
        self.drop_if(move |packet| {
            shared.count_if(filter(packet));
            false
        });
        tally
    }

    /// Drops the next `count` ACKs, and tells how many of them there have been.
    pub fn drop_acks(&self, count: u64) -> Tally {
        let (tally, shared) = shared_tally();
        self.drop_if(move |packet| {
            shared.count_if(packet.kind == PacketKind::Ack && shared.get() < count)
        });
        tally
    }

    /// Silences a host, as a power cut would.
    pub fn kill(&self, host: usize) {
        match &self.network {
            Network::Relay(relay) => drop(relay.state().dead.insert(host)),
            _ => self.fabric().kill(host),
        }
    }

    pub fn revive(&self, host: usize) {
        match &self.network {
            Network::Relay(relay) => drop(relay.state().dead.remove(&host)),
            _ => self.fabric().revive(host),
        }
    }

    pub fn now(&self) -> Duration {
        match &self.network {
            Network::Relay(_) => self.started.elapsed(),
            _ => self.fabric().now(),
        }
    }

    /// Lets time pass while no application calls its device.
    pub fn pause(&self, duration: Duration) {
        match &self.network {
            Network::Relay(_) => thread::sleep(duration),
            _ => self.fabric().run_for(duration),
        }
    }

    /// Pauses until `condition` holds.
    #[track_caller]
    pub fn until(&self, what: &str, mut condition: impl FnMut() -> bool) {
        let (start, mut step) = (self.now(), Duration::from_micros(10));
        while !condition() {
            assert!(self.now() - start < PATIENCE, "gave up waiting until {what}");
            self.pause(step);
            step = (2 * step).min(Duration::from_millis(5));
        }
    }

    /// Gives stray packets time to arrive, and checks that they complete nothing.
    #[track_caller]
    pub fn assert_quiet<const N: usize>(&self, nodes: [&mut Node; N]) {
        self.pause(Duration::from_millis(20));
        for node in nodes {
            let extra = node.completions.poll().unwrap().next();
            assert!(extra.is_none(), "one completion too many: {extra:?}");
        }
    }

    /// How late something may be that is due at a known time.
    pub fn lateness(&self) -> Duration {
        Duration::from_millis(if self.setup.backend.has_virtual_time() { 50 } else { 5000 })
    }
}

/// Two handles on one count.
pub fn shared_tally() -> (Tally, Tally) {
    let tally = Tally::default();
    (tally.clone(), tally)
}
