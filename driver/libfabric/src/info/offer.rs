//! What the provider can do, cut to what the hints ask for.

use uenic_libfabric_sys::*;

use crate::error::{Errno, Result};
use crate::library::inform;
use crate::naming::PORT_BLOCK_LEN;
use crate::settings::{self, MAX_DEPTH};

/// Up to here a payload is copied when it is posted, which is cheaper than lending it.
pub(crate) const INJECT_BYTES: usize = 4096;
pub(crate) const MAX_MESSAGE_BYTES: usize = u32::MAX as usize;
pub(crate) const IOV_LIMIT: usize = 4;

const MESSAGES: u64 = FI_MSG | FI_TAGGED;
const ONE_SIDED: u64 = FI_RMA | FI_ATOMIC;
const MESSAGE_ROLES: u64 = FI_SEND | FI_RECV;
const ONE_SIDED_ROLES: u64 = FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
const TX_CAPS: u64 = MESSAGES | ONE_SIDED | FI_SEND | FI_READ | FI_WRITE;
const RX_CAPS: u64 = MESSAGES
    | ONE_SIDED
    | (FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE)
    | (FI_DIRECTED_RECV | FI_MULTI_RECV | FI_SOURCE | FI_RMA_EVENT);
/// A send completes once the peer has it, which meets the three levels.
pub(crate) const TX_FLAGS: u64 =
    FI_COMPLETION | FI_INJECT | FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE;
pub(crate) const RX_FLAGS: u64 = FI_COMPLETION | FI_MULTI_RECV;
/// libfabric's way to say that any of the 64 bits can be ignored by itself.
const ANY_TAG_FORMAT: u64 = 0xaaaa_aaaa_aaaa_aaaa;
/// "UE".
const PROTOCOL: u32 = FI_PROV_SPECIFIC | 0x5545;
/// Queues and counters take only memory. A count has to be given all the same.
const PLENTY: usize = 4096;

/// A copy of the hints, in which what was left out is zero.
pub(crate) struct Hints {
    pub(crate) info: fi_info,
    pub(crate) tx: fi_tx_attr,
    pub(crate) rx: fi_rx_attr,
    pub(crate) ep: fi_ep_attr,
    pub(crate) domain: fi_domain_attr,
    pub(crate) fabric: fi_fabric_attr,
}

impl Hints {
    /// # Safety
    /// `info` is null or valid, and so are its pointers.
    pub(crate) unsafe fn copy(info: *const fi_info) -> Self {
        /// # Safety
        /// `part` is null or valid, and all zeros are a `T`.
        unsafe fn or_zero<T: Copy>(part: *const T) -> T {
            // SAFETY: the caller's promise.
            unsafe { part.as_ref().copied().unwrap_or_else(|| std::mem::zeroed()) }
        }
        // SAFETY: the caller's promise, and these structures hold only numbers and pointers.
        unsafe {
            let info = or_zero(info);
            Self {
                info,
                tx: or_zero(info.tx_attr),
                rx: or_zero(info.rx_attr),
                ep: or_zero(info.ep_attr),
                domain: or_zero(info.domain_attr),
                fabric: or_zero(info.fabric_attr),
            }
        }
    }
}

pub(crate) struct Offer {
    pub(crate) caps: u64,
    pub(crate) tx: fi_tx_attr,
    pub(crate) rx: fi_rx_attr,
    pub(crate) ep: fi_ep_attr,
    pub(crate) domain: fi_domain_attr,
}

fn require(is_met: bool, what: &str) -> Result<()> {
    if !is_met {
        inform(&format!("cannot meet the hint for {what}"));
    }
    is_met.then_some(()).ok_or(Errno::NO_DATA)
}

/// Gives `$most`, and refuses a hint above that.
macro_rules! at_most {
    ($hint:expr, $most:expr) => {
        require($hint <= $most, stringify!($hint)).map(|()| $most)?
    };
}

/// Gives the hint, and refuses one with other bits than `$allowed`.
macro_rules! among {
    ($hint:expr, $allowed:expr) => {
        require($hint & !($allowed) == 0, stringify!($hint)).map(|()| $hint)?
    };
}

fn or<T: Default + PartialEq>(hint: T, default: T) -> T {
    if hint == T::default() { default } else { hint }
}

impl Offer {
    /// A site that `reaches_out` leads to other hosts.
    pub(crate) fn new(api: u32, hints: &Hints, reaches_out: bool, is_card: bool) -> Result<Self> {
        let Hints { info, tx, rx, ep, domain, .. } = hints;
        let reach = FI_LOCAL_COMM | if reaches_out { FI_REMOTE_COMM } else { 0 };
        let ep = endpoint_attributes(ep)?;
        require(info.addr_format <= FI_SOCKADDR_IN6, "addr_format")?;
        require(info.handle.is_null(), "handle")?;
        let all = TX_CAPS | RX_CAPS | reach;
        let asked = among!(info.caps, all) | among!(tx.caps, all) | among!(rx.caps, all);
        let caps = if info.caps == 0 { all } else { with_implied(asked) | reach };
        let (send_depth, receive_depth) = settings::depths().map_err(|_| Errno::NO_DATA)?;
        require(tx.size.max(rx.size) <= MAX_DEPTH, "a queue's size")?;
        let tx = fi_tx_attr {
            caps: caps & TX_CAPS,
            mode: 0,
            op_flags: among!(tx.op_flags, TX_FLAGS),
            msg_order: among!(tx.msg_order, FI_ORDER_SAS) | FI_ORDER_SAS,
            comp_order: among!(tx.comp_order, 0),
            inject_size: at_most!(tx.inject_size, INJECT_BYTES),
            size: or(tx.size, send_depth),
            iov_limit: at_most!(tx.iov_limit, IOV_LIMIT),
            rma_iov_limit: at_most!(tx.rma_iov_limit, 1),
            tclass: tx.tclass,
        };
        let rx = fi_rx_attr {
            caps: caps & RX_CAPS,
            mode: 0,
            op_flags: among!(rx.op_flags, RX_FLAGS),
            msg_order: among!(rx.msg_order, FI_ORDER_SAS) | FI_ORDER_SAS,
            comp_order: among!(rx.comp_order, 0),
            total_buffered_recv: 0,
            size: or(rx.size, receive_depth),
            iov_limit: at_most!(rx.iov_limit, IOV_LIMIT),
        };
        // A card is not asked, so these are the tables of its smallest firmware.
        let tables = match info.addr_format {
            _ if is_card => (16, 128),
            FI_FORMAT_UNSPEC => (crate::settings::endpoints()?.unwrap_or(256), 16_384),
            _ => (PORT_BLOCK_LEN.into(), 16_384),
        };
        Ok(Self { caps, tx, rx, ep, domain: domain_attributes(api, domain, reach, tables)? })
    }
}

/// Asking for no kind of operation means all, and asking for no role means every role.
fn with_implied(mut caps: u64) -> u64 {
    if caps & (MESSAGES | ONE_SIDED) == 0 {
        caps |= MESSAGES | ONE_SIDED;
    }
    for (kinds, roles) in [(MESSAGES, MESSAGE_ROLES), (ONE_SIDED, ONE_SIDED_ROLES)] {
        if caps & kinds != 0 && caps & roles == 0 {
            caps |= roles;
        }
    }
    caps
}

fn endpoint_attributes(ep: &fi_ep_attr) -> Result<fi_ep_attr> {
    require(or(ep.r#type, FI_EP_RDM) == FI_EP_RDM, "ep.type")?;
    require(or(ep.protocol, PROTOCOL) == PROTOCOL, "ep.protocol")?;
    Ok(fi_ep_attr {
        r#type: FI_EP_RDM,
        protocol: PROTOCOL,
        protocol_version: at_most!(ep.protocol_version, 1),
        max_msg_size: at_most!(ep.max_msg_size, MAX_MESSAGE_BYTES),
        msg_prefix_size: 0,
        max_order_raw_size: among!(ep.max_order_raw_size, 0),
        max_order_war_size: among!(ep.max_order_war_size, 0),
        max_order_waw_size: among!(ep.max_order_waw_size, 0),
        mem_tag_format: or(ep.mem_tag_format, ANY_TAG_FORMAT),
        tx_ctx_cnt: at_most!(ep.tx_ctx_cnt, 1),
        rx_ctx_cnt: at_most!(ep.rx_ctx_cnt, 1),
        auth_key_size: 0,
        auth_key: std::ptr::null_mut(),
    })
}

fn domain_attributes(
    api: u32,
    domain: &fi_domain_attr,
    reach: u64,
    (endpoints, regions): (usize, usize),
) -> Result<fi_domain_attr> {
    require(domain.mr_mode != FI_MR_BASIC, "FI_MR_BASIC")?;
    let has_old_modes = api < version(1, 5) || domain.mr_mode == FI_MR_SCALABLE;
    Ok(fi_domain_attr {
        domain: domain.domain,
        name: std::ptr::null_mut(),
        // Every level is met, and MPICH wants to hear its own.
        threading: or(domain.threading, FI_THREAD_SAFE),
        control_progress: or(domain.control_progress, FI_PROGRESS_AUTO),
        data_progress: or(domain.data_progress, FI_PROGRESS_MANUAL),
        resource_mgmt: FI_RM_ENABLED,
        // Both are offered. Naming one unasked tells some applications that it is the only one.
        av_type: domain.av_type,
        mr_mode: if has_old_modes { FI_MR_SCALABLE } else { 0 },
        mr_key_size: at_most!(domain.mr_key_size, size_of::<u32>()),
        cq_data_size: at_most!(domain.cq_data_size, size_of::<u32>()),
        cq_cnt: at_most!(domain.cq_cnt, PLENTY),
        ep_cnt: at_most!(domain.ep_cnt, endpoints),
        tx_ctx_cnt: at_most!(domain.tx_ctx_cnt, endpoints),
        rx_ctx_cnt: at_most!(domain.rx_ctx_cnt, endpoints),
        max_ep_tx_ctx: at_most!(domain.max_ep_tx_ctx, 1),
        max_ep_rx_ctx: at_most!(domain.max_ep_rx_ctx, 1),
        max_ep_stx_ctx: among!(domain.max_ep_stx_ctx, 0),
        max_ep_srx_ctx: among!(domain.max_ep_srx_ctx, 0),
        cntr_cnt: at_most!(domain.cntr_cnt, PLENTY),
        mr_iov_limit: at_most!(domain.mr_iov_limit, 1),
        caps: among!(domain.caps, reach) | reach,
        mode: 0,
        auth_key: std::ptr::null_mut(),
        auth_key_size: 0,
        max_err_data: 0,
        mr_cnt: at_most!(domain.mr_cnt, regions),
        tclass: domain.tclass,
    })
}
