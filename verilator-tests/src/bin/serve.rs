//! `cargo xtask rtl-serve`: the RTL card and a simulated peer, over vfio-user.

use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;
use std::{env, fs};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use uenic::sim::Fabric;
use uenic_verilator_tests::card::Build;

fn serve() -> Result<(), Box<dyn Error>> {
    let mut arguments = env::args_os().skip(1).map(PathBuf::from);
    let (folder, waves) = (arguments.next().ok_or("usage: serve DIR [VCD]")?, arguments.next());
    fs::create_dir_all(&folder)
        .map_err(|error| format!("cannot make {}: {error}", folder.display()))?;

    // The sockets come last, as no client would wait for a boot at this pace.
    let mut build = Build::booted();
    // A live fabric takes many steps before it answers each access.
    (build.stall_percent, build.slice_cycles) = (0, 4);
    let fabric = Fabric::builder().live().build()?;
    let card = build.plug_into(&fabric, 0);
    if let Some(path) = waves {
        card.record(&path).map_err(|error| format!("cannot write {}: {error}", path.display()))?;
        eprintln!("The waveform goes to {}", path.display());
    }
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    let mut servers = Vec::new();
    for (index, name) in ["rtl", "peer"].into_iter().enumerate() {
        let socket = folder.join(format!("{name}.sock"));
        servers.push(fabric.serve(index, &socket)?);
        eprintln!("{name}: {} is vfio-user:{}", fabric.ip(index), socket.display());
    }
    eprintln!("listening until Ctrl-C");
    signals.forever().next();
    Ok(())
}

fn main() -> ExitCode {
    serve()
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| 0.into())
}
