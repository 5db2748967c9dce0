//! Reads and replaces files that belong to the user.

use std::fs;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use rustix::fs::{Access, access};

use crate::store;
use crate::sys::disk;

/// `None` if there is no such file. Fails for a file that hangs, or is no plain file.
pub fn read(path: &Path) -> anyhow::Result<Option<String>> {
    let owned = path.to_owned();
    // A link to /dev/null is how systemd masks a unit.
    let read = move || match target(&owned) == Path::new("/dev/null") {
        true => Ok(String::new()),
        false => disk::read_to_string(owned),
    };
    match disk::wait(path, read)? {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => read.map(Some).with_context(|| format!("cannot read {}", path.display())),
    }
}

/// Writes atomically, keeping the file's mode and owner, and any symlink that leads to it.
pub fn write(path: &Path, text: &str) -> anyhow::Result<()> {
    replace(&target(path), text).with_context(|| format!("cannot write {}", path.display()))
}

pub fn remove(path: &Path) -> anyhow::Result<()> {
    fs::remove_file(target(path)).with_context(|| format!("cannot remove {}", path.display()))
}

/// Moves a file that cannot be understood out of the way, and returns where to.
pub fn set_aside(path: &Path) -> anyhow::Result<PathBuf> {
    let path = target(path);
    let aside =
        path.with_added_extension(format!("corrupt-{}", jiff::Timestamp::now().as_millisecond()));
    fs::rename(&path, &aside).with_context(|| format!("cannot set {} aside", path.display()))?;
    Ok(aside)
}

/// Not `canonicalize`, which fails for a link whose file is yet to be made.
fn target(path: &Path) -> PathBuf {
    let next = |link: &PathBuf| Some(link.parent()?.join(link.read_link().ok()?));
    std::iter::successors(Some(path.to_owned()), next).take(40).last().unwrap_or_default()
}

fn replace(path: &Path, text: &str) -> anyhow::Result<()> {
    let old = path.metadata().ok();
    // A rename would replace even a read-only file, so check first.
    let locked = |old: &fs::Metadata| {
        old.permissions().readonly() || access(path, Access::WRITE_OK).is_err()
    };
    ensure!(!old.as_ref().is_some_and(locked), "it is read-only");
    store::make_parent(path)?;
    let mut new = tempfile::NamedTempFile::new_in(path.parent().context("it is not in a folder")?)?;
    new.write_all(text.as_bytes())?;
    if let Some(old) = old {
        // Only root can give a file away, and only root needs to.
        let _ = fchown(new.as_file(), Some(old.uid()), Some(old.gid()));
        new.as_file().set_permissions(old.permissions())?;
    }
    new.as_file().sync_all()?;
    new.persist(path)?;
    Ok(())
}
