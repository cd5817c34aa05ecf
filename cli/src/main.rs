//! The `veilql` program. The Python package runs the same command.

#![forbid(unsafe_code)]

use std::process::ExitCode;

/// Queries allocate a batch at a time, on every thread, and the system's allocator is slow at that.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    veilql_cli::main(std::env::args_os().collect()).into()
}
