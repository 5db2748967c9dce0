//! A call to a model's API, and how the calls in an agent's transcripts are read.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::TokenCounts;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CallTokens {
    pub input: u32,
    pub output: u32,
    /// All cache writes, including those in `cache_write_1h`.
    pub cache_write: u32,
    pub cache_write_1h: u32,
    pub cache_read: u32,
}

impl CallTokens {
    /// Takes the larger of each count, since a message's early lines may hold placeholders.
    pub fn max(self, other: Self) -> Self {
        self.zip(other, u32::max)
    }

    pub fn since(self, before: Self) -> Self {
        self.zip(before, u32::saturating_sub)
    }

    fn zip(self, other: Self, with: fn(u32, u32) -> u32) -> Self {
        Self {
            input: with(self.input, other.input),
            output: with(self.output, other.output),
            cache_write: with(self.cache_write, other.cache_write),
            cache_write_1h: with(self.cache_write_1h, other.cache_write_1h),
            cache_read: with(self.cache_read, other.cache_read),
        }
    }

    pub fn counts(self) -> TokenCounts {
        let Self { input, output, cache_write, cache_read, .. } = self;
        TokenCounts {
            input: input.into(),
            output: output.into(),
            cache_write: cache_write.into(),
            cache_read: cache_read.into(),
        }
    }

    pub fn prompt(self) -> [u32; 3] {
        [self.input, self.cache_write, self.cache_read]
    }
}

#[derive(Clone, Copy, Debug)]
pub struct ApiCall {
    /// Identifies the call across lines and copies. It is stored, so it must never change.
    pub key: i64,
    /// Epoch milliseconds.
    pub at: i64,
    pub source: u32,
    pub tokens: CallTokens,
}

/// Who made a call. `agent` is empty for the main thread.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct CallSource {
    pub project: String,
    pub session: String,
    pub agent: String,
    pub model: String,
}

/// How one agent records its API calls.
pub trait CallFormat: Send + Sync {
    fn has_calls(&self, file: &Path) -> bool;
    /// `file` is relative to the folder of all transcripts, and `modified` in epoch milliseconds.
    /// `memory` is what an earlier reader of the file left, or null.
    fn reader(&self, file: &Path, modified: i64, memory: Value) -> Box<dyn CallReader>;
}

/// Collects the calls in one file, each once.
pub trait CallReader {
    /// `first` is true for the file's first line. Returns whether the line could be read.
    fn read_line(&mut self, line: &[u8], first: bool) -> bool;
    /// Each call's `source` is an index into the sources. The last part is the memory to store.
    fn finish(self: Box<Self>) -> (Vec<ApiCall>, Vec<CallSource>, Value);
}
