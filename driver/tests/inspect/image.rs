//! The same, with the firmware on the card's own core.

use std::path::Path;
use std::time::Duration;

use uenic::Offload;
use uenic::inspect::{Lifetime, Parameter, Reason, Step};
use uenic::sim::{Fabric, FabricBuilder, PacketKind};

use crate::network::ipv6_peers_are_shown_whole;
use crate::pair::{PACKET_BYTES, Pair, Wire};
use crate::taps::{all, going};

fn running(image: &str) -> FabricBuilder {
    let folder = std::env::var_os("UENIC_FIRMWARE_DIR").expect("UENIC_FIRMWARE_DIR is not set");
    Fabric::builder().firmware(std::fs::read(Path::new(&folder).join(image)).unwrap())
}

#[test]
#[ignore = "needs the RISC-V image; run by cargo xtask test firmware"]
fn the_image_is_tuned_traced_and_captured() {
    let fabric = running("uenic.img").build().unwrap();
    let (wire, mut pair) = (Wire::watch(&fabric), Pair::on_cards(&fabric, Offload::On));
    let manager = pair.sender.manager.clone();
    manager.set_parameter(Parameter::DataDscp, 26, Lifetime::Temporary).unwrap();
    let (mut trace, mut capture) = (manager.trace().unwrap(), manager.capture(None).unwrap());
    fabric.drop_nth(PacketKind::Data, 20);
    pair.transfer(100 * PACKET_BYTES);
    fabric.run_for(Duration::from_millis(1));

    let sent: Vec<_> = wire.take().into_iter().filter(|seen| seen.from == 0).collect();
    assert!(
        going(&all(&mut capture), true).into_iter().eq(sent.iter().map(|seen| &seen.frame[..]))
    );
    let lost = sent.iter().filter(|seen| seen.kind == PacketKind::Data).nth(19).unwrap();
    assert_eq!(lost.frame[15] >> 2, 26);
    let events = all(&mut trace);
    let resend = events.iter().find(|event| matches!(event.step, Step::Resent { .. })).unwrap();
    assert_eq!(Some(resend.psn), lost.psn);
    assert!(matches!(resend.step, Step::Resent { reason: Reason::Overtaken, .. }), "{resend:?}");
    assert_eq!(manager.contexts().unwrap().initiators[0].id, resend.context);
}

#[test]
#[ignore = "needs the RISC-V image; run by cargo xtask test firmware"]
fn the_image_shows_ipv6_peers_whole() {
    ipv6_peers_are_shown_whole(&running("uenic.img").ipv6().build().unwrap(), Offload::On);
}

#[test]
#[ignore = "needs the RISC-V image; run by cargo xtask test firmware"]
fn a_crashed_image_leaves_the_counters_and_the_port_readable() {
    let fabric = running("test/panic.img").build().unwrap();
    let manager = fabric.manage(0).unwrap();
    assert!(manager.stats().unwrap().stale_because.is_some());
    assert_eq!(manager.port().unwrap().ip, fabric.ip(0));
    assert_eq!(manager.contexts().unwrap().initiators, []);
}
