//! The `memcheck` group: the driver's tests and the provider's, under valgrind.

use std::env;
use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use super::stage::{self, LIMIT, Stage};
use crate::command::{self, Run};
use crate::net::namespace::{self, Namespace};
use crate::suite::Summary;
use crate::workspace::PROVIDER;
use crate::{install, workspace};

/// The hidden subcommand that calls [`run_as_root`].
pub const AS_ROOT: &str = "memcheck-as-root";

const SUPPRESSIONS: &str = "tools/xtask/src/mpi/memcheck.supp";
/// Each with how many of the [`CASES`] it runs.
const BACK_ENDS: [(&str, usize); 3] = [("sim", 6), ("udp_per_process", 4), ("broker_udp", 4)];
/// The conformance cases in which memory changes hands, or is taken away under an operation.
const CASES: [&str; 6] = [
    "foreign_memory",
    "foreign_window",
    "mapped_anew",
    "endpoint_flushes",
    "midway",
    "gathered_and_scattered",
];
/// One test each, which between them follow every kind of pointer that C gives the provider. Each is a
/// process that valgrind must translate anew, so all of them would take minutes.
const PROVIDER_CASES: [&str; 12] = [
    "nonsense_in_a_call",
    "pieces_are_gathered",
    "too_long_for_its_receive",
    "peeked_at",
    "multi_receive_buffer_fills_up",
    "each_queue_format",
    "asynchronous_insertion",
    "an_object_in_use",
    "closing_discards",
    "writes_and_reads_use",
    "an_atomic_read",
    "wait_sets_and_poll_sets",
];

/// Installs what the group needs.
pub fn set_up() -> Result<()> {
    namespace::install_tools()?;
    install::programs(&[("cc", "gcc"), ("valgrind", "valgrind")])?;
    install::debian(&["libfabric-dev"])
}

/// Builds as the caller, and then tests as root.
pub fn run() -> Result<()> {
    let folder = workspace::target_dir()?.join("memcheck");
    fs::create_dir_all(&folder)?;
    fs::copy(workspace::root().join(SUPPRESSIONS), folder.join("suppressions"))?;

    stage::link(&workspace::build_provider_with_simulator()?, &folder.join(PROVIDER))?;
    for test in ["conformance", "recovery"] {
        stage::link(&workspace::build(&["--workspace", "--test", test])?, &folder.join(test))?;
    }
    let harness = workspace::root().join("tools/xtask/src/mpi/fabric/harness.c");
    stage::compile("cc", "fabric", &Stage::at(&folder).interface_tests())?
        .args(["-pthread", "-lfabric"])
        .run()?;
    stage::compile("cc", "planted", &folder.join("planted"))?.arg(harness).arg("-lfabric").run()?;
    command::as_root(env::current_exe()?)?.arg(AS_ROOT).arg(folder).run()
}

/// Runs the cases whose names hold `filter`.
pub fn run_as_root(folder: &Path, filter: &str) -> Result<()> {
    let (stage, [host, _peer]) = (&Stage::at(folder), namespace::lossy_link(1500, 0.0)?);
    let under_valgrind = |program: &Path| checked(stage, &host.namespace, program);
    let (mut summary, mut cases) = (Summary::default(), 0);
    let mut case = |name: &str, check: &dyn Fn() -> Result<()>| {
        if name.contains(filter) {
            cases += 1;
            summary.run(name, check);
        }
    };
    for (fault, report) in [
        ("freed_while_posted", "Invalid write"),
        ("sent_uninitialised", "uninitialised"),
        ("endpoint_closed_twice", "Invalid read"),
        ("provider_memory_lost", "definitely lost"),
    ] {
        case(&format!("a planted fault is caught: {fault}"), &|| {
            let outcome = under_valgrind(&folder.join("planted")).arg(fault).start(LIMIT)?.finish();
            let said = outcome.err().map(|error| error.to_string()).unwrap_or_default();
            ensure!(said.contains(report) && said.contains("uenic"), "it was not: {said}");
            Ok(())
        });
    }
    for (back_end, count) in BACK_ENDS {
        case(&format!("the driver, on {back_end}"), &|| {
            let program = folder.join("conformance");
            let listing = Command::new(&program).arg("--list").read()?;
            let names = listing.lines().filter_map(|line| line.strip_suffix(": test"));
            let names =
                Vec::from_iter(names.filter(|name| name.starts_with(&format!("{back_end}::"))));
            let chosen =
                CASES.map(|case| Vec::from_iter(names.iter().filter(|name| name.contains(case))));
            let chosen = &chosen[..count];
            ensure!(chosen.iter().all(|names| !names.is_empty()), "a case has gone: {chosen:?}");
            rust_tests(under_valgrind(&program).arg("--exact"), chosen.concat())
        });
    }
    case("the driver, through recoveries", &|| {
        // Memcheck takes the tags that ring's AES-GCM assembly computes for uninitialised.
        let names = ["objects::", "giving_up::", "--skip=keyed"];
        rust_tests(&mut under_valgrind(&folder.join("recovery")), names)
    });
    case("the provider", &|| {
        let mut tests = under_valgrind(&stage.interface_tests());
        // So that valgrind reads its symbols once, and not after each fork.
        tests.env("LD_PRELOAD", folder.join(PROVIDER)).args(PROVIDER_CASES);
        let output = tests.start(3 * LIMIT)?.finish()?;
        print!("{output}");
        ensure!(output.contains(&format!(" {} passed", PROVIDER_CASES.len())), "a case has gone");
        Ok(())
    });
    ensure!(cases > 0, "no case has {filter:?} in its name");
    summary.finish()
}

/// `program`, which fails if memcheck finds an error, or a block that nothing points to at its end.
fn checked(stage: &Stage, namespace: &Namespace, program: &Path) -> Command {
    let mut valgrind = stage.command(namespace, "valgrind");
    valgrind.args(["--quiet", "--error-exitcode=99", "--leak-check=full", "--num-callers=30"]);
    valgrind.args(["--show-leak-kinds=definite", "--errors-for-leak-kinds=definite"]);
    // It runs one thread at a time, and one that polls would otherwise starve the rest.
    valgrind.arg("--fair-sched=yes");
    valgrind.arg(format!("--suppressions={}", stage.folder().join("suppressions").display()));
    valgrind.arg(program);
    valgrind
}

fn rust_tests(program: &mut Command, names: impl IntoIterator<Item: AsRef<OsStr>>) -> Result<()> {
    let output =
        program.args(["--quiet", "--test-threads=1"]).args(names).start(3 * LIMIT)?.finish()?;
    ensure!(!output.contains(" 0 passed"), "no test ran:\n{output}");
    println!("{}", output.trim().lines().last().unwrap_or_default());
    Ok(())
}
