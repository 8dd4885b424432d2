//! `port`, `param`, `stats`, `res`, `trace` and `capture`.
