//! `kill -9` of tenants, and of their broker.

use anyhow::Result;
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

/// One tenant for each of these ways of waiting for a completion.
fn start_waiters(site: &Site, host: usize, ways: &[&str]) -> Result<Vec<Running>> {
    let start = |way| {
        let mut waiter = site.tenant(host, USERS[0], &format!("waiter {way}")).start(LIMIT)?;
        waiter.wait_for("waiting").map(|()| waiter)
    };
    ways.iter().map(start).collect()
}

pub fn the_broker_dies(programs: &Programs) -> Result<()> {
    let mut site = Site::start(programs, Medium::Cards)?;
    site.create_job(3, USERS[0])?;
    // Nothing tells a tenant that only sleeps on its descriptor of a broker that is merely stopped.
    let mut waiters = [
        start_waiters(&site, 0, &["poll", "wait", "descriptor", "events"])?,
        start_waiters(&site, 1, &["poll", "wait"])?,
    ];
    // It has the job's descriptor, but its user could not ask for that.
    let mut heir = site.uenic(0, ROOT, "job run 3 --");
    let mut heir =
        heir.arg(programs.tenant()).args(["heir", &USERS[1].to_string()]).start(LIMIT)?;
    heir.wait_for("opened job 3")?;

    kill_process(site.brokers[1].pid(), Signal::STOP)?;
    drop(site.brokers.remove(0));
    for waiter in &mut waiters[0] {
        expect(&waiter.finish()?, "the broker has gone")?;
    }
    let _successor = site.serve(0, &[])?;
    expect(&heir.finish()?, "opened job 3 again")?;
    for waiter in &mut waiters[1] {
        expect(&waiter.finish()?, "the broker's heartbeat has stood still")?;
    }
    Ok(())
}
