//! The command line of `uenic sim run`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::{ArgGroup, Args, ValueEnum};
use uenic::sim::cluster::{
    Algorithm, ClusterSpec, LinkFault, PathSelection, Service, Topology, Traffic, Uplink,
};

use crate::device::TransportName;
use crate::{BadUsage, units};

#[derive(Args)]
#[command(group(ArgGroup::new("traffic").required(true).args(["matrix", "pattern"])))]
pub struct RunArgs {
    /// A connection matrix, as htsim reads them
    #[arg(value_name = "MATRIX.cm")]
    pub matrix: Option<PathBuf>,
    /// In place of a matrix: incast[:SENDERS], permutation, all-to-all or all-reduce
    #[arg(long, value_parser = pattern)]
    pattern: Option<Pattern>,
    /// The bytes of each of a pattern's flows; for all-reduce, of the whole vector
    #[arg(short, long, value_name = "SIZE", default_value = "2000000")]
    #[arg(value_parser = units::size, conflicts_with = "matrix")]
    size: usize,
    /// leaf-spine:LEAVES,HOSTS_PER_LEAF,SPINES or fat-tree:K, with up to 8,192 hosts
    #[arg(long, default_value = "leaf-spine:16,8,8", value_parser = topology)]
    pub fabric: Topology,
    /// Draw the completion times and the queues' depth
    #[arg(long, value_name = "FILE.svg")]
    pub plot: Option<PathBuf>,
    /// Decides every hash and every chance
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    links: LinkArgs,
    #[command(flatten)]
    hosts: HostArgs,
    #[command(flatten)]
    faults: FaultArgs,
}

#[derive(Args)]
#[command(next_help_heading = "Links and switches")]
struct LinkArgs {
    /// The rate of every link, from 1 to 1600
    #[arg(long, value_name = "N", default_value_t = 100.0)]
    gbps: f64,
    /// How long a bit takes to cross a link
    #[arg(long, value_name = "TIME", default_value = "1us", value_parser = units::duration)]
    link_delay: Duration,
    /// Drop at a full queue, and do not trim
    #[arg(long)]
    no_trim: bool,
    /// The size of a data queue [default: a bandwidth-delay product; with --no-trim, five]
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    queue: Option<usize>,
}

#[derive(Args)]
#[command(next_help_heading = "The hosts")]
struct HostArgs {
    /// What flows are sent by
    #[arg(long, value_enum, default_value = "rud", ignore_case = true)]
    transport: TransportName,
    /// Congestion control
    #[arg(long, value_enum, default_value = "nscc", ignore_case = true)]
    cc: Control,
    /// Path selection
    #[arg(long, value_enum, default_value = "mixed", ignore_case = true)]
    paths: Paths,
    /// Tell them the unloaded round trip, which they otherwise measure
    #[arg(long, value_name = "TIME", value_parser = units::duration)]
    base_rtt: Option<Duration>,
    /// Acknowledge each packet by itself
    #[arg(long)]
    ack_every_packet: bool,
    /// Find losses only by a fixed timer
    #[arg(long)]
    timer_only: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Faults (a LINK is leaf:LEAF,UPLINK or agg:SWITCH,UPLINK)")]
struct FaultArgs {
    /// Give a quarter of the rate to all links between the first N spines and their leaves
    #[arg(long, value_name = "N", default_value_t = 0)]
    slow_spines: u32,
    /// Give a quarter of the rate to N links down from the highest tier
    #[arg(long, value_name = "N", default_value_t = 0)]
    slow_links: u32,
    /// Take a link down, so that switches route around it
    #[arg(long, value_name = "LINK[@TIME]", value_parser = failed_link)]
    fail_link: Vec<(Uplink, LinkFault)>,
    /// Have a link drop everything, with no switch the wiser
    #[arg(long, value_name = "LINK[@TIME[..TIME]]", value_parser = silent_link)]
    silent_link: Vec<(Uplink, LinkFault)>,
    /// The chance that any packet vanishes: 0.01 or 1%
    #[arg(long, value_name = "P", default_value = "0", value_parser = units::probability)]
    loss: f64,
}

#[derive(Clone, Copy, Debug)]
enum Pattern {
    Incast(Option<u32>),
    Permutation,
    AllToAll,
    AllReduce,
}

#[derive(Clone, Copy, ValueEnum)]
enum Control {
    /// The sender keeps a window, by delay and ECN
    Nscc,
    /// The receiver gives credit
    Rccc,
    /// A fixed window
    None,
}

#[derive(Clone, Copy, ValueEnum)]
enum Paths {
    /// Reuse good paths, and avoid bad ones
    Mixed,
    /// Reuse the paths whose packets came back unmarked
    Reps,
    /// Take the paths in turn, but skip the congested
    Bitmap,
    /// Take the paths in turn
    Oblivious,
    /// One path for each flow
    Single,
}

/// The name and the numbers of `NAME:N,N,…`.
fn named_numbers(text: &str) -> Option<(String, Vec<u32>)> {
    let Some((name, numbers)) = text.split_once(':') else {
        return Some((text.to_lowercase(), vec![]));
    };
    let number = |text: &str| {
        // One that overflows is as much too large as any.
        let is_number = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
        is_number.then(|| text.parse().unwrap_or(u32::MAX - 1))
    };
    Some((
        name.to_lowercase(),
        numbers.split(',').map(str::trim).map(number).collect::<Option<_>>()?,
    ))
}

fn topology(text: &str) -> Result<Topology, String> {
    let (name, numbers) = named_numbers(text).unwrap_or_default();
    let topology = match (&name[..], &numbers[..]) {
        ("leaf-spine", &[leaves, hosts, spines]) => Topology::leaf_spine(leaves, hosts, spines),
        ("fat-tree", &[k]) => Topology::fat_tree(k),
        _ => return Err("write leaf-spine:LEAVES,HOSTS_PER_LEAF,SPINES or fat-tree:K".into()),
    };
    topology.map_err(|error| error.to_string())
}

fn pattern(text: &str) -> Result<Pattern, String> {
    let (name, numbers) = named_numbers(text).unwrap_or_default();
    match (&name[..], &numbers[..]) {
        ("incast", [] | [1..=u32::MAX]) => Ok(Pattern::Incast(numbers.first().copied())),
        ("permutation", []) => Ok(Pattern::Permutation),
        ("all-to-all", []) => Ok(Pattern::AllToAll),
        ("all-reduce", []) => Ok(Pattern::AllReduce),
        _ => Err("write incast, incast:SENDERS, permutation, all-to-all or all-reduce".into()),
    }
}

/// The link of `LINK[@TIMES]`, and the times.
fn link_at(text: &str) -> Result<(Uplink, &str), String> {
    let (link, times) = text.split_once('@').unwrap_or((text, "0"));
    let (name, numbers) = named_numbers(link).unwrap_or_default();
    match (&name[..], &numbers[..]) {
        ("leaf", &[switch, link]) => Ok((Uplink::Leaf { switch, link }, times)),
        ("agg", &[switch, link]) => Ok((Uplink::Spine { switch, link }, times)),
        _ => {
            Err("write a link as leaf:LEAF,UPLINK or agg:SWITCH,UPLINK, such as leaf:0,3@80us"
                .into())
        }
    }
}

fn failed_link(text: &str) -> Result<(Uplink, LinkFault), String> {
    let (link, time) = link_at(text)?;
    Ok((link, LinkFault::Failed(units::duration(time)?)))
}

fn silent_link(text: &str) -> Result<(Uplink, LinkFault), String> {
    let (link, times) = link_at(text)?;
    let (from, until) = match times.split_once("..") {
        Some((from, until)) => (units::duration(from)?, units::duration(until)?),
        None => (units::duration(times)?, Duration::MAX),
    };
    if until <= from {
        return Err("the silence must end after it begins".into());
    }
    Ok((link, LinkFault::Silent { from, until }))
}

fn at_most(count: u32, most: u32, option: &str, what: &str) -> Result<u32> {
    let error = || BadUsage(format!("{option} is {count}, but the fabric has {most} {what}"));
    if count <= most { Ok(count) } else { Err(error().into()) }
}

impl RunArgs {
    pub(super) fn pattern_traffic(&self) -> Result<Traffic> {
        let (hosts, bytes) = (self.fabric.hosts(), self.size as u64);
        let traffic = match self.pattern {
            Some(Pattern::Incast(senders)) => {
                let senders = senders.unwrap_or(hosts - 1);
                let senders = at_most(senders, hosts - 1, "the incast", "hosts beside its target")?;
                Ok(Traffic::incast(hosts, senders, bytes))
            }
            Some(Pattern::Permutation) | None => Ok(Traffic::permutation(hosts, bytes)),
            Some(Pattern::AllToAll) => Traffic::all_to_all(hosts, bytes),
            Some(Pattern::AllReduce) => Traffic::all_reduce(hosts, bytes),
        };
        Ok(traffic.map_err(|error| BadUsage(error.to_string()))?)
    }

    pub(super) fn spec(&self, failures: &[Uplink]) -> Result<ClusterSpec> {
        let Self { links, hosts, faults, fabric, .. } = self;
        let mut spec = ClusterSpec::new(*fabric);
        (spec.link_mbps, spec.link_delay) = ((1e3 * links.gbps).round() as u32, links.link_delay);
        spec.queue_bytes = links.queue.map(|bytes| u32::try_from(bytes).unwrap_or(u32::MAX));
        (spec.trims, spec.loss, spec.seed) = (!links.no_trim, faults.loss, self.seed);
        spec.service = match hosts.transport {
            TransportName::Rud => Service::Rud,
            TransportName::Rod => Service::Rod,
            TransportName::Srd => Service::Srd,
        };
        spec.algorithm = match hosts.cc {
            Control::Nscc => Algorithm::Nscc,
            Control::Rccc => Algorithm::Rccc,
            Control::None => Algorithm::None,
        };
        spec.path_selection = match hosts.paths {
            Paths::Mixed => Some(PathSelection::Mixed),
            Paths::Reps => Some(PathSelection::Reps),
            Paths::Bitmap => Some(PathSelection::Bitmap),
            Paths::Oblivious => Some(PathSelection::Oblivious),
            Paths::Single => None,
        };
        (spec.acks_every_packet, spec.timer_only) = (hosts.ack_every_packet, hosts.timer_only);
        spec.base_round_trip = hosts.base_rtt;

        let spines = at_most(faults.slow_spines, fabric.spines(), "--slow-spines", "spines")?;
        let slow = (0..spines).flat_map(|spine| fabric.links_of_spine(spine));
        spec.faults.extend(slow.map(|link| (link, LinkFault::Slow)));
        let top = fabric.top_links();
        let count = at_most(faults.slow_links, top.len() as u32, "--slow-links", "such links")?;
        spec.faults
            .extend(top[..count as usize].iter().map(|&link| (link, LinkFault::SlowDownwards)));
        spec.faults.extend(failures.iter().map(|&link| (link, LinkFault::Failed(Duration::ZERO))));
        spec.faults.extend(faults.fail_link.iter().chain(&faults.silent_link));
        Ok(spec)
    }

    /// What is run, for a plot.
    pub(super) fn title(&self) -> String {
        let traffic = match self.pattern {
            Some(Pattern::Incast(_)) => "Incast",
            Some(Pattern::Permutation) => "Permutation",
            Some(Pattern::AllToAll) => "All-to-all",
            Some(Pattern::AllReduce) => "Ring all-reduce",
            None => "Traffic matrix",
        };
        let slow = match self.faults.slow_spines {
            0 => String::new(),
            1 => ", one slow spine".into(),
            count => format!(", {count} slow spines"),
        };
        format!("{traffic}, {} hosts at {} Gb/s{slow}", self.fabric.hosts(), self.links.gbps)
    }
}
