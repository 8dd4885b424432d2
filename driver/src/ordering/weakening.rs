//! Shows that the models depend on each ordering in the ring code: with any one a step weaker, one fails.

use std::panic::Location;
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::Ordering;

/// Names the `FILE:LINE` to weaken.
const VARIABLE: &str = "UENIC_TEST_WEAKEN";
/// All that use the stand-ins.
const FILES: [&str; 4] =
    ["dma.rs", "fallback/memory.rs", "fallback/datapath.rs", "broker/bells.rs"];

/// `order`, unless `place` is to be weakened. `below_seq_cst` is the strongest other that suits.
pub(super) fn weakened(order: Ordering, below_seq_cst: Ordering, place: &Location<'_>) -> Ordering {
    static CHOSEN: LazyLock<Option<String>> = LazyLock::new(|| std::env::var(VARIABLE).ok());
    let is_here = |chosen: &String| format!("{}:{}", place.file(), place.line()).ends_with(chosen);
    match order {
        _ if !CHOSEN.as_ref().is_some_and(is_here) => order,
        Ordering::SeqCst => below_seq_cst,
        _ => Ordering::Relaxed,
    }
}

fn places_with_an_ordering(file: &str) -> Vec<String> {
    let source = std::fs::read_to_string(format!("{}/src/{file}", env!("CARGO_MANIFEST_DIR")));
    let has_one = |line: &str| {
        let code = line.split("//").next().unwrap_or_default();
        !code.starts_with("use ")
            && ["Acquire", "Release", "AcqRel", "SeqCst"].iter().any(|it| code.contains(it))
    };
    let source = source.unwrap();
    let lines = (1..).zip(source.lines()).filter(|(_, line)| has_one(line));
    lines.map(|(number, _)| format!("src/{file}:{number}")).collect()
}

#[test]
fn each_ordering_in_the_ring_code_is_one_that_a_model_needs() {
    let mut needless = Vec::new();
    for file in FILES {
        let places = places_with_an_ordering(file);
        assert!(!places.is_empty(), "{file} has no ordering");
        for place in places {
            // In a process of its own, since loom may abort after a failure.
            let mut models = Command::new(std::env::current_exe().unwrap());
            models.args(["::models::", "--nocapture", "--test-threads=1"]).env(VARIABLE, &place);
            let output = models.output().unwrap();
            let said = String::from_utf8_lossy(&output.stderr);
            let verdicts = ["Causality violation", "a wake-up was lost"];
            let verdict = verdicts.iter().find(|verdict| said.contains(*verdict));
            println!("{place}: {verdict:?}");
            needless.extend(verdict.is_none().then_some(place));
        }
    }
    assert!(needless.is_empty(), "no model needs the ordering at {needless:?}");
}
