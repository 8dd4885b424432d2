//! Our libfabric provider on the fallback, beside TCP and `udp;ofi_rxd`, across a lossy link.

mod link;

use std::process::Command;

use anyhow::{Context, Result, ensure};
use link::{Link, Program, Tools};
use serde_json::Value;

use super::{Report, Target, median, number};
use crate::command::{self, Run};
use crate::{install, net, workspace};

const ROUNDS: usize = 5;
const PROVIDERS: [&str; 4] = ["uenic", "net", "tcp;ofi_rxm", "udp;ofi_rxd"];

struct Setting {
    name: &'static str,
    mtu: u32,
    has_offloads: bool,
    /// Divides the length of each run.
    brevity: u32,
}

/// The targets are for the first.
const SETTINGS: [Setting; 3] = [
    Setting { name: "jumbo", mtu: 9000, has_offloads: false, brevity: 1 },
    Setting { name: "offloads", mtu: 9000, has_offloads: true, brevity: 4 },
    Setting { name: "mtu1500", mtu: 1500, has_offloads: false, brevity: 4 },
];

struct Row {
    name: &'static str,
    program: Program,
    message_bytes: u32,
    loss: f64,
    /// The length of a run for each of the [`PROVIDERS`]. TCP's are long enough to meet its timeouts.
    counts: [u32; PROVIDERS.len()],
    comparisons: &'static [Comparison],
}

/// Our figure against a rival's.
struct Comparison {
    figure: &'static str,
    rival: Rival,
    /// `AtMost` compares times, and `AtLeast` rates.
    target: Target,
}

#[derive(Clone, Copy)]
enum Rival {
    /// The faster of `net` and `tcp;ofi_rxm`.
    Tcp,
    Rxd,
}

const fn mean(rival: Rival, target: Target) -> Comparison {
    Comparison { figure: "mean_us", rival, target }
}

const ROWS: [Row; 6] = {
    use Program::{FiPingpong, Latency, Rate};
    use Rival::{Rxd, Tcp};
    use Target::{AtLeast, AtMost};
    const fn row(
        name: &'static str,
        (program, message_bytes): (Program, u32),
        loss: f64,
        [ours, tcp, rxd]: [u32; 3],
        comparisons: &'static [Comparison],
    ) -> Row {
        Row { name, program, message_bytes, loss, counts: [ours, tcp, tcp, rxd], comparisons }
    }
    const LONG: (Program, u32) = (FiPingpong, 1 << 20);
    const P99: Comparison = Comparison { figure: "p99_us", rival: Rxd, target: AtMost(0.25) };
    [
        row(
            "64B",
            (FiPingpong, 64),
            0.0,
            [30_000, 30_000, 20_000],
            const { &[mean(Tcp, AtMost(1.0)), mean(Rxd, AtMost(0.6))] },
        ),
        row(
            "1MiB",
            LONG,
            0.0,
            [150, 150, 25],
            const { &[mean(Tcp, AtLeast(0.55)), mean(Rxd, AtLeast(4.0))] },
        ),
        row("1MiB-1%", LONG, 0.01, [150, 100, 12], const { &[mean(Tcp, AtLeast(2.0))] }),
        row("1MiB-5%", LONG, 0.05, [100, 64, 4], const { &[mean(Tcp, AtLeast(10.0))] }),
        row(
            "64B-1%",
            (Latency, 64),
            0.01,
            [15_000, 200, 15_000],
            const { &[mean(Rxd, AtMost(0.6)), P99] },
        ),
        row(
            "stream",
            (Rate, 64),
            0.0,
            [100_000, 50_000, 20_000],
            const { &[mean(Tcp, AtLeast(3.0))] },
        ),
    ]
};

/// With `only`, runs the rows that it names, as `SETTING`, `ROW` or `SETTING/ROW`.
pub(super) fn run(report: &mut Report, only: &[String]) -> Result<()> {
    let names_of = |setting: &Setting, row: &Row| {
        [setting.name.into(), row.name.into(), format!("{}/{}", setting.name, row.name)]
    };
    let all = || SETTINGS.iter().flat_map(|setting| ROWS.iter().map(move |row| (setting, row)));
    for name in only {
        ensure!(
            all().any(|(setting, row)| names_of(setting, row).contains(name)),
            "there is no row `{name}`; the settings are {:?} and the rows {:?}",
            SETTINGS.map(|setting| setting.name),
            ROWS.map(|row| row.name)
        );
    }
    ensure!(command::is_root(), "network namespaces need root");
    let tools = build_tools()?;
    println!("Wall-clock µs for a transfer; medians of {ROUNDS} alternating rounds");
    println!("TCP uses {}", Link::new(&tools, 1500, 0.0, false)?.congestion_control()?);
    for (setting, row) in all() {
        let names: [String; 3] = names_of(setting, row);
        if only.is_empty() || names.iter().any(|name| only.contains(name)) {
            measure(report, &tools, setting, row).with_context(|| names[2].clone())?;
        }
    }
    Ok(())
}

fn build_tools() -> Result<Tools> {
    net::namespace::install_tools()?;
    install::debian(&["gcc", "libfabric-bin", "libfabric-dev"])?;
    workspace::cargo().args(["build", "--release", "--package", "uenic-libfabric"]).run()?;
    let target = workspace::target_dir()?;
    let tools =
        Tools { provider_folder: target.join("release"), transfer: target.join("transfer") };
    let source = workspace::root().join("tools/xtask/src/bench/providers/transfer.c");
    let mut compile = Command::new("gcc");
    compile.args(["-O2", "-Wall", "-o"]).arg(&tools.transfer).arg(source).arg("-lfabric").run()?;
    Ok(tools)
}

/// A rival can hang when the last packet of a run is lost, since `fi_pingpong` then stops polling.
fn retry(provider: &str, error: anyhow::Error, again: impl Fn() -> Result<Value>) -> Result<Value> {
    if provider == PROVIDERS[0] {
        return Err(error);
    }
    println!("Running {provider} again: {error:#}");
    again().or_else(|_| again())
}

fn measure(report: &mut Report, tools: &Tools, setting: &Setting, row: &Row) -> Result<()> {
    let link = Link::new(tools, setting.mtu, row.loss, setting.has_offloads)?;
    if row.loss > 0.0 && row.program == Program::FiPingpong {
        link.spare_control_connection()?;
    }
    let run = |provider, count| link.run(row.program, provider, row.message_bytes, count);
    let counts = row.counts.map(|count| count.div_ceil(setting.brevity));
    let mut runs: [Vec<Value>; PROVIDERS.len()] = Default::default();
    for _ in 0..ROUNDS {
        for ((provider, count), runs) in PROVIDERS.iter().zip(counts).zip(&mut runs) {
            runs.push(
                run(provider, count)
                    .or_else(|error| retry(provider, error, || run(provider, count)))?,
            );
        }
    }

    let has_targets = setting.name == SETTINGS[0].name;
    let mut print = |what: &str, value, target| {
        let target = if has_targets { target } else { Target::None };
        report.row(&format!("{}/{}: {what}", setting.name, row.name), value, target);
    };
    let of = |runs: &[Value], figure: &str| {
        median(runs.iter().map(|run| number(run, &format!("/{figure}"))).collect::<Result<_>>()?)
    };
    let figures = runs[0][0].as_object().context("a run gave no figures")?.keys();
    for figure in figures {
        for (provider, runs) in PROVIDERS.iter().zip(&runs) {
            print(&format!("{provider}, {figure}"), of(runs, figure)?, Target::None);
        }
    }
    for &Comparison { figure, rival, target } in row.comparisons {
        let (name, theirs) = match rival {
            Rival::Tcp => ("TCP", of(&runs[1], figure)?.min(of(&runs[2], figure)?)),
            Rival::Rxd => ("rxd", of(&runs[3], figure)?),
        };
        let ours = of(&runs[0], figure)?;
        match target {
            Target::AtMost(_) => print(&format!("{figure} over {name}'s"), ours / theirs, target),
            _ => print(&format!("rate over {name}'s"), theirs / ours, target),
        }
    }
    // With offloads the link sees a burst as one packet.
    if !setting.has_offloads {
        let requests = link.count_requests(|| run(PROVIDERS[0], counts[0]).map(drop))?;
        if row.loss == 0.0 {
            print("packets resent, %", 100.0 * requests.resent / requests.sent, Target::Under(1.0));
        } else {
            print(
                "resends for each one lost",
                requests.resent / requests.lost,
                Target::AtMost(2.0),
            );
        }
    }
    Ok(())
}
