//! The layouts of TSS, PDS and SES. Unlike the transport's codecs, these keep every field.

use serde::Serialize;

use super::fields::{Fault, Fields, Layout, RESERVED, Reader};

// PDS types.
const TSS: u8 = 1;
const RUD: u8 = 2;
const ROD: u8 = 3;
const RUDI_REQUEST: u8 = 4;
const RUDI_RESPONSE: u8 = 5;
const UUD: u8 = 6;
const ACK: u8 = 7;
const ACK_CCX: u8 = 9;
const NACK: u8 = 10;
const CONTROL: u8 = 11;
const NACK_CCX: u8 = 12;
const RUD_CC: u8 = 13;
const ROD_CC: u8 = 14;

// Next headers.
const NOTHING: u8 = 0;
const SMALL_REQUEST: u8 = 1;
const MEDIUM_REQUEST: u8 = 2;
const STANDARD_REQUEST: u8 = 3;
const RESPONSE: u8 = 4;
const RESPONSE_WITH_DATA: u8 = 5;
const SMALL_RESPONSE_WITH_DATA: u8 = 6;
/// In UE 1.1, on the ACK of a Close Command.
const CLOSE_EXTENSION: u8 = 9;

// SES opcodes.
const DEFERRABLE: [u8; 2] = [0x08, 0x0B];
const READY_TO_RESTART: u8 = 0x0C;
const RENDEZVOUS: [u8; 2] = [0x06, 0x0A];
const ATOMIC: [u8; 5] = [0x03, 0x04, 0x0D, 0x0E, 0x11];
/// UE 1.1's SYNC_WRITE and SYNC_ATOMIC.
const SYNC: [u8; 2] = [0x10, 0x11];
/// CSWAP to MSWAP.
const TWO_OPERANDS: std::ops::RangeInclusive<u8> = 0x0D..=0x13;

const SOURCE_AND_DESTINATION: &Layout = &[("spdcid", 16), ("dpdcid", 16)];
const TOKENS: &Layout = &[("initiator_token", 32), ("target_token", 32)];
const BUFFER_OFFSET: &Layout = &[("buffer_offset", 64)];
const MATCH_BITS: &Layout = &[("match_bits", 64)];
const HEADER_DATA: &Layout = &[("header_data", 64)];

/// A packet's headers. Those that it lacks are empty.
#[derive(Default, Serialize)]
pub struct Headers {
    #[serde(skip_serializing_if = "Fields::is_empty")]
    pub tss: Fields,
    pub pds: Fields,
    pub ses: Fields,
    #[serde(skip_serializing_if = "Fields::is_empty")]
    pub sync: Fields,
    #[serde(skip_serializing_if = "Fields::is_empty")]
    pub rendezvous: Fields,
    pub atomic: Fields,
}

/// Whether all after the first header is encrypted, and ends in an ICV instead of a CRC.
pub fn is_encrypted(packet: &[u8]) -> bool {
    packet.first().is_some_and(|first| first >> 3 == TSS)
}

impl Headers {
    /// Takes the headers off the front of `rest`. On a fault, the fields before it are kept.
    pub fn read(&mut self, rest: &mut &[u8]) -> Result<(), Fault> {
        if is_encrypted(rest) {
            return tss(&mut Reader::new("TSS", rest, &mut self.tss));
        }
        // Where only the reference provider has a flag: the top one of an ACK.
        let has_expected_psn = rest.get(1).is_some_and(|flags| flags & 0x40 != 0);
        pds(&mut Reader::new("PDS", rest, &mut self.pds), has_expected_psn)?;
        let ses = &mut Reader::new("SES", rest, &mut self.ses);
        match self.pds.code("next_hdr") {
            NOTHING => Ok(()),
            size @ SMALL_REQUEST..=STANDARD_REQUEST => {
                request(ses, size)?;
                self.read_extensions(rest)
            }
            form @ RESPONSE..=SMALL_RESPONSE_WITH_DATA => response(ses, form),
            CLOSE_EXTENSION if matches!(self.pds.code("type"), ACK..=ACK_CCX) => Ok(()),
            other => Err(Fault::Undefined(format!("next header {other}"))),
        }
    }

    fn read_extensions(&mut self, rest: &mut &[u8]) -> Result<(), Fault> {
        let opcode = self.ses.code("opcode");
        if SYNC.contains(&opcode) {
            Reader::new("sync", rest, &mut self.sync).take(&[("group", 16), ("count", 16)])?;
        }
        if RENDEZVOUS.contains(&opcode) {
            Reader::new("rendezvous", rest, &mut self.rendezvous).take(&[
                ("eager_length", 32),
                ("read_ri_generation", 8),
                ("read_pid_on_fep", 12),
                ("read_resource_index", 12),
                ("read_offset", 64),
                ("read_memory_key", 64),
            ])?;
        }
        if ATOMIC.contains(&opcode) {
            let mut atomic = Reader::new("atomic", rest, &mut self.atomic);
            atomic.take(&[
                ("atomic_opcode", 8),
                ("datatype", 8),
                ("sem_ctrl", 8),
                (RESERVED, 8),
            ])?;
            if TWO_OPERANDS.contains(&atomic.fields.code("atomic_opcode")) {
                atomic.take(&[("compare", 128), ("swap", 128)])?;
            }
        }
        Ok(())
    }
}

fn tss(tss: &mut Reader) -> Result<(), Fault> {
    tss.take(&[("type", 5), ("sp", 1), (RESERVED, 1), ("an", 1), ("sdi", 24)])?;
    tss.take_if("sp", &[("ssi", 32)], &[])?;
    tss.take(&[("epoch", 16), ("counter", 48)])
}

fn pds(pds: &mut Reader, has_expected_psn: bool) -> Result<(), Fault> {
    pds.take(&[("type", 5)])?;
    let kind = pds.fields.code("type");
    if !(RUD..=ROD_CC).contains(&kind) {
        return Err(Fault::Undefined(format!("PDS type {kind}")));
    }
    pds.take(&[(if kind == CONTROL { "ctl_type" } else { "next_hdr" }, 4), (RESERVED, 1)])?;
    match kind {
        RUD | ROD => sequenced(pds, RESERVED, "clear_psn_offset", &[]),
        RUD_CC | ROD_CC => {
            sequenced(pds, RESERVED, "clear_psn_offset", &[("ccc_id", 8), ("credit_target", 24)])
        }
        CONTROL => sequenced(pds, "isrod", "probe_opaque", &[("payload", 32)]),
        RUDI_REQUEST => pds.take(&[(RESERVED, 1), ("retx", 1), (RESERVED, 20), ("pkt_id", 32)]),
        RUDI_RESPONSE => pds.take(&[("m", 1), ("retx", 1), (RESERVED, 20), ("pkt_id", 32)]),
        UUD => pds.take(&[(RESERVED, 22)]),
        NACK => nack(pds, &[]),
        NACK_CCX => nack(pds, &[("nccx_type", 4), ("nccx_state", 124)]),
        _ => ack(pds, kind, has_expected_psn),
    }
}

/// A request or a control packet, from its flags on.
fn sequenced(
    pds: &mut Reader,
    first_flag: &'static str,
    second_half: &'static str,
    tail: &Layout,
) -> Result<(), Fault> {
    pds.take(&[(first_flag, 1), ("retx", 1), ("ar", 1), ("syn", 1), (RESERVED, 2)])?;
    pds.take(&[(second_half, 16), ("psn", 32), ("spdcid", 16)])?;
    pds.take_if("syn", &[("pdc_info", 4), ("psn_offset", 12)], &[("dpdcid", 16)])?;
    pds.take(tail)
}

fn ack(pds: &mut Reader, kind: u8, has_expected_psn: bool) -> Result<(), Fault> {
    pds.take(&[("m", 1), ("retx", 1), ("p", 1), ("req", 2), (RESERVED, 1)])?;
    pds.take_if("p", &[("probe_opaque", 16)], &[("ack_psn_offset", 16)])?;
    pds.take(&[("cack_psn", 32)])?;
    pds.take(SOURCE_AND_DESTINATION)?;
    if kind != ACK {
        pds.take(&[("cc_type", 4), ("cc_flags", 4), ("mpr", 8)])?;
        pds.take(&[("sack_psn_offset", 16), ("sack_bitmap", 64)])?;
        pds.take(match (kind, pds.fields.code("cc_type")) {
            (ACK_CCX, _) => &[("ccx_state", 128)],
            (_, 0) => &[
                ("service_time", 16),
                ("rc", 1),
                ("rcv_cwnd_pend", 7),
                ("rcvd_bytes", 24),
                ("ooo_count", 16),
            ],
            (_, 1) => &[("credit", 24), (RESERVED, 24), ("ooo_count", 16)],
            _ => &[("cc_state", 64)],
        })?;
    }
    match pds.fields.code("next_hdr") {
        CLOSE_EXTENSION => pds.take(&[
            (RESERVED, 16),
            ("start_psn_method", 8),
            (RESERVED, 8),
            ("expected_psn", 32),
        ]),
        NOTHING if has_expected_psn => pds.take(&[("expected_psn", 32)]),
        _ => Ok(()),
    }
}

fn nack(pds: &mut Reader, tail: &Layout) -> Result<(), Fault> {
    pds.take(&[("m", 1), ("retx", 1), ("nt", 1), (RESERVED, 3)])?;
    pds.take(&[("nack_code", 8), ("vendor_code", 8), ("nack_psn", 32)])?;
    pds.take(SOURCE_AND_DESTINATION)?;
    pds.take(&[("payload", 32)])?;
    pds.take(tail)
}

fn request(ses: &mut Reader, size: u8) -> Result<(), Fault> {
    ses.take(&[(RESERVED, 2), ("opcode", 6), ("ver", 2)])?;
    ses.take(&[("dc", 1), ("ie", 1), ("rel", 1), ("hd", 1), ("eom", 1), ("som", 1)])?;
    ses.take(match size {
        STANDARD_REQUEST => &[("message_id", 16)],
        _ => &[(RESERVED, 2), ("request_length", 14)],
    })?;
    ses.take(&[("ri_generation", 8), ("job_id", 24)])?;
    ses.take(&[(RESERVED, 4), ("pid_on_fep", 12), (RESERVED, 4), ("resource_index", 12)])?;
    match size {
        SMALL_REQUEST => ses.take(BUFFER_OFFSET),
        MEDIUM_REQUEST => {
            ses.take_if("hd", HEADER_DATA, BUFFER_OFFSET)?;
            ses.take(&[("initiator", 32), ("match_bits", 64)])
        }
        _ => {
            let opcode = ses.fields.code("opcode");
            ses.take(if DEFERRABLE.contains(&opcode) { TOKENS } else { BUFFER_OFFSET })?;
            ses.take(&[("initiator", 32)])?;
            ses.take(if opcode == READY_TO_RESTART { TOKENS } else { MATCH_BITS })?;
            let position = [(RESERVED, 18), ("payload_length", 14), ("message_offset", 32)];
            ses.take_if("som", HEADER_DATA, &position)?;
            ses.take(&[("request_length", 32)])
        }
    }
}

fn response(ses: &mut Reader, form: u8) -> Result<(), Fault> {
    ses.take(&[("list", 2), ("opcode", 6), ("ver", 2), ("return_code", 6)])?;
    ses.take(match form {
        RESPONSE => {
            &[("message_id", 16), ("ri_generation", 8), ("job_id", 24), ("modified_length", 32)]
        }
        RESPONSE_WITH_DATA => &[
            ("response_message_id", 16),
            (RESERVED, 8),
            ("job_id", 24),
            ("read_request_message_id", 16),
            (RESERVED, 2),
            ("payload_length", 14),
            ("modified_length", 32),
            ("message_offset", 32),
        ],
        _ => &[
            (RESERVED, 2),
            ("payload_length", 14),
            (RESERVED, 8),
            ("job_id", 24),
            ("original_request_psn", 32),
        ],
    })
}
