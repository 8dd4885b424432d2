//! Every text format. The first byte chooses one.
//!
//! What is accepted and can be written must read back the same, and an error must name a line that
//! the text has.

use std::fmt::{Debug, Display};
use std::str::FromStr;
use std::sync::LazyLock;

use serde_json::{Value, json};
use uenic::inspect::Parameter;
use uenic::policy::{Group, Limits, Partition, Partitions, SyntaxError};
use uenic::sim::Fabric;
use uenic::{Address, JobKeys, RemoteKey, fuzzing};
use uenic_firmware_iface::image::Version;
use uenic_tools::fuzzing as command;

use crate::input::Input;
use crate::json::{self, NO_EDIT};

struct Format {
    /// Returns whether it was accepted.
    read: fn(&[u8]) -> bool,
    samples: fn() -> Vec<String>,
}

const KEY: &str = "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f";
const PARTITIONS: &str = "Default=0x7fff, ipoib, mtu=4 : ALL, SELF=full, ALL_SWITCHES ;\n\
    # Comment\nStorage=0x42, defmember=full : 192.0.2.1, 2001:db8::2=limited\n\
    mgid=ff12::1, sl=1 ;\nScratch, indx0 : ALL_CAS=both ; 7 : ;\n";
const MATRIX: &str = "Nodes 16\nConnections 3\nTriggers 2\nFailures 1\n\
    3->0 id 1 start 2.5 size 2000 send_done_trigger 7 recv_done_trigger 8\n\
    0->3 id 2 trigger 7 size 10 prio 1\n1->2 trigger 8 size 1\n\
    trigger id 7 multishot\ntrigger id 8 barrier count 1\n\
    failure switch_type AGG switch_id 5 link_id 1 # or TOR\n";

static STATE: LazyLock<Value> = LazyLock::new(|| fuzzing::sample_state(PARTITIONS, KEY));
static HEALTH_DUMP: LazyLock<Value> = LazyLock::new(health_dump);

const FORMATS: [Format; 15] = [
    Format { read: partitions, samples: || all(&[PARTITIONS]) },
    Format {
        read: |bytes| round_trip::<Limits>(bytes).inspect_err(|it| check_line(it, bytes)).is_ok(),
        samples: || all(&["hca_handle=2 pinned_bytes=4KiB # so\nendpoints = max contexts=0x10"]),
    },
    Format {
        read: |bytes| {
            fuzzing::limit_lines(&lossy(bytes)).map_err(|it| check_line(&it, bytes)).is_ok()
        },
        samples: || all(&["03:00.0 hca_object=2000 regions=max\n* dma_mappings=9"]),
    },
    Format { read: fuzzing::state_file, samples: || vec![STATE.to_string()] },
    Format {
        read: |edits| fuzzing::state_file(&json::edit(STATE.clone(), edits)),
        samples: || vec![lossy(&NO_EDIT)],
    },
    Format { read: command::matrix, samples: || all(&[MATRIX]) },
    Format {
        read: |bytes| device_name(&lossy(bytes)),
        samples: || {
            let names = "0000:03:00.0 3:00.0 sim sim:a vfio-user:a udp:[::1]:0 broker:a job:3:a";
            names.split(' ').map(Into::into).collect()
        },
    },
    Format { read: address, samples: || all(&["[2001:db8::1]:64/1/2/3/absolute", "192.0.2.1"]) },
    Format {
        read: |bytes| {
            group(bytes)
                | round_trip::<RemoteKey>(bytes).is_ok()
                | round_trip::<Version>(bytes).is_ok()
                | round_trip::<Parameter>(bytes).is_ok()
        },
        samples: || all(&["/sys/fs/cgroup/a/b", "user:7", "job:3", "0x2a", "v1.2.3+4", "paths"]),
    },
    Format {
        read: job_keys,
        samples: || vec![KEY.into(), format!("key0={KEY}\nkey1=0xff{}\nsend=1 # new", &KEY[2..])],
    },
    Format { read: command::signing_key, samples: command::sample_signing_keys },
    Format {
        read: |bytes| command::option_value(&lossy(bytes)),
        samples: || {
            let values = "4KiB 1% 200ms 192.0.2.1:64 192.0.2.0/24 02:00:00:00:00:01 data:17 \
                16384-32767 leaf-spine:2,2,2 fat-tree:4 incast:3 leaf:0,3@1us..8us control.STATUS";
            values.split(' ').map(Into::into).collect()
        },
    },
    Format { read: command::health_dump, samples: || vec![HEALTH_DUMP.to_string()] },
    Format {
        read: |edits| command::health_dump(&json::edit(HEALTH_DUMP.clone(), edits)),
        samples: || vec![lossy(&NO_EDIT)],
    },
    Format { read: |bytes| Address::from_bytes(bytes).is_ok(), samples: || vec![packed_address()] },
];

/// Returns whether it was accepted.
pub fn run(bytes: &[u8]) -> bool {
    let mut input = Input(bytes);
    (FORMATS[input.below(FORMATS.len())].read)(input.0)
}

/// Samples of each format.
pub fn seeds() -> Vec<Vec<u8>> {
    let of_format = |(number, format): (u8, &Format)| {
        (format.samples)().into_iter().map(move |text| [&[number], text.as_bytes()].concat())
    };
    (0..).zip(&FORMATS).flat_map(of_format).collect()
}

fn all(texts: &[&str]) -> Vec<String> {
    texts.iter().map(|&text| text.into()).collect()
}

fn lossy(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}

fn round_trip<T: FromStr<Err: Debug> + Display + Debug + PartialEq>(
    bytes: &[u8],
) -> Result<T, T::Err> {
    let value: T = lossy(bytes).parse()?;
    assert_eq!(value.to_string().parse::<T>().expect("what we write can be read"), value);
    Ok(value)
}

fn check_line(error: &SyntaxError, text: &[u8]) {
    let lines = 1 + text.iter().filter(|byte| b"\r\n".contains(byte)).count();
    assert!((1..=lines).contains(&error.line), "{error}");
}

fn partitions(bytes: &[u8]) -> bool {
    let read = lossy(bytes).parse::<Partitions>().inspect_err(|error| check_line(error, bytes));
    let Ok(partitions) = read else { return false };
    assert!(partitions.table().is_sorted_by(|a, b| a.key < b.key));
    let rules: Vec<_> = partitions.table().iter().map(Partition::to_string).collect();
    assert_eq!(rules.join("\n").parse().as_ref(), Ok(&partitions));
    assert_eq!(serde_json::from_value(json!(partitions)).ok(), Some(partitions));
    true
}

fn device_name(name: &str) -> bool {
    // That one looks at the machine.
    let Some(spelled) = (name != "auto").then(|| fuzzing::device_name(name).ok()).flatten() else {
        return false;
    };
    assert_eq!(fuzzing::device_name(&spelled).ok(), Some(spelled));
    true
}

fn address(bytes: &[u8]) -> bool {
    let Ok(address) = round_trip::<Address>(bytes) else { return false };
    assert_eq!(Address::from_bytes(&address.to_bytes()).ok(), Some(address));
    true
}

/// As it is stored and sent. What a user types is tidied, so that need not read back the same.
fn group(bytes: &[u8]) -> bool {
    let Ok(group) = lossy(bytes).parse::<Group>() else { return false };
    assert_eq!(serde_json::from_value(json!(group)).ok(), Some(group));
    true
}

fn packed_address() -> String {
    let address: Address = "[1::1]:64/1/2/3".parse().expect("it is an address");
    lossy(&address.to_bytes())
}

fn job_keys(bytes: &[u8]) -> bool {
    let Ok(keys) = JobKeys::parse(bytes) else { return false };
    assert_eq!(serde_json::from_value(json!(keys)).ok(), Some(keys));
    true
}

/// Of a card that has crashed.
fn health_dump() -> Value {
    let fabric = Fabric::builder().cards(1).build().expect("a simulated fabric works");
    let manager = fabric.manage(0).expect("its card is free");
    manager.counters().expect("its firmware runs");
    fabric.crash(0);
    command::sample_health_dump(&manager)
}
