//! What `bind` and `unbind` do, also when a step fails or the process dies.

use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::fake::{ADDRESS, Fake, NODE, RULE, assert_says};
use crate::Result;
use crate::host::{BindOptions, Binding, UnbindOptions};
use crate::pci::sysfs::tests::CARD;

const OVERRIDE: &str = "sys/bus/pci/devices/0000:03:00.0/driver_override";

fn bind_for_good(fake: &Fake) -> Result<Binding> {
    fake.host().bind(ADDRESS, &BindOptions::default().persist(true).owner(1000))
}

/// A card that pci-stub has only because it was told to.
fn stubbed() -> Fake {
    let fake = Fake::with_card(Some("pci-stub"));
    fake.state.borrow_mut().usual_driver = None;
    fake.write(OVERRIDE, "pci-stub");
    fake
}

fn bound() -> Fake {
    let fake = stubbed();
    bind_for_good(&fake).unwrap();
    fake.state.borrow_mut().steps.clear();
    fake
}

fn count_steps(fake: Fake, call: fn(&Fake) -> Result<Binding>) -> usize {
    call(&fake).unwrap();
    fake.state.into_inner().steps.len()
}

#[test]
fn bind_loads_vfio_and_overrides_before_it_unbinds() {
    let fake = Fake::with_card(Some("uio_pci_generic"));
    let expected = Binding {
        address: ADDRESS.into(),
        driver: Some("vfio-pci".into()),
        previous_driver: Some("uio_pci_generic".into()),
        persistent: false,
        node: Some(fake.path(NODE)),
        owner: Some(0),
    };
    assert_eq!(fake.bind().unwrap(), expected);
    let steps = [
        "modprobe vfio-pci",
        "driver_override vfio-pci",
        "unbind 0000:03:00.0",
        "bind 0000:03:00.0",
        "modprobe vfio_iommu_type1",
    ];
    assert_eq!(fake.state.borrow().steps, steps);
}

#[test]
fn unbind_restores_whatever_there_was_and_both_may_be_repeated() {
    for fake in [Fake::with_card(None), Fake::with_card(Some("uio_pci_generic")), stubbed()] {
        let before = fake.snapshot();
        for call in [bind_for_good, Fake::unbind] {
            let first = call(&fake).unwrap();
            let (state, steps) = (fake.snapshot(), fake.state.borrow().steps.len());
            assert_eq!(call(&fake).unwrap().previous_driver, first.driver);
            assert_eq!(fake.snapshot(), state);
            assert!(fake.state.borrow().steps[steps..].iter().all(|step| step == "chown 1000"));
        }
        assert_eq!(fake.snapshot(), before);
    }
}

#[test]
fn a_failure_at_any_step_leaves_everything_as_it_was() {
    for (start, call) in
        [(stubbed as fn() -> Fake, bind_for_good as fn(&Fake) -> _), (bound, Fake::unbind)]
    {
        for step in 0..count_steps(start(), call) {
            let fake = start();
            let before = fake.snapshot();
            fake.state.borrow_mut().failing_step = Some(step);
            assert_says(call(&fake), "; the device is as it was");
            assert_eq!(fake.snapshot(), before, "{:?}", fake.state.borrow().steps);
        }
    }
}

#[test]
fn a_process_killed_at_any_step_does_not_lose_the_former_driver() {
    for (start, call) in
        [(stubbed as fn() -> Fake, bind_for_good as fn(&Fake) -> _), (bound, Fake::unbind)]
    {
        for step in 0..count_steps(start(), call) {
            for binds_again in [false, true] {
                let fake = start();
                fake.state.borrow_mut().fatal_step = Some(step);
                assert!(catch_unwind(AssertUnwindSafe(|| call(&fake))).is_err());
                if binds_again {
                    assert_eq!(fake.bind().unwrap().driver.unwrap(), "vfio-pci");
                }
                fake.unbind().unwrap();
                assert_eq!(
                    fake.snapshot(),
                    stubbed().snapshot(),
                    "{:?}",
                    fake.state.borrow().steps
                );
            }
        }
    }
}

#[test]
fn a_rule_that_cannot_be_written_undoes_the_binding() {
    let fake = stubbed();
    fake.write("etc/udev/rules.d", "not a folder");
    assert_says(bind_for_good(&fake), "could not write");
    assert_eq!(fake.snapshot(), stubbed().snapshot());
}

#[test]
fn when_putting_back_fails_too_a_later_unbind_still_can() {
    let fake = stubbed();
    fake.write("sys/bus/pci/drivers/vfio-pci/bind", "");
    fake.state.borrow_mut().broken = vec!["vfio-pci", "pci-stub"];
    assert_says(fake.bind(), "putting it back failed too (could not give the device to pci-stub");
    fake.state.borrow_mut().broken.clear();
    assert_eq!(fake.unbind().unwrap().driver.unwrap(), "pci-stub");
}

#[test]
fn the_rule_names_the_card_and_follows_its_owner() {
    let fake = bound();
    let rule = || fs::read_to_string(fake.path(RULE)).unwrap();
    let card = r#"KERNEL=="0000:03:00.0", ATTR{vendor}=="0x1234", ATTR{device}=="0x7565""#;
    assert!(rule().contains(card) && rule().contains("chown 1000 "), "{}", rule());
    assert!(fake.host().bind(ADDRESS, &BindOptions::default().owner(1001)).unwrap().persistent);
    fake.host().bind(ADDRESS, &BindOptions::default().persist(true)).unwrap();
    assert!(rule().contains("chown 1001 "), "{}", rule());
}

#[test]
fn after_a_reboot_the_rule_remembers_the_former_driver_and_that_is_loaded() {
    let fake = bound();
    for lost in ["run", "sys/bus/pci/drivers/pci-stub"] {
        fs::remove_dir_all(fake.path(lost)).unwrap();
    }
    assert!(!fake.unbind().unwrap().persistent);
    assert_eq!(fake.snapshot(), stubbed().snapshot());
}

#[test]
fn a_record_of_version_1_is_undone_and_a_newer_one_is_refused_by_name() {
    let (fake, sample) = (bound(), crate::samples::read("binding-1.txt"));
    fs::remove_dir_all(fake.path("run")).unwrap();
    fake.write(RULE, &sample.replace(r#""version":1"#, r#""version":2"#));
    assert_says(fake.unbind(), "has version 2, and this uenic reads version 1");
    assert!(fake.state.borrow().steps.is_empty());

    fake.write(RULE, &sample);
    assert_eq!(fake.unbind().unwrap().driver.unwrap(), "pci-stub");
    assert_eq!(fake.snapshot(), stubbed().snapshot());
}

#[test]
fn a_former_driver_that_will_not_have_the_card_needs_force() {
    let fake = bound();
    fake.state.borrow_mut().broken = vec!["pci-stub"];
    assert_says(fake.unbind(), "to pci-stub: Invalid argument (os error 22), and --force");
    assert_eq!(fake.snapshot(), bound().snapshot());
    fake.host().unbind(ADDRESS, &UnbindOptions::default().force(true)).unwrap();
    assert_eq!(fake.snapshot(), Fake::with_card(None).snapshot());
}

#[test]
fn a_card_that_was_bound_by_hand_goes_to_the_kernels_choice_but_not_back_to_vfio() {
    for (usual, expected) in
        [(Some("usual"), Some("usual")), (Some("vfio-pci"), None), (None, None)]
    {
        let fake = Fake::with_card(Some("vfio-pci"));
        fake.write(OVERRIDE, "vfio-pci");
        fake.state.borrow_mut().usual_driver = usual;
        assert_eq!(fake.unbind().unwrap().driver.as_deref(), expected);
        assert!(fake.snapshot().contains("override (null)"));
    }
}

#[test]
fn a_driver_that_was_chosen_since_stays() {
    let fake = bound();
    fs::remove_dir_all(fake.path("sys")).unwrap();
    fake.plug(ADDRESS, CARD, Some("other"), Some(7));
    assert_eq!(fake.unbind().unwrap().driver.unwrap(), "other");
    assert!(fake.snapshot().ends_with("[]") && fake.state.borrow().steps.is_empty());
}

#[test]
fn the_rule_of_a_card_that_was_taken_out_can_be_removed() {
    let fake = bound();
    fs::remove_dir_all(fake.path("sys")).unwrap();
    fake.host().unbind(ADDRESS, &UnbindOptions::default()).unwrap();
    assert!(!fake.path(RULE).exists());
}
