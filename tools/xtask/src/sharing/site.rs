//! Hosts with a broker each, in a folder that every user can enter.

use std::fs::{self, Permissions};
use std::net::{IpAddr, Ipv4Addr};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use tempfile::TempDir;

use crate::command::{Run, Running};

/// How long any process may run.
pub const LIMIT: Duration = Duration::from_secs(300);
pub const ROOT: u32 = 0;
/// User ids that need no account.
pub const USERS: [u32; 2] = [61_001, 61_002];

/// Copies of the programs, since other users may not be able to reach the workspace.
pub struct Programs(TempDir);

impl Programs {
    pub fn stage(uenic: &Path, tenant: &Path) -> Result<Self> {
        let folder = public_folder()?;
        for (program, name) in [(uenic, "uenic"), (tenant, "tenant")] {
            fs::copy(program, folder.path().join(name))?;
            fs::set_permissions(folder.path().join(name), Permissions::from_mode(0o755))?;
        }
        Ok(Self(folder))
    }

    /// The program in `driver/tests/tenant`.
    pub fn tenant(&self) -> PathBuf {
        self.0.path().join("tenant")
    }

    pub fn uenic(&self) -> PathBuf {
        self.0.path().join("uenic")
    }
}

fn public_folder() -> Result<TempDir> {
    let folder = tempfile::tempdir_in("/tmp")?;
    fs::set_permissions(&folder, Permissions::from_mode(0o755))?;
    Ok(folder)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Medium {
    /// Simulated cards, through vfio-user.
    Cards,
    /// The same with offload off.
    RawQueues,
    /// The UDP fallback, on loopback addresses.
    Sockets,
}

pub struct Site<'a> {
    pub brokers: Vec<Running>,
    _cards: Option<Running>,
    medium: Medium,
    pub programs: &'a Programs,
    pub folder: TempDir,
}

impl<'a> Site<'a> {
    /// Two hosts, whose brokers have no job yet.
    pub fn start(programs: &'a Programs, medium: Medium) -> Result<Self> {
        Self::with_hosts(programs, medium, 2, &[])
    }

    /// Each broker is started with these further `options`.
    pub fn with_hosts(
        programs: &'a Programs,
        medium: Medium,
        hosts: usize,
        options: &[&str],
    ) -> Result<Self> {
        let (folder, mut cards) = (public_folder()?, None);
        if medium != Medium::Sockets {
            let mut serve = Command::new(programs.uenic());
            serve
                .args(["sim", "serve", "--cards", &hosts.to_string()])
                .arg(folder.path().join("cards"));
            cards.insert(serve.start(LIMIT)?).wait_for("listening")?;
        }
        let mut site = Self { brokers: Vec::new(), _cards: cards, medium, programs, folder };
        site.brokers = (0..hosts).map(|host| site.serve(host, options)).collect::<Result<_>>()?;
        Ok(site)
    }

    /// Starts a broker for a host that has none, with these further options.
    pub fn serve(&self, host: usize, options: &[&str]) -> Result<Running> {
        let device = match self.medium {
            Medium::Sockets => format!("udp:{}", self.ip(host)),
            _ => format!("vfio-user:{}/cards/card{host}.sock", self.folder.path().display()),
        };
        let mut serve = Command::new(self.programs.uenic());
        serve.args(["-d", &device, "serve"]).arg(self.broker_folder(host)).args(options);
        if self.medium == Medium::RawQueues {
            serve.args(["--offload", "off"]);
        }
        let mut broker = serve.start(LIMIT)?;
        broker.wait_for("listening").map(|()| broker)
    }

    pub fn ip(&self, host: usize) -> IpAddr {
        let ([.., high, low], last) = (std::process::id().to_be_bytes(), host as u8 + 1);
        match self.medium {
            Medium::Sockets => Ipv4Addr::new(127, high | 0x80, low, last).into(),
            _ => Ipv4Addr::new(192, 0, 2, last).into(),
        }
    }

    pub fn broker_folder(&self, host: usize) -> PathBuf {
        self.folder.path().join(format!("broker{host}"))
    }

    fn command(&self, program: PathBuf, host: usize, user: u32, words: &str) -> Command {
        let mut command = Command::new(program);
        command.args(words.split_whitespace()).uid(user).gid(user).current_dir(&self.folder);
        command.env("UENIC_DEVICE", format!("broker:{}", self.broker_folder(host).display()));
        command.env_remove("UENIC_JOB");
        command
    }

    /// The `uenic` command of a user of that host. More arguments can be added to the `words`.
    pub fn uenic(&self, host: usize, user: u32, words: &str) -> Command {
        self.command(self.programs.uenic(), host, user, words)
    }

    /// The same for a role of the tenant program.
    pub fn tenant(&self, host: usize, user: u32, words: &str) -> Command {
        self.command(self.programs.tenant(), host, user, words)
    }

    /// Makes a job for `user` on every host.
    pub fn create_job(&self, job: u32, user: u32) -> Result<()> {
        let words = format!("job create {job} --user {user}");
        (0..self.brokers.len())
            .try_for_each(|host| self.uenic(host, ROOT, &words).start(LIMIT)?.finish().map(drop))
    }
}

/// Runs a command that must fail, and returns what it printed.
pub fn refusal_of(command: &mut Command) -> Result<String> {
    let mut running = command.start(LIMIT)?;
    let outcome = running.finish();
    anyhow::ensure!(outcome.is_err(), "{command:?} succeeded:\n{}", running.output()?);
    running.output()
}

/// Runs a command that must succeed, and returns what it printed.
pub fn output_of(command: &mut Command) -> Result<String> {
    command.start(LIMIT)?.finish()
}

/// Fails unless `text` holds `part`.
pub fn expect(text: &str, part: &str) -> Result<()> {
    anyhow::ensure!(text.contains(part), "expected `{part}` in:\n{text}");
    Ok(())
}
