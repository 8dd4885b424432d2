//! Three hosts, with a user on each, in one partition.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::site::{LIMIT, Medium, Programs, ROOT, Site, USERS, expect, output_of, refusal_of};
use crate::command::{Run, Running};

const HOSTS: [usize; 3] = [0, 1, 2];
const BARRED: &str = "the job's partition bars this peer";
const ALL_FULL: &str = "Storage=0x42 : ALL=full ;";

struct Cluster<'a>(Site<'a>);

fn user_of(host: usize) -> u32 {
    USERS[0] + host as u32
}

impl<'a> Cluster<'a> {
    /// Each user has job 7. Host 0 is a full member, and the others are limited.
    fn start(programs: &'a Programs, medium: Medium) -> Result<Self> {
        let cluster = Self(Site::with_hosts(programs, medium, HOSTS.len(), &[])?);
        cluster.load(&HOSTS, &cluster.one_full())?;
        for host in HOSTS {
            let words = format!("job create 7 --partition Storage --user {}", user_of(host));
            output_of(&mut cluster.0.uenic(host, ROOT, &words))?;
        }
        Ok(cluster)
    }

    fn one_full(&self) -> String {
        let [full, first, second] = HOSTS.map(|host| self.0.ip(host));
        format!("Storage=0x42 : {full}=full, {first}, {second} ;")
    }

    fn load(&self, hosts: &[usize], text: &str) -> Result<()> {
        fs::write(self.0.folder.path().join("partitions.conf"), text)?;
        let load =
            |&host| output_of(&mut self.0.uenic(host, ROOT, "partition load partitions.conf"));
        hosts.iter().map(load).try_for_each(|loaded| loaded.map(drop))
    }

    /// Each host echoes at a PID of its own, so that it can ping the others meanwhile.
    fn listen(&self, host: usize, transport: &str) -> Result<Running> {
        let words = format!("ping --listen --job 7 --pid {host} --transport {transport}");
        let mut listener = self.0.uenic(host, user_of(host), &words).start(LIMIT)?;
        listener.wait_for("listening").map(|()| listener)
    }

    fn ping(&self, from: usize, to: usize, options: &str) -> std::process::Command {
        let words = format!("ping {} --job 7 --pid {to} -i 1ms {options}", self.0.ip(to));
        self.0.uenic(from, user_of(from), &words)
    }

    /// Those sent, and those received.
    fn violations(&self, host: usize) -> Result<[Option<u64>; 2]> {
        let list = self.0.uenic(host, user_of(host), "job list --json").read()?;
        let list: Value = serde_json::from_str(&list)?;
        Ok(["sent", "received"].map(|way| list["jobs"][0]["violations"][way].as_u64()))
    }

    fn restart(&mut self, host: usize, options: &[&str]) -> Result<()> {
        drop(self.0.brokers.remove(host));
        let broker = self.0.serve(host, options)?;
        self.0.brokers.insert(host, broker);
        Ok(())
    }
}

pub fn limited_members_reach_only_full_ones(programs: &Programs, medium: Medium) -> Result<()> {
    let cluster = Cluster::start(programs, medium)?;
    for transport in ["rud", "srd"] {
        let listeners = HOSTS.into_iter().map(|host| cluster.listen(host, transport));
        let mut listeners = listeners.collect::<Result<Vec<_>>>()?;
        let ping = |from, to| cluster.ping(from, to, &format!("--transport {transport}"));
        for (from, to) in [(1, 0), (2, 0), (0, 1), (0, 2)] {
            expect(&output_of(&mut ping(from, to))?, "4 echoed intact")?;
        }
        for (from, to) in [(1, 2), (2, 1)] {
            expect(&refusal_of(&mut ping(from, to))?, BARRED)?;
        }
        listeners.iter_mut().try_for_each(|listener| listener.stop().map(drop))?;
    }
    for (host, sent) in [(0, 0), (1, 2), (2, 2)] {
        let counted = cluster.violations(host)?;
        ensure!(counted == [Some(sent), Some(0)], "host {host} counted {counted:?}");
    }

    // A host that promotes itself is still stopped at the other end.
    cluster.load(&[1], ALL_FULL)?;
    let mut listener = cluster.listen(2, "rud")?;
    expect(&refusal_of(&mut cluster.ping(1, 2, ""))?, "could not send")?;
    ensure!(cluster.violations(2)?[1] > Some(0), "the receiver counted no violation");
    expect(&listener.stop()?, "0 echoed, 0 failed")
}

pub fn reloads_under_traffic(programs: &Programs) -> Result<()> {
    let cluster = Cluster::start(programs, Medium::Cards)?;
    cluster.load(&HOSTS, ALL_FULL)?;
    let _listeners = [cluster.listen(0, "rud")?, cluster.listen(1, "rud")?];
    let stream = |from, to| cluster.ping(from, to, "--count 1000000 --size 64K").start(LIMIT);
    let (mut allowed, mut doomed) = (stream(1, 0)?, stream(2, 1)?);
    // `ping` ends at the first message that fails or comes back changed.
    let goes_on = |stream: &mut Running| {
        let before = stream.output()?.lines().count();
        stream.wait_until("more echoes", |output| output.lines().count() > before + 3)
    };
    let two_full = cluster.one_full().replace(&format!("{},", cluster.0.ip(1)), "ALL=full,");
    for text in [ALL_FULL, &two_full].repeat(5) {
        goes_on(&mut allowed)?;
        goes_on(&mut doomed)?;
        cluster.load(&HOSTS, text)?;
    }
    ensure!(cluster.load(&HOSTS, "Storage=0x42 : ALL=ful ;").is_err(), "a wrong file was loaded");
    goes_on(&mut doomed)?;

    cluster.load(&[2, 1, 0], &cluster.one_full())?;
    let echoes = |stream: &Running| stream.output().map(|output| output.matches("seq=").count());
    let before = echoes(&doomed)?;
    // Either its message or the echo is stopped, at either end.
    while [cluster.violations(1)?, cluster.violations(2)?] == [[Some(0); 2]; 2] {
        goes_on(&mut allowed)?;
        ensure!(echoes(&doomed)? <= before + 1, "the stream between limited members goes on");
    }
    (0..5).try_for_each(|_| goes_on(&mut allowed))?;
    ensure!(echoes(&doomed)? <= before + 1, "the stream between limited members goes on");
    Ok(())
}

pub fn a_restart_keeps_them_and_a_missing_file_closes_them(programs: &Programs) -> Result<()> {
    let mut cluster = Cluster::start(programs, Medium::Cards)?;
    let _listeners = [cluster.listen(0, "rud")?, cluster.listen(2, "rud")?];
    cluster.restart(1, &[])?;
    output_of(&mut cluster.ping(1, 0, ""))?;
    expect(&refusal_of(&mut cluster.ping(1, 2, ""))?, BARRED)?;

    let absent = cluster.0.folder.path().join("absent.conf");
    cluster.restart(1, &["--partitions", &absent.to_string_lossy()])?;
    expect(&cluster.0.brokers[1].output()?, "absent.conf: No such file")?;
    expect(&output_of(&mut cluster.0.uenic(1, ROOT, "partition list"))?, "closed")?;
    expect(&refusal_of(&mut cluster.ping(1, 0, ""))?, BARRED)?;
    let _listener = cluster.listen(1, "rud")?;
    expect(&refusal_of(&mut cluster.ping(0, 1, ""))?, "could not send")?;

    cluster.load(&[1], &cluster.one_full())?;
    output_of(&mut cluster.ping(1, 0, ""))?;
    output_of(&mut cluster.ping(0, 1, "")).map(drop)
}
