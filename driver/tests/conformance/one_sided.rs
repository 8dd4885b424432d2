//! Writes and reads, and the memory that they reach.

use std::time::Duration;

use uenic::sim::PacketKind;
use uenic::{
    Access, AddressHandle, Completion, Counter, Failure, Operation, Options, RemoteKey, Request,
    Transport, Window,
};

use crate::SCALE;
use crate::node::{Node, content};
use crate::rig::{FAULTY, Rig, Setup, shared_tally};

/// An initiator, and a target that lets it do anything with some memory.
pub struct Stage {
    pub a: Node,
    pub b: Node,
    pub to_b: AddressHandle,
    /// SRD asks this of a target.
    pub to_a: AddressHandle,
    pub window: Window,
    pub key: RemoteKey,
}

pub fn all_rights() -> Access {
    Access::new().read().write().atomic().idempotent()
}

impl Stage {
    pub fn new(rig: &Rig, len: usize) -> Self {
        Self::between(rig.pair(), len)
    }

    pub fn between((a, b): (Node, Node), len: usize) -> Self {
        let window = b.device.window(len, all_rights()).unwrap();
        Self { to_b: a.handle_for(&b), to_a: b.handle_for(&a), key: window.key(), window, a, b }
    }

    pub fn write(&mut self, bytes: &[u8], key: RemoteKey, offset: u64) -> Result<(), Failure> {
        self.a.run(Request::write(&self.to_b, bytes, key, offset)).result
    }

    pub fn read(&mut self, len: usize, key: RemoteKey, offset: u64) -> Result<Vec<u8>, Failure> {
        let buffer = self.a.buffer(len);
        let completion = self.a.run(Request::read(&self.to_b, buffer, key, offset));
        completion.result.map(|()| completion.buffer.to_vec())
    }
}

impl Node {
    /// Posts one operation, and waits for its end.
    #[track_caller]
    pub fn run(&mut self, request: Request<'_>) -> Completion {
        self.endpoint.post(request, 77).unwrap();
        let completion = self.next();
        assert_eq!(completion.id, 77);
        completion
    }
}

pub fn bytes_of(window: &Window) -> Vec<u8> {
    let mut bytes = vec![0; window.len()];
    window.read(0, &mut bytes).unwrap();
    bytes
}

pub fn writes_and_reads_land_intact_on_a_faulty_network(setup: Setup) {
    let rig = Rig::new(setup);
    let (a, b) = rig.pair();
    let mtu = a.mtu();
    let long = 100 / SCALE as usize * mtu + 3;
    let sizes = [0, 1, 16, 17, 1000, mtu - 1, mtu, mtu + 1, 3 * mtu, long, 5, long];
    // A byte between each two shows an overrun, and makes the addresses odd.
    let offsets =
        sizes.iter().scan(1, |next, size| Some(std::mem::replace(next, *next + size + 1)));
    let parts: Vec<_> = offsets.zip(sizes).collect();
    let mut stage = Stage::between((a, b), sizes.iter().sum::<usize>() + sizes.len() + 1);
    let Stage { a, b, to_b, window, key, .. } = &mut stage;
    rig.set_faults(FAULTY);

    let mut expected = vec![0; window.len()];
    for (id, &(offset, len)) in (0..).zip(&parts) {
        expected[offset..][..len].copy_from_slice(&content(id, len));
        let buffer = a.message(id, len);
        a.endpoint.post(Request::write(to_b, buffer, *key, offset as u64), id).unwrap();
    }
    for _ in &parts {
        let Completion { operation, result, .. } = a.next();
        assert_eq!((operation, result), (Operation::Write, Ok(())));
    }
    assert!(bytes_of(window) == expected, "the writes did not land as they should");

    for (id, &(offset, len)) in (0..).zip(&parts) {
        let buffer = a.buffer(len);
        a.endpoint.post(Request::read(to_b, buffer, *key, offset as u64), id).unwrap();
    }
    for _ in &parts {
        let Completion { id, operation, result, buffer, .. } = a.next();
        assert_eq!((operation, result), (Operation::Read, Ok(())));
        assert!(buffer[..] == content(id, parts[id as usize].1), "read {id} is damaged");
    }
    let (counters, total) = (a.counters(), sizes.iter().sum::<usize>() as u64);
    assert_eq!((counters.write_wrs, counters.write_bytes), (12, total));
    assert_eq!((counters.read_wrs, counters.read_bytes), (12, total));
    assert!(rig.damage().lost > 0);
    rig.assert_quiet([a, b]);
}

pub fn a_bad_key_range_or_right_fails_alone_and_touches_nothing(setup: Setup) {
    let rig = Rig::new(setup);
    let mut stage = Stage::new(&rig, 40_000);
    let (key, long) = (stage.key, content(1, 20_000));
    let window = |access: Access| stage.b.device.window(20_000, access.idempotent()).unwrap();
    let (read_only, write_only) = (window(Access::new().read()), window(Access::new().write()));
    let gone = window(all_rights()).key();
    let said = |failure| {
        Err(if setup.transport == Transport::Srd { Failure::RemoteAccess } else { failure })
    };
    for len in [8, long.len()] {
        for (key, offset, failure) in [
            (gone, 0, Failure::BadKey),
            (key, 40_001 - len as u64, Failure::OutOfBounds),
            (key, u64::MAX - 20_000, Failure::OutOfBounds),
        ] {
            assert_eq!(stage.write(&long[..len], key, offset), said(failure));
            assert_eq!(stage.read(len, key, offset).map(drop), said(failure));
        }
        assert_eq!(stage.write(&long[..len], read_only.key(), 0), said(Failure::Forbidden));
        assert_eq!(stage.read(len, write_only.key(), 0).map(drop), said(Failure::Forbidden));
    }
    for window in [&stage.window, &read_only] {
        assert!(bytes_of(window).iter().all(|&byte| byte == 0));
    }
    let opened = stage.a.counters().contexts_opened;
    assert_eq!(stage.write(&long, key, 20_000), Ok(()));
    assert!(stage.read(long.len(), key, 20_000) == Ok(long));
    let counters = stage.a.counters();
    assert_eq!((counters.write_wr_err, counters.read_wr_err), (8, 8));
    assert!(counters.contexts_opened == opened || !setup.backend.has_virtual_time());
}

pub fn memory_that_is_taken_back_midway_fails_what_uses_it(setup: Setup) {
    let rig = Rig::new(setup);
    for is_read in [false, true] {
        let Stage { mut a, mut b, to_b, to_a: _to_a, window, key } = Stage::new(&rig, 200_000);
        // Enough gets through for the operation to begin, and then no more until the memory is gone.
        let (passed, count) = shared_tally();
        rig.drop_if(move |packet| {
            let is_long = packet.kind == PacketKind::Data && packet.frame_bytes > 1000;
            let is_cut = count.get() == 3;
            count.count_if(is_long && !is_cut);
            // Probes too: if those were answered, the path would in time be found too narrow.
            is_cut && matches!(packet.kind, PacketKind::Data | PacketKind::Control)
        });
        let buffer = a.message(1, 200_000);
        let request = if is_read {
            Request::read(&to_b, buffer, key, 0)
        } else {
            Request::write(&to_b, buffer, key, 0)
        };
        a.endpoint.post(request, 1).unwrap();
        rig.until("it has begun", || passed.get() == 3);
        rig.pause(Duration::from_micros(30));
        // The simulated IOMMU would stop a card that still touched it.
        drop(window);
        rig.drop_if(|_| false);
        let expected =
            if setup.transport == Transport::Srd { Failure::RemoteAccess } else { Failure::BadKey };
        assert_eq!(a.next().result, Err(expected));
        a.deliver(&mut b, 2, 100);
        rig.assert_quiet([&mut a, &mut b]);
    }
}

pub fn a_write_with_data_is_told_once_it_has_landed_and_a_full_queue_pushes_back(setup: Setup) {
    const WRITES: u64 = 24;
    let rig = Rig::new(setup);
    let mut stage = Stage::new(&rig, WRITES as usize * 6000);
    let Stage { a, b, window, key, .. } = &mut stage;
    let mut notices = b.device.completion_queue(4).unwrap();
    let config = rig.config().notice_id(9);
    let config =
        if setup.transport == Transport::Srd { config.unsolicited_writes() } else { config };
    let target = b.device.endpoint(&notices, &config).unwrap();
    let mut address = target.address();
    address.ip = b.address().ip;
    let to = a.device.address_handle(address).unwrap();
    rig.set_faults(FAULTY);
    let len_of = |number| if number % 2 == 0 { 6000 } else { 10 };
    for number in 0..WRITES {
        let buffer = a.message(number, len_of(number));
        a.endpoint
            .post(Request::write(&to, buffer, *key, number * 6000).data(number), number)
            .unwrap();
    }
    (0..4).for_each(|_| assert_eq!(a.next().result, Ok(())));
    rig.until("the rest is pushed back", || {
        b.counters().rx_not_ready + a.counters().rnr_retries > 0
    });
    rig.assert_quiet([a]);

    let mut told = Vec::new();
    for _ in 0..WRITES {
        let Completion { id, operation, data, message_len, offset, .. } =
            crate::node::next(&mut notices);
        let number = data.unwrap();
        assert_eq!(
            (id, operation, message_len, offset),
            (9, Operation::RemoteWrite, len_of(number), number * 6000)
        );
        assert!(bytes_of(window)[offset as usize..][..message_len] == content(number, message_len));
        told.push(number);
    }
    if setup.transport != Transport::Rod {
        told.sort_unstable();
    }
    assert_eq!(told, Vec::from_iter(0..WRITES));
    (4..WRITES).for_each(|_| assert_eq!(a.next().result, Ok(())));
    assert!(notices.poll().unwrap().next().is_none());
}

pub fn a_target_can_count_what_peers_do(setup: Setup) {
    let rig = Rig::new(setup);
    let (writes, reads) = (Counter::new(), Counter::new());
    let config = rig.config().count_remote_writes(&writes).count_remote_reads(&reads);
    let mut stage =
        Stage::between((rig.node(0), rig.node_with(1, Options::default(), &config)), 20_000);
    for len in [8, 100, 20_000] {
        assert_eq!(stage.write(&content(1, len), stage.key, 0), Ok(()));
        assert!(stage.read(len, stage.key, 0).is_ok());
    }
    assert!(stage.write(&[1], stage.key, 20_000).is_err());
    let are_counted = || (writes.successes(), reads.successes()) == (3, 3);
    assert!(stage.b.completions.wait_until(crate::rig::PATIENCE, are_counted).unwrap());
}

pub fn ends_with_different_mtus_read_from_each_other(setup: Setup) {
    let rig = Rig::new(setup);
    for mtus in [[1024, 4096], [4096, 1024]] {
        let node = |host: usize| {
            rig.node_with(host, Options::default().payload_mtu(mtus[host]), &rig.config())
        };
        let (mut stage, bytes) = (Stage::between((node(0), node(1)), 30_001), content(3, 30_001));
        assert_eq!(stage.write(&bytes, stage.key, 0), Ok(()));
        assert!(stage.read(bytes.len(), stage.key, 0) == Ok(bytes));
    }
}

pub fn a_path_that_drops_full_packets_says_so_and_carries_short_ones(setup: Setup) {
    let rig = Rig::new(setup);
    let mut stage = Stage::new(&rig, 20_000);
    rig.drop_if(|packet| packet.frame_bytes > 900);
    assert_eq!(stage.write(&content(1, 20_000), stage.key, 0), Err(Failure::PathMtu));
    assert_eq!(stage.read(20_000, stage.key, 0), Err(Failure::PathMtu));
    stage.b.receive(0, 1000);
    assert_eq!(stage.a.try_send(&stage.to_b, 2, 1000), Err(Failure::PathMtu));
    assert_eq!(stage.write(&content(1, 500), stage.key, 0), Ok(()));
    assert!(stage.read(500, stage.key, 0) == Ok(content(1, 500)));
    assert!(Failure::PathMtu.to_string().contains("MTU"));
}

pub fn an_absolute_endpoint_serves_other_jobs_only_with_memory_that_allows_it(setup: Setup) {
    let rig = Rig::new(setup);
    let client = rig.node_with(0, Options::default().job(7), &rig.config().absolute());
    let server = rig.node_with(1, Options::default().job(8), &rig.config().absolute());
    let mut stage = Stage::between((client, server), 64);
    let open = stage.b.device.window(64, all_rights().any_job()).unwrap();
    assert_eq!(stage.write(b"mine", stage.key, 0), Err(Failure::EndpointGone));
    assert_eq!(stage.write(b"ours", open.key(), 0), Ok(()));
    assert_eq!((&bytes_of(&stage.window)[..4], &bytes_of(&open)[..4]), (&[0; 4][..], &b"ours"[..]));

    let Stage { a, b, to_b, .. } = &mut stage;
    b.receive(1, 8);
    assert_eq!(a.try_send(to_b, 1, 8), Ok(()));
    assert!(b.expect_message(1, 8).source.unwrap().is_absolute);
    let mut relative = b.address();
    relative.is_absolute = false;
    assert_eq!(
        a.try_send(&a.device.address_handle(relative).unwrap(), 2, 8),
        Err(Failure::EndpointGone)
    );
}
