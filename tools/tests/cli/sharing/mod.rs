//! `serve`, `job`, `limit`, `partition` and `res`, with brokers on the UDP fallback. What needs
//! several users is in `cargo xtask test sharing`.

mod jobs;
mod limits;
mod partitions;

use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{Finished, Folder, Running, loopback};

/// A broker, with its sockets in the folder that has its address for a name.
struct Node<'a> {
    folder: &'a Folder,
    ip: String,
    options: String,
    broker: Running,
}

impl<'a> Node<'a> {
    fn new(folder: &'a Folder, options: &str) -> Self {
        Self::at(folder, loopback(), options.into())
    }

    fn at(folder: &'a Folder, ip: String, options: String) -> Self {
        let broker = folder.serve(&format!("-d udp:{ip} serve {ip} {options}"));
        Self { folder, ip, options, broker }
    }

    /// Kills the broker with no warning, and starts it again.
    fn restart(self) -> Self {
        assert_eq!(self.broker.stop(Signal::KILL).code, None);
        Self::at(self.folder, self.ip, self.options)
    }

    fn start(&self, args: &str) -> Running {
        self.folder.start(&format!("-d broker:{} {args}", self.ip))
    }

    fn run(&self, args: &str) -> Finished {
        self.start(args).finish()
    }

    #[track_caller]
    fn json(&self, args: &str) -> Value {
        self.run(&format!("--json {args}")).json()
    }

    #[track_caller]
    fn listen(&self, options: &str) -> Running {
        let mut listener = self.start(&format!("ping --listen {options}"));
        listener.await_note("listening");
        listener
    }

    fn ping(&self, peer: &Node, options: &str) -> Finished {
        self.run(&format!("ping {} --count 2 --interval 0 {options}", peer.ip))
    }
}

#[test]
fn jobs_limits_and_partitions_outlast_a_killed_broker() {
    let folder = Folder::new();
    let node = Node::new(&folder, "");
    folder.write("conf", "Storage=0x42 : ALL=full ;");
    let everything = |node: &Node| {
        let groups = node.json("limit show")["groups"].take();
        (node.json("job list")["jobs"].take(), groups, node.json("partition list"))
    };
    for order in [
        "partition load conf",
        "job create 3 --user 4321 --limit hca_handle=0 --partition storage",
        "job create 4",
        "job destroy 4",
        "limit set /slurm * regions=5",
        &format!("limit set user:4321 udp:{} pinned_bytes=1M", node.ip),
    ] {
        node.run(order).succeeds();
    }
    let before = everything(&node);
    assert_eq!((&before.0[0]["partition"], before.1.as_array().unwrap().len()), (&0x42.into(), 4));

    let node = node.restart();
    assert_eq!(everything(&node), before);
    node.ping(&node, "--job 3").fails("the limit hca_handle=0 of group job:3");
    node.run("job create 4").fails("id 4 rests");
}

#[test]
fn a_state_file_of_a_newer_version_stops_the_broker_from_starting() {
    let folder = Folder::new();
    folder.write("state", r#"{"version": 7}"#);
    folder.run("serve here --state state").fails("state: its format has version 7");
    assert_eq!(folder.read("state"), br#"{"version": 7}"#);
}

#[test]
fn the_units_command_starts_a_broker_that_tells_systemd_and_stops_cleanly() {
    let (folder, unit) = (Folder::new(), include_str!("../../../systemd/uenic@.service"));
    let command = |key: &str| {
        let line = unit.lines().find_map(|line| line.strip_prefix(key)).unwrap();
        let line = line.strip_prefix("uenic").unwrap().replace("$UENIC_SERVE_OPTIONS", "");
        line.replace(" /", " ").replace(":/", ":").replace("etc/uenic/", "").replace("%i", "sim")
    };
    let systemd = std::os::unix::net::UnixDatagram::bind(folder.path("notify")).unwrap();
    systemd.set_nonblocking(true).unwrap();
    let mut start = folder.command(&command("ExecStart="));
    let broker = Running::start(start.env("NOTIFY_SOCKET", folder.path("notify")));
    let mut message = [0; 64];
    let len = crate::harness::eventually("readiness", || systemd.recv(&mut message).ok());
    assert_eq!(&message[..len], b"READY=1");

    folder.write("partitions.conf", "A=1 : ALL ;");
    assert!(folder.run(&command("ExecReload=")).text().starts_with("A=0x0001"));
    broker.stop(Signal::TERM).succeeds();
    assert!(folder.path("var/lib/uenic/sim.json").exists());
}

#[test]
fn the_brokers_timeout_is_its_tenants_and_a_long_one_lengthens_an_ids_rest() {
    let folder = Folder::new();
    let (hasty, patient) =
        (Node::new(&folder, "--timeout 50ms"), Node::new(&folder, "--timeout 1h"));
    hasty.run("job create 1").succeeds();
    hasty.run(&format!("ping {} --timeout 5", loopback())).fails("never answered");
    patient.run("job create 1").succeeds();
    patient.run("job destroy 1").succeeds();
    assert!(patient.json("job list")["resting"][0]["seconds"].as_u64() > Some(3600));
}

#[test]
fn with_no_broker_the_commands_say_so() {
    let folder = Folder::new();
    for args in ["job list", "job create 1", "job run 1 -- true", "limit show", "partition list"] {
        folder.run(args).fails("broker");
        folder.run(&format!("-d broker:nowhere {args}")).fails("nowhere");
    }
}
