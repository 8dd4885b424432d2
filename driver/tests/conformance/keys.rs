//! A job with keys. The rig's [onlooker](crate::onlooker) checks every packet of each case besides.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::mpsc;
use std::time::Duration;

use uenic::inspect::{CapturedFrame, Tap};
use uenic::manage::Manager;
use uenic::sim::Faults;
use uenic::update::{Activation, Version};
use uenic::{Counters, Failure, Options, Transport};
use uenic_regs::BAR_BYTES;

use crate::node::{Node, content, number_of};
use crate::onlooker::{KEYS, keys};
use crate::rig::{FAULTY, Rig, Setup};
use crate::traffic::Traffic;

/// The key files that take a job from one key to the next. Every host has one before any has the next.
const ROTATION: [&str; 3] =
    ["key0=OLD\nkey1=NEW\nsend=0", "key0=OLD\nkey1=NEW\nsend=1", "key1=NEW"];

/// The same back end without keys, to show that a check can fail.
fn in_clear(setup: Setup) -> Rig {
    Rig::new(Setup { backend: setup.backend.in_clear(), ..setup })
}

fn all(mut tap: Tap<CapturedFrame>) -> Vec<CapturedFrame> {
    tap.stop().unwrap();
    std::iter::repeat_with(|| tap.read().unwrap()).take_while(|r| !r.is_empty()).flatten().collect()
}

pub fn a_capture_shows_no_payload(setup: Setup) {
    const BYTES: usize = 4000;
    // No header holds this by chance.
    const NUMBER: u64 = 0x5EC2_E7C0_FFEE_D00D;
    // How many of its words each end's capture shows, of the message that goes each way.
    let shown_words = |rig: Rig| {
        let (mut a, mut b) = rig.pair();
        let taps = [&a, &b].map(|node| node.device.manager().capture(None).unwrap());
        a.deliver(&mut b, NUMBER, BYTES);
        b.deliver(&mut a, NUMBER, BYTES);
        rig.pause(Duration::from_millis(1));
        let message = content(NUMBER, BYTES);
        taps.map(all).map(|frames| {
            [true, false].map(|is_outbound| {
                let going = || frames.iter().filter(|frame| frame.is_outbound == is_outbound);
                assert!(going().any(|frame| frame.bytes.len() > BYTES), "the message is missing");
                let words: HashSet<_> = going().flat_map(|frame| frame.bytes.windows(8)).collect();
                message.chunks(8).filter(|word| words.contains(word)).count()
            })
        })
    };
    assert_eq!(shown_words(in_clear(setup)), [[BYTES / 8; 2]; 2]);
    assert_eq!(shown_words(Rig::new(setup)), [[0; 2]; 2]);
}

/// Sends datagrams, which nothing but the cipher keeps from being delivered twice or damaged.
pub fn replayed_and_altered_packets_are_counted_and_dropped(setup: Setup) {
    const DATAGRAMS: u64 = 20;
    const BYTES: usize = 4000;
    assert_eq!(setup.transport, Transport::Uud);
    let rig = Rig::new(setup);
    let (mut a, mut b) = rig.pair();
    a.deliver(&mut b, 100, BYTES);
    let to_b = a.handle_for(&b);
    (0..2 * DATAGRAMS).for_each(|id| b.receive(id, BYTES));
    let mut send_all = |faults, b: &Node, dropped| {
        rig.set_faults(faults);
        (0..DATAGRAMS).for_each(|number| a.try_send(&to_b, number, BYTES).unwrap());
        rig.until("each has been dropped", || b.counters().rx_drops >= dropped);
        b.counters()
    };

    let counters = send_all(Faults::new().duplicate(1.0), &b, DATAGRAMS);
    assert_eq!((counters.rx_replayed, counters.rx_drops), (DATAGRAMS, DATAGRAMS));
    let mut numbers: Vec<_> = (0..DATAGRAMS).map(|_| number_of(&b.next().buffer)).collect();
    numbers.sort_unstable();
    assert!(numbers.into_iter().eq(0..DATAGRAMS));

    // A few may be hit in a header that is looked at before the ICV.
    let counters = send_all(Faults::new().corrupt(1.0), &b, 2 * DATAGRAMS - 4);
    rig.until("their ICVs were found wrong", || b.counters().rx_altered >= DATAGRAMS - 4);
    assert_eq!(counters.rx_replayed, DATAGRAMS);
    rig.pause(Duration::from_millis(20));
    // No ICV covers what a router may change, such as the hop limit.
    let intact: Vec<_> = b.completions.poll().unwrap().map(|it| number_of(&it.buffer)).collect();
    assert!(intact.len() as u64 + b.counters().rx_altered <= DATAGRAMS);
}

pub fn nothing_passes_without_the_key_in_either_direction(setup: Setup) {
    type Count = fn(&Counters) -> u64;
    let strangers: [(Option<&str>, Count, Count); 3] = [
        (None, |at_member| at_member.rx_wrong_domain, |at_stranger| at_stranger.rx_no_key),
        (Some("key0=NEW"), |at_member| at_member.rx_altered, |at_stranger| at_stranger.rx_altered),
        (Some("key1=NEW"), |at_member| at_member.rx_no_key, |at_stranger| at_stranger.rx_no_key),
    ];
    for (lines, at_member, at_stranger) in strangers {
        let rig = Rig::new(setup);
        let options = Options::default().unreachable_after(Duration::from_millis(100));
        let mut member = rig.node_with(0, options.clone(), &rig.config());
        let mut stranger = rig.node_with_keys(1, options, &rig.config(), lines.map(keys));
        member.receive(0, 100);
        stranger.receive(0, 100);
        let (to_stranger, to_member) = (member.handle_for(&stranger), stranger.handle_for(&member));
        assert_eq!(member.try_send(&to_stranger, 1, 100), Err(Failure::Unreachable));
        assert_eq!(stranger.try_send(&to_member, 2, 100), Err(Failure::Unreachable));
        rig.until("both have counted", || {
            at_member(&member.counters()) > 0 && at_stranger(&stranger.counters()) > 0
        });
        rig.assert_quiet([&mut member, &mut stranger]);
        assert_eq!(rig.onlooker().take_unreadable() > 0, lines.is_none());
    }
}

/// Returns how many packets were dropped for their key.
fn rotate_under_traffic(rig: &Rig) -> u64 {
    let (mut a, mut b) = rig.pair();
    let devices = [a.device.clone(), b.device.clone()];
    let mut steps = ROTATION.into_iter().flat_map(|lines| devices.iter().zip([lines; 2]));
    let mut completions = 0;
    Traffic::new(rig, &a, 400, 8).exchange_while(rig, &mut a, &mut b, || {
        completions += 1;
        if completions % 200 == 0 {
            steps.next().inspect(|(device, lines)| device.set_keys(&keys(lines)).unwrap());
        }
    });
    assert!(steps.next().is_none());
    assert!(rig.onlooker().by_key().iter().all(|&packets| packets > 100));
    [a.counters(), b.counters()].iter().map(|it| it.rx_no_key + it.rx_altered).sum()
}

pub fn keys_change_under_traffic_without_losing_a_packet(setup: Setup) {
    assert_eq!(rotate_under_traffic(&Rig::new(setup)), 0);
}

pub fn keys_change_on_a_faulty_network(setup: Setup) {
    let rig = Rig::new(setup);
    rig.set_faults(FAULTY);
    assert!(rotate_under_traffic(&rig) > 0, "some were corrupted");
}

pub fn no_key_and_iv_repeat_across_restarts_and_losses_of_power(setup: Setup) {
    let rig = Rig::new(setup);
    let mut b = rig.node(1);
    rig.set_faults(FAULTY);
    for round in 0..4 {
        let mut a = rig.node(0);
        a.deliver(&mut b, round, 4000);
        b.deliver(&mut a, round, 4000);
        if round % 2 == 1 {
            rig.kill(0);
            drop(a);
            rig.revive(0);
        }
    }
    assert!(rig.onlooker().by_key()[0] >= 32);
    rig.onlooker().assert_content();
}

pub fn no_key_and_iv_repeat_across_a_reset_and_an_update(setup: Setup) {
    let update = |manager: &Manager| {
        let image = uenic_boot::make::native_image(Version::new(9, 0, 0));
        manager.flash(&image, |_| ControlFlow::Continue(())).unwrap();
        manager.activate(&Activation::default().force(true)).unwrap();
    };
    let rig = Rig::new(setup);
    let mut b = rig.node(1);
    let upsets: [&dyn Fn(&Manager); 3] =
        [&|manager| manager.reset(true).unwrap(), &update, &|_| {}];
    for (round, upset) in (0..).zip(upsets) {
        let mut a = rig.node(0);
        a.deliver(&mut b, round, 4000);
        upset(&a.device.manager());
    }
    assert!(rig.onlooker().by_key()[0] >= 12);
    rig.onlooker().assert_content();
}

/// A restart empties the replay window, so only the choice of the first PSN is left to stop it.
pub fn a_recorded_exchange_delivers_nothing_to_a_restarted_target(setup: Setup) {
    let delivered_again = |rig: Rig| {
        let config = rig.config().at(1, 1).key(5);
        let (mut a, mut b) = (rig.node(0), rig.node_with(1, Options::default(), &config));
        let (log, recorded) = mpsc::channel();
        rig.fabric().drop_if(move |packet| {
            let _after_the_test =
                (packet.from() == Some(0)).then(|| log.send(packet.frame().to_vec()));
            false
        });
        a.deliver(&mut b, 1, 100);
        drop((a, b));
        let mut b = rig.node_with(1, Options::default(), &config);
        b.receive(0, 100);
        recorded.try_iter().for_each(|frame| rig.fabric().inject(&frame));
        rig.pause(Duration::from_millis(5));
        assert_eq!(b.counters().rx_replayed, 0);
        b.completions.poll().unwrap().count()
    };
    assert_eq!(delivered_again(in_clear(setup)), 1);
    assert_eq!(delivered_again(Rig::new(setup)), 0);
}

pub fn no_register_or_retained_word_shows_a_key(setup: Setup) {
    let rig = Rig::new(setup);
    let (mut a, mut b) = rig.pair();
    a.device.set_keys(&keys(ROTATION[0])).unwrap();
    a.deliver(&mut b, 1, 100);
    let mut bar = vec![0; BAR_BYTES as usize / 4];
    // The pages for MSI-X are the kernel's.
    for part in [0..0x2000, 0x4000..BAR_BYTES as usize] {
        let words = &mut bar[part.start / 4..part.end / 4];
        a.device.manager().read_registers(part.start as u32, words).unwrap();
    }
    assert_eq!(bar[uenic_regs::tss_jobs::OFFSET as usize / 4], a.device.info().job + 1);
    for &word in KEYS.as_flattened().as_chunks().0 {
        assert!(
            !bar.contains(&u32::from_le_bytes(word)) && !bar.contains(&u32::from_be_bytes(word))
        );
    }
}
