//! The frames of a pcap or pcapng file, one at a time.
//!
//! `pcap-file`, which writes our captures, does not read them: it gives up on a whole file over one
//! comment that is not UTF-8, and keeps every interface's options without limit.

use std::io::{self, Read};

use anyhow::{Result, bail, ensure};

/// Far above any frame, with room for a block's options.
const LONGEST_RECORD_BYTES: usize = 1 << 24;
const MOST_INTERFACES: usize = 1 << 16;

const PCAP_MICROSECONDS: u32 = 0xA1B2_C3D4;
const PCAP_NANOSECONDS: u32 = 0xA1B2_3C4D;
const BYTE_ORDER_MARK: u32 = 0x1A2B_3C4D;

const SECTION: u32 = 0x0A0D_0D0A;
const INTERFACE: u32 = 1;
const OBSOLETE_PACKET: u32 = 2;
const SIMPLE_PACKET: u32 = 3;
const ENHANCED_PACKET: u32 = 6;

const OPTION_RESOLUTION: usize = 9;
const OPTION_OFFSET: usize = 14;

pub struct Frame<'a> {
    pub link_type: u16,
    /// Since 1970, if the file says.
    pub time_ns: Option<u64>,
    /// Its length on the wire.
    pub len_bytes: usize,
    /// As much as was kept.
    pub bytes: &'a [u8],
}

pub enum Next<'a> {
    Frame(Frame<'a>),
    End,
    /// The file ends inside a record, as when its writer was killed.
    CutOff {
        is_in_frame: bool,
    },
}

#[derive(Clone, Copy)]
struct Interface {
    link_type: u16,
    snap_bytes: usize,
    ticks_per_second: u128,
    offset_seconds: i64,
}

impl Interface {
    fn new(link_type: u64, snap_bytes: u64, ticks_per_second: u128) -> Self {
        // In pcap, the upper half of the link type describes the FCS.
        let (link_type, snap_bytes) = (link_type as u16, snap_bytes as usize);
        Self { link_type, snap_bytes, ticks_per_second, offset_seconds: 0 }
    }

    fn time_ns(&self, ticks: u64) -> Option<u64> {
        let ns = u128::from(ticks) * 1_000_000_000 / self.ticks_per_second;
        u64::try_from(ns as i128 + i128::from(self.offset_seconds) * 1_000_000_000).ok()
    }
}

pub struct Capture<R> {
    input: R,
    is_pcapng: bool,
    is_big_endian: bool,
    interfaces: Vec<Interface>,
    /// The record being read, from its first byte.
    record: Vec<u8>,
    /// Where in the file that is.
    position: u64,
}

impl<R: Read> Capture<R> {
    pub fn open(input: R) -> Result<Self> {
        let mut capture = Self {
            input,
            is_pcapng: false,
            is_big_endian: false,
            interfaces: Vec::new(),
            record: Vec::new(),
            position: 0,
        };
        let has_magic = capture.fill(4)?;
        ensure!(!capture.record.is_empty(), "it is empty");
        let is_whole = if has_magic && capture.number(0, 4) as u32 == SECTION {
            capture.is_pcapng = true;
            capture.fill_block()?
        } else if has_magic && capture.adopt_order(0, PCAP_MICROSECONDS) {
            capture.read_pcap_header(1_000_000)?
        } else if has_magic && capture.adopt_order(0, PCAP_NANOSECONDS) {
            capture.read_pcap_header(1_000_000_000)?
        } else if let Some(program) = decompressor(&capture.record) {
            bail!("it is compressed; pipe it through {program}, and decode -");
        } else {
            bail!("it is neither pcap nor pcapng: it begins with {:02x?}", capture.record);
        };
        ensure!(is_whole, "it ends inside its header");
        Ok(capture)
    }

    pub fn next(&mut self) -> Result<Next<'_>> {
        loop {
            self.position += self.record.len() as u64;
            self.record.clear();
            if !self.fill(1)? {
                return Ok(Next::End);
            }
            if !self.is_pcapng {
                return self.pcap_frame();
            }
            let is_whole = self.fill_block()?;
            let kind = if self.record.len() >= 4 { self.number(0, 4) as u32 } else { 0 };
            let is_in_frame = matches!(kind, OBSOLETE_PACKET | SIMPLE_PACKET | ENHANCED_PACKET);
            match kind {
                _ if !is_whole => return Ok(Next::CutOff { is_in_frame }),
                _ if is_in_frame => return self.pcapng_frame(kind).map(Next::Frame),
                SECTION => self.interfaces.clear(),
                INTERFACE => self.add_interface()?,
                _ => {}
            }
        }
    }

    fn read_pcap_header(&mut self, ticks_per_second: u128) -> Result<bool> {
        let is_whole = self.fill(24)?;
        if is_whole {
            let (link_type, snap_bytes) = (self.number(20, 4), self.number(16, 4));
            self.interfaces.push(Interface::new(link_type, snap_bytes, ticks_per_second));
        }
        Ok(is_whole)
    }

    fn pcap_frame(&mut self) -> Result<Next<'_>> {
        if !(self.fill(16)? && self.fill_stated(16 + self.number(8, 4))?) {
            return Ok(Next::CutOff { is_in_frame: true });
        }
        let interface = self.interfaces[0];
        let ticks = self.number(0, 4) * interface.ticks_per_second as u64 + self.number(4, 4);
        Ok(Next::Frame(Frame {
            link_type: interface.link_type,
            time_ns: interface.time_ns(ticks),
            len_bytes: self.number(12, 4) as usize,
            bytes: &self.record[16..],
        }))
    }

    /// Reads one pcapng block, and returns whether it is all there.
    fn fill_block(&mut self) -> Result<bool> {
        if !self.fill(12)? {
            return Ok(false);
        }
        if self.number(0, 4) as u32 == SECTION && !self.adopt_order(8, BYTE_ORDER_MARK) {
            return Err(self.damaged("is a section header with no byte-order mark"));
        }
        let len = self.number(4, 4);
        if len < 12 || !len.is_multiple_of(4) {
            return Err(self.damaged(&format!("claims {len} bytes")));
        }
        let is_whole = self.fill_stated(len)?;
        if is_whole && self.number(self.record.len() - 4, 4) != len {
            return Err(self.damaged("has two lengths that differ"));
        }
        Ok(is_whole)
    }

    fn add_interface(&mut self) -> Result<()> {
        let end = self.body_end(16)?;
        let mut interface = Interface::new(self.number(8, 2), self.number(12, 4), 1_000_000);
        let mut at = 16;
        while at + 4 <= end {
            let (code, len) = (self.number(at, 2) as usize, self.number(at + 2, 2) as usize);
            match (code, len) {
                _ if code == 0 || at + 4 + len > end => break,
                (OPTION_RESOLUTION, 1) => {
                    let resolution = self.record[at + 4];
                    let base: u128 = if resolution & 0x80 == 0 { 10 } else { 2 };
                    interface.ticks_per_second = base.saturating_pow((resolution & 0x7F).into());
                }
                (OPTION_OFFSET, 8) => interface.offset_seconds = self.number(at + 4, 8) as i64,
                _ => {}
            }
            at += 4 + len.next_multiple_of(4);
        }
        ensure!(
            self.interfaces.len() < MOST_INTERFACES,
            "it has over {MOST_INTERFACES} interfaces"
        );
        self.interfaces.push(interface);
        Ok(())
    }

    fn pcapng_frame(&self, kind: u32) -> Result<Frame<'_>> {
        let start = if kind == SIMPLE_PACKET { 12 } else { 28 };
        let body = &self.record[start..self.body_end(start)?];
        let id = match kind {
            SIMPLE_PACKET => 0,
            OBSOLETE_PACKET => self.number(8, 2),
            _ => self.number(8, 4),
        };
        let Some(interface) = self.interfaces.get(id as usize) else {
            return Err(self.damaged(&format!("names interface {id}, which is not described")));
        };
        let len_bytes = self.number(start - 4, 4) as usize;
        let (kept_bytes, time_ns) = match (kind, interface.snap_bytes) {
            (SIMPLE_PACKET, 0) => (len_bytes, None),
            (SIMPLE_PACKET, snap_bytes) => (len_bytes.min(snap_bytes), None),
            _ => {
                let ticks = self.number(12, 4) << 32 | self.number(16, 4);
                (self.number(20, 4) as usize, interface.time_ns(ticks))
            }
        };
        let bytes =
            body.get(..kept_bytes).ok_or_else(|| self.damaged("is shorter than its frame"))?;
        Ok(Frame { link_type: interface.link_type, time_ns, len_bytes, bytes })
    }

    /// Where the body of a block ends, whose fixed part must reach `fixed_bytes`.
    fn body_end(&self, fixed_bytes: usize) -> Result<usize> {
        let end = self.record.len() - 4;
        if end < fixed_bytes { Err(self.damaged("is too short for its type")) } else { Ok(end) }
    }

    /// Takes the byte order in which the word at `at` is `magic`, if there is one.
    fn adopt_order(&mut self, at: usize, magic: u32) -> bool {
        [false, true].into_iter().any(|is_big_endian| {
            self.is_big_endian = is_big_endian;
            self.number(at, 4) as u32 == magic
        })
    }

    fn number(&self, at: usize, len: usize) -> u64 {
        let bytes = self.record[at..at + len].iter();
        let append = |number: u64, &byte: &u8| number << 8 | u64::from(byte);
        if self.is_big_endian { bytes.fold(0, append) } else { bytes.rev().fold(0, append) }
    }

    /// Like [`fill`](Self::fill), for a length that the file gave.
    fn fill_stated(&mut self, len: u64) -> Result<bool> {
        if len > LONGEST_RECORD_BYTES as u64 {
            return Err(self.damaged(&format!("claims {len} bytes")));
        }
        Ok(self.fill(len as usize)?)
    }

    /// Reads on until the record has `len` bytes, and returns whether the file had as many.
    fn fill(&mut self, len: usize) -> io::Result<bool> {
        let missing = len.saturating_sub(self.record.len());
        Ok(self.input.by_ref().take(missing as u64).read_to_end(&mut self.record)? == missing)
    }

    fn damaged(&self, how: &str) -> anyhow::Error {
        anyhow::anyhow!("it is damaged: the record at byte {} {how}", self.position)
    }
}

/// The program that unpacks a file which begins so. Wireshark can save all three.
fn decompressor(start: &[u8]) -> Option<&'static str> {
    match start {
        [0x1F, 0x8B, ..] => Some("zcat"),
        [0x28, 0xB5, 0x2F, 0xFD] => Some("zstdcat"),
        [0x04, 0x22, 0x4D, 0x18] => Some("lz4cat"),
        _ => None,
    }
}
