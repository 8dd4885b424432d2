//! Time, sleep and the watchdog, on a 3 MHz clock whose period is no whole number of nanoseconds.

use uenic_regs::keys;
use uenic_regs::local::system::*;
use uenic_verilator_tests::Design;

const CYCLES_PER_MS: u64 = 3000;
const ASKED: u64 = 1;
const WATCHDOG_FIRED: u64 = 2;
const FAULT: u64 = 3;

struct Bench(Design);

impl Bench {
    fn new() -> Self {
        let mut bench = Self(Design::new("system"));
        bench.set("core_rst", 1);
        bench.0.reset();
        bench.set("core_rst", 0);
        bench.set("launched", 1);
        bench
    }

    fn get(&mut self, name: &str) -> u64 {
        self.0.settle();
        self.0.get(self.0.port(name))
    }

    fn set(&mut self, name: &str, value: u64) {
        self.0.set(self.0.port(name), value);
    }

    /// How many cycles pass until `port` is not zero, or `limit`.
    fn until(&mut self, port: &str, limit: u64) -> u64 {
        (0..limit).take_while(|_| self.get(port) == 0 && (self.0.tick(), true).1).count() as u64
    }

    fn start(&mut self, address: u32, value: Option<u32>) {
        self.set("valid", 1);
        self.set("write", value.is_some().into());
        self.set("address", address.into());
        self.set("wdata", value.unwrap_or(0).into());
    }

    fn finish(&mut self) -> u32 {
        assert!(self.until("ready", 3) < 3, "the access does not end");
        let rdata = self.get("rdata");
        self.0.tick();
        self.set("valid", 0);
        rdata as u32
    }

    fn load(&mut self, address: u32) -> u32 {
        self.start(address, None);
        self.finish()
    }

    fn store(&mut self, address: u32, value: u32) {
        self.start(address, Some(value));
        self.finish();
    }

    fn set_alarm(&mut self, ahead_ns: u32) {
        let now_ns = self.load(TIME_LOW_ADDRESS);
        self.store(ALARM_ADDRESS, now_ns.wrapping_add(ahead_ns));
    }
}

#[test]
fn time_counts_fractions_and_skips_and_outlasts_the_cores_reset() {
    let mut bench = Bench::new();
    bench.set("core_rst", 1);
    bench.set("skip_ns", 500_000);
    (0..10_000).for_each(|_| bench.0.tick());
    bench.set("skip_ns", 0);
    let low = bench.load(TIME_LOW_ADDRESS);
    assert_eq!(u64::from(bench.load(TIME_HIGH_ADDRESS)) << 32 | u64::from(low), 5_003_333_330);
}

#[test]
fn a_sleep_ends_at_a_chosen_event_or_the_alarm_and_not_before() {
    let mut bench = Bench::new();
    for event in [1, 2, 4, 8] {
        bench.set_alarm(1_000_000);
        assert_eq!(bench.load(EVENTS_ADDRESS), 0, "the former alarm still shows");
        bench.set("datapath_events", 15 ^ event);
        bench.start(SLEEP_ADDRESS, Some(event as u32));
        assert_eq!((bench.until("ready", 100), bench.get("asleep")), (100, 1));
        bench.set("datapath_events", event);
        bench.finish();
        bench.set("datapath_events", 0);

        bench.set_alarm(1_000_000);
        bench.start(SLEEP_ADDRESS, Some(0));
        assert!(bench.until("ready", 9999).abs_diff(CYCLES_PER_MS) <= 2);
        bench.finish();
        assert_eq!(bench.load(EVENTS_ADDRESS), EVENTS::ALARM::SET.value);
    }
}

#[test]
fn the_watchdog_counts_only_running_and_takes_only_its_key() {
    let mut bench = Bench::new();
    let long = 20 * CYCLES_PER_MS;
    for (port, value) in [("launched", 0), ("stalled", 1)] {
        bench.set(port, value);
        assert_eq!(bench.until("alert", long), long, "{port}");
        bench.set(port, 1 - value);
    }
    bench.set_alarm(20_000_000);
    bench.start(SLEEP_ADDRESS, Some(0));
    bench.until("ready", 2 * long);
    bench.finish();
    for key in [keys::WATCHDOG, keys::WATCHDOG, keys::WATCHDOG ^ 1] {
        assert_eq!(bench.until("alert", 9 * CYCLES_PER_MS), 9 * CYCLES_PER_MS);
        bench.store(WATCHDOG_ADDRESS, key);
    }
    assert!(bench.until("alert", long).abs_diff(CYCLES_PER_MS) <= 2);
    bench.store(WATCHDOG_ADDRESS, keys::WATCHDOG);
    assert!(bench.until("stop", long).abs_diff(CYCLES_PER_MS) <= 2);
    assert_eq!(bench.get("stop"), WATCHDOG_FIRED);
}

#[test]
fn a_fault_ends_a_sleep_and_stays_the_cause_of_the_stop() {
    let mut bench = Bench::new();
    bench.store(STOP_ADDRESS, 0);
    assert_eq!(bench.get("stop"), 0);
    bench.store(STOP_ADDRESS, 1);
    assert_eq!(bench.get("stop"), ASKED);

    let mut bench = Bench::new();
    bench.set_alarm(1_000_000);
    bench.start(SLEEP_ADDRESS, Some(0));
    bench.set("fault", 1);
    bench.finish();
    bench.store(STOP_ADDRESS, 1);
    assert_eq!((bench.get("alert"), bench.get("stop")), (1, FAULT));
}
