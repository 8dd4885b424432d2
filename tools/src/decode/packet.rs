//! What a frame holds: its packets' headers, and the verdict on their CRCs.

use serde::Serialize;
use uenic::PAYLOAD_MTUS;

use super::capture::Frame;
use super::datagram::{Datagram, Route, TRAILER_BYTES};
use super::fields::Fault;
use super::headers::{Headers, is_encrypted};
use super::{Fabric, cut_short};

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Crc {
    Good,
    Bad,
    /// The fabric has none, or the packet is encrypted.
    None,
    /// A switch cut it off.
    Trimmed,
    /// The capture did.
    NotCaptured,
}

#[derive(Serialize)]
pub struct Packet {
    #[serde(flatten)]
    pub route: Route,
    #[serde(flatten)]
    pub headers: Headers,
    /// What lies between the headers and the CRC on the wire, if the headers are whole.
    pub bytes_left_over: Option<usize>,
    pub crc: Crc,
    #[serde(skip)]
    pub error: Option<String>,
}

/// One packet, or several that the kernel had joined. The error says what the frame is instead.
pub fn dissect(frame: &Frame, fabric: &Fabric) -> Result<Vec<Packet>, String> {
    let datagram = Datagram::find(frame, fabric)?;
    let whole = Packet::read(&datagram, datagram.bytes, datagram.len_bytes, fabric);
    let may_be_batch = matches!(whole.crc, Crc::Bad | Crc::NotCaptured);
    let Some(step) = may_be_batch.then(|| segment_bytes(&datagram, &whole)).flatten() else {
        return Ok(vec![whole]);
    };
    let segment = |(index, bytes): (usize, &[u8])| {
        Packet::read(&datagram, bytes, step.min(datagram.len_bytes - index * step), fabric)
    };
    Ok(datagram.bytes.chunks(step).enumerate().map(segment).collect())
}

/// A capture on a host sees a segmentation-offload batch as one datagram, with no word of where
/// its packets end. So this tries each length that the first may have, and lets its CRC decide.
fn segment_bytes(datagram: &Datagram, whole: &Packet) -> Option<usize> {
    let overhead_bytes = datagram.len_bytes - whole.bytes_left_over?;
    let Headers { ses, rendezvous, .. } = &whole.headers;
    let stated = [ses.get("payload_length"), ses.get("request_length")];
    let stated = stated.into_iter().chain([rendezvous.get("eager_length")]).flatten();
    let payloads = stated.map(|bytes| bytes as usize).chain([0]).chain(PAYLOAD_MTUS);
    payloads.map(|payload_bytes| payload_bytes.saturating_add(overhead_bytes)).find(|&len| {
        let trailers = datagram.bytes.get(..len).and_then(|first| datagram.trailers(first));
        trailers.is_some_and(|(found, right)| found == right)
    })
}

impl Packet {
    /// `bytes` is what was captured of a packet of `len_bytes`.
    fn read(datagram: &Datagram, bytes: &[u8], len_bytes: usize, fabric: &Fabric) -> Self {
        let mut error = None;
        let crc = match datagram.trailers(bytes) {
            _ if datagram.is_trimmed => Crc::Trimmed,
            _ if fabric.no_crc || len_bytes > TRAILER_BYTES && is_encrypted(bytes) => Crc::None,
            _ if bytes.len() < len_bytes => Crc::NotCaptured,
            Some((found, right)) if found == right => Crc::Good,
            Some((found, right)) => {
                error = Some(format!("bad CRC: {found:08x}, not {right:08x}"));
                Crc::Bad
            }
            None => Crc::Bad,
        };
        let trailer_bytes = if matches!(crc, Crc::None | Crc::Trimmed) { 0 } else { TRAILER_BYTES };
        let body_bytes = len_bytes.saturating_sub(trailer_bytes);
        let lost_bytes = body_bytes.saturating_sub(bytes.len());
        let mut rest = &bytes[..body_bytes - lost_bytes];
        let mut headers = Headers::default();
        let read = headers.read(&mut rest);
        let bytes_left_over = read.is_ok().then_some(rest.len() + lost_bytes);
        let fault = match read {
            Ok(()) => None,
            // A switch need keep no more than the NACK takes.
            Err(Fault::Short(header)) if datagram.is_trimmed && header != "PDS" => None,
            Err(Fault::Short(header)) => Some(cut_short(header, lost_bytes > 0)),
            Err(Fault::Undefined(what)) => Some(format!("{what} is undefined")),
        };
        let route = datagram.route.clone();
        Self { route, headers, bytes_left_over, crc, error: error.or(fault) }
    }
}
