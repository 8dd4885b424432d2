//! Messages that wait for a receive.

use std::collections::{BTreeMap, BTreeSet};

use super::{Envelope, Selector};

/// Each message has a number, which rises with its arrival.
pub(crate) struct Unexpected<T> {
    messages: BTreeMap<u64, T>,
    by_tag: BTreeSet<(Option<u64>, u64)>,
    arrived: u64,
}

impl<T> Default for Unexpected<T> {
    fn default() -> Self {
        Self { messages: BTreeMap::new(), by_tag: BTreeSet::new(), arrived: 0 }
    }
}

impl<T: AsRef<Envelope>> Unexpected<T> {
    pub(crate) fn insert(&mut self, message: T) {
        self.arrived += 1;
        self.by_tag.insert((message.as_ref().tag, self.arrived));
        self.messages.insert(self.arrived, message);
    }

    /// The oldest message that `selector` admits. Unless it ignores bits, only messages with its
    /// tag are looked at.
    pub(crate) fn find(&self, selector: &Selector) -> Option<(u64, &Envelope)> {
        let is_admitted = |(_, envelope): &(u64, &Envelope)| selector.admits(envelope);
        if selector.ignored != 0 {
            let mut all = self.messages.iter().map(|(&number, message)| (number, message.as_ref()));
            return all.find(is_admitted);
        }
        (self.by_tag.range((selector.tag, 0)..=(selector.tag, u64::MAX)))
            .map(|&(_, number)| (number, self.messages[&number].as_ref()))
            .find(is_admitted)
    }

    pub(crate) fn take(&mut self, selector: &Selector) -> Option<(u64, T)> {
        let (number, envelope) = self.find(selector)?;
        self.by_tag.remove(&(envelope.tag, number));
        self.messages.remove_entry(&number)
    }
}
