//! The rows of docs/srd.md that only a host without the driver can bring about.

use uenic_firmware::iface::admin::{EndpointState, ModifyEndpoint, Service};
use uenic_firmware::iface::event::EventKind;
use uenic_firmware::iface::queue::{Descriptor, Operation};
use uenic_firmware::iface::{Handle, Status};

use crate::bench::{Bench, ENDPOINT};
use crate::{send, tables};

const PAGE: &str = include_str!("../../../docs/srd.md");
const IMPOSSIBLE_INDEX: u32 = 1000;

fn state_named(name: &str) -> EndpointState {
    let found = EndpointState::ALL.iter().find(|state| format!("{state:?}") == name);
    *found.unwrap_or_else(|| panic!("there is no state {name}"))
}

fn try_move(bench: &mut Bench, state: EndpointState) -> bool {
    bench
        .command(&ModifyEndpoint { handle: ENDPOINT, state: state as u8, reserved: [0; 3] })
        .is_ok()
}

/// Its last packet is an empty message to itself, which has been flushed.
fn bench_in(state: EndpointState) -> Bench {
    use EndpointState::*;
    let mut bench = Bench::with_service(Service::Srd);
    assert_eq!(bench.state(), Reset);
    let start = [Init, ReadyToReceive, ReadyToSend];
    assert!(start.iter().all(|&step| try_move(&mut bench, step)));
    bench.post(send(0, 0));
    assert!(try_move(&mut bench, Reset));
    assert_eq!(bench.completions(), [Status::Flushed]);
    assert!(start.iter().take(state as usize).all(|&step| try_move(&mut bench, step)));
    match state {
        SendsDrained | Error => assert!(try_move(&mut bench, state)),
        SendsFailed => bench.publish_sends(IMPOSSIBLE_INDEX),
        _ => {}
    }
    assert_eq!(bench.state(), state);
    bench
}

#[test]
fn each_state_allows_the_moves_of_its_row_and_no_others() {
    let rows = tables::rows(PAGE, "States");
    assert_eq!(rows.len(), EndpointState::ALL.len());
    for row in rows {
        let (from, allowed) =
            (state_named(&row[0]), Vec::from_iter(row[5].split(", ").map(state_named)));
        for &to in EndpointState::ALL {
            let mut bench = bench_in(from);
            bench.mend_send_index();
            let moved = try_move(&mut bench, to);
            assert_eq!(
                (moved, bench.state()),
                if allowed.contains(&to) { (true, to) } else { (false, from) },
                "{from:?}"
            );
        }
    }
}

#[test]
fn each_state_treats_sends_receives_and_peers_as_its_row_says() {
    for row in tables::rows(PAGE, "States") {
        let state = state_named(&row[0]);
        let mut bench = bench_in(state);
        bench.echo_last_packet();
        let counters = bench.firmware.counters();
        assert_eq!(counters.rx_not_ready + counters.rx_refused, 1);
        let peers = if counters.rx_not_ready == 1 { "Yes" } else { "No" };

        let mut bench = bench_in(state);
        bench.post_receive(Descriptor { operation: Operation::Receive as u8, ..send(0, 8) });
        let receive = match bench.completions()[..] {
            [] => "Kept",
            [Status::Flushed] => "Flushed",
            ref other => panic!("{other:?}"),
        };
        let frames = bench.frames_sent();
        bench.post(send(0, 8));
        let sent = match (&bench.completions()[..], bench.frames_sent() - frames) {
            ([], 1) => "Sent",
            ([], 0)
                if try_move(&mut bench, EndpointState::ReadyToSend)
                    && bench.frames_sent() > frames =>
            {
                "Queued"
            }
            ([Status::Flushed], 0) => "Flushed",
            ([Status::Internal], 0) => "Refused",
            other => panic!("{other:?}"),
        };
        assert_eq!([sent, receive, peers], row[2..5], "{state:?}");
    }
}

#[test]
fn each_local_status_has_the_cause_that_its_row_says() {
    for row in tables::rows(PAGE, "Statuses").iter().filter(|row| row[3] == "Firmware's host") {
        let (good, mut bench) = (send(0, 8), bench_in(EndpointState::ReadyToSend));
        let descriptor = match row[1].as_str() {
            "QP_INTERNAL_ERROR" => {
                bench = bench_in(EndpointState::ReadyToReceive);
                good
            }
            "UNSUPPORTED_OP" => Descriptor { operation: Operation::Atomic as u8, ..good },
            "INVALID_AH" => Descriptor { address_handle: Handle::new(1, 1), ..good },
            "INVALID_LKEY" => send(u64::MAX, 8),
            other => panic!("nothing checks {other}"),
        };
        let frames = bench.frames_sent();
        bench.post(descriptor);
        assert_eq!(bench.completions(), [Status::from_code(row[0].parse().unwrap()).unwrap()]);
        assert_eq!(bench.frames_sent(), frames);
    }
}

#[test]
fn a_broken_queue_raises_the_event_of_its_row() {
    for row in tables::rows(PAGE, "Events").iter().filter(|row| row[2] == "Firmware's host") {
        let mut bench = bench_in(EndpointState::ReadyToSend);
        let kind = match row[0].as_str() {
            "SendQueueBroken" => {
                bench.publish_sends(IMPOSSIBLE_INDEX);
                EventKind::SendQueueBroken
            }
            "ReceiveQueueBroken" => {
                bench.publish_receives(IMPOSSIBLE_INDEX);
                EventKind::ReceiveQueueBroken
            }
            other => panic!("nothing checks {other}"),
        };
        let event = bench.first_event();
        assert_eq!((event.kind, event.endpoint, event.number.get()), (kind as u8, ENDPOINT, 1));
        assert_eq!(bench.state(), state_named(row[1].rsplit(' ').next().unwrap()));
    }
}
