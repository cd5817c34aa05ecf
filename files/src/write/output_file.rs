//! A file of plaintext that takes the place of an older one only once it is whole.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use crate::paths::link_target;

pub struct OutputFile {
    file: File,
    /// The file beside the target, which goes if this is dropped, and the target. A device or a pipe
    /// is written to directly.
    staged: Option<(TempPath, PathBuf)>,
}

impl OutputFile {
    /// A new file is for its owner alone, and one that is replaced keeps its permissions.
    pub fn create(path: &Path) -> io::Result<Self> {
        let existing = fs::metadata(path).ok();
        // Such as /dev/stdout, which may stand for a file that others are writing to.
        let is_descriptor = ["/dev/fd", "/dev/stdout", "/dev/stderr", "/proc"]
            .iter()
            .any(|it| path.starts_with(it));
        if is_descriptor || existing.as_ref().is_some_and(|it| !it.is_file()) {
            return Ok(Self { file: File::options().append(true).open(path)?, staged: None });
        }
        let target = link_target(path);
        let staged = tempfile::Builder::new()
            .prefix(".veilql-")
            .tempfile_in(target.parent().unwrap_or(&target));
        // The error would name the temporary file.
        let (file, staged) = staged.map_err(|error| io::Error::from(error.kind()))?.into_parts();
        if let Some(existing) = existing {
            // A rename would also replace a file that may not be written to.
            File::options().append(true).open(&target)?;
            file.set_permissions(existing.permissions())?;
        }
        Ok(Self { file, staged: Some((staged, target)) })
    }

    /// Makes it durable, under its own name.
    pub fn commit(&mut self) -> io::Result<()> {
        let Some((staged, target)) = self.staged.take() else { return Ok(()) };
        self.file.sync_all()?;
        Ok(staged.persist(target)?)
    }
}

impl Write for OutputFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
