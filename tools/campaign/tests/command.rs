//! Seeds replay exactly, and the command says what it did.

use std::collections::BTreeSet;
use std::process::{Command, Output};
use std::{io, thread};

use uenic_campaign::{Kind, Recording, Scenario, run};

fn campaign(arguments: &str) -> Output {
    Command::new(env!("CARGO_BIN_EXE_uenic-campaign")).args(arguments.split(' ')).output().unwrap()
}

#[test]
fn a_seed_replays_exactly_on_any_thread_and_whatever_is_recorded() {
    let mut digests = BTreeSet::new();
    for seed in 0..24 {
        let first = run(&Scenario::of(seed), Recording::default());
        let again = thread::spawn(move || {
            let (capture, trace) = (Box::new(io::sink()), Box::new(io::sink()));
            run(
                &Scenario::of(seed),
                Recording { history: true, capture: Some(capture), trace: Some(trace) },
            )
        });
        let again = again.join().unwrap();
        assert_eq!((first.digest, &first.figures), (again.digest, &again.figures), "seed {seed}");
        assert!(first.history.is_empty() && again.history.len() > 50);
        assert!(digests.insert(first.digest), "seed {seed} is like an earlier one");
    }
}

#[test]
fn the_arguments_that_a_scenario_shows_replay_it_in_another_process() {
    let steps = Some("0-40,45".parse().unwrap());
    let scenario = Scenario { seed: 5, without: [Kind::Send, Kind::Loss].into(), steps };
    let digest = run(&scenario, Recording::default()).digest;
    assert_ne!(digest, run(&Scenario::of(5), Recording::default()).digest);
    let told = String::from_utf8(campaign(&format!("{scenario} --history")).stdout).unwrap();
    assert!(told.ends_with(&format!("digest {digest:016x}\n")), "{told}");
    assert!(!told.contains(": send on host") && !told.contains("step 41:"), "{told}");
}

#[test]
fn the_figures_do_not_depend_on_the_number_of_jobs() {
    let [one, three] = [1, 3].map(|jobs| {
        let output = campaign(&format!("--seeds 8 --jobs {jobs}"));
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap().split("8 seeds passed").next().unwrap().to_owned()
    });
    assert!(one == three && one.contains("| Seeds | 8 |"), "{one}\n{three}");
}

#[test]
fn bad_arguments_are_refused_by_name() {
    for (arguments, cause) in [
        ("--seeds 0", "--seeds"),
        ("--without meteors", "meteors"),
        ("--steps 9-3", "no step or range"),
        ("--first-seed 18446744073709551615 --seeds 2", "the last seed is"),
        ("--history --trace /nonexistent/trace", "could not create /nonexistent/trace"),
    ] {
        let output = campaign(arguments);
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && said.contains(cause), "{arguments}: {said}");
    }
}
