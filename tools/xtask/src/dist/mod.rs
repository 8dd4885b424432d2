//! `cargo xtask dist`: the Debian package. Its control files are in `tools/debian`.

mod copyright;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::Run;
use crate::workspace::PROVIDER;
use crate::{firmware, install, rv32, workspace};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "usr/share/bash-completion/completions/uenic"),
    ("fish", "usr/share/fish/vendor_completions.d/uenic.fish"),
    ("zsh", "usr/share/zsh/vendor-completions/_uenic"),
];
/// Each file of `tools/systemd`, and its folder.
const SYSTEM_FILES: [(&str, &str); 3] = [
    ("71-uenic.rules", "usr/lib/udev/rules.d"),
    ("uenic@.service", "usr/lib/systemd/system"),
    ("uenic-udp@.service", "usr/lib/systemd/system"),
];

/// Installs Debian's tools and the firmware's target.
pub fn set_up() -> Result<()> {
    install::programs(&[("dpkg-shlibdeps", "dpkg-dev"), ("strip", "binutils")])?;
    rv32::set_up()
}

/// Builds the package, and prints its path.
pub fn run() -> Result<()> {
    set_up()?;
    let uenic = workspace::build(&["--release", "--package", "uenic-tools", "--bin", "uenic"])?;
    println!("{}", build(&uenic, &workspace::target_dir()?.join("dist"))?.display());
    Ok(())
}

/// Builds the package around this `uenic` command, in `folder`. Returns its file.
pub fn build(uenic: &Path, folder: &Path) -> Result<PathBuf> {
    fs::create_dir_all(folder)?;
    let scratch = tempfile::tempdir_in(folder)?;
    let tree = Tree(scratch.path().join("debian/uenic"));
    let programs = [
        tree.add_program(uenic, "usr/bin/uenic")?,
        tree.add_program(
            &workspace::build_provider()?,
            &format!("usr/lib/{}/libfabric/{PROVIDER}", about_host("MULTIARCH")?),
        )?,
    ];
    add_data(&tree, uenic)?;
    add_documents(&tree)?;

    let architecture = about_host("ARCH")?;
    add_control_files(&tree, &architecture, &needed_libraries(scratch.path(), &programs)?)?;
    // Whatever the umask is. libfabric's providers, like other libraries, are not programs.
    Command::new("chmod").args(["-R", "u=rwX,go=rX,a-s"]).arg(&tree.0).run()?;
    Command::new("chmod").arg("644").arg(&programs[1]).run()?;
    let package = folder.join(format!("uenic_{VERSION}_{architecture}.deb"));
    let mut pack = Command::new("dpkg-deb");
    pack.args(["--root-owner-group", "--build"]).args([&tree.0, &package]).read()?;
    Ok(package)
}

fn add_data(tree: &Tree, uenic: &Path) -> Result<()> {
    let firmware = firmware::build(&firmware::Options::plain())?;
    for name in ["uenic.img", "uenic.elf"] {
        tree.copy(&firmware.join(name), &format!("usr/share/uenic/{name}"))?;
    }
    for (name, folder) in SYSTEM_FILES {
        tree.copy(
            &workspace::root().join("tools/systemd").join(name),
            &format!("{folder}/{name}"),
        )?;
    }
    for (shell, path) in COMPLETIONS {
        tree.write(path, Command::new(uenic).args(["completions", shell]).read()?)?;
    }
    let page = tree.write("usr/share/man/man1/uenic.1", Command::new(uenic).arg("man").read()?)?;
    Command::new("gzip").args(["--best", "--no-name"]).arg(page).run()
}

fn add_documents(tree: &Tree) -> Result<()> {
    let root = workspace::root();
    for file in workspace::source_files(&root.join("docs"))?.iter().chain([&root.join("README.md")])
    {
        tree.copy(file, &format!("usr/share/doc/uenic/{}", file.strip_prefix(&root)?.display()))?;
    }
    tree.write("usr/share/doc/uenic/copyright", copyright::text()?).map(drop)
}

fn add_control_files(tree: &Tree, architecture: &str, libraries: &str) -> Result<()> {
    let (mut files, mut kibibytes) = (Vec::new(), 0);
    for file in workspace::source_files(&tree.0)? {
        kibibytes += file.metadata()?.len().div_ceil(1024);
        files.push(file.strip_prefix(&tree.0)?.to_owned());
    }
    files.sort();
    tree.write("DEBIAN/md5sums", Command::new("md5sum").current_dir(&tree.0).args(files).read()?)?;

    let source = workspace::root().join("tools/debian");
    let control = fs::read_to_string(source.join("control"))?
        .replace("@VERSION@", VERSION)
        .replace("@ARCHITECTURE@", architecture)
        .replace("@SIZE@", &kibibytes.to_string())
        .replace("@LIBRARIES@", libraries);
    tree.write("DEBIAN/control", control)?;
    for script in ["postinst", "prerm", "postrm"] {
        let script = tree.copy(&source.join(script), &format!("DEBIAN/{script}"))?;
        Command::new("chmod").arg("755").arg(script).run()?;
    }
    Ok(())
}

/// The packages of the libraries that `programs` link to, with the versions that their symbols need.
fn needed_libraries(scratch: &Path, programs: &[PathBuf]) -> Result<String> {
    // It runs only in what looks like a source package.
    fs::write(scratch.join("debian/control"), "Source: uenic\n")?;
    fs::create_dir_all(scratch.join("debian/uenic/DEBIAN"))?;
    let line =
        Command::new("dpkg-shlibdeps").current_dir(scratch).arg("-O").args(programs).read()?;
    let libraries = line.trim().strip_prefix("shlibs:Depends=");
    Ok(libraries.with_context(|| format!("dpkg-shlibdeps printed {line:?}"))?.into())
}

fn about_host(key: &str) -> Result<String> {
    let value = Command::new("dpkg-architecture").arg(format!("-qDEB_HOST_{key}")).read()?;
    Ok(value.trim().into())
}

/// The folder that becomes the package. Each method returns the file that it made.
struct Tree(PathBuf);

impl Tree {
    fn write(&self, path: &str, bytes: impl AsRef<[u8]>) -> Result<PathBuf> {
        let file = self.0.join(path);
        fs::create_dir_all(file.parent().context("no folder")?)?;
        fs::write(&file, bytes)?;
        Ok(file)
    }

    fn copy(&self, from: &Path, path: &str) -> Result<PathBuf> {
        self.write(path, fs::read(from).with_context(|| format!("cannot read {}", from.display()))?)
    }

    fn add_program(&self, from: &Path, path: &str) -> Result<PathBuf> {
        let file = self.copy(from, path)?;
        Command::new("strip").arg("--strip-unneeded").arg(&file).run()?;
        Command::new("chmod").arg("755").arg(&file).run()?;
        Ok(file)
    }
}

#[cfg(test)]
mod tests {
    use uenic_regs::pci::{DEVICE_ID, VENDOR_ID};

    use super::*;

    #[test]
    fn the_rule_and_the_script_name_the_cards_pci_id() {
        let read = |file| fs::read_to_string(workspace::root().join(file)).unwrap();
        let rule = read("tools/systemd/71-uenic.rules");
        assert!(rule.contains(&format!("{{vendor}}!=\"{VENDOR_ID:#06x}\"")));
        assert!(rule.contains(&format!("{{device}}!=\"{DEVICE_ID:#06x}\"")));
        assert!(read("tools/debian/postinst").contains(&format!("device={DEVICE_ID:#06x}")));
    }
}
