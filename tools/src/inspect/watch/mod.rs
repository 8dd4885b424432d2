//! `stats --watch`: rates as they change.

mod history;
mod view;

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use history::{History, Sample};
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use serde_json::json;
use uenic::manage::Manager;

use super::spell::{bit_rate, per_second};
use super::stats;
use crate::interrupt::{self, CHECK_PERIOD};
use crate::{Global, output};

const NO_APPLICATION: &str = "no application";

pub fn run(
    global: &Global,
    manager: Manager,
    interval: Duration,
    count: Option<u64>,
) -> Result<()> {
    let name = manager.name();
    let history = History::new(sample(&manager)?);
    // From here on it only asks whoever has the device, and so never stands in an application's way.
    drop(manager);
    // On a thread of its own, so that an application that is stopped does not freeze the view.
    let (sender, samples) = mpsc::channel();
    let device = name.clone();
    thread::Builder::new()
        .spawn(move || sample_on(&device, interval, count, &sender))
        .context("could not start a thread")?;
    if global.json || !io::stdout().is_terminal() {
        return print_lines(global, history, &samples);
    }
    let mut terminal = ratatui::try_init().context("could not set the terminal up")?;
    let shown = show(&mut terminal, &name, history, &samples);
    // Dropping it would complain on standard error, and panic if that is gone too.
    let restored = terminal.show_cursor().and(ratatui::try_restore());
    std::mem::forget(terminal);
    shown.and(restored).context("could not use the terminal")
}

fn sample(manager: &Manager) -> uenic::Result<Sample> {
    let stats = manager.stats()?;
    let counters = stats::counters(&stats);
    let user = stats.stale_because.unwrap_or_else(|| match manager.application() {
        Some(application) => format!("{} (PID {})", application.program, application.pid),
        None => NO_APPLICATION.into(),
    });
    Ok(Sample { time: Instant::now(), user, counters })
}

fn sample_on(device: &str, interval: Duration, count: Option<u64>, samples: &Sender<Sample>) {
    let without_counters = |user| Sample { time: Instant::now(), user, counters: Vec::new() };
    for _ in 0..count.unwrap_or(u64::MAX) {
        thread::sleep(interval);
        let asked =
            Manager::attach(device).and_then(|manager| manager.as_ref().map(sample).transpose());
        let sample = match asked {
            Ok(sample) => sample.unwrap_or_else(|| without_counters(NO_APPLICATION.into())),
            Err(error) => without_counters(error.to_string()),
        };
        if samples.send(sample).is_err() {
            return;
        }
    }
}

fn print_lines(global: &Global, mut history: History, samples: &Receiver<Sample>) -> Result<()> {
    while !interrupt::requested() {
        match samples.recv_timeout(CHECK_PERIOD) {
            Ok(sample) => history.add(sample),
            Err(RecvTimeoutError::Timeout) => continue,
            Err(RecvTimeoutError::Disconnected) => break,
        }
        let rate = |name| history.rate(name);
        let line = format!(
            "tx {} {}  rx {} {}  resent {}  dropped {}  {}",
            bit_rate(rate("tx_bytes")),
            per_second(rate("tx_pkts")),
            bit_rate(rate("rx_bytes")),
            per_second(rate("rx_pkts")),
            per_second(rate("retrans_pkts")),
            per_second(rate("rx_drops")),
            history.user(),
        );
        let rates = history.totals().iter().map(|c| (c.name.to_owned(), rate(c.name).into()));
        let fields = json!({
            "user": history.user(),
            "counters": stats::fields(history.totals()),
            "per_second": serde_json::Map::from_iter(rates),
        });
        global.report(&fields, &[line])?;
    }
    Ok(())
}

fn show(
    terminal: &mut ratatui::DefaultTerminal,
    name: &str,
    mut history: History,
    samples: &Receiver<Sample>,
) -> io::Result<()> {
    let (name, mut is_stale) = (output::escape(name), true);
    while !interrupt::requested() {
        if std::mem::take(&mut is_stale) {
            terminal.draw(|frame| view::draw(frame, &name, &history))?;
        }
        match samples.recv_timeout(CHECK_PERIOD) {
            Ok(sample) => {
                history.add(sample);
                is_stale = true;
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => break,
        }
        while event::poll(Duration::ZERO)? {
            match event::read()? {
                // The terminal is raw, so Ctrl-C comes as a key.
                Event::Key(key) => match (key.code, key.modifiers) {
                    (KeyCode::Char('q' | 'Q') | KeyCode::Esc, _)
                    | (KeyCode::Char('c'), KeyModifiers::CONTROL) => return Ok(()),
                    _ => {}
                },
                _ => is_stale = true,
            }
        }
    }
    Ok(())
}
