//! What a folder needs and `object_store` does not give it: writes that outlast a crash, and
//! listings and deletions that no symbolic link leads astray.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use veilql_protocol::host::Listed;
use veilql_protocol::name::{Directory, ObjectName};
use veilql_protocol::{Fault, Id, lock};

use super::unavailable;

#[derive(Clone, Debug)]
pub(super) struct Folder {
    path: Arc<Path>,
    /// The newest manifest that was found, and when its file was written.
    newest: Arc<Mutex<Option<(u64, SystemTime)>>>,
}

impl Folder {
    pub fn at(path: &Path) -> Self {
        Self { path: path.into(), newest: Arc::default() }
    }

    pub async fn newest(&self, least: u64) -> Result<Option<u64>, Fault> {
        self.blocking(move |folder| {
            let known = *lock(&folder.newest);
            let found = match known.and_then(|known| folder.probe(known).transpose()) {
                Some(found) => Some(found?),
                None => folder.highest()?,
            };
            *lock(&folder.newest) = found.and_then(|it| Some((it, folder.written(it).ok()??)));
            let found = found.filter(|number| *number >= least);
            // A client pins what it is shown, so the name should outlast a crash even if its writer has
            // not synced it yet. A folder that cannot be synced is still readable.
            let _ = found.map(|_| sync_folder(&folder.path.join(Directory::Manifests.folder())));
            Ok(found)
        })
        .await
    }

    /// Spares a listing, which grows with the commits. A vacuum deletes manifests in order, so while
    /// the known one is there, no later one has gone.
    fn probe(&self, (known, written): (u64, SystemTime)) -> io::Result<Option<u64>> {
        let mut last = known;
        while last < u64::MAX && self.written(last + 1)?.is_some() {
            last += 1;
        }
        Ok((self.written(known)? == Some(written)).then_some(last))
    }

    fn written(&self, manifest: u64) -> io::Result<Option<SystemTime>> {
        let file = fs::symlink_metadata(self.path.join(ObjectName::Manifest(manifest).to_string()));
        if_found(file)?.filter(|it| !it.is_dir()).map(|file| file.modified()).transpose()
    }

    fn highest(&self) -> io::Result<Option<u64>> {
        let (directory, mut highest) = (Directory::Manifests.folder(), None);
        for entry in if_found(fs::read_dir(self.path.join(directory)))?.into_iter().flatten() {
            let entry = entry?;
            let name = ObjectName::parse(&format!("{directory}/{}", entry.file_name().display()));
            if let Some(ObjectName::Manifest(number)) = name
                && !entry.file_type().is_ok_and(|kind| kind.is_dir())
            {
                highest = highest.max(Some(number));
            }
        }
        Ok(highest)
    }

    pub async fn create(&self, name: ObjectName, bytes: Bytes) -> Result<bool, Fault> {
        self.blocking(move |folder| match name {
            // A lease matters only while its writer lives, so it is not synced.
            ObjectName::Lease(_) => unless_taken(File::create_new(folder.place_for(name)?)),
            _ => folder.create_durably(name, &bytes),
        })
        .await
    }

    pub async fn list(&self, directory: Directory) -> Result<Vec<Listed>, Fault> {
        self.blocking(move |folder| {
            let mut listed = Vec::new();
            for entry in
                if_found(fs::read_dir(folder.path.join(directory.folder())))?.into_iter().flatten()
            {
                let entry = entry?;
                let path = format!("{}/{}", directory.folder(), entry.file_name().display());
                let Some(name) = ObjectName::parse(&path) else { continue };
                let Some(file) = if_found(entry.metadata())?.filter(|it| !it.is_dir()) else {
                    continue;
                };
                let age = file.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default();
                let unix_millis = age.as_millis().try_into().unwrap_or(i64::MAX);
                listed.push(Listed { name, bytes: file.len(), unix_millis });
            }
            Ok(listed)
        })
        .await
    }

    /// Whoever holds the folder could make a directory a link to another database's, at any moment.
    pub async fn delete(&self, name: ObjectName) -> Result<(), Fault> {
        self.blocking(move |folder| {
            let (directory, path) =
                (folder.path.join(name.directory().folder()), folder.path.join(name.to_string()));
            match if_found(remove_in(&directory, path.file_name().unwrap_or_default())) {
                Err(_) if directory.is_symlink() => Err(io::Error::other(format!(
                    "{} is a symbolic link, and nothing is deleted outside the store",
                    directory.display()
                ))),
                outcome => outcome.map(drop),
            }
        })
        .await
    }

    /// An object is synced before it gets its name, or a crash could leave a named but empty one.
    fn create_durably(&self, name: ObjectName, bytes: &[u8]) -> io::Result<bool> {
        let staged = self.place_for(ObjectName::Staged(Id(rand::random())))?;
        let named = || {
            let mut file = File::create_new(&staged)?;
            file.write_all(bytes)?;
            file.sync_all()?;
            let path = self.place_for(name)?;
            // Over NFS, a link whose answer was lost is made again, and finds itself in the way.
            let is_ours = || fs::read(&path).is_ok_and(|stored| stored == bytes);
            let created = unless_taken(fs::hard_link(&staged, &path))? || is_ours();
            sync_folder(&self.path.join(name.directory().folder()))?;
            sync_folder(&self.path)?;
            if name == ObjectName::Manifest(0) {
                // The folder may be new. One that may not be read was not made for this database.
                self.path
                    .canonicalize()?
                    .ancestors()
                    .skip(1)
                    .for_each(|above| drop(sync_folder(above)));
            }
            Ok(created)
        };
        let named = named();
        // A staged copy that stays behind is for a vacuum to remove.
        let _ = fs::remove_file(&staged);
        named
    }

    fn place_for(&self, name: ObjectName) -> io::Result<PathBuf> {
        unless_taken(fs::create_dir(self.path.join(name.directory().folder())))?;
        Ok(self.path.join(name.to_string()))
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Fault> {
        let folder = self.clone();
        let done = tokio::task::spawn_blocking(move || work(&folder)).await;
        done.map_err(Fault::internal)?.map_err(unavailable)
    }
}

fn if_found<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

fn unless_taken<T>(made: io::Result<T>) -> io::Result<bool> {
    match made {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        other => other.map(|_| true),
    }
}

/// Fails if the directory is a link.
#[cfg(unix)]
fn remove_in(directory: &Path, name: &OsStr) -> io::Result<()> {
    use rustix::fs::{AtFlags, Mode, OFlags, open, unlinkat};
    let directory =
        open(directory, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
    Ok(unlinkat(directory, name, AtFlags::empty())?)
}

/// Here the test and the removal are two steps.
#[cfg(not(unix))]
fn remove_in(directory: &Path, name: &OsStr) -> io::Result<()> {
    if directory.is_symlink() {
        Err(io::ErrorKind::NotADirectory.into())
    } else {
        fs::remove_file(directory.join(name))
    }
}

/// Makes the names in a folder last. Windows cannot open a folder as a file.
pub fn sync_folder(folder: &Path) -> io::Result<()> {
    if cfg!(windows) { Ok(()) } else { File::open(folder)?.sync_all() }
}
