//! Atomics.

use std::sync::atomic::Ordering::Relaxed;

use uenic::{Access, AtomicOp, Bf16, Failure, Request};

use crate::SCALE;
use crate::one_sided::{Stage, bytes_of};
use crate::rig::{FAULTY, Rig, Setup};

pub fn fetch_and_adds_from_two_hosts_return_each_value_once_on_a_faulty_network(setup: Setup) {
    const DEPTH: u64 = 20;
    let rig = Rig::new(setup);
    let (Stage { a, b, to_b, window, key, .. }, c) = (Stage::new(&rig, 8), rig.node(2));
    let mut initiators = [(c.handle_for(&b), c), (to_b, a)];
    rig.set_faults(FAULTY);
    let mut values = Vec::new();
    for _ in 0..10 / SCALE {
        for (to, node) in &mut initiators {
            let add = || Request::fetch_atomic(to, AtomicOp::Sum, &1u64, key, 0);
            (0..DEPTH).for_each(|id| node.endpoint.post(add(), id).unwrap());
        }
        for (_, node) in &mut initiators {
            values.extend((0..DEPTH).map(|_| node.next().fetched::<u64>().unwrap()));
        }
    }
    values.sort_unstable();
    assert_eq!(values, Vec::from_iter(0..10 / SCALE * 2 * DEPTH));
    assert_eq!(window.atomic_u64(0).unwrap().load(Relaxed), values.len() as u64);
}

pub fn each_kind_of_atomic_changes_just_its_elements(setup: Setup) {
    let rig = Rig::new(setup);
    let Stage { a, to_b, window, key, .. } = &mut Stage::new(&rig, 2048);
    let key = *key;
    window.write(0, &[0x11; 16]).unwrap();
    let old = a.run(Request::fetch_atomic(to_b, AtomicOp::Difference, &0x12u8, key, 3));
    assert_eq!(old.fetched(), Some(0x11u8));
    assert_eq!(
        a.run(Request::atomic(to_b, AtomicOp::Min, &[-2i16, 0x7000], key, 6)).result,
        Ok(())
    );
    assert_eq!(
        bytes_of(window)[..10],
        [0x11, 0x11, 0x11, 0xFF, 0x11, 0x11, 0xFE, 0xFF, 0x11, 0x11]
    );

    for (compare, old) in [(5u32, 0x1111_1111u32), (0x1111_1111, 0x1111_1111), (0x1111_1111, 42)] {
        let swap = Request::compare_atomic(to_b, AtomicOp::SwapIfEqual, &compare, &42u32, key, 12);
        assert_eq!(a.run(swap).fetched(), Some(old));
    }

    let gradient: Vec<f32> = (0..250).map(|nth| nth as f32 / 8.0).collect();
    for _ in 0..3 {
        assert_eq!(
            a.run(Request::atomic(to_b, AtomicOp::Sum, &gradient[..], key, 100)).result,
            Ok(())
        );
    }
    let sums: Vec<u8> = gradient.iter().flat_map(|part| (3.0 * part).to_le_bytes()).collect();
    assert!(bytes_of(window)[96..1104] == [&[0; 4], &sums[..], &[0; 4]].concat());

    for (op, operand, old) in [
        (AtomicOp::Write, 1.5, 0.0),
        (AtomicOp::Product, -4.0, 1.5),
        (AtomicOp::Read, 9.0, -6.0f64),
    ] {
        assert_eq!(
            a.run(Request::fetch_atomic(to_b, op, &operand, key, 2040)).fetched(),
            Some(old)
        );
    }
    let (one, two) = (Bf16(0x3F80), Bf16(0x4000));
    (0..2).for_each(|_| {
        assert_eq!(a.run(Request::atomic(to_b, AtomicOp::Sum, &one, key, 2000)).result, Ok(()))
    });
    assert_eq!(
        a.run(Request::fetch_atomic(to_b, AtomicOp::Read, &one, key, 2000)).fetched(),
        Some(two)
    );
}

pub fn a_bad_atomic_fails_alone_and_touches_nothing(setup: Setup) {
    let rig = Rig::new(setup);
    let Stage { a, b, to_b, window, key, .. } = &mut Stage::new(&rig, 64);
    let not_atomic = b.device.window(64, Access::new().read().write()).unwrap();
    let unreadable = b.device.window(64, Access::new().atomic()).unwrap();
    for (key, offset, failure) in [
        (*key, 4, Failure::Unaligned),
        (*key, 64, Failure::OutOfBounds),
        (not_atomic.key(), 0, Failure::Forbidden),
        (unreadable.key(), 0, Failure::Forbidden),
    ] {
        let add = Request::fetch_atomic(to_b, AtomicOp::Sum, &1u64, key, offset);
        assert_eq!(a.run(add).result, Err(failure));
    }
    assert_eq!(
        a.run(Request::atomic(to_b, AtomicOp::Sum, &[1u64; 3], *key, 48)).result,
        Err(Failure::OutOfBounds)
    );
    for window in [&*window, &not_atomic, &unreadable] {
        assert_eq!(bytes_of(window), [0; 64]);
    }
    assert_eq!(
        a.run(Request::atomic(to_b, AtomicOp::Sum, &1u64, unreadable.key(), 0)).result,
        Ok(())
    );
}
