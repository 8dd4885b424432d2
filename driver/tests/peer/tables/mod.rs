//! The tables of `docs/uet.md`. They are read from there, so a row that has no check fails.

mod codes;
mod initiator;
mod nacks;
mod target;

use std::thread;

const PAGE: &str = include_str!("../../../../docs/uet.md");
/// Most checks only wait for a timer.
const AT_ONCE: usize = 6;

type Row = [&'static str; 4];
/// A state, an event and the next state, with what shows that.
type Transition = (&'static str, &'static str, &'static str, fn());

/// Those of the first table after `heading`.
fn rows(heading: &str) -> Vec<Row> {
    let lines = PAGE.lines().skip_while(|&line| line != heading);
    let table =
        lines.skip_while(|line| !line.starts_with('|')).take_while(|line| line.starts_with('|'));
    let cells =
        |line: &'static str| Vec::from_iter(line.trim_matches('|').split('|').map(str::trim));
    let rows: Vec<Row> = table.skip(2).map(|line| cells(line).try_into().unwrap()).collect();
    assert!(!rows.is_empty(), "no table follows {heading}");
    rows
}

/// Each row has a thread of its own, whose name says which one failed.
fn check_rows(heading: &str, check: impl Fn(Row) + Sync) {
    for rows in rows(heading).chunks(AT_ONCE) {
        thread::scope(|scope| {
            for &row in rows {
                let (thread, check) = (thread::Builder::new().name(row[..2].join(": ")), &check);
                thread.spawn_scoped(scope, move || check(row)).unwrap();
            }
        });
    }
}

fn check_transitions(heading: &str, transitions: &[Transition]) {
    assert_eq!(rows(heading).len(), transitions.len(), "the rows and their checks");
    check_rows(heading, |[state, event, next, _]| {
        let found = transitions.iter().find(|it| (it.0, it.1, it.2) == (state, event, next));
        found.expect("this row has no check").3();
    });
}

fn code_of(row: Row) -> u8 {
    u8::from_str_radix(row[0].strip_prefix("0x").unwrap(), 16).unwrap()
}
