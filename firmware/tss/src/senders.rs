//! Those who have sent under one domain key: their own keys, and which of their packets have come.

use foldhash::HashMap;
use uenic_firmware::datapath::Refusal;
use uenic_firmware::wire::tss::Header;

use crate::{Key, PacketKey, Source};

/// Beyond this many, the one that has been silent for longest is forgotten.
const MAX_SENDERS: usize = 4096;
const WINDOW_WORDS: usize = 128;
const WORD_BITS: u64 = u64::BITS as u64;

/// A ring of bits, of which whole words are cleared as the newest count moves on (RFC 6479). A
/// packet may be overtaken by 8,128 later ones of its sender, whomever those are for.
struct Window {
    newest_word: u64,
    seen: [u64; WINDOW_WORDS],
}

impl Window {
    /// Takes note of a genuine packet. Returns whether it is surely new.
    fn admit(&mut self, count: u64) -> bool {
        let (word, bit) = (count / WORD_BITS, 1 << (count % WORD_BITS));
        let place = |word: u64| (word % WINDOW_WORDS as u64) as usize;
        if word + WINDOW_WORDS as u64 <= self.newest_word {
            return false;
        }
        for passed in (self.newest_word + 1..=word).take(WINDOW_WORDS) {
            self.seen[place(passed)] = 0;
        }
        self.newest_word = self.newest_word.max(word);
        let seen = &mut self.seen[place(word)];
        std::mem::replace(seen, *seen | bit) & bit == 0
    }
}

struct Sender {
    key: PacketKey,
    window: Window,
    /// By `Senders::packets`.
    heard_at: u64,
}

pub(crate) struct Senders {
    pub(crate) domain_key: Key,
    known: HashMap<Source, Box<Sender>>,
    packets: u64,
}

impl Senders {
    pub(crate) fn new(domain_key: Key) -> Self {
        Self { domain_key, known: HashMap::default(), packets: 0 }
    }

    /// Decrypts `body`, which ends in its ICV. Only a genuine packet changes anything here.
    pub(crate) fn decrypt(
        &mut self,
        source: &Source,
        header: &Header,
        clear: &[u8],
        body: &mut [u8],
    ) -> Result<(), Refusal> {
        let mut check = |key: &PacketKey| {
            key.decrypt(header, clear, body).then_some(()).ok_or(Refusal::Altered)
        };
        let sender = match self.known.get_mut(source) {
            Some(sender) if sender.key.fits(source, header) => {
                check(&sender.key).map(|()| sender)?
            }
            known => {
                let key = PacketKey::new(&self.domain_key, source, header);
                check(&key)?;
                match known {
                    Some(sender) => {
                        sender.key = key;
                        sender
                    }
                    None => Self::add(&mut self.known, source, key),
                }
            }
        };
        sender.window.admit(header.count).then_some(()).ok_or(Refusal::Replayed)?;
        self.packets += 1;
        sender.heard_at = self.packets;
        Ok(())
    }

    #[cold]
    fn add<'a>(
        known: &'a mut HashMap<Source, Box<Sender>>,
        source: &Source,
        key: PacketKey,
    ) -> &'a mut Box<Sender> {
        if known.len() >= MAX_SENDERS
            && let Some((&quietest, _)) = known.iter().min_by_key(|(_, sender)| sender.heard_at)
        {
            known.remove(&quietest);
        }
        let window = Window { newest_word: 0, seen: [0; _] };
        known.entry(*source).or_insert(Box::new(Sender { key, window, heard_at: 0 }))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::net::Ipv4Addr;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use uenic_firmware::wire::tss::ICV_BYTES;

    use super::*;

    const SURE_REACH: u64 = (WINDOW_WORDS as u64 - 1) * WORD_BITS;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_count_is_admitted_once_at_most_and_always_if_it_is_new_and_near(
            start in prop_oneof![Just(0), any::<u64>(), Just(u64::MAX - 20_000)],
            steps in prop::collection::vec(prop_oneof![-3..4i64, -9000..9000i64], 1..300),
        ) {
            let mut window = Window { newest_word: 0, seen: [0; _] };
            let (mut admitted, mut newest, mut count) = (HashSet::new(), 0u64, start);
            for step in steps {
                count = count.saturating_add_signed(step);
                let is_new = !admitted.contains(&count);
                if window.admit(count) {
                    prop_assert!(admitted.insert(count));
                    newest = newest.max(count);
                } else {
                    prop_assert!(!is_new || newest.saturating_sub(count) > SURE_REACH);
                }
            }
        }
    }

    #[test]
    fn a_crowd_of_senders_takes_bounded_room_and_displaces_the_quietest() {
        let mut senders = Senders::new(Key::new(&[7; _]));
        let mut send = |number: u32, count| {
            let ip = Ipv4Addr::from_bits(number).into();
            let source = Source { ip, port_block: None, identifier: None };
            let header = Header { has_second_key: false, domain: 1, source: None, count };
            let key = PacketKey::new(&senders.domain_key, &source, &header);
            let mut icv: [u8; ICV_BYTES] = key.encrypt(&header, &[], &mut []);
            senders.decrypt(&source, &header, &[], &mut icv)
        };
        (0..MAX_SENDERS as u32).for_each(|number| send(number, 0).unwrap());
        send(0, 1).unwrap();
        send(u32::MAX, 0).unwrap();
        assert_eq!((send(0, 0), send(2, 0)), (Err(Refusal::Replayed), Err(Refusal::Replayed)));
        assert_eq!(senders.known.len(), MAX_SENDERS);
    }
}
