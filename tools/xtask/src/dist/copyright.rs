//! The package's copyright file: our licence, and the notices of every crate that is linked in.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::{rv32, workspace};

const HEADING: &str = "\
uenic is copyright the uenic developers. You may use it under the MIT licence, which follows, or
under the Apache License 2.0, which is in /usr/share/common-licenses/Apache-2.0.
";
const CRATES: &str = "\
The command, the provider and the firmware also hold parts of Rust's standard library, copyright the
Rust project's contributors, under the same two licences; and of the crates below. The notices that
those came with follow the list.
";
/// How the names of a crate's notices start.
const NOTICES: [&str; 5] = ["LICENSE", "LICENCE", "COPYING", "COPYRIGHT", "NOTICE"];

struct Crate {
    licence: String,
    authors: Vec<String>,
    folder: PathBuf,
}

pub fn text() -> Result<String> {
    let mut crates = BTreeMap::new();
    add_crates(&mut crates, ".", &["--package=uenic-tools", "--package=uenic-libfabric"])?;
    add_crates(&mut crates, rv32::PACKAGE, &["--target", rv32::TARGET])?;

    let ours = fs::read_to_string(workspace::root().join("LICENSE-MIT"))?;
    let mut text = format!("{HEADING}\n{ours}\n{CRATES}\n");
    let mut notices = BTreeMap::<String, BTreeSet<&str>>::new();
    for (name, Crate { licence, authors, folder }) in &crates {
        writeln!(text, "{name}: {licence}")?;
        let found = notices_in(folder)?;
        if found.is_empty() && !authors.is_empty() {
            writeln!(text, "    by {}", authors.join(", "))?;
        }
        for notice in found {
            notices.entry(notice).or_default().insert(name);
        }
    }
    for (notice, names) in notices {
        write!(text, "\n==== {}\n\n{notice}\n", Vec::from_iter(names).join("\n==== "))?;
    }
    Ok(text)
}

/// Adds other people's crates that are linked into `packages` of the workspace in `folder`.
fn add_crates(crates: &mut BTreeMap<String, Crate>, folder: &str, packages: &[&str]) -> Result<()> {
    let manifest = format!("--manifest-path={folder}/Cargo.toml");
    let linked = workspace::linked_crates(&[&[&*manifest], packages].concat())?;
    let metadata = workspace::metadata(&[&manifest])?;
    for package in metadata["packages"].as_array().into_iter().flatten() {
        let field = |key: &str| {
            let value = package[key].as_str().map(String::from);
            value.with_context(|| format!("{} states no {key}", package["id"]))
        };
        let id = (field("name")?, field("version")?);
        if linked.contains(&id) && !package["source"].is_null() {
            let about = Crate {
                licence: field("license")?,
                authors: serde_json::from_value(package["authors"].clone())?,
                folder: Path::new(&field("manifest_path")?).with_file_name(""),
            };
            crates.insert(format!("{} {}", id.0, id.1), about);
        }
    }
    Ok(())
}

fn notices_in(folder: &Path) -> Result<Vec<String>> {
    let mut notices = Vec::new();
    for file in workspace::source_files(folder)? {
        let name = file.file_name().unwrap_or_default().to_string_lossy().to_uppercase();
        if NOTICES.iter().any(|start| name.starts_with(start)) && !name.ends_with(".RS") {
            notices.push(String::from_utf8_lossy(&fs::read(file)?).trim().replace('\r', ""));
        }
    }
    Ok(notices)
}
