//! The state folder: opening SQLite, its migrations, and the log of rules. Each actor keeps its
//! own queries.

pub mod allow_log;
pub mod file;

use std::fs::{DirBuilder, OpenOptions, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, ensure};
use rusqlite::Connection;
use rusqlite_migration::{M, Migrations};

/// Only ever appended to: a released database must keep opening.
pub const MAIN: &[M] = &[M::up(include_str!("migrations/main-01.sql"))];
/// A database of its own, so that a long scan never holds the lock that the others need.
pub const LEDGER: &[M] = &[M::up(include_str!("migrations/ledger-01.sql"))];

/// Tasks, their events, workspaces and usage. Made when first needed.
pub const TASKS: &[M] = &[M::up(include_str!("migrations/tasks-01.sql"))];

/// Makes the folder that will hold `file`, for this user alone.
pub fn make_parent(file: &Path) -> io::Result<()> {
    file.parent().map_or(Ok(()), |dir| DirBuilder::new().recursive(true).mode(0o700).create(dir))
}

pub fn open(file: &Path, migrations: &[M]) -> anyhow::Result<Connection> {
    try_open(file, migrations).with_context(|| format!("cannot open {}", file.display()))
}

fn try_open(file: &Path, migrations: &[M]) -> anyhow::Result<Connection> {
    make_parent(file)?;
    // SQLite gives its journal files the mode of the database.
    OpenOptions::new()
        .append(true)
        .create(true)
        .mode(0o600)
        .open(file)?
        .set_permissions(Permissions::from_mode(0o600))?;
    let mut db = Connection::open(file)?;
    let version: u32 = db.pragma_query_value(None, "user_version", |row| row.get(0))?;
    ensure!(version as usize <= migrations.len(), "a newer ccbridge wrote it; upgrade this one");
    db.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
         PRAGMA cache_size = -256; PRAGMA secure_delete = ON;",
    )?;
    Migrations::from_slice(migrations).to_latest(&mut db)?;
    Ok(db)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_or_unreadable_database_is_refused_untouched() {
        let dir = tempfile::tempdir().unwrap();
        let (newer, broken) = (dir.path().join("newer"), dir.path().join("broken"));
        Connection::open(&newer).unwrap().pragma_update(None, "user_version", 999).unwrap();
        std::fs::write(&broken, "not a database, and long enough to be read as one").unwrap();
        for (file, cause) in [(newer, "a newer ccbridge"), (broken, "not a database")] {
            let before = std::fs::read(&file).unwrap();
            assert!(format!("{:#}", open(&file, MAIN).unwrap_err()).contains(cause));
            assert_eq!(std::fs::read(&file).unwrap(), before);
        }
    }
}
