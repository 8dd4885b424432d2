use std::fs;
use std::process::Command;

use serde_json::json;

use super::Node;
use crate::harness::{BINARY, Folder, Running};

#[test]
fn a_command_runs_in_its_job_until_that_is_destroyed() {
    let folder = Folder::new();
    let (here, there) = (Node::new(&folder, ""), Node::new(&folder, "--job-rest 0"));
    for (node, id) in [(&here, 7), (&here, 8), (&there, 7)] {
        assert_eq!(node.json(&format!("job create {id}"))["id"], id);
    }
    let mut listener = there.start(&format!("job run 7 -- {BINARY} ping --listen"));
    listener.await_note("job 7");
    let ping = |id| here.run(&format!("job run {id} -- {BINARY} ping {} -c 1", there.ip));
    ping(7).succeeds();
    ping(8).fails("could not send");
    ping(9).fails("there is no job 9");

    there.run("job destroy 7").succeeds();
    listener.finish().fails("the device has failed");
    assert_eq!(there.json("job list"), json!({ "jobs": [], "resting": [] }));
    there.run("job create 7").succeeds();
}

#[test]
fn run_becomes_the_command_and_nests_to_span_two_devices() {
    let folder = Folder::new();
    let (first, second) = (Node::new(&folder, ""), Node::new(&folder, ""));
    first.run("job create 3").succeeds();
    second.run("job create 9").succeeds();
    let each = format!(r#"IFS=,; for d in $UENIC_DEVICES; do {BINARY} -d "$d" info --json; done"#);
    folder.write("each", each);
    let both =
        first.run(&format!("job run 3 -- {BINARY} -d broker:{} job run 9 -- sh each", second.ip));
    let job = |line| serde_json::from_str::<serde_json::Value>(line).unwrap()["job"].take();
    assert_eq!(Vec::from_iter(both.text().lines().map(job)), [3, 9]);

    folder.write("fail", "exit 42");
    first.run("job run 3 -- sh fail").exits(42, "");
    first.run("job run 3 -- ./absent").fails("could not run ./absent");
}

#[test]
fn a_wrong_job_is_not_made() {
    let folder = Folder::new();
    let node = Node::new(&folder, "");
    for (args, code, why) in [
        ("0", 2, "1 to 16777214"),
        ("16777215", 2, "at most 16777214"),
        ("3 --limit hca_handel=2", 2, r#"line 1: "hca_handel" is not a key"#),
        ("3 --user no-such-user", 2, "no such user"),
        ("3 --partition storage", 1, r#"there is no partition "storage""#),
        ("3 --key-file absent", 1, "absent"),
    ] {
        node.run(&format!("job create {args}")).exits(code, why);
    }
    node.run("job destroy 3").fails("there is no job 3");
    assert_eq!(node.json("job list"), json!({ "jobs": [], "resting": [] }));
}

#[test]
fn keys_are_kept_and_replaced_but_never_shown() {
    let folder = Folder::new();
    let (node, keys) = (Node::new(&folder, ""), ["a1".repeat(32), "b2".repeat(32)]);
    folder.write("old", &keys[0]);
    folder.write("new", &keys[1]);
    node.run("job create 1").succeeds();
    node.run("job create 2 --key-file old").succeeds();
    node.run("job rekey 1 --key-file new").fails("job 1 was made without keys");
    let peer = Node::new(&folder, "");
    peer.run("job create 2 --key-file new").succeeds();
    let _listener = peer.listen("--job 2");
    node.ping(&peer, "--job 2 --timeout 1ms").fails("has not taken the message");

    node.run("job rekey 2 --key-file new").succeeds();
    let node = node.restart();
    node.ping(&peer, "--job 2").succeeds();
    let list = node.json("job list");
    assert_eq!([&list["jobs"][0]["keyed"], &list["jobs"][1]["keyed"]], [false, true]);
    assert!(!list.to_string().contains("b2b2"), "{list}");
}

#[test]
fn the_manuals_slurm_scripts_make_and_destroy_a_job_on_every_card() {
    let folder = Folder::new();
    let nodes = [Node::new(&folder, ""), Node::new(&folder, "")];
    let manual = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/sharing.md"));
    let manual = manual.unwrap().replace("/usr/bin/uenic", BINARY).replace("/run/uenic/", "");
    let run = |name: &str| {
        let script = manual.split("```").find(|block| block.contains(&format!("# uenic-{name}:")));
        let mut shell = Command::new("sh");
        shell
            .args(["-c", script.unwrap().strip_prefix("sh").unwrap()])
            .current_dir(folder.path(""));
        shell.envs([("SLURM_JOB_ID", "48000005"), ("SLURM_JOB_UID", "4321")]);
        Running::start(shell.stdout(std::process::Stdio::piped())).finish().text()
    };
    run("prolog");
    assert_eq!(run("task-prolog"), "export UENIC_JOB=32773\n");
    for node in &nodes {
        let job = node.json("job list")["jobs"][0].take();
        assert_eq!([&job["id"], &job["limits"]["hca_handle"]], [32773, 64]);
        assert!(job["users"].as_array().unwrap().contains(&4321.into()));
    }
    nodes[0].run("job destroy 32773").succeeds();
    run("epilog");
    assert_eq!(nodes[1].json("job list")["resting"][0]["id"], 32773);
}
