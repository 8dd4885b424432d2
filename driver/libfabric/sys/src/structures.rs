//! Attributes, messages and queue entries. C's enumerations are `u32`.

use std::ffi::{c_char, c_int};

use crate::{Fid, Ptr};

structures! {
    iovec { iov_base: Ptr, iov_len: usize, }
    fi_ioc { addr: Ptr, count: usize, }
    fi_tx_attr {
        caps: u64,
        mode: u64,
        op_flags: u64,
        msg_order: u64,
        comp_order: u64,
        inject_size: usize,
        size: usize,
        iov_limit: usize,
        rma_iov_limit: usize,
        tclass: u32,
    }
    fi_rx_attr {
        caps: u64,
        mode: u64,
        op_flags: u64,
        msg_order: u64,
        comp_order: u64,
        total_buffered_recv: usize,
        size: usize,
        iov_limit: usize,
    }
    fi_ep_attr {
        r#type: u32,
        protocol: u32,
        protocol_version: u32,
        max_msg_size: usize,
        msg_prefix_size: usize,
        max_order_raw_size: usize,
        max_order_war_size: usize,
        max_order_waw_size: usize,
        mem_tag_format: u64,
        tx_ctx_cnt: usize,
        rx_ctx_cnt: usize,
        auth_key_size: usize,
        auth_key: *mut u8,
    }
    fi_domain_attr {
        domain: Fid,
        name: *mut c_char,
        threading: u32,
        control_progress: u32,
        data_progress: u32,
        resource_mgmt: u32,
        av_type: u32,
        mr_mode: c_int,
        mr_key_size: usize,
        cq_data_size: usize,
        cq_cnt: usize,
        ep_cnt: usize,
        tx_ctx_cnt: usize,
        rx_ctx_cnt: usize,
        max_ep_tx_ctx: usize,
        max_ep_rx_ctx: usize,
        max_ep_stx_ctx: usize,
        max_ep_srx_ctx: usize,
        cntr_cnt: usize,
        mr_iov_limit: usize,
        caps: u64,
        mode: u64,
        auth_key: *mut u8,
        auth_key_size: usize,
        max_err_data: usize,
        mr_cnt: usize,
        tclass: u32,
    }
    fi_fabric_attr {
        fabric: Fid,
        name: *mut c_char,
        prov_name: *mut c_char,
        prov_version: u32,
        api_version: u32,
    }
    fi_info {
        next: *mut fi_info,
        caps: u64,
        mode: u64,
        addr_format: u32,
        src_addrlen: usize,
        dest_addrlen: usize,
        src_addr: Ptr,
        dest_addr: Ptr,
        handle: Fid,
        tx_attr: *mut fi_tx_attr,
        rx_attr: *mut fi_rx_attr,
        ep_attr: *mut fi_ep_attr,
        domain_attr: *mut fi_domain_attr,
        fabric_attr: *mut fi_fabric_attr,
        nic: Fid,
    }
    fi_alias { fid: *mut Fid, flags: u64, }
    fi_av_attr {
        r#type: u32,
        rx_ctx_bits: c_int,
        count: usize,
        ep_per_node: usize,
        name: *const c_char,
        map_addr: Ptr,
        flags: u64,
    }
    fi_mr_attr {
        mr_iov: *const iovec,
        iov_count: usize,
        access: u64,
        offset: u64,
        requested_key: u64,
        context: Ptr,
        auth_key_size: usize,
        auth_key: *mut u8,
        iface: u32,
        device: u64,
    }
    fi_mr_raw_attr { flags: u64, base_addr: *mut u64, raw_key: *mut u8, key_size: *mut usize, }
    fi_mr_map_raw { flags: u64, base_addr: u64, raw_key: *mut u8, key_size: usize, key: *mut u64, }
    fi_wait_attr { wait_obj: u32, flags: u64, }
    fi_eq_attr { size: usize, flags: u64, wait_obj: u32, signaling_vector: c_int, wait_set: Fid, }
    fi_eq_entry { fid: Fid, context: Ptr, data: u64, }
    fi_eq_err_entry {
        fid: Fid,
        context: Ptr,
        data: u64,
        err: c_int,
        prov_errno: c_int,
        err_data: Ptr,
        err_data_size: usize,
    }
    fi_cq_attr {
        size: usize,
        flags: u64,
        format: u32,
        wait_obj: u32,
        signaling_vector: c_int,
        wait_cond: u32,
        wait_set: Fid,
    }
    fi_cq_entry { op_context: Ptr, }
    fi_cq_msg_entry { op_context: Ptr, flags: u64, len: usize, }
    fi_cq_data_entry { op_context: Ptr, flags: u64, len: usize, buf: Ptr, data: u64, }
    fi_cq_tagged_entry { op_context: Ptr, flags: u64, len: usize, buf: Ptr, data: u64, tag: u64, }
    fi_cq_err_entry {
        op_context: Ptr,
        flags: u64,
        len: usize,
        buf: Ptr,
        data: u64,
        tag: u64,
        olen: usize,
        err: c_int,
        prov_errno: c_int,
        err_data: Ptr,
        err_data_size: usize,
    }
    fi_cntr_attr { events: u32, wait_obj: u32, wait_set: Fid, flags: u64, }
    fi_msg {
        msg_iov: *const iovec,
        desc: Ptr,
        iov_count: usize,
        addr: u64,
        context: Ptr,
        data: u64,
    }
    fi_msg_tagged {
        msg_iov: *const iovec,
        desc: Ptr,
        iov_count: usize,
        addr: u64,
        tag: u64,
        ignore: u64,
        context: Ptr,
        data: u64,
    }
    fi_rma_iov { addr: u64, len: usize, key: u64, }
    fi_rma_ioc { addr: u64, count: usize, key: u64, }
    fi_msg_rma {
        msg_iov: *const iovec,
        desc: Ptr,
        iov_count: usize,
        addr: u64,
        rma_iov: *const fi_rma_iov,
        rma_iov_count: usize,
        context: Ptr,
        data: u64,
    }
    fi_atomic_attr { count: usize, size: usize, }
    fi_msg_atomic {
        msg_iov: *const fi_ioc,
        desc: Ptr,
        iov_count: usize,
        addr: u64,
        rma_iov: *const fi_rma_ioc,
        rma_iov_count: usize,
        datatype: u32,
        op: u32,
        context: Ptr,
        data: u64,
    }
}
