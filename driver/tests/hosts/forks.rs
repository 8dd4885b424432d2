//! Whatever a child does after a `fork` under traffic, its parent is unharmed.

use std::io::{self, PipeWriter, Read};
use std::os::unix::process::CommandExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;

use rustix::process::{Pid, WaitOptions, waitpid};
use uenic::manage::Manager;
use uenic::{Access, Device, Window};

use crate::process::alone;
use crate::traffic::{DEPTH, Memory, Pair};
use crate::{ANY_PORTS, Cards, PATIENCE, assert_says};

const MESSAGES: u64 = 2 * DEPTH as u64;

#[derive(Clone, Copy, Debug)]
enum Deed {
    Exit,
    DropCopies,
    /// This one and the next live on until the parent has closed its devices and opened them again.
    Exec,
    Linger,
}

/// `others` are more things for a child to drop.
pub fn survive_forks<T>(names: &[String; 2], others: T) -> T {
    for memory in [Memory::Regions, Memory::Foreign] {
        let mut pair = Pair::open(names, memory).unwrap();
        let names = [&pair.sender.device, &pair.receiver.device].map(|device| device.info().name);
        let windows = windows_on(&pair.receiver.device);
        let ((mut reader, writer), mut survivors) = (io::pipe().unwrap(), Vec::new());
        for deed in [Deed::Exit, Deed::DropCopies, Deed::Exec, Deed::Linger, Deed::DropCopies] {
            pair.run(MESSAGES);
            // SAFETY: the child leaves by `_exit` or `exec`.
            let Some(child) = Pid::from_raw(unsafe { libc::fork() }) else {
                be_the_child(writer, || match deed {
                    Deed::Exit => std::process::exit(0),
                    Deed::DropCopies => drop_copies(pair, (windows, others)),
                    Deed::Exec => panic!("{}", Command::new("cat").stdin(reader).exec()),
                    Deed::Linger => assert_eq!(reader.read(&mut [0]).unwrap(), 0),
                });
            };
            pair.run(MESSAGES);
            match deed {
                Deed::Exit | Deed::DropCopies => reap(child, deed),
                Deed::Exec | Deed::Linger => survivors.push((child, deed)),
            }
        }
        pair.run(MESSAGES);
        pair.finish();
        windows.iter().for_each(|window| assert_eq!(window.changes().unwrap(), 0));
        for name in &names {
            assert!(Manager::open(name).unwrap().application().is_some(), "{name} has no owner");
        }

        drop((pair, windows));
        for name in &names {
            let _device = Device::open(name).unwrap();
            assert!(Manager::open(name).unwrap().application().is_some(), "{name} has no owner");
        }
        drop(writer);
        survivors.into_iter().for_each(|(child, deed)| reap(child, deed));
    }
    others
}

fn windows_on(device: &Device) -> [Window; 2] {
    let access = Access::new().write();
    // SAFETY: it is leaked, and only the window has it.
    let foreign = unsafe { device.foreign_window(vec![0; 5000].leak(), access) };
    [device.window(5000, access).unwrap(), foreign.unwrap()]
}

fn be_the_child(parents_pipe: PipeWriter, act: impl FnOnce()) -> ! {
    drop(parents_pipe);
    // SAFETY: it only starts a timer, which ends a child that hangs.
    unsafe { libc::alarm(5 * PATIENCE.as_secs() as u32) };
    let has_failed = catch_unwind(AssertUnwindSafe(act)).is_err();
    // SAFETY: it only ends the process.
    unsafe { libc::_exit(has_failed.into()) }
}

fn drop_copies(pair: Pair, others: impl Sized) {
    // These fill the holes where the parent has its DMA memory.
    let map = |_| memmap2::MmapMut::map_anon(4096).unwrap();
    let mut own: Vec<_> = (0..1024).map(map).collect();
    own.iter_mut().for_each(|page| page[0] = 1);
    assert_says(pair.sender.device.buffer(8).unwrap_err(), &["before a fork", "open one"]);
    drop((pair, others));
    assert!(own.iter().all(|page| page[0] == 1));
}

#[track_caller]
fn reap(child: Pid, deed: Deed) {
    let (_, status) = waitpid(Some(child), WaitOptions::empty()).unwrap().unwrap();
    assert_eq!(status.exit_status(), Some(0), "{deed:?} ended with {status:?}");
}

#[test]
fn on_the_fallback() {
    alone(|| survive_forks(&[ANY_PORTS; 2].map(String::from), ()));
}

#[test]
fn on_vfio_user() {
    alone(|| survive_forks(&Cards::served().names, ()));
}

#[test]
fn of_tenants_and_their_brokers() {
    alone(|| {
        let mut cards = Cards::brokered();
        survive_forks(&cards.names, std::mem::take(&mut cards.brokers));
    });
}
