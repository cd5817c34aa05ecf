//! Starts the child process.

use std::io;
use std::path::PathBuf;
use std::process::Child;

use veilql_protocol::stage::Owner;

use crate::Isolation;

#[cfg_attr(not(unix), expect(dead_code, reason = "there is nothing to start"))]
pub(crate) struct Launch {
    /// The `veilql` program.
    pub runner: PathBuf,
    pub image: PathBuf,
    pub threads: u32,
    pub isolation: Isolation,
}

impl Launch {
    /// Returns the child, and its socket twice.
    #[cfg(unix)]
    pub fn spawn(
        &self,
        owner: Owner,
    ) -> io::Result<(Child, impl io::Read + Send + use<>, impl io::Write + Send + use<>)> {
        use std::io::Write;
        use std::os::fd::OwnedFd;
        use std::os::unix::net::UnixStream;
        use std::os::unix::process::CommandExt;
        use std::process::{Command, Stdio};

        use socket2::SockRef;

        /// Each read leaves the enclave, so as much as the kernel allows should be waiting for it.
        const SOCKET_BUFFER_BYTES: usize = 4 << 20;

        let Self { runner, image, threads, isolation } = self;
        let (ours, theirs) = UnixStream::pair()?;
        for socket in [&ours, &theirs] {
            SockRef::from(socket).set_send_buffer_size(SOCKET_BUFFER_BYTES)?;
        }
        let mut writer = ours.try_clone()?;
        writer.write_all(&owner.0)?;
        let child = Command::new(runner)
            .args(["enclave", "run", "--threads", &threads.to_string()])
            .args((*isolation == Isolation::Hardware).then_some("--hardware"))
            .arg("--")
            .arg(image)
            // The runner is the host's: it gets no passphrase from the environment.
            .env_clear()
            .envs(
                ["PATH", "LD_LIBRARY_PATH"]
                    .iter()
                    .filter_map(|name| Some((name, std::env::var_os(name)?))),
            )
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            // Ctrl-C is for the shell. The runner ends when its socket closes.
            .process_group(0)
            .spawn()?;
        Ok((child, ours, writer))
    }

    #[cfg(not(unix))]
    pub fn spawn(&self, _: Owner) -> io::Result<(Child, io::Empty, io::Sink)> {
        Err(io::Error::other("the enclave runs only on x86-64 Linux"))
    }
}
