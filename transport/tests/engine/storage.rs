//! The bounded tables, against the standard library's.

use std::collections::VecDeque;

use proptest::prelude::*;
use uenic_transport::storage::{Fifo, Heap, Index, List, Pool};

use crate::seeded;

const CAPACITY: u16 = 12;

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_pool_with_a_list_and_an_index_acts_as_a_queue_of_keys(steps in prop::collection::vec((0u8..3, 0u32..20), 0..200)) {
        let (mut pool, mut index) = (Pool::<u32, _>::new(&mut Heap, CAPACITY), Index::new(&mut Heap, CAPACITY));
        let (mut list, mut model) = (List::default(), VecDeque::new());
        for (action, key) in steps {
            let found = index.find(key, |id| pool[id] == key);
            prop_assert_eq!(found.is_some(), model.contains(&key));
            match found {
                Some(id) => {
                    pool.unlink(&mut list, id);
                    index.remove(key, id);
                    if action == 0 { pool.retire(id) } else { pool.release(id) }
                    prop_assert_eq!(pool.find(id.number()), None);
                    model.retain(|&other| other != key);
                }
                None if model.len() == CAPACITY.into() => prop_assert_eq!(pool.insert(key), None),
                None => {
                    let id = pool.insert(key).unwrap();
                    index.insert(key, id);
                    pool.push_back(&mut list, id);
                    model.push_back(key);
                }
            }
            prop_assert_eq!(pool.used_count(), model.len());
        }
        let order: VecDeque<_> = std::iter::from_fn(|| pool.release_first_if(&mut list, |_| true).map(|(_, &value)| value)).collect();
        prop_assert_eq!(order, model);
    }

    #[test]
    fn a_fifo_keeps_order_as_it_wraps(steps in prop::collection::vec(any::<Option<u8>>(), 0..200)) {
        let (mut fifo, mut model) = (Fifo::<u8, 5>::default(), VecDeque::new());
        for step in steps {
            prop_assert_eq!(fifo.room(), 5 - model.len());
            match step.filter(|_| fifo.room() > 0) {
                Some(value) => {
                    fifo.push(value);
                    model.push_back(value);
                }
                None => prop_assert_eq!(fifo.pop(), model.pop_front()),
            }
        }
    }
}
