//! Tests on a made-up host. None of them touches the real one.

mod binding;
#[cfg(feature = "sim")]
mod doctor;
mod fake;
mod refusals;
