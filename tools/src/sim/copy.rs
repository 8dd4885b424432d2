//! `sim copy`: both ends of a transfer in one thread, in virtual time.

use std::fs::File;
use std::io::BufWriter;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use uenic::sim::Fabric;
use uenic::{Device, HostCounters, Offload};

use super::image_trace::ImageTrace;
use super::report::{CopyReport, Side};
use super::{CardArgs, FaultArgs};
use crate::device::{ServiceArgs, WireArgs};
use crate::transfer::{Pace, Receiver, Sender, Sink, Source, is_same_file};
use crate::{BadUsage, Global, output};

const SENDING_CARD: usize = 0;
const RECEIVING_CARD: usize = 1;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Offloaded {
    On,
    Off,
    Sender,
    Receiver,
}

#[derive(Args)]
pub struct CopyArgs {
    /// The file, or - for standard input
    src: PathBuf,
    /// The copy, which appears only once it is whole; or - for standard output
    dst: PathBuf,
    /// Which ends run the transport in the card's firmware, and not on the host
    #[arg(long, default_value = "on", ignore_case = true)]
    offload: Offloaded,
    /// Write every frame, as the cards sent it, to this pcap file
    #[arg(long, value_name = "FILE")]
    pcap: Option<PathBuf>,
    /// Write each packet's sends, ACKs and resends, with reasons, to this file
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    #[command(flatten)]
    service: ServiceArgs,
    #[command(flatten)]
    wire: WireArgs,
    #[command(flatten)]
    card: CardArgs,
    #[command(flatten)]
    faults: FaultArgs,
}

pub fn run(global: &Global, args: &CopyArgs) -> Result<()> {
    check_recordings_overwrite_nothing(args)?;
    let fabric = args.card.build(Fabric::builder().cards(2), &args.faults)?;
    let source = Source::open(&args.src, Pace::Virtual)?;
    let sink = Sink::create(&args.dst, Pace::Virtual)?;
    let uses_stdout = sink.is_stdout();
    if let Some(path) = &args.pcap {
        fabric.capture(create(path)?)?;
    }
    let mut trace = args.trace.as_deref().map(create).transpose()?;
    if let Some(file) = trace.take_if(|_| args.card.firmware.is_none()) {
        fabric.trace(file);
    }
    let open = |card, this_end| {
        let is_on = args.offload == Offloaded::On || args.offload == this_end;
        let options = args.service.with_deadlines(args.wire.options());
        fabric.open_with(card, &options.offload(if is_on { Offload::On } else { Offload::Off }))
    };
    let devices =
        [open(SENDING_CARD, Offloaded::Sender)?, open(RECEIVING_CARD, Offloaded::Receiver)?];

    let mut image_trace = trace.map(|file| ImageTrace::start(file, &devices)).transpose()?;

    let copied = copy(args, &fabric, &devices, source, sink, image_trace.as_mut());
    // The recordings of a run that failed are the ones most wanted.
    let recorded =
        image_trace.map_or(Ok(()), ImageTrace::finish).and(fabric.finish().map_err(Into::into));
    let report = copied?;
    recorded?;
    global.report_beside(uses_stdout, &report.json(), &report.lines())
}

fn copy(
    args: &CopyArgs,
    fabric: &Fabric,
    devices: &[Device; 2],
    source: Source,
    sink: Sink,
    mut image_trace: Option<&mut ImageTrace>,
) -> Result<CopyReport> {
    let (service, seed) = (args.service.service(), args.faults.seed);
    let bar = output::progress_bar(source.len_bytes());
    let receiving_port = devices[RECEIVING_CARD].port()?;
    let peer = SocketAddr::new(receiving_port.ip, receiving_port.udp_port);
    let mut receiver = Receiver::new(&devices[RECEIVING_CARD], service, sink)?;
    let mut sender = Sender::new(&devices[SENDING_CARD], service, peer, seed as u32, source)?;

    let after_set_up = devices.each_ref().map(Device::host_counters);
    let instructions =
        || [SENDING_CARD, RECEIVING_CARD].map(|card| fabric.firmware_instructions(card));
    let instructions_in_set_up = instructions();
    let started_at = devices[RECEIVING_CARD].now();
    let (mut has_sent, mut has_received) = (false, false);
    let explain = |error: anyhow::Error| {
        let stats = fabric.stats();
        let lost = stats.lost + stats.corrupted;
        error.context(format!(
            "the copy failed with {lost} of {} packets lost or corrupted (seed {seed})",
            stats.carried
        ))
    };
    // A poll that finds nothing moves time on, but only until either side has news.
    while !(has_sent && has_received) {
        has_sent = has_sent || sender.step(Duration::ZERO).map_err(explain)?;
        // Until the hello is through, only the sender can tell what is wrong.
        if !has_received && sender.dialogue.peer().is_some() {
            has_received = receiver.step(Duration::ZERO).map_err(explain)?;
        }
        if let Some(trace) = &mut image_trace {
            trace.keep_up(fabric.now())?;
        }
        bar.set_position(receiver.bytes());
    }

    // Before the admin commands that fetch the other counters add to them.
    let at_end = devices.each_ref().map(Device::host_counters);
    let instructions_at_end = instructions();
    let side = |card: usize| -> Result<Side> {
        let host = since_set_up(at_end[card], &after_set_up[card]);
        let instructions = instructions_at_end[card] - instructions_in_set_up[card];
        Ok(Side {
            firmware_instructions: args.card.firmware.is_some().then_some(instructions),
            offload: devices[card].info().offload,
            transport: devices[card].counters()?,
            host,
        })
    };
    Ok(CopyReport {
        bytes: receiver.bytes(),
        elapsed: receiver.last_delivery_at().saturating_sub(started_at),
        transport: service.transport,
        seed,
        sender: side(SENDING_CARD)?,
        receiver: side(RECEIVING_CARD)?,
        fabric: fabric.stats(),
    })
}

fn since_set_up(mut counters: HostCounters, after_set_up: &HostCounters) -> HostCounters {
    counters.descriptors_posted -= after_set_up.descriptors_posted;
    counters.doorbell_writes -= after_set_up.doorbell_writes;
    counters.register_reads -= after_set_up.register_reads;
    counters
}

fn check_recordings_overwrite_nothing(args: &CopyArgs) -> Result<()> {
    let mut taken = vec![&args.src, &args.dst];
    taken.extend(args.card.files());
    for path in args.pcap.iter().chain(&args.trace) {
        ensure!(
            !taken.iter().any(|other| is_same_file(path, other)),
            BadUsage(format!(
                "{} is named twice; give --pcap and --trace files of their own",
                path.display()
            ))
        );
        taken.push(path);
    }
    Ok(())
}

fn create(path: &Path) -> Result<BufWriter<File>> {
    let file = File::create(path).with_context(|| format!("could not write {}", path.display()))?;
    Ok(BufWriter::new(file))
}
