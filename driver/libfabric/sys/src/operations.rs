//! Objects, and the tables of functions that they point to.

use std::ffi::{c_char, c_int};

use crate::*;

/// A slot that the provider answers with `-FI_ENOSYS`. A C caller clears its own arguments away, so
/// one function fits them all.
pub type Absent = unsafe extern "C" fn() -> isize;

type Text = *const c_char;
type Iov = *const iovec;
type Ioc = *const fi_ioc;
type Out = *mut Fid;

/// A pointer to a C function.
macro_rules! c {
    (($($argument:ty),*) -> $result:ty) => { unsafe extern "C" fn($($argument),*) -> $result };
}

structures! {
    fi_provider {
        version: u32,
        fi_version: u32,
        context: [usize; 4],
        name: Text,
        getinfo: c!((u32, Text, Text, u64, *const fi_info, *mut *mut fi_info) -> c_int),
        fabric: c!((*const fi_fabric_attr, Out, Ptr) -> c_int),
        cleanup: Option<c!(() -> ())>,
    }
    fid { fclass: usize, context: Ptr, ops: *const fi_ops, }
    fid_fabric { fid: fid, ops: *const fi_ops_fabric, api_version: u32, }
    fid_domain { fid: fid, ops: *const fi_ops_domain, mr: *const fi_ops_mr, }
    fid_mr { fid: fid, mem_desc: Ptr, key: u64, }
    fid_av { fid: fid, ops: *const fi_ops_av, }
    fid_eq { fid: fid, ops: *const fi_ops_eq, }
    fid_cq { fid: fid, ops: *const fi_ops_cq, }
    fid_cntr { fid: fid, ops: *const fi_ops_cntr, }
    fid_wait { fid: fid, ops: *const fi_ops_wait, }
    fid_poll { fid: fid, ops: *const fi_ops_poll, }
    fid_ep {
        fid: fid,
        ops: *const fi_ops_ep,
        cm: *const fi_ops_cm,
        msg: *const fi_ops_msg,
        rma: *const fi_ops_rma,
        tagged: *const fi_ops_tagged,
        atomic: *const fi_ops_atomic,
        collective: *const fi_ops_collective,
    }
    fi_ops {
        size: usize,
        close: c!((Fid) -> c_int),
        bind: c!((Fid, Fid, u64) -> c_int),
        control: c!((Fid, c_int, Ptr) -> c_int),
        ops_open: Absent,
        tostr: Option<Absent>,
        ops_set: Absent,
    }
    fi_ops_fabric {
        size: usize,
        domain: c!((Fid, *const fi_info, Out, Ptr) -> c_int),
        passive_ep: Absent,
        eq_open: c!((Fid, *const fi_eq_attr, Out, Ptr) -> c_int),
        wait_open: c!((Fid, *const fi_wait_attr, Out) -> c_int),
        trywait: c!((Fid, *const Fid, c_int) -> c_int),
        domain2: Absent,
    }
    fi_ops_domain {
        size: usize,
        av_open: c!((Fid, *mut fi_av_attr, Out, Ptr) -> c_int),
        cq_open: c!((Fid, *mut fi_cq_attr, Out, Ptr) -> c_int),
        endpoint: c!((Fid, *const fi_info, Out, Ptr) -> c_int),
        scalable_ep: Absent,
        cntr_open: c!((Fid, *const fi_cntr_attr, Out, Ptr) -> c_int),
        poll_open: c!((Fid, Ptr, Out) -> c_int),
        stx_ctx: Absent,
        srx_ctx: Absent,
        query_atomic: c!((Fid, u32, u32, *mut fi_atomic_attr, u64) -> c_int),
        query_collective: Absent,
        endpoint2: Absent,
    }
    fi_ops_mr {
        size: usize,
        reg: c!((Fid, Ptr, usize, u64, u64, u64, u64, Out, Ptr) -> c_int),
        regv: c!((Fid, Iov, usize, u64, u64, u64, u64, Out, Ptr) -> c_int),
        regattr: c!((Fid, *const fi_mr_attr, u64, Out) -> c_int),
    }
    fi_ops_av {
        size: usize,
        insert: c!((Fid, Ptr, usize, *mut u64, u64, Ptr) -> c_int),
        insertsvc: c!((Fid, Text, Text, *mut u64, u64, Ptr) -> c_int),
        insertsym: c!((Fid, Text, usize, Text, usize, *mut u64, u64, Ptr) -> c_int),
        remove: c!((Fid, *const u64, usize, u64) -> c_int),
        lookup: c!((Fid, u64, Ptr, *mut usize) -> c_int),
        straddr: c!((Fid, Ptr, *mut c_char, *mut usize) -> Text),
        av_set: Absent,
    }
    fi_ops_eq {
        size: usize,
        read: c!((Fid, *mut u32, Ptr, usize, u64) -> isize),
        readerr: c!((Fid, *mut fi_eq_err_entry, u64) -> isize),
        write: c!((Fid, u32, Ptr, usize, u64) -> isize),
        sread: c!((Fid, *mut u32, Ptr, usize, c_int, u64) -> isize),
        strerror: c!((Fid, c_int, Ptr, *mut c_char, usize) -> Text),
    }
    fi_ops_cq {
        size: usize,
        read: c!((Fid, Ptr, usize) -> isize),
        readfrom: c!((Fid, Ptr, usize, *mut u64) -> isize),
        readerr: c!((Fid, *mut fi_cq_err_entry, u64) -> isize),
        sread: c!((Fid, Ptr, usize, Ptr, c_int) -> isize),
        sreadfrom: c!((Fid, Ptr, usize, *mut u64, Ptr, c_int) -> isize),
        signal: c!((Fid) -> c_int),
        strerror: c!((Fid, c_int, Ptr, *mut c_char, usize) -> Text),
    }
    fi_ops_cntr {
        size: usize,
        read: c!((Fid) -> u64),
        readerr: c!((Fid) -> u64),
        add: c!((Fid, u64) -> c_int),
        set: c!((Fid, u64) -> c_int),
        wait: c!((Fid, u64, c_int) -> c_int),
        adderr: c!((Fid, u64) -> c_int),
        seterr: c!((Fid, u64) -> c_int),
    }
    fi_ops_wait { size: usize, wait: c!((Fid, c_int) -> c_int), }
    fi_ops_poll {
        size: usize,
        poll: c!((Fid, *mut Ptr, c_int) -> c_int),
        poll_add: c!((Fid, Fid, u64) -> c_int),
        poll_del: c!((Fid, Fid, u64) -> c_int),
    }
    fi_ops_ep {
        size: usize,
        cancel: c!((Fid, Ptr) -> isize),
        getopt: c!((Fid, c_int, c_int, Ptr, *mut usize) -> c_int),
        setopt: c!((Fid, c_int, c_int, Ptr, usize) -> c_int),
        tx_ctx: Absent,
        rx_ctx: Absent,
        rx_size_left: Absent,
        tx_size_left: Absent,
    }
    fi_ops_cm {
        size: usize,
        setname: c!((Fid, Ptr, usize) -> c_int),
        getname: c!((Fid, Ptr, *mut usize) -> c_int),
        getpeer: Absent,
        connect: Absent,
        listen: Absent,
        accept: Absent,
        reject: Absent,
        shutdown: Absent,
        join: Absent,
    }
    fi_ops_msg {
        size: usize,
        recv: c!((Fid, Ptr, usize, Ptr, u64, Ptr) -> isize),
        recvv: c!((Fid, Iov, Ptr, usize, u64, Ptr) -> isize),
        recvmsg: c!((Fid, *const fi_msg, u64) -> isize),
        send: c!((Fid, Ptr, usize, Ptr, u64, Ptr) -> isize),
        sendv: c!((Fid, Iov, Ptr, usize, u64, Ptr) -> isize),
        sendmsg: c!((Fid, *const fi_msg, u64) -> isize),
        inject: c!((Fid, Ptr, usize, u64) -> isize),
        senddata: c!((Fid, Ptr, usize, Ptr, u64, u64, Ptr) -> isize),
        injectdata: c!((Fid, Ptr, usize, u64, u64) -> isize),
    }
    fi_ops_tagged {
        size: usize,
        recv: c!((Fid, Ptr, usize, Ptr, u64, u64, u64, Ptr) -> isize),
        recvv: c!((Fid, Iov, Ptr, usize, u64, u64, u64, Ptr) -> isize),
        recvmsg: c!((Fid, *const fi_msg_tagged, u64) -> isize),
        send: c!((Fid, Ptr, usize, Ptr, u64, u64, Ptr) -> isize),
        sendv: c!((Fid, Iov, Ptr, usize, u64, u64, Ptr) -> isize),
        sendmsg: c!((Fid, *const fi_msg_tagged, u64) -> isize),
        inject: c!((Fid, Ptr, usize, u64, u64) -> isize),
        senddata: c!((Fid, Ptr, usize, Ptr, u64, u64, u64, Ptr) -> isize),
        injectdata: c!((Fid, Ptr, usize, u64, u64, u64) -> isize),
    }
    fi_ops_rma {
        size: usize,
        read: c!((Fid, Ptr, usize, Ptr, u64, u64, u64, Ptr) -> isize),
        readv: c!((Fid, Iov, Ptr, usize, u64, u64, u64, Ptr) -> isize),
        readmsg: c!((Fid, *const fi_msg_rma, u64) -> isize),
        write: c!((Fid, Ptr, usize, Ptr, u64, u64, u64, Ptr) -> isize),
        writev: c!((Fid, Iov, Ptr, usize, u64, u64, u64, Ptr) -> isize),
        writemsg: c!((Fid, *const fi_msg_rma, u64) -> isize),
        inject: c!((Fid, Ptr, usize, u64, u64, u64) -> isize),
        writedata: c!((Fid, Ptr, usize, Ptr, u64, u64, u64, u64, Ptr) -> isize),
        injectdata: c!((Fid, Ptr, usize, u64, u64, u64, u64) -> isize),
    }
    fi_ops_atomic {
        size: usize,
        write: c!((Fid, Ptr, usize, Ptr, u64, u64, u64, u32, u32, Ptr) -> isize),
        writev: c!((Fid, Ioc, Ptr, usize, u64, u64, u64, u32, u32, Ptr) -> isize),
        writemsg: c!((Fid, *const fi_msg_atomic, u64) -> isize),
        inject: c!((Fid, Ptr, usize, u64, u64, u64, u32, u32) -> isize),
        readwrite: c!((Fid, Ptr, usize, Ptr, Ptr, Ptr, u64, u64, u64, u32, u32, Ptr) -> isize),
        readwritev: c!((Fid, Ioc, Ptr, usize, Ioc, Ptr, usize, u64, u64, u64, u32, u32, Ptr) -> isize),
        readwritemsg: c!((Fid, *const fi_msg_atomic, Ioc, Ptr, usize, u64) -> isize),
        compwrite: c!((Fid, Ptr, usize, Ptr, Ptr, Ptr, Ptr, Ptr, u64, u64, u64, u32, u32, Ptr) -> isize),
        compwritev: c!((Fid, Ioc, Ptr, usize, Ioc, Ptr, usize, Ioc, Ptr, usize, u64, u64, u64, u32, u32, Ptr) -> isize),
        compwritemsg: c!((Fid, *const fi_msg_atomic, Ioc, Ptr, usize, Ioc, Ptr, usize, u64) -> isize),
        writevalid: c!((Fid, u32, u32, *mut usize) -> c_int),
        readwritevalid: c!((Fid, u32, u32, *mut usize) -> c_int),
        compwritevalid: c!((Fid, u32, u32, *mut usize) -> c_int),
    }
    fi_ops_collective {
        size: usize,
        barrier: Absent,
        broadcast: Absent,
        alltoall: Absent,
        allreduce: Absent,
        allgather: Absent,
        reduce_scatter: Absent,
        reduce: Absent,
        scatter: Absent,
        gather: Absent,
        msg: Absent,
        barrier2: Absent,
    }
}
