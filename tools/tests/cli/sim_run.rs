//! `sim run`.

use crate::harness::Folder;

const MATRIX: &str = "Nodes 16\nConnections 3\nTriggers 1\n\
    # Two into one, and then an answer\n\
    14->0 id 1 start 0 size 300000 recv_done_trigger 1\n\
    15->0 id 2 start 0 size 300000 recv_done_trigger 1\n\
    0->9 id 3 trigger 1 size 100000\n\
    trigger id 1 barrier count 2\n";

#[test]
fn a_matrix_gives_the_same_result_however_it_was_saved() {
    let folder = Folder::new();
    folder.write("plain.cm", MATRIX);
    folder.write(
        "windows.cm",
        format!("\u{feff}{}", MATRIX.to_uppercase().replace(' ', "\t").replace('\n', "\r\n\r\n")),
    );
    let run = |file: &str| folder.run(&format!("sim run {file} --fabric fat-tree:4 --json")).json();
    let report = run("plain.cm");
    assert_eq!(report, run("windows.cm"));
    assert_eq!(
        (&report["hosts"]["recv_bytes"], &report["header_bytes"]),
        (&700_000.into(), &126.into())
    );
    let number = |key: &str| report[key].as_f64().unwrap();
    assert!(
        number("mean_us") < number("slowest_us")
            && number("longest_flow_us") < number("slowest_us")
    );
    assert!((1.0..1.3).contains(&(number("slowest_us") / number("ideal_us"))), "{report}");
    assert!(number("resent_fraction") < 0.2, "{report}");
}

#[test]
fn a_wrong_matrix_names_its_line_and_the_cause() {
    let folder = Folder::new();
    for (right, wrong, saying) in [
        ("size 100000", "size 100k", "bad.cm: line 7: `size` needs a whole number"),
        ("0->9", "9->9", "bad.cm: line 7: host 9 sends to itself"),
        ("count 2", "count 3", "bad.cm: line 7: the flow would never start"),
    ] {
        folder.write("bad.cm", MATRIX.replace(right, wrong));
        folder.run("sim run bad.cm --fabric fat-tree:4").fails(saying);
    }
    folder.run("sim run missing.cm").fails("could not read missing.cm");
}

#[test]
fn what_cannot_be_simulated_is_refused_at_once() {
    let folder = Folder::new();
    for (options, saying) in [
        ("--fabric fat-tree:1000", "the most is 8192"),
        ("--fabric leaf-spine:99999999999,8,8", "the most is 8192"),
        ("--fabric fat-tree:3", "even number"),
        ("--fabric leaf-spine:2,0,2", "at least one"),
        ("--fabric torus:4", "write leaf-spine:"),
        ("--fabric fat-tree:32", "the most is 4194304"),
        ("--gbps 0", "from 1 to 1600 Gb/s"),
        ("--gbps nan", "from 1 to 1600 Gb/s"),
        ("--slow-spines 9", "has 8 spines"),
        ("--silent-link leaf:16,0@1us", "no uplink 0 of leaf 16"),
        ("--size 1000G", "can be simulated"),
    ] {
        folder.run(&format!("sim run --pattern all-to-all {options}")).exits(2, saying);
    }
    folder.run("sim run").exits(2, "MATRIX.cm");
    folder.run("sim run --pattern all-to-all --plot missing/plot.svg").fails("could not write");
}

#[test]
fn each_pattern_runs_with_each_option_and_is_plotted() {
    let folder = Folder::new();
    for (options, flows) in [
        ("incast --cc rccc --no-trim --timer-only", 7),
        ("incast:3 --transport rod --queue 64K --base-rtt 10us", 3),
        ("permutation --paths reps --slow-spines 1 --ack-every-packet", 8),
        ("all-to-all --transport srd --gbps 25 --slow-links 1 --loss 1%", 56),
        ("all-reduce --paths single --fail-link leaf:0,1@20us --link-delay 0.5us", 112),
    ] {
        let command = "sim run --fabric leaf-spine:4,2,2 --size 100K --plot run.svg --pattern";
        let text = folder.run(&format!("{command} {options}")).text();
        assert!(text.starts_with(&format!("{flows} flows delivered")), "{text}");
        assert!(["p50", "p99", "slowest", "ideal"].iter().all(|row| text.contains(row)), "{text}");
        let plot = String::from_utf8(folder.read("run.svg")).unwrap();
        assert!(plot.starts_with("<svg") && plot.contains("Deepest queue"), "{plot}");
    }
}
