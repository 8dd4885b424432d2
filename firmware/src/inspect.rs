//! The commands with which an operator looks into the transport, and tunes it.

use uenic_firmware_iface::Counters;
use uenic_firmware_iface::admin::{self, AdminStatus, ReadTable};
use uenic_firmware_iface::inspect::{
    InitiatorReport, Lane, NeighbourReport, Page, Parameters, Phase, Table, TargetReport,
};
use uenic_transport::congestion::{Algorithm, Config, PathSelection};
use uenic_transport::storage::Storage;
use uenic_transport::{Instant, Tuning, receiver, sender};
use zerocopy::{Immutable, IntoBytes};

use crate::admin::{Outcome, require};
use crate::datapath::PUBLISH_BYTES;
use crate::{Datapath, Firmware};

const REPORT_AREA_BYTES: usize = admin::REPORT_BYTES;

#[inline(never)]
fn publish_all(address: u64, bytes: &[u8], datapath: &mut impl Datapath) {
    for (address, bytes) in (address..).step_by(PUBLISH_BYTES).zip(bytes.chunks(PUBLISH_BYTES)) {
        datapath.publish(address, bytes);
    }
}

/// Writes as many reports as fit at `area`. Each comes with the number to go on after it from.
fn publish_page<R: IntoBytes + Immutable>(
    area: u64,
    reports: impl Iterator<Item = (u16, R)>,
    datapath: &mut impl Datapath,
) -> Page {
    let (mut count, mut last) = (0, 0);
    for (number, report) in reports {
        if (count + 1) * size_of::<R>() > REPORT_AREA_BYTES {
            return Page { count: (count as u32).into(), next: u32::from(last).into() };
        }
        publish_all(area + (count * size_of::<R>()) as u64, report.as_bytes(), datapath);
        (count, last) = (count + 1, number);
    }
    Page { count: (count as u32).into(), next: 0.into() }
}

fn initiator(now: Instant, paths: u16, context: &sender::ContextReport) -> InitiatorReport {
    let phase = match context.phase {
        sender::Phase::Open if context.target_id.is_none() => Phase::Opening,
        sender::Phase::Open => Phase::Open,
        sender::Phase::Quiescing => Phase::Quiescing,
        sender::Phase::Closing => Phase::Closing,
    };
    let lane = match context.lane {
        sender::Lane::Short => Lane::Short,
        sender::Lane::Bulk => Lane::Bulk,
        sender::Lane::Srd => Lane::Srd,
        sender::Lane::Reads => Lane::Reads,
        sender::Lane::Ordered => Lane::Ordered,
        sender::Lane::Idempotent => Lane::Idempotent,
        sender::Lane::Datagrams => Lane::Datagrams,
        sender::Lane::Return => Lane::Return,
    };
    InitiatorReport {
        ip: context.peer.octets(),
        port: context.peer.port.into(),
        id: context.id.into(),
        remote_id: context.target_id.unwrap_or(0).into(),
        lane: lane as u8,
        phase: phase as u8,
        job: context.job.into(),
        next_psn: context.next.0.into(),
        finished_psn: context.finished.0.into(),
        window_psns: context.window_psns.into(),
        in_flight_bytes: context.in_flight_bytes.into(),
        peer_in_flight_bytes: context.path.in_flight_bytes.into(),
        window_bytes: context.path.window_bytes.into(),
        round_trip_ns: context.path.round_trip_ns.into(),
        variation_ns: context.path.variation_ns.into(),
        least_round_trip_ns: context.path.least_round_trip_ns.into(),
        reorder_window_ns: context.path.reorder_window_ns.into(),
        timeout_ns: context.path.timeout_ns.into(),
        heard_ago_ns: now.short_ns_since(context.heard_at).into(),
        silent_rounds: u16::from(context.path.silent_rounds).into(),
        lost_packets: context.lost_packets.into(),
        path: context.entropy.into(),
        paths: paths.into(),
        reserved: 0.into(),
    }
}

fn target(now: Instant, context: &receiver::ContextReport) -> TargetReport {
    let phase = match (context.is_retired, context.is_opening) {
        (true, _) => Phase::Retired,
        (false, true) => Phase::Opening,
        (false, false) => Phase::Open,
    };
    TargetReport {
        ip: context.peer.octets(),
        port: context.peer.port.into(),
        id: context.id.into(),
        remote_id: context.initiator_id.into(),
        ordered: context.ordered.into(),
        phase: phase as u8,
        job: context.job.into(),
        cumulative_psn: context.cumulative.0.into(),
        highest_psn: context.highest.0.into(),
        heard_ago_ns: now.short_ns_since(context.heard_at).into(),
        out_of_order: context.out_of_order.into(),
        partial_messages: context.partial_messages.into(),
        stored_responses: context.stored_responses.into(),
        path: context.entropy.into(),
    }
}

impl<S: Storage> Firmware<S> {
    pub(crate) fn parameters(&self) -> Parameters {
        let (tuning, (data_dscp, control_dscp)) = (self.sender.tuning(), self.station.link.dscp());
        Parameters {
            window_bytes: self.sender.settings().window_bytes.into(),
            initial_timeout_ns: tuning.initial_timeout_ns.into(),
            min_timeout_ns: tuning.min_timeout_ns.into(),
            ack_delay_ns: tuning.ack_delay_ns.into(),
            ack_bytes: tuning.ack_bytes.into(),
            paths: u32::from(tuning.paths).into(),
            data_dscp: u16::from(data_dscp).into(),
            control_dscp: u16::from(control_dscp).into(),
            base_round_trip_ns: tuning.congestion.base_round_trip_ns.into(),
            trimmed_dscp: self.trimmed_dscps[0],
            last_hop_trimmed_dscp: self.trimmed_dscps[1],
            congestion_control: tuning.congestion.algorithm as u8,
            path_selection: tuning.congestion.path_selection as u8,
        }
    }

    pub(crate) fn set_parameters(&mut self, parameters: &Parameters) -> Outcome {
        require(parameters.are_valid())?;
        let congestion = Config {
            algorithm: match parameters.congestion_control {
                0 => Algorithm::None,
                1 => Algorithm::Nscc,
                _ => Algorithm::Rccc,
            },
            path_selection: match parameters.path_selection {
                0 => PathSelection::Oblivious,
                1 => PathSelection::Bitmap,
                2 => PathSelection::Reps,
                _ => PathSelection::Mixed,
            },
            base_round_trip_ns: parameters.base_round_trip_ns.get(),
            ..self.sender.tuning().congestion
        };
        self.trimmed_dscps = [parameters.trimmed_dscp, parameters.last_hop_trimmed_dscp];
        let tuning = Tuning {
            congestion,
            initial_timeout_ns: parameters.initial_timeout_ns.get(),
            min_timeout_ns: parameters.min_timeout_ns.get(),
            ack_delay_ns: parameters.ack_delay_ns.get(),
            ack_bytes: parameters.ack_bytes.get(),
            paths: parameters.paths.get() as u16,
            ..*self.sender.tuning()
        };
        self.sender.tune(parameters.window_bytes.get(), &tuning);
        self.receiver.tune(&tuning);
        let (data, control) = (parameters.data_dscp.get(), parameters.control_dscp.get());
        self.station.link.set_dscp((data as u8, control as u8));
        Ok(())
    }

    #[inline(never)]
    pub(crate) fn publish_counters(&self, area: u64, datapath: &mut impl Datapath) {
        let mut counters = self.counters();
        let words: &mut [u64; Counters::COUNT] = zerocopy::transmute_mut!(&mut counters);
        words.iter_mut().for_each(|word| *word = word.to_le());
        publish_all(area, words.as_bytes(), datapath);
    }

    pub(crate) fn publish_table(
        &self,
        now: Instant,
        area: u64,
        command: &ReadTable,
        datapath: &mut impl Datapath,
    ) -> Result<Page, AdminStatus> {
        let after = u16::try_from(command.from.get()).map_err(|_| AdminStatus::IllegalParameter)?;
        let paths = self.sender.tuning().paths;
        Ok(match Table::from_code(command.table).ok_or(AdminStatus::Unsupported)? {
            Table::Initiators => {
                let contexts = self.sender.contexts(after);
                publish_page(area, contexts.map(|it| (it.id, initiator(now, paths, &it))), datapath)
            }
            Table::Targets => {
                let contexts = self.receiver.contexts(after);
                publish_page(area, contexts.map(|it| (it.number, target(now, &it))), datapath)
            }
            Table::Neighbours => {
                let peers = self.sender.peers(after);
                publish_page(area, peers.map(|it| (it.id, self.neighbour(&it))), datapath)
            }
        })
    }

    fn neighbour(&self, peer: &sender::PeerReport) -> NeighbourReport {
        NeighbourReport {
            ip: peer.address.octets(),
            port: peer.address.port.into(),
            mac: peer.mac.unwrap_or_default().into(),
            contexts: peer.contexts.into(),
            has_answered: peer.has_answered.into(),
            is_routed: self.station.link.router_to(&peer.address.ip).is_some().into(),
        }
    }
}
