//! What this process has used so far.

use std::fs;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use serde_json::{Value, json};

use crate::Outcome;

/// Of all threads, in the kernel too.
pub fn cpu_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).expect("it is not negative")
}

fn resident_kib() -> Outcome<u64> {
    let memory = fs::read_to_string("/proc/self/smaps_rollup")?;
    let kib = |name| {
        let line = memory.lines().find_map(|line| line.strip_prefix(name))?;
        line.split_whitespace().next()?.parse::<u64>().ok()
    };
    let parts = kib("Anonymous:").zip(kib("Pss_Shmem:")).ok_or("no figure for memory")?;
    Ok(parts.0 + parts.1)
}

/// All that can become resident without a further allocation. A ring's pages do so during its first lap.
fn allocated_kib() -> Outcome<u64> {
    let size = |line: &str| {
        let (range, rest) = line.split_once(' ')?;
        let [start, end] =
            <[_; 2]>::from(range.split_once('-')?).map(|it| u64::from_str_radix(it, 16));
        rest.starts_with("rw").then_some(end.ok()? - start.ok()?)
    };
    Ok(fs::read_to_string("/proc/self/maps")?.lines().filter_map(size).sum::<u64>() / 1024)
}

/// All that could leak.
#[allow(unsafe_code)]
pub fn holdings() -> Outcome<Value> {
    // SAFETY: it only reads the allocator's counts.
    let heap = unsafe { libc::mallinfo2() };
    Ok(json!({
        "heap_kib": (heap.uordblks + heap.hblkhd) / 1024,
        "resident_kib": resident_kib()?,
        "descriptors": fs::read_dir("/proc/self/fd")?.count(),
        "threads": fs::read_dir("/proc/self/task")?.count(),
    }))
}

/// Runs `round`, which returns how many messages it moved, to warm up and then to measure.
pub fn measure(mut round: impl FnMut() -> Outcome<usize>) -> Outcome<Value> {
    const WARM_UP: usize = 2;
    const ROUNDS: usize = 5;
    (0..WARM_UP).try_for_each(|_| round().map(drop))?;
    let (warm_kib, mut costs, mut messages) = (allocated_kib()?, Vec::new(), 0);
    for _ in 0..ROUNDS {
        let (before, moved) = (cpu_time(), round()?);
        costs.push((cpu_time() - before).as_secs_f64() * 1e6 / moved as f64);
        messages += moved;
    }
    costs.sort_by(f64::total_cmp);
    Ok(json!({
        "micros": costs[ROUNDS / 2],
        "messages": messages,
        "gained_kib": allocated_kib()? as f64 - warm_kib as f64,
        "resident_kib": resident_kib()?,
    }))
}
