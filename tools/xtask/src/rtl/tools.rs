//! Verilator, and the core's package.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::Run;
use crate::{conda, install, workspace};

const VERILATOR_VERSION: &str = "5.052";
const CORE_PACKAGE: &str = "pythondata-cpu-vexriscv";
const CORE_VERSION: &str = "1.0.1.post407";

/// The Verilator that `UENIC_VERILATOR` names, or else conda-forge's, under the target folder.
pub fn verilator() -> Result<PathBuf> {
    install::programs(&[("c++", "g++")])?;
    // Every Debian has a `perl`, but not the modules that Verilator's script loads.
    install::unless_works(&["perl", "-MPod::Usage", "-MFindBin", "-e1"], "perl")?;
    if let Some(named) = env::var_os("UENIC_VERILATOR") {
        return Ok(named.into());
    }
    let prefix = workspace::target_dir()?.join(format!("verilator-{VERILATOR_VERSION}"));
    // Its other dependencies are a compiler and a Python, of over a gigabyte.
    let packages = [&format!("verilator=={VERILATOR_VERSION}"), "libgcc", "libstdcxx", "libzlib"];
    conda::install_alone(&prefix, &packages).with_context(|| {
        format!("this needs Verilator {VERILATOR_VERSION}; UENIC_VERILATOR may name it")
    })?;
    Ok(prefix.join("bin/verilator"))
}

/// The core's Verilog, from its package. Tools must read it as a library, so that
/// rtl/InstructionCache.sv takes the place of one of its modules.
pub fn vexriscv() -> Result<PathBuf> {
    let folder = workspace::target_dir()?.join(format!("vexriscv-{CORE_VERSION}"));
    let core = folder.join("pythondata_cpu_vexriscv/verilog/VexRiscv_Full.v");
    if !core.exists() {
        let python = install::python_tools()?.join("python");
        eprintln!("Installing {CORE_PACKAGE} {CORE_VERSION} in {}", folder.display());
        Command::new(python)
            .args(["-m", "pip", "install", "--quiet", "--no-deps", "--upgrade", "--target"])
            .arg(&folder)
            .arg(format!("{CORE_PACKAGE}=={CORE_VERSION}"))
            .run()?;
    }
    Ok(core)
}
