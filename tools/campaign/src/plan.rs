//! What a seed decides before anything runs.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use uenic::Transport;
use uenic::sim::Faults;

use crate::dice::Dice;
use crate::{Kind, Scenario};

/// The longest message, write or read: more than a context's turn of 32 KiB.
pub(crate) const LONGEST_BYTES: usize = 40 << 10;
/// How long a peer may be silent. Shorter than the defaults, so that a seed can outlast them.
pub(crate) const UNREACHABLE_AFTER: Duration = Duration::from_secs(4);
pub(crate) const UNRESPONSIVE_AFTER: Duration = Duration::from_secs(5);

const PLAN_STREAM: u64 = u64::MAX;

/// Each host has one endpoint for each of a plan's services.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Service {
    pub(crate) kind: Kind,
    pub(crate) transport: Transport,
    pub(crate) is_matching: bool,
}

const SERVICES: [(Kind, Transport, usize); 7] = [
    (Kind::Rud, Transport::Rud, 3),
    (Kind::Rod, Transport::Rod, 3),
    (Kind::Srd, Transport::Srd, 3),
    (Kind::Rudi, Transport::Rudi, 2),
    (Kind::Uud, Transport::Uud, 1),
    (Kind::Tagged, Transport::Rud, 4),
    (Kind::TaggedRod, Transport::Rod, 1),
];

/// With their weights in a seed that has them, and how many seeds in a hundred do.
const STEPS: [(Kind, usize, usize); 17] = [
    (Kind::Send, 200, 100),
    (Kind::Receive, 150, 100),
    (Kind::Poll, 300, 100),
    (Kind::Repair, 15, 100),
    (Kind::Write, 90, 75),
    (Kind::Read, 70, 75),
    (Kind::Atomic, 70, 75),
    (Kind::Probe, 10, 50),
    (Kind::Refusal, 20, 40),
    (Kind::Cancel, 15, 50),
    (Kind::Claim, 25, 50),
    (Kind::Idle, 12, 70),
    (Kind::NewEndpoint, 12, 35),
    (Kind::NewHandle, 20, 35),
    (Kind::NewWindow, 12, 35),
    (Kind::Flush, 10, 25),
    (Kind::Drain, 12, 25),
];
/// With these, the other tables are small but the contexts suffice.
pub(crate) const MANY_CONTEXTS: u16 = 64;
const FAULT_WEIGHT: usize = 8;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Machine {
    pub(crate) offload: bool,
    /// Its application sleeps on its queues, and does not spin.
    pub(crate) waits: bool,
    /// Of reads and of writes.
    pub(crate) dma_delays: Option<(Duration, Duration)>,
}

#[derive(Debug)]
pub(crate) struct Plan {
    pub(crate) machines: Vec<Machine>,
    pub(crate) services: Vec<Service>,
    pub(crate) payload_mtu: usize,
    pub(crate) is_ipv6: bool,
    pub(crate) is_near_wraps: bool,
    pub(crate) is_keyed: bool,
    pub(crate) few_contexts: Option<u16>,
    pub(crate) loss: Faults,
    /// Its faults give no operation a reason to fail.
    pub(crate) is_gentle: bool,
    /// Its applications post a receive for each that ends.
    pub(crate) reposts: bool,
    pub(crate) steps: u32,
    weights: Vec<(Kind, usize)>,
}

impl Plan {
    /// What is left out is drawn all the same, so that the rest stays as it was.
    pub(crate) fn of(scenario: &Scenario) -> Self {
        let dice = &mut Dice::new(scenario.seed, PLAN_STREAM);
        let allows = |kind| !scenario.without.contains(&kind);
        let is_gentle = dice.percent(25);
        let machines = (0..dice.pick(&[2, 3, 3, 4]))
            .map(|_| Machine {
                offload: !(dice.percent(15) && allows(Kind::OffloadOff)),
                waits: dice.percent(50),
                dma_delays: Some((dice.micros(1, 20), dice.micros(1, 20)))
                    .filter(|_| dice.percent(25) && allows(Kind::SlowDma)),
            })
            .collect();
        let mut weights: Vec<_> = (STEPS.iter().filter(|step| dice.percent(step.2)))
            .map(|&(kind, weight, _)| (kind, weight))
            .collect();
        let share = if is_gentle { 50 } else { dice.pick(&[10, 20, 35]) };
        let faults =
            Kind::faults().filter(|kind| dice.percent(share) && (kind.is_gentle() || !is_gentle));
        let mut faults: BTreeSet<_> = faults.collect();
        let has_loss = (faults.remove(&Kind::Loss) | dice.percent(30)) && allows(Kind::Loss);
        let has_few_contexts = faults.remove(&Kind::FewContexts) && allows(Kind::FewContexts);
        let has_small_tables = faults.contains(&Kind::FullTables) && allows(Kind::FullTables);
        weights.extend(faults.into_iter().map(|kind| (kind, FAULT_WEIGHT)));
        let mut plan = Self {
            machines,
            services: services(dice, allows),
            payload_mtu: dice.pick(&[1024, 2048, 4096, 4096]),
            is_ipv6: dice.percent(15),
            few_contexts: Some(dice.pick(&[2, 3, 4, 8]))
                .filter(|_| has_few_contexts)
                .or(has_small_tables.then_some(MANY_CONTEXTS)),
            loss: Some(loss(dice)).filter(|_| has_loss).unwrap_or_default(),
            is_near_wraps: dice.percent(70) && allows(Kind::NearWraps),
            is_gentle,
            reposts: dice.percent(60),
            steps: 60 + dice.below(180) as u32,
            is_keyed: dice.percent(8) && allows(Kind::Keys),
            weights,
        };
        if plan.is_keyed {
            // Its packets are numbered from the time of day, so a flipped bit would not replay.
            plan.loss.corrupt = 0.0;
        }
        plan
    }

    /// Whether peers must take turns with the contexts, for which no time is promised.
    pub(crate) fn is_crowded(&self) -> bool {
        self.few_contexts.is_some_and(|contexts| contexts < MANY_CONTEXTS)
    }

    pub(crate) fn draw_step(&self, dice: &mut Dice) -> Kind {
        dice.weighted(&self.weights)
    }
}

fn services(dice: &mut Dice, allows: impl Fn(Kind) -> bool) -> Vec<Service> {
    let choices = SERVICES.map(|(kind, transport, weight)| {
        let is_matching = matches!(kind, Kind::Tagged | Kind::TaggedRod);
        (Service { kind, transport, is_matching }, weight)
    });
    let drawn: Vec<_> = (0..1 + dice.below(3)).map(|_| dice.weighted(&choices)).collect();
    drawn.into_iter().filter(|service| allows(service.kind)).collect()
}

fn loss(dice: &mut Dice) -> Faults {
    let mut chance = |most| dice.pick(&[0.0, 0.1, 0.3, 1.0]) * most;
    Faults::new()
        .loss(chance(0.09) + 0.01)
        .duplicate(chance(0.1))
        .corrupt(chance(0.02))
        .reorder(chance(0.3))
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { payload_mtu, is_ipv6, is_keyed, few_contexts, loss, reposts, .. } = self;
        let services: Vec<_> = self.services.iter().map(|service| service.kind).collect();
        write!(
            f,
            "{services:?} at MTU {payload_mtu}, IPv6 {is_ipv6}, keys {is_keyed}, reposts {reposts}, "
        )?;
        write!(f, "few contexts {few_contexts:?}, {loss:?}")
    }
}
