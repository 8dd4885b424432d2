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
        Self { table, limit, never_used: 0, released: VecDeque::with_capacity(limit) }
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

    /// Whether a table of `limit` entries has a place for every handle that is taken.
    pub(crate) fn check_limit(&self, limit: usize) -> Result<(), String> {
        let free = self.released.iter().filter(|it| usize::from(it.index()) >= limit).count();
        match self.never_used.saturating_sub(limit) - free {
            0 => Ok(()),
            beyond => Err(format!(
                "the firmware's {} has {limit} entries, and {beyond} in use lie beyond them",
                self.table
            )),
        }
    }

    /// For a limit that has been [checked](Self::check_limit).
    pub(crate) fn set_limit(&mut self, limit: usize) {
        self.released.retain(|handle| usize::from(handle.index()) < limit);
        (self.limit, self.never_used) = (limit, self.never_used.min(limit));
    }

    pub(crate) fn release(&mut self, handle: Handle) {
        self.released.push_back(handle);
    }
}
