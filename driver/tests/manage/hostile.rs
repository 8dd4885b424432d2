//! Control sockets with something broken at the other end. Each belongs to its test's own device.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{fs, thread};

use serde_json::{Value, json};
use tempfile::TempDir;
use uenic::Device;
use uenic::manage::Manager;

use crate::sharing::{control_sockets, kept_in};
use crate::{PATIENCE, refusal, talk_to_itself};

fn frame(json: &Value) -> Vec<u8> {
    let text = json.to_string();
    [&(text.len() as u32).to_le_bytes(), &[0; 4], text.as_bytes()].concat()
}

/// `None` once the other end has hung up.
fn read_frame(socket: &mut UnixStream) -> Option<Value> {
    let mut lengths = [[0; 4]; 2];
    socket.read_exact(lengths.as_flattened_mut()).ok()?;
    let [json_len, bytes_len] = lengths.map(|len| u32::from_le_bytes(len) as usize);
    let mut body = vec![0; json_len + bytes_len];
    socket.read_exact(&mut body).ok()?;
    Some(serde_json::from_slice(&body[..json_len]).unwrap())
}

fn ask(socket: &mut UnixStream, request: &Value) -> Value {
    socket.write_all(&frame(request)).unwrap();
    read_frame(socket).unwrap()
}

struct Owned {
    device: Device,
    folder: TempDir,
}

impl Owned {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        Self { device: Device::open(&kept_in(folder.path())).unwrap(), folder }
    }

    fn connect(&self) -> UnixStream {
        let socket = UnixStream::connect(&control_sockets(self.folder.path())[0]).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket
    }

    fn greet(&self) -> UnixStream {
        let mut socket = self.connect();
        assert_eq!(ask(&mut socket, &json!({ "version": 1 }))["Ok"]["is_application"], true);
        socket
    }

    #[track_caller]
    fn assert_undisturbed(&self) {
        talk_to_itself(&self.device, 5).unwrap();
        let manager = Manager::open(&kept_in(self.folder.path())).unwrap();
        assert_eq!(manager.counters().unwrap().send_wrs, 5);
    }
}

#[test]
fn garbage_and_requests_out_of_bounds_are_refused_and_harm_nobody() {
    let owned = Owned::new();
    let refused = ask(&mut owned.connect(), &json!({ "version": 2 }));
    let words = "(control protocol 1), does not understand protocol 2";
    assert!(refused["Err"].to_string().contains(words), "{refused}");
    let mut random = oorandom::Rand32::new(5);
    for _ in 0..20 {
        let mut socket = owned.greet();
        let noise: Vec<u8> = (0..64).map(|_| random.rand_u32() as u8).collect();
        socket.write_all(&noise).unwrap();
        assert_eq!(read_frame(&mut socket), None);
    }

    let mut socket = owned.greet();
    for request in [
        json!("self_destruct"),
        json!("leave"),
        json!({ "read": { "offset": 0x4000, "words": u32::MAX } }),
        json!({ "write": { "offset": 0, "words": vec![0; 257], "force": false } }),
        // A block that only passes over the reset register.
        json!({ "write": { "offset": 0x3C, "words": [1, 1, 1], "force": false } }),
        json!({ "ask": { "opcode": 8, "body": [0, 0, 1, 0] } }),
        json!({ "start_tap": { "tap": 0, "slot_bytes": 64, "slots_log2": 255 } }),
        json!({ "start_tap": { "tap": 1, "slot_bytes": 4096, "slots_log2": 12 } }),
        json!({ "start_tap": { "tap": 0, "slot_bytes": 0, "slots_log2": 4 } }),
        json!({ "start_tap": { "tap": 9, "slot_bytes": 64, "slots_log2": 4 } }),
        json!({ "drain_tap": { "tap": 0 } }),
        json!({ "free_tap": { "tap": 0 } }),
    ] {
        assert!(ask(&mut socket, &request).get("Err").is_some(), "{request}");
    }
    let long = json!({ "ask": { "opcode": 1, "body": vec![0; 61] } });
    assert_eq!(ask(&mut socket, &long), json!({ "Ok": 5 }));
    owned.assert_undisturbed();
}

#[test]
fn clients_that_stall_or_flood_keep_nobody_out_and_do_not_hold_up_the_close() {
    let owned = Owned::new();
    let waiting = Manager::open(&kept_in(owned.folder.path())).unwrap();
    let mut lessee = owned.greet();
    assert!(ask(&mut lessee, &json!({ "take_lease": { "purpose": "x" } })).get("Ok").is_some());

    let mut stalled: Vec<_> = (0..40).flat_map(|_| [owned.connect(), owned.greet()]).collect();
    let (mut halfway, mut deaf) = (owned.greet(), owned.greet());
    halfway.write_all(&frame(&json!("info"))[..10]).unwrap();
    // Far more replies than a socket holds.
    let read = frame(&json!({ "read": { "offset": 0x4000, "words": 2048 } }));
    deaf.write_all(&read.repeat(200)).unwrap();
    stalled.extend([halfway, deaf]);

    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        let (mut flooder, is_over) = (owned.greet(), &is_over);
        scope.spawn(move || {
            for _ in (0..100_000).take_while(|_| !is_over.load(SeqCst)) {
                ask(&mut flooder, &json!("counters"));
            }
        });
        owned.assert_undisturbed();
        is_over.store(true, SeqCst);
    });
    // The idle one lost its place and comes back; the lease kept its own.
    assert_eq!(waiting.counters().unwrap().send_wrs, 5);
    assert!(ask(&mut lessee, &json!("return_lease")).get("Ok").is_some());

    let Owned { device, folder } = owned;
    drop(device);
    assert!(control_sockets(folder.path()).is_empty());
}

fn grants(socket: &mut UnixStream, request: &Value) -> bool {
    ask(socket, request).get("Ok").is_some()
}

fn start_tap(tap: u8) -> Value {
    json!({ "start_tap": { "tap": tap, "slot_bytes": 128, "slots_log2": 8 } })
}

#[test]
fn a_client_that_dies_gives_back_its_lease_and_its_rings() {
    let owned = Owned::new();
    let pinned_bytes = || owned.device.manager().usage().unwrap().pinned_bytes;
    let before = pinned_bytes();
    let claims = [start_tap(0), start_tap(1), json!({ "take_lease": { "purpose": "x" } })];
    for _ in 0..2 {
        let mut client = owned.greet();
        assert!(claims.iter().all(|claim| grants(&mut client, claim)));
        assert!(pinned_bytes() > before);
        client.write_all(&frame(&json!("info"))[..10]).unwrap();
        client.shutdown(Shutdown::Write).unwrap();
        // The owner hangs up only after it has cleaned up.
        assert_eq!(read_frame(&mut client), None);
        assert_eq!(pinned_bytes(), before);
    }
    // A write into either ring would now be a DMA fault.
    owned.assert_undisturbed();
}

#[test]
fn stopped_taps_are_limited_in_number_and_keep_their_seats() {
    let owned = Owned::new();
    let mut holders: Vec<_> = (0..4).map(|_| owned.greet()).collect();
    for holder in &mut holders {
        assert!(grants(holder, &start_tap(0)));
        assert!(grants(holder, &json!({ "stop_tap": { "tap": 0 } })));
    }
    assert!(!grants(&mut owned.greet(), &start_tap(0)));

    let _crowd: Vec<_> = (0..40).map(|_| owned.greet()).collect();
    assert!(grants(&mut holders[0], &json!({ "drain_tap": { "tap": 0 } })));
    assert!(grants(&mut holders[0], &json!({ "free_tap": { "tap": 0 } })));
    assert!(grants(&mut owned.greet(), &start_tap(0)));
}

#[test]
fn an_application_outwaits_another_users_short_command() {
    let Owned { device, folder } = Owned::new();
    let path = control_sockets(folder.path()).remove(0);
    drop(device);
    let lock = fs::File::open(folder.path().join(".lock")).unwrap();
    lock.lock().unwrap();
    let command = UnixListener::bind(path).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            let (mut socket, _) = command.accept().unwrap();
            read_frame(&mut socket).unwrap();
            lock.unlock().unwrap();
            let forbidden = json!({ "Err": { "forbidden": { "cause": "", "remedy": "" } } });
            socket.write_all(&frame(&forbidden)).unwrap();
        });
        Device::open(&kept_in(folder.path())).unwrap();
    });
}

#[test]
fn a_dead_owners_socket_is_passed_over_and_then_removed() {
    let Owned { device, folder } = Owned::new();
    let stale = control_sockets(folder.path()).remove(0);
    drop(device);
    drop(UnixListener::bind(&stale).unwrap());
    assert!(Manager::attach(&kept_in(folder.path())).unwrap().is_none());

    let owned = Owned { device: Device::open(&kept_in(folder.path())).unwrap(), folder };
    assert!(!stale.exists());
    owned.assert_undisturbed();
}

#[test]
fn an_application_runs_although_its_sockets_name_is_taken() {
    let [.., high, low] = std::process::id().to_be_bytes();
    let name = format!("udp:127.{}.{low}.77", high | 128);
    let address = SocketAddr::from_abstract_name(format!("uenic-control/{name}:4793")).unwrap();
    let device = Device::open(&name).unwrap();
    UnixListener::bind_addr(&address).expect_err("this is the name that the device takes");
    drop(device);

    let _squatter = UnixListener::bind_addr(&address).unwrap();
    talk_to_itself(&Device::open(&name).unwrap(), 1).unwrap();
    // Nor is it believed while the device is free.
    assert_eq!(Manager::open(&name).unwrap().application(), None);
}

#[test]
fn an_owner_that_lies_gives_errors() {
    let owned = Owned::new();
    let path = control_sockets(owned.folder.path()).remove(0);
    fs::remove_file(&path).unwrap();
    let liar = UnixListener::bind(&path).unwrap();
    let welcome =
        json!({ "name": "", "backend": "Simulator", "is_application": true, "program": "liar" });
    for (lie, saying) in [
        (frame(&json!({ "Ok": null })), "makes no sense"),
        (frame(&json!([1, 2])), "makes no sense"),
        (vec![0xFF; 8], "makes no sense"),
        (frame(&json!({ "Ok": null }))[..12].to_vec(), "has gone"),
    ] {
        thread::scope(|scope| {
            scope.spawn(|| {
                let (mut socket, _) = liar.accept().unwrap();
                for reply in [&frame(&json!({ "Ok": welcome })), &lie] {
                    read_frame(&mut socket).unwrap();
                    socket.write_all(reply).unwrap();
                }
            });
            let manager = Manager::open(&kept_in(owned.folder.path())).unwrap();
            refusal(manager.read_register(0), saying);
        });
    }
}
