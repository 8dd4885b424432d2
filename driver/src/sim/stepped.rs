//! Virtual time: it moves only when a device waits or finds nothing to do.

use std::sync::{Mutex, Weak};
use std::time::Duration;

use uenic_hwsim::{News, World};

use crate::lock;
use crate::nic::clock::HostTask;

const MIN_QUANTUM_NS: u64 = 1_000;
const MAX_QUANTUM_NS: u64 = 10_000_000;
/// A wait with no timeout must not use up all of time in one leap.
const MAX_SLEEP_NS: u64 = 3_600_000_000_000;

pub(super) struct Stepped {
    state: Mutex<State>,
}

struct State {
    world: World,
    tasks: Vec<Weak<dyn HostTask>>,
    /// How far the next empty poll moves the time, at most.
    quantum_ns: u64,
    /// There has been an interrupt since the last sleep ended. An eventfd would remember it too.
    interrupted: bool,
}

#[derive(Clone, Copy)]
enum StopAt {
    Interrupt,
    /// Time must move even for a caller whose every turn makes a task publish.
    PublishAfter(u64),
    Deadline,
}

impl Stepped {
    pub(super) fn new(world: World) -> Self {
        let state =
            State { world, tasks: Vec::new(), quantum_ns: MIN_QUANTUM_NS, interrupted: false };
        Self { state: Mutex::new(state) }
    }

    pub(super) fn with<R>(&self, act: impl FnOnce(&mut World) -> R) -> R {
        act(&mut lock(&self.state).world)
    }

    /// A host has given a card work, so empty polls take small steps again.
    pub(super) fn note_activity(&self) {
        lock(&self.state).quantum_ns = MIN_QUANTUM_NS;
    }

    pub(super) fn adopt(&self, task: Weak<dyn HostTask>) {
        let tasks = &mut lock(&self.state).tasks;
        tasks.retain(|task| task.strong_count() > 0);
        tasks.push(task);
    }

    /// A completion alone does not end a sleep, so a lost wake-up shows as a timeout.
    pub(super) fn sleep(&self, deadline: Duration) {
        let latest_ns = lock(&self.state).world.now_ns() + MAX_SLEEP_NS;
        self.advance(saturating_ns(deadline).min(latest_ns), StopAt::Interrupt);
        lock(&self.state).interrupted = false;
    }

    pub(super) fn idle(&self) {
        let mut state = lock(&self.state);
        let start_ns = state.world.now_ns();
        let until_ns = start_ns + state.quantum_ns;
        state.quantum_ns = (2 * state.quantum_ns).min(MAX_QUANTUM_NS);
        drop(state);
        self.advance(until_ns, StopAt::PublishAfter(start_ns));
    }

    pub(super) fn run_for(&self, duration: Duration) {
        let until_ns = lock(&self.state).world.now_ns().saturating_add(saturating_ns(duration));
        self.advance(until_ns, StopAt::Deadline);
    }

    fn advance(&self, until_ns: u64, stop_at: StopAt) {
        let mut news = News::default();
        loop {
            let tasks_due_ns = self.run_tasks(&mut news);
            let mut state = lock(&self.state);
            state.interrupted |= news.interrupted;
            if news.published {
                state.quantum_ns = MIN_QUANTUM_NS;
            }
            match stop_at {
                StopAt::Interrupt if state.interrupted => return,
                StopAt::PublishAfter(start_ns)
                    if news.published && state.world.now_ns() > start_ns =>
                {
                    return;
                }
                _ => {}
            }
            let limit_ns = until_ns.min(tasks_due_ns);
            let mut steps = std::iter::from_fn(|| state.world.step(limit_ns));
            news = match steps.find(|&news| news != News::default()) {
                Some(news) => news,
                None if tasks_due_ns <= until_ns.min(state.world.now_ns()) => News::default(),
                None => return,
            };
        }
    }

    /// Returns when they must next run. Tasks write registers and read the time, so they run
    /// without the lock.
    fn run_tasks(&self, news: &mut News) -> u64 {
        let (tasks, now_ns) = {
            let state = lock(&self.state);
            (state.tasks.clone(), state.world.now_ns())
        };
        let mut due_ns = u64::MAX;
        for report in tasks.iter().filter_map(Weak::upgrade).map(|task| task.run()) {
            news.published |= report.published;
            news.interrupted |= report.interrupted;
            due_ns = due_ns.min(saturating_ns(report.next_deadline));
        }
        // A task that always has more to do must not stop the clock.
        due_ns.max(now_ns + 1)
    }
}

pub(super) fn saturating_ns(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::nic::clock::TaskReport;

    const EVENT: Duration = Duration::from_micros(2500);
    const DEADLINE: Duration = Duration::from_secs(1);

    /// Publishes once, at `EVENT`.
    struct Task {
        stepped: Stepped,
        interrupts: bool,
        is_done: Mutex<bool>,
    }

    impl Task {
        fn adopted(interrupts: bool) -> Arc<Self> {
            let stepped = Stepped::new(World::new(0, 1));
            let task = Arc::new(Self { stepped, interrupts, is_done: Mutex::new(false) });
            task.stepped.adopt(Arc::<Self>::downgrade(&task));
            task
        }

        fn now(&self) -> Duration {
            Duration::from_nanos(self.stepped.with(|world| world.now_ns()))
        }
    }

    impl HostTask for Task {
        fn run(&self) -> TaskReport {
            let is_due = self.now() >= EVENT;
            let published = !std::mem::replace(&mut *lock(&self.is_done), is_due) && is_due;
            let next_deadline = if is_due { Duration::MAX } else { EVENT };
            TaskReport { next_deadline, published, interrupted: published && self.interrupts }
        }
    }

    #[test]
    fn an_interrupt_ends_a_sleep_and_a_completion_alone_does_not() {
        for (interrupts, woken_at) in [(true, EVENT), (false, DEADLINE)] {
            let task = Task::adopted(interrupts);
            task.stepped.sleep(DEADLINE);
            assert_eq!(task.now(), woken_at);
        }
    }

    #[test]
    fn an_interrupt_before_a_sleep_ends_that_sleep_only() {
        let task = Task::adopted(true);
        task.stepped.run_for(2 * EVENT);
        for woken_at in [2 * EVENT, DEADLINE] {
            task.stepped.sleep(DEADLINE);
            assert_eq!(task.now(), woken_at);
        }
    }

    #[test]
    fn empty_polls_take_doubling_steps_which_start_again_at_a_publish() {
        let task = Task::adopted(false);
        let steps_us: Vec<_> = std::iter::repeat_with(|| {
            let start = task.now();
            task.stepped.idle();
            (task.now() - start).as_micros()
        })
        .take(28)
        .collect();
        let doubling = |steps| (0..steps).map(|step| 1 << step);
        let up_to_event = doubling(11).chain([EVENT.as_micros() - 2047]);
        let expected: Vec<_> = up_to_event.chain(doubling(14)).chain([10_000; 2]).collect();
        assert_eq!(steps_us, expected);
    }

    #[test]
    fn endless_waits_return() {
        let task = Task::adopted(false);
        task.stepped.sleep(Duration::MAX);
        assert_eq!(task.now(), Duration::from_nanos(MAX_SLEEP_NS));
        task.stepped.run_for(Duration::MAX);
        let end = task.now();
        task.stepped.idle();
        assert_eq!(task.now(), end);
    }
}
