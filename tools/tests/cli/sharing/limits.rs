use rustix::process::Signal;
use serde_json::Value;

use super::Node;
use crate::harness::{Folder, Running, eventually};

/// Current, peak and refusals.
fn meter(node: &Node, group: &str, key: &str) -> [Value; 3] {
    let group = node.json(&format!("limit show {group}"))["groups"][0].take();
    ["current", "peak", "refusals"].map(|count| group[count][key].clone())
}

#[test]
fn each_key_refuses_a_real_client_and_counts_it() {
    let folder = Folder::new();
    let node = Node::new(&folder, "");
    node.run("job create 1").succeeds();
    for key in [
        "hca_handle",
        "hca_object",
        "endpoints",
        "completion_queues",
        "regions",
        "address_handles",
        "pinned_bytes",
        "dma_mappings",
    ] {
        node.run(&format!("limit set / * {key}=0")).succeeds();
        node.ping(&node, "")
            .fails(&format!("the limit {key}=0 of group / is in the way: it holds 0"));
        assert_eq!(meter(&node, "/", key)[2], 1, "{key}");
        node.run(&format!("limit set / * {key}=max")).succeeds();
        eventually("the client to go", || (meter(&node, "/", "hca_handle")[0] == 0).then_some(()));
    }
    node.ping(&node, "").succeeds();
}

#[test]
fn a_job_at_its_limit_of_contexts_opens_no_more() {
    let folder = Folder::new();
    let (node, peer) = (Node::new(&folder, ""), Node::new(&folder, ""));
    node.run("job create 1 --limit contexts=0").succeeds();
    peer.run("job create 1").succeeds();
    let _listener = peer.listen("");
    node.ping(&peer, "--timeout 100ms").fails("contexts");
    let [current, peak, refusals] = meter(&node, "job:1", "contexts");
    assert!(current == 0 && peak == 0 && refusals.as_u64() > Some(0));

    node.run("limit set job:1 * contexts=1").succeeds();
    node.ping(&peer, "").succeeds();
    eventually("the peak", || (meter(&node, "job:1", "contexts")[1] == 1).then_some(()));
}

#[test]
fn res_shows_who_holds_what_until_it_goes() {
    let folder = Folder::new();
    let node = Node::new(&folder, "");
    node.run("job create 5 --limit hca_handle=2").succeeds();
    let listeners = [1, 2].map(|pid| node.listen(&format!("--job 5 --pid {pid}")));
    node.ping(&node, "--job 5").fails("hca_handle=2 of group job:5 is in the way: it holds 2");

    let res = node.json("res");
    let (job, process) = (&res["jobs"][0], &res["processes"][1]);
    assert_eq!([&job["id"], &job["hca_handle"], &job["endpoints"]], [5, 2, 2]);
    assert_eq!([&process["job"], &process["hca_handle"], &process["endpoints"]], [5, 1, 1]);
    assert_eq!(process["user"], rustix::process::geteuid().as_raw());
    // Each listener has 32 buffers of 1 MiB.
    assert!(job["pinned_bytes"].as_u64() >= Some(64 << 20), "{job}");
    let by_its_own_name = folder.run(&format!("-d udp:{} res --json", node.ip)).json();
    assert_eq!(by_its_own_name["processes"], res["processes"]);
    assert!(node.run("res").text().contains(&format!(" {} ", process["process"])));
    assert!(node.run("limit show job:5").text().contains("hca_handle=2\n"));

    for listener in listeners {
        assert_eq!(listener.stop(Signal::KILL).code, None);
    }
    eventually("both to go", || (node.json("res")["processes"][0].is_null()).then_some(()));
    assert_eq!(meter(&node, "job:5", "hca_handle"), [0, 2, 1]);
    assert_eq!(meter(&node, "/", "pinned_bytes")[0], 0);
}

#[test]
fn a_rule_for_every_device_holds_on_one_that_appears_later() {
    let folder = Folder::new();
    Node::new(&folder, "--state a.json").run("limit set / * endpoints=0").succeeds();
    let later = Node::new(&folder, "--state b.json");
    later.run("job create 1").succeeds();
    later.ping(&later, "").fails("the limit endpoints=0 of group /");
}

#[test]
fn an_untidy_line_is_read_and_a_wrong_one_changes_nothing() {
    let folder = Folder::new();
    let node = Node::new(&folder, "");
    let set = |rule: &str| {
        let mut command = folder.command(&format!("-d broker:{} --json limit set a/b", node.ip));
        Running::start(command.arg(rule)).finish()
    };
    let before = set(&format!("\u{feff}UDP:{}\r\n\tHCA_Handle = 2\r\n", node.ip)).json();
    assert_eq!(before["groups"][0]["max"]["hca_handle"], 2);
    set("* hca_handle=9\n* regions=-1").exits(2, r#"line 2: "-1" is no value for regions"#);
    set("mlx4_0 hca_handle=9").exits(2, r#"line 1: "mlx4_0" is not this broker's device"#);
    assert_eq!(node.json("limit show /a/b"), before);
}
