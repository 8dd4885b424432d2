//! `capture`: the device's frames, as pcapng.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use clap::Args;
use pcap_file::DataLink;
use pcap_file::pcapng::blocks::enhanced_packet::{EnhancedPacketBlock, EnhancedPacketOption};
use pcap_file::pcapng::blocks::interface_description::{
    InterfaceDescriptionBlock, InterfaceDescriptionOption, InterfaceTsResolution,
};
use pcap_file::pcapng::blocks::interface_statistics::{
    InterfaceStatisticsBlock, InterfaceStatisticsOption,
};
use pcap_file::pcapng::{Block, PcapNgBlock, PcapNgWriter};
use serde_json::json;
use uenic::inspect::CapturedFrame;

use super::follow::{Until, follow};
use crate::{BadUsage, Global, device, output, units};

/// The direction bits of a packet's `epb_flags`.
const INBOUND: u32 = 0b01;
const OUTBOUND: u32 = 0b10;
/// What tcpdump writes when it keeps whole frames.
const WHOLE_FRAMES: usize = 1 << 18;

#[derive(Args)]
pub struct CaptureArgs {
    /// Where to write, or - for standard output
    file: PathBuf,
    /// Keep only this much of each frame; 160 holds every header [default: all of it]
    #[arg(short, long, value_name = "SIZE", value_parser = units::size_up_to::<WHOLE_FRAMES>)]
    snap: Option<usize>,
    #[command(flatten)]
    until: Until,
}

pub fn run(global: &Global, args: &CaptureArgs) -> Result<()> {
    let is_piped = output::is_stdout(&args.file);
    // As in tcpdump, 0 stands for whole frames.
    let snap_bytes = args.snap.filter(|&bytes| bytes > 0).unwrap_or(WHOLE_FRAMES);
    let manager = device::manage(global)?;
    // The tap comes first, so that a capture that cannot start leaves an older file as it is.
    let mut tap = manager.capture(Some(snap_bytes))?;
    let file = match is_piped {
        true => io::stdout().as_fd().try_clone_to_owned().map(File::from),
        false => File::create(&args.file),
    };
    let cannot_write = || format!("could not write {}", args.file.display());
    let file = file.with_context(cannot_write)?;
    if file.is_terminal() {
        return Err(BadUsage("a capture is no text; name a file, or pipe it on".into()).into());
    }
    let mut writer = Writer::start(file, &manager.name(), snap_bytes).with_context(cannot_write)?;

    let write = |frames: &[CapturedFrame]| {
        writer.write(frames.iter().map(packet)).with_context(cannot_write)
    };
    let frames = follow(&manager.name(), &mut tap, &args.until, |_| true, write)?;
    let dropped = tap.dropped();
    writer.write([statistics(dropped)]).with_context(cannot_write)?;

    let summary = json!({ "frames": frames, "dropped": dropped });
    let lines = [format!("{frames} frames captured, {dropped} dropped")];
    if dropped > 0 && snap_bytes == WHOLE_FRAMES {
        output::note("frames came faster than they could be read; --snap 128 keeps up with more");
    }
    global.report_beside(is_piped, &summary, &lines)
}

/// Writes whole blocks at once, so that the file can be read at any time.
struct Writer {
    encoder: PcapNgWriter<Vec<u8>>,
    file: File,
    whole_bytes: u64,
}

impl Writer {
    fn start(file: File, device: &str, snap_bytes: usize) -> Result<Self> {
        // Standard output may be a file that is being appended to.
        let whole_bytes = file.metadata()?.len();
        let mut writer = Self { encoder: PcapNgWriter::new(Vec::new())?, file, whole_bytes };
        let interface = InterfaceDescriptionBlock {
            linktype: DataLink::ETHERNET,
            snaplen: snap_bytes as u32,
            options: vec![
                InterfaceDescriptionOption::IfName(device.into()),
                InterfaceDescriptionOption::IfTsResol(InterfaceTsResolution::NANO),
            ],
        };
        writer.write([interface.into_block()])?;
        Ok(writer)
    }

    fn write<'a>(&mut self, blocks: impl IntoIterator<Item = Block<'a>>) -> Result<()> {
        for block in blocks {
            self.encoder.write_block(&block)?;
        }
        let bytes = self.encoder.get_mut();
        let (written, len_bytes) = (self.file.write_all(bytes), bytes.len() as u64);
        bytes.clear();
        match written {
            Ok(()) => self.whole_bytes += len_bytes,
            Err(error) if error.kind() == ErrorKind::BrokenPipe => {
                return Err(output::ReaderLeft.into());
            }
            Err(error) => {
                // On a full disk, the blocks before this one stay a valid file.
                let _ = (self.file.set_len(self.whole_bytes))
                    .and_then(|()| self.file.seek(SeekFrom::End(0)));
                return Err(error.into());
            }
        }
        Ok(())
    }
}

fn since_epoch(time: SystemTime) -> Duration {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
}

fn packet(frame: &CapturedFrame) -> Block<'_> {
    let direction = if frame.is_outbound { OUTBOUND } else { INBOUND };
    Block::EnhancedPacket(EnhancedPacketBlock {
        interface_id: 0,
        timestamp: since_epoch(frame.time),
        original_len: frame.len_bytes as u32,
        data: (&frame.bytes).into(),
        options: vec![EnhancedPacketOption::Flags(direction)],
    })
}

fn statistics(dropped: u64) -> Block<'static> {
    Block::InterfaceStatistics(InterfaceStatisticsBlock {
        interface_id: 0,
        timestamp: since_epoch(SystemTime::now()),
        options: vec![InterfaceStatisticsOption::IsbOsDrop(dropped)],
    })
}
