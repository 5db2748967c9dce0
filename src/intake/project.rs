//! Reads a session's project folder, whenever its branch may have changed.

use std::path::PathBuf;

use super::Event;
use super::source::{Report, Source};
use crate::agents::claude::project;
use crate::sys::watcher::{Changes, Watch};

pub struct Project {
    pub cwd: String,
}

impl Source for Project {
    fn path(&self) -> PathBuf {
        self.cwd.as_str().into()
    }

    fn read(&mut self, _: Changes, _: &mut Watch, events: &mut Vec<Event>) -> Report {
        let folder = self.path();
        events.push(Event::Branch { cwd: self.cwd.clone(), branch: project::branch(&folder) });
        Report { problem: project::unreadable_file(&folder), skipped_lines: 0 }
    }
}
