//! The core's peripherals and windows, as `regs/local.rdl` describes them.
#![allow(unsafe_code)]

use core::mem::offset_of;
use core::ptr::{with_exposed_provenance, with_exposed_provenance_mut};
use core::sync::atomic::{Ordering, compiler_fence};

use uenic_firmware_iface::retained;
use uenic_regs::{Bus, Readable, Registers, keys, local};
use volatile_register::{RO, WO};

/// A register that the core only reads.
pub type Input = RO<u32>;

/// A register that the core only writes.
#[repr(transparent)]
pub struct Output(WO<u32>);

impl Output {
    /// Writes it.
    #[inline(always)]
    pub fn write(&self, value: u32) {
        // SAFETY: no peripheral writes to the core's memory.
        unsafe { self.0.write(value) }
    }
}

/// Defines a block of registers and the function that gives it, and checks it against the map.
macro_rules! block {
    ($module:ident: $name:ident { $($field:ident: $kind:ident = $register:ident,)* }) => {
        #[doc = concat!("The registers of [`local::", stringify!($module), "`].")]
        #[repr(C)]
        #[allow(missing_docs)]
        pub struct $name { $(pub $field: $kind,)* }

        #[doc = concat!("The core's [`", stringify!($name), "`] block.")]
        #[inline(always)]
        pub fn $module() -> &'static $name {
            const ADDRESS: usize = [$(local::$module::$register),*][0] as usize;
            const {
                $(assert!(ADDRESS + offset_of!($name, $field) == local::$module::$register as usize);)*
            }
            // SAFETY: the block is always there, laid out as checked above, and no read changes it.
            unsafe { &*with_exposed_provenance(ADDRESS) }
        }
    };
}

block!(launch: Launch {
    trial: Output = TRIAL_ADDRESS,
    staged_value: Output = STAGED_VALUE_ADDRESS,
    staged_word: Output = STAGED_WORD_ADDRESS,
    launch: Output = LAUNCH_ADDRESS,
});

block!(system: System {
    events: Input = EVENTS_ADDRESS,
    sleep: Output = SLEEP_ADDRESS,
    time_low: Input = TIME_LOW_ADDRESS,
    time_high: Input = TIME_HIGH_ADDRESS,
    alarm: Output = ALARM_ADDRESS,
    watchdog: Output = WATCHDOG_ADDRESS,
    ready: Output = READY_ADDRESS,
    stop: Output = STOP_ADDRESS,
});

block!(datapath: Commands {
    address_low: Output = ADDRESS_LOW_ADDRESS,
    address_high: Output = ADDRESS_HIGH_ADDRESS,
    head: Output = HEAD_ADDRESS,
    transmit: Output = TRANSMIT_ADDRESS,
    data: Output = DATA_ADDRESS,
    publish: Output = PUBLISH_ADDRESS,
    interrupt: Output = INTERRUPT_ADDRESS,
    fetch: Output = FETCH_ADDRESS,
    fetch_taken: Output = FETCH_TAKEN_ADDRESS,
    frame: Input = FRAME_ADDRESS,
    place: Output = PLACE_ADDRESS,
    release: Output = RELEASE_ADDRESS,
    doorbell: Input = DOORBELL_ADDRESS,
    doorbell_taken: Output = DOORBELL_TAKEN_ADDRESS,
    mirror: Output = MIRROR_ADDRESS,
    data_trim: Output = DATA_TRIM_ADDRESS,
});

impl System {
    /// Nanoseconds since power-on.
    #[inline]
    pub fn now_ns(&self) -> u64 {
        loop {
            let (high, low) = (self.time_high.read(), self.time_low.read());
            if self.time_high.read() == high {
                return u64::from(high) << 32 | u64::from(low);
            }
        }
    }

    /// Tells the watchdog that the program is alive.
    #[inline]
    pub fn feed_watchdog(&self) {
        // The host reads retained memory, so no store to it may be put off for ever.
        compiler_fence(Ordering::Release);
        self.watchdog.write(keys::WATCHDOG);
    }
}

/// The start of the oldest received frame; see [`local::head`]. It is read as plain memory, so that
/// the compiler loads only the words that are used, when they are.
///
/// # Safety
///
/// It may be used only until that frame is released.
#[inline(always)]
pub unsafe fn head<'a, const WORDS: usize>() -> &'a [u32; WORDS] {
    const { assert!(4 * WORDS <= local::head::BYTES as usize) }
    // SAFETY: the window is always there, and the caller is done before it changes.
    unsafe { &*with_exposed_provenance(local::head::ADDRESS as usize) }
}

/// Copies the start of [`local::fetched`], which ends where addresses do and so cannot be a Rust array.
#[inline(always)]
pub fn copy_fetched(into: &mut [u32]) {
    assert!(size_of_val(into) <= local::fetched::BYTES as usize);
    let mut from = with_exposed_provenance::<u32>(local::fetched::ADDRESS as usize);
    let mut copy = |word: &mut u32| {
        // SAFETY: the word is in the window, which is always there.
        *word = unsafe { from.read_volatile() };
        from = from.wrapping_add(1);
    };
    // A descriptor at a time, which spares most of the loop's own instructions.
    let (descriptors, rest) = into.as_chunks_mut::<8>();
    descriptors.iter_mut().for_each(|words| words.iter_mut().for_each(&mut copy));
    rest.iter_mut().for_each(copy);
}

/// Like [`copy_fetched`], for what is not whole, aligned words.
#[inline(always)]
pub fn copy_fetched_bytes(into: &mut [u8]) {
    for (byte, address) in into.iter_mut().zip(local::fetched::ADDRESS..=u32::MAX) {
        // SAFETY: the byte is in the window, which is always there.
        *byte = unsafe { with_exposed_provenance::<u8>(address as usize).read_volatile() };
    }
}

/// The memory that outlasts the program.
///
/// # Safety
///
/// No other reference to it may be used while this one is.
#[inline(always)]
pub unsafe fn retained<'a>() -> &'a mut retained::Memory {
    const { assert!(retained::BYTES == local::retained::BYTES as usize) }
    // SAFETY: it is always there, any bits are valid, and the host only reads it.
    unsafe { &mut *with_exposed_provenance_mut(local::retained::ADDRESS as usize) }
}

/// The core's window on BAR 0.
pub struct Bar;

impl Bar {
    #[inline]
    fn word(offset: u32) -> *mut u32 {
        assert!(offset < local::bar::BYTES && offset.is_multiple_of(4));
        with_exposed_provenance_mut((local::bar::ADDRESS + offset) as usize)
    }
}

impl Bus for Bar {
    #[inline]
    fn read32(&self, offset: u32) -> u32 {
        // SAFETY: the word is in the window, which is always there.
        unsafe { Self::word(offset).read_volatile() }
    }

    #[inline]
    fn write32(&self, offset: u32, value: u32) {
        // SAFETY: as above, and no register writes to the core's memory.
        unsafe { Self::word(offset).write_volatile(value) }
    }
}

/// The registers that the host sees.
#[inline]
pub fn bar() -> Registers<'static, Bar> {
    Registers::new(&Bar)
}

/// Where the memory ends. After a crash, the handler's stack takes the last of it.
pub fn memory_end() -> usize {
    (local::ram::ADDRESS + bar().identity().memory().get()) as usize
}
