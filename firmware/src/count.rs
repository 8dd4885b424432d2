//! Adding to a counter on the short way.

use core::hint::cold_path;

/// `*total += amount`. A 32-bit core leaves the upper half alone unless there is a carry.
#[inline(always)]
pub(crate) fn count(total: &mut u64, amount: u32) {
    if cfg!(target_arch = "riscv32") {
        count_by_halves(total, amount)
    } else {
        *total += u64::from(amount)
    }
}

#[inline(always)]
fn count_by_halves(total: &mut u64, amount: u32) {
    let halves: &mut [u32; 2] = zerocopy::transmute_mut!(total);
    let low = usize::from(cfg!(target_endian = "big"));
    let carries;
    (halves[low], carries) = halves[low].overflowing_add(amount);
    if carries {
        cold_path();
        halves[1 - low] += 1;
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_carry_reaches_the_upper_half() {
        for (start, amount) in [(5, 7), (u64::from(u32::MAX), 1), ((3 << 32) - 9, u32::MAX)] {
            let mut total = start;
            super::count_by_halves(&mut total, amount);
            assert_eq!(total, start + u64::from(amount));
        }
    }
}
