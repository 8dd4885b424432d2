//! What `diagnose` finds on a made-up host, whose card is a simulated one.

use std::fs;

use uenic_boot::layout::{FLASH_BYTES, PROTECTED_BYTES, slot_offset};

use super::fake::{ADDRESS, Fake};
use crate::host::Verdict::{self, Failed, Passed, Skipped, Warning};
use crate::host::{BindOptions, Check};
use crate::manage::Manager;
use crate::pci::sysfs::tests::{CARD, OTHER};
use crate::sim::Fabric;
use crate::update::{Activation, BootReason, Slot, Version};

const UPDATE: &str = "uenic -d 0000:03:00.0 fw flash IMAGE && uenic -d 0000:03:00.0 fw activate";

/// A host that is set up, and the fabric of its card.
fn ready() -> (Fake, Fabric, Manager) {
    let (fake, fabric) = (Fake::with_card(None), Fabric::builder().build().unwrap());
    fake.bind().unwrap();
    fake.write("proc/interrupts", " 9:  0  IR-IO-APIC  9-fasteoi  acpi\n");
    let manager = fabric.manage(0).unwrap();
    fake.state.borrow_mut().manager = Some(manager.clone());
    (fake, fabric, manager)
}

fn diagnose(fake: &Fake) -> Vec<Check> {
    fake.host().diagnose("auto").unwrap()
}

fn names_with(checks: &[Check], verdict: Verdict) -> Vec<&str> {
    checks.iter().filter(|check| check.verdict == verdict).map(|check| check.name).collect()
}

#[track_caller]
fn assert_finds(fake: &Fake, name: &str, verdict: Verdict, finding: &str, fix: &str) {
    let checks = diagnose(fake);
    let check = checks.iter().find(|check| check.name == name).unwrap();
    let has_fix = check.fix.as_deref().unwrap_or_default().contains(fix);
    assert!(check.verdict == verdict && check.finding.contains(finding) && has_fix, "{check:?}");
}

#[test]
fn a_host_that_is_set_up_hears_only_that_its_card_is_unlocked() {
    let (fake, _fabric, _) = ready();
    let checks = diagnose(&fake);
    let expected = "iommu interrupts modules binding group permissions memlock device firmware \
                    health flash link address";
    assert_eq!(names_with(&checks, Passed).join(" "), expected);
    assert_finds(&fake, "secure_boot", Warning, "unlocked", "fw lock KEY.pub");
}

#[test]
fn a_failure_does_not_end_the_checks() {
    let fake = Fake::with_card(Some("uio_pci_generic"));
    fake.plug("0000:03:00.1", OTHER, Some("e1000e"), Some(7));
    fake.plug("0000:00:1c.0", OTHER, Some("pcieport"), Some(7));
    fake.write("proc/interrupts", " 9:  0  IO-APIC  9-fasteoi  acpi\n");
    fake.state.borrow_mut().user = 1000;
    fake.state.borrow_mut().memlock_limit_bytes = Some(64 << 10);

    let checks = diagnose(&fake);
    let fixes: Vec<_> = checks.iter().filter_map(|check| check.fix.as_deref()).collect();
    let expected = [
        "sudo systemctl reboot --firmware-setup",
        "sudo modprobe -a vfio-pci vfio_iommu_type1",
        "sudo uenic -d 0000:03:00.0 bind",
        "sudo uenic -d 0000:03:00.1 bind --force",
        "sudo prlimit --memlock=unlimited --pid $$",
    ];
    assert_eq!(fixes, expected);
    assert_eq!(
        names_with(&checks, Failed),
        ["interrupts", "modules", "binding", "group", "memlock"]
    );
    assert_eq!(names_with(&checks, Skipped), ["permissions", "huge_pages", "device"]);
}

#[test]
fn the_fix_for_the_iommu_depends_on_why_it_is_off() {
    let fake = Fake::empty();
    fake.plug(ADDRESS, CARD, None, None);
    assert_finds(&fake, "iommu", Failed, "turn on VT-d", "--firmware-setup");
    fake.write("sys/firmware/acpi/tables/DMAR", "");
    assert_finds(&fake, "iommu", Failed, "boot with intel_iommu=on", "grub && update-grub");
    fake.write("proc/cmdline", "quiet intel_iommu=on\n");
    assert_finds(&fake, "iommu", Failed, "the kernel's log", "dmesg");
    fake.write("proc/cmdline", "quiet iommu=off\n");
    fake.write("usr/sbin/grubby", "");
    assert_finds(&fake, "iommu", Failed, "boot without iommu=off", "--remove-args=iommu=off");

    let (fake, _fabric, _) = ready();
    fake.write("dev/vfio/noiommu-7", "");
    assert_finds(&fake, "iommu", Failed, "no-IOMMU mode", "--firmware-setup");
}

#[test]
fn interrupts_that_are_not_remapped_fail_unless_vfio_allows_that() {
    let (fake, _fabric, _) = ready();
    fake.write("proc/interrupts", " 24:  0  PCI-MSIX-0000:00:02.0  0-edge  virtio0\n");
    fake.write("proc/cmdline", "intremap=off\n");
    assert_finds(&fake, "interrupts", Failed, "boot without intremap=off", r"s/\<intremap=off\>//");
    fake.write("sys/module/vfio_iommu_type1/parameters/allow_unsafe_interrupts", "Y\n");
    assert_finds(&fake, "interrupts", Warning, "told to allow it", "update-grub");
    fake.write("proc/interrupts", " 11:  0  SiFive PLIC  5 Edge  ttyS0\n");
    assert_finds(&fake, "interrupts", Skipped, "does not show", "");
}

#[test]
fn a_host_without_huge_pages_is_told_what_that_costs() {
    let (fake, _fabric, _) = ready();
    assert_finds(&fake, "huge_pages", Skipped, "use small pages", "");
    let setting = "sys/kernel/mm/transparent_hugepage/enabled";
    fake.write(setting, "always madvise [never]\n");
    assert_finds(&fake, "huge_pages", Warning, "set to never", "echo madvise > /sys/kernel");
    fake.write(setting, "always [madvise] never\n");
    assert_finds(&fake, "huge_pages", Passed, "set to madvise", "");
}

#[test]
fn a_user_is_told_of_the_node_and_of_the_memlock_limit() {
    let (fake, _fabric, _) = ready();
    fake.state.borrow_mut().user = 1000;
    fake.state.borrow_mut().memlock_limit_bytes = Some(8 << 20);
    assert_finds(
        &fake,
        "permissions",
        Failed,
        "dev/vfio/7",
        "sudo uenic -d 0000:03:00.0 bind --user 1000",
    );
    assert_finds(&fake, "memlock", Warning, "8192 KiB", "prlimit");
    fake.host().bind(ADDRESS, &BindOptions::default().owner(1000)).unwrap();
    assert_finds(&fake, "permissions", Passed, "user 1000 may open", "");
    fs::remove_dir_all(fake.path("dev")).unwrap();
    assert_finds(&fake, "permissions", Failed, "is missing", "mount -t devtmpfs");
}

#[test]
fn every_card_is_checked_and_a_wrong_address_is_named() {
    let (fake, _fabric, _) = ready();
    fake.plug("0000:04:00.0", CARD, Some("vfio-pci"), Some(8));
    assert_finds(&fake, "card", Warning, "several cards", "export UENIC_DEVICE=0000:03:00.0");
    let opened = diagnose(&fake).into_iter().filter(|check| check.name == "device");
    assert_eq!(opened.map(|check| check.device).collect::<Vec<_>>(), [ADDRESS, "0000:04:00.0"]);
    assert_eq!(names_with(&fake.host().diagnose("05:00.0").unwrap(), Failed), ["card"]);
}

#[test]
fn a_host_with_no_card_has_its_fallback_checked_and_is_only_warned_of_the_rest() {
    let fake = Fake::empty();
    fake.state.borrow_mut().manager = Some(Manager::open("udp:127.0.0.1:0").unwrap());
    fake.write("proc/sys/net/core/rmem_max", "212992\n");
    fake.write("proc/sys/net/core/wmem_max", "16777216\n");
    let checks = diagnose(&fake);
    assert_eq!(names_with(&checks, Passed), ["memlock", "device", "link", "address"]);
    assert_eq!(names_with(&checks, Warning), ["iommu", "modules", "socket_buffers"]);
    assert_eq!(checks.last().unwrap().fix.as_deref(), Some("sysctl -w net.core.rmem_max=4194304"));
}

#[test]
fn a_card_with_garbage_for_flash_is_told_to_be_flashed() {
    let (fake, fabric, _) = ready();
    fabric.overwrite_flash(0, PROTECTED_BYTES, &vec![0x5A; FLASH_BYTES - PROTECTED_BYTES]);
    assert_finds(&fake, "flash", Warning, "no image is confirmed", UPDATE);
    power_cycle(&fabric);
    assert_finds(&fake, "firmware", Failed, "the recovery image runs", UPDATE);
    fabric.overwrite_flash(0, slot_offset(Slot::Recovery), &[0xFF; 4096]);
    power_cycle(&fabric);
    assert_finds(&fake, "firmware", Failed, "no image that it may run", UPDATE);
    assert_finds(&fake, "link", Passed, "up", "");
}

#[test]
fn a_trial_and_its_end_are_warned_of() {
    let (fake, fabric, manager) = ready();
    let image = uenic_boot::make::native_image(Version::new(2, 0, 0));
    manager.flash(&image, |_| std::ops::ControlFlow::Continue(())).unwrap();
    let left = manager.activate(&Activation::default()).unwrap().trial_left.unwrap();
    assert_finds(&fake, "firmware", Warning, "2.0.0 from slot B is on trial", "fw confirm");
    fabric.run_for(left * 2);
    assert_finds(&fake, "health", Warning, BootReason::TrialExpired.description(), "health");
    assert_finds(&fake, "firmware", Passed, "from slot A runs", "");
}

#[test]
fn a_port_with_no_address_is_warned_of() {
    let (fake, _fabric, manager) = ready();
    let port = crate::Port { ip: [0; 4].into(), ..manager.port().unwrap() };
    manager.set_port(&port).unwrap();
    assert_finds(&fake, "address", Warning, "has none", "port set --ip");
}

#[test]
fn a_card_that_reads_all_ones_fails() {
    let (fake, fabric, _) = ready();
    fabric.kill(0);
    assert_finds(&fake, "device", Failed, "all ones", "dmesg");
}

fn power_cycle(fabric: &Fabric) {
    fabric.kill(0);
    fabric.revive(0);
}
