//! `cargo xtask fuzz`: the targets of `fuzz/` under libFuzzer.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};

use crate::command::{self, Run};
use crate::suite::Summary;
use crate::{install, workspace};

const CARGO_FUZZ_VERSION: &str = "0.13.2";
/// An input that takes longer, or a run that needs more, is a finding.
const LIMITS: [&str; 2] = ["-timeout=60", "-rss_limit_mb=2048"];

#[derive(Args)]
pub struct Options {
    /// By default, each in turn
    #[arg(value_name = "TARGET")]
    targets: Vec<Target>,
    /// How long each target runs
    #[arg(long, default_value_t = 600, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// Build with AddressSanitizer, which is slower
    #[arg(long)]
    sanitize: bool,
    /// Run just this input, such as one that was found to fail
    #[arg(long, value_name = "FILE", requires = "targets")]
    replay: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Target {
    /// Forged packets among live traffic
    Packets,
    /// Descriptors and admin commands into the firmware
    Firmware,
    /// A card that lies to the driver
    Card,
    /// Images, ELF files and flash contents
    Images,
    /// Messages to a broker and to a control socket
    Broker,
    /// pcap and pcapng files
    Captures,
    /// Every text format
    Text,
}

pub fn run(options: &Options) -> Result<()> {
    // libFuzzer is built from its C++ source.
    install::programs(&[("c++", "g++")])?;
    let cargo_fuzz = cargo_fuzz()?;
    let targets = &options.targets[..];
    let mut summary = Summary::default();
    for target in if targets.is_empty() { Target::value_variants() } else { targets } {
        let name = format!("{target:?}").to_lowercase();
        summary.run(&name, || fuzz(&cargo_fuzz, &name, options));
    }
    summary.finish()
}

fn cargo_fuzz() -> Result<PathBuf> {
    let root = workspace::target_dir()?.join("fuzz");
    let own = root.join("bin/cargo-fuzz");
    if let Some(found) = command::find("cargo-fuzz").or(own.exists().then(|| own.clone())) {
        return Ok(found);
    }
    eprintln!("Installing cargo-fuzz {CARGO_FUZZ_VERSION} as {}", own.display());
    let install = ["install", "--locked", "--debug", "cargo-fuzz", "--version", CARGO_FUZZ_VERSION];
    workspace::cargo().args(install).arg("--root").arg(root).run()?;
    Ok(own)
}

fn fuzz(cargo_fuzz: &Path, name: &str, options: &Options) -> Result<()> {
    let root = workspace::target_dir()?.join("fuzz");
    let (corpus, seeds) = (root.join("corpus").join(name), root.join("seeds").join(name));
    [&corpus, &seeds].into_iter().try_for_each(fs::create_dir_all)?;
    let sanitizer = if options.sanitize { "address" } else { "none" };
    let mut run = Command::new(cargo_fuzz);
    run.current_dir(workspace::root())
        .args(["run", name, "--features", "libfuzzer", "--sanitizer", sanitizer])
        // These build sooner than the release profile does.
        .args(["--codegen-units", "4"])
        .envs([("CARGO_PROFILE_RELEASE_LTO", "off"), ("CARGO_PROFILE_RELEASE_OPT_LEVEL", "2")])
        .arg("--target-dir")
        .arg(root.join(sanitizer));
    let needs_command =
        |target| matches!(target, &(Target::Images | Target::Captures | Target::Text));
    if !options.targets.is_empty() && !options.targets.iter().any(needs_command) {
        run.arg("--no-default-features");
    }
    if options.sanitize {
        // Stable Rust ships the sanitizer, but keeps its flag for nightly.
        run.env("RUSTC_BOOTSTRAP", "1");
    }
    match &options.replay {
        Some(input) => run.arg(std::path::absolute(input)?).arg("--"),
        None => (run.args([&corpus, &seeds]).env("UENIC_FUZZ_SEEDS", &seeds)).args([
            "--",
            &format!("-max_total_time={}", options.seconds),
            "-print_final_stats=1",
            // By default, the slow targets would hardly get past their seeds' length.
            "-len_control=10",
        ]),
    };
    run.args(LIMITS).run().with_context(|| format!("what failed is in fuzz/artifacts/{name}"))
}
