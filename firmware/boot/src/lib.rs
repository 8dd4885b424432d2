//! The boot ROM, as a library.
#![no_std]
#![forbid(unsafe_code)]
