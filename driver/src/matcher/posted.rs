//! Receives that wait for a message.
//!
//! Those with equal selectors form a chain, oldest first, in a hash table. A message costs one
//! look-up for each *shape* of selector in use, however many receives there are.

use std::collections::hash_map::Entry;

use foldhash::HashMap;
use slab::Slab;

use super::{Envelope, Selector};

#[derive(Clone, Copy, PartialEq, Eq)]
struct Shape {
    ignored: u64,
    is_directed: bool,
}

impl Shape {
    fn of(selector: &Selector) -> Self {
        Self { ignored: selector.ignored, is_directed: selector.sender.is_some() }
    }

    /// The one selector of this shape that admits the message.
    fn selector_for(self, envelope: &Envelope) -> Selector {
        Selector {
            tag: envelope.tag.map(|tag| tag & !self.ignored),
            ignored: self.ignored,
            sender: self.is_directed.then(|| envelope.source.place()),
        }
    }
}

struct Link<T> {
    receive: T,
    selector: Selector,
    number: u64,
    older: Option<usize>,
    newer: Option<usize>,
}

struct Chain {
    oldest: usize,
    newest: usize,
}

pub(crate) struct Posted<T> {
    links: Slab<Link<T>>,
    chains: HashMap<Selector, Chain>,
    /// With how many receives have each.
    shapes: Vec<(Shape, usize)>,
    posted: u64,
}

impl<T> Default for Posted<T> {
    fn default() -> Self {
        Self { links: Slab::new(), chains: HashMap::default(), shapes: Vec::new(), posted: 0 }
    }
}

impl<T> Posted<T> {
    pub(crate) fn insert(&mut self, selector: Selector, receive: T) {
        let index = self.links.vacant_key();
        let older = match self.chains.entry(selector) {
            Entry::Occupied(chain) => Some(std::mem::replace(&mut chain.into_mut().newest, index)),
            Entry::Vacant(vacancy) => {
                vacancy.insert(Chain { oldest: index, newest: index });
                None
            }
        };
        if let Some(older) = older {
            self.links[older].newer = Some(index);
        }
        self.posted += 1;
        self.links.insert(Link { receive, selector, number: self.posted, older, newer: None });
        let shape = Shape::of(&selector);
        match self.shapes.iter_mut().find(|(other, _)| *other == shape) {
            Some((_, count)) => *count += 1,
            None => self.shapes.push((shape, 1)),
        }
    }

    /// The index of the oldest receive that admits the message.
    pub(crate) fn find(&self, envelope: &Envelope) -> Option<usize> {
        (self.shapes.iter())
            .filter_map(|(shape, _)| self.chains.get(&shape.selector_for(envelope)))
            .map(|chain| chain.oldest)
            .min_by_key(|&index| self.links[index].number)
    }

    /// The indices of the receives that `is_wanted` picks, oldest first. It looks at them all.
    pub(crate) fn pick(&self, mut is_wanted: impl FnMut(&Selector, &T) -> bool) -> Vec<usize> {
        let wanted = self.links.iter().filter(|(_, link)| is_wanted(&link.selector, &link.receive));
        let mut indices: Vec<_> = wanted.map(|(index, _)| index).collect();
        indices.sort_unstable_by_key(|&index| self.links[index].number);
        indices
    }

    pub(crate) fn get_mut(&mut self, index: usize) -> &mut T {
        &mut self.links[index].receive
    }

    pub(crate) fn remove(&mut self, index: usize) -> T {
        let Link { receive, selector, older, newer, .. } = self.links.remove(index);
        if let Some(older) = older {
            self.links[older].newer = newer;
        }
        if let Some(newer) = newer {
            self.links[newer].older = older;
        }
        if let Entry::Occupied(mut chain) = self.chains.entry(selector) {
            match (older, newer) {
                (None, None) => drop(chain.remove()),
                (None, Some(newer)) => chain.get_mut().oldest = newer,
                (Some(older), None) => chain.get_mut().newest = older,
                (Some(_), Some(_)) => {}
            }
        }
        let shape = Shape::of(&selector);
        self.shapes.retain_mut(|(other, count)| {
            *count -= usize::from(*other == shape);
            *count > 0
        });
        receive
    }
}
