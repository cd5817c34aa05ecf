//! Where a database is, and the host that serves it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use veilql_files::paths::{absolute, link_target, links, resolved, without_parents};
use veilql_host::{LocalHost, Store};
use veilql_protocol::host::Host;
use veilql_remote::RemoteHost;

use crate::error::OrError;
use crate::keyring::{Keyring, Pins, State};
use crate::{Error, Options, Result};

pub(crate) enum Location {
    Folder(PathBuf),
    Bucket(String, Store),
    Server(Arc<RemoteHost>),
}

impl Location {
    /// Reaches nothing yet.
    pub async fn parse(location: &Path, options: &Options) -> Result<Self> {
        let url = location.to_string_lossy();
        match url.split_once("://") {
            None => Ok(Self::Folder(location.to_owned())),
            Some(("s3", _)) => {
                let url = url.trim_end_matches('/');
                Ok(Self::Bucket(url.to_owned(), Store::bucket(url).await.or_error()?))
            }
            Some(("grpc" | "grpc+tls", _)) => Ok(Self::Server(Arc::new(
                RemoteHost::at(&url, &options.credentials()?).or_error()?,
            ))),
            Some((scheme, _)) => Err(Error::invalid(format!(
                "a database is a folder, or an s3://, grpc:// or grpc+tls:// address, not {scheme}://"
            ))),
        }
    }

    /// What a catalog is made from. With `create`, a missing folder is made.
    pub fn parts(&self, create: bool, options: &Options) -> Result<(Arc<dyn Host>, Keyring, Pins)> {
        let (keyring, state) = (options.keyring_path()?, options.state_path()?);
        if let Some(inside) = [&keyring, &state].into_iter().find(|file| self.contains(file)) {
            return Err(Error::invalid(format!(
                "{} must stay with you, outside the database's folder",
                inside.display()
            )));
        }
        let host = options.wrapped(self.host(create, options)?);
        Ok((host, Keyring::at(keyring), Pins::at(State::at(state), self.names())))
    }

    pub fn own_files(&self, options: &Options) -> Result<OwnFiles> {
        let folder = if let Self::Folder(folder) = self { Some(resolved(folder)) } else { None };
        Ok(OwnFiles { folder, keyring: options.keyring_path()?, state: options.state_path()? })
    }

    /// What the state file knows it by.
    fn names(&self) -> Vec<String> {
        match self {
            // As given, and with links followed: the host may control the links.
            Self::Folder(folder) => [without_parents(&absolute(folder)), resolved(folder)]
                .map(|name| name.to_string_lossy().into_owned())
                .into(),
            Self::Bucket(url, store) => {
                vec![store.endpoint().map_or(url.clone(), |server| format!("{url} at {server}"))]
            }
            Self::Server(server) => vec![server.url().to_owned()],
        }
    }

    fn contains(&self, file: &Path) -> bool {
        matches!(self, Self::Folder(folder) if resolved(file).starts_with(resolved(folder)))
    }

    pub fn store(&self, create: bool) -> Result<Store> {
        match self {
            Self::Server(server) => {
                Err(Error::invalid(format!("{} is a host, and no folder or bucket", server.url())))
            }
            Self::Bucket(_, store) => Ok(store.clone()),
            Self::Folder(folder) => {
                if create {
                    std::fs::create_dir_all(folder).map_err(|error| Error::file(folder, error))?;
                } else if !folder.is_dir() {
                    return Err(Error::invalid(format!(
                        "there is no database at {}: make one with `veilql init`",
                        folder.display()
                    )));
                }
                Store::folder(&resolved(folder)).or_error()
            }
        }
    }

    fn host(&self, create: bool, options: &Options) -> Result<Arc<dyn Host>> {
        if let Self::Server(server) = self {
            return Ok(server.clone());
        }
        let limits = options.limits.map(|limits| veilql_host::PlanLimits {
            memory_bytes: limits.memory_bytes,
            // The statement's own depth has been checked.
            plan_depth: usize::MAX,
            threads: options.thread_count(),
        });
        Ok(Arc::new(LocalHost::new(self.store(create)?, limits).or_error()?))
    }
}

/// What a file of plaintext must neither join nor replace.
pub(crate) struct OwnFiles {
    folder: Option<PathBuf>,
    keyring: PathBuf,
    state: PathBuf,
}

impl OwnFiles {
    /// `inputs` are files that are still to be read.
    pub fn check_output(&self, path: &Path, inputs: &[PathBuf]) -> Result<()> {
        let (links, target) = (links(path), link_target(path));
        let is_target = |other: &PathBuf| resolved(other) == target;
        let is_own = |file: &PathBuf| {
            is_target(file)
                || ["lock", "new", "history"]
                    .iter()
                    .any(|it| is_target(&file.with_added_extension(it)))
        };
        // A way through the folder will not do either, since the host chooses where its links lead.
        let mut folders = links.iter().flat_map(|link| link.ancestors().skip(1));
        let why = if path.to_string_lossy().contains("://") {
            "is an address, and plaintext is written only on this machine"
        } else if self
            .folder
            .as_ref()
            .is_some_and(|own| folders.any(|it| resolved(it).starts_with(own)))
        {
            "is in the database's folder, where the host would read it"
        } else if [&self.keyring, &self.state].into_iter().any(is_own) {
            "is the keyring, the state file or one that goes with them"
        } else if inputs.iter().any(is_target) {
            "is one of the files to be read"
        } else {
            return Ok(());
        };
        Err(Error::invalid(format!("{} {why}", path.display())))
    }
}
