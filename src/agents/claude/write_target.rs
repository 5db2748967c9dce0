//! What is now at the path that a call will write to.

use std::fs;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::sys::disk;

/// The largest file that is read for comparison.
pub const MAX_BYTES: u64 = 4 << 20;
/// These files are never read, wherever they are and whatever their mode.
const SECRET_FILES: [&str; 2] = [".credentials.json", "ccbridge/config.toml"];

#[derive(Debug, PartialEq)]
pub enum Content {
    Absent,
    Text(String),
    /// `Binary` and the next two variants hold the size in bytes.
    Binary(u64),
    TooLarge(u64),
    /// It may hold the user's secrets, which no card is to show.
    Private(u64),
    /// A folder, FIFO, socket or device.
    NotPlain,
    /// Holds the reason, in ccbridge's own words.
    Unknown(String),
}

#[derive(Debug)]
pub struct OnDisk {
    pub content: Content,
    /// Where a symlink really takes the write.
    pub link_target: Option<PathBuf>,
}

impl OnDisk {
    pub fn unknown(why: impl Into<String>) -> Self {
        Self { content: Content::Unknown(why.into()), link_target: None }
    }

    /// `secret_files` are not read either, by whatever link they are reached. It may hang.
    pub fn read(path: &Path, cwd: &Path, secret_files: &[PathBuf]) -> Self {
        let real_cwd = fs::canonicalize(cwd).unwrap_or_else(|_| cwd.into());
        let real = real_path(path);
        let in_project = real.starts_with(&real_cwd);
        // Links above the project, such as a `/home` that is one, are the machine's layout.
        let leaves_project = path.starts_with(cwd) && !in_project;
        let identity = |path: &Path| fs::metadata(path).ok().map(|meta| (meta.dev(), meta.ino()));
        let own = identity(path);
        let is_secret = own.is_some() && secret_files.iter().any(|file| identity(file) == own)
            || SECRET_FILES.iter().any(|name| path.ends_with(name) || real.ends_with(name));
        let content = match content(path, in_project, is_secret) {
            Ok(content) => content,
            Err(error) if error.kind() == ErrorKind::NotFound => Content::Absent,
            Err(error) => Content::Unknown(error.kind().to_string()),
        };
        Self { content, link_target: (path.is_symlink() || leaves_project).then_some(real) }
    }
}

/// Resolves every link, even if the end of the path does not exist yet.
fn real_path(path: &Path) -> PathBuf {
    // The kernel follows no more than this.
    let hops = std::iter::successors(Some(path.to_owned()), |link| {
        Some(link.parent()?.join(fs::read_link(link).ok()?))
    });
    let path = hops.take(40).last().unwrap_or_default();
    let resolved = |known: &Path| {
        let (real, rest) = (fs::canonicalize(known).ok()?, path.strip_prefix(known).ok()?);
        Some(real.components().chain(rest.components()).collect())
    };
    path.ancestors().find_map(resolved).unwrap_or_else(|| path.clone())
}

fn content(path: &Path, in_project: bool, is_secret: bool) -> io::Result<Content> {
    let metadata = fs::metadata(path)?;
    let owner_only = metadata.permissions().mode() & 0o044 == 0;
    if !metadata.is_file() {
        return Ok(Content::NotPlain);
    } else if is_secret || owner_only && !in_project {
        return Ok(Content::Private(metadata.len()));
    } else if metadata.len() > MAX_BYTES {
        return Ok(Content::TooLarge(metadata.len()));
    }
    let mut bytes = Vec::new();
    disk::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    let size = bytes.len() as u64;
    Ok(match String::from_utf8(bytes) {
        _ if size > MAX_BYTES => Content::TooLarge(size),
        Ok(text) if !text.contains('\0') => Content::Text(text),
        _ => Content::Binary(size),
    })
}
