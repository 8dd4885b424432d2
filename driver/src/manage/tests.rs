//! The lease and the taps, through control sockets.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use tempfile::TempDir;
use uenic_firmware_iface::inspect::Tap;
use uenic_regs::{Bus, flash_page};

use super::*;
use crate::{EndpointConfig, Transport};

const TRACE_SLOT_BYTES: u16 = 64;

fn card() -> (TempDir, String) {
    let folder = TempDir::new().unwrap();
    let name = format!("sim:{}", folder.path().display());
    (folder, name)
}

#[test]
fn the_lease_keeps_others_from_the_flash_and_an_application_from_the_card() {
    let (_folder, name) = card();
    let (holder, other) = (Manager::open(&name).unwrap(), Manager::open(&name).unwrap());
    let lease = holder.lease("a test").unwrap();
    holder.write_register(flash_page::OFFSET, 7, false).unwrap();

    let card = other.card().unwrap();
    card.write32(flash_page::OFFSET, 8);
    other.write_register(flash_page::OFFSET, 8, true).unwrap_err();
    assert_eq!(card.read32(flash_page::OFFSET), u32::MAX);
    for refusal in [card.check().err(), other.lease("another").err(), Device::open(&name).err()] {
        let refusal = refusal.unwrap();
        assert!(matches!(refusal, Error::InUse { .. }) && refusal.to_string().contains("(a test)"));
    }
    assert_eq!(card.read32(flash_page::OFFSET), 7);
    drop(lease);
    other.lease("another").unwrap();
}

#[test]
fn a_lease_ends_with_its_connection_and_never_passes_to_another_owner() {
    let (_folder, name) = card();
    let device = Device::open(&name).unwrap();
    let mut dying = crate::control::Client::find(&Target::parse(&name).unwrap()).unwrap().unwrap();
    assert!(matches!(dying.call(&Request::TakeLease { purpose: "".into() }), Ok(Ok(_))));
    drop(dying);

    let manager = Manager::open(&name).unwrap();
    let lease = manager.lease("a test").unwrap();
    drop(device);
    let error = manager.write_register(flash_page::OFFSET, 7, false).unwrap_err();
    assert!(error.to_string().contains("has gone"), "{error}");
    drop(lease);
    manager.lease("again").unwrap();
}

#[test]
fn a_manager_stays_until_another_has_finished_with_the_lease() {
    let (_folder, name) = card();
    let (first, second) = (Manager::open(&name).unwrap(), Manager::open(&name).unwrap());
    let lease = second.lease("a test").unwrap();
    let leaving = thread::spawn(|| drop(first));
    for value in 0..500 {
        second.write_register(flash_page::OFFSET, value, false).unwrap();
    }
    assert!(!leaving.is_finished());
    drop(lease);
    leaving.join().unwrap();
}

#[test]
fn a_tap_has_one_reader_and_is_freed_with_its_memory() {
    let (_folder, name) = card();
    let device = Device::open(&name).unwrap();
    let (reader, other) = (Manager::open(&name).unwrap(), device.manager());
    let pinned_bytes = || other.usage().unwrap().pinned_bytes;
    let before = pinned_bytes();
    let tap = reader.tap(Tap::Trace, TRACE_SLOT_BYTES, 10).unwrap();
    assert_eq!(pinned_bytes(), before + (64 << 10));
    assert!(matches!(other.tap(Tap::Trace, TRACE_SLOT_BYTES, 4), Err(Error::InUse { .. })));
    drop(tap);
    assert_eq!(pinned_bytes(), before);
    other.tap(Tap::Trace, TRACE_SLOT_BYTES, 4).unwrap();
}

#[test]
fn a_tap_that_was_started_first_sees_a_short_lived_application_whole() {
    let ((_folder, name), is_over) = (card(), AtomicBool::new(false));
    let mut tap = Manager::open(&name).unwrap().tap(Tap::Trace, TRACE_SLOT_BYTES, 6).unwrap();
    let application = || {
        let device = Device::open(&name)?;
        let mut queue = device.completion_queue(2)?;
        let mut endpoint = device.endpoint(&queue, &EndpointConfig::new(Transport::Rud))?;
        let own_address = device.address_handle(endpoint.address())?;
        endpoint.receive(device.buffer(8)?, 0)?;
        endpoint.send(&own_address, device.buffer(8)?, 0)?;
        (0..2).try_for_each(|_| {
            queue.wait(Duration::from_secs(120)).map(|mut ended| drop(ended.next()))
        })
    };
    let mut steps = Vec::new();
    thread::scope(|scope| {
        let application = scope.spawn(|| (application(), is_over.store(true, SeqCst)).0);
        while !is_over.load(SeqCst) {
            let slots = tap.drain().unwrap().slots;
            let step = std::mem::offset_of!(uenic_firmware_iface::inspect::TraceRecord, step);
            steps.extend(slots.chunks(TRACE_SLOT_BYTES.into()).map(|slot| slot[step]));
            thread::sleep(Duration::from_millis(20));
        }
        application.join().unwrap().unwrap();
    });
    use uenic_firmware_iface::inspect::Step::{Acked, Sent};
    assert_eq!((steps.first(), steps.last()), (Some(&(Sent as u8)), Some(&(Acked as u8))));
}
