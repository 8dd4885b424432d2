//! Injecting each kind of fault, and ending them.

use std::time::Duration;

use uenic::Address;
use uenic::sim::{CardFault, PacketKind, When};

use super::weather::BRIEF_LOSSY_OUTAGES;
use super::{Run, note};
use crate::Kind;
use crate::figures::Count;
use crate::violation::Checked;

/// Just under the packet lifetime, which queues and the path add to.
const LATEST_DUPLICATE_US: usize = 240_000;
/// Larger tables take too long to fill.
const MOST_HOARDED: usize = 256;

impl Run {
    pub(super) fn inject(&mut self, kind: Kind, host: usize) -> Checked {
        if kind == Kind::Update {
            return self.update(host);
        }
        self.stir(host)?;
        let pause = self.dice.below(15) as u64;
        self.fabric.run_for(Duration::from_micros(pause));
        match kind {
            Kind::LossBurst => self.start_burst(),
            Kind::LateDuplicates => self.delay_duplicates(),
            Kind::Split => self.split(host),
            Kind::PeerRestart => return self.restart(host),
            Kind::Crash => self.aim(kind, host, CardFault::Crash),
            Kind::Hang => self.aim(kind, host, CardFault::Hang),
            Kind::Stall => self.aim(kind, host, CardFault::Stall),
            Kind::Reset => self.aim(kind, host, CardFault::Reset),
            Kind::Removal => self.aim(kind, host, CardFault::Removal),
            Kind::IommuFault => self.aim(kind, host, CardFault::DmaFault),
            Kind::CrashLoop => self.start_crash_loop(host),
            Kind::LostInterrupts => {
                self.begin_episode(kind, host);
                self.fabric.lose_interrupts(host, self.dice.spread(1, 200) as u64);
            }
            Kind::FullTables => return self.fill_tables(host),
            _ => unreachable!("{kind} is no step"),
        }
        // Some faults are outlasted at once, and others overlap with whatever comes next.
        if self.dice.percent(25) {
            let duration = self.dice.micros(20_000, 3_000_000);
            self.pass(duration)?;
        }
        Ok(())
    }

    fn draw_outage(&mut self) -> Duration {
        if self.plan.is_gentle {
            let left = BRIEF_LOSSY_OUTAGES.saturating_sub(self.weather.outages());
            return self.dice.micros(20, 20_000).min(left);
        }
        if self.dice.percent(15) {
            self.dice.micros(3_000_000, 9_000_000)
        } else {
            self.dice.micros(20, 1_000_000)
        }
    }

    fn start_burst(&mut self) {
        let (duration, percent) = (self.draw_outage(), self.dice.pick(&[50, 80, 100]));
        note!(self, "{percent}% of packets are lost for {duration:?}");
        self.begin_episode(Kind::LossBurst, 0);
        self.watch.lock().burst = (self.fabric.now() + duration, percent);
        self.note_outage(Kind::LossBurst, &Vec::from_iter(0..self.hosts.len()), duration);
    }

    fn delay_duplicates(&mut self) {
        let chance = self.dice.pick(&[0.05, 0.2, 0.6]);
        let longest = if self.dice.percent(50) {
            LATEST_DUPLICATE_US
        } else {
            self.dice.spread(20, LATEST_DUPLICATE_US)
        };
        note!(self, "a share of {chance} of packets is copied, up to {longest} µs late");
        self.begin_episode(Kind::LateDuplicates, 0);
        self.ledger.has_duplicates = true;
        self.fabric
            .delay_duplicates(chance, Duration::from_micros(longest as u64))
            .expect("it is a chance");
    }

    fn split(&mut self, host: usize) {
        let (duration, other) = (self.draw_outage(), self.any_host());
        self.begin_episode(Kind::Split, host);
        let side = if self.dice.percent(30) { vec![host, other] } else { vec![host] };
        if other != host && self.dice.percent(40) {
            note!(self, "nothing passes from card {host} to card {other} for {duration:?}");
            self.fabric.cut(host, other, duration);
        } else {
            note!(self, "cards {side:?} are split from the others for {duration:?}");
            self.fabric.split(&side, duration);
        }
        self.note_outage(Kind::Split, &side, duration);
    }

    fn aim(&mut self, kind: Kind, host: usize, fault: CardFault) {
        let when = match self.dice.below(10) {
            0..=1 => When::Now,
            2..=3 => When::After(self.dice.micros(1, 500_000)),
            4..=6 => When::Sending(PacketKind::Ack, self.dice.pick(&[1, 1, 2, 5])),
            7 => When::Sending(
                self.dice.pick(&[PacketKind::Data, PacketKind::Control]),
                self.dice.spread(1, 8) as u64,
            ),
            _ => When::Dma(self.dice.spread(1, 200) as u64),
        };
        note!(self, "{fault:?} is aimed at card {host}: {when:?}");
        self.figures.inject(kind);
        self.weather.cards[host].aimed += 1;
        self.fabric.strike(host, fault, when);
    }

    fn start_crash_loop(&mut self, host: usize) {
        let lifetime =
            if self.dice.percent(30) { Duration::ZERO } else { self.dice.micros(5, 100_000) };
        note!(self, "card {host} crashes, and will {lifetime:?} after every start");
        self.count_at_once(Kind::CrashLoop, host);
        self.weather.cards[host].crashes_at_start = true;
        self.fabric.crash_at_every_start(host, Some(lifetime));
        self.fabric.crash(host);
    }

    pub(super) fn count_at_once(&mut self, kind: Kind, host: usize) {
        self.figures.inject(kind);
        if self.ledger.was_busy(host, self.fabric.now()) {
            self.figures.hit(kind);
        }
    }

    fn restart(&mut self, host: usize) -> Checked {
        self.count_at_once(Kind::PeerRestart, host);
        self.shake(host, Kind::PeerRestart, self.fabric.now());
        // A process that is killed says no goodbye.
        let is_unheard = self.dice.percent(50);
        if is_unheard {
            note!(self, "host {host} is killed");
            self.watch.lock().muted = Some(host);
        }
        self.end_process(host, false)?;
        self.watch.lock().muted = None;
        if self.dice.percent(70) { self.repair(host) } else { Ok(()) }
    }

    fn fill_tables(&mut self, host: usize) -> Checked {
        let address = Address::new(self.fabric.ip(host));
        let Some(process) = &mut self.hosts[host] else { return Ok(()) };
        let (device, info) = (&process.device, process.device.info());
        if info.max_regions.max(info.max_address_handles) > MOST_HOARDED {
            return Ok(());
        }
        process.hoard.0.extend(std::iter::from_fn(|| device.region(1).ok()));
        process.hoard.1.extend(std::iter::from_fn(|| device.address_handle(address).ok()));
        let refusals = (device.region(1).map(drop), device.address_handle(address).map(drop));
        self.count_at_once(Kind::FullTables, host);
        self.shake(host, Kind::FullTables, self.fabric.now());
        self.tolerate(host, "making a region", refusals.0)?;
        self.tolerate(host, "making an address handle", refusals.1).map(drop)
    }

    /// Ends a host's faults, and starts its process again if it has to.
    pub(super) fn repair(&mut self, host: usize) -> Checked {
        self.observe()?;
        self.fabric.call_off_strikes(host);
        self.fabric.lose_interrupts(host, 0);
        self.fabric.delay_duplicates(0.0, Duration::ZERO).expect("it is a chance");
        if self.weather.cards[host].crashes_at_start {
            // The firmware that runs now is still doomed.
            self.fabric.crash_at_every_start(host, None);
            self.pass(Duration::from_millis(101))?;
        }
        let card = &mut self.weather.cards[host];
        (card.aimed, card.crashes_at_start) = (0, false);
        if std::mem::take(&mut card.is_removed) {
            note!(self, "card {host} is put back");
            self.fabric.revive(host);
            self.disturb(Duration::ZERO);
        }
        if self.weather.cards[host].has_failed {
            self.figures.count(Count::FailedDevices, 1);
            self.shake(host, Kind::PeerRestart, self.fabric.now());
            self.end_process(host, false)?;
        }
        let Some(process) = &mut self.hosts[host] else {
            self.weather.cards[host] = Default::default();
            self.disturb(Duration::ZERO);
            return self.start_process(host);
        };
        process.hoard = Default::default();
        self.end_trial(host);
        for slot in 0..self.plan.services.len() {
            if self.slot(host, slot).is_some_and(|slot| slot.is_drained) {
                self.drain_or_resume(host, slot)?;
            }
        }
        self.furnish(host)
    }
}
