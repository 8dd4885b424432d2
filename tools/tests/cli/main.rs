//! The `uenic` command, run as a user runs it. Nothing here needs root.

mod busy_update;
mod decode;
mod every_command;
mod fabric;
mod firmware;
mod harness;
mod host;
mod inspect;
mod manage;
mod perf;
mod ping;
mod recv_output;
mod sharing;
mod sim_copy;
mod sim_run;
mod transfer;
mod usage;
