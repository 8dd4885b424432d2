//! Cards that crash, hang, are reset or pulled out under an application.
#![cfg(feature = "sim")]

mod drained;
mod giving_up;
mod held_back;
mod in_flight;
mod noticing;
mod objects;
mod one_sided;
mod rig;
mod sweeps;
mod tenants;
mod threads;
