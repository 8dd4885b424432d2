//! SIGINT and SIGTERM, turned into an orderly return.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{process, thread};

use anyhow::{Context, Result, ensure};
use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

/// No wait is longer than this, so that a signal is noticed.
pub const CHECK_PERIOD: Duration = Duration::from_millis(50);
/// Enough to tell the peer and to let the device linger.
const GRACE: Duration = Duration::from_secs(5);

static REQUESTED: AtomicBool = AtomicBool::new(false);

pub fn catch_signals() -> Result<()> {
    // With SIGXFSZ caught, a write past the limit on file size is an error that the peer hears of.
    let mut signals =
        Signals::new([SIGINT, SIGTERM, SIGXFSZ]).context("could not catch signals")?;
    let watch = move || {
        signals.forever().find(|&signal| signal != SIGXFSZ);
        REQUESTED.store(true, Relaxed);
        // The command may be stuck in a system call, such as a write to a terminal that is paused.
        thread::sleep(GRACE);
        process::exit(1);
    };
    thread::Builder::new().spawn(watch).context("could not start a thread")?;
    Ok(())
}

/// Whether the user has asked the command to stop.
pub fn requested() -> bool {
    REQUESTED.load(Relaxed)
}

/// Fails once the user has asked the command to stop.
pub fn check() -> Result<()> {
    ensure!(!requested(), "interrupted");
    Ok(())
}
