//! For `cargo xtask bench rtl`: sends a stream from one RTL card to another, and prints what each
//! 4 KiB packet took, as lines of a name, a tab and a number.

use std::error::Error;
use std::time::Duration;

use uenic::sim::Fabric;
use uenic::{EndpointConfig, Options, Transport};
use uenic_verilator_tests::card::{Build, CYCLE_NS, Cause};

const PACKET_BYTES: usize = 4096;
const MESSAGE_BYTES: usize = 64 * PACKET_BYTES;
const MESSAGES: usize = 8;
const PATIENCE: Duration = Duration::from_secs(1);
const SETTLING: Duration = Duration::from_millis(100);

fn main() -> Result<(), Box<dyn Error>> {
    let fabric = Fabric::builder().build()?;
    let mut build = Build::booted();
    build.stall_percent = 0;
    let cards = [0, 1].map(|index| build.plug_into(&fabric, index));
    let options = Options::default().payload_mtu(PACKET_BYTES);
    let (near, far) = (fabric.open_with(0, &options)?, fabric.open_with(1, &options)?);
    let config = EndpointConfig::new(Transport::Rud);
    let (mut sent, mut received) = (near.completion_queue(64)?, far.completion_queue(64)?);
    let (mut sender, mut receiver) =
        (near.endpoint(&sent, &config)?, far.endpoint(&received, &config)?);
    let peer = near.address_handle(receiver.address())?;
    let content: Vec<_> = (0..MESSAGE_BYTES).map(|at| (at % 251) as u8).collect();
    let region_bytes = (MESSAGES + 2) * MESSAGE_BYTES;
    let (mut from, mut to) = (near.region(region_bytes)?, far.region(region_bytes)?);

    let mut stream = |messages: usize| -> Result<(), Box<dyn Error>> {
        for id in 0..messages as u64 {
            let mut message = from.cut(MESSAGE_BYTES)?;
            message.copy_from_slice(&content);
            receiver.receive(to.cut(MESSAGE_BYTES)?, id)?;
            sender.send(&peer, message, id)?;
        }
        for queue in [&mut received, &mut sent] {
            for _ in 0..messages {
                let completion = queue.wait(PATIENCE)?.next().ok_or("a message is stuck")?;
                if completion.result.is_err() || completion.buffer[..] != content {
                    return Err(format!("a message was damaged: {:?}", completion.result).into());
                }
            }
        }
        Ok(())
    };
    // The first resolves the peer and opens a context.
    stream(1)?;
    // Its slow start can draw a probe, after which congestion control watches the peer for a while.
    fabric.run_for(SETTLING);
    stream(1)?;
    let resent_before = near.counters()?.retrans_pkts;
    cards.iter().for_each(|card| card.start_profile());
    let start = fabric.now();
    stream(MESSAGES)?;
    let (took, profiles) = (fabric.now() - start, cards.each_ref().map(|card| card.profile()));

    let print = |name: &str, count: u64| {
        println!("{name}\t{}", count as f64 / (MESSAGES * MESSAGE_BYTES / PACKET_BYTES) as f64);
    };
    for (side, profile) in ["sender", "receiver"].into_iter().zip(profiles) {
        print(side, profile.total());
        for (cause, name) in Cause::ALL {
            print(&format!("{side}: {name}"), profile.cycles(cause));
        }
    }
    print("end to end", took.as_nanos() as u64 / CYCLE_NS);
    print("resends", near.counters()?.retrans_pkts - resent_before);
    Ok(())
}
