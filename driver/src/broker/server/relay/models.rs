//! Loom's models of the page that a tenant shares with its broker.

use super::*;
use crate::fallback::models::Model;
use crate::ordering::modelled::{explore, race};
use crate::ordering::{note_read, note_write};

const BELLS: [Doorbell; 2] = [Doorbell::Send(0), Doorbell::Send(1)];

/// Stands for what was posted for a doorbell.
fn queue_of(number: u16) -> *const u8 {
    std::ptr::without_provenance(4 * usize::from(number))
}

#[test]
fn a_bell_is_heard_with_what_was_posted_or_else_wakes_the_broker() {
    explore(|| {
        let (card, stop) = (Model::<false>::new(), eventfd(0, EventfdFlags::CLOEXEC).unwrap());
        let relay = Relay::new(&(card.clone() as _), &stop).unwrap();
        let (line, _) = relay.connect(1).unwrap();
        card.hold(true);
        assert!(line.page.ring(BELLS[0]), "from now on the broker watches");
        assert!(line.pass_doorbells(&*card) == Heard::Nothing);
        BELLS.into_iter().for_each(|bell| line.allow(bell, true));

        let tenants = Arc::clone(&line);
        let post = move |bell: Doorbell| {
            note_write(queue_of(bell.number()), 4);
            tenants.page.ring(bell)
        };
        let (kicks, (goes_on_watching, heard)) = race(
            move || BELLS.map(post),
            || {
                let goes_on_watching = relay.look_at(&line, &mut Duration::default(), WATCH);
                let heard = card.take_rung();
                heard.iter().for_each(|&number| note_read(queue_of(number), 4));
                (goes_on_watching, heard.len())
            },
        );
        let will_look_again = goes_on_watching || kicks.contains(&true);
        assert!(will_look_again || heard == BELLS.len(), "a wake-up was lost");
    });
}

#[test]
fn a_tenant_that_learns_of_a_restart_sees_all_that_came_before_it() {
    explore(|| {
        let file = SharedPages::new(BellPage::BYTES).unwrap().file;
        let page = Arc::new(BellPage::of(&file).unwrap());
        let brokers = Arc::clone(&page);
        let restart = move || {
            note_write(queue_of(1), 4);
            brokers.note_restart(Restart::Recovery);
        };
        race(restart, || {
            if page.restarts() == 1 {
                note_read(queue_of(1), 4);
                assert_eq!(page.recoveries(), 1);
            }
        });
    });
}
