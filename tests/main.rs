//! Every test that crosses crates. They share one binary, since each would link DataFusion again.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod analysts;
mod attestation;
mod bucket;
mod cache;
mod cluster;
mod clustering;
mod command_line;
mod commits;
mod differential;
mod enclave;
mod errors;
mod faults;
mod files;
mod flights;
mod format;
mod fuzz;
mod gateway;
mod layout;
mod leakage;
mod limits;
mod memory;
mod plans;
mod records;
mod search;
mod secrecy;
mod selection;
mod server;
mod shell;
mod sql_suite;
mod sqlite;
mod stopping;
mod support;
mod tamper;
mod tpcds;
mod upkeep;
