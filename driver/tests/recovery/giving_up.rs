//! Cards that cannot be recovered.

use std::time::Duration;

use uenic::{Access, Error, Failure, Matching, Offload, Options};

use crate::rig::{Node, Pair, SECOND, number_of, rud};

/// Checks that card 0's operations end, and that every handle then gives one error, which it returns.
fn last_words(mut pair: Pair, disturb: impl FnOnce(&Pair)) -> String {
    let (spare, window) = (pair.a.message(3, 100), pair.a.device.window(8, Access::new().read()));
    pair.a.receive(1, 100);
    pair.a.send(&pair.to_b, 2, 100);
    disturb(&pair);
    let ended = [pair.a.next(), pair.a.next()];
    assert!(ended.iter().all(|it| it.result == Err(Failure::DeviceFailed)), "{ended:?}");
    assert_eq!(number_of(&ended[1].buffer), 2);

    let Node { endpoint, queue, device, .. } = &mut pair.a;
    let errors = [
        queue.poll().unwrap_err(),
        endpoint.send(&pair.to_b, spare, 3).unwrap_err().error,
        endpoint.state().unwrap_err(),
        window.unwrap().changes().unwrap_err(),
        device.buffer(8).unwrap_err(),
        device.events(SECOND).unwrap_err(),
    ];
    let Error::DeviceFailed(cause) = &errors[0] else { panic!("{errors:?}") };
    assert!(errors.iter().all(|error| error.to_string() == errors[0].to_string()), "{errors:?}");

    let fabric = pair.fabric.clone();
    drop((ended, pair));
    fabric.run_for(SECOND);
    assert_eq!((fabric.mappings(0), fabric.stats().stray_dma), (0, 0));
    cause.clone()
}

#[test]
fn a_card_that_has_gone_fails_every_handle_with_one_error() {
    for offload in [Offload::On, Offload::Off] {
        let pair = Pair::with(&rud(), &Options::default().offload(offload), |_| {});
        assert!(last_words(pair, |pair| pair.fabric.kill(0)).contains("all ones"));
    }
}

#[test]
fn a_card_that_goes_during_its_recovery_fails_them_too() {
    for accesses in 0..24 {
        let cause = last_words(Pair::new(&rud()), |pair| {
            pair.fabric.crash(0);
            pair.fabric.vanish_after(0, accesses);
        });
        assert!(cause.contains("all ones"), "{cause}");
    }
}

#[test]
fn a_card_that_is_left_with_no_firmware_is_given_up_after_a_few_tries() {
    let cause = last_words(Pair::new(&rud()), |pair| {
        pair.fabric.overwrite_flash(0, 0, &vec![0xFF; 1 << 20]);
        pair.fabric.kill(0);
        pair.fabric.revive(0);
    });
    assert!(cause.contains("failed 4 times in a row") && cause.contains("no image"), "{cause}");
}

#[test]
fn failures_that_are_far_apart_are_all_recovered() {
    let mut pair = Pair::new(&rud());
    for _ in 0..3 {
        (0..3).for_each(|_| pair.crash(0));
        pair.poll_for(Duration::from_secs(10));
    }
    pair.exchange();
    assert_eq!((pair.a.recoveries(), pair.a.device.info().offload), (9, true));
}

#[test]
fn a_long_message_that_is_matched_as_the_device_fails_ends_with_that_failure() {
    let mut pair = Pair::new(&rud().matching(Matching::default()));
    pair.b.receive(1, 1 << 20);
    pair.a.send(&pair.to_b, 1, 1 << 20);
    pair.fabric.run_for(SECOND);
    pair.fabric.kill(1);
    assert_eq!(pair.b.next().result, Err(Failure::DeviceFailed));
}
