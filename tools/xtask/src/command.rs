//! Running other programs, with errors that say which one failed and how.

use std::env;
use std::ffi::OsStr;
use std::fs;
use std::io::{Seek, Write};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Ways to run a [`Command`]. In each, an exit status other than 0 is an error.
pub trait Run {
    /// Runs it to the end, with its output on ours.
    fn run(&mut self) -> Result<()>;
    /// Runs it to the end and returns its standard output.
    fn read(&mut self) -> Result<String>;
    /// Gives it `text` as its standard input.
    fn input(&mut self, text: &str) -> Result<&mut Self>;
    /// Starts it in the background. Every wait for it ends `limit` from now.
    fn start(&mut self, limit: Duration) -> Result<Running>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let status = self.status().with_context(|| cannot_start(self))?;
        ensure!(status.success(), "`{}` failed ({status})", describe(self));
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let output = self.stderr(Stdio::inherit()).output().with_context(|| cannot_start(self))?;
        ensure!(output.status.success(), "`{}` failed ({})", describe(self), output.status);
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    fn input(&mut self, text: &str) -> Result<&mut Self> {
        let mut file = tempfile::tempfile()?;
        file.write_all(text.as_bytes())?;
        file.rewind()?;
        Ok(self.stdin(file))
    }

    fn start(&mut self, limit: Duration) -> Result<Running> {
        // A file, unlike a pipe, never blocks a child whose output nobody is reading yet.
        let log = NamedTempFile::new()?;
        self.stdin(Stdio::null());
        self.stdout(log.as_file().try_clone()?).stderr(log.as_file().try_clone()?);
        let child = self.spawn().with_context(|| cannot_start(self))?;
        Ok(Running { child, name: describe(self), log, started: Instant::now(), limit })
    }
}

/// A background process, killed when dropped. Its errors quote what it printed.
pub struct Running {
    child: Child,
    name: String,
    log: NamedTempFile,
    started: Instant,
    limit: Duration,
}

impl Running {
    /// Its process id, which is its own until it has been waited for.
    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// Its standard output and standard error so far.
    pub fn output(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(&self.log)?).into_owned())
    }

    /// Waits until it has printed `text`.
    pub fn wait_for(&mut self, text: &str) -> Result<()> {
        self.wait_until(&format!("`{text}`"), |output| output.contains(text))
    }

    /// Waits until its output so far passes `is_there`. `what` names that in an error.
    pub fn wait_until(&mut self, what: &str, is_there: impl Fn(&str) -> bool) -> Result<()> {
        loop {
            let ended = self.poll()?;
            let output = self.output()?;
            if is_there(&output) {
                return Ok(());
            }
            if let Some(status) = ended {
                bail!("`{}` ended ({status}) before it printed {what}:\n{output}", self.name);
            }
            thread::sleep(POLL_INTERVAL);
        }
    }

    /// Waits until it has succeeded, and returns its output.
    pub fn finish(&mut self) -> Result<String> {
        loop {
            if let Some(status) = self.poll()? {
                let output = self.output()?;
                ensure!(status.success(), "`{}` failed ({status}):\n{output}", self.name);
                return Ok(output);
            }
            thread::sleep(POLL_INTERVAL);
        }
    }

    /// Asks it to end, with SIGTERM, and then does as [`Self::finish`].
    pub fn stop(&mut self) -> Result<String> {
        // Once it has been reaped, its id may be another process's.
        if self.child.try_wait()?.is_none() {
            kill_process(Pid::from_child(&self.child), Signal::TERM)?;
        }
        self.finish()
    }

    fn poll(&mut self) -> Result<Option<ExitStatus>> {
        let ended = self.child.try_wait()?;
        if ended.is_none() && self.started.elapsed() > self.limit {
            bail!("`{}` was still running after {:?}:\n{}", self.name, self.limit, self.output()?);
        }
        Ok(ended)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // These fail only if it has gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Finds a program on `PATH`, or among the administrator's, which a user's `PATH` often omits.
pub fn find(program: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .chain(["/usr/sbin", "/sbin"].map(PathBuf::from))
        .map(|directory| directory.join(program))
        .find(|path| path.is_file())
}

/// Whether this process runs as root.
pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// A command that runs `program` as root: directly if we are root, else through sudo.
pub fn as_root(program: impl AsRef<OsStr>) -> Result<Command> {
    if is_root() {
        return Ok(Command::new(program));
    }
    let sudo = find("sudo").context("this needs root and there is no sudo; run it as root")?;
    let mut command = Command::new(sudo);
    command.arg(program);
    Ok(command)
}

fn describe(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ")
}

fn cannot_start(command: &Command) -> String {
    format!("cannot start `{}`", describe(command))
}

#[cfg(test)]
mod tests {
    use super::*;

    const AMPLE: Duration = Duration::from_secs(60);

    fn shell(script: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        command
    }

    #[test]
    fn a_failure_names_the_command_and_its_status() {
        let error = shell("exit 3").run().unwrap_err().to_string();
        assert_eq!(error, "`sh -c exit 3` failed (exit status: 3)");
    }

    #[test]
    fn input_reaches_the_command_and_its_output_comes_back() {
        assert_eq!(shell("cat").input("frame").unwrap().read().unwrap(), "frame");
    }

    #[test]
    fn a_server_that_dies_before_it_is_ready_has_its_last_words_quoted() {
        let mut server = shell("echo $((6 * 7)) >&2; exit 1").start(AMPLE).unwrap();
        assert!(server.wait_for("listening").unwrap_err().to_string().ends_with(":\n42\n"));
    }

    #[test]
    fn a_process_past_its_limit_is_an_error_and_does_not_outlive_its_handle() {
        let mut sleeper = shell("exec sleep 60").start(Duration::ZERO).unwrap();
        let pid = Pid::from_child(&sleeper.child);
        assert!(sleeper.finish().unwrap_err().to_string().contains("still running"));
        drop(sleeper);
        assert_eq!(rustix::process::test_kill_process(pid), Err(rustix::io::Errno::SRCH));
    }
}
