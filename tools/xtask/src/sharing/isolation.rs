//! One user's job does its worst, while another's on the same two hosts exchanges messages.

use anyhow::Result;

use super::site::{LIMIT, Medium, Programs, Site, USERS, expect, output_of};
use crate::command::{Run, Running};

const JOBS: [u32; 2] = [3, 4];

pub fn run(programs: &Programs, medium: Medium) -> Result<()> {
    let (site, [resident, intruder]) = (Site::start(programs, medium)?, USERS);
    site.create_job(JOBS[0], resident)?;
    site.create_job(JOBS[1], intruder)?;
    let mut residents = Vec::new();
    for host in 0..2 {
        let role = format!("resident {}", site.ip(1 - host));
        residents.push(site.tenant(host, resident, &role).start(LIMIT)?);
    }
    traffic_goes_on(&mut residents)?;

    // These stay for the rest of the case.
    let mut deaf = site.tenant(1, intruder, "deaf").start(LIMIT)?;
    deaf.wait_for("ready")?;
    let mut pest = site.tenant(0, intruder, &format!("pest {}", site.ip(1))).start(LIMIT)?;
    pest.wait_for("posted")?;
    traffic_goes_on(&mut residents)?;

    let role = format!("intruder {} {} {}", JOBS[0], site.ip(0), site.ip(1));
    print!("{}", output_of(&mut site.tenant(0, intruder, &role))?);
    let mut vandal = site.tenant(0, intruder, &format!("vandal {}", site.ip(1))).start(LIMIT)?;
    vandal.wait_for("round 25\n")?;
    traffic_goes_on(&mut residents)?;

    std::fs::write(site.folder.path().join("stop"), "")?;
    vandal.finish()?;
    expect(&pest.finish()?, "still retrying")?;
    deaf.finish()?;
    residents.iter_mut().try_for_each(|resident| expect(&resident.finish()?, "untouched"))
}

/// A resident prints a line for each hundred messages that it has sent and checked.
fn traffic_goes_on(residents: &mut [Running]) -> Result<()> {
    let progress = |output: &str| output.matches("exchanged").count();
    residents.iter_mut().try_for_each(|resident| {
        let before = progress(&resident.output()?);
        resident.wait_until("more traffic", |output| progress(output) > before + 1)
    })
}
