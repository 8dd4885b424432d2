//! The commands with which one firmware takes the place of another.

use uenic_firmware::iface::admin::{self, AdminStatus, EndpointFlags, Service};
use uenic_firmware::iface::queue::{Descriptor, Operation};
use uenic_firmware::iface::restart::{EndpointReport, Progress, Stage};
use uenic_firmware::iface::{Handle, Status};
use zerocopy::{FromZeros, IntoBytes};

use crate::bench::{Bench, ENDPOINT, PEER};
use crate::send;

fn parked() -> Bench {
    let mut flags = EndpointFlags::default();
    flags.set_is_parked(true);
    Bench::with(Service::Rud, flags)
}

fn resume_at(send_index: u32) -> admin::ResumeEndpoint {
    admin::ResumeEndpoint {
        handle: ENDPOINT,
        send_index: send_index.into(),
        ..FromZeros::new_zeroed()
    }
}

fn quiesce(bench: &mut Bench) -> (Stage, Progress) {
    let progress: Progress = bench.query(&admin::Quiesce {});
    (Stage::from_code(progress.stage).unwrap(), progress)
}

#[test]
fn a_parked_endpoint_reads_no_queue_until_it_goes_on_across_the_wrap_of_its_indices() {
    let (mut bench, index) = (parked(), u32::MAX - 1);
    bench.start_rings_at(index);
    let bad = Descriptor { operation: 0xFF, ..send(0, 8) };
    (0..4).for_each(|_| bench.post(bad));
    let state = admin::EndpointState::ReadyToSend as u8;
    bench.command(&admin::ModifyEndpoint { handle: ENDPOINT, state, reserved: [0; 3] }).unwrap();
    assert_eq!(bench.firmware.counters().queue_errors + bench.firmware.counters().send_errors, 0);

    let (handle, written) = (Handle::new(0, 1), index.into());
    bench
        .command(&admin::ResumeCompletionQueue { handle, written, ..FromZeros::new_zeroed() })
        .unwrap();
    bench.command(&resume_at(index)).unwrap();
    assert_eq!(bench.completions(), [Status::UnsupportedOperation; 4]);
    assert_eq!(bench.command(&resume_at(index)), Err(AdminStatus::IllegalParameter));
}

#[test]
fn a_quiesce_names_the_peer_that_it_waits_for_and_takes_no_send_until_it_is_called_off() {
    let mut bench = Bench::with_endpoint();
    bench.post(send(0, 8));
    let (stage, progress) = quiesce(&mut bench);
    assert_eq!((stage, &progress.ip[12..]), (Stage::Sending, &[192, 0, 2, 2][..]));
    assert_eq!((progress.port.get(), progress.contexts.get()), (4793, 1));
    bench.post(send(0, 8));
    bench.run_for_ns(1_000_000_000);
    assert_eq!((bench.completions(), bench.firmware.counters().tx_data_pkts), (vec![], 1));
    bench.command(&admin::Resume {}).unwrap();
    assert_eq!(bench.firmware.counters().tx_data_pkts, 2);
}

#[test]
fn a_quiesce_that_is_done_has_handed_back_what_had_not_begun_and_cannot_be_called_off() {
    let mut bench = Bench::with_endpoint();
    bench.block_wire();
    bench.post(send(0, 8));
    bench.post(Descriptor { operation: Operation::Extend as u8, ..FromZeros::new_zeroed() });
    quiesce(&mut bench);
    bench.unblock_wire();
    assert_eq!(quiesce(&mut bench).0, Stage::Done);
    assert_eq!((bench.completions(), bench.frames_sent()), (vec![Status::Again], 0));
    assert_eq!(bench.last_completion().tail.message_bytes.as_bytes(), PEER.as_bytes());
    let report: EndpointReport = bench.query(&admin::QueryEndpoint { handle: ENDPOINT });
    assert_eq!(report.send_index.get(), 1, "the extension belongs to what follows it");
    assert_eq!(bench.command(&admin::Resume {}), Err(AdminStatus::IllegalParameter));
}
