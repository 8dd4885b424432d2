//! The command's parsers, for the fuzz targets. Each returns whether its input was accepted.

use std::sync::{LazyLock, Mutex};

use clap::{Arg, Command, CommandFactory};
use ed25519_dalek::SigningKey;
use ed25519_dalek::pkcs8::spki::der::pem::LineEnding;
use ed25519_dalek::pkcs8::{EncodePrivateKey, EncodePublicKey};
use uenic::manage::Manager;
use uenic::sim::cluster::{Cluster, ClusterSpec, Topology};

pub use crate::decode::fuzzing::decode;
pub use crate::firmware::program_of_elf;
use crate::manage::dump::Dump;
use crate::{Cli, firmware, manage, sim};

/// Their parsers look users up, by running `id`.
const OPTIONS_THAT_NAME_USERS: [&str; 3] = ["user", "users", "group"];

/// A traffic matrix, for a fat tree of 16 hosts.
pub fn matrix(bytes: &[u8]) -> bool {
    let topology = Topology::fat_tree(4).expect("4 is even");
    match sim::run::matrix::read(bytes, &topology) {
        Ok(matrix) => {
            assert_eq!(matrix.flow_lines.len(), matrix.traffic.flows.len());
            Cluster::new(&ClusterSpec::new(topology), matrix.traffic).is_ok()
        }
        Err(error) => {
            assert!(error.to_string().starts_with("line "), "{error:#}");
            false
        }
    }
}

/// A PEM file.
pub fn signing_key(bytes: &[u8]) -> bool {
    firmware::keys::parse(bytes).is_ok()
}

/// A private one, a public one, and both.
pub fn sample_signing_keys() -> Vec<String> {
    let key = SigningKey::from_bytes(&[1; 32]);
    let private = key.to_pkcs8_pem(LineEnding::LF).expect("it is a key").to_string();
    let public = key.verifying_key().to_public_key_pem(LineEnding::LF).expect("it is a key");
    vec![format!("{private}{public}"), private, public]
}

/// What `health show` reads and describes.
pub fn health_dump(bytes: &[u8]) -> bool {
    Dump::parse(bytes, "dump").map(|dump| manage::health::show(&dump, None, true)).is_ok()
}

/// That of this device.
pub fn sample_health_dump(manager: &Manager) -> serde_json::Value {
    serde_json::json!(Dump::take(manager, false).expect("it has a card"))
}

/// Gives `text` to the parser of each option and argument of each command.
pub fn option_value(text: &str) -> bool {
    static PARSERS: LazyLock<Mutex<Vec<Command>>> = LazyLock::new(|| {
        let mut parsers = Vec::new();
        gather(&Cli::command(), &mut parsers);
        parsers.into()
    });
    let mut parsers = PARSERS.lock().expect("a panic ends the run");
    let accept = |parser: &mut Command| parser.try_get_matches_from_mut(["", "--", text]).is_ok();
    parsers.iter_mut().map(accept).filter(|&is_accepted| is_accepted).count() > 0
}

/// Adds a command with one argument for each parser that can refuse anything.
fn gather(command: &Command, parsers: &mut Vec<Command>) {
    for arg in command.get_arguments().filter(|arg| arg.get_action().takes_values()) {
        let (name, parser) = (arg.get_id(), arg.get_value_parser());
        let is_known = |known: &Command| {
            let mut args = known.get_arguments();
            args.any(|it| {
                it.get_id() == name && it.get_value_parser().type_id() == parser.type_id()
            })
        };
        let is_plain = parser.possible_values().is_some()
            || parser.type_id() == std::any::TypeId::of::<String>()
            || parser.type_id() == std::any::TypeId::of::<std::path::PathBuf>();
        let names_users = OPTIONS_THAT_NAME_USERS.contains(&name.as_str());
        if !is_plain && !names_users && !parsers.iter().any(is_known) {
            let arg = Arg::new(name).value_parser(parser.clone());
            parsers.push(Command::new("uenic").disable_help_flag(true).arg(arg));
        }
    }
    command.get_subcommands().for_each(|command| gather(command, parsers));
}
