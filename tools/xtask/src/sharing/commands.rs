//! The commands that are older than the broker, run by its tenants.

use std::fs;
use std::os::unix::fs::chown;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::site::{LIMIT, Medium, Programs, ROOT, Site, USERS, expect, output_of, refusal_of};
use crate::command::Run;

pub fn run(programs: &Programs) -> Result<()> {
    let (site, [user, other]) = (Site::start(programs, Medium::Cards)?, USERS);
    site.create_job(3, user)?;
    site.create_job(4, other)?;
    let (peer, home) = (site.ip(1), site.folder.path().join("home"));
    let json = |user, words: &str| -> Result<Value> {
        Ok(serde_json::from_str(&site.uenic(0, user, words).arg("--json").read()?)?)
    };

    fs::create_dir(&home)?;
    chown(&home, Some(user), None)?;
    let bytes: Vec<u8> = (0..1u32 << 18).flat_map(u32::to_le_bytes).collect();
    fs::write(home.join("sent"), &bytes)?;
    chown(home.join("sent"), Some(user), None)?;
    // Both users listen at one PID and index, each in their own job.
    let mut echo = site.uenic(1, other, "ping --listen").start(LIMIT)?;
    echo.wait_for("job 4")?;
    let mut receiver = site.uenic(1, user, "recv home/received").start(LIMIT)?;
    receiver.wait_for("job 3")?;
    output_of(&mut site.uenic(0, user, &format!("send home/sent {peer}")))?;
    receiver.finish()?;
    ensure!(fs::read(home.join("received"))? == bytes, "the file arrived changed");
    let mut server = site.uenic(1, user, "perf rate --listen").start(LIMIT)?;
    server.wait_for("listening")?;
    output_of(&mut site.uenic(0, user, &format!("perf rate {peer} --seconds 0.2")))?;

    let mut pinger = site.uenic(0, other, &format!("ping {peer} -c 10000 -i 10ms")).start(LIMIT)?;
    pinger.wait_for("\n")?;
    let contexts_of_4 = |user| -> Result<bool> {
        let contexts = json(user, "res contexts")?;
        Ok(contexts["initiators"].as_array().into_iter().flatten().any(|it| it["job"] == 4))
    };
    ensure!(contexts_of_4(other)? && contexts_of_4(ROOT)?, "a job's contexts are not shown");
    ensure!(!contexts_of_4(user)?, "a tenant sees another job's contexts");
    let (own, all) = (json(user, "info")?, json(ROOT, "info")?);
    ensure!(own["job"] == 3 && own["board"].is_null(), "a tenant's info is {own}");
    ensure!(!all["board"].is_null(), "root's info is {all}");
    let frames = |user| Ok::<_, anyhow::Error>(json(user, "stats")?["tx_pkts"].as_u64());
    ensure!(frames(user)? == Some(0) && frames(ROOT)? > Some(0), "the wrong user sees counters");
    expect(&output_of(&mut site.uenic(0, user, "port show"))?, &site.ip(0).to_string())?;

    for words in
        ["log", "trace", "port set --vlan 5", "param set paths 1", "param list", "fw query"]
    {
        expect(&refusal_of(&mut site.uenic(0, user, words))?, "a tenant may not")?;
    }
    expect(&refusal_of(&mut site.uenic(0, user, "info --job 4"))?, "job 4 is not open to user")?;
    expect(&refusal_of(&mut site.uenic(0, user, "info --mtu 1K"))?, "its payload MTU is 4096")
}
