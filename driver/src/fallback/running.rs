//! The firmware and its datapath, and when what they have to send really leaves.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use rustix::time::{Itimerspec, TimerfdTimerFlags, Timespec, timerfd_settime};
use uenic_firmware::hosted::Heap;
use uenic_firmware::{Firmware, Instant};
use uenic_firmware_iface::Doorbell;

use super::Wire;
use super::datapath::Inline;
use super::habits::Habits;

/// Nothing is held back for longer. Setting the alarm is a system call, so it is moved on only once
/// half of this has passed.
const LONGEST_HOLD: Duration = Duration::from_micros(500);

pub(super) struct Running<W> {
    firmware: Firmware<Heap>,
    pub(super) datapath: Inline<W>,
    pub(super) deadline: Duration,
    habits: Habits,
    /// Doorbells that the firmware has not been shown yet, each once.
    held_doorbells: Vec<u16>,
    /// The same for receives, which are of no use before it next looks for frames.
    receive_doorbells: Vec<u16>,
    /// A timerfd, which wakes the background thread.
    alarm: Arc<OwnedFd>,
    alarm_at: Duration,
}

impl<W: Wire> Running<W> {
    pub(super) fn new(firmware: Firmware<Heap>, datapath: Inline<W>, alarm: Arc<OwnedFd>) -> Self {
        let (deadline, alarm_at, habits, held_doorbells, receive_doorbells) = Default::default();
        Self {
            firmware,
            datapath,
            deadline,
            habits,
            held_doorbells,
            receive_doorbells,
            alarm,
            alarm_at,
        }
    }

    /// Runs the firmware, and holds nothing back.
    pub(super) fn poll(&mut self) {
        self.let_go();
        self.receive();
        self.datapath.wire.flush();
    }

    /// Runs the firmware for an application that will be back.
    pub(super) fn poll_for_application(&mut self) {
        if !W::HOLDS_BACK {
            return self.poll();
        }
        if !self.habits.polled() {
            self.let_go();
        }
        self.datapath.delivered = false;
        self.receive();
        let Inline { wire, delivered, clock, .. } = &mut self.datapath;
        if *delivered && wire.has_lone_reply() {
            let now = clock.now();
            if self.habits.delivered(now) {
                wire.hold_back();
                return self.set_alarm(now);
            }
        }
        if self.habits.holds_ack() { wire.flush_all_but_held() } else { wire.flush() }
    }

    /// Has the firmware take what was posted, and send it.
    pub(super) fn ring(&mut self, doorbell: Doorbell) {
        // A command must find the earlier posts taken, and a sleeper must hear of a refused one.
        if !matches!(doorbell, Doorbell::Send(_)) {
            self.held_doorbells.append(&mut self.receive_doorbells);
            self.let_go();
        }
        add(&mut self.held_doorbells, doorbell);
        self.let_go();
    }

    /// The same for an application that will be back, so that it may be left for later.
    pub(super) fn ring_for_application(&mut self, doorbell: Doorbell) {
        match doorbell {
            Doorbell::Receive(_) if W::HOLDS_BACK => add(&mut self.receive_doorbells, doorbell),
            Doorbell::Send(_) if W::HOLDS_BACK => {
                let now = self.datapath.clock.now();
                if self.habits.posted(now) {
                    add(&mut self.held_doorbells, doorbell);
                    self.set_alarm(now);
                } else {
                    self.ring(doorbell);
                    self.habits.sent(self.datapath.clock.now());
                }
            }
            _ => self.ring(doorbell),
        }
    }

    /// Sends whatever is held back, the application's messages first.
    pub(super) fn let_go(&mut self) {
        self.habits.let_go();
        if !self.held_doorbells.is_empty() {
            self.datapath.doorbells.append(&mut self.held_doorbells);
            let deadline = self.firmware.poll_host(&mut self.datapath);
            self.note(deadline);
            // A captured frame is stamped when the firmware sees its copy.
            if self.datapath.has_mirrored_frames() {
                self.datapath.wire.flush();
                self.receive();
            }
        }
        self.datapath.wire.flush();
    }

    /// The alarm has rung, though perhaps for something that has long left.
    pub(super) fn answer_alarm(&mut self) {
        if self.habits.holds_ack() || self.habits.holds_sends() {
            self.habits.alarm(self.datapath.clock.now().saturating_sub(LONGEST_HOLD / 4));
            self.let_go();
        }
    }

    fn receive(&mut self) {
        if !self.receive_doorbells.is_empty() {
            self.datapath.doorbells.append(&mut self.receive_doorbells);
        }
        self.datapath.wire.start_receiving();
        let deadline = self.firmware.poll(&mut self.datapath);
        self.note(deadline);
    }

    fn note(&mut self, deadline: Instant) {
        self.deadline = Duration::from_nanos(deadline.0);
    }

    fn set_alarm(&mut self, now: Duration) {
        if self.alarm_at < now + LONGEST_HOLD / 2 {
            self.alarm_at = now + LONGEST_HOLD;
            let it_value = Timespec { tv_sec: 0, tv_nsec: LONGEST_HOLD.subsec_nanos().into() };
            let once = Itimerspec { it_interval: Timespec::default(), it_value };
            // It fails only for a bad descriptor or time.
            let _ = timerfd_settime(&self.alarm, TimerfdTimerFlags::empty(), &once);
        }
    }
}

fn add(doorbells: &mut Vec<u16>, doorbell: Doorbell) {
    if !doorbells.contains(&doorbell.number()) {
        doorbells.push(doorbell.number());
    }
}
