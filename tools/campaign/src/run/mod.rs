//! One seed, from the first card's start to the last check.

mod faults;
mod finish;
mod host;
mod meddling;
mod polling;
mod receives;
mod update;
mod weather;
mod work;

use std::hash::Hasher;
use std::io::Write;
use std::mem::ManuallyDrop;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

use parking_lot::Mutex;
use uenic::Window;
use uenic::sim::{Fabric, Faults};

use self::host::Host;
use self::weather::Weather;
use crate::check::{Ledger, Memory, Span};
use crate::dice::Dice;
use crate::figures::Count;
use crate::plan::Plan;
use crate::violation::Checked;
use crate::watch::Watch;
use crate::{Figures, Kind, Promise, Scenario, Violation};

const START_STREAM: u64 = u64::MAX - 2;
const FINISH_STREAM: u64 = u64::MAX - 3;

/// What is kept of a run, beside its outcome. None of it changes the run.
#[derive(Default)]
pub struct Recording {
    /// A line for each post, completion and fault.
    pub history: bool,
    /// Takes every frame, as pcap.
    pub capture: Option<Box<dyn Write + Send>>,
    /// Takes a line for each send, ACK, NACK and resend.
    pub trace: Option<Box<dyn Write + Send>>,
}

/// How a seed went.
#[derive(Debug)]
pub struct Outcome {
    /// The first promise that broke.
    pub violation: Option<Violation>,
    /// Of every packet and completion, with their times.
    pub digest: u64,
    /// What it did.
    pub figures: Figures,
    /// Empty unless it was asked for.
    pub history: Vec<String>,
}

/// Runs one seed.
pub fn run(scenario: &Scenario, recording: Recording) -> Outcome {
    // After a panic, dropping the devices might panic again.
    let mut run = ManuallyDrop::new(Run::new(scenario, recording));
    let result = panic::catch_unwind(AssertUnwindSafe(|| run.play(scenario)));
    let (figures, digest) = (std::mem::take(&mut run.figures), run.watch.lock().digest.finish());
    let history = run.history.take().unwrap_or_default();
    let result = result.and_then(|checked| {
        let dropped = panic::catch_unwind(AssertUnwindSafe(|| drop(ManuallyDrop::into_inner(run))));
        if checked.is_ok() { dropped.map(|()| checked) } else { Ok(checked) }
    });
    let violation = result.map_or_else(|panic| Some(explain(&*panic)), Result::err);
    Outcome { violation, digest, figures, history }
}

fn explain(panic: &(dyn std::any::Any + Send)) -> Violation {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("something panicked");
    Violation { promise: Promise::NoPanic, detail: text.into() }
}

/// By their ids in the ledger.
#[derive(Default)]
struct Windows(Vec<Option<Window>>);

impl Memory for Windows {
    fn read(&self, span: Span) -> Option<Vec<u8>> {
        let mut bytes = vec![0; span.len];
        self.0[span.window].as_ref()?.read(span.offset, &mut bytes).expect("it is inside");
        Some(bytes)
    }

    fn write(&self, span: Span, bytes: &[u8]) {
        if let Some(window) = &self.0[span.window] {
            window.write(span.offset, bytes).expect("it is inside");
        }
    }
}

struct Run {
    plan: Plan,
    fabric: Fabric,
    /// `None` while a card has no process.
    hosts: Vec<Option<Host>>,
    windows: Windows,
    ledger: Ledger,
    weather: Weather,
    watch: Arc<Mutex<Watch>>,
    /// Those of the step that is running.
    dice: Dice,
    figures: Figures,
    history: Option<Vec<String>>,
}

/// Adds a line to the history, if one is kept.
macro_rules! note {
    ($run:expr, $($text:tt)*) => {
        if $run.history.is_some() {
            let line = format!("{:12.6}  {}", $run.fabric.now().as_secs_f64(), format_args!($($text)*));
            $run.history.get_or_insert_default().push(line);
        }
    };
}
use note;

impl Run {
    fn new(scenario: &Scenario, recording: Recording) -> Self {
        let (plan, seed) = (Plan::of(scenario), scenario.seed);
        let cards = plan.machines.len();
        let mut builder = Fabric::builder().seed(seed).cards(cards).faults(plan.loss);
        if plan.is_near_wraps {
            builder = builder.near_wraps();
        }
        if plan.is_ipv6 {
            builder = builder.ipv6();
        }
        if let Some(contexts) = plan.few_contexts {
            builder = builder.small_tables(contexts);
        }
        let fabric = builder.build().expect("every plan can be built");
        for (card, machine) in plan.machines.iter().enumerate() {
            machine.dma_delays.inspect(|&(read, write)| fabric.set_dma_delay(card, read, write));
        }
        if let Some(sink) = recording.capture {
            fabric.capture(sink).expect("the capture cannot be written");
        }
        recording.trace.into_iter().for_each(|sink| fabric.trace(sink));
        let mut ledger = Ledger::default();
        ledger.has_duplicates = plan.loss.duplicate > 0.0;
        ledger.payload_mtu = plan.payload_mtu;
        ledger.has_small_tables = plan.few_contexts.is_some();
        Self {
            hosts: (0..cards).map(|_| None).collect(),
            windows: Windows::default(),
            ledger,
            weather: Weather::new(cards),
            watch: Watch::over(&fabric, &plan, seed),
            dice: Dice::new(seed, START_STREAM),
            figures: Figures::default(),
            history: recording.history.then(Vec::new),
            plan,
            fabric,
        }
    }

    fn play(&mut self, scenario: &Scenario) -> Checked {
        self.figures.count(Count::Seeds, 1);
        self.figures.count(Count::GentleSeeds, self.plan.is_gentle.into());
        note!(self, "{}", self.plan);
        if self.plan.services.is_empty() {
            return Ok(());
        }
        (0..self.hosts.len()).try_for_each(|host| self.start_process(host))?;
        if self.plan.loss != Faults::default() {
            self.begin_episode(Kind::Loss, 0);
        }
        if self.plan.is_crowded() {
            self.begin_episode(Kind::FewContexts, 0);
        }
        let steps = 0..self.plan.steps;
        for step in
            steps.filter(|step| scenario.steps.as_ref().is_none_or(|it| it.0.contains(step)))
        {
            self.dice = Dice::new(scenario.seed, step.into());
            let (kind, host) = (self.plan.draw_step(&mut self.dice), self.any_host());
            if !scenario.without.contains(&kind) {
                note!(self, "step {step}: {kind} on host {host}");
                self.step(kind, host)?;
                self.observe()?;
            }
        }
        self.dice = Dice::new(scenario.seed, FINISH_STREAM);
        self.finish()
    }

    fn step(&mut self, kind: Kind, host: usize) -> Checked {
        let slot = self.any_slot();
        match kind {
            Kind::Send => (0..self.dice.pick(&[1, 1, 1, 2, 6]))
                .try_for_each(|_| self.post_somewhere(kind, host, slot)),
            Kind::Write | Kind::Read | Kind::Atomic | Kind::Probe | Kind::Refusal => {
                self.post_somewhere(kind, host, slot)
            }
            Kind::Receive => {
                (0..=self.dice.below(3)).try_for_each(|_| self.receive_any(host, slot))
            }
            Kind::Cancel => self.cancel(host, slot),
            Kind::Claim => self.claim(host, slot),
            Kind::Poll => self.poll_briefly(host),
            Kind::Idle => {
                let duration = self.dice.micros(100, 2_000_000);
                self.pass(duration)
            }
            Kind::NewEndpoint => self.renew_endpoint(host, slot),
            Kind::NewHandle => self.drop_any_route(host),
            Kind::NewWindow => self.renew_window(host),
            Kind::Flush => self.flush(host, slot),
            Kind::Drain => self.drain_or_resume(host, slot),
            Kind::Repair => self.repair(host),
            _ => self.inject(kind, host),
        }
    }

    fn any_host(&mut self) -> usize {
        self.dice.below(self.hosts.len())
    }

    fn any_slot(&mut self) -> usize {
        self.dice.below(self.plan.services.len())
    }
}
