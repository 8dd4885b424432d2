//! `kill -9` of tenants, and of their broker.

use anyhow::{Result, ensure};
use rustix::process::{Signal, kill_process};

use super::site::{LIMIT, Medium, Programs, ROOT, Site, USERS, expect, output_of};
use crate::command::{Run, Running};

const KILLS: u32 = 1000;

pub fn tenants_are_killed(programs: &Programs) -> Result<()> {
    let (site, [resident, victim]) = (Site::start(programs, Medium::Cards)?, USERS);
    site.create_job(3, resident)?;
    site.create_job(4, victim)?;
    let broker = site.brokers[0].pid().as_raw_nonzero();
    let role = format!("reaper {KILLS} {victim} {broker} {}", site.ip(1));
    print!("{}", output_of(&mut site.tenant(0, ROOT, &role))?);

    let mut listener = site.uenic(1, resident, "ping --listen").start(LIMIT)?;
    listener.wait_for("listening")?;
    output_of(&mut site.uenic(0, resident, &format!("ping -c 1 {}", site.ip(1)))).map(drop)
}

/// One tenant for each way of waiting for a completion.
fn start_waiters(site: &Site, host: usize) -> Result<Vec<Running>> {
    let start = |way| {
        let mut waiter = site.tenant(host, USERS[0], &format!("waiter {way}")).start(LIMIT)?;
        waiter.wait_for("waiting").map(|()| waiter)
    };
    ["poll", "wait", "descriptor", "events"].into_iter().map(start).collect()
}

pub fn the_broker_dies(programs: &Programs) -> Result<()> {
    let mut site = Site::start(programs, Medium::Cards)?;
    site.create_job(3, USERS[0])?;
    let mut waiters = [start_waiters(&site, 0)?, start_waiters(&site, 1)?];
    // It has the job's descriptor, but its user could not ask for that.
    let mut heir = site.uenic(0, ROOT, "job run 3 --");
    let mut heir =
        heir.arg(programs.tenant()).args(["heir", &USERS[1].to_string()]).start(LIMIT)?;
    heir.wait_for("opened job 3")?;

    // Nothing tells a tenant that only sleeps on its descriptor of a broker that is merely stopped.
    waiters[1].remove(2);
    kill_process(site.brokers[1].pid(), Signal::STOP)?;
    drop(site.brokers.remove(0));
    for waiter in &mut waiters[0] {
        expect(&waiter.finish()?, "the broker has gone")?;
    }
    let _successor = site.serve(0, &[])?;
    expect(&heir.finish()?, "opened job 3 again")?;
    for waiter in &mut waiters[1] {
        let output = waiter.finish()?;
        let is_told = ["heartbeat has stood still", "gave no answer"].map(|it| output.contains(it));
        ensure!(is_told.contains(&true), "the error does not name the cause:\n{output}");
    }
    Ok(())
}
