//! Processes of a test's own, and kernels that lack something.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::{env, fs, thread};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

const ROLE_VARIABLE: &str = "UENIC_TEST_ROLE";
/// Sets a child's words apart from the harness's.
const MARK: &str = "the child says: ";

/// The calling test, run again in a child. It is killed when dropped.
pub struct Actor {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

/// The harness names each test's thread after it.
pub fn test_name() -> String {
    thread::current().name().unwrap().into()
}

/// In an [`Actor`], the words that it was started with.
pub fn role() -> Option<Vec<String>> {
    let role = env::var(ROLE_VARIABLE).ok()?;
    // A stopped child would otherwise outlive a test that is killed.
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL)).unwrap();
    Some(role.lines().map(String::from).collect())
}

pub fn say(words: impl std::fmt::Display) {
    println!("{MARK}{words}");
}

impl Actor {
    pub fn start(test: &str, role: &[&str]) -> Self {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--exact", test, "--nocapture", "--include-ignored"]);
        command.env(ROLE_VARIABLE, role.join("\n")).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        Self { lines: BufReader::new(child.stdout.take().unwrap()).lines(), child }
    }

    #[track_caller]
    pub fn hear(&mut self) -> String {
        let words = |line: String| Some(line.split_once(MARK)?.1.into());
        self.lines.by_ref().map(Result::unwrap).find_map(words).expect("the child has failed")
    }

    pub fn tell(&mut self, words: &str) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{words}").unwrap();
    }

    pub fn stop(&self) {
        let pid = Pid::from_child(&self.child);
        kill_process(pid, Signal::STOP).unwrap();
        assert!(waitpid(Some(pid), WaitOptions::UNTRACED).unwrap().unwrap().1.stopped());
    }

    pub fn resume(&self) {
        kill_process(Pid::from_child(&self.child), Signal::CONT).unwrap();
    }
}

impl Drop for Actor {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

/// Runs a test that changes or counts what belongs to the whole process.
pub fn alone(test: impl FnOnce()) {
    if role().is_some() {
        test();
        say("passed");
    } else {
        assert_eq!(Actor::start(&test_name(), &["alone"]).hear(), "passed");
    }
}

/// The numbers of this process's descriptors, with one that was open only to list them.
pub fn descriptors() -> Vec<i32> {
    let names = fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().file_name());
    names.map(|name| name.to_str().unwrap().parse().unwrap()).collect()
}

/// Has a system call end in `errno` and do nothing, whenever the arguments at these positions have
/// these values. That holds for this thread and those that it starts. With 0 it seems to succeed.
pub fn disable_call(call: libc::c_long, arguments: &[(u32, i32)], errno: i32) {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
    const FIRST_ARGUMENT: u32 = if cfg!(target_endian = "little") { 16 } else { 20 };

    let step = |code: u32, k, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let words = arguments.iter().map(|&(nth, value)| (FIRST_ARGUMENT + 8 * nth, value as u32));
    let mut program = Vec::new();
    for (nth, (offset, value)) in words.chain([(0, call as u32)]).enumerate() {
        program.push(step(BPF_LD | BPF_W | BPF_ABS, offset, 0));
        program.push(step(BPF_JMP | BPF_JEQ, value, 2 * (arguments.len() - nth) as u8 + 1));
    }
    program.push(step(BPF_RET, libc::SECCOMP_RET_ERRNO | errno as u32, 0));
    program.push(step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0));
    let program = libc::sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true).unwrap();
    let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: the kernel only copies the program.
    assert_eq!(unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program) }, 0);
}
