//! The kernel pulls things from under a card.

use std::fs;
use std::time::Duration;

use uenic::{Device, EndpointConfig, Event, Failure, Transport};
use vfio_bindings::bindings::vfio as sys;

use super::{MESSAGES, devices};
use crate::process::descriptors;
use crate::traffic::{Memory, Pair};
use crate::{PATIENCE, assert_says};

/// The driver puts the first mapping that is this long at this address.
const LARGE_BYTES: usize = 2 << 20;

/// A send on a context that its peer has lost would have an unknown outcome.
fn settle(pair: &mut Pair) {
    // A card counts on through resets, which close no context.
    let open_contexts = |pair: &Pair| {
        let counters =
            [&pair.sender.device, &pair.receiver.device].map(|it| it.counters().unwrap());
        counters.map(|it| it.contexts_opened.wrapping_sub(it.contexts_closed))
    };
    let before = open_contexts(pair);
    pair.run(MESSAGES);
    pair.finish();
    let is_idle = |_| {
        std::thread::sleep(Duration::from_millis(100));
        open_contexts(pair) == before
    };
    assert!((0..10 * PATIENCE.as_secs()).any(is_idle));
}

fn interrupts_of(card: &str) -> u64 {
    let table = fs::read_to_string("/proc/interrupts").unwrap();
    let count = |line: &str| line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap();
    table.lines().filter(|line| line.contains(card)).map(count).sum()
}

#[test]
#[ignore = "needs the guest; run by cargo xtask test guest"]
fn a_card_that_the_kernel_resets_comes_back_with_its_receives_and_interrupts() {
    let (names, _) = devices();
    let mut pair = Pair::open(&names, Memory::Foreign).unwrap();
    settle(&mut pair);
    pair.receiver.post();
    fs::write(format!("/sys/bus/pci/devices/{}/reset", names[1]), "1").unwrap();
    assert_eq!(pair.receiver.device.events(PATIENCE).unwrap(), [Event::Recovered]);
    let interrupts = interrupts_of(&names[1]);
    pair.run(MESSAGES);
    pair.finish();
    // Completions that are found at once raise none, but the answer to a command always does.
    (0..10).for_each(|_| _ = pair.receiver.device.counters().unwrap());
    assert!(interrupts_of(&names[1]) > interrupts);
}

/// Takes the one large mapping away, behind the driver's back.
fn unmap_the_large_one() {
    let is_container = |number: &i32| {
        fs::read_link(format!("/proc/self/fd/{number}")).is_ok_and(|it| it.ends_with("vfio/vfio"))
    };
    let container = descriptors().into_iter().find(is_container).unwrap();
    let mut request = sys::vfio_iommu_type1_dma_unmap {
        argsz: size_of::<sys::vfio_iommu_type1_dma_unmap>() as u32,
        iova: LARGE_BYTES as u64,
        size: LARGE_BYTES as u64,
        ..Default::default()
    };
    let unmap_dma = libc::_IO(sys::VFIO_TYPE as u32, sys::VFIO_BASE + 14);
    // SAFETY: the kernel touches only the request.
    assert_eq!(unsafe { libc::ioctl(container, unmap_dma, &raw mut request) }, 0);
    assert_eq!(request.size, LARGE_BYTES as u64);
}

#[test]
#[ignore = "needs the guest; run by cargo xtask test guest"]
fn a_card_recovers_from_a_dma_fault_but_not_from_an_unmap_that_fails() {
    // A later check wants the first card never to have stopped.
    let device = Device::open(&devices().0[1]).unwrap();
    let pages = memmap2::MmapMut::map_anon(LARGE_BYTES).unwrap();
    // SAFETY: the pages outlive the buffer, and never change.
    let mut source = unsafe { device.foreign_source(&pages[..]) }.unwrap();
    let mut queue = device.completion_queue(1).unwrap();
    let mut endpoint = device.endpoint(&queue, &EndpointConfig::new(Transport::Rud)).unwrap();
    let itself = device.address_handle(endpoint.address()).unwrap();
    let mut pair = Pair::new(device.clone(), device.clone(), Memory::Regions).unwrap();
    settle(&mut pair);

    unmap_the_large_one();
    source.set_len(8);
    endpoint.send(&itself, source, 0).unwrap();
    let sent = queue.wait(PATIENCE).unwrap().next().unwrap();
    assert_eq!(sent.result, Err(Failure::Interrupted));
    assert_says(device.last_recovery().unwrap(), &["the IOMMU refused", "0x200000"]);
    pair.run(MESSAGES);
    pair.finish();

    drop(sent);
    assert_says(queue.wait(PATIENCE).unwrap_err(), &["taken off the bus", "could not unmap"]);
}
