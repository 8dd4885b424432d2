//! `info`, `reset`, `selftest`, `reg`, `health` and `log`.
