//! Many peers, many endpoints and a long run. `cargo xtask bench scale` and `soak` run it; each role
//! prints one line of JSON.

mod endpoints;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/loopback/mod.rs"]
mod loopback;
mod meter;
mod peers;
mod relay;
mod soak;

use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

type Outcome<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

const PATIENCE: Duration = Duration::from_secs(60);

fn main() -> Outcome<()> {
    // Each peer takes a socket, and each completion queue a descriptor.
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;

    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let figures = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["peers", contexts, count] => peers::run(contexts.parse()?, count.parse()?)?,
        ["crowd", count, hub] => return peers::be_crowd(count.parse()?, hub.parse()?),
        ["endpoints", kind, count] => endpoints::run(kind, count.parse()?)?,
        ["soak", site, seconds] => soak::run(site, Duration::from_secs(seconds.parse()?))?,
        _ => return Err("run this with `cargo xtask bench scale` or `soak`".into()),
    };
    println!("{figures}");
    Ok(())
}
