//! `image` and `fw`.
