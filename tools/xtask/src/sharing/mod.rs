//! The `sharing` group: brokers and their tenants, as processes of different users.

mod commands;
mod deaths;
mod isolation;
mod keys;
mod limits;
mod management;
mod partitions;
pub mod site;

use std::env;
use std::path::Path;

use anyhow::Result;

use self::site::{Medium, Programs};
use crate::command::{self, Run};
use crate::suite::Summary;
use crate::workspace;

/// The hidden subcommand that calls [`run_as_root`].
pub const AS_ROOT: &str = "sharing-as-root";

/// Builds as the caller, so that root owns nothing under `target`, and then tests as root.
pub fn run() -> Result<()> {
    let uenic = workspace::build_uenic()?;
    let tenant = workspace::build(&["--workspace", "--test", "tenant"])?;
    if !command::is_root() {
        eprintln!("Running processes as other users needs root, so this group runs under sudo");
    }
    command::as_root(env::current_exe()?)?.arg(AS_ROOT).args([uenic, tenant]).run()
}

/// Runs the cases whose names hold `filter`, each with brokers of its own.
pub fn run_as_root(uenic: &Path, tenant: &Path, filter: &str) -> Result<()> {
    let (programs, mut summary) = (&Programs::stage(uenic, tenant)?, Summary::default());
    let mut count = 0;
    let mut case = |name: &str, check: &dyn Fn(&Programs) -> Result<()>| {
        if name.contains(filter) {
            count += 1;
            summary.run(name, || check(programs));
        }
    };
    for medium in [Medium::Cards, Medium::RawQueues, Medium::Sockets] {
        case(&format!("an intruder gets nowhere, on {medium:?}"), &|it| isolation::run(it, medium));
    }
    for medium in [Medium::Cards, Medium::Sockets] {
        case(&format!("keys change and outlast a broker, on {medium:?}"), &|it| {
            keys::change_and_outlast_a_broker(it, medium)
        });
    }
    case("1,000 killed tenants leave nothing", &deaths::tenants_are_killed);
    case("a dead or stopped broker gives errors", &deaths::the_broker_dies);
    case("the commands work for tenants, who see their own", &commands::run);
    case("rules: limits refuse, count and last", &limits::refuse_count_and_survive_a_restart);
    case("rules: file permissions guard orders", &limits::file_permissions_decide_who_gives_orders);
    for medium in [Medium::Cards, Medium::Sockets] {
        case(&format!("rules: limited members reach only full ones, on {medium:?}"), &|it| {
            partitions::limited_members_reach_only_full_ones(it, medium)
        });
    }
    case("rules: partitions reload under traffic", &partitions::reloads_under_traffic);
    case(
        "rules: partitions last, or close",
        &partitions::a_restart_keeps_them_and_a_missing_file_closes_them,
    );
    case("a manager reads every card, and a diagnostic its partition", &management::run);
    anyhow::ensure!(count > 0, "no case has `{filter}` in its name");
    summary.finish()
}
