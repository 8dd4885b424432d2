//! Running the command with a deadline, on addresses and in folders that no other test uses.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{self, Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::atomic::{AtomicU8, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, prlimit};
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};
use uenic::{Completion, CompletionQueue, Device, Endpoint, EndpointConfig, Operation, Transport};

pub const BINARY: &str = env!("CARGO_BIN_EXE_uenic");
pub const TRANSPORTS: [&str; 2] = ["rud", "srd"];
/// Only a hang takes this long, even on a busy machine.
const DEADLINE: Duration = Duration::from_secs(120);

/// A loopback address of its own, also among several runs of the tests at once.
pub fn loopback() -> String {
    static NEXT: AtomicU8 = AtomicU8::new(1);
    let [.., high, low] = process::id().to_be_bytes();
    format!("127.{}.{low}.{}", high | 128, NEXT.fetch_add(1, Ordering::Relaxed))
}

/// Bytes in which no piece equals another.
pub fn noise(len: usize) -> Vec<u8> {
    let words = (1_u64..).map(|index| index.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    words.flat_map(u64::to_le_bytes).take(len).collect()
}

pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(started.elapsed() < DEADLINE, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

/// The working directory of a test's commands. Their arguments are split at spaces.
pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// With a file `in` of this length.
    pub fn with_input(len: usize) -> Self {
        let folder = Self::new();
        folder.write("in", noise(len));
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(self.0.path()).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    #[track_caller]
    pub fn assert_same(&self, a: &str, b: &str) {
        assert!(self.read(a) == self.read(b), "{a} and {b} differ");
    }

    pub fn command(&self, args: &str) -> Command {
        let mut command = Command::new(BINARY);
        command.args(args.split_whitespace()).current_dir(self.0.path());
        // Not `auto`, which would take the machine's own card or its port 4793.
        command.env("UENIC_DEVICE", "sim").stdin(Stdio::piped()).stdout(Stdio::piped());
        command
    }

    pub fn start(&self, args: &str) -> Running {
        Running::start(&mut self.command(args))
    }

    pub fn run(&self, args: &str) -> Finished {
        self.start(args).finish()
    }

    /// Starts a server, and waits until it is ready.
    #[track_caller]
    pub fn serve(&self, args: &str) -> Running {
        let mut server = self.start(args);
        server.await_note("listening");
        server
    }
}

/// Killed when dropped, so that a failed test leaves no process behind.
pub struct Running {
    child: Child,
    command: String,
    stderr: NamedTempFile,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let stderr = NamedTempFile::new().unwrap();
        let child = command.stderr(File::create(stderr.path()).unwrap()).spawn().unwrap();
        let command = format!("{:?}", command.get_args().collect::<Vec<_>>());
        Self { child, command, stderr }
    }

    pub fn stdin(&mut self) -> ChildStdin {
        self.child.stdin.take().unwrap()
    }

    pub fn stdout(&mut self) -> ChildStdout {
        self.child.stdout.take().unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn limit_file_size(&self, bytes: u64) {
        let limit = Rlimit { current: Some(bytes), maximum: Some(bytes) };
        prlimit(Some(Pid::from_child(&self.child)), Resource::Fsize, limit).unwrap();
    }

    pub fn stop(self, signal: Signal) -> Finished {
        self.signal(signal);
        self.finish()
    }

    /// Waits until it has written to a file in `folder`, be that nameless.
    pub fn await_bytes_in(&self, folder: &Folder) {
        let folder = folder.0.path().canonicalize().unwrap();
        let is_written = |link: &Path| {
            fs::read_link(link).is_ok_and(|file| file.starts_with(&folder))
                && fs::metadata(link).is_ok_and(|file| file.len() > 0)
        };
        eventually("the first bytes", || {
            let mut open = fs::read_dir(format!("/proc/{}/fd", self.child.id())).unwrap();
            open.find(|entry| entry.as_ref().is_ok_and(|entry| is_written(&entry.path())))
        })
        .unwrap();
    }

    /// The most memory that it has had resident so far.
    pub fn peak_kib(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let mut words = status.split_whitespace().skip_while(|&word| word != "VmHWM:");
        words.nth(1).unwrap().parse().unwrap()
    }

    #[track_caller]
    pub fn await_note(&mut self, text: &str) {
        eventually(text, || {
            let has_exited = self.child.try_wait().unwrap().is_some();
            let notes = self.notes();
            assert!(notes.contains(text) || !has_exited, "{} exited: {notes}", self.command);
            notes.contains(text).then_some(())
        });
    }

    pub fn finish(mut self) -> Finished {
        let stdout = self.child.stdout.take();
        let reader = thread::spawn(move || {
            let mut bytes = Vec::new();
            stdout.map(|mut stdout| stdout.read_to_end(&mut bytes).unwrap());
            bytes
        });
        let command = self.command.clone();
        let code = eventually(&command, || self.child.try_wait().unwrap()).code();
        Finished { command, code, stdout: reader.join().unwrap(), stderr: self.notes() }
    }

    fn notes(&self) -> String {
        fs::read_to_string(self.stderr.path()).unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[must_use]
pub struct Finished {
    command: String,
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn exits(&self, code: i32, saying: &str) {
        assert_eq!(self.code, Some(code), "{}: {}", self.command, self.stderr);
        assert!(self.stderr.contains(saying), "{}: {}", self.command, self.stderr);
    }

    #[track_caller]
    pub fn succeeds(&self) {
        self.exits(0, "");
    }

    #[track_caller]
    pub fn fails(&self, saying: &str) {
        self.exits(1, saying);
    }

    #[track_caller]
    pub fn text(&self) -> String {
        self.succeeds();
        String::from_utf8(self.stdout.clone()).unwrap()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text()).unwrap()
    }
}

/// A peer played by the test itself, at the command's default place.
pub struct OwnPeer {
    pub ip: String,
    device: Device,
    completions: CompletionQueue,
    endpoint: Endpoint,
    received: Vec<Vec<u8>>,
}

impl OwnPeer {
    pub fn new(transport: Transport, receives: usize) -> Self {
        let ip = loopback();
        let device = Device::open(&format!("udp:{ip}")).unwrap();
        let completions = device.completion_queue(1024).unwrap();
        let config = EndpointConfig::new(transport).at(0, 15).key(0);
        let mut endpoint = device.endpoint(&completions, &config).unwrap();
        for buffer in device.buffers(receives, 4096).unwrap() {
            endpoint.receive(buffer, 0).unwrap();
        }
        Self { ip, device, completions, endpoint, received: Vec::new() }
    }

    /// Returns once the message has been delivered.
    pub fn send(&mut self, ip: &str, message: &[u8]) {
        let to = self.device.address_handle(ip.parse().unwrap()).unwrap();
        let mut buffer = self.device.buffer(message.len()).unwrap();
        buffer.copy_from_slice(message);
        self.endpoint.send(&to, buffer, 0).unwrap();
        while self.complete_one() != Operation::Send {}
    }

    pub fn receive(&mut self) -> Vec<u8> {
        while self.received.is_empty() {
            self.complete_one();
        }
        self.received.remove(0)
    }

    fn complete_one(&mut self) -> Operation {
        let next = self.completions.wait(DEADLINE).unwrap().next();
        let Completion { operation, result, buffer, .. } = next.expect("a completion in time");
        result.unwrap();
        if operation == Operation::Receive {
            self.received.push(buffer.to_vec());
        }
        operation
    }
}
