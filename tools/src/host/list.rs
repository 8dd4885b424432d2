//! `list`.

use anyhow::Result;

use crate::Global;

pub fn run(global: &Global) -> Result<()> {
    crate::card::list(global)
}
