//! What `bind` and `unbind` will not do.

use std::fs;

use super::fake::{ADDRESS, Fake, NODE, assert_says};
use crate::Error;
use crate::host::{BindOptions, UnbindOptions};
use crate::pci::sysfs::tests::{CARD, OTHER};

const FOLDER: &str = "bus/pci/devices/0000:03:00.0";

#[track_caller]
fn assert_refused_even_by_force(fake: &Fake, words: &str) {
    let before = fake.snapshot();
    assert_says(fake.host().bind(ADDRESS, &BindOptions::default().force(true)), words);
    assert_eq!(fake.snapshot(), before);
    assert!(fake.state.borrow().steps.is_empty());
}

#[test]
fn auto_needs_exactly_one_card() {
    let fake = Fake::empty();
    fake.plug("0000:02:00.0", OTHER, Some("e1000e"), Some(2));
    assert_says(fake.bind(), "this host has no uenic card");
    fake.plug(ADDRESS, CARD, None, Some(7));
    fake.plug("0000:04:00.0", CARD, None, Some(8));
    assert_says(fake.bind(), "several cards: 0000:03:00.0, 0000:04:00.0");
    assert_says(fake.unbind(), "several cards");
    assert!(!fake.path("run").exists());
}

#[test]
fn a_name_must_be_the_address_of_a_device() {
    let (fake, forced) = (Fake::with_card(None), BindOptions::default().force(true));
    for name in ["sim", "udp:127.0.0.1", "", "../0000:03:00.0"] {
        assert!(matches!(fake.host().bind(name, &forced), Err(Error::InvalidArgument(_))));
    }
    assert_says(fake.host().bind("04:00.0", &forced), "no such PCI device");
    assert_says(fake.host().unbind("04:00.0", &UnbindOptions::default().force(true)), "no such");
}

#[test]
fn another_vendors_device_needs_force_to_bind_but_not_to_give_back() {
    let fake = Fake::empty();
    fake.plug(ADDRESS, OTHER, Some("e1000e"), Some(7));
    let unbind = || fake.host().unbind(ADDRESS, &UnbindOptions::default());
    assert_says(fake.host().bind(ADDRESS, &BindOptions::default()), "8086:10d3, not 1234:7565");
    assert_says(unbind(), "--force");
    fake.host().bind(ADDRESS, &BindOptions::default().force(true)).unwrap();
    assert_eq!(unbind().unwrap().driver.unwrap(), "e1000e");
}

#[test]
fn routes_are_found_on_the_device_and_on_whatever_is_stacked_above_it() {
    for (carrier, said) in
        [(1, "eth0 has"), (2, "bond0, above eth0, has"), (4, "br0, above eth0, has")]
    {
        let fake = Fake::with_card(Some("netdriver"));
        fake.add_interface(FOLDER, "eth0", None);
        for (name, lower) in [("bond0", "eth0"), ("bond0.7", "bond0"), ("br0", "bond0.7")] {
            fake.add_interface("devices/virtual", name, Some(lower));
        }
        fake.state.borrow_mut().routes.insert(carrier, "the route to ::/0".into());
        assert_refused_even_by_force(
            &fake,
            &format!("the host's routes: {said} the route to ::/0"),
        );
    }
}

#[test]
fn routes_are_found_behind_a_bus_and_on_virtual_functions() {
    for parent in [&format!("{FOLDER}/virtio0"), "bus/pci/devices/0000:03:10.0"] {
        let fake = Fake::with_card(Some("netdriver"));
        fake.link(&format!("sys/{FOLDER}/virtfn0"), "sys/bus/pci/devices/0000:03:10.0");
        let index = fake.add_interface(parent, "eth0", None);
        fake.state.borrow_mut().routes.insert(index, "the route to 0.0.0.0/0".into());
        assert_refused_even_by_force(&fake, "eth0 has the route");
    }
}

#[test]
fn routes_of_other_devices_are_no_obstacle() {
    let fake = Fake::with_card(Some("netdriver"));
    fake.add_interface(FOLDER, "eth0", None);
    fake.add_interface("devices/virtual", "eth0.7", Some("eth0"));
    let other = fake.add_interface("bus/pci/devices/0000:03:00.1", "eth1", None);
    fake.state.borrow_mut().routes.insert(other, "the route to 0.0.0.0/0".into());
    assert_eq!(fake.bind().unwrap().driver.unwrap(), "vfio-pci");
}

#[test]
fn an_interface_whose_routes_cannot_be_seen_is_refused() {
    for net in ["net", "virtio0/net"] {
        let moved_away = Fake::with_card(Some("netdriver"));
        fs::create_dir_all(moved_away.path(&format!("sys/{FOLDER}/{net}"))).unwrap();
        assert_refused_even_by_force(&moved_away, "another network namespace");
    }
    let seen_from_outside = Fake::with_card(Some("netdriver"));
    seen_from_outside.add_interface(FOLDER, "eth0", None);
    seen_from_outside.state.borrow_mut().interfaces.insert(0, "lo".into());
    assert_refused_even_by_force(&seen_from_outside, "another network namespace");
}

#[test]
fn a_disk_controller_is_refused() {
    let fake = Fake::empty();
    fake.plug(ADDRESS, OTHER, Some("nvme"), Some(7));
    fake.write(&format!("sys/{FOLDER}/nvme/nvme0/nvme0n1/size"), "1\n");
    fake.link("sys/class/block/nvme0n1", &format!("sys/{FOLDER}/nvme/nvme0/nvme0n1"));
    assert_refused_even_by_force(&fake, "holds the disk nvme0n1");
}

#[test]
fn a_device_that_is_open_through_uio_is_not_bound() {
    let fake = Fake::with_card(Some("uio_pci_generic"));
    fake.write(&format!("sys/{FOLDER}/uio/uio0/name"), "");
    fake.add_process(41, "bystander", "dev/uio1");
    fake.add_process(42, "test\x1bpmd", "dev/uio0");
    assert_refused_even_by_force(&fake, r"in use: process 42 (test\u{1b}pmd) has");
}

#[test]
fn a_card_that_is_open_stays_bound() {
    let fake = Fake::with_card(None);
    fake.host().bind(ADDRESS, &BindOptions::default().persist(true)).unwrap();
    let before = fake.snapshot();
    fake.state.borrow_mut().is_group_open = true;
    fake.add_process(42, "trainer", NODE);
    let unbind = || fake.host().unbind(ADDRESS, &UnbindOptions::default().force(true));
    assert_says(unbind(), "in use: process 42 (trainer) has");
    fake.bind().unwrap();
    assert_eq!(fake.snapshot(), before);

    fake.state.borrow_mut().is_group_open = false;
    fs::remove_file(fake.path(NODE)).unwrap();
    assert_says(unbind(), "may be in use");
}

#[test]
fn what_the_host_lacks_is_named() {
    let no_iommu = Fake::empty();
    no_iommu.plug(ADDRESS, CARD, None, None);
    assert_refused_even_by_force(&no_iommu, "the IOMMU is off");

    let fake = Fake::with_card(None);
    fs::remove_dir_all(fake.path("etc")).unwrap();
    assert_says(fake.host().bind(ADDRESS, &BindOptions::default().persist(true)), "has no udev");
    fake.state.borrow_mut().broken = vec!["vfio-pci"];
    assert_says(fake.bind(), "could not load the module vfio-pci");
}

#[test]
fn a_damaged_record_is_not_acted_on() {
    for json in [
        "{",
        r#"{"driver":"x"}"#,
        r#"{"version":1,"driver":"../../x"}"#,
        r#"{"version":1,"driver":"x","module":"-r"}"#,
        r#"{"version":1,"drver":"x"}"#,
    ] {
        let fake = Fake::with_card(Some("vfio-pci"));
        fake.write("run/uenic-bind/0000:03:00.0", &format!("# Former binding: {json}\n"));
        assert_says(fake.unbind(), "is damaged");
        assert!(fake.state.borrow().steps.is_empty());
    }
}
