//! In-band management across partitions: who reads which card.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::site::{Medium, Programs, ROOT, Site, USERS, expect, output_of, refusal_of};
use crate::command::Run;

/// The manager's host is 192.0.2.1, and 192.0.2.5 is only in the default partition.
const PARTITIONS: &str = "
    Default=0x7fff : ALL=limited, SELF=full ;
    Storage=0x0042 : 192.0.2.2=full, 192.0.2.3=limited, 192.0.2.4=limited ;
";
const HOSTS: usize = 5;
const MANAGER: u32 = USERS[0];
const DIAGNOSTIC: u32 = USERS[1];
/// A peer that bars us is silent, so each such query takes all of this. No card is this slow.
const PATIENCE: &str = "--timeout 500ms --retries 3";

pub fn run(programs: &Programs) -> Result<()> {
    let site = Site::with_hosts(programs, Medium::Cards, HOSTS, &["--manager", "192.0.2.1"])?;
    output_of(&mut site.uenic(0, ROOT, &format!("job create 1 --user {MANAGER}")))?;
    let refusal = refusal_of(&mut site.uenic(0, MANAGER, "fabric query 192.0.2.1"))?;
    expect(&refusal, "no partitions")?;

    let load = |host, text: &str| {
        fs::write(site.folder.path().join("partitions.conf"), text)?;
        output_of(&mut site.uenic(host, ROOT, "partition load partitions.conf"))
    };
    (0..HOSTS).try_for_each(|host| load(host, PARTITIONS).map(drop))?;
    for host in [1, 2] {
        let create = format!("job create 7 --user {DIAGNOSTIC} --partition Storage");
        output_of(&mut site.uenic(host, ROOT, &create))?;
    }
    let sees = |host, user, options: &str, wanted: &[u8]| {
        let words = format!("fabric sweep 192.0.2.0/29 --json {PATIENCE} {options}");
        let report: Value = serde_json::from_str(&site.uenic(host, user, &words).read()?)?;
        let cards = report["cards"].as_array().into_iter().flatten();
        let seen: Vec<_> = cards.map(|card| card["ip"].as_str().unwrap_or_default()).collect();
        let wanted: Vec<_> = wanted.iter().map(|last| format!("192.0.2.{last}")).collect();
        ensure!(seen == wanted, "user {user} on host {host} saw {seen:?}, not {wanted:?}");
        Ok(())
    };
    sees(0, MANAGER, "", &[1, 2, 3, 4, 5])?;
    sees(1, DIAGNOSTIC, "--job 7", &[2, 3, 4])?;
    // A limited member sees only the full one.
    sees(2, DIAGNOSTIC, "--job 7 --partition 0x42", &[2])?;
    // Root needs no job, and chooses among the host's partitions.
    sees(1, ROOT, "", &[1])?;
    sees(1, ROOT, "--partition 0x42", &[2, 3, 4])?;

    let escape = "fabric query 192.0.2.1 --job 7 --partition 0x7fff";
    expect(&refusal_of(&mut site.uenic(1, DIAGNOSTIC, escape))?, "partition")?;

    // A host that takes itself for a full member gets past its own card, but not past its peer's.
    let violations = || -> Result<u64> {
        let query = format!("fabric query 192.0.2.4 --json {PATIENCE}");
        let report: Value = serde_json::from_str(&site.uenic(0, MANAGER, &query).read()?)?;
        Ok(serde_json::from_value(report["counters"]["rx_partition_viol"].clone())?)
    };
    ensure!(violations()? == 0, "a barred request has left its own card");
    load(2, "Storage=0x0042 : ALL=full ;")?;
    sees(2, DIAGNOSTIC, "--job 7", &[2, 3])?;
    ensure!(violations()? > 0, "the peer did not count the requests that it barred");
    Ok(())
}
