//! The real boot ROM and firmware, under the real driver.

use std::time::Duration;

use uenic::manage::{Check, Manager};
use uenic::sim::{Fabric, PacketKind};
use uenic::{Offload, Options, Transport};
use uenic_hwsim::FLASH_BYTES;
use uenic_regs::control::{self, STATUS};
use uenic_regs::{identity, retained};
use uenic_verilator_tests::card::{Build, MEMORY_BYTES};
use uenic_verilator_tests::seed;

use crate::node::Node;
use crate::program::Program;
use crate::rig::{Backend, FAULTY, Rig, Setup};
use crate::traffic::{Traffic, carries_scribble};
use crate::twins::Twins;

/// The rig's card that is not RTL.
const SIMULATED: usize = 2;

#[test]
fn the_boot_rom_leaves_the_card_as_it_does_on_hwsim() {
    let mut twins = Twins::new(&Build::booted());
    twins.run_for(Duration::from_secs(1));
    twins.compare_registers().unwrap();
    assert!(STATUS::READY.is_set(twins.read(control::STATUS_OFFSET)));
    // The start of the boot report, with the image's SHA-256.
    let report: Vec<_> = (0..12).map(|word| twins.read(retained::OFFSET + 4 * word)).collect();
    assert!(!report[4..].contains(&0), "{report:x?}");
}

#[test]
fn selftest_passes() {
    let fabric = Fabric::builder().seed(seed()).cards(1).build().unwrap();
    Build::booted().plug_into(&fabric, 0);
    let mut passed = Vec::new();
    fabric.manage(0).unwrap().selftest(|check| passed.push(check)).unwrap();
    assert_eq!(passed, Check::ALL);
}

#[test]
fn a_job_with_keys_is_refused() {
    let fabric = Fabric::builder().seed(seed()).cards(1).build().unwrap();
    Build::booted().plug_into(&fabric, 0);
    let error = fabric.open(0).unwrap().set_keys(&crate::onlooker::keys("OLD")).unwrap_err();
    assert!(error.to_string().contains("has no encryption"), "{error}");
}

fn talks_to_hwsim_over_a_lossy_wire(transport: Transport) {
    const MESSAGES: u64 = 60;
    let rig = Rig::new(Setup { backend: Backend::Sim, transport });
    let (mut rtl, mut simulated) = (rig.node(0), rig.node(SIMULATED));
    let scribbled = rig.count(carries_scribble);
    rig.set_faults(FAULTY);
    Traffic::new(&rig, &rtl, MESSAGES, 4).exchange(&rig, &mut rtl, &mut simulated);

    // The host posted each message once, so the soft core sent the rest.
    let (card, host) = (rtl.counters(), rtl.device.host_counters());
    assert_eq!((host.descriptors_posted, card.send_wrs), (MESSAGES, MESSAGES));
    assert!(card.retrans_pkts > 0 && simulated.counters().retrans_pkts > 0, "{card:?}");
    assert_eq!(scribbled.get(), 0, "a buffer was read after its send had completed");
}

#[test]
fn talks_to_hwsim_over_a_lossy_wire_by_rud() {
    talks_to_hwsim_over_a_lossy_wire(Transport::Rud);
}

#[test]
fn talks_to_hwsim_over_a_lossy_wire_by_srd() {
    talks_to_hwsim_over_a_lossy_wire(Transport::Srd);
}

#[test]
fn talks_to_hwsim_over_ipv6() {
    let rig = Rig::new(Setup { backend: Backend::SimIpv6, transport: Transport::Rud });
    let (mut rtl, mut simulated) = (rig.node(0), rig.node(SIMULATED));
    assert!(rtl.address().ip.is_ipv6());
    rig.fabric().drop_next(PacketKind::Data);
    rtl.deliver(&mut simulated, 1, 20_001);
    simulated.deliver(&mut rtl, 2, 20_002);
    assert_eq!((rtl.counters().rx_drops, simulated.counters().rx_drops), (0, 0));
}

#[test]
fn the_fallback_runs_over_the_raw_queue() {
    let rig = Rig::new(Setup { backend: Backend::Sim, transport: Transport::Rud });
    let device = rig.fabric().open_with(0, &Options::default().offload(Offload::Off)).unwrap();
    let (mut raw, mut card) = (Node::new(device, rig.fabric().ip(0), &rig.config()), rig.node(1));
    rig.drop_acks(1);
    rig.fabric().drop_next(PacketKind::Data);
    raw.deliver(&mut card, 1, 20_001);
    card.deliver(&mut raw, 2, 20_002);
    assert!(raw.counters().retrans_pkts > 0);
}

/// With a ROM that is quick, as a served card is waited for by the wall clock.
#[test]
fn a_served_card_answers_over_vfio_user() {
    let (fabric, folder) =
        (Fabric::builder().live().build().unwrap(), tempfile::tempdir().unwrap());
    let rom = Program::new().launch(&Program::new().rest()).binary();
    Build::new(rom, vec![0xFF; FLASH_BYTES]).plug_into(&fabric, 0);
    let socket = folder.path().join("rtl.sock");
    let _server = fabric.serve(0, &socket).unwrap();
    let manager = Manager::open(&format!("vfio-user:{}", socket.display())).unwrap();
    assert_eq!(manager.read_register(identity::MEMORY_OFFSET).unwrap(), MEMORY_BYTES);
}
