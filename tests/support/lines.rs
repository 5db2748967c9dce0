//! A program that goes on printing.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::mpsc;

use super::{PATIENCE, Process};

pub struct Lines {
    pub process: Process,
    pub seen: Vec<String>,
    lines: mpsc::Receiver<String>,
}

impl Lines {
    pub fn of(command: &mut Command) -> Self {
        let mut process = Process::spawn(command.stdout(Stdio::piped()).stderr(Stdio::null()));
        let (reader, (tell, lines)) =
            (BufReader::new(process.0.stdout.take().unwrap()), mpsc::channel());
        std::thread::spawn(move || {
            reader.lines().map_while(Result::ok).try_for_each(|line| tell.send(line))
        });
        Self { process, seen: Vec::new(), lines }
    }

    /// The next line that has `text` in it.
    #[track_caller]
    pub fn until(&mut self, text: &str) -> String {
        while let Ok(line) = self.lines.recv_timeout(PATIENCE) {
            self.seen.push(line.clone());
            if line.contains(text) {
                return line;
            }
        }
        panic!("no {text:?} in:\n{}", self.seen.join("\n"));
    }

    pub fn code(mut self) -> Option<i32> {
        super::wait_for("it to end", || self.process.0.try_wait().unwrap()).code()
    }
}
