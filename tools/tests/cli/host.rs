//! `list`, `bind`, `unbind` and `doctor`. No test here names a device of this machine to `bind` or
//! `unbind`: the driver's own tests make a host up for those, and the guest test has a real one.

use std::net::UdpSocket;

use serde_json::{Value, json};

use crate::harness::{Folder, loopback, noise};

#[test]
fn only_a_card_on_the_bus_can_be_bound() {
    let folder = Folder::new();
    for command in ["bind -d sim", "bind --persist -d udp:127.0.0.1", "unbind -d vfio-user:x"] {
        folder.run(command).exits(2, "is not a PCI address");
    }
}

#[test]
fn an_owner_is_a_login_name_or_an_id() {
    let folder = Folder::new();
    for user in ["root", "1000"] {
        folder.run(&format!("bind -d sim --user={user}")).exits(2, "is not a PCI address");
    }
    for user in ["no-such-user", "-u", "", "4294967295"] {
        folder.run(&format!("bind -d sim --user={user}")).exits(2, "there is no such user");
    }
}

#[test]
fn list_agrees_with_the_library_and_adds_a_simulated_card_that_is_named() {
    let folder = Folder::new();
    let report = folder.run("list --json -d auto").json();
    assert_eq!(report["cards"].as_array().unwrap().len(), uenic::cards().unwrap().len());
    assert!(report["simulated"].is_null());
    assert_eq!(folder.run("list --json").json()["simulated"]["firmware"], "running");
}

#[test]
fn doctor_passes_every_kind_of_device_also_under_an_application() {
    let folder = Folder::new();
    let _fabric = folder.serve("sim serve . --cards 1");
    for device in ["sim:card", "vfio-user:card0.sock", &format!("udp:{}", loopback())] {
        let doctor = || folder.run(&format!("doctor --json -d {device}")).json();
        assert_eq!(check(&doctor(), "device")["finding"], "it opens");
        let _owner = folder.serve(&format!("ping --listen -d {device}"));
        let report = doctor();
        assert!(check(&report, "device")["finding"].to_string().contains("has it open"));
        assert_eq!(
            [&report["ok"], &check(&report, "link")["verdict"]],
            [&json!(true), &json!("ok")]
        );
    }
}

#[test]
fn a_card_with_blank_or_garbage_flash_is_listed_and_diagnosed() {
    for flash in [vec![0xFF; 1 << 20], noise(1 << 20)] {
        let folder = Folder::new();
        folder.run("doctor -d sim:it's").succeeds();
        folder.write("it's/flash.bin", flash);
        std::fs::remove_file(folder.path("it's/power.bin")).unwrap();

        assert_eq!(
            folder.run("list --json -d sim:it's").json()["simulated"]["firmware"],
            "missing"
        );
        let doctor = folder.run("doctor -d sim:it's");
        doctor.fails("1 check failed");
        let text = String::from_utf8(doctor.stdout).unwrap();
        assert!(text.contains("failed   firmware     the boot ROM found no image"), "{text}");
        assert!(text.contains(r"fix: uenic -d 'sim:it'\''s' fw flash IMAGE && "), "{text}");
    }
}

#[test]
fn doctor_tells_how_to_come_by_a_device_that_is_missing() {
    let folder = Folder::new();
    let taken = UdpSocket::bind((loopback(), 4793)).unwrap();
    for (device, fix) in [
        ("vfio-user:cards/card0.sock", "uenic sim serve cards"),
        ("ffff:ff:1f.7", "uenic list"),
        (&format!("udp:{}", taken.local_addr().unwrap().ip()), "ss -uanp sport = 4793"),
    ] {
        let doctor = folder.run(&format!("doctor --json -d {device}"));
        doctor.fails("1 check failed");
        let report: Value = serde_json::from_slice(&doctor.stdout).unwrap();
        assert_eq!(report["ok"], false);
        assert!(report["checks"][0]["fix"].as_str().unwrap().ends_with(fix), "{report}");
    }
    folder.run("doctor -d nonsense").exits(2, "is not a device");
}

#[test]
#[ignore = "needs the RISC-V image; run by cargo xtask test firmware"]
fn doctor_says_why_a_confirmed_image_has_stopped() {
    let image = std::env::var("UENIC_FIRMWARE_DIR").unwrap() + "/test/panic.img";
    let folder = Folder::new();
    folder.write("panic.img", std::fs::read(image).unwrap());
    let _fabric = folder.serve("sim serve . --cards 1 --firmware panic.img");
    let doctor = folder.run("doctor --json -d vfio-user:card0.sock");
    doctor.fails("1 check failed");
    let report = serde_json::from_slice(&doctor.stdout).unwrap();
    assert!(check(&report, "firmware")["finding"].to_string().contains("has stopped: it halted"));
    assert_eq!(check(&report, "health")["verdict"], "warning");
}

fn check<'a>(report: &'a Value, name: &str) -> &'a Value {
    report["checks"].as_array().unwrap().iter().find(|check| check["check"] == name).unwrap()
}
