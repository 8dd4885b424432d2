//! `uenic decode` on a pcap or pcapng file.
//!
//! The first byte chooses the options. If its lowest bit is set, the rest is one frame, which is
//! given a right CRC and a file around it.

use std::collections::BTreeMap;
use std::sync::mpsc;
use std::time::Duration;

use uenic::sim::{Fabric, Faults};

use crate::frames;
use crate::host::{self, ENDPOINTS, Host, VERBS};
use crate::input::Input;

/// Returns whether it held a packet with a good CRC and whole headers.
pub fn run(bytes: &[u8]) -> bool {
    let mut input = Input(bytes);
    let [is_frame, no_crc, knows_trimming, ..] = input.flags();
    let mut file = input.0.to_vec();
    if is_frame {
        frames::mend(&mut file, false);
        file = pcap(&[&file]);
    }
    let lines = uenic_tools::fuzzing::decode(&file, no_crc, knows_trimming);
    assert!(lines.len() <= file.len(), "more lines than bytes");
    for (text, _) in &lines {
        assert!(!text.contains(char::is_control), "a terminal would obey {text:?}");
    }
    lines.iter().any(|&(_, is_good)| is_good)
}

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn pcap(frames: &[&[u8]]) -> Vec<u8> {
    let mut file = words(&[0xA1B2_3C4D, 4 << 16 | 2, 0, 0, 1 << 16, 1]);
    for frame in frames {
        file.extend(words(&[1, 2, frame.len() as u32, frame.len() as u32]));
        file.extend(*frame);
    }
    file
}

/// With the frame in each of the three kinds of block.
fn pcapng(frame: &[u8]) -> Vec<u8> {
    let block = |kind, head: &[u32], body: &[u8]| {
        let padding = vec![0; body.len().next_multiple_of(4) - body.len()];
        let len = (12 + 4 * head.len() + body.len() + padding.len()) as u32;
        [&words(&[kind, len])[..], &words(head), body, &padding, &words(&[len])].concat()
    };
    let len = frame.len() as u32;
    [
        block(0x0A0D_0D0A, &[0x1A2B_3C4D, 1, !0, !0], &[]),
        block(1, &[1, 0, 1 << 16 | 9, 9, 8 << 16 | 14, 5, 0, 0], &[]),
        block(6, &[0, 1, 2, len, len], frame),
        block(2, &[0, 1, 2, len, len], frame),
        block(3, &[len], frame),
    ]
    .concat()
}

/// One frame of each kind that two cards exchange on a lossy fabric.
fn sample_frames(is_ipv6: bool) -> uenic::Result<Vec<Vec<u8>>> {
    let builder = Fabric::builder().faults(Faults::new().loss(0.1));
    let fabric = if is_ipv6 { builder.ipv6() } else { builder }.build()?;
    let (sender, frames) = mpsc::channel();
    fabric.drop_if(move |packet| sender.send(packet.frame().to_vec()).is_err());
    for nth in 0..ENDPOINTS as u8 {
        let open = |card| Host::new(fabric.open_with(card, &host::options())?);
        let [mut near, mut far] = Host::pair(open(0)?, open(1)?)?;
        for (verb, len) in (0..VERBS as u8).flat_map(|verb| [(verb, 0), (verb, 4)]) {
            let host = if matches!(verb, 0 | 2) { &mut far } else { &mut near };
            host.post(&mut Input(&[nth, verb, len]));
            fabric.run_for(Duration::from_micros(100));
            near.collect()?;
            far.collect()?;
        }
    }
    // The first two bytes of PDS give the kind of packet, and the 13th that of a request's SES.
    let kind = |frame: &[u8]| {
        let pds = frame.get(frames::payload_offset(frame)..).unwrap_or_default();
        [0, 1, 12].map(|at| pds.get(at).copied())
    };
    let uet = frames.try_iter().filter(|frame| run(&[&[0], &pcap(&[frame])[..]].concat()));
    let kinds: BTreeMap<_, _> = uet.map(|frame| (kind(&frame), frame)).collect();
    Ok(kinds.into_values().collect())
}

/// What simulated cards send, alone and in files.
pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for is_ipv6 in [false, true] {
        let frames = sample_frames(is_ipv6).expect("a simulated fabric works");
        let shortest = frames.iter().min_by_key(|frame| frame.len()).expect("cards send frames");
        // As a host's capture shows a batch for segmentation offload.
        let mut batch = [shortest, &shortest[frames::payload_offset(shortest)..]].concat();
        frames::mend(&mut batch, false);
        let end = batch.len() - 4;
        batch[end..].copy_from_slice(&shortest[shortest.len() - 4..]);
        let files = [pcap(&[shortest, &frames[0]]), pcap(&[&batch]), pcapng(shortest)];
        seeds.extend(files.map(|file| [vec![0], file].concat()));
        seeds.extend(frames.into_iter().map(|frame| [vec![1], frame].concat()));
    }
    seeds
}
