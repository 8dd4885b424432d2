//! The rules for help and for mistakes, tried on each command and option that the parser knows.

use std::any::TypeId;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Arg, Command};
use uenic::update::Version;

use crate::harness::{Finished, Folder};

/// The starts of the commands that ignore `-d`.
const WITHOUT_DEVICE: [&str; 7] =
    ["decode", "sim ", "image ", "health show", "partition check", "completions", "man"];

/// A command, or a group of them.
struct Node {
    /// As it is typed after `uenic`.
    name: String,
    command: Command,
}

fn tree() -> Vec<Node> {
    let mut command = uenic_tools::definition().disable_help_subcommand(true);
    command.build();
    let (mut nodes, mut waiting) = (Vec::new(), vec![Node { name: String::new(), command }]);
    while let Some(node) = waiting.pop() {
        waiting.extend(node.command.get_subcommands().map(|command| Node {
            name: format!("{} {}", node.name, command.get_name()).trim().into(),
            command: command.clone(),
        }));
        nodes.push(node);
    }
    nodes
}

fn runnable() -> impl Iterator<Item = Node> {
    tree().into_iter().filter(|node| !node.command.is_subcommand_required_set())
}

fn value_name(arg: &Arg) -> &str {
    &arg.get_value_names().expect("it takes a value")[0]
}

fn parses_to<T: 'static>(arg: &Arg) -> bool {
    arg.get_value_parser().type_id() == TypeId::of::<T>()
}

/// With the files that [`Node::right_value`] names.
fn furnished_folder() -> Folder {
    let folder = Folder::with_input(1);
    folder.write("image", uenic_boot::make::native_image(Version::new(2, 0, 0)));
    folder.write("matrix", "Nodes 128\nConnections 1\n0->1 start 0 size 1000\n");
    folder.write("partitions", "Storage=0x42 : ALL ;");
    folder.write("job-keys", "5a".repeat(32));
    folder.run("image keygen key").succeeds();
    folder
}

impl Node {
    fn valued_args(&self) -> impl Iterator<Item = &Arg> {
        let is_valued = |arg: &&Arg| arg.get_action().takes_values() && arg.get_id() != "device";
        self.command.get_arguments().filter(is_valued)
    }

    fn right_value(&self, arg: &Arg) -> &'static str {
        match (&self.name[..], value_name(arg)) {
            ("partition check" | "partition load", "FILE") => "partitions",
            ("job rekey", "FILE") => "job-keys",
            ("send", "FILE") | (_, "SRC") => "in",
            (_, "FILE" | "OUT" | "DST") => "out",
            (_, "DIR") => "folder",
            (_, "IMAGE" | "IN" | "PROGRAM") => "image",
            (_, "KEY") => "key",
            (_, "KEY.pub") => "key.pub",
            (_, "MATRIX.cm") => "matrix",
            (_, "IP" | "TARGET") => "192.0.2.1",
            (_, "ID" | "VALUE") => "1",
            (_, "SIZE") => "2K",
            (_, "MODE") => "lat",
            (_, "NAME") => uenic::inspect::Parameter::DataDscp.name(),
            (_, "REGISTER") => "otp.value",
            (_, "BLOCK") => "port",
            (_, "SHELL") => "bash",
            (_, "GROUP") => "/",
            (_, "RULE") => "* regions=1",
            (_, "COMMAND") => "true",
            (name, value) => panic!("give the {value} of `{name}` a right value here"),
        }
    }

    /// Runs it with all that it needs, and with this value for the argument with this id.
    fn run_with(&self, folder: &Folder, id: &str, value: &str) -> Finished {
        let mut words = vec![self.name.clone()];
        for arg in self.command.get_arguments() {
            let is_needed = arg.is_positional()
                || arg.is_required_set()
                || self.name == "port set" && arg.get_id() == "mtu";
            let value = match arg.get_id() == id {
                true => value,
                false if is_needed => self.right_value(arg),
                false => continue,
            };
            match arg.get_long() {
                Some(long) => words.insert(1, format!("--{long}={value}")),
                None => words.push(value.into()),
            }
        }
        folder.run(&words.join(" "))
    }
}

#[test]
fn help_describes_the_command_and_each_of_its_arguments() {
    let folder = Folder::new();
    for Node { name, command } in tree() {
        let help = folder.run(&format!("{name} --help")).text();
        let help = Vec::from_iter(help.split_whitespace()).join(" ");
        assert!(help.contains(format!("Usage: uenic {name}").trim()), "{name}: {help}");
        let args =
            command.get_arguments().filter(|arg| !arg.is_hide_set() && arg.get_id() != "help");
        let texts = args.map(|arg| (arg.get_id().as_str(), arg.get_help()));
        for (what, text) in texts.chain([("the command", command.get_about())]) {
            let text = text.unwrap_or_else(|| panic!("`{name}` has no help for {what}"));
            assert!(help.contains(&text.to_string()), "`{name}` does not show: {text}");
        }
    }
}

#[test]
fn an_unknown_option_or_a_missing_argument_is_bad_usage() {
    let folder = Folder::new();
    for Node { name, command } in tree() {
        folder.run(&format!("{name} --no-such-option")).exits(2, "'--no-such-option'");
        if command.is_subcommand_required_set() {
            folder.run(&name).exits(2, "<COMMAND>");
        } else if let Some(arg) = command.get_arguments().find(|arg| arg.is_required_set()) {
            folder.run(&name).exits(2, &format!("<{}>", value_name(arg)));
        }
    }
    assert!(folder.names().is_empty());
}

#[test]
fn a_wrong_address_number_or_choice_is_bad_usage_and_is_named() {
    let folder = Folder::new();
    // Any word can be a file or a name.
    let is_free = |arg: &Arg| {
        parses_to::<PathBuf>(arg) || parses_to::<String>(arg) || parses_to::<OsString>(arg)
    };
    for node in runnable() {
        for arg in node.valued_args().filter(|arg| !is_free(arg)) {
            let refused = node.run_with(&folder, arg.get_id().as_str(), "192.0.2.256");
            refused.exits(2, &format!("invalid value '192.0.2.256' for '{arg}'"));
        }
    }
    assert!(folder.names().is_empty());
}

#[test]
fn a_missing_file_is_a_failure_and_is_named() {
    let folder = furnished_folder();
    for node in runnable() {
        for arg in node.valued_args().filter(|arg| parses_to::<PathBuf>(arg)) {
            let id = arg.get_id().as_str();
            let (path, cause) = match (&node.name[..], id) {
                // It starts all the same, with every partition closed.
                ("serve", "partitions") => continue,
                // These make their folders, which they cannot below a file.
                (_, "dir" | "state") => ("in/below/file", "Not a directory"),
                _ => ("missing/file", "No such file or directory"),
            };
            let failed = node.run_with(&folder, id, path);
            failed.fails(path);
            failed.fails(cause);
        }
    }
}

#[test]
fn a_misspelt_device_is_bad_usage_and_an_absent_one_is_a_failure() {
    let folder = furnished_folder();
    for node in runnable() {
        if WITHOUT_DEVICE.iter().any(|start| node.name.starts_with(start)) {
            continue;
        }
        node.run_with(&folder, "device", "udp:192.0.2.256").exits(2, "udp:192.0.2.256");
        // These take only a card of this machine's. The driver's tests make a machine up for them.
        if node.name != "bind" && node.name != "unbind" {
            let failed = node.run_with(&folder, "device", "vfio-user:absent.sock");
            failed.fails("");
            let said = failed.stderr + &String::from_utf8_lossy(&failed.stdout);
            assert!(said.contains("absent.sock"), "{}: {said}", node.name);
        }
    }
}

#[test]
fn like_options_have_like_names() {
    let mut shorts = BTreeMap::new();
    for Node { name, command } in tree() {
        for arg in command.get_arguments() {
            let Some(long) = arg.get_long() else { continue };
            // At the top, that is the tool's own version, and for `image build` the image's.
            if long != "version" {
                let first = *shorts.entry(long.to_owned()).or_insert(arg.get_short());
                assert_eq!(arg.get_short(), first, "`{name} --{long}`");
            }
            if parses_to::<Duration>(arg) {
                assert_eq!(value_name(arg), "TIME", "`{name} --{long}`");
            }
        }
    }
}

/// Each command, and each spelling of its options and of their choices, as a line. `#1` is its first
/// positional argument.
fn spellings() -> BTreeSet<String> {
    let mut lines = BTreeSet::new();
    for Node { name, command } in tree() {
        let is_common = |arg: &Arg| ["device", "json", "yes"].contains(&arg.get_id().as_str());
        let own = command.get_arguments().filter(|arg| name.is_empty() || !is_common(arg));
        let mut words = vec![String::new()];
        for arg in own.filter(|arg| !arg.is_hide_set() && arg.get_id() != "help") {
            let spelling = match arg.get_long() {
                Some(long) => format!("--{long}"),
                None => format!("#{}", arg.get_index().expect("it is positional")),
            };
            if arg.get_action().takes_values() {
                let choices = arg.get_possible_values();
                words.extend(choices.iter().map(|it| format!("{spelling} {}", it.get_name())));
            }
            words.extend(arg.get_short().map(|short| format!("-{short}")));
            words.push(spelling);
        }
        lines.extend(words.iter().map(|word| format!("{name} {word}").trim().to_owned()));
    }
    lines.remove("");
    lines
}

/// Scripts depend on them. Add to the sample what a release adds, and never take a line out.
#[test]
fn every_spelling_that_was_released_is_still_taken() {
    let present = spellings();
    let released: BTreeSet<_> =
        include_str!("../samples/spellings.txt").lines().map(String::from).collect();
    assert_eq!(Vec::from_iter(released.difference(&present)), [""; 0], "these have gone");
    assert_eq!(Vec::from_iter(present.difference(&released)), [""; 0], "add these to the sample");
}
