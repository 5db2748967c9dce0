//! Splits what another machine sends into lines, within limits of size and rate.

use tokio::io::{AsyncBufRead, AsyncBufReadExt};
use tokio::time::{Instant, sleep_until};

use crate::sys::clock;
use crate::sys::throttle::Throttle;

/// Enough for the diff of a task, or a Write of 7 MB.
const MAX_LINE: usize = 16 << 20;
/// A parsed value can take a hundred times the bytes of its text, so values are limited too.
const MAX_VALUES: usize = 200_000;
const BYTES_PER_SECOND: f64 = 4e6;
const BURST_BYTES: f64 = 20e6;
/// What a line costs beyond its bytes, which allows 200 lines a second.
const LINE_COST: usize = 20_000;
/// The end of a line that is too large is kept, since an ack ends in its `ref`.
const KEPT_END: usize = 64;

pub enum Line {
    Whole(Vec<u8>),
    /// Holds only the end.
    TooLarge(Vec<u8>),
}

pub struct Lines<R> {
    input: R,
    line: Vec<u8>,
    size: Size,
    throttle: Throttle,
    /// When the last byte came, in milliseconds since boot.
    pub heard_at: i64,
    /// Set by a reader that has asked for something. The next byte clears it.
    pub awaited_since: Option<i64>,
}

/// Measures a line of JSON as its parts come.
#[derive(Default)]
struct Size {
    bytes: usize,
    values: usize,
    in_string: bool,
    escaped: bool,
}

impl Size {
    fn add(&mut self, part: &[u8]) {
        self.bytes += part.len();
        for &byte in part {
            match byte {
                _ if self.escaped => self.escaped = false,
                b'\\' => self.escaped = true,
                b'"' => self.in_string = !self.in_string,
                b',' | b'[' | b'{' if !self.in_string => self.values += 1,
                _ => {}
            }
        }
    }

    fn is_too_large(&self) -> bool {
        self.bytes > MAX_LINE || self.values > MAX_VALUES
    }
}

impl<R: AsyncBufRead + Unpin> Lines<R> {
    pub fn new(input: R) -> Self {
        let throttle = Throttle::new(BYTES_PER_SECOND, BURST_BYTES);
        Self {
            input,
            line: Vec::new(),
            size: Size::default(),
            throttle,
            heard_at: clock::since_boot(),
            awaited_since: None,
        }
    }

    /// `None` at the end of the input. It is safe to cancel.
    pub async fn next(&mut self) -> Option<Line> {
        loop {
            if self.throttle.ready_at() > Instant::now() {
                sleep_until(self.throttle.ready_at()).await;
            }
            let chunk = self.input.fill_buf().await.ok().filter(|chunk| !chunk.is_empty())?;
            let end = memchr::memchr(b'\n', chunk);
            let part = &chunk[..end.map_or(chunk.len(), |at| at + 1)];
            self.size.add(part);
            self.line.extend(part);
            let length = part.len();
            self.input.consume(length);
            (self.heard_at, self.awaited_since) = (clock::since_boot(), None);
            self.throttle.spend(length + end.map_or(0, |_| LINE_COST), Instant::now());
            if self.size.is_too_large() {
                self.line = self.line[self.line.len().saturating_sub(KEPT_END)..].into();
            }
            if end.is_some() {
                let (line, size) = (std::mem::take(&mut self.line), std::mem::take(&mut self.size));
                return Some(if size.is_too_large() {
                    Line::TooLarge(line)
                } else {
                    Line::Whole(line)
                });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_line_of_too_many_values_keeps_its_end_and_spoils_no_other() {
        let commas = ",".repeat(MAX_VALUES + 1);
        let input = format!("{{\"text\":\"\\\"{commas}\"}}\n[{commas}],\"ref\":7}}\n{{}}\nhalf");
        let mut lines = Lines::new(tokio::io::BufReader::new(input.as_bytes()));
        assert!(matches!(lines.next().await, Some(Line::Whole(line)) if line.len() > MAX_VALUES));
        assert!(
            matches!(lines.next().await, Some(Line::TooLarge(end)) if end.len() == KEPT_END && end.ends_with(b"7}\n"))
        );
        assert!(matches!(lines.next().await, Some(Line::Whole(line)) if line == b"{}\n"));
        assert!(lines.next().await.is_none());
    }

    fn count_values(value: &serde_json::Value) -> usize {
        1 + match value {
            serde_json::Value::Array(items) => items.iter().map(count_values).sum(),
            serde_json::Value::Object(fields) => fields.values().map(count_values).sum(),
            _ => 0,
        }
    }

    #[test]
    fn fuzz_no_value_of_a_line_goes_uncounted_however_it_is_split() {
        // The first byte is the size of the parts.
        let seed = concat!("\x03", r#"{"a":[1,{"b":"\\"},"\",["],"c":{}}"#);
        crate::fuzz::bytes(&[seed], |input| {
            let Some((&step, line)) = input.split_first() else { return };
            let (mut whole, mut split) = (Size::default(), Size::default());
            whole.add(line);
            line.chunks(usize::from(step) + 1).for_each(|part| split.add(part));
            assert_eq!((split.bytes, split.values), (line.len(), whole.values));
            if let Ok(value) = serde_json::from_slice(line) {
                assert!(count_values(&value) <= whole.values + 1);
            }
        });
    }
}
