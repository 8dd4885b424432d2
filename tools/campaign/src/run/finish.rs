//! The end of a seed: the faults stop, traffic must resume, all must complete, and nothing may be left.

use std::time::Duration;

use uenic::inspect::Phase;
use uenic::sim::Faults;

use super::weather::RESUMES_WITHIN;
use super::{Run, note};
use crate::Kind;
use crate::check::Op;
use crate::figures::Count;
use crate::plan::UNRESPONSIVE_AFTER;
use crate::violation::{Checked, broken, require};

/// The longest that the manual lets an operation wait is for a context: twice a peer's deadline.
/// A long message can wait for that at each end.
const ALL_ENDS_WITHIN: Duration = UNRESPONSIVE_AFTER.saturating_mul(5);
/// A target remembers a context for 60 s after a silence of a peer's deadline.
const CONTEXTS_END_WITHIN: Duration = Duration::from_secs(130);
/// Each round of repairs can bring one more failed device to light.
const MOST_REPAIRS: usize = 6;

impl Run {
    pub(super) fn finish(&mut self) -> Checked {
        self.calm_down()?;
        let first_fresh = self.ledger.next_id();
        self.check_traffic_resumes()?;
        self.check_all_ends()?;
        self.check_contexts_close()?;
        self.ledger.check_none_is_passed_over(first_fresh)?;
        self.ledger.audit()?;
        (0..self.hosts.len()).try_for_each(|host| self.end_process(host, true))?;
        self.ledger.audit()?;
        let watch = self.watch.lock();
        self.figures.count(Count::PsnWraps, watch.psns.count());
        self.figures.count(Count::IdWraps, watch.message_ids.count());
        self.figures.count(Count::RingWraps, watch.ring_indices.count());
        self.figures.count(Count::Packets, self.fabric.stats().carried);
        self.fabric.finish().expect("the capture or the trace cannot be written");
        Ok(())
    }

    fn calm_down(&mut self) -> Checked {
        note!(self, "the faults stop");
        self.fabric.set_faults(Faults::default()).expect("they are chances");
        self.fabric.mend();
        self.watch.lock().burst.0 = Duration::ZERO;
        self.end_outages();
        for _ in 0..MOST_REPAIRS {
            (0..self.hosts.len()).try_for_each(|host| self.repair(host))?;
            let has_failed = |run: &Self| run.weather.cards.iter().any(|card| card.has_failed);
            self.pass_until(4 * RESUMES_WITHIN, |run| {
                run.is_calm() && !run.is_shaken() || has_failed(run)
            })?;
            if self.is_calm() && !has_failed(self) {
                return Ok(());
            }
        }
        broken!(Resumes, "devices go on failing after the faults have stopped")
    }

    /// Each endpoint reaches each of its kind. No fault is a cause for these to fail.
    fn check_traffic_resumes(&mut self) -> Checked {
        note!(self, "traffic resumes");
        let (first, hosts) = (self.ledger.next_id(), self.hosts.len());
        for (from, to) in (0..hosts * hosts)
            .map(|pair| (pair / hosts, pair % hosts))
            .filter(|(from, to)| from != to)
        {
            let slot = self.any_slot();
            let other = self.dice.pick(&[Kind::Write, Kind::Read, Kind::Atomic]);
            for kind in [Kind::Send, other] {
                self.post_to(kind, (from, slot), (to, slot), true)?;
            }
        }
        let fresh = first..self.ledger.next_id();
        let is_open = |op: &&Op| op.work.target().is_some() && op.end.is_none();
        let limit = if self.plan.is_crowded() { UNRESPONSIVE_AFTER } else { RESUMES_WITHIN };
        self.pass_until(limit, |run| !run.ledger.ops[fresh.clone()].iter().any(|op| is_open(&op)))?;
        match self.ledger.ops[fresh].iter().find(is_open) {
            Some(op) => broken!(Resumes, "{op} was posted after the faults, and is stuck"),
            None => Ok(()),
        }
    }

    fn check_all_ends(&mut self) -> Checked {
        let is_quiet = |run: &Self| {
            run.ledger.in_flight == 0 && !run.ledger.ops.iter().any(|op| run.ledger.is_owed(op))
        };
        self.pass_until(ALL_ENDS_WITHIN, is_quiet)?;
        if let Some(op) =
            self.ledger.ops.iter().find(|op| op.work.target().is_some() && op.end.is_none())
        {
            broken!(CompletesOnce, "{op} never completes");
        }
        // A receive that cannot be cancelled has a message, and must end by itself.
        let (mut matched, hosts) = (Vec::new(), self.hosts.len());
        for (host, slot) in
            (0..hosts * self.plan.services.len()).map(|nth| (nth % hosts, nth / hosts))
        {
            if self.plan.services[slot].is_matching {
                for (id, _) in self.receives_of(host, slot) {
                    self.cancel_receive(host, slot, id);
                    matched.push(id);
                }
            }
        }
        let open =
            |run: &Self| matched.iter().copied().find(|&id| run.ledger.ops[id].end.is_none());
        self.pass_until(ALL_ENDS_WITHIN, |run| open(run).is_none())?;
        match open(self) {
            Some(id) => {
                broken!(CompletesOnce, "{} has a message, but never completes", self.ledger.ops[id])
            }
            None => Ok(()),
        }
    }

    /// Meanwhile late copies arrive, to receives that are posted.
    fn check_contexts_close(&mut self) -> Checked {
        let waits_for_retired = self.dice.percent(10);
        let (end, mut pause) =
            (self.fabric.now() + CONTEXTS_END_WITHIN, Duration::from_millis(1100));
        loop {
            self.fabric.run_for(pause);
            self.pass(Duration::ZERO)?;
            let mut open = None;
            for host in 0..self.hosts.len() {
                let contexts = self.process(host).device.manager().contexts();
                let Some(contexts) = self.tolerate(host, "listing contexts", contexts)? else {
                    broken!(Resumes, "device {host} failed after the faults had stopped")
                };
                let mut targets = contexts
                    .targets
                    .iter()
                    .filter(|it| waits_for_retired || it.phase != Phase::Retired);
                open = (open
                    .or(contexts.initiators.first().map(|it| format!("card {host} keeps {it:?}"))))
                .or(targets.next().map(|it| format!("card {host} keeps {it:?}")));
            }
            let Some(open) = open else { return Ok(()) };
            require!(self.fabric.now() < end, NoLeak, "{open}");
            pause += pause / 2;
        }
    }
}
