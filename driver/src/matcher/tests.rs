use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

fn config() -> Config {
    Config {
        cases: 1000,
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        ..Config::default()
    }
}

fn host(last: u8) -> Address {
    Address { key: 1, ..Address::new([192, 0, 2, last]) }
}

impl AsRef<Envelope> for Envelope {
    fn as_ref(&self) -> &Envelope {
        self
    }
}

/// A selector as the documentation describes it, with no table behind it.
#[derive(Clone, Copy, Debug)]
struct Wish {
    tag: Option<u64>,
    ignored: u64,
    sender: Option<u8>,
}

impl Wish {
    fn selector(self) -> Selector {
        let selector = self.tag.map_or(Selector::untagged(), Selector::tag).ignoring(self.ignored);
        self.sender.map_or(selector, |sender| selector.sent_by(Address { key: 9, ..host(sender) }))
    }

    fn admits(self, envelope: &Envelope) -> bool {
        let is_tag_right = match (self.tag, envelope.tag) {
            (Some(wanted), Some(tag)) => (wanted ^ tag) & !self.ignored == 0,
            (wanted, tag) => wanted == tag,
        };
        is_tag_right && self.sender.is_none_or(|sender| host(sender) == envelope.source)
    }
}

#[derive(Clone, Copy, Debug)]
enum Move {
    Post(Wish),
    Arrive(Option<u64>, u8),
    Cancel(usize),
}

fn moves() -> impl Strategy<Value = Vec<Move>> {
    let tag = || prop::option::weighted(0.8, 0..4u64);
    let wish = (tag(), prop::sample::select(&[0, 0, 1, 2, u64::MAX][..]), prop::option::of(1..3u8));
    let one = prop_oneof![
        4 => wish.prop_map(|(tag, ignored, sender)| Move::Post(Wish { tag, ignored, sender })),
        4 => (tag(), 1..3u8).prop_map(|(tag, sender)| Move::Arrive(tag, sender)),
        1 => (0..8usize).prop_map(Move::Cancel),
    ];
    prop::collection::vec(one, 0..120)
}

/// Both ends of one stream, with the network in the test's hands.
struct Stream {
    sender: Numbering,
    receiver: Reorder<u32>,
    matched: Vec<u32>,
}

impl Stream {
    fn new(seed: u32) -> Self {
        Self { sender: Numbering::new(seed, 64), receiver: Reorder::default(), matched: Vec::new() }
    }

    fn send(&mut self) -> Word {
        self.sender.next(&host(1), |_| true).unwrap()
    }

    fn arrive(&mut self, word: Word, message: u32) {
        match self.receiver.arrive(word, &mut self.matched) {
            Turn::Now => self.matched.push(message),
            Turn::Later(position) => self.receiver.hold(position, message),
        }
        self.matched.extend(std::iter::from_fn(|| self.receiver.pop()));
    }

    fn deliver(&mut self, word: Word, message: u32) {
        self.arrive(word, message);
        assert_eq!(self.sender.settle(&host(1), word, true), None);
    }

    fn fail(&mut self, word: Word) {
        if let Some(start) = self.sender.settle(&host(1), word, false) {
            self.receiver.hear_of(start, &mut self.matched);
        }
    }

    /// Sends so many messages that are in flight together, and delivers them last first.
    fn reversed(&mut self, messages: std::ops::Range<u32>) {
        let words: Vec<_> = messages.map(|message| (self.send(), message)).collect();
        words.into_iter().rev().for_each(|(word, message)| self.deliver(word, message));
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn the_tables_pair_as_two_plain_lists_would(moves in moves()) {
        let (mut posted, mut unexpected) = (Posted::default(), Unexpected::default());
        let (mut wishes, mut envelopes) = (Vec::<(usize, Wish)>::new(), Vec::<Envelope>::new());
        for (id, one) in moves.into_iter().enumerate() {
            match one {
                Move::Post(wish) => {
                    let oldest = envelopes.iter().position(|envelope| wish.admits(envelope));
                    let taken = unexpected.take(&wish.selector()).map(|(_, envelope)| envelope);
                    prop_assert_eq!(taken, oldest.map(|index| envelopes.remove(index)));
                    if taken.is_none() {
                        posted.insert(wish.selector(), id);
                        wishes.push((id, wish));
                    }
                }
                Move::Arrive(tag, sender) => {
                    let envelope = Envelope { source: host(sender), tag, data: None, message_len: id };
                    let oldest = wishes.iter().position(|(_, wish)| wish.admits(&envelope));
                    let taken = posted.find(&envelope).map(|index| posted.remove(index));
                    prop_assert_eq!(taken, oldest.map(|index| wishes.remove(index).0));
                    if taken.is_none() {
                        unexpected.insert(envelope);
                        envelopes.push(envelope);
                    }
                }
                Move::Cancel(nth) if nth < wishes.len() => {
                    let index = posted.pick(|_, _| true)[nth];
                    prop_assert_eq!(posted.remove(index), wishes.remove(nth).0);
                }
                Move::Cancel(_) => {}
            }
        }
    }

    /// Each step sends a message, or ends one of those in flight.
    #[test]
    fn every_message_that_arrives_is_matched_once_and_without_failures_in_order(
        seed: u32,
        may_fail: bool,
        steps in prop::collection::vec((0..5u8, any::<prop::sample::Index>(), 0..20u8), 0..200),
    ) {
        let (mut stream, mut in_flight, mut arrived) = (Stream::new(seed), Vec::new(), Vec::new());
        for (message, (kind, which, luck)) in (0..).zip(steps) {
            if in_flight.is_empty() || kind < 3 && in_flight.len() < 64 {
                in_flight.push((stream.send(), message));
                continue;
            }
            let (word, message) = in_flight.swap_remove(which.index(in_flight.len()));
            if may_fail && luck == 0 {
                stream.fail(word);
            } else {
                stream.deliver(word, message);
                arrived.push(message);
            }
        }
        for (word, message) in in_flight {
            stream.deliver(word, message);
            arrived.push(message);
        }
        arrived.sort_unstable();
        if may_fail {
            stream.matched.sort_unstable();
        }
        prop_assert_eq!(&stream.matched, &arrived);

        stream.matched.clear();
        stream.reversed(0..5);
        prop_assert_eq!(stream.matched, [0, 1, 2, 3, 4]);
    }

    #[test]
    fn no_words_from_a_peer_lose_a_message(words in prop::collection::vec(any::<u32>(), 0..100)) {
        let mut stream = Stream::new(0);
        // Few epochs and sequences, so that they collide.
        (0..).zip(&words).for_each(|(message, word)| stream.arrive(Word(word & 0x8038_0007), message));
        stream.receiver.give_up(&mut stream.matched);
        stream.matched.sort_unstable();
        prop_assert!(stream.matched.into_iter().eq(0..words.len() as u32));
    }
}

#[test]
fn order_holds_where_sequences_wrap() {
    let (mut stream, count) = (Stream::new(3), (1 << 20) / 48 * 48 + 96);
    (0..count).step_by(48).for_each(|first| stream.reversed(first..first + 48));
    assert!(stream.matched.into_iter().eq(0..count));
}

#[test]
fn a_receiver_that_has_forgotten_a_sender_finds_its_place_again() {
    let mut stream = Stream::new(3);
    stream.reversed(0..5);
    stream.receiver = Reorder::default();
    stream.reversed(5..10);
    assert!(stream.matched.into_iter().eq(0..10));
}

#[test]
fn a_sender_that_restarts_in_any_other_epoch_is_heard_in_order() {
    for seed in (0..2048).filter(|&seed| seed != 3) {
        let mut stream = Stream::new(3);
        stream.reversed(0..5);
        stream.sender = Numbering::new(seed, 64);
        stream.reversed(5..10);
        stream.reversed(10..15);
        assert!(stream.matched.into_iter().eq(0..15), "{seed}");
    }
}

#[test]
fn late_word_of_an_epoch_that_has_ended_does_not_disturb_the_next() {
    let mut stream = Stream::new(3);
    let [first, second] = [(); 2].map(|()| stream.send());
    let ended = stream.sender.settle(&host(1), first, false).unwrap();
    let third = stream.send();
    [second, third].into_iter().for_each(|word| stream.fail(word));
    let words = [(); 3].map(|()| stream.send());

    stream.deliver(words[0], 0);
    stream.deliver(words[2], 2);
    stream.receiver.hear_of(ended, &mut stream.matched);
    stream.deliver(words[1], 1);
    assert_eq!(stream.matched, [0, 1, 2]);
}

#[test]
fn a_failed_send_that_arrives_late_does_not_disturb_the_next_epoch() {
    let mut stream = Stream::new(3);
    stream.reversed(0..2);
    let failed = stream.send();
    stream.fail(failed);
    let words = [(); 3].map(|()| stream.send());

    stream.deliver(words[0], 2);
    stream.deliver(words[2], 4);
    stream.arrive(failed, 99);
    stream.deliver(words[1], 3);
    assert_eq!(stream.matched, [0, 1, 2, 99, 3, 4]);
}

#[test]
fn a_held_message_is_released_in_whichever_order_those_around_it_fail() {
    for failing in [[0, 2], [2, 0]] {
        let mut stream = Stream::new(3);
        let words = [(); 3].map(|()| stream.send());
        stream.deliver(words[1], 1);
        failing.into_iter().for_each(|nth| stream.fail(words[nth]));
        assert_eq!(stream.matched, [1], "{failing:?}");
    }
}

#[test]
fn a_restarted_sender_whose_first_send_fails_is_not_waited_for() {
    let mut stream = Stream::new(1000);
    stream.reversed(0..2);
    stream.sender = Numbering::new(500, 64);
    let [failed, second] = [(); 2].map(|()| stream.send());
    stream.fail(failed);
    stream.deliver(second, 2);
    assert_eq!(stream.matched, [0, 1, 2]);
}

#[test]
fn a_full_window_or_a_token_in_use_makes_a_message_wait_until_others_have_arrived() {
    let (mut numbering, peer) = (Numbering::new(0, 2), host(1));
    let first = numbering.next(&peer, |_| true).unwrap();
    assert_eq!(numbering.next(&peer, |_| false), None);
    let second = numbering.next(&peer, |_| true).unwrap();
    assert_eq!(numbering.next(&peer, |_| true), None);
    assert!(numbering.next(&host(2), |_| true).is_some());

    for word in [first, second] {
        numbering.settle(&peer, word, true);
    }
    let in_use = second.0 + 1;
    let third = numbering.next(&peer, |word| word.0 != in_use).unwrap();
    assert_ne!(third.mask(0), in_use);
}
