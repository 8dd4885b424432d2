//! Order and arithmetic of sequence numbers, above all across the wrap.

use proptest::prelude::*;
use uenic_transport::Psn;

use crate::seeded;

/// Any PSN, but most often one near where the unsigned or the signed value wraps.
pub fn any_psn() -> impl Strategy<Value = Psn> {
    let near = |edge: u32| (-300..300).prop_map(move |step| edge.wrapping_add_signed(step));
    prop_oneof![any::<u32>(), near(0), near(1 << 31)].prop_map(Psn)
}

#[test]
fn zero_follows_the_largest_psn() {
    assert_eq!(Psn(u32::MAX) + 1, Psn(0));
    assert_eq!(Psn(0) - 1, Psn(u32::MAX));
    assert_eq!(Psn(2) - Psn(u32::MAX), 3);
    assert!(Psn(0).is_after(Psn(u32::MAX)));
}

#[test]
fn psns_half_the_circle_apart_have_no_order() {
    assert!(!Psn(0).is_after(Psn(1 << 31)));
    assert!(!Psn(1 << 31).is_after(Psn(0)));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn steps_add_modulo_two_to_the_32_and_can_be_undone(psn in any_psn(), steps: i32) {
        let moved = psn + steps;
        assert_eq!(i64::from(moved.0), (i64::from(psn.0) + i64::from(steps)).rem_euclid(1 << 32));
        assert_eq!(moved - steps, psn);
        assert_eq!(moved - psn, steps);
    }

    #[test]
    fn a_psn_less_than_half_the_circle_ahead_is_the_later(
        first in any_psn(),
        steps in prop_oneof![1..600, 1..=i32::MAX, Just(i32::MAX)],
    ) {
        let second = first + steps;
        assert!(second.is_after(first) && !first.is_after(second) && !first.is_after(first));
        assert_eq!((first.later(second), second.later(first)), (second, second));
        assert_eq!((first.earlier(second), second.earlier(first)), (first, first));
    }
}
