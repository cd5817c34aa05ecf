//! Where a path leads, with links followed.

use std::path::{Component, Path, PathBuf};

/// As many as Linux follows.
const MOST_LINKS: usize = 41;

/// The path, and each that it leads to.
pub fn links(path: &Path) -> Vec<PathBuf> {
    let next = |link: &PathBuf| Some(link.parent()?.join(link.read_link().ok()?));
    std::iter::successors(Some(absolute(path)), next).take(MOST_LINKS).collect()
}

/// A link to a file that does not exist yet leads there all the same.
pub fn link_target(path: &Path) -> PathBuf {
    links(path).last().map(|last| resolved(last)).unwrap_or_default()
}

pub fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).as_deref().unwrap_or(path).components().collect()
}

/// With each `..` taken off the text, so that a folder has one name from any other.
pub fn without_parents(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut path, component| {
        match component {
            Component::ParentDir => _ = path.pop(),
            other => path.push(other),
        }
        path
    })
}

/// The absolute path, with links followed as far as it exists.
pub fn resolved(path: &Path) -> PathBuf {
    let absolute = absolute(path);
    let through = |existing: &Path| {
        Some(existing.canonicalize().ok()?.join(absolute.strip_prefix(existing).ok()?))
    };
    absolute
        .ancestors()
        .find_map(through)
        .unwrap_or_else(|| absolute.clone())
        .components()
        .collect()
}
