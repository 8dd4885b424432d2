//! `cargo xtask firmware`: the programs for the card's RISC-V core.

mod check;
pub mod hot;
mod program;
pub mod rustc;
mod stack;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
pub use check::{set_up_tests, test};
use clap::Parser;
use program::Program;
use uenic_boot::make;
use uenic_firmware_iface::image::Version;
use uenic_regs::local::{ram, rom};

use crate::command::Run;
use crate::{rv32, workspace};

/// What the images say of themselves.
#[derive(Parser)]
pub struct Options {
    /// The board that the image is for; 1 is the simulator
    #[arg(long, value_name = "ID", default_value_t = make::SIMULATOR_BOARD)]
    board: u32,
    /// The image's version, as 1.2.3 or 1.2.3+4
    #[arg(long, default_value = env!("CARGO_PKG_VERSION"))]
    version: Version,
    /// Once a locked card has confirmed this image, it refuses any with a lower counter
    #[arg(long, value_name = "N", default_value_t = 0)]
    security_counter: u32,
    /// Also build the programs that tests use, most of them broken on purpose, in test/
    #[arg(long)]
    with_test_images: bool,
}

impl Options {
    /// The simulator's image, as `cargo xtask firmware` builds it.
    pub fn plain() -> Self {
        Self::parse_from(["firmware"])
    }

    /// The same, and the test images: what `UENIC_FIRMWARE_DIR` is to name.
    pub fn for_tests() -> Self {
        Self { with_test_images: true, ..Self::plain() }
    }
}

/// Builds the firmware and the ROM, prints their sizes, and returns the folder that holds them.
pub fn build(options: &Options) -> Result<PathBuf> {
    let target_dir = workspace::target_dir()?;
    let folder = target_dir.join("firmware");
    let files = make_files(&workspace::root(), &target_dir.join("riscv"), options)?;
    for (name, bytes) in &files {
        write(&folder.join(name), bytes).with_context(|| format!("cannot write {name}"))?;
    }
    eprintln!("Version {} for board {}, in {}:", options.version, options.board, folder.display());
    for (name, bytes) in files.iter().filter(|(name, _)| !name.starts_with("test/")) {
        eprintln!("  {name:<10} {:>9} bytes", bytes.len());
    }
    let stack_bytes = firmware_in(&folder)?.check_stack()?;
    eprintln!("The firmware's deepest calls take {stack_bytes} bytes of stack");
    Ok(folder)
}

/// The size of the stack of the firmware that [`build`] left in `folder`.
pub fn stack_bytes(folder: &Path) -> Result<u64> {
    firmware_in(folder)?.stack_bytes()
}

fn firmware_in(folder: &Path) -> Result<Program> {
    Program::read(&folder.join("uenic.elf"), ram::ADDRESS)
}

/// Compiles the source in `root`, and returns the name and contents of each product.
fn make_files(root: &Path, target_dir: &Path, options: &Options) -> Result<Vec<(String, Vec<u8>)>> {
    let mut cargo = rv32::cargo("build", root, target_dir)?;
    cargo.arg("--bins").args(options.with_test_images.then_some("--examples"));
    rustc::wrap(&mut cargo, root)?;
    cargo.run()?;

    let built = target_dir.join(rv32::TARGET).join("release");
    let boot_rom = Program::read(&built.join("rom"), rom::ADDRESS)?;
    let (firmware, image) = make_image(&built.join("uenic"), options)?;
    let mut files = vec![
        ("flash.bin".into(), make::factory_flash(&image, &image)?),
        ("rom.bin".into(), boot_rom.binary().to_vec()),
        ("rom.elf".into(), boot_rom.elf),
        ("uenic.bin".into(), firmware.binary().to_vec()),
        ("uenic.elf".into(), firmware.elf),
        ("uenic.img".into(), image),
    ];
    if options.with_test_images {
        for name in test_image_names(root)? {
            let (program, image) = make_image(&built.join("examples").join(&name), options)?;
            files.push((format!("test/{name}.elf"), program.elf));
            files.push((format!("test/{name}.img"), image));
        }
    }
    Ok(files)
}

fn make_image(elf: &Path, options: &Options) -> Result<(Program, Vec<u8>)> {
    let &Options { board, version, security_counter, .. } = options;
    let mut program = Program::read(elf, ram::ADDRESS)?;
    program.stamp(board, version.packed())?;
    let about = make::Options { version: Some(version), security_counter, ..Default::default() };
    let image = make::image(program.binary(), &about);
    Ok((program, image.with_context(|| format!("cannot make an image of {}", elf.display()))?))
}

fn test_image_names(root: &Path) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(root.join(rv32::PACKAGE).join("test-images"))? {
        let name = entry?.file_name();
        names.extend(name.to_string_lossy().strip_suffix(".rs").map(String::from));
    }
    names.sort();
    Ok(names)
}

/// Replaces a file in one step, so that a test that is running never reads half of it.
fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    fs::create_dir_all(path.parent().context("no folder")?)?;
    let partial = path.with_added_extension(std::process::id().to_string());
    fs::write(&partial, bytes)?;
    Ok(fs::rename(partial, path)?)
}
