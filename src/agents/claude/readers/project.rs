//! Reads a session's project folder, whenever its branch may have changed.

use std::path::PathBuf;

use crate::agents::claude::project;
use crate::model::AgentEvent;
use crate::sys::file_reader::{Report, Source};
use crate::sys::watcher::{Changes, Watch};

pub struct ProjectSource {
    pub cwd: String,
}

impl Source for ProjectSource {
    type Event = AgentEvent;

    fn path(&self) -> PathBuf {
        self.cwd.as_str().into()
    }

    fn read(&mut self, _: Changes, _: &mut Watch, events: &mut Vec<AgentEvent>) -> Report {
        let folder = self.path();
        events.push(AgentEvent::Branch { cwd: self.cwd.clone(), branch: project::branch(&folder) });
        Report { problem: project::unreadable_file(&folder), skipped_lines: 0 }
    }
}
