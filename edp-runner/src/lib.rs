//! Runs VeilQL's enclave image in a child process, talks to it, and gets its quotes. Nothing here
//! holds a key.
//!
//! The child is Fortanix's `enclave-runner`, over the kernel's SGX driver or over an emulator of the
//! SGX instructions. **The emulator protects nothing**: it is for development and tests.

#[cfg(all(feature = "loader", target_os = "linux", target_arch = "x86_64"))]
mod emulator;
mod enclave;
#[cfg(all(feature = "loader", target_os = "linux", target_arch = "x86_64"))]
mod entry;
mod launch;
#[cfg(all(feature = "loader", target_os = "linux", target_arch = "x86_64"))]
mod loader;
#[cfg(feature = "quotes")]
mod pccs;
pub mod platform;
#[cfg(feature = "quotes")]
mod quoter;
mod supervisor;

pub use enclave::{Enclave, measure};
#[cfg(all(feature = "loader", target_os = "linux", target_arch = "x86_64"))]
pub use loader::run;
#[cfg(feature = "quotes")]
pub use pccs::Pccs;
#[cfg(feature = "quotes")]
pub use quoter::{Aesm, Quoter};
pub use supervisor::Supervisor;

/// What the image runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    Hardware,
    Emulated,
}

/// The child's half, on a platform that cannot run the image.
#[cfg(all(feature = "loader", not(all(target_os = "linux", target_arch = "x86_64"))))]
pub fn run(_: &std::path::Path, _: usize, _: Isolation) -> Result<(), veilql_protocol::Fault> {
    Err(veilql_protocol::Fault::unavailable("the enclave runs only on x86-64 Linux"))
}
