//! Which faults are at work, which have hit anything, and when all has been calm for long enough.

use std::time::Duration;

use uenic::sim::{CardFault, Faults, Strike};

use super::{Run, note};
use crate::Kind;
use crate::check::Shake;
use crate::violation::{Checked, broken, require};

/// Traffic resumes within this of the last fault, if the applications are polling.
pub(super) const RESUMES_WITHIN: Duration = Duration::from_secs(1);
/// A longer gap between two rounds of polls is time in which nobody could notice a fault.
const ATTENTION_SPAN: Duration = Duration::from_millis(100);
/// Outages that add up to more than this may run a peer's deadline out. On a lossy network that
/// comes sooner, as timers that have backed off get few tries.
const BRIEF_OUTAGES: Duration = Duration::from_millis(1500);
pub(super) const BRIEF_LOSSY_OUTAGES: Duration = Duration::from_millis(50);
/// The driver gives a card up after so many failures of its firmware and of its recovery image.
const FAILURES_TO_GIVE_UP: u32 = 4;

#[derive(Default)]
pub(super) struct CardState {
    /// Since its process started.
    pub(super) strikes: u32,
    /// Faults that wait for their moments.
    pub(super) aimed: u32,
    pub(super) is_removed: bool,
    /// It has been removed since its process started.
    pub(super) was_removed: bool,
    pub(super) crashes_at_start: bool,
    pub(super) has_failed: bool,
    /// An update was stopped, and may have left an image on trial.
    pub(super) may_be_on_trial: bool,
}

impl CardState {
    pub(super) fn may_fail_for_good(&self) -> bool {
        self.was_removed || self.strikes >= FAILURES_TO_GIVE_UP
    }

    fn is_troubled(&self) -> bool {
        self.aimed > 0 || self.is_removed || self.crashes_at_start || self.has_failed
    }
}

/// A fault that lasts, and has yet to hit anything.
struct Episode {
    kind: Kind,
    host: usize,
    /// What its count of harm stood at.
    harm: u64,
}

pub(super) struct Weather {
    pub(super) cards: Vec<CardState>,
    episodes: Vec<Episode>,
    had_work: bool,
    outages: Duration,
    /// No fault has been at work since, and the applications have been polling.
    calm_since: Duration,
    last_attention: Duration,
}

impl Weather {
    pub(super) fn new(cards: usize) -> Self {
        Self {
            cards: (0..cards).map(|_| CardState::default()).collect(),
            episodes: Vec::new(),
            had_work: false,
            outages: Duration::ZERO,
            calm_since: Duration::ZERO,
            last_attention: Duration::ZERO,
        }
    }

    pub(super) fn outages(&self) -> Duration {
        self.outages
    }
}

fn kind_of(fault: CardFault) -> Kind {
    match fault {
        CardFault::Crash => Kind::Crash,
        CardFault::Hang => Kind::Hang,
        CardFault::Stall => Kind::Stall,
        CardFault::DmaFault => Kind::IommuFault,
        CardFault::Reset => Kind::Reset,
        CardFault::Removal => Kind::Removal,
        other => unreachable!("the campaign never strikes with {other:?}"),
    }
}

impl Run {
    /// Catches up with what has happened inside the simulator.
    pub(super) fn observe(&mut self) -> Checked {
        self.ledger.set_time(self.fabric.now());
        for host in 0..self.hosts.len() {
            let card = &self.weather.cards[host];
            if card.aimed > 0 || card.crashes_at_start {
                self.fabric.take_strikes(host).into_iter().for_each(|it| self.suffer(host, it));
            }
        }
        self.count_hits();
        if let Some((card, access)) = self.watch.lock().trespass.take() {
            let verb = if access.is_write { "wrote" } else { "read" };
            let len = access.addresses.len();
            broken!(Memory, "card {card} {verb} {len} bytes of a buffer that the application held");
        }
        require!(self.fabric.stats().stray_dma == 0, Memory, "a card reached for unmapped memory");
        Ok(())
    }

    fn suffer(&mut self, host: usize, Strike { time, fault }: Strike) {
        note!(self, "card {host} was struck by {fault:?} at {:.6}", time.as_secs_f64());
        let card = &mut self.weather.cards[host];
        card.strikes += 1;
        card.is_removed |= fault == CardFault::Removal;
        card.was_removed |= card.is_removed;
        if !(card.crashes_at_start && fault == CardFault::Crash) {
            card.aimed = card.aimed.saturating_sub(1);
            if self.ledger.was_busy(host, time) {
                self.figures.hit(kind_of(fault));
            }
        }
        self.shake(host, kind_of(fault), time);
    }

    /// From `from` on, `kind` may cost the host its operations.
    pub(super) fn shake(&mut self, host: usize, kind: Kind, from: Duration) {
        self.ledger.shakes.push(Shake { host, kind, from, until: None });
        self.disturb(Duration::ZERO);
    }

    /// It is not calm for so long from now.
    pub(super) fn disturb(&mut self, duration: Duration) {
        self.weather.calm_since = self.weather.calm_since.max(self.fabric.now() + duration);
    }

    /// Packets to or from `hosts` are lost for so long from now.
    pub(super) fn note_outage(&mut self, kind: Kind, hosts: &[usize], duration: Duration) {
        self.weather.outages += duration;
        self.disturb(duration);
        let brief =
            if self.plan.loss == Faults::default() { BRIEF_OUTAGES } else { BRIEF_LOSSY_OUTAGES };
        if self.weather.outages > brief {
            let now = self.fabric.now();
            hosts.iter().for_each(|&host| self.shake(host, kind, now));
        }
    }

    /// The outages that were to last longer have ended now.
    pub(super) fn end_outages(&mut self) {
        self.weather.calm_since = self.weather.calm_since.min(self.fabric.now());
    }

    /// Every application has just polled. Shakes end here, once it has been calm for long enough.
    pub(super) fn note_attention(&mut self) {
        let now = self.fabric.now();
        let last = std::mem::replace(&mut self.weather.last_attention, now);
        let is_hoarding = self.hosts.iter().any(|it| it.as_ref().is_none_or(|it| it.is_hoarding()));
        if now - last > ATTENTION_SPAN && self.is_shaken()
            || is_hoarding
            || self.weather.cards.iter().any(CardState::is_troubled)
        {
            self.disturb(Duration::ZERO);
        } else if self.is_calm() {
            self.ledger.shakes.iter_mut().for_each(|shake| _ = shake.until.get_or_insert(now));
        }
    }

    pub(super) fn is_shaken(&self) -> bool {
        self.ledger.shakes.iter().any(|shake| shake.until.is_none())
    }

    pub(super) fn is_calm(&self) -> bool {
        self.weather.calm_since.is_zero()
            || self.fabric.now() >= self.weather.calm_since + RESUMES_WITHIN
    }

    pub(super) fn begin_episode(&mut self, kind: Kind, host: usize) {
        self.figures.inject(kind);
        let harm = self.harm(kind, host);
        self.weather.episodes.retain(|episode| episode.kind != kind);
        self.weather.episodes.push(Episode { kind, host, harm });
    }

    /// A count that grows when a fault of this kind does something.
    fn harm(&self, kind: Kind, host: usize) -> u64 {
        match kind {
            Kind::Loss => self.fabric.stats().lost - self.watch.lock().dropped,
            Kind::LossBurst => self.watch.lock().lost_in_bursts,
            Kind::LateDuplicates => self.fabric.stats().late_copies,
            Kind::Split => self.fabric.stats().cut_off,
            Kind::LostInterrupts => self.fabric.interrupts_lost(host),
            Kind::FewContexts => self.watch.lock().full_nacks,
            _ => unreachable!("{kind} does not last"),
        }
    }

    /// An episode hits work if it does harm between two looks, at the first of which work was in flight.
    fn count_hits(&mut self) {
        let had_work = std::mem::replace(&mut self.weather.had_work, self.ledger.in_flight > 0);
        let mut episodes = std::mem::take(&mut self.weather.episodes);
        episodes.retain_mut(|episode| {
            let harm = self.harm(episode.kind, episode.host);
            let has_hit = std::mem::replace(&mut episode.harm, harm) < harm && had_work;
            if has_hit {
                self.figures.hit(episode.kind);
            }
            !has_hit
        });
        self.weather.episodes = episodes;
    }
}
