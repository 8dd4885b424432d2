//! Chooses the names of the firmware's objects.

use std::collections::VecDeque;

use uenic_firmware_iface::Handle;

use crate::{Error, Result, Table};

pub(crate) struct Handles {
    table: Table,
    limit: usize,
    never_used: usize,
    /// Oldest first, so that a slot rests for as long as possible.
    released: VecDeque<Handle>,
}

impl Handles {
    pub(crate) fn new(table: Table, limit: usize) -> Self {
        Self { table, limit, never_used: 0, released: VecDeque::new() }
    }

    pub(crate) fn in_use(&self) -> usize {
        self.never_used - self.released.len()
    }

    pub(crate) fn take(&mut self) -> Result<Handle> {
        if self.never_used < self.limit {
            self.never_used += 1;
            return Ok(Handle::new((self.never_used - 1) as u16, 1));
        }
        let old = self
            .released
            .pop_front()
            .ok_or(Error::Full { table: self.table, limit: self.limit })?;
        Ok(Handle::new(old.index(), old.generation().checked_add(1).unwrap_or(1)))
    }

    pub(crate) fn release(&mut self, handle: Handle) {
        self.released.push_back(handle);
    }
}
