//! The `mpi` group: the libfabric provider under libfabric's own tools, our C tests and two MPIs.

mod cluster;
mod hpcc;
mod launch;
pub mod memcheck;
mod stage;
mod tenants;
mod updates;

use std::env;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use self::cluster::{Cluster, HOSTS};
use self::launch::{Job, Mpi};
pub use self::stage::set_up;
use self::stage::{LIMIT, Stage};
use crate::command::{self, Run};
use crate::net::namespace::{self, Host, Namespace, User, VETH};
use crate::suite::Summary;
use crate::workspace;

/// The hidden subcommand that calls [`run_as_root`].
pub const AS_ROOT: &str = "mpi-as-root";

/// The test that needs libfabric's headers.
pub const BINDINGS: &str = "matches_the_headers";

const LOSS: f64 = 0.01;
const EVERYTHING: &[&str] =
    &["point-to-point", "probes", "collectives", "one-sided", "dynamic-window"];
/// Open MPI 4.1.4's `osc rdma` deadlocks in a dynamic window, on any provider.
const FOR_THE_BTL: &[&str] = EVERYTHING.split_last().unwrap().1;

/// Builds as the caller, so that root owns nothing under `target`, and then tests as root.
pub fn run() -> Result<()> {
    let stage = stage::build()?;
    workspace::cargo()
        .args(["test", "-p", "uenic-libfabric-sys", "--lib", "--", "--ignored"])
        .run()?;
    if !command::is_root() {
        eprintln!("Network namespaces need root, so this group runs under sudo");
    }
    command::as_root(env::current_exe()?)?.arg(AS_ROOT).arg(stage).run()
}

/// Runs the cases whose names hold `filter`, each in namespaces of its own.
pub fn run_as_root(stage: &Path, filter: &str) -> Result<()> {
    let stage = &Stage::at(stage);
    let (mut summary, mut cases) = (Summary::default(), 0);
    let mut case = |name: &str, check: &dyn Fn() -> Result<()>| {
        if name.contains(filter) {
            cases += 1;
            summary.run(name, check);
        }
    };
    case("fi_info lists the provider and its settings", &|| fi_info(stage));
    case("fi_pingpong checks every size under loss", &|| fi_pingpong(stage));
    case("the interface, on the fallback", &|| interface(stage, &[]).map(drop));
    case("the interface, on a simulated card", &|| {
        let provider = ("FI_PROVIDER_PATH", &*stage.with_simulator());
        interface(stage, &[provider, ("UENIC_DEVICE", Path::new("sim"))]).map(drop)
    });
    case("the interface, under libfabric 2", &|| {
        expect(
            &interface(stage, &[("LD_LIBRARY_PATH", &stage.mpich().join("lib"))])?,
            "libfabric 2.",
        )
    });
    for (mtu, loss) in [(9000, 0.0), (1500, LOSS)] {
        for mpi in [Mpi::OpenMpiMtl, Mpi::OpenMpiBtl, Mpi::Mpich] {
            case(&format!("{mpi} at MTU {mtu} and {}% loss", loss * 100.0), &|| {
                let parts = if mpi == Mpi::OpenMpiBtl { FOR_THE_BTL } else { EVERYTHING };
                Cluster::new(mtu, loss)?.run_parts(&Job::new(stage, mpi, HOSTS), parts)
            });
        }
    }
    case("HPC Challenge passes its checks under loss", &|| {
        hpcc::run(&Job::new(stage, Mpi::OpenMpiMtl, HOSTS), &Cluster::new(9000, LOSS)?)
    });
    case("Open MPI on simulated cards", &|| on_simulated_cards(stage));
    case("Open MPI across a firmware update of every card", &|| updates::across_updates(stage));
    case("the interface, for a tenant of a broker", &|| tenants::interface(stage));
    case("two tenants run mpirun at once on the same two cards", &|| tenants::two_users(stage));
    case("8 ranks of MPICH share 2 cores", &|| {
        let job = Job::new(stage, Mpi::Mpich, 2 * HOSTS).on_two_cores();
        Cluster::new(9000, 0.0)?.run_parts(&job, EVERYTHING)
    });
    case("a rank that computes past the peer deadline lives", &|| {
        let job = Job::new(stage, Mpi::OpenMpiMtl, HOSTS).with("FI_UENIC_PEER_TIMEOUT_MS", "2000");
        Cluster::new(9000, 0.0)?.run_parts(&job, &["long-computation"])
    });
    case("a rank with tiny queues survives a flood", &|| {
        let job = Job::new(stage, Mpi::OpenMpiMtl, HOSTS)
            .with("FI_UENIC_TX_SIZE", "4")
            .with("FI_UENIC_RX_SIZE", "4")
            .with("FI_UENIC_OVERFLOW_BUFFERS", "4")
            .with("FI_UENIC_UNEXPECTED_BYTES", "65536");
        Cluster::new(9000, LOSS)?.run_parts(&job, &["flood"])
    });
    ensure!(cases > 0, "no case has {filter:?} in its name");
    summary.finish()
}

fn expect(output: &str, wanted: &str) -> Result<()> {
    ensure!(output.contains(wanted), "{wanted:?} is missing from:\n{output}");
    Ok(())
}

fn fi_info(stage: &Stage) -> Result<()> {
    let [host, _peer] = namespace::lossy_link(9000, 0.0)?;
    let ask = |arguments: &[&str]| {
        stage.command(&host.namespace, "fi_info").args(arguments).start(LIMIT)?.finish()
    };
    let listing = ask(&["--provider", "uenic"])?;
    for line in ["provider: uenic\n", "type: FI_EP_RDM", "domain: lo", &format!("domain: {VETH}")] {
        expect(&listing, line)?;
    }
    expect(&ask(&["--provider", "uenic", "--verbose"])?, "mr_mode: [  ]")?;
    expect(&ask(&["--env"])?, "FI_UENIC_PEER_TIMEOUT_MS")
}

fn fi_pingpong(stage: &Stage) -> Result<()> {
    let [server, client] = &namespace::lossy_link(9000, LOSS)?;
    for mode in ["msg", "tagged"] {
        let end = |host: &Host| {
            let mut command = stage.command(&host.namespace, "fi_pingpong");
            command.args(["-p", "uenic", "-e", "rdm", "-m", mode, "-c", "-S", "all", "-I", "3"]);
            command.envs(launch::SAY_WHAT_OPENS);
            command
        };
        let mut serving = end(server).start(LIMIT)?;
        // It says nothing when it is ready.
        let listens = "until ss --tcp --listening --no-header | grep -q .; do sleep 0.05; done";
        server.namespace.command(User::Root, "sh").args(["-c", listens]).start(LIMIT)?.finish()?;
        let output = end(client).arg(server.address).start(LIMIT)?.finish()?;
        serving.finish()?;
        expect(&output, &format!("opened udp:{}:", client.address))?;
        expect(&output, "payload MTU of 8192")?;
        expect(&output, "\n6m ")?;
    }
    cluster::check_traffic(&[server.arrivals()?, client.arrivals()?], LOSS)
}

/// Runs the tests of `fabric/`, and returns what they printed.
fn interface(stage: &Stage, variables: &[(&str, &Path)]) -> Result<String> {
    let [host, _peer] = namespace::lossy_link(1500, 0.0)?;
    let mut tests = stage.command(&host.namespace, stage.interface_tests());
    let output = tests.envs(variables.iter().copied()).start(LIMIT)?.finish()?;
    print!("{output}");
    Ok(output)
}

/// Each rank drives a card of its own, and the fabric between them loses packets.
fn on_simulated_cards(stage: &Stage) -> Result<()> {
    let (namespace, sockets) = (Namespace::new()?, tempfile::tempdir()?);
    let mut server = Command::new(stage.uenic())
        .args(["sim", "serve", "--cards", &HOSTS.to_string(), "--loss", &LOSS.to_string()])
        .arg(sockets.path())
        .start(LIMIT)?;
    server.wait_for("listening")?;
    let card = |rank: &str| format!("vfio-user:{}/card{rank}.sock", sockets.path().display());
    let choose = format!("UENIC_DEVICE={} exec \"$0\" \"$@\"", card("$OMPI_COMM_WORLD_RANK"));
    let job = Job::new(stage, Mpi::OpenMpiMtl, HOSTS);
    let mut launcher = job.on_one_host(&namespace);
    launcher.args(["sh", "-c", &choose]).arg(job.program()).args(EVERYTHING);
    let output = launcher.start(LIMIT)?.finish()?;
    job.check_parts(&output, EVERYTHING)?;
    for rank in 0..HOSTS {
        expect(&output, &format!("opened {}", card(&rank.to_string())))?;
    }
    server.stop().map(drop)
}
