//! Cards under the kernel's own vfio-pci. These change the kernel's settings, so they run only in the
//! QEMU guest, as root and one at a time.

mod recovery;

use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::{env, fs};

use rustix::event::{EventfdFlags, eventfd};
use rustix::process::Resource;
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};
use uenic::{Access, Device, EndpointConfig, Transport};
use vfio_bindings::bindings::vfio as sys;
use vfio_ioctls::{VfioContainer, VfioDevice};

use crate::forks::survive_forks;
use crate::process::descriptors;
use crate::resources::{set_limit, status_kib};
use crate::traffic::{DEPTH, Memory, Pair};
use crate::{assert_says, hindrances};

const MAPPING_LIMIT: &str = "/sys/module/vfio_iommu_type1/parameters/dma_entry_limit";
const MESSAGES: u64 = DEPTH as u64;

/// The two cards, and another function that is bound to vfio-pci and has many vectors.
fn devices() -> ([String; 2], String) {
    let names = env::var("UENIC_GUEST_DEVICES").expect("this is not the guest");
    let [sender, receiver, other] = names.split(' ').collect::<Vec<_>>()[..] else {
        panic!("{names}")
    };
    ([sender.into(), receiver.into()], other.into())
}

fn locked_kib() -> u64 {
    status_kib("VmLck")
}

/// Each way to ask for DMA memory is refused with these words, and the traffic goes on.
#[track_caller]
fn assert_at_the_limit(pair: &mut Pair, words: &[&str]) {
    let (device, access, mut bytes) = (pair.sender.device.clone(), Access::new().write(), [0; 8]);
    let locked = locked_kib();
    assert_says(device.buffer(8).unwrap_err(), words);
    assert_says(device.window(8, access).unwrap_err(), words);
    assert_says(device.completion_queue(1).unwrap_err(), words);
    // SAFETY: whatever these return is dropped at once.
    unsafe {
        assert_says(device.foreign_buffer(&raw mut bytes).unwrap_err(), words);
        assert_says(device.foreign_window(&raw mut bytes, access).unwrap_err(), words);
    }
    pair.run(MESSAGES);
    pair.finish();
    assert_eq!(locked_kib(), locked);
}

#[test]
#[ignore = "needs the guest; run by cargo xtask test guest"]
fn a_fork_leaves_the_cards_and_their_pinned_pages_alone() {
    survive_forks(&devices().0, ());
}

#[test]
#[ignore = "needs the guest; run by cargo xtask test guest"]
fn each_mapping_is_refused_in_turn_and_nothing_leaks() {
    let ([name, _], _) = devices();
    let (usual, before) = (fs::read(MAPPING_LIMIT).unwrap(), descriptors().len());
    let open = || {
        let device = Device::open(&name)?;
        let queue = device.completion_queue(1)?;
        let endpoint = device.endpoint(&queue, &EndpointConfig::new(Transport::Srd))?;
        // SAFETY: it is leaked, and only the buffer has it.
        let foreign = unsafe { device.foreign_buffer(vec![0; 8].leak()) }?;
        Ok::<_, uenic::Error>((endpoint, foreign, device.buffer(8)?))
    };
    let is_enough = |limit: &usize| {
        fs::write(MAPPING_LIMIT, limit.to_string()).unwrap();
        let refusal = open().err();
        refusal.iter().for_each(|it| assert_says(it, &[&format!("reached, at {limit};")]));
        assert_eq!((locked_kib(), descriptors().len()), (0, before), "at {limit}");
        refusal.is_none()
    };
    let enough = (0..20).find(is_enough);
    fs::write(MAPPING_LIMIT, usual).unwrap();
    assert!(enough >= Some(6), "{enough:?}");
}

#[test]
#[ignore = "needs the guest; run by cargo xtask test guest"]
fn the_mapping_past_the_last_is_refused_and_traffic_goes_on() {
    let mut pair = Pair::open(&devices().0, Memory::Foreign).unwrap();
    pair.run(MESSAGES);
    let limit = fs::read_to_string(MAPPING_LIMIT).unwrap();
    let device = pair.sender.device.clone();
    // SAFETY: these bytes never change.
    let lend = || unsafe { device.foreign_source(b"x".as_slice()) }.ok();
    let mut loans: Vec<_> = std::iter::from_fn(lend).collect();
    let cause = format!("DMA mappings is reached, at {};", limit.trim());
    assert_at_the_limit(&mut pair, &[&cause, "dma_entry_limit"]);
    loans.swap_remove(0);
    device.buffer(8).unwrap();
}

#[test]
#[ignore = "needs the guest; run by cargo xtask test guest"]
fn memory_past_the_memlock_limit_is_refused_and_traffic_goes_on() {
    let mut pair = Pair::open(&devices().0, Memory::Regions).unwrap();
    let mut sets = capabilities(None).unwrap();
    sets.effective.remove(CapabilitySet::IPC_LOCK);
    set_capabilities(None, sets).unwrap();
    pair.run(MESSAGES);
    let locked = locked_kib();
    set_limit(Resource::Memlock, locked << 10);
    let cause = format!("memlock limit of {locked} KiB, with {locked} KiB locked");
    assert_at_the_limit(&mut pair, &[&cause, "ulimit -l"]);

    // The kernel pins half of the first before it refuses.
    set_limit(Resource::Memlock, (locked << 10) + (2 << 20));
    assert_says(pair.sender.device.buffer(4 << 20).unwrap_err(), &["pinning 4096 KiB more"]);
    pair.sender.device.buffer(2 << 20).unwrap();
    // SAFETY: the kernel refuses it, so nothing writes to it.
    let read_only = unsafe { pair.sender.device.foreign_buffer(b"x".as_slice() as *const _ as _) };
    assert_says(read_only.unwrap_err(), &["cannot pin", "writable"]);
    drop(pair);
    assert_eq!(locked_kib(), 0);
}

/// Returns whether the kernel has enabled them all.
fn enable_vectors(device: &VfioDevice, vectors: &[OwnedFd]) -> bool {
    let flags = sys::VFIO_IRQ_SET_DATA_EVENTFD | sys::VFIO_IRQ_SET_ACTION_TRIGGER;
    let count = vectors.len() as u32;
    let mut request = vec![4 * (5 + count), flags, sys::VFIO_PCI_MSIX_IRQ_INDEX, 0, count];
    request.extend(vectors.iter().map(|vector| vector.as_raw_fd() as u32));
    let set_irqs = libc::_IO(sys::VFIO_TYPE as u32, sys::VFIO_BASE + 10);
    // SAFETY: the kernel only reads the request, and no more than its first word says.
    unsafe { libc::ioctl(device.as_raw_fd(), set_irqs, request.as_ptr()) == 0 }
}

#[test]
#[ignore = "needs the guest; run by cargo xtask test guest"]
fn a_card_works_on_the_vectors_that_another_device_has_left() {
    let ([name, _], other) = devices();
    let container = Arc::new(VfioContainer::new(None).unwrap());
    let path = Path::new("/sys/bus/pci/devices").join(other);
    let hog = VfioDevice::new(&path, container, false).unwrap();
    // More than the guest's one CPU has.
    let vectors: Vec<_> = (0..256).map(|_| eventfd(0, EventfdFlags::CLOEXEC).unwrap()).collect();
    let fits =
        |&count: &usize| enable_vectors(&hog, &vectors[..count]) && hog.disable_msix().is_ok();
    let all = Vec::from_iter(1..=vectors.len()).partition_point(fits);

    assert!(enable_vectors(&hog, &vectors[..all]));
    assert_says(Device::open(&name).unwrap_err(), &["MSI-X vectors could be enabled"]);
    hog.disable_msix().unwrap();

    assert!(enable_vectors(&hog, &vectors[..all - 1]));
    let device = Device::open(&name).unwrap();
    assert_says(hindrances(&device), &["gave 1 of", "interrupt vectors", "/proc/interrupts"]);
    let mut pair = Pair::new(device.clone(), device, Memory::Regions).unwrap();
    pair.run(MESSAGES);
    pair.finish();
}
