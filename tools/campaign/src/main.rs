//! `cargo xtask campaign`: runs seeds on several threads, and reports those that fail.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::BufWriter;
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;
use std::process::{self, ExitCode};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use clap::Parser;
use uenic_campaign::{Figures, Kind, Outcome, Recording, Scenario, Steps, Violation, run};

const COMMAND: &str = "cargo xtask campaign";
/// A seed takes some milliseconds, so one that takes this long never ends.
const HANG_AFTER: Duration = Duration::from_secs(120);
const SEEDS_PER_PROGRESS: u64 = 10_000;

/// Runs seeded simulations of the whole system under faults, and checks its promises.
#[derive(Parser)]
#[command(bin_name = COMMAND)]
struct Options {
    /// The first seed
    #[arg(long, value_name = "N", default_value_t = 0)]
    first_seed: u64,
    /// How many seeds
    #[arg(long, value_name = "N", default_value = "400")]
    seeds: NonZeroU64,
    /// How many run at once [default: one for each core]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Stop once this many have failed
    #[arg(long, value_name = "N", default_value = "1")]
    failures: NonZeroUsize,
    /// Leave these out of every seed
    #[arg(long, value_name = "KIND", value_delimiter = ',')]
    without: Vec<Kind>,
    /// Run only these of a seed's steps, such as 3,10-14
    #[arg(long, value_name = "LIST")]
    steps: Option<Steps>,
    /// Report a failure as it is, and do not cut it down
    #[arg(long)]
    no_shrink: bool,
    /// Print all that the first seed does, and run no other
    #[arg(long)]
    history: bool,
    /// With --history, write its frames as pcap
    #[arg(long, value_name = "FILE", requires = "history")]
    capture: Option<PathBuf>,
    /// With --history, write a line for each of its sends, ACKs, NACKs and resends
    #[arg(long, value_name = "FILE", requires = "history")]
    trace: Option<PathBuf>,
}

impl Options {
    fn scenario(&self, seed: u64) -> Scenario {
        Scenario {
            seed,
            without: self.without.iter().copied().collect(),
            steps: self.steps.clone(),
        }
    }
}

fn main() -> ExitCode {
    let options = Options::parse();
    match if options.history { tell(&options) } else { campaign(&options) } {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn tell(options: &Options) -> Result<(), String> {
    let create = |path: &PathBuf| match File::create(path) {
        Ok(file) => Ok(Box::new(BufWriter::new(file)) as _),
        Err(error) => Err(format!("could not create {}: {error}", path.display())),
    };
    let recording = Recording {
        history: true,
        capture: options.capture.as_ref().map(create).transpose()?,
        trace: options.trace.as_ref().map(create).transpose()?,
    };
    let outcome = run(&options.scenario(options.first_seed), recording);
    println!("{}\ndigest {:016x}", outcome.history.join("\n"), outcome.digest);
    outcome.violation.map_or(Ok(()), |violation| Err(violation.to_string()))
}

fn campaign(options: &Options) -> Result<(), String> {
    if options.first_seed.checked_add(options.seeds.get() - 1).is_none() {
        return Err(format!("the last seed is {}; ask for fewer", u64::MAX));
    }
    let (started, descriptors) = (Instant::now(), open_descriptors());
    let (figures, failures) = run_seeds(options);
    if let Some((&seed, violation)) = failures.first_key_value() {
        report(&options.scenario(seed), violation, !options.no_shrink);
        return Err(format!("seeds that failed: {:?}", Vec::from_iter(failures.keys())));
    }
    println!("{figures}\n{} seeds passed in {:.1?}", options.seeds, started.elapsed());
    if open_descriptors() > descriptors {
        return Err(format!("{} file descriptors leaked", open_descriptors() - descriptors));
    }
    let is_whole = options.without.is_empty() && options.steps.is_none();
    match &figures.shortfalls()[..] {
        shortfalls @ [_, ..] if is_whole => {
            Err(format!("too seldom tried: {}", shortfalls.join("; ")))
        }
        _ => Ok(()),
    }
}

fn open_descriptors() -> usize {
    fs::read_dir("/proc/self/fd").expect("Linux has /proc").count()
}

fn run_seeds(options: &Options) -> (Figures, BTreeMap<u64, Violation>) {
    let jobs = options.jobs.or(thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get);
    let (taken, (sender, outcomes)) =
        (AtomicU64::new(0), mpsc::channel::<(u64, Option<Outcome>)>());
    let (mut figures, mut failures) = (Figures::default(), BTreeMap::new());
    thread::scope(|scope| {
        for (sender, taken) in std::iter::repeat_n((sender, &taken), jobs) {
            scope.spawn(move || {
                let next = |nth| (nth < options.seeds.get()).then(|| nth + 1);
                while let Ok(nth) = taken.fetch_update(Relaxed, Relaxed, next) {
                    let seed = options.first_seed + nth;
                    let _ = sender.send((seed, None));
                    let _ = sender
                        .send((seed, Some(run(&options.scenario(seed), Recording::default()))));
                }
            });
        }
        let (mut running, mut ended) = (BTreeMap::new(), 0u64);
        loop {
            match outcomes.recv_timeout(Duration::from_secs(1)) {
                Ok((seed, None)) => drop(running.insert(seed, Instant::now())),
                Ok((seed, Some(outcome))) => {
                    running.remove(&seed);
                    figures.add(&outcome.figures);
                    ended += 1;
                    if let Some(violation) = outcome.violation {
                        println!("seed {seed} failed: {violation}");
                        failures.insert(seed, violation);
                    }
                    if failures.len() >= options.failures.get() {
                        taken.store(u64::MAX, Relaxed);
                    } else if ended.is_multiple_of(SEEDS_PER_PROGRESS) {
                        eprintln!("{ended} of {} seeds", options.seeds);
                    }
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            if let Some((&seed, _)) = running.iter().find(|(_, since)| since.elapsed() > HANG_AFTER)
            {
                eprintln!("error: seed {seed} never ends: {COMMAND} {}", options.scenario(seed));
                process::exit(1);
            }
        }
    });
    (figures, failures)
}

fn report(scenario: &Scenario, violation: &Violation, shrinks: bool) {
    let least = shrinks.then(|| scenario.shrunk()).flatten();
    let told = run(
        least.as_ref().unwrap_or(scenario),
        Recording { history: true, ..Recording::default() },
    );
    told.history.iter().for_each(|line| println!("{line}"));
    told.violation.inspect(|violation| println!("{violation}"));
    println!("\nseed {} broke a promise. {violation}", scenario.seed);
    println!("replay it: {COMMAND} {scenario} --history");
    least.inspect(|least| println!("cut down:  {COMMAND} {least} --history"));
}
