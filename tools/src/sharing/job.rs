//! `job create`, `list`, `rekey`, `destroy` and `run`.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process;

use anyhow::{Context, Result, anyhow};
use clap::{Args, Subcommand};
use rustix::io::{FdFlags, fcntl_setfd};
use serde_json::json;
use uenic::JobKeys;
use uenic::broker::Job;
use uenic::policy::{Admin, JobReport, JobSpec, Limits, Resource};

use crate::host::user_id;
use crate::{BadUsage, Global, output, units};

#[derive(Subcommand)]
pub enum Command {
    /// Make a job on this device
    Create(CreateArgs),
    /// List the jobs, and the ids that rest
    List,
    /// Replace the keys of an encrypted job, also under traffic
    Rekey {
        /// Its JobID
        #[arg(value_parser = units::job_id)]
        id: u32,
        /// Its new keys
        #[arg(long, value_name = "FILE")]
        key_file: PathBuf,
    },
    /// Stop a job's traffic and free all that it holds
    Destroy {
        /// Its JobID
        #[arg(value_parser = units::job_id)]
        id: u32,
    },
    /// Become a command that inherits the job's descriptor, and has that as its default device
    Run {
        /// Its JobID
        #[arg(value_parser = units::job_id)]
        id: u32,
        /// The program and its arguments
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },
}

#[derive(Args)]
pub struct CreateArgs {
    /// Its JobID, other than 0; peers need the same
    #[arg(value_parser = units::job_id)]
    id: u32,
    /// 'KEY=N …', for all of its processes together; `limit set --help` has the keys
    #[arg(long, value_name = "LIMITS")]
    limit: Vec<String>,
    /// Let this user, by name or id, ask for the job; may be repeated. Its creator and root may
    #[arg(long, value_name = "NAME", value_parser = user_id)]
    user: Vec<u32>,
    /// Its partition, by name or key [default: the one whose key is ID, else the default one]
    #[arg(long, value_name = "NAME")]
    partition: Option<String>,
    /// Encrypt its traffic with the keys in this file
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
}

impl CreateArgs {
    fn spec(&self) -> Result<JobSpec> {
        let limits = self.limit.join("\n").parse::<Limits>();
        let limits = limits.map_err(|mistake| BadUsage(format!("--limit: {mistake}")))?;
        let mut job = self.user.iter().copied().fold(JobSpec::new(self.id), JobSpec::user);
        if let Some(name) = &self.partition {
            job = job.partition(name);
        }
        if let Some(file) = &self.key_file {
            job = job.keys(read_keys(file)?);
        }
        Ok(job.limits(limits))
    }
}

/// A bad file is a failure, where the library's error would count as bad usage.
fn read_keys(file: &Path) -> Result<JobKeys> {
    JobKeys::read(file).map_err(|error| anyhow!("{error}"))
}

pub fn run(global: &Global, command: &Command) -> Result<()> {
    let admin = || Admin::open(&global.device);
    let (id, outcome) = match command {
        Command::Create(args) => {
            let job = args.spec()?;
            admin()?.create_job(job)?;
            (args.id, "created")
        }
        Command::Rekey { id, key_file } => {
            let keys = read_keys(key_file)?;
            admin()?.rekey_job(*id, keys)?;
            (*id, "rekeyed")
        }
        &Command::Destroy { id } => {
            admin()?.destroy_job(id)?;
            (id, "destroyed")
        }
        Command::List => return list(global, &admin()?),
        Command::Run { id, command } => return become_command(&global.device, *id, command),
    };
    global.report(&json!({ "id": id, "outcome": outcome }), &[format!("{outcome} job {id}")])
}

fn list(global: &Global, admin: &Admin) -> Result<()> {
    let report = admin.jobs()?;
    let row = |job: &JobReport| {
        vec![
            job.id.to_string(),
            Vec::from_iter(job.users.iter().map(u32::to_string)).join(","),
            job.partition.map_or("none".into(), |key| format!("{key:#06x}")),
            if job.keyed { "yes" } else { "no" }.into(),
            job.held.get(&Resource::HcaHandle).unwrap_or(&0).to_string(),
            format!("{}/{}", job.violations.sent, job.violations.received),
            if job.limits.is_empty() { "-".into() } else { job.limits.to_string() },
        ]
    };
    let header = ["JOB", "USERS", "PARTITION", "KEYED", "HCA_HANDLE", "VIOLATIONS_TX/RX", "LIMITS"];
    let mut lines = output::table(&header, &Vec::from_iter(report.jobs.iter().map(row)));
    let resting = report.resting.iter();
    lines.extend(resting.clone().map(|(id, seconds)| format!("id {id} rests for {seconds} s")));
    let resting: Vec<_> = resting.map(|(id, left)| json!({ "id": id, "seconds": left })).collect();
    global.report(&json!({ "jobs": report.jobs, "resting": resting }), &lines)
}

/// Nested, it leaves the command a job on each of several cards, all named in `UENIC_DEVICES`.
fn become_command(device: &str, id: u32, command: &[OsString]) -> Result<()> {
    let job = Job::ask(device, id)?;
    fcntl_setfd(&job, FdFlags::empty()).context("could not pass the job's descriptor on")?;
    let name = job.device_name();
    let mut all = env::var_os("UENIC_DEVICES").unwrap_or_default();
    all.push(if all.is_empty() { name.clone() } else { format!(",{name}") });
    let (program, arguments) = command.split_first().context("no command was given")?;
    let error = process::Command::new(program)
        .args(arguments)
        .env("UENIC_DEVICE", name)
        .env("UENIC_DEVICES", all)
        .env("UENIC_JOB", id.to_string())
        .exec();
    Err(error).with_context(|| format!("could not run {}", program.display()))
}
