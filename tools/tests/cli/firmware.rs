//! `image` and `fw`, each command a process of its own.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use rustix::process::Signal;
use serde_json::Value;
use uenic::update::{Slot, Version};
use uenic_boot::layout::slot_offset;
use uenic_boot::make;
use zerocopy::IntoBytes;

use crate::harness::{Finished, Folder, Running, eventually, noise};

/// With `program`, which the simulator runs natively, and its image `2.img`.
fn workshop(filler_bytes: usize) -> Folder {
    let folder = Folder::new();
    let header = make::native_program(Version::new(2, 0, 0));
    folder.write("program", [header.as_bytes(), &noise(filler_bytes)].concat());
    folder.run("image build program 2.img").succeeds();
    folder
}

fn fw(folder: &Folder, args: &str) -> Finished {
    folder.run(&format!("-d sim:card fw {args}"))
}

fn running(folder: &Folder) -> Value {
    fw(folder, "query --json").json()["running"].clone()
}

fn inspect(folder: &Folder, image: &str) -> Value {
    folder.run(&format!("image inspect {image} --json")).json()
}

fn update(folder: &Folder, image: &str) {
    for step in [&format!("flash -y {image}"), "activate --deadline 1h", "confirm"] {
        fw(folder, step).succeeds();
    }
}

#[test]
fn a_card_is_updated_and_rolled_back() {
    let folder = workshop(1000);
    let factory = running(&folder);
    assert!(fw(&folder, "query").text().contains("the card is unlocked"));
    fw(&folder, "verify 2.img").fails("no slot holds 2.img");
    fw(&folder, "flash -y 2.img").exits(0, "unlocked");
    assert!(fw(&folder, "verify 2.img").text().contains("slot B holds 2.img"));
    assert_eq!(running(&folder), factory);

    assert_eq!(fw(&folder, "activate --json --deadline 60m").json()["running"]["on_trial"], true);
    fw(&folder, "confirm").succeeds();
    let new = running(&folder);
    assert_eq!((&new["slot"], &new["version"]), (&"B".into(), &"2.0.0".into()));
    assert_eq!(new["sha256"], inspect(&folder, "2.img")["sha256"]);
    assert_eq!(fw(&folder, "rollback --json").json()["running"], factory);
}

#[test]
fn an_unconfirmed_image_is_gone_after_its_deadline() {
    let folder = workshop(0);
    fw(&folder, "flash -y 2.img").succeeds();
    fw(&folder, "activate --deadline 1ms").exits(2, "10 ms to 24 h");
    // On a slow machine the activation itself sees the rollback.
    let _ = fw(&folder, "activate --deadline 300ms");
    eventually("the rollback", || (running(&folder)["slot"] == "A").then_some(()));
    fw(&folder, "confirm").fails("its deadline passed");
}

#[test]
fn a_flash_asks_first_and_refuses_what_is_no_good() {
    let folder = workshop(1000);
    let answer = |text: &str| {
        let mut flash = folder.start("-d sim:card fw flash 2.img");
        flash.stdin().write_all(text.as_bytes()).unwrap();
        flash.finish()
    };
    running(&folder);
    let untouched = folder.read("card/flash.bin");
    Running::start(folder.command("-d sim:card fw flash 2.img").stdin(Stdio::null()))
        .finish()
        .fails("-y");
    answer("n\n").fails("Write version 2.0.0 to slot B");

    folder.write("cut.img", &folder.read("2.img")[..500]);
    folder.run("image build cut.img out").fails("truncated");
    folder.run("image build program other.img --board 7").succeeds();
    for (image, reason) in [
        ("cut.img", "truncated"),
        ("other.img", "for board 7"),
        ("program", "not a firmware image"),
        ("/dev/zero", "too large"),
        ("missing", "could not read missing"),
    ] {
        fw(&folder, &format!("flash -y {image}")).fails(reason);
    }
    folder.run("-d udp:127.0.0.1:0 fw flash -y 2.img").fails("no card");
    assert!(folder.read("card/flash.bin") == untouched);
    answer("y\n").succeeds();
}

#[test]
fn a_flash_that_is_killed_leaves_the_old_image_and_can_be_repeated() {
    let folder = workshop(200_000);
    let (factory, image) = (running(&folder), folder.read("2.img"));
    let fresh = folder.read("card/flash.bin");
    for offset in [256, 30_000, 90_000] {
        folder.write("card/flash.bin", &fresh);
        let flash = folder.start("-d sim:card fw flash -y 2.img");
        let has_come = || {
            folder.read("card/flash.bin")[slot_offset(Slot::B) + offset..][..8]
                == image[offset..][..8]
        };
        eventually("the page", || has_come().then_some(()));
        let _ = flash.stop(Signal::KILL);
        assert_eq!(running(&folder), factory);
        fw(&folder, "verify").succeeds();
    }
    update(&folder, "2.img");
    assert_eq!(running(&folder)["version"], "2.0.0");
}

#[test]
fn two_flashes_at_once_leave_one_whole_image() {
    let folder = workshop(60_000);
    folder.run("image build program 3.img --version 3").succeeds();
    running(&folder);
    let images = ["2.img", "3.img"];
    let flashes = images.map(|image| folder.start(&format!("-d sim:card fw flash -y {image}")));
    let outcomes = flashes.map(Running::finish);
    let held = images.map(|image| fw(&folder, &format!("verify {image}")).code == Some(0));
    assert!(held[0] != held[1], "{} {}", outcomes[0].stderr, outcomes[1].stderr);
    outcomes[usize::from(held[1])].succeeds();
}

#[test]
fn damage_fails_a_verification() {
    let folder = workshop(1000);
    fw(&folder, "flash -y 2.img").succeeds();
    let mut flash = folder.read("card/flash.bin");
    flash[slot_offset(Slot::B) + 500] ^= 1;
    folder.write("card/flash.bin", flash);
    fw(&folder, "verify").fails("slot B cannot boot: it is corrupt");
}

#[test]
fn a_card_is_locked_and_its_key_replaced() {
    let folder = workshop(0);
    let digests = ["first", "next"].map(|name| {
        folder.run(&format!("image keygen {name} --json")).json()["key_digest"].clone()
    });
    fw(&folder, "lock -y first.pub").fails("would reject the running image");
    folder.run("image sign 2.img first.img --key first").succeeds();
    update(&folder, "first.img");
    Running::start(folder.command("-d sim:card fw lock first.pub").stdin(Stdio::null()))
        .finish()
        .fails("cannot be undone");
    assert_eq!(fw(&folder, "query --json").json()["locked"], false);
    assert_eq!(fw(&folder, "lock -y first.pub --json").json()["key_digest"], digests[0]);
    fw(&folder, "flash -y 2.img").fails("unsigned");

    folder.run("image sign 2.img bridge.img --key first --next-key next.pub").succeeds();
    update(&folder, "bridge.img");
    folder.run("image build 2.img 3.img --version 3 --security-counter 4").succeeds();
    folder.run("image sign 3.img 3.img --key next").succeeds();
    update(&folder, "3.img");
    let card = &fw(&folder, "query --json").json()["secure_boot"];
    assert_eq!((&card["spare_key_digest"], &card["security_counter"]), (&digests[1], &4.into()));
    fw(&folder, "flash -y first.img").fails("retired");
}

#[test]
fn keys_are_private_and_never_overwritten() {
    let folder = workshop(0);
    folder.run("image keygen key.pem").succeeds();
    assert_eq!(fs::metadata(folder.path("key.pem")).unwrap().permissions().mode() & 0o777, 0o600);
    let key = folder.read("key.pem");
    folder.run("image keygen key.pem").fails("never overwritten");
    folder.run("image sign 2.img key.pem --key key.pem").fails("would overwrite");
    folder.run("image sign 2.img out --key key.pem.pub").fails("is a public key");
    folder.run("image sign program out --key key.pem").fails("not a firmware image");
    folder.run("image build key.pem out").fails("no uenic program");
    folder.run("image inspect 2.img --key key.pem.pub").fails("is not signed with");
    folder.write("taken.pub", "");
    folder.run("image keygen taken").fails("never overwritten");
    assert_eq!(folder.read("key.pem"), key);
    assert_eq!(folder.names(), ["2.img", "key.pem", "key.pem.pub", "program", "taken.pub"]);
}

#[test]
#[ignore = "needs the RISC-V image; run by cargo xtask test firmware"]
fn the_elf_and_the_bare_program_make_the_released_image() {
    let directory = std::env::var("UENIC_FIRMWARE_DIR").expect("UENIC_FIRMWARE_DIR is not set");
    let folder = Folder::new();
    for name in ["uenic.img", "uenic.bin", "uenic.elf"] {
        fs::copy(format!("{directory}/{name}"), folder.path(name)).unwrap();
        folder.run(&format!("image build {name} out")).succeeds();
        folder.assert_same("out", "uenic.img");
    }
    folder.write("cut.elf", &folder.read("uenic.elf")[..9000]);
    folder.run("image build cut.elf out").fails("truncated");
    folder.run("image build /bin/sh out").fails("RISC-V");
}

#[test]
#[ignore = "needs imgtool; run by cargo xtask test firmware"]
fn imgtool_verifies_our_images_and_we_boot_its_own() {
    let folder = workshop(3000);
    let imgtool = |args: &str| {
        let mut command =
            Command::new(std::env::var("UENIC_IMGTOOL").expect("UENIC_IMGTOOL is not set"));
        command.args(args.split_whitespace()).current_dir(folder.path("")).stdout(Stdio::piped());
        Running::start(&mut command).finish()
    };
    imgtool("keygen -t ed25519 -k theirs").succeeds();
    folder.run("image keygen ours").succeeds();
    let sha256 = inspect(&folder, "2.img")["sha256"].as_str().unwrap().to_owned();
    assert!(imgtool("verify 2.img").text().contains(&sha256));
    folder.run("image sign 2.img a.img --key ours --next-key theirs").succeeds();
    folder.run("image sign 2.img b.img --key theirs").succeeds();
    imgtool("verify -k ours.pub a.img").succeeds();
    imgtool("verify -k theirs b.img").succeeds();
    assert_ne!(imgtool("verify -k ours b.img").code, Some(0));

    update(&folder, "a.img");
    folder.write("theirs.pub", imgtool("getpub -e pem -k theirs").text());
    fw(&folder, "lock -y ours.pub --spare theirs.pub").succeeds();
    let sign = |options: &str| {
        imgtool(&format!("sign --pad-header --align 4 {options} program out.img")).succeeds()
    };
    for (version, options) in [
        ("3.1.4+15", "-k ours -H 32 -S 0x40000"),
        ("4.0.0", "-k ours -H 0x200 -S 0x40000 --pad --confirm --public-key-format full"),
        ("5.0.0", "-k theirs -H 0x400 -S 0x100000 --pad -s auto --custom-tlv 0xa0 0x01000000"),
    ] {
        sign(&format!("-v {version} {options}"));
        update(&folder, "out.img");
        assert_eq!(running(&folder)["version"], version);
    }
    // Given an image in place of a program, imgtool wraps it.
    folder.run("image build program inner.img --security-counter 100000000").succeeds();
    imgtool("sign --pad-header --align 4 -k theirs -v 7 -H 32 -S 0x40000 inner.img out.img")
        .succeeds();
    assert_eq!(inspect(&folder, "out.img")["security_counter"], 100_000_000);
    fw(&folder, "flash -y out.img").succeeds();
    assert_eq!(fw(&folder, "activate --json").json()["running"]["version"], "7.0.0");
    fw(&folder, "rollback").succeeds();

    for (options, reason) in [
        ("-s 1", "downgrade"),
        ("-s auto --custom-tlv 0xa0 0x02000000", "another board"),
        ("-s auto --custom-tlv 0xa1 0x00000200", "newer interface"),
        ("-s auto --sha 512", "not made with SHA-256"),
    ] {
        sign(&format!("-v 6 -k theirs -H 32 -S 0x40000 {options}"));
        fw(&folder, "flash -y out.img").fails(reason);
    }
}
