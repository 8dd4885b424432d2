//! A card on a host that refuses one call to map or unmap memory, or has few interrupt vectors.

use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use memmap2::MmapRaw;
use rustix::io::Errno;
use uenic_regs::Bus;

use super::Function;
use crate::broker::Broker;
use crate::device::shared::Kind;
use crate::dma::Foreign;
use crate::memory::memfd::SharedPages;
use crate::nic::clock::Clock;
use crate::policy::{Admin, JobSpec, Settings};
use crate::sim::Fabric;
use crate::{
    Access, Backend, Completion, CompletionQueue, Device, EndpointConfig, Error, Matching, Offload,
    Options, Request, Result, Transport, lock,
};

const PATIENCE: Duration = Duration::from_secs(60);
const REFUSAL: &str = "do what the test refuses";

#[derive(Clone, Copy, PartialEq)]
enum Call {
    Map,
    Unmap,
    TakeBack,
}

#[derive(Default)]
struct Host {
    /// Which call to refuse, and how many of its kind pass first.
    refuses: Mutex<Option<(Call, usize)>>,
    mapped: AtomicUsize,
    vectors: Option<usize>,
}

struct Hosted(Box<dyn Function>, Arc<Host>);

impl Host {
    fn refusing(call: Call, nth: usize) -> Arc<Self> {
        Arc::new(Self { refuses: Mutex::new(Some((call, nth))), ..Self::default() })
    }

    fn has_refused(&self) -> bool {
        lock(&self.refuses).is_none()
    }

    fn call<T>(&self, call: Call, act: impl FnOnce() -> Result<T>) -> Result<T> {
        match &mut *lock(&self.refuses) {
            refuses if *refuses == Some((call, 0)) => {
                *refuses = None;
                return Err(Error::os(REFUSAL)(Errno::NOMEM));
            }
            Some((refused, passing)) if *refused == call => *passing -= 1,
            _ => {}
        }
        let change = if call == Call::Map { 1 } else { usize::MAX };
        act().inspect(|_| _ = self.mapped.fetch_add(change, SeqCst))
    }

    fn open(self: &Arc<Self>, fabric: &Fabric, offload: Offload) -> Result<Device> {
        let (function, options) = (fabric.function(0)?, Options::default().offload(offload));
        let function = Box::new(Hosted(function, Arc::clone(self)));
        Device::on_function(function, Backend::Simulator, "card".into(), &options)
    }
}

impl Bus for Hosted {
    fn read32(&self, offset: u32) -> u32 {
        self.0.read32(offset)
    }

    fn write32(&self, offset: u32, value: u32) {
        self.0.write32(offset, value);
    }
}

impl Function for Hosted {
    fn allocate(&self, len_bytes: usize) -> Result<(Arc<MmapRaw>, u64)> {
        self.1.call(Call::Map, || self.0.allocate(len_bytes))
    }

    fn share(&self, pages: &SharedPages) -> Result<u64> {
        self.1.call(Call::Map, || self.0.share(pages))
    }

    fn unmap(&self, iova: u64, len_bytes: usize) -> Result<()> {
        self.1.call(Call::Unmap, || self.0.unmap(iova, len_bytes))
    }

    fn lend(&self, memory: Foreign) -> Result<u64> {
        self.1.call(Call::Map, || self.0.lend(memory))
    }

    fn take_back(&self, iova: u64, len_bytes: usize) -> Result<()> {
        self.1.call(Call::TakeBack, || self.0.take_back(iova, len_bytes))
    }

    fn vectors(&self) -> &[OwnedFd] {
        &self.0.vectors()[..self.1.vectors.unwrap_or(self.0.vectors().len())]
    }

    fn stop_dma(&self) {
        self.0.stop_dma();
    }

    fn clock(&self) -> Arc<dyn Clock> {
        self.0.clock()
    }

    fn seed(&self) -> u64 {
        self.0.seed()
    }
}

/// A call that meets the refusal must say so, and work the next time.
#[track_caller]
fn retried<T>(mut call: impl FnMut() -> Result<T>) -> T {
    match call() {
        Ok(value) => return value,
        Err(error) => assert!(error.to_string().contains(REFUSAL), "{error}"),
    }
    call().unwrap()
}

#[track_caller]
fn next(queue: &mut CompletionQueue) -> Completion {
    let completion = queue.wait(PATIENCE).unwrap().next().expect("nothing completed");
    assert_eq!(completion.result, Ok(()));
    completion
}

#[allow(unsafe_code)]
fn use_every_kind_of_memory(device: &Device) {
    let (mut lent, mut exposed) = ([0; 8], [0; 8]);
    let direct = EndpointConfig::new(Transport::Rud);
    let matching = direct.clone().matching(Matching::default().overflow_buffers(4));
    let mut queue = retried(|| device.completion_queue(4));
    for config in [direct, matching] {
        let mut endpoint = retried(|| device.endpoint(&queue, &config));
        let itself = device.address_handle(endpoint.address()).unwrap();
        // SAFETY: the bytes outlive the buffer and the window, and are left to them meanwhile.
        let (foreign, foreign_window) = unsafe {
            let buffer = retried(|| device.foreign_buffer(&raw mut lent));
            (buffer, retried(|| device.foreign_window(&raw mut exposed, Access::new().write())))
        };
        for mut buffer in [retried(|| device.buffer(8)), foreign] {
            buffer.fill(0);
            let mut buffer = Some(buffer);
            retried(|| {
                let posted = endpoint.receive(buffer.take().unwrap(), 0);
                posted.map_err(|refusal| (buffer = Some(refusal.buffer), refusal.error).1)
            });
            retried(|| Ok(endpoint.post(Request::send(&itself, b"gradient"), 1)?));
            let received = [(); 2].map(|()| next(&mut queue)).into_iter().find(|it| it.id == 0);
            assert_eq!(&received.unwrap().buffer[..], b"gradient");
        }
        for window in [retried(|| device.window(8, Access::new().write())), foreign_window] {
            retried(
                || Ok(endpoint.post(Request::write(&itself, b"gradient", window.key(), 0), 0)?),
            );
            next(&mut queue);
            assert_eq!(window.atomic_u32(4).unwrap().load(SeqCst).to_ne_bytes(), *b"ient");
        }
    }
    drop(queue);
    let kinds = [Kind::Endpoint, Kind::CompletionQueue, Kind::Region, Kind::AddressHandle];
    let all_addresses = device.shared.foreign_region.get().is_some().into();
    assert_eq!(kinds.map(|kind| device.shared.in_use(kind)), [0, 0, all_addresses, 0]);
}

/// Refuses each such call of `run` in turn, and returns how many there were.
fn in_turn(call: Call, run: impl Fn(&Arc<Host>)) -> usize {
    let was_refused = |&nth: &usize| {
        let host = Host::refusing(call, nth);
        run(&host);
        // Pages that the card may still reach are never reused.
        let leaked = usize::from(call == Call::Unmap && host.has_refused());
        assert_eq!(host.mapped.load(SeqCst), leaked, "with call {nth} refused");
        host.has_refused()
    };
    (0..).take_while(was_refused).count()
}

#[test]
fn each_map_and_each_unmap_fails_in_turn_and_the_card_works_on() {
    let fabric = Fabric::builder().build().unwrap();
    for call in [Call::Map, Call::Unmap] {
        for (offload, least) in [(Offload::On, 10), (Offload::Off, 5)] {
            let calls = in_turn(call, |host| {
                use_every_kind_of_memory(&retried(|| host.open(&fabric, offload)));
            });
            assert!(calls >= least, "{calls}");
        }
    }
}

#[test]
fn each_map_for_a_tenant_fails_in_turn_and_it_works_on() {
    let fabric = Fabric::builder().live().build().unwrap();
    let calls = in_turn(Call::Map, |host| {
        let folder = tempfile::tempdir().unwrap();
        let settings = Settings::new(folder.path().join("state.json"));
        let start = || Broker::start(host.open(&fabric, Offload::On)?, folder.path(), &settings);
        let broker = retried(start);
        Admin::open(&broker.name()).unwrap().create_job(JobSpec::new(1)).unwrap();
        use_every_kind_of_memory(&retried(|| Device::open(&broker.name())));
    });
    assert!(calls >= 15, "{calls}");
}

#[test]
#[allow(unsafe_code)]
fn a_card_that_keeps_foreign_memory_loses_the_bus_and_says_why() {
    let fabric = Fabric::builder().build().unwrap();
    let device = Host::refusing(Call::TakeBack, 0).open(&fabric, Offload::On).unwrap();
    let mut queue = device.completion_queue(1).unwrap();
    let mut endpoint = device.endpoint(&queue, &EndpointConfig::new(Transport::Rud)).unwrap();
    endpoint.receive(device.buffer(8).unwrap(), 0).unwrap();
    // SAFETY: these bytes never change.
    drop(unsafe { device.foreign_source(b"gradient".as_slice()) }.unwrap());

    assert!(queue.wait(PATIENCE).unwrap().next().unwrap().result.is_err());
    let error = queue.poll().unwrap_err().to_string();
    assert!(error.contains(REFUSAL) && error.contains("the application's memory"), "{error}");
    drop((endpoint, queue, device));
    use_every_kind_of_memory(&fabric.open(0).unwrap());
}

#[test]
fn queues_that_share_few_vectors_are_each_woken() {
    use rustix::event::{PollFd, PollFlags, poll};

    let fabric = Fabric::builder().live().build().unwrap();
    for vectors in [1, 2] {
        let host = Arc::new(Host { vectors: Some(vectors), ..Host::default() });
        let device = host.open(&fabric, Offload::On).unwrap();
        let mut sides = [(); 5].map(|()| {
            let queue = device.completion_queue(1).unwrap();
            (device.endpoint(&queue, &EndpointConfig::new(Transport::Rud)).unwrap(), queue)
        });
        let [(sender, sent), receivers @ ..] = &mut sides;
        for (receiver, queue) in receivers {
            receiver.receive(device.buffer(8).unwrap(), 0).unwrap();
            let to = device.address_handle(receiver.address()).unwrap();
            let buffer = device.buffer(8).unwrap();
            queue.arm().unwrap();
            sender.send(&to, buffer, 0).unwrap();
            // Its neighbour sleeps on the same vector first, and must leave the wake-up there.
            next(sent);
            let patience = PATIENCE.try_into().unwrap();
            assert_eq!(poll(&mut [PollFd::new(queue, PollFlags::IN)], Some(&patience)), Ok(1));
            next(queue);
        }
    }
}
