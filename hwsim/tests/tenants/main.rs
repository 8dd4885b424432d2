//! Tenants of one card, at the level of its admin queue and rings, in simulated time.

mod fairness;
mod hoarding;
mod hostile;
mod jobs;
mod partitions;
mod process;
mod rig;
