//! What a folder needs and `object_store` does not give it: writes that outlast a crash, and
//! listings and deletions that no symbolic link leads astray.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use bytes::Bytes;
use rustix::fs::{AtFlags, Mode, OFlags};
use veilql_protocol::host::Listed;
use veilql_protocol::name::{Directory, ObjectName};
use veilql_protocol::{Fault, Id};

use super::unavailable;

#[derive(Clone, Debug)]
pub(super) struct Folder(pub Arc<Path>);

impl Folder {
    pub async fn create(&self, name: ObjectName, bytes: Bytes) -> Result<bool, Fault> {
        self.blocking(move |folder| match name {
            // A lease matters only while its writer lives, so it is not synced.
            ObjectName::Lease(_) => unless_taken(File::create_new(folder.place_for(name)?)),
            _ => folder.create_durably(name, &bytes),
        })
        .await
    }

    pub async fn list(
        &self,
        directory: Directory,
        after: Option<ObjectName>,
    ) -> Result<Vec<Listed>, Fault> {
        self.blocking(move |folder| {
            let (after, mut listed) = (after.map(|name| name.to_string()), Vec::new());
            for entry in
                if_found(fs::read_dir(folder.0.join(directory.folder())))?.into_iter().flatten()
            {
                let entry = entry?;
                let path = format!("{}/{}", directory.folder(), entry.file_name().display());
                let is_later = after.as_ref().is_none_or(|after| path > *after);
                let Some(name) = ObjectName::parse(&path).filter(|_| is_later) else { continue };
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
                (folder.0.join(name.directory().folder()), folder.0.join(name.to_string()));
            let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            let unlinked =
                rustix::fs::open(&directory, flags, Mode::empty()).and_then(|directory| {
                    rustix::fs::unlinkat(
                        directory,
                        path.file_name().unwrap_or_default(),
                        AtFlags::empty(),
                    )
                });
            match if_found(unlinked.map_err(io::Error::from)) {
                Err(_) if directory.is_symlink() => Err(io::Error::other(format!(
                    "{} is a symbolic link, and nothing is deleted outside the store",
                    directory.display()
                ))),
                outcome => outcome.map(drop),
            }
        })
        .await
    }

    pub async fn sync(&self, directory: Directory) -> Result<(), Fault> {
        self.blocking(move |folder| sync(&folder.0.join(directory.folder()))).await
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
            sync(&self.0.join(name.directory().folder()))?;
            sync(&self.0)?;
            if name == ObjectName::Manifest(0) {
                // The folder may be new. One that may not be read was not made for this database.
                self.0.canonicalize()?.ancestors().skip(1).for_each(|above| drop(sync(above)));
            }
            Ok(created)
        };
        let named = named();
        // A staged copy that stays behind is for a vacuum to remove.
        let _ = fs::remove_file(&staged);
        named
    }

    fn place_for(&self, name: ObjectName) -> io::Result<PathBuf> {
        unless_taken(fs::create_dir(self.0.join(name.directory().folder())))?;
        Ok(self.0.join(name.to_string()))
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

fn sync(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}
