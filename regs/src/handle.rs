//! Typed handles: a bus and an offset, with only the accesses that the register allows.

use core::marker::PhantomData;

use tock_registers::RegisterLongName;

use crate::{Bus, Readable, Writeable};

macro_rules! handle {
    ($(#[$doc:meta])* $name:ident: $($access:ident),+) => {
        $(#[$doc])*
        pub struct $name<'a, B: ?Sized, R> {
            bus: &'a B,
            offset: u32,
            fields: PhantomData<R>,
        }

        impl<'a, B: ?Sized, R> $name<'a, B, R> {
            pub(crate) fn at(bus: &'a B, offset: u32) -> Self {
                Self { bus, offset, fields: PhantomData }
            }
        }

        $(handle!(@$access $name);)+
    };
    (@read $name:ident) => {
        impl<B: Bus + ?Sized, R: RegisterLongName> Readable for $name<'_, B, R> {
            type T = u32;
            type R = R;

            fn get(&self) -> u32 {
                self.bus.read32(self.offset)
            }
        }
    };
    (@write $name:ident) => {
        impl<B: Bus + ?Sized, R: RegisterLongName> Writeable for $name<'_, B, R> {
            type T = u32;
            type R = R;

            fn set(&self, value: u32) {
                self.bus.write32(self.offset, value);
            }
        }
    };
}

handle! {
    /// A register that the host reads and writes.
    Rw: read, write
}

handle! {
    /// A register that the host only reads.
    Ro: read
}

handle! {
    /// A register that the host only writes.
    Wo: write
}
