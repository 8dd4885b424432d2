//! The tenants of `cargo xtask test sharing` and `cargo xtask bench sharing`. The first argument is
//! a role, and `UENIC_DEVICE` names the broker. A role that finds something wrong panics.

mod intruder;
mod mortals;
mod raw;
mod residents;
mod speed;

use std::net::IpAddr;
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use uenic::{Address, Completion, CompletionQueue, Device};

/// How long anything that must happen may take, on a machine that is busy with other work.
const PATIENCE: Duration = Duration::from_secs(60);

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["resident", peer] => residents::resident(read(peer)),
        ["deaf"] => residents::deaf(),
        ["pest", peer] => residents::pest(read(peer)),
        ["intruder", job, own, peer] => intruder::intrude(read(job), [read(own), read(peer)]),
        ["vandal", peer] => intruder::vandalise(read(peer)),
        ["reaper", kills, user, broker, peer] => {
            mortals::reap(read(kills), read(user), read(broker), peer)
        }
        ["victim", peer] => mortals::victim(read(peer)),
        ["waiter", way] => mortals::waiter(way),
        ["heir", user] => mortals::heir(read(user)),
        ["stream", memory, bytes, messages] => speed::stream(memory, read(bytes), read(messages)),
        ["copy", bytes] => speed::copy(read(bytes)),
        _ => panic!("there is no role {arguments:?}"),
    }
}

fn read<T: FromStr>(text: &str) -> T {
    text.parse().unwrap_or_else(|_| panic!("cannot read {text:?}"))
}

fn device_name() -> String {
    std::env::var("UENIC_DEVICE").unwrap()
}

fn open() -> Device {
    Device::open(&device_name()).unwrap()
}

/// The case ends with a file of this name in the working folder.
fn must_stop() -> bool {
    Path::new("stop").exists()
}

/// The endpoint at PID 0 with this index, whose key is 0.
fn service(ip: IpAddr, index: u16) -> Address {
    let mut address = Address::new(ip);
    address.index = index;
    address
}

#[track_caller]
fn next(queue: &mut CompletionQueue) -> Completion {
    queue.wait(PATIENCE).unwrap().next().expect("nothing completed")
}
