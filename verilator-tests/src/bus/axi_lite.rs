//! The host on the BAR's AXI4-Lite port.

use super::{Outgoing, Stalls};
use crate::{Design, Port};

/// No access may take longer, whatever the card is doing.
const PATIENCE_CYCLES: u64 = 400;

/// A channel that the model drives.
struct Request {
    valid: Port,
    ready: Port,
    payload: Vec<Port>,
    waiting: Option<[u64; 2]>,
    is_offered: bool,
}

impl Request {
    fn new(design: &Design, channel: &str, payload: &[&str]) -> Self {
        let port = |name: &str| design.port(&format!("s_axil_{channel}{name}"));
        let payload = payload.iter().map(|name| port(name)).collect();
        Self {
            valid: port("valid"),
            ready: port("ready"),
            payload,
            waiting: None,
            is_offered: false,
        }
    }

    fn drive(&mut self, design: &mut Design, stalls: &mut Stalls) {
        if let Some(values) = self.waiting.take_if(|_| stalls.allows()) {
            self.payload.iter().zip(values).for_each(|(&port, value)| design.set(port, value));
            self.is_offered = true;
        }
        design.set(self.valid, self.is_offered.into());
    }

    fn sample(&mut self, design: &Design) {
        self.is_offered = self.is_offered && !design.is_high(self.ready);
    }

    fn is_done(&self) -> bool {
        self.waiting.is_none() && !self.is_offered
    }
}

/// The master on a design's `s_axil_*` ports. One read and one write may be under way at once.
pub struct AxiLiteMaster {
    /// On all five channels.
    pub stalls: Stalls,
    ar: Request,
    aw: Request,
    w: Request,
    r: Outgoing,
    b: Outgoing,
    /// The cycles that the access under way has taken so far.
    read_cycles: Option<u64>,
    write_cycles: Option<u64>,
    last_read: u32,
}

impl AxiLiteMaster {
    /// Starts with no access under way.
    pub fn new(design: &Design, stalls: Stalls) -> Self {
        Self {
            stalls,
            ar: Request::new(design, "ar", &["addr"]),
            aw: Request::new(design, "aw", &["addr"]),
            w: Request::new(design, "w", &["data", "strb"]),
            r: Outgoing::new(design, "s_axil_r", &["resp", "data"]),
            b: Outgoing::new(design, "s_axil_b", &["resp"]),
            read_cycles: None,
            write_cycles: None,
            last_read: 0,
        }
    }

    /// Starts a read. Its value is in [`last_read`](Self::last_read) once the master is idle.
    pub fn start_read(&mut self, offset: u32) {
        assert!(self.read_cycles.replace(0).is_none(), "a read is under way");
        self.ar.waiting = Some([offset.into(), 0]);
    }

    /// Starts a write of the bytes that `strobes` picks.
    pub fn start_write(&mut self, offset: u32, value: u32, strobes: u8) {
        assert!(self.write_cycles.replace(0).is_none(), "a write is under way");
        self.aw.waiting = Some([offset.into(), 0]);
        self.w.waiting = Some([value.into(), strobes.into()]);
    }

    /// Whether every access has been answered.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.read_cycles.is_none() && self.write_cycles.is_none()
    }

    /// What the latest read returned.
    pub fn last_read(&self) -> u32 {
        self.last_read
    }

    /// Sets the design's inputs for this cycle.
    #[inline]
    pub fn drive(&mut self, design: &mut Design) {
        // Each `valid` fell before its response came.
        if self.is_idle() {
            return;
        }
        for request in [&mut self.ar, &mut self.aw, &mut self.w] {
            request.drive(design, &mut self.stalls);
        }
        self.r.drive(design, true, &mut self.stalls);
        self.b.drive(design, true, &mut self.stalls);
    }

    /// Takes this cycle's transfers, once the design has settled.
    #[inline]
    pub fn sample(&mut self, design: &Design) {
        let awaits_r = self.read_cycles.is_some() && self.ar.is_done();
        let awaits_b = self.write_cycles.is_some() && self.aw.is_done() && self.w.is_done();
        assert!(awaits_r || !self.r.is_offered(design), "s_axil_rvalid without a read");
        assert!(awaits_b || !self.b.is_offered(design), "s_axil_bvalid without a write");
        if self.is_idle() {
            return;
        }
        for (response, cycles) in
            [(&mut self.r, &mut self.read_cycles), (&mut self.b, &mut self.write_cycles)]
        {
            if response.sample(design) {
                assert_eq!(response.get(design, 0), 0, "{}resp", response.name);
                *cycles = None;
            }
            *cycles = cycles.map(|cycles| cycles + 1);
            assert!(
                *cycles < Some(PATIENCE_CYCLES),
                "the BAR hangs, before {}valid",
                response.name
            );
        }
        if self.r.is_offered(design) {
            self.last_read = self.r.get(design, 1) as u32;
        }
        for request in [&mut self.ar, &mut self.aw, &mut self.w] {
            request.sample(design);
        }
    }
}
