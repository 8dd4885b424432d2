//! A firmware that keeps failing, and the transport's move to the host.

use std::time::Duration;

use uenic::update::{Activation, Slot};
use uenic::{Access, EndpointConfig, Event, JobKeys, Offload, Options, Request, Transport};

use crate::busy::{Busy, factory, kinds};
use crate::rig::{assert_fails, image};
use crate::talk::Talk;

const PATIENCE: Duration = Duration::from_secs(30);

impl Busy {
    /// Each start lasts for `lifetime`. Traffic goes on until the card runs its recovery image.
    fn keep_crashing(&mut self, lifetime: Duration) {
        self.fabric.crash_at_every_start(0, Some(lifetime));
        self.fabric.crash(0);
        let slot = || self.card.read_register(uenic_regs::boot::STATE_OFFSET).unwrap();
        self.talk.go_on_until(|| slot() == Slot::Recovery as u32);
    }

    fn assert_flows_again(&mut self) {
        self.talk.exchange(20);
        assert!(self.talk.settle().iter().all(|failure| failure.outcome_is_unknown()));
    }
}

#[test]
fn handles_and_buffers_outlast_the_move_and_the_device_says_why() {
    for lifetime in [Duration::ZERO, Duration::from_micros(30), Duration::from_millis(1)] {
        for kind in kinds() {
            let mut busy = Busy::with(factory(), Offload::Auto, &kind);
            busy.keep_crashing(lifetime);
            busy.assert_flows_again();

            let info = busy.talk.0[0].device.info();
            let reason = info.fallback_reason.unwrap();
            assert!(!info.offload && reason.contains("recovery image"), "{reason}");
            assert!(reason.contains("halted"), "{reason}");
            assert_eq!(busy.events().last(), Some(&Event::MovedToHost));
            let health = busy.card.health().unwrap();
            assert_eq!(health.moved_to_host(), Some(&*reason));
            assert!(health.crash().is_some());
        }
    }
}

#[test]
#[allow(unsafe_code)]
fn windows_and_foreign_memory_from_before_and_after_the_move_are_reached() {
    let mut busy = Busy::new();
    let [near, far] = busy.talk.0.each_ref().map(|end| end.device.clone());
    let config = EndpointConfig::new(Transport::Rud);
    let mut queues = [&near, &far].map(|device| device.completion_queue(4).unwrap());
    let mut target = near.endpoint(&queues[0], &config).unwrap();
    let mut initiator = far.endpoint(&queues[1], &config).unwrap();
    let peer = far.address_handle(target.address()).unwrap();
    let mut foreign = [[0u8; 8]; 2];
    let mut prepare = |bytes: &mut [u8; 8]| {
        // SAFETY: the bytes outlive the buffer, and are read only after it has been dropped.
        target.receive(unsafe { near.foreign_buffer(bytes) }.unwrap(), 0).unwrap();
        near.window(8, Access::new().write()).unwrap()
    };
    let before = prepare(&mut foreign[0]);
    busy.keep_crashing(Duration::ZERO);
    busy.assert_flows_again();
    let after = prepare(&mut foreign[1]);

    for window in [before, after] {
        initiator.post(Request::write(&peer, b"gradient", window.key(), 0), 0).unwrap();
        initiator.post(Request::send(&peer, b"gradient"), 0).unwrap();
        for end in [1, 1, 0] {
            assert_eq!(queues[end].wait(PATIENCE).unwrap().next().unwrap().result, Ok(()));
        }
        let mut written = [0; 8];
        window.read(0, &mut written).unwrap();
        assert_eq!(&written, b"gradient");
    }
    assert_eq!(foreign, [*b"gradient"; 2]);
}

#[test]
fn a_job_with_keys_stays_encrypted_on_the_host() {
    let (fabric, file) = (factory().build().unwrap(), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&file, "5a".repeat(32)).unwrap();
    let devices = [0, 1].map(|card| fabric.open(card).unwrap());
    devices.iter().for_each(|device| device.set_keys(&JobKeys::read(&file).unwrap()).unwrap());
    let card = devices[0].manager();
    let mut busy = Busy { talk: Talk::new(devices, &kinds()[0].0, 4096), fabric, card };
    busy.talk.exchange(10);
    busy.flash(&image(2));
    busy.card.activate(&Activation::default()).unwrap();
    busy.card.confirm().unwrap();
    busy.talk.assert_unharmed();
    // The peer takes nothing of this job in clear, nor a packet number that it has seen.
    busy.keep_crashing(Duration::ZERO);
    busy.assert_flows_again();
}

#[test]
fn after_the_move_the_card_can_crash_and_be_updated_at_no_cost_in_messages() {
    let mut busy = Busy::new();
    busy.keep_crashing(Duration::ZERO);
    busy.talk.exchange(20);
    let in_doubt = busy.talk.settle();
    busy.talk.exchange(10);
    busy.fabric.crash(0);
    busy.talk.exchange(20);

    busy.fabric.crash_at_every_start(0, None);
    busy.flash(&image(2));
    busy.card.activate(&Activation::default()).unwrap();
    busy.card.confirm().unwrap();
    busy.talk.exchange(20);
    assert_eq!(busy.talk.settle(), in_doubt);
    assert!(!busy.card.info().unwrap().offload);

    let Busy { fabric, talk, card } = busy;
    drop((talk, card));
    assert_eq!(fabric.mappings(0), 0);
    assert!(fabric.open(0).unwrap().info().offload);
}

#[test]
fn with_offload_off_the_recovery_image_passes_the_frames_and_no_message_suffers() {
    let mut busy = Busy::with(factory(), Offload::Off, &kinds()[1]);
    busy.keep_crashing(Duration::from_millis(1));
    busy.talk.assert_unharmed();
}

#[test]
fn a_device_that_requires_offload_or_has_no_recovery_image_fails_and_says_why() {
    for offload in [Offload::On, Offload::Auto] {
        let busy = Busy::with(factory(), offload, &kinds()[0]);
        if offload == Offload::Auto {
            busy.fabric.overwrite_flash(0, 0, &[0; 64]);
        }
        busy.fabric.crash_at_every_start(0, Some(Duration::ZERO));
        busy.fabric.crash(0);
        assert_fails(busy.talk.0[0].device.events(PATIENCE), "halted");
        assert_eq!(busy.card.running_image().unwrap().unwrap().slot, Slot::A);
    }
}

#[test]
fn a_card_whose_firmware_never_starts_opens_on_its_recovery_image() {
    let fabric = factory().build().unwrap();
    fabric.crash_at_every_start(0, Some(Duration::ZERO));
    assert_fails(fabric.open_with(0, &Options::default().offload(Offload::On)), "halted");
    let devices = [0, 1].map(|card| fabric.open(card).unwrap());
    let reason = devices[0].info().fallback_reason.unwrap();
    assert!(reason.contains("recovery image") && reason.contains("halted"), "{reason}");
    Talk::new(devices, &kinds()[0].0, 4096).assert_unharmed();
}
