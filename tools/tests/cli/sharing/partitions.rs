use serde_json::json;

use super::Node;
use crate::harness::Folder;

const BARRED: &str = "partition";

#[test]
fn check_needs_no_device_and_prints_a_file_that_reads_the_same() {
    let folder = Folder::new();
    folder.write("conf", b"\xef\xbb\xbf# caf\xe9\r\nStorage = 0X42 :\r\n 192.0.2.1=FULL,\r\n ::1;");
    let check = |file: &str| folder.run(&format!("-d nonsense partition check {file}"));
    let printed = check("conf").text();
    assert_eq!(
        printed,
        "Storage=0x0042 : 192.0.2.1=full, ::1=limited ;\nDefault=0x7fff : ALL=limited, SELF=full ;\n"
    );
    folder.write("printed", printed);
    assert_eq!(check("printed --json").json(), check("conf --json").json());
    assert_eq!(
        check("conf --json").json()["partitions"][0],
        json!({ "name": "Storage", "key": 0x42, "members": [
            { "port": "192.0.2.1", "membership": "full" },
            { "port": "::1", "membership": "limited" },
        ] })
    );

    folder.write("wrong", "A=1 :\n ALL=\x1b[2J ;");
    check("wrong").fails(r#"wrong: line 2: "\u{1b}[2J" is not a membership"#);
    folder.write("wide", b"\xff\xfeA\0:\0;\0");
    check("wide").fails("save it as UTF-8");
    check("/dev/zero").fails("longer than 1 MiB");
    check("absent").fails("could not read absent");
}

#[test]
fn either_end_alone_enforces_its_partitions_and_counts_the_violation() {
    let folder = Folder::new();
    let (strict, open) = (Node::new(&folder, ""), Node::new(&folder, ""));
    folder.write("conf", "Default=0x7fff : ALL ;");
    strict.run("partition load conf").succeeds();
    let _listeners = [&strict, &open].map(|node| {
        node.run("job create 1").succeeds();
        node.listen("--pid 1")
    });
    let violations = |way: &str| strict.json("job list")["jobs"][0]["violations"][way].as_u64();

    strict.ping(&open, "").fails(BARRED);
    assert_eq!([violations("sent"), violations("received")], [Some(1), Some(0)]);
    let mut direct = folder.command(&format!("ping {} --pid 1 --timeout 2", strict.ip));
    direct.env("UENIC_DEVICE", format!("udp:{}", crate::harness::loopback()));
    crate::harness::Running::start(&mut direct).finish().fails("could not send");
    assert!(violations("received") > Some(0));
}

#[test]
fn a_wrong_or_missing_file_is_not_loaded() {
    let folder = Folder::new();
    let node = Node::new(&folder, "");
    assert_eq!(node.json("partition list"), json!({ "state": "open", "partitions": [] }));
    folder.write("good", "A=1 : ALL=full ;");
    let loaded = node.json("partition load good");
    folder.write("cut", "B=2 : ALL ;\nA=1 : 192.0.2.1");
    node.run("partition load cut").fails(r#"cut: line 2: "A" starts a rule that does not end"#);
    node.run("partition load absent").fails("nothing was changed");
    assert_eq!(node.json("partition list"), loaded);
}
