//! Two users of one card, under limits and permissions.

use std::fs;
use std::os::unix::fs::chown;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::site::{LIMIT, Medium, Programs, ROOT, Site, USERS, expect, output_of, refusal_of};
use crate::command::{Run, Running};

fn json_of(site: &Site, user: u32, words: &str) -> Result<Value> {
    Ok(serde_json::from_str(&site.uenic(0, user, words).arg("--json").read()?)?)
}

fn listen(site: &Site, user: u32, options: &str) -> Result<Running> {
    let mut listener = site.uenic(0, user, &format!("ping --listen {options}")).start(LIMIT)?;
    listener.wait_for("listening").map(|()| listener)
}

/// Checks the current use, the peak and the refusals.
fn expect_meter(site: &Site, group: &str, key: &str, expected: [u64; 3]) -> Result<()> {
    let shown = json_of(site, ROOT, &format!("limit show {group}"))?;
    let meter = ["current", "peak", "refusals"].map(|count| shown["groups"][0][count][key].clone());
    ensure!(meter == expected, "{key} of {group} is {meter:?}, not {expected:?}");
    Ok(())
}

pub fn refuse_count_and_survive_a_restart(programs: &Programs) -> Result<()> {
    let (mut site, [user, other]) = (Site::start(programs, Medium::Cards)?, USERS);
    let own_group = format!("user:{user}");
    for words in [
        format!("job create 3 --user {user}"),
        format!("job create 4 --user {user} --user {other} --limit endpoints=1"),
        format!("limit set {own_group} * hca_handle=1"),
    ] {
        output_of(&mut site.uenic(0, ROOT, &words))?;
    }
    for _before_and_after in 0..2 {
        let refusal = |user, job| {
            refusal_of(&mut site.uenic(0, user, &format!("ping 192.0.2.1 --job {job}")))
        };
        let _first = listen(&site, user, "--job 3")?;
        // A user's limit holds across jobs, and binds nobody else.
        expect(
            &refusal(user, 4)?,
            &format!("hca_handle=1 of group {own_group} is in the way: it holds 1"),
        )?;
        let _second = listen(&site, other, "--job 4 --pid 1")?;
        // A job's limit binds root too.
        expect(&refusal(ROOT, 4)?, "endpoints=1 of group job:4 is in the way: it holds 1")?;
        expect(&refusal(other, 3)?, &format!("job 3 is not open to user {other}"))?;
        expect_meter(&site, &own_group, "hca_handle", [1, 1, 1])?;
        expect_meter(&site, "job:4", "endpoints", [1, 1, 1])?;

        let holders = |user| -> Result<Vec<Value>> {
            let res = json_of(&site, user, "res")?;
            let processes = res["processes"].as_array().context("no processes")?.iter();
            let listeners = processes.filter(|it| it["endpoints"] == 1);
            Ok(listeners.map(|it| json!([it["user"], it["job"]])).collect())
        };
        ensure!(holders(ROOT)? == [json!([user, 3]), json!([other, 4])], "root misses a holder");
        ensure!(holders(other)? == [json!([other, 4])], "a user sees another's, or not their own");

        // The cgroup that the kernel gave for them holds both.
        let cgroup = json_of(&site, ROOT, "res")?["processes"][0]["cgroup"].take();
        let cgroup = cgroup.as_str().context("no cgroup")?;
        expect(&fs::read_to_string("/proc/self/cgroup")?, &format!(":{cgroup}\n"))?;
        let limit = |most| output_of(site.uenic(0, ROOT, "limit set").arg(cgroup).arg(most));
        limit("* endpoints=2")?;
        expect(&refusal(ROOT, 3)?, &format!("endpoints=2 of group {cgroup} is in the way"))?;
        limit("* endpoints=max")?;

        drop(site.brokers.remove(0));
        site.brokers.insert(0, site.serve(0, &[])?);
    }
    Ok(())
}

pub fn file_permissions_decide_who_gives_orders(programs: &Programs) -> Result<()> {
    let (site, [user, other]) = (Site::start(programs, Medium::Sockets)?, USERS);
    site.create_job(3, user)?;
    fs::write(site.folder.path().join("conf"), "Default : ALL=full ;")?;
    let orders =
        ["job create 4", "job destroy 3", "limit set / * regions=9", "partition load conf"];
    for words in orders {
        expect(
            &refusal_of(&mut site.uenic(0, user, words))?,
            "write permission on its admin.sock",
        )?;
    }
    let state = site.broker_folder(0).join("state.json");
    let mut read = site.uenic(0, user, "partition check");
    expect(&refusal_of(read.arg(state))?, "Permission denied")?;

    chown(site.broker_folder(0).join("admin.sock"), None, Some(user))?;
    for words in orders {
        expect(&refusal_of(&mut site.uenic(0, other, words))?, "admin.sock")?;
        output_of(&mut site.uenic(0, user, words))?;
    }
    output_of(&mut site.uenic(0, user, "job run 4 -- true"))?;
    expect(&refusal_of(&mut site.uenic(0, other, "job run 4 -- true"))?, "not open to user")
}
