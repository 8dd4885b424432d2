//! What only other switches and other implementations send to a card.
#![cfg(feature = "sim")]

use std::sync::mpsc;
use std::time::Duration;

use uenic::sim::{Fabric, FabricBuilder, PacketKind};
use uenic::{Counters, EndpointConfig, Transport};
use uenic_firmware::hosted::seal_frame;

const IP: usize = 14;
const PDS_BYTES: usize = 12;
const PATIENCE: Duration = Duration::from_secs(1);

/// Sends a message whose first packet is replaced by what `change` makes of it. Returns both ends'
/// counters, and the control packets that the receiver sent.
fn send_changed(
    builder: FabricBuilder,
    change: impl FnOnce(&mut Vec<u8>),
) -> ([Counters; 2], Vec<Vec<u8>>) {
    let fabric = builder.build().unwrap();
    let devices = [0, 1].map(|card| fabric.open(card).unwrap());
    let mut queues = [0, 1].map(|card| devices[card].completion_queue(8).unwrap());
    let config = EndpointConfig::new(Transport::Rud);
    let [mut sender, mut receiver] =
        [0, 1].map(|card| devices[card].endpoint(&queues[card], &config).unwrap());
    let peer = devices[0].address_handle(receiver.address()).unwrap();
    let ((keep_data, data), (keep_control, control)) = (mpsc::channel(), mpsc::channel());
    fabric.drop_if(move |packet| {
        let is_original = packet.kind() == PacketKind::Data && !packet.is_resend();
        if is_original {
            let _ = keep_data.send(packet.frame().to_vec());
        } else if (packet.kind(), packet.from()) == (PacketKind::Control, Some(1)) {
            let _ = keep_control.send(packet.frame().to_vec());
        }
        is_original
    });
    receiver.receive(devices[1].buffer(1000).unwrap(), 0).unwrap();
    sender.send(&peer, devices[0].buffer(1000).unwrap(), 0).unwrap();
    fabric.run_for(Duration::from_micros(40));
    let mut frame = data.try_recv().unwrap();
    change(&mut frame);
    fabric.inject(&frame);
    for queue in &mut queues {
        assert_eq!(queue.wait(PATIENCE).unwrap().next().unwrap().result, Ok(()));
    }
    fabric.run_for(Duration::from_micros(40));
    (devices.each_ref().map(|device| device.counters().unwrap()), control.try_iter().collect())
}

#[test]
fn a_trimmed_packet_is_known_by_its_dscp_alone_and_sent_again_at_once() {
    for (dscp, is_trimmed) in [(11, true), (15, true), (12, false)] {
        let over_ipv4 = send_changed(Fabric::builder(), |frame| {
            assert_eq!(frame[IP + 1], 0b10, "data must let a switch mark it");
            frame[IP + 1] |= dscp << 2;
            frame.truncate(IP + 20 + 8 + PDS_BYTES);
        });
        let over_ipv6 = send_changed(Fabric::builder().ipv6(), |frame| {
            frame[IP] |= dscp >> 2;
            frame[IP + 1] |= dscp << 6;
            frame.truncate(IP + 40 + 8 + PDS_BYTES);
        });
        for ([sender, receiver], _) in [over_ipv4, over_ipv6] {
            let expected = u64::from(is_trimmed);
            assert_eq!((receiver.rx_trimmed, receiver.rx_malformed), (expected, 1 - expected));
            assert_eq!((sender.retrans_nack, sender.retrans_pkts), (expected, 1));
        }
    }
}

#[test]
fn the_demand_in_a_request_is_granted_in_turns_of_16_kib() {
    const UDP: usize = IP + 40;
    const PDS: usize = UDP + 8;
    let ([sender, _], grants) = send_changed(Fabric::builder().ipv6(), |frame| {
        // RUD_CC_REQ, with a demand of 160 units of 256 bytes.
        frame[PDS] = frame[PDS] & 0b111 | 13 << 3;
        frame.splice(PDS + PDS_BYTES..PDS + PDS_BYTES, [0, 0, 0, 160]);
        let udp_bytes = ((frame.len() - UDP) as u16).to_be_bytes();
        frame[IP + 4..][..2].copy_from_slice(&udp_bytes);
        frame[UDP + 4..][..2].copy_from_slice(&udp_bytes);
        seal_frame(frame);
    });
    let total =
        |frame: &Vec<u8>| u32::from_be_bytes(*frame[PDS + PDS_BYTES..].first_chunk().unwrap());
    let mut totals: Vec<_> = grants.iter().map(total).collect();
    totals.sort_unstable();
    assert_eq!((totals, sender.retrans_pkts), (vec![16 << 10, 32 << 10, 40 << 10], 0));
}
