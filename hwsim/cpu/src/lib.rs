//! The card's RV32IM core.
