//! A process that is short of descriptors, address space, locked memory or huge pages.

use std::fs;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use uenic::Device;

use crate::process::{Actor, descriptors, disable_call, role, say, test_name};
use crate::traffic::{DEPTH, Memory, Pair};
use crate::{ANY_PORTS, Cards, assert_says};

pub fn set_limit(resource: Resource, limit: u64) {
    setrlimit(resource, Rlimit { current: Some(limit), ..getrlimit(resource) }).unwrap();
}

/// One of the sizes that the kernel gives of this process.
pub fn status_kib(name: &str) -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find(|line| line.starts_with(name)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse().unwrap()
}

/// Runs `test` in a child, on each kind of device. Their other ends are not under its limits.
fn on_each_kind(test: impl FnOnce(&[String; 2])) {
    if let Some(names) = role() {
        test(&names.try_into().unwrap());
        return say("passed");
    }
    let (served, brokered) = (Cards::served(), Cards::brokered());
    for [from, to] in [&[ANY_PORTS; 2].map(String::from), &served.names, &brokered.names] {
        assert_eq!(Actor::start(&test_name(), &[from, to]).hear(), "passed");
    }
}

/// Its descriptors, and its mappings of DMA memory.
fn holdings() -> (usize, usize) {
    (
        descriptors().len(),
        fs::read_to_string("/proc/self/maps").unwrap().matches("uenic-dma").count(),
    )
}

#[test]
fn each_descriptor_is_refused_in_turn_and_nothing_leaks() {
    on_each_kind(|[name, _]| {
        let (before, ample) = (holdings(), getrlimit(Resource::Nofile).current.unwrap());
        let open = || {
            let device = Device::open(name)?;
            Pair::new(device.clone(), device, Memory::Foreign)
        };
        let mut refusals = 0;
        let mut pair = loop {
            set_limit(Resource::Nofile, before.0 as u64 - 1 + refusals);
            let opened = open();
            set_limit(Resource::Nofile, ample);
            match opened {
                Ok(pair) => break pair,
                Err(error) => assert_says(error, &["ulimit -n"]),
            }
            assert_eq!(holdings(), before, "with {refusals} descriptors for {name}");
            refusals += 1;
        };
        assert!(refusals > 4);
        pair.run(DEPTH as u64);
        pair.finish();
    });
}

#[test]
fn a_region_that_the_kernel_will_not_map_is_refused_and_traffic_goes_on() {
    on_each_kind(|names| {
        let mut pair = Pair::open(names, Memory::Regions).unwrap();
        pair.run(DEPTH as u64);
        let before = holdings();
        set_limit(Resource::As, (status_kib("VmSize") << 10) + (256 << 20));
        let refusal = pair.sender.device.region(512 << 20).unwrap_err();
        assert_says(refusal, &["536870912 bytes", "ulimit -v"]);
        assert_eq!(holdings(), before);
        pair.run(DEPTH as u64);
        pair.finish();
    });
}

#[test]
fn only_a_card_on_vfio_needs_locked_memory_and_nothing_needs_huge_pages() {
    on_each_kind(|names| {
        set_limit(Resource::Memlock, 0);
        // As on a kernel that was built without them.
        rustix::thread::disable_transparent_huge_pages(true).unwrap();
        disable_call(libc::SYS_madvise, &[(2, libc::MADV_HUGEPAGE)], libc::EINVAL);
        let mut pair = Pair::open(names, Memory::Regions).unwrap();
        pair.sender.device.buffer(4 << 20).unwrap().fill(1);
        pair.run(DEPTH as u64);
        pair.finish();
    });
}
