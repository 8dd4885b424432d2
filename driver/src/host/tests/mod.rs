//! Tests on a made-up host. None of them touches the real one.

mod binding;
mod fake;
mod refusals;
