//! Reads what has been appended to a file of lines.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

pub const MAX_LINE: u64 = 64 << 20;

#[derive(Debug, Default)]
pub struct Tail {
    inode: u64,
    offset: u64,
    /// `offset` is inside a line that is being skipped.
    skipping: bool,
}

impl Tail {
    /// Starts at the first whole line in the last `bytes` of the file.
    pub fn near_end(path: &Path, bytes: u64) -> Self {
        let Ok(meta) = path.metadata() else { return Self::default() };
        let start = meta.len().saturating_sub(bytes);
        // One byte early, so that a line which starts exactly there is kept.
        Self { inode: meta.ino(), offset: start.saturating_sub(1), skipping: start > 0 }
    }

    /// Gives each new whole line to `each`, and `None` for one longer than `limit`.
    pub fn read(
        &mut self,
        path: &Path,
        limit: u64,
        mut each: impl FnMut(Option<&[u8]>),
    ) -> io::Result<()> {
        let meta = path.metadata()?;
        if meta.ino() != self.inode || meta.len() < self.offset {
            *self = Self { inode: meta.ino(), ..Self::default() };
        }
        if meta.len() == self.offset {
            return Ok(());
        }
        let mut file = File::open(path)?;
        file.seek(SeekFrom::Start(self.offset))?;
        let mut reader = BufReader::with_capacity(32 << 10, file);
        let mut line = Vec::new();
        loop {
            line.clear();
            let length = (&mut reader).take(limit + 1).read_until(b'\n', &mut line)? as u64;
            let whole = line.ends_with(b"\n");
            match (self.skipping, whole) {
                (_, false) if length <= limit && (length == 0 || !self.skipping) => return Ok(()),
                (true, _) => {}
                (false, true) => each(Some(&line)),
                (false, false) => each(None),
            }
            self.skipping = !whole;
            self.offset += length;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn lines(tail: &mut Tail, path: &Path) -> Vec<String> {
        let mut lines = Vec::new();
        let text = |line: &[u8]| String::from_utf8_lossy(line).trim_end().to_owned();
        tail.read(path, 8, |line| lines.push(line.map_or("skipped".into(), text))).unwrap();
        lines
    }

    #[test]
    fn half_a_line_waits_and_a_long_one_is_skipped_once() {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        let mut tail = Tail::default();
        for (written, read) in [
            ("one\ntw", vec!["one"]),
            ("o\nmuch too long", vec!["two", "skipped"]),
            (" and longer still\n12345678\n", vec!["12345678"]),
        ] {
            file.write_all(written.as_bytes()).unwrap();
            assert_eq!(lines(&mut tail, file.path()), read);
        }
        std::fs::write(file.path(), "anew\n").unwrap();
        assert_eq!(lines(&mut tail, file.path()), ["anew"]);
    }

    #[test]
    fn the_end_starts_at_a_whole_line() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(file.path(), "one\ntwo\nend\n").unwrap();
        for (bytes, read) in [(0, vec![]), (7, vec!["end"]), (8, vec!["two", "end"])] {
            assert_eq!(lines(&mut Tail::near_end(file.path(), bytes), file.path()), read);
        }
    }
}
