//! Clients of a broker on a simulated card: two tenants, an administrator and a manager.
//!
//! The input is a row of steps, each on one of their connections. Every frame must be answered, or
//! its connection closed. Once all have gone, the broker works and holds nothing of theirs.

use std::io::{ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, thread};

use serde_json::{Value, json};
use tempfile::TempDir;
use uenic::broker::Broker;
use uenic::fuzzing::{BROKER_VERSION, CONTROL_VERSION};
use uenic::policy::{Admin, JobSpec, Settings};
use uenic::sim::Fabric;
use uenic_firmware_iface::Handle;
use uenic_firmware_iface::admin::{self, Command, Service};
use zerocopy::FromZeros;

use crate::input::{Input, piece};
use crate::json::{self, NO_EDIT};

const TENANT: u8 = 0;
const ADMINISTRATOR: u8 = 2;
const MANAGER: u8 = 3;
/// The start of each connection's socket's name.
const SOCKETS: [&str; 4] = ["tenant", "tenant", "admin", "control"];
const MOST_STEPS: usize = 32;
/// A loaded machine is no finding.
const PATIENCE: Duration = Duration::from_secs(50);
/// A broker would really allocate these.
const TOO_COSTLY_BYTES: std::ops::Range<u64> = 4 << 20..1 << 46;

struct Scene {
    connections: [Option<UnixStream>; SOCKETS.len()],
    broker: Broker,
    fabric: Fabric,
    folder: TempDir,
    /// A manager may break the card on purpose.
    has_written_registers: bool,
}

/// Returns whether every frame was granted.
pub fn run(bytes: &[u8]) -> bool {
    let (mut input, mut scene, mut is_granted) = (Input(bytes), Scene::new(), true);
    let mappings = scene.fabric.mappings(0);
    for _ in 0..MOST_STEPS {
        if input.is_empty() {
            break;
        }
        let (client, kind) = (input.below(SOCKETS.len()), input.byte());
        match kind {
            0..=239 => {
                let (text, edits, bytes) = (input.piece(), input.piece(), input.piece());
                let request = serde_json::from_slice(text).ok().filter(|_| !edits.is_empty());
                let text = request.map_or(text.into(), |request| json::edit(request, edits));
                let answer = scene.ask(client, &text, bytes);
                is_granted &= answer.is_some_and(|answer| answer.get("Ok").is_some());
            }
            240..=247 => scene.end_with(client, input.piece()),
            _ => scene.connections[client] = None,
        }
    }
    scene.finish(mappings);
    is_granted
}

fn has_costly_number(value: &Value) -> bool {
    match value {
        Value::Array(all) => all.iter().any(has_costly_number),
        Value::Object(all) => all.values().any(has_costly_number),
        _ => value.as_u64().is_some_and(|number| TOO_COSTLY_BYTES.contains(&number)),
    }
}

impl Scene {
    fn new() -> Self {
        let start = || -> Result<_, Box<dyn std::error::Error>> {
            let fabric = Fabric::builder().cards(1).small_tables(8).live().build()?;
            let folder = tempfile::tempdir()?;
            let settings = Settings::new(folder.path().join("state.json"));
            let broker = Broker::start(fabric.open(0)?, folder.path(), &settings)?;
            Admin::open(&broker.name())?.create_job(JobSpec::new(1))?;
            let (connections, has_written_registers) = Default::default();
            Ok(Self { connections, broker, fabric, folder, has_written_registers })
        };
        start().expect("a broker starts")
    }

    fn socket(&self, client: usize) -> PathBuf {
        let mut all = fs::read_dir(&self.folder).expect("it is ours").flatten();
        let found = all.find(|it| it.file_name().to_string_lossy().starts_with(SOCKETS[client]));
        found.expect("the broker listens").path()
    }

    fn connect(&mut self, client: usize) -> UnixStream {
        self.connections[client].take().unwrap_or_else(|| {
            let socket = UnixStream::connect(self.socket(client)).expect("the broker listens");
            socket.set_read_timeout(Some(PATIENCE)).expect("it is not zero");
            socket
        })
    }

    /// `None` if the broker has closed the connection.
    fn ask(&mut self, client: usize, json: &[u8], bytes: &[u8]) -> Option<Value> {
        // Unlike the broker's parser, this one may refuse what is in a field that nobody reads.
        let request = serde_json::from_slice::<Value>(json);
        let may_map = json.windows(3).any(|word| word == b"map") || json.contains(&b'\\');
        if may_map && request.as_ref().map_or(true, |it| has_costly_number(&it["map"])) {
            return None;
        }
        self.has_written_registers |=
            client == usize::from(MANAGER) && request.map_or(true, |it| it.get("write").is_some());
        let mut socket = self.connect(client);
        let lengths = [json, bytes].map(|part| (part.len() as u32).to_le_bytes());
        // A broker that has ended the conversation may have left a last word.
        let _ = socket.write_all(&[lengths.as_flattened(), json, bytes].concat());
        let answer = receive(&mut socket)?;
        let is_over = client == usize::from(ADMINISTRATOR);
        self.connections[client] = (!is_over).then_some(socket);
        Some(answer)
    }

    /// Sends bytes that need be no frame, as the last.
    fn end_with(&mut self, client: usize, bytes: &[u8]) {
        let mut socket = self.connect(client);
        // With no brace there is no whole request, which would escape the checks of `ask`.
        let bytes: Vec<_> = bytes.iter().copied().filter(|&byte| byte != b'}').collect();
        let _ = socket.write_all(&bytes).and_then(|()| socket.shutdown(Shutdown::Write));
        receive(&mut socket);
    }

    fn finish(mut self, mappings: usize) {
        self.connections = Default::default();
        if self.has_written_registers {
            return;
        }
        let (admin, start) = (Admin::open(&self.broker.name()).expect("it serves"), Instant::now());
        let holders = || admin.jobs().expect("it serves").holders;
        while !holders().is_empty() || self.fabric.mappings(0) != mappings {
            assert!(start.elapsed() < PATIENCE, "clients have left {:?}", holders());
            thread::sleep(Duration::from_micros(200));
        }
        for group in admin.limits().expect("it serves").groups {
            assert!(group.meters.values().all(|meter| meter.current == 0), "{group:?}");
        }
        self.broker.check().expect("a client has failed the device");
        assert_eq!(self.fabric.stats().stray_dma, 0);
    }
}

fn receive(socket: &mut UnixStream) -> Option<Value> {
    let mut read = |len: usize| {
        let mut bytes = vec![0; len];
        let read = socket.read_exact(&mut bytes).map_err(|error| error.kind());
        assert_ne!(read, Err(ErrorKind::WouldBlock), "the broker neither answers nor hangs up");
        read.ok().map(|()| bytes)
    };
    let lengths = read(8)?;
    let mut lengths = Input(&lengths);
    let answer = serde_json::from_slice(&read(lengths.word() as usize)?);
    read(lengths.word() as usize)?;
    Some(answer.expect("an answer is JSON"))
}

/// Writes a seed by talking to a broker, which chooses the handles and addresses in it.
struct Recorder(Scene, Vec<u8>);

impl Recorder {
    fn new() -> Self {
        Self(Scene::new(), Vec::new())
    }

    fn send(&mut self, client: u8, request: Value, bytes: &[u8]) -> Value {
        let json = request.to_string();
        self.1.extend(
            [vec![client, 0], piece(json.as_bytes()), piece(&NO_EDIT), piece(bytes)].concat(),
        );
        let answer = self.0.ask(client.into(), json.as_bytes(), bytes).unwrap_or_default();
        answer.get("Ok").unwrap_or_else(|| panic!("{json} is answered with {answer}")).clone()
    }

    fn hello(&mut self, client: u8, purpose: Value) {
        self.send(client, json!({ "version": BROKER_VERSION, "purpose": purpose }), &[]);
    }

    fn handle(&mut self, kind: &str) -> Handle {
        let bytes = self.send(TENANT, json!({ "take_handle": kind }), &[]);
        zerocopy::transmute!(serde_json::from_value::<[u8; 4]>(bytes).expect("it is a handle"))
    }

    fn command<C: Command>(&mut self, command: C) {
        let request = json!({ "command": { "opcode": C::OPCODE as u8 } });
        assert_eq!(self.send(TENANT, request, command.as_bytes()), 0, "{:?}", C::OPCODE);
    }

    /// Returns its memory, and a handle of each kind.
    fn furnish_tenant(&mut self) -> (u64, [Handle; 4]) {
        self.hello(TENANT, json!({ "join": { "job": 1 } }));
        let iova = self.send(TENANT, json!({ "map": { "len_bytes": 16384 } }), &[]);
        let iova = iova.as_u64().expect("it is an address");
        let handles = ["CompletionQueue", "Endpoint", "Region", "AddressHandle"];
        let handles @ [queue, endpoint, region, peer] = handles.map(|kind| self.handle(kind));
        let [address, send_address, receive_address] = [0, 4096, 8192].map(|at| (iova + at).into());
        self.command(admin::CreateCompletionQueue { handle: queue, address, ..zeroed() });
        self.command(admin::CreateEndpoint {
            handle: endpoint,
            completion_queue: queue,
            send_address,
            receive_address,
            service: Service::Rud as u8,
            ..zeroed()
        });
        let len_bytes = 64.into();
        self.command(admin::RegisterRegion { handle: region, address, len_bytes, ..zeroed() });
        let ip = std::net::Ipv4Addr::new(192, 0, 2, 2).to_ipv6_mapped().octets();
        self.command(admin::CreateAddressHandle {
            handle: peer,
            ip,
            port: 4793.into(),
            ..zeroed()
        });
        (iova, handles)
    }
}

fn zeroed<T: FromZeros>() -> T {
    T::new_zeroed()
}

fn tenants_life() -> Vec<u8> {
    let mut talk = Recorder::new();
    let (iova, [queue, endpoint, region, peer]) = talk.furnish_tenant();
    talk.command(admin::QueryEndpoint { handle: endpoint });
    talk.command(admin::ModifyEndpoint { handle: endpoint, ..zeroed() });
    talk.command(admin::QueryRegion { handle: region });
    talk.command(admin::ReadCounters {});
    talk.command(admin::ReadTable { table: 1, ..zeroed() });
    talk.command(admin::DestroyAddressHandle { handle: peer });
    talk.command(admin::DeregisterRegion { handle: region });
    talk.command(admin::DestroyEndpoint { handle: endpoint });
    talk.command(admin::DestroyCompletionQueue { handle: queue });
    let release = json!({ "release_handle": ["Region", zerocopy::IntoBytes::as_bytes(&region)] });
    for request in [json!("port"), json!("events"), release, json!({ "unmap": { "iova": iova } })] {
        talk.send(TENANT, request, &[]);
    }
    talk.1
}

/// A tenant's whole life, each order while a tenant is there, and a manager's requests.
pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = vec![tenants_life()];
    let (key, other_key) = ("12".repeat(32), "34".repeat(32));
    let job = json!({ "id": 2, "users": [7], "limits": { "regions": 1 }, "keys": key });
    let limits = json!({ "group": "/", "text": "* contexts=1 regions=2", "alias": "" });
    for orders in [
        vec![json!({ "create_job": job }), json!({ "rekey_job": [2, other_key] })],
        vec![json!({ "set_limits": limits }), json!("limits"), json!("jobs")],
        vec![json!({ "load_partitions": "A=1 : SELF, 192.0.2.2=full ;" }), json!("partitions")],
        vec![json!({ "destroy_job": 1 })],
    ] {
        let mut talk = Recorder::new();
        talk.furnish_tenant();
        talk.hello(TENANT + 1, json!({ "ask_for_job": 1 }));
        orders.into_iter().for_each(|order| talk.hello(ADMINISTRATOR, json!({ "order": order })));
        seeds.push(talk.1);
    }
    let tap = |verb: &str| json!({ verb: { "tap": 1 } });
    let start_tap = json!({ "start_tap": { "tap": 1, "slot_bytes": 64, "slots_log2": 4 } });
    let write = json!({ "write": { "offset": 16, "words": [1], "force": false } });
    let port = Fabric::builder().build().and_then(|fabric| fabric.open(0)?.port());
    let port = port.expect("a simulated fabric works");
    for requests in [
        ["info", "usage", "failure", "host_counters", "counters", "port"].map(Value::from).into(),
        vec![
            json!({ "set_port": port }),
            json!({ "ask": { "opcode": 15, "body": [0, 0, 0, 0, 1] } }),
        ],
        vec![json!({ "read": { "offset": 0, "words": 4 } }), write, json!("host_retained")],
        vec![json!({ "take_lease": { "purpose": "flash" } }), json!("return_lease")],
        vec![start_tap, tap("drain_tap"), tap("stop_tap"), tap("free_tap")],
    ] {
        let mut talk = Recorder::new();
        talk.send(MANAGER, json!({ "version": CONTROL_VERSION }), &[]);
        requests.into_iter().for_each(|request| _ = talk.send(MANAGER, request, &[]));
        seeds.push(talk.1);
    }
    seeds
}
