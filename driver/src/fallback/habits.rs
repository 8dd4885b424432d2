//! Guesses what the application does next, since a system call costs more than all else that a
//! short message needs.
//!
//! An ACK is held back for an application that answers its messages at once, so that the answer goes
//! first. Sends are held back for one that posts them back to back, so that they share a system call.
//! Either is let go at the second poll that finds the guess wrong. If the application has stopped
//! calling altogether, an alarm lets it go, and that guess is then not made for a long time.

use std::time::Duration;

/// A send this soon after a message has been delivered is its answer.
const ANSWER_GAP: Duration = Duration::from_micros(10);
/// A send this soon after another continues a burst. With longer gaps the system call matters little.
const BURST_GAP: Duration = Duration::from_micros(5);
/// Applications often poll once between two steps, without waiting for anything.
const IDLE_POLLS: u8 = 1;
/// What one GSO send takes on every kernel.
const LONGEST_BURST: u32 = 64;
const LONGEST_BURST_HOLD: Duration = Duration::from_micros(50);

/// How often a guess has been right, lately.
#[derive(Default)]
struct Trust(i32);

impl Trust {
    const ENOUGH: i32 = 8;
    const MOST: i32 = 64;
    const COST_OF_A_MISS: i32 = 4;
    const AFTER_AN_ALARM: i32 = -4096;

    fn record(&mut self, was_right: bool) {
        self.0 = match was_right {
            true => Self::MOST.min(self.0 + 1),
            false => (self.0 - Self::COST_OF_A_MISS).max(self.0.min(0)),
        };
    }

    fn is_enough(&self) -> bool {
        self.0 >= Self::ENOUGH
    }
}

/// Something that the application did or was given, and how often it has polled since.
#[derive(Clone, Copy)]
struct Moment {
    at: Duration,
    polls: u8,
}

impl Moment {
    fn is_followed_within(self, gap: Duration, now: Duration) -> bool {
        self.polls <= IDLE_POLLS && now <= self.at + gap
    }
}

#[derive(Default)]
pub(super) struct Habits {
    answers: Trust,
    bursts: Trust,
    /// A delivery that has had no answer yet.
    delivery: Option<Moment>,
    last_send: Option<Moment>,
    ack_held_since: Option<Duration>,
    sends_held_since: Option<Duration>,
    sends_held: u32,
}

impl Habits {
    /// A poll has brought the application a message, and has an ACK to send. Returns whether to hold that back.
    pub(super) fn delivered(&mut self, now: Duration) -> bool {
        if self.delivery.replace(Moment { at: now, polls: 0 }).is_some() {
            self.answers.record(false);
        }
        let holds = self.answers.is_enough() && self.ack_held_since.is_none();
        self.ack_held_since = holds.then_some(now);
        holds
    }

    /// The application has posted sends. Returns whether to hold them back.
    pub(super) fn posted(&mut self, now: Duration) -> bool {
        if let Some(delivery) = self.delivery.take() {
            self.answers.record(delivery.is_followed_within(ANSWER_GAP, now));
        }
        let last_send = self.last_send.replace(Moment { at: now, polls: 0 });
        let is_burst = last_send.is_some_and(|send| send.is_followed_within(BURST_GAP, now));
        self.bursts.record(is_burst);
        self.sends_held += 1;
        is_burst
            && self.bursts.is_enough()
            && self.sends_held < LONGEST_BURST
            && now < *self.sends_held_since.get_or_insert(now) + LONGEST_BURST_HOLD
    }

    /// The sends have left, and the time that this took is no gap of the application's.
    pub(super) fn sent(&mut self, now: Duration) {
        self.last_send = Some(Moment { at: now, polls: 0 });
    }

    /// The application polls. Returns whether what is held back may stay so.
    pub(super) fn polled(&mut self) -> bool {
        let is_fresh = |moment: &mut Option<Moment>| {
            moment.as_mut().is_some_and(|moment| {
                moment.polls = moment.polls.saturating_add(1);
                moment.polls <= IDLE_POLLS
            })
        };
        let (delivery, send) = (is_fresh(&mut self.delivery), is_fresh(&mut self.last_send));
        (delivery || self.ack_held_since.is_none()) && (send || self.sends_held_since.is_none())
    }

    pub(super) fn holds_ack(&self) -> bool {
        self.ack_held_since.is_some()
    }

    pub(super) fn holds_sends(&self) -> bool {
        self.sends_held_since.is_some()
    }

    /// Nothing is held back any more.
    pub(super) fn let_go(&mut self) {
        (self.ack_held_since, self.sends_held_since, self.sends_held) = (None, None, 0);
    }

    /// Blames whichever guess has held something back since before `overdue`.
    pub(super) fn alarm(&mut self, overdue: Duration) {
        for (since, trust) in
            [(self.ack_held_since, &mut self.answers), (self.sends_held_since, &mut self.bursts)]
        {
            if since.is_some_and(|since| since < overdue) {
                *trust = Trust(Trust::AFTER_AN_ALARM);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs `script` `times` times, and counts the ACKs and the sends that were held back. Each step
    /// takes a microsecond: `d` delivers, `s` sends, `p` polls; `c` computes until the alarm.
    fn held(script: &str, times: usize) -> (usize, usize) {
        let (mut habits, mut now, mut acks, mut sends) = (Habits::default(), Duration::ZERO, 0, 0);
        for step in script.repeat(times).chars() {
            now += Duration::from_micros(1);
            let keeps = match step {
                'd' => habits.delivered(now),
                's' => habits.posted(now),
                'p' => habits.polled(),
                _ => {
                    now += Duration::from_millis(1);
                    habits.alarm(now);
                    false
                }
            };
            acks += usize::from(keeps && step == 'd');
            sends += usize::from(keeps && step == 's');
            if !keeps {
                habits.let_go();
            }
        }
        (acks, sends)
    }

    #[test]
    fn a_ping_pong_has_its_acks_held_and_never_its_sends() {
        assert_eq!(held("pppds", 108), (100, 0));
        assert_eq!(held("pppdps", 108), (100, 0));
    }

    #[test]
    fn a_receiver_that_does_not_answer_acknowledges_at_once() {
        assert_eq!(held("pd", 100), (0, 0));
        assert_eq!(held("pdcs", 100), (0, 0));
    }

    #[test]
    fn a_stream_shares_its_system_calls_also_if_it_polls_after_each_send() {
        for script in ["s", "sp"] {
            assert!((940..1000).contains(&held(script, 1000).1), "{script}");
        }
    }

    #[test]
    fn a_burst_that_is_followed_by_computing_is_held_only_once() {
        let burst = "s".repeat(16) + "c";
        assert_eq!(held(&burst, 200), held(&burst, 1));
        assert!(held(&burst, 1).1 > 0);
    }
}
